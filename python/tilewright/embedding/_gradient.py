"""A table's `.grad` under `tw.optim`: a tensor that is stored as bags and pooled gradients.

Since it is the `.grad`, PyTorch itself accumulates, returns and drops it. It adds, scales and finds
its norm as it is stored. Any other operation is given the dense values.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._foreach_utils import _foreach_supported_types
from torch.utils._pytree import tree_map_only

from .. import _native
from ..torch._utils import uncompiled
from ._batch import Batch, capture_id, is_capturing, joined, sparse_rows
from ._tables import TableSet

aten = torch.ops.aten
_DETACH = aten.detach.default


@dataclass(eq=False)
class Terms:
    """What a gradient is the sum of. Its detached aliases share this, as others share storage."""

    table_set: TableSet
    number: int
    batches: list[Batch] = field(default_factory=list)
    rest: Tensor | None = None  # Sparse or dense: what reached the table in some other way.
    # Captures of CUDA graphs: the one that zeroed it, and one that added to an older value.
    zeroed_in: int | None = None
    added_to_in: int | None = None

    def share(self, other: "Terms") -> None:
        """Add the other's batches. They are copied only if one side scales while both live."""
        self.batches += other.batches
        for batch in other.batches:
            batch.sharers.update((self, other))

    def unshare(self, copies: dict[Batch, Batch]) -> None:
        """Tables that use the same `copies` still share an update."""
        for place, batch in enumerate(self.batches):
            others = (t for t in batch.sharers if t is not self and t.number == self.number)
            if not batch.is_captured and any(batch in other.batches for other in others):
                self.batches[place] = copies[batch] = copies.get(batch) or batch.copy()
                copies[batch].sharers.add(self)


