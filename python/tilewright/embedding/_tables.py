"""`EmbeddingTables`, and all of it that needs no PyTorch."""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple
from weakref import WeakSet

from .. import _native
from .._frameworks import is_tensor

_UPGRADE = (
    "tables no longer step in the backward pass. Make them require a gradient, build "
    "tw.optim.SGD(embed, lr, seed=) or tw.optim.RowwiseAdagrad(embed, lr, eps, seed=), and call "
    "its step() and zero_grad() after backward()"
)


Format = Literal["fbgemm_int8", "fbgemm_int4", "torch_int8", "torch_int4"]


@dataclass(frozen=True, eq=False)
class QuantizedTable:
    """Rows of unsigned codes, each row with its own scale and bias: a value is code * scale + bias.

    Attributes:
        data: A two-dimensional uint8 tensor or array, with a row for each of the table's.
        format: "fbgemm_int8" or "fbgemm_int4", as FBGEMM's rows are, padded or not, or
            "torch_int8" or "torch_int4", as PyTorch's `embedding_bag_*_prepack` write them.
        dim: The values in a row.
    """

    __module__ = "tilewright.embedding"  # As pickles and `torch.load`'s safe globals name it.

    data: Any
    format: Format
    dim: int

    def __post_init__(self) -> None:
        if not getattr(self.data, "is_meta", False):
            _native.check_quantized(self.data, self.format, self.dim)


@dataclass(frozen=True)
class Explanation:
    """How a lookup runs.

    Attributes:
        kernel: The one that is chosen.
        candidates: All that can run it, the choice first. A call's `kernel` keyword takes any.
        lanes: How many share a row, for each feature.
    """

    kernel: str
    candidates: list[str]
    lanes: list[int]


def refuse_old_pickle(state: dict[str, Any]) -> None:
    if "_set" not in state:
        raise _native.Error(
            "these tables were pickled by an earlier Tilewright; save their state_dict with that "
            "version, and load it with this one"
        )


def data_of(table: object) -> Any:
    return table.data if isinstance(table, QuantizedTable) else table


def padding_of(padding_idx: Any, tables: int) -> list[Any]:
    """An entry for each table."""
    return list(padding_idx) if isinstance(padding_idx, list | tuple) else [padding_idx] * tables


class Settings(NamedTuple):
    """An exported program's key for its tables spells these, in this order."""

    quantizations: list[Any]
    feature_table: list[int]
    pooling: str
    strict: bool
    out_dtype: Any
    padding: list[int | None]
    include_last_offset: bool
    padded: bool
    skip_bad_indices: bool


class TableSet:
    """All of a module but its tables, so that a table's gradient can refer to it with no cycle."""

    def __init__(self, settings: Settings) -> None:
        self.handle = _native.make_tables(**settings._asdict())
        out_dtype = settings.out_dtype
        self.settings = settings._replace(  # As literals, so that their text can be read back.
            quantizations=[q and (q[0], operator.index(q[1])) for q in settings.quantizations],
            feature_table=[operator.index(table) for table in settings.feature_table],
            out_dtype=None if out_dtype is None else _native.name_type(out_dtype, "out_dtype"),
            padding=[None if row is None else operator.index(row) for row in settings.padding],
        )
        self.optimizers: WeakSet[Any] = WeakSet()
        self.exchange: Literal["sparse", "dense"] | None = None  # By DistributedDataParallel.
        self.ranks: Any = None  # Of a sharded set.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy makes its own handle, and belongs to no optimiser. A copy of
        DistributedDataParallel expects dense gradients."""
        return TableSet, (self.settings,), {"exchange": self.exchange and "dense"}

    def pools_gradients(self) -> bool:
        """Whether a table gets a `PooledGradient`, which passes for dense, or a sparse one."""
        return self.exchange == "dense" if self.exchange else bool(self.optimizers)

    def shapes(self, tables: Sequence[Any]) -> list[tuple[int, int]]:
        """Each table's rows and dim."""
        return [
            (table.shape[0], quantization[1] if quantization else table.shape[1])
            for table, quantization in zip(tables, self.settings.quantizations, strict=True)
        ]


