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

from ._native import Error
from ._tables_batch import with_memory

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
