"""A lookup's node in autograd's graph, for eager code and for `torch.func`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import Function
from torch.utils.hooks import unserializable_hook

from .. import _native
from ..torch._utils import uncompiled
from ._batch import Arrays, Batch, is_capturing, with_memory
from ._gradient import PooledGradient, Terms
from ._tables import TableSet

is_transformed = torch._C._are_functorch_transforms_active


def refuse_tangent(*_: Any, **__: Any) -> NoReturn:
    raise _native.Error("a lookup has no forward-mode gradient; use reverse mode, or detach")


def refuse_second_derivative(*_: object) -> NoReturn:
    raise _native.Error("a lookup has no second derivative; detach its gradients")


def lookup_for_backward(
    table_set: TableSet,
    tables: Sequence[Tensor],
    indices: Tensor,
    offsets: Any,
    weights: Any,
    kernel: str | None,
) -> tuple[Tensor, Tensor | None]:
    """The result, and for max pooling the position of the index that each element came from."""
    is_max = table_set.settings.pooling == "max"
    found = _native.lookup(
        table_set.handle, tables, indices=indices, offsets=offsets, weights=weights,
        kernel=kernel, keeps_argmax=is_max,
    )  # fmt: skip
    return (found[0], found[1].view(torch.int32)) if is_max else (found, None)


def table_gradients(batch: Batch, strides: tuple[int, int] | None = None) -> dict[int, Tensor]:
    """By the tables' numbers."""
    table_set, device = batch.table_set, batch.arrays.gradient.device
    if not table_set.pools_gradients():
        return batch.sparse_gradients(batch.dtypes)
    batch = batch.copy()  # Until the step, the caller may refill or change any of the arrays.
    return {
        n: PooledGradient(Terms(table_set, n, [batch]), batch.shapes[n], dtype, device, strides)
        for n, dtype in batch.dtypes.items()
    }


class _Wanted(NamedTuple):
    table_set: TableSet
    needs: Sequence[bool]  # Of the weights, and then of each table.
    is_dense: bool


def _gradients(wanted: _Wanted, *tensors: Any) -> tuple[Tensor | None, ...]:
    """Takes a batch's arrays and then the tables. Returns the weights' gradient and then theirs."""
    table_set, (needs_weights, *needs), is_dense = wanted
    indices, offsets, weights, argmax, gradient, *tables = tensors
    gradient, of_weights, of_tables = with_memory(gradient), None, {}
    if needs_weights:
        of_weights = _native.weights_gradient(
            table_set.handle,
            tables,
            indices=indices,
            offsets=offsets,
            weights=weights,
            gradient=gradient,
        )
        of_weights = of_weights.view(indices.shape)
    if dtypes := {n: table.dtype for n, table in enumerate(tables) if needs[n]}:
        arrays = Arrays(indices, offsets, weights, argmax, gradient)
        batch = Batch(table_set, table_set.shapes(tables), dtypes, arrays)
        if is_dense:
            of_tables = {n: each.to_dense() for n, each in batch.sparse_gradients(dtypes).items()}
        else:
            of_tables = table_gradients(batch)
    return of_weights, *map(of_tables.get, range(len(tables)))


def _backward(
    table_set: TableSet, needs: Sequence[bool], *tensors: Any, is_dense: bool = False
) -> tuple[Tensor | None, ...]:
    # The tensors of `torch.func` cannot wrap sparse ones.
    wanted = _Wanted(table_set, needs, is_dense or is_transformed())
    may_be_derived = torch.is_grad_enabled() or wanted.is_dense or forward_ad._current_level >= 0
    return (_Gradients.apply if may_be_derived else _gradients)(wanted, *tensors)


