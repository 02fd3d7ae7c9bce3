"""`EmbeddingTables`, and all of it that needs no PyTorch."""

import numbers
import operator
from collections.abc import Collection, Iterable
from typing import Any, Literal

from . import _native
from ._arrays import is_tensor
from .embedding import Explanation, QuantizedTable

_FLOAT32_MAX = float.fromhex("0x1.fffffep127")


def _data_of(table: object) -> Any:
    return table.data if isinstance(table, QuantizedTable) else table


def _checked_rate(value: object, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= _FLOAT32_MAX:
        raise _native.Error(f"{name} must be a finite number, 0 or more, not {value!r}")
    return float(value)


class EmbeddingTables:
    """Looks up and pools rows of many tables in one launch.

    Made from PyTorch tensors it is also a `torch.nn.Module`, and can train them.

    Args:
        tables: Each is a [rows, dim] array of float16, bfloat16 or float32 with contiguous rows, or
            an `embedding.QuantizedTable`. They are used without a copy.
        feature_table: Each feature's table. By default feature f has table f.
        pooling: "sum"; "mean", which divides by a bag's length, with or without weights; or "none",
            which gives a row for each index.
        out_dtype: By default the tables' type, or float32 if they are quantised or mixed.
        strict: A bad index or offset raises at once, at the price of waiting for the GPU. Otherwise
            it adds nothing, and is recorded for `check`.
        optimizer: A backward pass updates the tables in place: "sgd" by w -= lr g, and
            "rowwise_adagrad" by m += mean(g^2), then w -= lr g / (sqrt(m) + eps).
        lr: The learning rate.
        eps: For Adagrad.
        seed: With the count of updates, it sets how 16-bit tables round.

    Raises:
        Error: An argument breaks a rule.
    """

    _handle: object
    _settings: tuple[Any, ...]  # What the handle is made from, after the quantisations.
    _optimizer: str | None
    _lr: float
    _eps: float
    _seed: int

    def __new__(cls, tables: Any = None, **options: Any) -> Any:
        """Choose the class for the tables' framework."""
        if cls is not EmbeddingTables:
            return super().__new__(cls)
        if not hasattr(tables, "__len__") or hasattr(tables, "shape") or len(tables) == 0:
            raise _native.Error("tables must be a list of one table or more")
        if is_tensor(_data_of(next(iter(tables)))):
            from ._tensor_tables import TensorTables

            return super().__new__(TensorTables)
        return super().__new__(ArrayTables)

    def __init__(
        self,
        tables: Collection[Any],
        *,
        feature_table: Iterable[int] | None = None,
        pooling: Literal["sum", "mean", "none"] = "sum",
        out_dtype: object = None,
        strict: bool = False,
        optimizer: Literal["sgd", "rowwise_adagrad"] | None = None,
        lr: float = 0.01,
        eps: float = 1e-8,
        seed: int = 0,
    ) -> None:
        self._quantizations = [
            (table.format, table.dim) if isinstance(table, QuantizedTable) else None
            for table in tables
        ]
        if optimizer not in (None, "sgd", "rowwise_adagrad"):
            raise _native.Error(
                f"optimizer must be 'sgd', 'rowwise_adagrad' or None, not {optimizer!r}"
            )
        if optimizer and any(self._quantizations):
            raise _native.Error("quantised tables cannot be trained, so optimizer must be None")
        if not isinstance(seed, numbers.Integral):
            raise _native.Error(f"seed must be an integer, not {seed!r}")
        self._optimizer, self._seed = optimizer, operator.index(seed)
        self._lr, self._eps = _checked_rate(lr, "lr"), _checked_rate(eps, "eps")

        if not isinstance(feature_table, Iterable | None):
            raise _native.Error(f"feature_table must be a list of integers, not {feature_table!r}")
        features = None if feature_table is None else list(feature_table)
        self._settings = features, pooling, strict, out_dtype
        self._handle = _native.make_tables(self._quantizations, *self._settings)
        self._hold([_data_of(table) for table in tables])

    @property
    def tables(self) -> list[Any]:
        """The tables, as they are now."""
        return [
            QuantizedTable(data, *quantization) if quantization else data
            for data, quantization in zip(self._arrays()[0], self._quantizations, strict=True)
        ]

    @property
    def output_dim(self) -> int:
        """A result's columns: the features' dims added up, or their one dim without pooling."""
        return self._bind()

    @property
    def lr(self) -> float:
        """The learning rate. An update takes the value that it has during the backward pass."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = _checked_rate(value, "lr")

    def __call__(
        self, indices: Any, offsets: Any, weights: Any = None, *, kernel: str | None = None
    ) -> Any:
        """Return a row for each of B samples, with the F features side by side.

        Args:
            indices: Rows of the features' tables, in int32 or int64.
            offsets: F * B + 1 of them, in int32 or int64. The bag of feature f and sample b is
                `indices[offsets[f * B + b] : offsets[f * B + b + 1]]`.
            weights: A float32 factor for each index.
            kernel: Forces one of the candidates that `explain` lists.
        """
        return _native.lookup(self._handle, *self._arrays(), indices, offsets, weights, kernel)

    def check(self) -> None:
        """Wait for the current stream, and raise if a call has met a bad index or offset.

        Raises:
            Error: It names the table, position and value. Of all the faults since the last check,
                it takes offsets before indices, and then the lowest position.
        """
        _native.check_bags(self._handle)

    def explain(self, indices: Any, offsets: Any) -> Explanation:
        """Say how a call would run. It uses the sizes of the arguments, and not their values."""
        fields = _native.explain_lookup(self._handle, *self._arrays(), indices, offsets, None)
        return Explanation(*fields)

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own handle. A module's caches of compiled code stay behind too."""
        left_out = ("_handle", "_compiled_call_impl")
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._handle = _native.make_tables(self._quantizations, *self._settings)

    def _bind(self) -> int:
        return _native.bind_tables(self._handle, *self._arrays())

    # Each framework supplies the rest.

    def _hold(self, arrays: list[Any]) -> None:
        raise TypeError("EmbeddingTables cannot be subclassed; keep one as an attribute instead")

    def _arrays(self) -> tuple[list[Any], list[Any]]:
        """The tables' data, and Adagrad's moments if there are any."""
        raise NotImplementedError


class ArrayTables(EmbeddingTables):
    """Tables that are NumPy or CuPy arrays."""

    def _hold(self, arrays: list[Any]) -> None:
        self._data = arrays
        self._bind()
        if self._optimizer:
            raise _native.Error("only PyTorch tensors can be trained, so optimizer must be None")

    def _arrays(self) -> tuple[list[Any], list[Any]]:
        return self._data, []