class EmbeddingTables:
    """Looks up and pools rows of many tables in one launch.

    Made from PyTorch tensors it is also a `torch.nn.Module`. A table that requires a gradient gets
    a sparse one, or is trained by an optimiser of `tw.optim`.

    Args:
        tables: Each is a [rows, dim] array of float16, bfloat16 or float32 with contiguous rows, or
            an `embedding.QuantizedTable`. They are used without a copy.
        feature_table: Each feature's table. By default feature f has table f.
        pooling: "sum"; "mean", which divides by a bag's length, with or without weights; "max"; or
            "none", which gives a row for each index.
        padding_idx: A row that bags leave out and that gets no gradient: one for all the tables, or
            a list with a row or None for each.
        include_last_offset: Whether the offsets end with the end of the last bag.
        padded: Indices that are in no bag are ignored. Otherwise they are an error.
        out_dtype: By default the tables' type, or float32 if they are quantised or mixed.
        strict: On a GPU too, a bad index or offset raises at once, at the price of waiting.
            Otherwise its bag is NaN there, and a later call raises.
        skip_bad_indices: An index outside its table is left out, as padding is.

    Raises:
        Error: An argument breaks a rule.
    """

    _set: TableSet
    # Imports the subclass for PyTorch. The package sets it, since that subclass imports this.
    _tensor_class: ClassVar[Callable[[], type["EmbeddingTables"]]]

    def __new__(cls, tables: Any = None, **options: Any) -> Any:
        """Choose the class for the tables' framework."""
        if removed := [name for name in ("optimizer", "lr", "eps", "seed") if name in options]:
            raise TypeError(f"{cls.__name__} takes no {'=, '.join(removed)}=: {_UPGRADE}")
        if cls is not EmbeddingTables:
            return super().__new__(cls)
        if not hasattr(tables, "__len__") or hasattr(tables, "shape") or len(tables) == 0:
            raise _native.Error("tables must be a list of one table or more")
        if is_tensor(data_of(next(iter(tables)))):
            return super().__new__(cls._tensor_class())
        return super().__new__(ArrayTables)

    def __init__(
        self,
        tables: Collection[Any],
        *,
        feature_table: Iterable[int] | None = None,
        pooling: Literal["sum", "mean", "max", "none"] = "sum",
        padding_idx: int | Sequence[int | None] | None = None,
        include_last_offset: bool = True,
        padded: bool = False,
        out_dtype: object = None,
        strict: bool = False,
        skip_bad_indices: bool = False,
    ) -> None:
        if not isinstance(feature_table, Iterable | None):
            raise _native.Error(f"feature_table must be a list of integers, not {feature_table!r}")
        settings = Settings(
            [(t.format, t.dim) if isinstance(t, QuantizedTable) else None for t in tables],
            list(range(len(tables)) if feature_table is None else feature_table),
            pooling,
            strict,
            out_dtype,
            padding_of(padding_idx, len(tables)),
            include_last_offset,
            padded,
            skip_bad_indices,
        )
        self._set = TableSet(settings)
        self._features = len(settings.feature_table)
        self._includes_last_offset = include_last_offset
        self._feature_keys: list[str] = []
        self._hold([data_of(table) for table in tables])

    @property
    def tables(self) -> list[Any]:
        """The tables, as they are now."""
        pairs = zip(self._arrays(), self._set.settings.quantizations, strict=True)
        return [QuantizedTable(data, *format) if format else data for data, format in pairs]

    @property
    def output_dim(self) -> int:
        """A result's columns: the features' dims added up, or their one dim without pooling."""
        return self._bind()

    def _refuse_lr(self, _: object) -> None:
        raise AttributeError(f"set lr in the optimiser's param_groups: {_UPGRADE}")

    lr = property(fset=_refuse_lr)  # As a plain attribute it would be set, and ignored.

    def __call__(
        self, indices: Any, offsets: Any = None, weights: Any = None, *, kernel: str | None = None
    ) -> Any:
        """Return a row for each of B samples, with the F features side by side.

        Args:
            indices: Rows of the features' tables, in int32 or int64: a vector with `offsets`, or
                without them a matrix with a row for each of the F * B bags. Or TorchRec's
                `KeyedJaggedTensor`, with its keys in the order of the features.
            offsets: In int32 or int64. The bag of feature f and sample b starts at
                `offsets[f * B + b]`. With `include_last_offset` there are F * B + 1.
            weights: A factor for each index, in float16, bfloat16 or float32.
            kernel: Forces one of the candidates that `explain` lists.
        """
        if offsets is None:
            indices, offsets, weights = self._unpack(indices, weights)
        return _native.lookup(
            self._set.handle,
            self._arrays(),
            indices=indices,
            offsets=offsets,
            weights=weights,
            kernel=kernel,
        )

    def check(self) -> None:
        """Wait for the current stream, and raise for a bad index or offset that no call has yet.

        Raises:
            Error: It names the table, position and value.
        """
        _native.check_bags(self._set.handle)

    def explain(self, indices: Any, offsets: Any = None) -> Explanation:
        """Say how a call would run. It uses the sizes of the arguments, and not their values."""
        if offsets is None:
            indices, offsets, _ = self._unpack(indices, None)
        fields = _native.explain_lookup(
            self._set.handle, self._arrays(), indices=indices, offsets=offsets
        )
        return Explanation(**fields)

    def _unpack(self, bags: Any, weights: Any) -> tuple[Any, Any, Any]:
        """The indices, offsets and weights of a call that was given no offsets."""
        if not (hasattr(bags, "weights_or_none") and hasattr(bags, "keys")):
            return bags, None, weights
        keys, known = list(bags.keys()), self._feature_keys
        if len(keys) != self._features:
            raise _native.Error(f"the batch has {len(keys)} keys for {self._features} features")
        if hasattr(bags, "variable_stride_per_key") and bags.variable_stride_per_key():
            raise _native.Error("every key of the batch must have the same number of samples")
        if keys != known:
            if set(keys) == set(known):
                raise _native.Error(f"the batch's keys are {keys}, but came in the order {known}")
            self._feature_keys = keys
        offsets = bags.offsets() if self._includes_last_offset else bags.offsets()[:-1]
        return bags.values(), offsets, bags.weights_or_none() if weights is None else weights

    def _bind(self) -> int:
        return _native.bind_tables(self._set.handle, self._arrays())

    # Each framework supplies the rest.

    def _hold(self, arrays: list[Any]) -> None:
        raise TypeError("EmbeddingTables cannot be subclassed; keep one as an attribute instead")

    def _arrays(self) -> list[Any]:
        """The tables' data."""
        raise NotImplementedError


class ArrayTables(EmbeddingTables):
    """Tables that are NumPy or CuPy arrays."""

    def _hold(self, arrays: list[Any]) -> None:
        self._data = arrays
        self._bind()

    def _arrays(self) -> list[Any]:
        return self._data

    def __setstate__(self, state: dict[str, Any]) -> None:
        refuse_old_pickle(state)
        vars(self).update(state)