class PooledGradient(Tensor):
    terms: Terms

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(
        cls: Any, terms: Terms, shape: Any, dtype: torch.dtype, device: Any, strides: Any = None
    ) -> Any:
        self = Tensor._make_wrapper_subclass(cls, shape, strides, dtype=dtype, device=device)
        self.terms = terms
        return self

    @classmethod
    @uncompiled
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func is _DETACH:  # Autograd does this to every table's gradient.
            return _detach(*args)
        kwargs = kwargs or {}
        result = _HANDLERS[func](*args, **kwargs) if func in _HANDLERS else NotImplemented
        return _on_dense_values(func, args, kwargs) if result is NotImplemented else result

    @uncompiled
    def values_of(self) -> Tensor:
        """A new plain tensor, which is sparse unless something dense was added."""
        _refuse_if_lossy(self)
        number, rest = self.terms.number, self.terms.rest
        parts = [batch.sparse_gradients([number])[number] for batch in self.terms.batches]
        if rest is not None and rest.is_sparse:
            parts.append(rest)
        rows = [torch.empty(0, dtype=torch.int64, device=self.device)]
        values = [torch.empty(0, self.shape[1], dtype=self.dtype, device=self.device)]
        result = sparse_rows(
            joined(rows + [part._indices()[0] for part in parts]),
            joined(values + [part._values() for part in parts]),
            self.shape,
        )
        return result if rest is None or rest.is_sparse else rest + result

    def to_dense(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.values_of().to_dense(*args, **kwargs)

    def to_sparse(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.values_of().to_sparse(*args, **kwargs)

    def tolist(self) -> list[Any]:
        return self.to_dense().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.view(self.shape).numpy(force=force)  # It sees writes, as any view does.

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        """PyTorch's own would swap the storage, which nothing reads."""
        if (values.shape, values.dtype, values.device) != (self.shape, self.dtype, self.device):
            raise _native.Error("a table's gradient must have its shape, type and device")
        _refuse_if_replayed(self)
        self.terms = replace(self.terms, batches=[], rest=plain(values).detach())

    def __repr__(self) -> str:  # type: ignore[override]
        size, batches = tuple(self.shape), len(self.terms.batches)
        return f"PooledGradient({size=}, dtype={self.dtype}, device='{self.device}', {batches=})"

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.values_of()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.values_of().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def with_terms(self, terms: Terms | None = None, strides: Any = None) -> "PooledGradient":
        """A gradient of the same table, and by default of zeros."""
        terms = terms or Terms(self.terms.table_set, self.terms.number, zeroed_in=capture_id(self))
        result: PooledGradient = PooledGradient(terms, self.shape, self.dtype, self.device, strides)
        return result


# So that `clip_grad_norm_` asks for all the norms at once. DTensor registers in the same way.
_foreach_supported_types.append(PooledGradient)  # type: ignore[arg-type]


def pooled_batches(gradient: Tensor) -> tuple[Batch, ...]:
    """The batches of a gradient that has nothing else. Tables with the same ones share a launch."""
    if not isinstance(gradient, PooledGradient) or gradient.terms.rest is not None:
        return ()
    _refuse_if_lossy(gradient)
    return tuple(gradient.terms.batches)


def plain(gradient: Tensor) -> Tensor:
    return gradient.values_of() if isinstance(gradient, PooledGradient) else gradient


def by_rows(gradient: Tensor) -> Tensor:
    """Sparse, with whole rows as its values."""
    gradient = plain(gradient)
    has_rows = gradient.is_sparse and gradient.sparse_dim() == 1
    return gradient if has_rows else gradient.to_dense().to_sparse(1)


def _backward_pass() -> int | None:
    number = torch._C._current_graph_task_id()
    return None if number < 0 else number


def _is_replayed(gradient: PooledGradient) -> bool:
    """Whether a graph will write or read it again, without running any of this code."""
    for batch in gradient.terms.batches:
        if batch.is_captured:
            return not is_capturing(gradient)
    return False


def _refuse_if_replayed(gradient: PooledGradient) -> None:
    if _is_replayed(gradient):
        raise _native.Error(
            "a table's gradient that a CUDA graph uses can only be scaled or zeroed in place; "
            "work on its to_dense() or to_sparse(), or set it to None before an eager backward pass"
        )


def _refuse_if_lossy(gradient: PooledGradient) -> None:
    """A graph has room for one batch, so its replays cannot accumulate as they would if dense."""
    capture = gradient.terms.added_to_in
    if capture is not None and capture != capture_id(gradient):
        raise _native.Error(
            "a CUDA graph adds to a table's gradient from before its capture, but each replay "
            "would replace the last one's part; call zero_grad() before the capture, and capture "
            "all the micro-batches of a step together"
        )


def _on_dense_values(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A gradient that is written or viewed stays dense from then on."""

    def lasting(gradient: PooledGradient) -> Tensor:
        terms = gradient.terms
        if terms.batches or terms.rest is None or terms.rest.is_sparse:
            _refuse_if_replayed(gradient)
            terms.rest, terms.batches = gradient.to_dense(), []
        return terms.rest

    def dense(name: str, value: Any) -> Any:
        is_aliased = any(a.name == name and a.alias_info for a in func._schema.arguments)
        # The collectives write in place without saying so.
        convert = lasting if is_aliased or func.namespace == "c10d" else PooledGradient.to_dense
        return tree_map_only(PooledGradient, convert, value)

    names = (argument.name for argument in func._schema.arguments)
    values = list(map(dense, names, args))
    result = func(*values, **{name: dense(name, value) for name, value in kwargs.items()})
    return args[0] if func._schema.is_mutable and result is values[0] else result


def _detach(gradient: PooledGradient) -> Tensor:
    terms = gradient.terms
    if _is_replayed(gradient) and (backward_pass := _backward_pass()) is not None:
        # `make_graphed_callables` is handing autograd what its next replay will overwrite.
        batches = [batch.copy_of_pass(backward_pass) for batch in terms.batches]
        rest = None if terms.rest is None else terms.rest.clone()
        terms = replace(terms, batches=batches, rest=rest)
    return gradient.with_terms(terms, gradient.stride())


def _add_(gradient: Tensor, other: Any, alpha: Any = 1) -> Any:
    if not isinstance(gradient, PooledGradient) or getattr(other, "shape", ()) != gradient.shape:
        return NotImplemented
    terms = gradient.terms
    _refuse_if_replayed(gradient)
    capture = capture_id(gradient)
    if capture not in (None, terms.zeroed_in, *(batch.capture for batch in terms.batches)):
        terms.added_to_in = capture
    if _backward_pass() is not None and (
        # Autograd hands its gradients over. Anyone else keeps theirs, and so gets no sharing.
        isinstance(other, PooledGradient)
        and alpha == 1
        and (other.terms.table_set, other.terms.number) == (terms.table_set, terms.number)
        and not any(batch in terms.batches for batch in other.terms.batches)
    ):
        terms.share(other.terms)
        if (other := other.terms.rest) is None:
            return gradient
    other = plain(other) if not other.is_sparse else by_rows(other)
    other = (other * alpha).to(gradient.dtype)
    if terms.rest is None:
        terms.rest = other
    elif terms.rest.is_sparse:
        terms.rest = other + terms.rest
    else:
        terms.rest += other
    return gradient


def _add(first: Any, second: Any, alpha: Any = 1) -> Any:
    for each in (first, second):
        is_compact = isinstance(each, PooledGradient) or getattr(each, "is_sparse", False)
        if not is_compact or (each.shape, each.dtype) != (first.shape, first.dtype):
            return NotImplemented
    zeros = (first if isinstance(first, PooledGradient) else second).with_terms()
    return _add_(_add_(zeros, first), second, alpha)


def _clone(gradient: PooledGradient, memory_format: Any = None) -> Any:
    return _add_(gradient.with_terms(), gradient.values_of())


def _new_empty_strided(gradient: PooledGradient, size: Any, strides: Any, **options: Any) -> Any:
    """With `copy_`, this is how autograd stores a gradient that it cannot take as it is."""
    is_like = gradient.shape == tuple(size) and options.get("dtype") in (None, gradient.dtype)
    if not is_like or _backward_pass() is None:
        return NotImplemented
    return gradient.with_terms(strides=strides)


def _copy_(gradient: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    if not isinstance(gradient, PooledGradient) or not isinstance(source, PooledGradient):
        return NotImplemented
    is_zeros = not gradient.terms.batches and gradient.terms.rest is None
    return _add_(gradient, source) if is_zeros else NotImplemented


def _zero_(gradient: PooledGradient) -> Tensor:
    terms = gradient.terms
    capture = terms.zeroed_in = capture_id(gradient)
    if terms.added_to_in == capture:
        terms.added_to_in = None
    # A graph goes on using its batches, which are zeroed, unless it writes them and ends here.
    terms.batches = [
        batch
        for batch in terms.batches
        if batch.is_captured and (capture is None or batch.capture != capture)
    ]
    _change([gradient], Tensor.zero_)
    return gradient


def _change(gradients: Iterable[Tensor], in_place: Callable[[Tensor], Tensor]) -> None:
    """On the device, as for any tensor, so that it can be captured or follow a replay."""
    tables_of = defaultdict(set)
    copies: dict[Batch, Batch] = {}
    for gradient in gradients:
        if not isinstance(gradient, PooledGradient):
            in_place(gradient)
            continue
        gradient.terms.unshare(copies)
        for batch in gradient.terms.batches:
            tables_of[batch].add(gradient.terms.number)
        if gradient.terms.rest is not None:
            in_place(gradient.terms.rest)
    for batch, numbers in tables_of.items():
        batch.change(numbers, in_place)


def scale_in_place(gradients: Iterable[Any], factor: Tensor) -> None:
    _change(gradients, lambda values: values.mul_(factor))


def _is_scalar(value: object) -> bool:
    return not isinstance(value, Tensor) or value.ndim == 0


def _scaling(in_place: Callable[[Tensor, Any], Tensor], copies: bool = False) -> Callable[..., Any]:
    def scale(target: Any, factor: Any) -> Any:
        if not _is_scalar(factor):
            return NotImplemented
        target, is_list = _clone(target) if copies else target, isinstance(target, list | tuple)
        _change(target if is_list else [target], lambda values: in_place(values, factor))
        return None if is_list else target

    return scale


def _norms(gradients: Sequence[Tensor], order: float) -> list[Tensor]:
    """In float32. Every rank of a sharded set gets the norm that the table's own rank finds."""
    norms: dict[int, Tensor] = {}
    launches, sets = defaultdict(list), defaultdict(list)
    for place, gradient in enumerate(gradients):
        if isinstance(gradient, PooledGradient) and gradient.terms.table_set.ranks is not None:
            sets[gradient.terms.table_set].append((place, gradient.terms.number))
        if order == 2 and (batches := pooled_batches(gradient)):
            launches[batches].append((place, gradient.terms.number))  # type: ignore[attr-defined]
            continue
        values = plain(gradient)
        values = values.float().coalesce().values() if values.is_sparse else values
        wide = torch.promote_types(values.dtype, torch.float32)
        values = values if values.numel() else values.new_zeros(1)
        norms[place] = torch.linalg.vector_norm(values, order, dtype=wide)

    for batches, members in launches.items():
        numbers = list({number for _, number in members})
        arrays = [batch.use() for batch in batches]
        squares = _native.squared_norms(batches[0].table_set.handle, arrays, numbers=numbers)
        found = squares.sqrt_().unbind()
        norms |= {place: found[number] for place, number in members}

    for table_set, members in sets.items():
        own = [torch.zeros_like(norms[members[0][0]])] * len(table_set.settings.quantizations)
        for place, number in members:
            own[number] = norms[place]
        everyones = table_set.ranks.sum(torch.stack(own))
        norms |= {place: everyones[number] for place, number in members}
    return [norms[place] for place in range(len(gradients))]


def _foreach_norm(gradients: Sequence[Tensor], ord: Any = 2, dtype: Any = None) -> Any:
    if not ord > 0:
        return NotImplemented
    others = [each for each in gradients if not isinstance(each, PooledGradient)]
    theirs = iter(torch._foreach_norm(others, ord, dtype=dtype) if others else ())
    ours = iter(_norms([each for each in gradients if isinstance(each, PooledGradient)], ord))
    return [
        next(ours).to(dtype or each.dtype) if isinstance(each, PooledGradient) else next(theirs)
        for each in gradients
    ]


def _vector_norm(
    gradient: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if dim is not None or keepdim or not ord > 0:
        return NotImplemented
    return _foreach_norm([gradient], ord, dtype)[0]


def _check_and_unscale_(gradients: Sequence[Tensor], found_inf: Tensor, factor: Tensor) -> None:
    """For `GradScaler`. A norm is finite only if all that reaches the table's rows is."""
    ours = [each for each in gradients if isinstance(each, PooledGradient)]
    found_inf.masked_fill_(~torch.stack(_norms(ours, 2)).isfinite().all(), 1)
    scale_in_place(ours, factor.reshape(()))
    if others := [each for each in gradients if not isinstance(each, PooledGradient)]:
        torch._amp_foreach_non_finite_check_and_unscale_(others, found_inf, factor)


# A handler returns NotImplemented for a case that needs the dense values.
_HANDLERS: dict[Any, Callable[..., Any]] = {
    aten.add_.Tensor: _add_,
    aten.add.Tensor: _add,
    aten.clone.default: _clone,
    aten.new_empty_strided.default: _new_empty_strided,
    aten.copy_.default: _copy_,
    aten.zero_.default: _zero_,
    aten.mul_.Tensor: _scaling(Tensor.mul_),
    aten.div_.Tensor: _scaling(Tensor.div_),
    aten.mul.Tensor: _scaling(Tensor.mul_, copies=True),
    aten.div.Tensor: _scaling(Tensor.div_, copies=True),
    aten._foreach_mul_.Scalar: _scaling(Tensor.mul_),
    aten._foreach_mul_.Tensor: _scaling(Tensor.mul_),
    aten._foreach_div_.Scalar: _scaling(Tensor.div_),
    aten._foreach_div_.Tensor: _scaling(Tensor.div_),
    aten._foreach_norm.Scalar: _foreach_norm,
    aten.linalg_vector_norm.default: _vector_norm,
    aten._amp_foreach_non_finite_check_and_unscale_.default: _check_and_unscale_,
}
