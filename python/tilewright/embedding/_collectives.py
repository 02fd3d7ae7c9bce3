"""Collectives for `ShardedTables`.

A rank that raised alone would leave the others waiting in their next collective. So the ranks tell
each other of a refusal, and all raise it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import Function

from .._native import Error
from ._batch import with_memory

_Value = TypeVar("_Value")


class Ranks:
    """Every rank of the group must call the same methods in the same order."""

    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        if not dist.is_available() or not dist.is_initialized() or dist.get_rank(group) < 0:
            raise Error(
                "this process must be in the process group; "
                "call torch.distributed.init_process_group first"
            )
        self.own, self.count = dist.get_rank(group), dist.get_world_size(group)
        self._group = group
        self._device = "cpu" if "cpu" in dist.get_backend_config(group) else "cuda"

    def gather(self, value: _Value) -> list[_Value]:
        values = [value] * self.count
        dist.all_gather_object(values, value, self._group)
        return values

    def gather_numbers(self, numbers: list[int]) -> list[list[int]]:
        """Quicker than `gather`, for lists of one length."""
        own = torch.tensor(numbers, device=self._device)
        everyones = own.new_empty(self.count, len(numbers))
        dist.all_gather(list(everyones), own, self._group)
        return everyones.tolist()

    def sum(self, values: Tensor) -> Tensor:
        """In place."""
        dist.all_reduce(values, group=self._group)
        return values

    def raise_together(self, error: Exception | None) -> None:
        """Raise the first rank's error, if any rank has one."""
        for rank, message in enumerate(self.gather(None if error is None else str(error))):
            if message is not None:
                raise Error(f"on rank {rank}: {message}") from error

    @contextmanager
    def raising_together(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.raise_together(error)
        else:
            self.raise_together(None)

    def all_to_all(self, values: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """The lists count the rows that go to each rank, and that come from it."""
        result: Tensor = _AllToAll.apply(values, sent, received, self._group)  # type: ignore[no-untyped-call]
        return result


def require_same(name: str, values: Sequence[object]) -> None:
    """Takes a value from each rank."""
    for rank, value in enumerate(values):
        if value != values[0]:
            raise Error(
                f"the ranks differ in {name}: {values[0]!r} on rank 0, but {value!r} on rank {rank}"
            )


def _all_to_all(values: Tensor, sent: list[int], received: list[int], group: Any) -> Tensor:
    result = values.new_empty(sum(received), *values.shape[1:])
    dist.all_to_all_single(result, values.contiguous(), received, sent, group)
    return result


class _AllToAll(Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, sent: list[int], received: list[int], group: Any) -> Tensor:
        ctx.way_back = received, sent, group
        return _all_to_all(rows, sent, received, group)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _AllToAll.apply(with_memory(gradient), *ctx.way_back), None, None, None  # type: ignore[no-untyped-call]


class Routes:
    """How bags reach the ranks that hold their tables, and how the rows come back.

    A rank has its own samples' values by feature. An owner wants its features' values for every
    rank's samples, by feature and then by rank, which makes them one batch.

    In each method, rank r has `sizes[r][f]` values of feature f.
    """

    def __init__(self, ranks: Ranks, owner_of_feature: list[int]) -> None:
        self._ranks = ranks
        self._features_of = [
            [feature for feature, owner in enumerate(owner_of_feature) if owner == rank]
            for rank in range(ranks.count)
        ]
        self._here = self._features_of[ranks.own]
        self._by_owner = [feature for features in self._features_of for feature in features]
        self._by_feature = sorted(range(len(self._by_owner)), key=self._by_owner.__getitem__)

    def to_owners(self, values: Tensor, sizes: list[list[int]]) -> Tensor:
        values = _reordered(values, sizes[self._ranks.own], self._by_owner)
        values = self._ranks.all_to_all(values, *self._totals(sizes))
        pieces = [theirs[feature] for theirs in sizes for feature in self._here]
        return _reordered(values, pieces, _transposition(len(sizes), len(self._here)))

    def from_owners(self, values: Tensor, sizes: list[list[int]]) -> Tensor:
        """The inverse of `to_owners`."""
        pieces = [theirs[feature] for feature in self._here for theirs in sizes]
        values = _reordered(values, pieces, _transposition(len(self._here), len(sizes)))
        values = self._ranks.all_to_all(values, *reversed(self._totals(sizes)))
        pieces = [sizes[self._ranks.own][feature] for feature in self._by_owner]
        return _reordered(values, pieces, self._by_feature)

    def pooled_from_owners(self, rows: Tensor, samples: list[int], dims: list[int]) -> Tensor:
        """Here a row is a sample's, so each rank's are together, and are sent as they lie."""
        received, sent = self._totals([[count * dim for dim in dims] for count in samples])
        blocks = torch.split(self._ranks.all_to_all(rows.flatten(), sent, received), received)
        columns: list[Tensor] = []
        for block, features in zip(blocks, self._features_of, strict=True):
            if widths := [dims[feature] for feature in features]:
                matrix = block.view(samples[self._ranks.own], sum(widths))
                columns += torch.split(matrix, widths, dim=1)
        return torch.cat([columns[place] for place in self._by_feature], dim=1)

    def _totals(self, sizes: list[list[int]]) -> tuple[list[int], list[int]]:
        """How many of this rank's values each rank owns, and how many of each rank's it owns."""
        own = sizes[self._ranks.own]
        return (
            [sum(own[feature] for feature in features) for features in self._features_of],
            [sum(theirs[feature] for feature in self._here) for theirs in sizes],
        )


def _reordered(values: Tensor, sizes: list[int], order: list[int]) -> Tensor:
    if order == sorted(order):
        return values
    pieces = torch.split(values, sizes)
    return torch.cat([pieces[place] for place in order])


def _transposition(rows: int, columns: int) -> list[int]:
    return [row * columns + column for column in range(columns) for row in range(rows)]
