"""`EmbeddingTables` as a PyTorch module: what it holds, and how that is moved and stored."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from . import _native, _tables_autograd, _tables_operators
from ._tables import EmbeddingTables

# A state_dict's `_extra_state` is int64: this version, the count of updates, and then each table's
# kind (its place below) and dim.
_STATE_VERSION = 1
_KINDS = ("float", "fbgemm_int8", "fbgemm_int4", "torch_int8", "torch_int4")

_DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


def autocast_weights(weights: Tensor) -> Tensor:
    """Under autocast a layer computes them in 16 bits, and a lookup takes float32."""
    is_narrow = isinstance(weights, Tensor) and weights.dtype in (torch.float16, torch.bfloat16)
    if is_narrow and torch.is_autocast_enabled("cuda" if weights.is_cuda else "cpu"):
        return weights.float()
    return weights


class TensorTables(nn.Module, EmbeddingTables):
    """Table i is the parameter or buffer `table_i`, and Adagrad's state the buffer `moments_i`."""

    def __init__(self, tables: Any, **options: Any) -> None:
        nn.Module.__init__(self)
        self._step = 0
        EmbeddingTables.__init__(self, tables, **options)
        self._key = _tables_operators.enrol(self)

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None = None,
        *,
        kernel: str | None = None,
    ) -> Tensor:
        """As `EmbeddingTables.__call__`."""
        if weights is not None:
            weights = autocast_weights(weights)
        if records := torch.is_grad_enabled():
            self._refuse_lost_gradients()
        if torch.compiler.is_compiling():
            return _tables_operators.lookup(self, indices, offsets, weights, kernel)
        if records:
            return _tables_autograd.lookup(self, indices, offsets, weights, kernel)
        return self._lookup(indices, offsets, weights, kernel)

    def _refuse_lost_gradients(self) -> None:
        if self._optimizer:
            return
        for i, table in enumerate(self._arrays()[0]):
            if table.requires_grad:
                raise _native.Error(
                    f"tables[{i}] requires a gradient, but there is no optimizer to take it; "
                    "give one, detach the table, or call under torch.no_grad()"
                )

    def _lookup(
        self, indices: Tensor, offsets: Tensor, weights: Tensor | None, kernel: str | None
    ) -> Tensor:
        result: Tensor = EmbeddingTables.__call__(self, indices, offsets, weights, kernel=kernel)
        return result

    def _weights_gradient(self, *bags_and_gradient: Tensor) -> Tensor:
        result: Tensor = _native.weights_gradient(self._handle, *self._arrays(), *bags_and_gradient)
        return result

    def _update(self, *bags_and_gradient: Tensor | None) -> None:
        tables, moments = self._arrays()
        # A large odd factor keeps the steps of neighbouring seeds apart.
        seed = (self._seed + self._step * 0x9E3779B97F4A7C15) % 2**63
        _native.update(self._handle, tables, moments, *bags_and_gradient, self._lr, self._eps, seed)
        self._step += 1
        torch.autograd.graph.increment_version(tables + moments)

    def _hold(self, arrays: list[Any]) -> None:
        self._table_names = [f"table_{i}" for i in range(len(arrays))]
        self._moment_names: list[str] = []
        for i, (name, table) in enumerate(zip(self._table_names, arrays, strict=True)):
            if not isinstance(table, Tensor):
                kind = type(table).__name__
                raise _native.Error(f"tables[0] is a PyTorch tensor but tables[{i}] is a {kind}")
            if not table.is_leaf:
                raise _native.Error(
                    f"tables[{i}] was computed from a tensor that requires a gradient, "
                    "which would get none; detach it"
                )
            if isinstance(table, nn.Parameter):
                self.register_parameter(name, table)
            elif table.requires_grad:
                self.register_parameter(name, nn.Parameter(table))
            else:
                self.register_buffer(name, table)
        if self._optimizer == "rowwise_adagrad":
            self._moment_names = [f"moments_{i}" for i in range(len(arrays))]
            for name, table in zip(self._moment_names, arrays, strict=True):
                self.register_buffer(name, table.new_zeros(table.shape[:1], dtype=torch.float32))
        if not all(table.is_meta for table in arrays):
            columns = self._bind()
            if self._optimizer:
                self._rehearse_update(columns)

    def _rehearse_update(self, columns: int) -> None:
        """With no bags, so that tables which cannot be updated are refused before any pass."""
        tables, moments = self._arrays()
        offsets = tables[0].new_zeros(1, dtype=torch.int64)
        gradient = tables[0].new_empty(0, columns, dtype=self._output_dtype(tables))
        _native.update(self._handle, tables, moments, offsets[:0], offsets, None, gradient, 0, 0, 0)

    def _arrays(self) -> tuple[list[Any], list[Any]]:
        held = self._buffers | self._parameters  # Far quicker than `getattr`.
        tables = [held[name] for name in self._table_names]
        return tables, [held[name] for name in self._moment_names]

    def _bind_early(self) -> None:
        """Spare the next call the set-up, which a graph cannot capture. It reports any refusal."""
        with suppress(_native.Error):
            self._bind()

    def _get_name(self) -> str:
        return "EmbeddingTables"

    def extra_repr(self) -> str:
        _, pooling, *_ = self._settings
        return f"{len(self._table_names)} tables, {pooling=}, optimizer={self._optimizer!r}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to`, `half` and the like come this way. Moments and codes move, but keep their type."""

        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            if tensor.is_meta and tensor.ndim == 1:
                converted.zero_()  # After `to_empty`, the caller knows only to fill the tables.
            holds_values = tensor.ndim == 2 and tensor.is_floating_point()
            if holds_values or converted.dtype == tensor.dtype:
                return converted
            return tensor.to(converted.device)

        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        self._bind_early()
        return self

    def _replicate_for_data_parallel(self) -> Any:
        raise _native.Error("DataParallel cannot replicate EmbeddingTables, which updates in place")

    __getstate__ = EmbeddingTables.__getstate__

    def __setstate__(self, state: dict[str, Any]) -> None:
        EmbeddingTables.__setstate__(self, state)
        self._key = _tables_operators.enrol(self)
        self._bind_early()

    def get_extra_state(self) -> Tensor:
        """A tensor, so that safetensors takes it."""
        layout = self._layout(self._arrays()[0])
        numbers = [number for kind, dim in layout for number in (_KINDS.index(kind), dim)]
        return torch.tensor([_STATE_VERSION, self._step, *numbers], device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self._step = int(state[1])

    def _layout(self, tables: list[Tensor]) -> list[tuple[str, int]]:
        return [
            quantization or ("float", table.shape[1])
            for table, quantization in zip(tables, self._quantizations, strict=True)
        ]

    def _output_dtype(self, tables: list[Tensor]) -> torch.dtype:
        """What the extension would choose, for tables that need have no memory."""
        if (chosen := self._settings[-1]) is not None:
            return _DTYPES[_native.name_output_type(chosen)]
        dtype, *others = {table.dtype for table in tables}
        return dtype if dtype.is_floating_point and not others else torch.float32

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Check everything first: PyTorch would load whatever fits, and cast codes to values."""
        if (key := prefix + "_extra_state") in state_dict:
            self._check_extra_state(state_dict[key], key)
        for name in self._table_names + self._moment_names:
            held, given = getattr(self, name), state_dict.get(prefix + name)
            if not isinstance(given, Tensor):
                continue
            if given.shape != held.shape or given.is_floating_point() != held.is_floating_point():
                raise _native.Error(
                    f"{prefix}{name} is {given.dtype} {tuple(given.shape)} in the state_dict, "
                    f"but {held.dtype} {tuple(held.shape)} in the module"
                )
        super()._load_from_state_dict(state_dict, prefix, *rest)
        self._bind_early()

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
        kinds, layout = dict(enumerate(_KINDS)), self._layout(self._arrays()[0])
        stored = zip(given[2::2], given[3::2], strict=True)
        for i, ((code, dim), own) in enumerate(zip(stored, layout, strict=True)):
            if (kinds.get(code), dim) != own:
                raise _native.Error(
                    f"table {i} is {kinds.get(code, 'unknown')} of dim {dim} in {key}, "
                    f"but {own[0]} of dim {own[1]} in the module"
                )
