"""`EmbeddingTables` whose tables lie on different ranks.

A rank's module has every table, so that each keeps its number, but for those of other ranks it has
a stand-in of one row. A stand-in gets a gradient when its table does, through which every rank sees
the same norm and the same overflow. The rank's features are the ones whose tables it holds.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn
from torch.autograd.function import Function
from torch.nn.functional import pad

from .._native import Error
from ._batch import sparse_rows
from ._collectives import Ranks, Routes, require_same
from ._module import TensorTables
from ._operators import output_dtype
from ._tables import QuantizedTable, data_of, padding_of

_INTEGERS = torch.int32, torch.int64
_FLOATS = torch.float16, torch.bfloat16, torch.float32

# What the ranks' calls must have in common, and the values that each can take.
_TERMS: dict[str, list[object]] = {
    "the type of indices": [*_INTEGERS],
    "the type of the result": [*_FLOATS],
    "whether there are weights": [False, True],
    "the type of weights": [None, *_FLOATS],
    "whether tw.optim trains the tables": [False, True],
    "whether weights get a gradient": [False, True],
    "whether gradients are on": [False, True],
}


_Bags = tuple[Tensor, Tensor, Tensor | None]


class _Header(NamedTuple):
    """What the other ranks learn of a call."""

    samples: int
    bounds: list[int]
    trains: list[int]  # Whether each table requires a gradient.


class _Outline(NamedTuple):
    """What the other ranks learn of a table."""

    owner: int
    rows: int
    columns: int
    dtype: torch.dtype
    device_type: str
    quantization: Any
    is_parameter: bool
    requires_grad: bool

    @classmethod
    def of(cls, table: object, number: int, owner: int) -> "_Outline":
        data = data_of(table)
        if not isinstance(data, Tensor) or data.ndim != 2:
            raise Error(f"tables[{number}] must be a PyTorch tensor with two dimensions, or None")
        quantization = (table.format, table.dim) if isinstance(table, QuantizedTable) else None
        rows, columns = data.shape
        trains = isinstance(data, nn.Parameter), data.requires_grad
        return cls(owner, rows, columns, data.dtype, data.device.type, quantization, *trains)

    def stand_in(self, device: torch.device | None) -> object:
        data = torch.zeros(1, self.columns, dtype=self.dtype, device=device or self.device_type)
        if self.is_parameter or self.requires_grad:
            return nn.Parameter(data, self.requires_grad)
        return QuantizedTable(data, *self.quantization) if self.quantization else data


class ShardedTables(TensorTables):
    """`EmbeddingTables` for table sets that outgrow one GPU: each table is on one rank alone.

    Every rank calls it with its own samples of all the features, and gets their rows. The ranks
    must construct, call, differentiate, clip and step it together, in the same order.

    Args:
        tables: For each table of the whole set, the table if this rank holds it, or else None.
        group: A `torch.distributed` process group. By default, all the ranks.
        feature_table: As `EmbeddingTables` takes it, for the whole set.
        **options: Likewise. They must be the same on every rank.

    Raises:
        Error: On every rank, if an argument breaks a rule on any.
    """

    def __init__(
        self,
        tables: Sequence[Any],
        *,
        group: Any = None,
        feature_table: Iterable[int] | None = None,
        padding_idx: int | Sequence[int | None] | None = None,
        include_last_offset: bool = True,
        padded: bool = False,
        **options: Any,
    ) -> None:
        ranks = Ranks(group)
        outlines = _outlines_of(tables, ranks)
        self._is_held = [table is not None for table in tables]
        with ranks.raising_together():
            device = next((data_of(table).device for table in tables if table is not None), None)
            stand_ins = [outline.stand_in(device) for outline in outlines]
            whole = TensorTables(  # It checks the options for the whole set.
                stand_ins,
                feature_table=feature_table,
                include_last_offset=include_last_offset,
                padded=padded,
                **options,
            )._set.settings._replace(padding=padding_of(padding_idx, len(tables)))
            features = whole.feature_table
            here = [table for table in features if self._holds(table)]
            elsewhere = {i for i, table in enumerate(tables) if table is None}
            super().__init__(
                [stand_ins[i] if table is None else table for i, table in enumerate(tables)],
                # A rank with no features looks up no samples of one, to take part in backward.
                feature_table=here or features[:1],
                padding_idx=[
                    None if i in elsewhere else row for i, row in enumerate(whole.padding)
                ],
                **options,
            )
        everyones = ranks.gather(whole)
        for place, name in enumerate(whole._fields):
            require_same(name, [theirs[place] for theirs in everyones])

        self._whole, self._outlines, self._set.ranks = whole, outlines, ranks
        self._ranks, self._features = ranks, len(features)
        self._includes_last_offset = include_last_offset
        self._routes = Routes(ranks, [outlines[table].owner for table in features])

    @property
    def tables(self) -> list[Any]:
        """The tables as they are now, with None for those of other ranks."""
        return [table if self._holds(i) else None for i, table in enumerate(super().tables)]

    @property
    def output_dim(self) -> int:
        """The columns of a result, which has every feature."""
        return self._dims()[0] if self._whole.pooling == "none" else sum(self._dims())

    def explain(self, indices: Any, offsets: Any = None) -> NoReturn:
        raise Error("ShardedTables cannot explain a call, which depends on the other ranks' bags")

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self, indices: Any, offsets: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        """As `EmbeddingTables.__call__`, for this rank's samples.

        It waits for the GPU, and so raises at once, on every rank, for a bad index or offset.
        """
        (indices, starts, weights), headers = self._agree_on_call(indices, offsets, weights)
        samples = [theirs.samples for theirs in headers]
        counts = [[end - start for start, end in pairwise(theirs.bounds)] for theirs in headers]
        first, *_, last = headers[self._ranks.own].bounds

        routes = self._routes
        lengths = routes.to_owners(starts.diff().int(), [[n] * self._features for n in samples])
        rows = self._lookup(
            self._tables_of_call(headers),
            routes.to_owners(indices[first:last], counts),
            pad(lengths.cumsum(0), (1, 0)),
            None if weights is None else routes.to_owners(weights[first:last], counts),
            None,
        )
        if self._whole.pooling == "none":
            return pad(routes.from_owners(rows, counts), (0, 0, first, len(indices) - last))
        return routes.pooled_from_owners(rows, samples, self._dims())

    def _tables_of_call(self, headers: list[_Header]) -> list[Tensor]:
        """A stand-in is frozen and thawed with its table."""
        tables = self._arrays()
        for number, table in self._stand_ins():
            table.requires_grad_(bool(headers[self._outlines[number].owner].trains[number]))
        self._promote_thawed()
        trained = [number for number, table in enumerate(tables) if table.requires_grad]
        if trained and torch.is_grad_enabled() and not self._set.optimizers:
            held = [self._holds(number) for number in trained]
            shared = _ShareOverflow.apply(self._ranks, held, *(tables[n] for n in trained))  # type: ignore[no-untyped-call]
            for number, table in zip(trained, shared, strict=True):
                tables[number] = table
        return tables

    def _agree_on_call(self, *given: Any) -> tuple[_Bags, list[_Header]]:
        """Return the bags and each rank's header, in one collective if all is well."""
        tables, refusal = self._arrays(), None
        try:
            self._bind()
            for number, (table, outline) in enumerate(zip(tables, self._outlines, strict=True)):
                if self._holds(number) and table.shape != (outline.rows, outline.columns):
                    raise Error(f"tables[{number}] has changed shape since the ranks learnt of it")
            bags = self._flat_bags(*given)
            samples, bounds = self._measure(*bags[:2])
            trains = [int(table.requires_grad) for table in tables]
            numbers = [samples, *self._terms_of(bags), *bounds, *trains]
        except Exception as error:
            refusal, numbers = error, [-1] * (len(_TERMS) + self._features + len(tables) + 2)
        everyones = self._ranks.gather_numbers(numbers)
        if any(theirs[0] < 0 for theirs in everyones):
            self._ranks.raise_together(refusal)
        for place, (name, values) in enumerate(_TERMS.items(), start=1):
            require_same(name, [values[theirs[place]] for theirs in everyones])
        start, end = 1 + len(_TERMS), -len(tables)
        return bags, [_Header(each[0], each[start:end], each[end:]) for each in everyones]

    def _flat_bags(self, indices: Any, offsets: Any, weights: Any) -> _Bags:
        """Vectors, with the last offset. It refuses all that would make a lookup fail later."""
        device = self._arrays()[0].device
        if offsets is None:
            indices, offsets, weights = self._unpack(indices, weights)
        _check_array(indices, "indices", _INTEGERS, device, 2 if offsets is None else 1)
        if offsets is None:
            offsets = torch.arange(len(indices) + 1, device=device) * indices.shape[1]
        else:
            _check_array(offsets, "offsets", _INTEGERS, device, 1)
            if not self._includes_last_offset:
                offsets = pad(offsets, (0, 1), value=len(indices))
        if weights is None:
            return indices.flatten(), offsets, None
        _check_array(weights, "weights", _FLOATS, device, indices.ndim)
        if weights.shape != indices.shape:
            raise Error(f"there are {[*weights.shape]} weights for {[*indices.shape]} indices")
        if self._whole.pooling == "max":
            raise Error("max pooling takes no weights")
        return indices.flatten(), offsets, weights.flatten()

    def _measure(self, indices: Tensor, offsets: Tensor) -> tuple[int, list[int]]:
        """The samples, and where each feature's indices start and the last end.

        The caller's rank checks the values, as the table's rank could only raise alone.
        """
        features, count = self._features, len(indices)
        samples, spare = divmod(len(offsets) - 1, features)
        if spare or samples < 0:
            raise Error(
                f"there are {len(offsets) - 1} bags, but B samples need {features} * B; "
                "see include_last_offset"
            )
        bounds = (offsets[::samples] if samples else offsets.expand(features + 1)).long()
        falls = (offsets[1:] < offsets[:-1]).sum(0, keepdim=True)
        rows = [self._outlines[table].rows for table in self._whole.feature_table]
        positions = torch.arange(count, device=indices.device)
        places = torch.bucketize(positions, bounds.contiguous(), right=True)
        is_outside = (indices < 0) | (indices >= bounds.new_tensor([0, *rows, 0])[places])
        is_bad = pad(is_outside & (places > 0) & (places <= features), (0, 1), value=True)
        first_bad = is_bad.byte().argmax(0, keepdim=True)
        *numbers, fall_count, position = torch.cat([bounds, falls, first_bad]).tolist()

        if fall_count or numbers[0] < 0 or numbers[-1] > count:
            raise Error(f"offsets must not fall, and must lie from 0 to the {count} indices")
        if numbers[0] > 0 and not self._whole.padded:
            raise Error(
                f"the first offset is {numbers[0]}; it must be 0, unless padded=True ignores the "
                "indices before it"
            )
        if numbers[-1] < count and not self._whole.padded:
            raise Error(
                f"the last offset is {numbers[-1]}, but there are {count} indices; pass "
                "include_last_offset=False if they are a last bag, or padded=True to ignore them"
            )
        if position < count and not self._whole.skip_bad_indices:
            feature = int(places[position]) - 1
            raise Error(
                f"bad index for table {self._whole.feature_table[feature]} (feature {feature}): "
                f"indices[{position}] is {int(indices[position])}, "
                f"but the table has {rows[feature]} rows"
            )
        return samples, numbers

    def _terms_of(self, bags: _Bags) -> list[int]:
        """Places in `_TERMS`."""
        (indices, _, weights), records = bags, torch.is_grad_enabled()
        own = (
            indices.dtype,
            output_dtype(self._whole, self._arrays()),
            weights is not None,
            None if weights is None else weights.dtype,
            records and bool(self._set.optimizers),
            records and weights is not None and weights.requires_grad,
            records,
        )
        return [values.index(value) for values, value in zip(_TERMS.values(), own, strict=True)]

    def _dims(self) -> list[int]:
        shapes = self._set.shapes(self._arrays())
        return [shapes[table][1] for table in self._whole.feature_table]

    def _holds(self, number: int) -> bool:
        return self._is_held[number]

    def _stand_ins(self) -> list[tuple[int, Tensor]]:
        return [(n, table) for n, table in enumerate(self._arrays()) if not self._holds(n)]

    def _get_name(self) -> str:
        return "ShardedTables"

    def _enter_ddp(self, ddp: object) -> NoReturn:
        raise Error(
            "DistributedDataParallel would overwrite each rank's tables with rank 0's; "
            "wrap the rest of the model, and keep ShardedTables outside"
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._set.ranks = self._ranks

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *rest)
        for number, _ in self._stand_ins():
            del destination[f"{prefix}table_{number}"]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Pass over other ranks' tables, so that the state of a whole set loads too."""
        state_dict = dict(state_dict)
        names = (prefix + name for n, name in enumerate(self._table_names) if self._holds(n))
        given = [state_dict[name] for name in names if isinstance(state_dict.get(name), Tensor)]
        for number, table in self._stand_ins():
            state_dict.pop(f"{prefix}moments_{number}", None)
            # With `assign`, the tables will be where the state is.
            device = given[0].device if given else table.device
            state_dict[f"{prefix}table_{number}"] = torch.zeros_like(table, device=device)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class _ShareOverflow(Function):
    """Makes a stand-in's sparse gradient NaN if its table's is not finite, for `GradScaler`.

    Ranks whose loss scales had drifted apart would send each other gradients of different sizes.
    """

    @staticmethod
    def forward(ctx: Any, ranks: Ranks, held: list[bool], *tables: Tensor) -> tuple[Tensor, ...]:
        ctx.ranks, ctx.held = ranks, held
        return tuple(table.detach() for table in tables)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if not gradients[0].is_sparse:  # An optimiser of ours was made since the forward pass.
            return None, None, *gradients
        sums = torch.stack([g.detach()._values().sum(dtype=torch.float32) for g in gradients])
        flags, row = ctx.ranks.sum(sums * 0), sums.new_zeros(1, dtype=torch.int64)
        shared = list(gradients)
        for place, each in enumerate(gradients):
            if not ctx.held[place]:  # Added, so that every rank refuses a second derivative.
                values = flags[place].to(each.dtype).repeat(each.shape)
                shared[place] = each + sparse_rows(row, values, each.shape)
        return None, None, *shared