def _loop(function: Any, info: Any, dims: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
    """A rule for `vmap` that makes a call for each entry, as PyTorch does for `embedding_bag`."""
    if not info.batch_size:
        raise _native.Error("vmap cannot map a lookup over an empty dimension")

    def entry(place: int) -> list[Any]:
        pairs = zip(arguments, dims, strict=True)
        return [each.select(dim, place) if isinstance(dim, int) else each for each, dim in pairs]

    columns = zip(*(function.apply(*entry(i)) for i in range(info.batch_size)), strict=True)
    results = tuple(None if column[0] is None else torch.stack(column) for column in columns)
    return results, tuple(None if each is None else 0 for each in results)


class _Gradients(Function):
    """Refuses a second derivative. `once_differentiable` would give zeros in silence, since its
    node does not lead back to the tables, the weights or the incoming gradient."""

    forward = staticmethod(_gradients)
    backward: Any = staticmethod(refuse_second_derivative)
    jvp = staticmethod(refuse_tangent)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.set_materialize_grads(False)

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> Any:
        return _loop(_Gradients, info, dims, *arguments)


def _stamps(tables: Sequence[Tensor]) -> list[tuple[int, int]]:
    return [(table.data_ptr(), 0 if table.is_inference() else table._version) for table in tables]


@unserializable_hook  # type: ignore[untyped-decorator]
def _copy_replayed(gradient: Tensor | None) -> Tensor | None:
    """`make_graphed_callables` hands autograd a sparse gradient that its next replay overwrites,
    and autograd would keep that as `.grad`."""
    if gradient is None or not gradient.is_sparse or is_capturing(gradient):
        return None
    return gradient.clone()


class _Lookup(Function):
    jvp = staticmethod(refuse_tangent)

    @staticmethod
    def forward(
        ctx: Any,
        call: tuple[TableSet, Tensor, Tensor | None, str | None],
        weights: Tensor | None,
        *tables: Tensor,
    ) -> Tensor:
        table_set, indices, offsets, kernel = call
        result, argmax = lookup_for_backward(table_set, tables, indices, offsets, weights, kernel)
        ctx.save_for_backward(indices, offsets, weights, argmax)
        # The tables are not saved in that way, since a hook on saved tensors might copy them.
        ctx.table_set, ctx.tables = table_set, tables
        if weights is not None and weights.requires_grad:
            ctx.stamps = _stamps(tables)
        return result

    @staticmethod
    @uncompiled
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needs, tables = ctx.needs_input_grad[1:], ctx.tables
        if needs[0] and _stamps(tables) != ctx.stamps:
            raise _native.Error(
                "the gradient of weights needs the rows that forward read, but the tables "
                "have changed since; call backward before the step"
            )
        if not ctx.table_set.pools_gradients() and is_capturing(gradient):
            for table in tables:
                hooks = table._backward_hooks or {}
                if table.requires_grad and _copy_replayed not in hooks.values():
                    table.register_hook(_copy_replayed)
        return None, *_backward(ctx.table_set, needs, *ctx.saved_tensors, gradient, *tables)


# `Function.apply` searches every table for what `torch.func` left, which takes too long.
recorded_lookup = super(Function, _Lookup).apply


class TransformedLookup(Function):
    """The same in the form that `torch.func` needs, which takes more host time."""

    jvp = staticmethod(refuse_tangent)

    @staticmethod
    def forward(table_set: TableSet, kernel: str | None, *tensors: Any) -> Any:
        indices, offsets, weights, *tables = tensors
        return lookup_for_backward(table_set, tables, indices, offsets, weights, kernel)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.table_set, _, *tensors = inputs
        ctx.save_for_backward(*tensors[:3], output[1], *tensors[3:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor | None, ...]:
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad[4:]
        # `vmap` slices a stack of tables, and a slice's backward takes no sparse gradient.
        is_dense = not all(table.is_leaf for table in saved[4:])
        tensors = *saved[:4], gradient, *saved[4:]
        return *[None] * 4, *_backward(ctx.table_set, needs, *tensors, is_dense=is_dense)

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> Any:
        return _loop(TransformedLookup, info, dims, *arguments)
