"""`EmbeddingTables` as a PyTorch module: what it holds, and how that is moved and stored."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from .. import _native
from . import _operators
from ._autograd import TransformedLookup, is_transformed, recorded_lookup
from ._gradient import plain
from ._tables import EmbeddingTables, refuse_old_pickle

# A state_dict's `_extra_state` is int64: this version, a count of steps, and then each table's
# kind (its place below) and dim.
_STATE_VERSION = 1
_KINDS = ("float", "fbgemm_int8", "fbgemm_int4", "torch_int8", "torch_int4")

_BUILDER = "_build_params_for_reducer"


class TensorTables(nn.Module, EmbeddingTables):
    """Table i is the parameter or buffer `table_i`.

    A state_dict may bring a count of steps and Adagrad's moments. The module keeps and stores
    those until an optimiser takes them.
    """

    def __init__(self, tables: Any, **options: Any) -> None:
        nn.Module.__init__(self)
        self._drop_optimizer_state()
        EmbeddingTables.__init__(self, tables, **options)
        self._key = _operators.register(self._set)

    def forward(
        self,
        indices: Any,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
        *,
        kernel: str | None = None,
    ) -> Tensor:
        """As `EmbeddingTables.__call__`."""
        if offsets is None:
            indices, offsets, weights = self._unpack(indices, weights)
        return self._lookup(self._arrays(), indices, offsets, weights, kernel)

    def _lookup(
        self, tables: list[Tensor], indices: Any, offsets: Any, weights: Any, kernel: str | None
    ) -> Tensor:
        result: Tensor
        if torch.compiler.is_compiling():
            result = torch.ops.tilewright.embedding(
                self._key, tables, indices, offsets, weights, kernel
            )
        elif is_transformed():
            result, _ = TransformedLookup.apply(
                self._set, kernel, indices, offsets, weights, *tables
            )  # type: ignore[no-untyped-call]
        elif torch.is_grad_enabled() and torch._C._any_requires_grad(tables, weights):
            result = recorded_lookup((self._set, indices, offsets, kernel), weights, *tables)  # type: ignore[no-untyped-call]
        else:
            result = _native.lookup(
                self._set.handle,
                tables,
                indices=indices,
                offsets=offsets,
                weights=weights,
                kernel=kernel,
            )
        return result

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        """A table that was given as a plain tensor becomes a parameter."""
        for table in self._arrays():
            table.requires_grad_(requires_grad and table.is_floating_point())
        self._inform_optimizers()
        return self

    def named_modules(self, *arguments: Any, **keywords: Any) -> Any:
        """Every search for parameters comes this way, a parent's too."""
        self._promote_thawed()
        return super().named_modules(*arguments, **keywords)

    def _promote_thawed(self) -> None:
        """As buffers they would escape `zero_grad`, clipping and DistributedDataParallel."""
        for name in self._table_names:
            if (
                (table := self._buffers.get(name)) is not None
                and table.requires_grad
                and table.is_leaf
            ):
                self._register(name, self._buffers.pop(name))

    def _hold(self, arrays: list[Any]) -> None:
        self._table_names = [f"table_{i}" for i in range(len(arrays))]
        for i, (name, table) in enumerate(zip(self._table_names, arrays, strict=True)):
            if not isinstance(table, Tensor):
                kind = type(table).__name__
                raise _native.Error(f"tables[0] is a PyTorch tensor but tables[{i}] is a {kind}")
            if not table.is_leaf:
                raise _native.Error(
                    f"tables[{i}] was computed from a tensor that requires a gradient, "
                    "which would get none; detach it"
                )
            self._register(name, table)
        if not all(table.is_meta for table in arrays):
            self._bind()

    def _register(self, name: str, table: Any) -> None:
        if table.requires_grad and not isinstance(table, nn.Parameter):
            # PyTorch's own mark of a parameter. A wrapper would take the caller's `.grad`.
            table._is_param = True
        if isinstance(table, nn.Parameter):
            self.register_parameter(name, table)
        else:
            self.register_buffer(name, table)

    def _arrays(self) -> list[Any]:
        held = self._buffers | self._parameters  # Far quicker than `getattr`.
        try:
            return [held[name] for name in self._table_names]
        except KeyError as name:
            raise _native.Error(
                f"{name} is no longer the module's own: a table cannot be pruned or parametrized"
            ) from None

    def _holds(self, number: int) -> bool:
        """Whether the table is on this rank."""
        return True

    def _drop_optimizer_state(self) -> None:
        self._stored_steps = 0
        self._stored_moments: dict[int, Tensor] = {}

    def _tables_changed(self, are_emptied: bool = False) -> None:
        # Binding anew waits for the GPU, so a graph could not. The next call reports any refusal.
        with suppress(_native.Error):
            self._bind()
        self._inform_optimizers(are_emptied)

    def _inform_optimizers(self, are_emptied: bool = False) -> None:
        self._promote_thawed()
        is_taken = False
        for optimizer in self._set.optimizers:
            optimizer._follow_tables(are_emptied)
            is_taken |= optimizer._take_stored_state()
        if is_taken:
            self._drop_optimizer_state()

    def _get_name(self) -> str:
        return "EmbeddingTables"

    def extra_repr(self) -> str:
        return f"{len(self._table_names)} tables, pooling={self._set.settings.pooling!r}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to`, `half` and the like come this way. Codes move, but keep their type."""

        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            if tensor.is_floating_point() or converted.dtype == tensor.dtype:
                return converted
            return tensor.to(converted.device)

        are_emptied = _discards_values(fn)
        for table in self.parameters():
            if table.grad is not None:
                table.grad = None if are_emptied else plain(table.grad)
        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        if are_emptied:
            self._drop_optimizer_state()
        self._tables_changed(are_emptied)
        return self

    def _replicate_for_data_parallel(self) -> Any:
        raise _native.Error("DataParallel cannot replicate EmbeddingTables")

    def _enter_ddp(self, ddp: DistributedDataParallel) -> None:
        self._promote_thawed()
        self._set.exchange = "sparse" if _expect_sparse(ddp, self._arrays()) else "dense"

    def __setstate__(self, state: dict[str, Any]) -> None:
        refuse_old_pickle(state)
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._key = _operators.register(self._set)
        self._tables_changed()

    def get_extra_state(self) -> Tensor:
        """A tensor, so that safetensors takes it."""
        numbers = [number for kind, dim in self._layout() for number in (_KINDS.index(kind), dim)]
        return torch.tensor([_STATE_VERSION, self._stored_steps, *numbers], device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self._stored_steps = int(state[1])

    def _layout(self) -> list[tuple[str, int]]:
        pairs = zip(self._arrays(), self._set.settings.quantizations, strict=True)
        return [quantization or ("float", table.shape[1]) for table, quantization in pairs]

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *rest)
        for number, moments in self._stored_moments.items():
            destination[f"{prefix}moments_{number}"] = moments

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Check everything first: PyTorch would load whatever fits, and cast codes to values."""
        if (key := prefix + "_extra_state") in state_dict:
            self._check_extra_state(state_dict[key], key)
        state_dict, moments = dict(state_dict), {}
        for number, table in enumerate(self._arrays()):
            key, has_values = f"{prefix}table_{number}", table.is_floating_point()
            _check_stored(state_dict.get(key), key, table.shape, has_values)
            key = f"{prefix}moments_{number}"
            if has_values and isinstance(state_dict.get(key), Tensor):
                _check_stored(state_dict[key], key, table.shape[:1], has_values)
                moments[number] = state_dict.pop(key).detach().clone()
        if prefix + "_extra_state" in state_dict or moments:
            self._stored_moments = moments
        super()._load_from_state_dict(state_dict, prefix, *rest)
        self._tables_changed()

    def _check_extra_state(self, state: object, key: str) -> None:
        if not isinstance(state, Tensor) or state.dtype != torch.int64 or state.ndim != 1:
            raise _native.Error(f"{key} must be a vector of int64")
        given, held = state.tolist(), self.get_extra_state().tolist()
        if given and given[0] != _STATE_VERSION:
            raise _native.Error(
                f"{key} has format version {given[0]}, but this Tilewright reads {_STATE_VERSION}"
            )
        if len(given) != len(held):
            count = len(self._table_names)
            raise _native.Error(f"{key} does not describe as many tables as the module's {count}")
        kinds = dict(enumerate(_KINDS))
        stored = zip(given[2::2], given[3::2], strict=True)
        for i, ((code, dim), own) in enumerate(zip(stored, self._layout(), strict=True)):
            if (kinds.get(code), dim) != own:
                raise _native.Error(
                    f"table {i} is {kinds.get(code, 'unknown')} of dim {dim} in {key}, "
                    f"but {own[0]} of dim {own[1]} in the module"
                )


def _check_stored(given: object, key: str, shape: torch.Size, has_values: bool) -> None:
    if isinstance(given, Tensor) and (given.shape, given.is_floating_point()) != (
        shape,
        has_values,
    ):
        raise _native.Error(
            f"{key} is {given.dtype} {tuple(given.shape)} in the state_dict, but the module needs "
            f"{'values' if has_values else 'codes'} of shape {tuple(shape)}"
        )


def _discards_values(conversion: Callable[[Tensor], Tensor]) -> bool:
    """Only `to_empty` can give memory to a tensor that has no values."""
    try:
        return not conversion(torch.empty(1, device="meta")).is_meta
    except RuntimeError:
        return False


def _notice_ddp(parent: nn.Module, _: str, child: nn.Module | None) -> None:
    """DistributedDataParallel registers its module before it broadcasts anything."""
    if isinstance(parent, DistributedDataParallel) and child is not None:
        for name, module in child.named_modules():
            if not isinstance(module, TensorTables):
                continue
            names = {f"{name}.{table}".lstrip(".") for table in module._table_names}
            if not names.issubset(parent.parameters_to_ignore):
                module._enter_ddp(parent)


register_module_module_registration_hook(_notice_ddp)


def _expect_sparse(ddp: Any, tables: Sequence[Tensor]) -> bool:
    """DistributedDataParallel expects sparse gradients of two classes alone. Amend the list of
    parameters that its constructor is about to make, and say whether that could be done: NCCL has
    no sparse all-reduce, and the method is private."""
    has_gloo = f"{tables[0].device.type}:gloo" in dist.get_backend_config(ddp.process_group)
    if not has_gloo or not hasattr(ddp, _BUILDER):
        return False
    marked, build = set(tables), getattr(ddp, _BUILDER)

    def build_once() -> tuple[list[nn.Parameter], list[bool]]:
        vars(ddp).pop(_BUILDER, None)
        parameters, are_sparse = build()
        pairs = zip(parameters, are_sparse, strict=True)
        return parameters, [is_sparse or each in marked for each, is_sparse in pairs]

    setattr(ddp, _BUILDER, build_once)
    return True