def _outlines_of(tables: Sequence[Any], ranks: Ranks) -> list[_Outline]:
    """Of the whole set, in which each table must have one owner."""
    with ranks.raising_together():
        if not isinstance(tables, (list, tuple)) or not tables:
            raise Error("tables must be a list of one table or more, with None for other ranks'")
        own = [None if t is None else _Outline.of(t, i, ranks.own) for i, t in enumerate(tables)]
    everyones = ranks.gather(own)
    require_same("the length of tables", [len(theirs) for theirs in everyones])
    outlines: list[_Outline] = []
    for number, claims in enumerate(zip(*everyones, strict=True)):
        held = [outline for outline in claims if outline is not None]
        if len(held) != 1:
            owners = f"ranks {[outline.owner for outline in held]}" if held else "no rank"
            raise Error(f"tables[{number}] is on {owners}; it must be on one, and None on the rest")
        outlines += held
    if len(kinds := sorted({outline.device_type for outline in outlines})) > 1:
        raise Error(f"the tables must be on one kind of device, but are on {kinds}")
    return outlines


def _check_array(
    array: object, name: str, dtypes: tuple[torch.dtype, ...], device: torch.device, ndim: int
) -> None:
    if not isinstance(array, Tensor):
        raise Error(f"{name} must be a PyTorch tensor, not {type(array).__name__}")
    if array.ndim != ndim or array.dtype not in dtypes or array.device != device:
        raise Error(
            f"{name} is {array.dtype} {tuple(array.shape)} on {array.device}; it must be a "
            f"{'vector' if ndim == 1 else 'matrix'} of {' or '.join(map(str, dtypes))} on {device}"
        )
