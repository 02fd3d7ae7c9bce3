"""One lookup's bags and the gradient of its result, from which the tables' gradients follow."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from .. import _native
from ._tables import TableSet


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _current_stream(tensor: Tensor) -> int | None:
    return torch._C._cuda_getCurrentRawStream(tensor.get_device()) if tensor.is_cuda else None


def capture_id(tensor: Tensor) -> int | None:
    """Of the graph that is being captured on its device, if one is."""
    stream = _current_stream(tensor)
    return None if stream is None else _native.capture_id(tensor.get_device(), stream)


def with_memory(gradient: Tensor) -> Tensor:
    """Autograd may pass a sparse tensor, a subclass, zeros that have no storage, or values whose
    sign is only a flag."""
    if torch._C._functorch.is_legacy_batchedtensor(gradient):
        raise _native.Error("a lookup cannot take is_grads_batched; use torch.func.vmap or jacrev")
    if gradient.layout != torch.strided:
        return gradient.to_dense()
    if type(gradient) is not Tensor and not is_fake(gradient):
        return torch.empty(gradient.shape, dtype=gradient.dtype, device=gradient.device).copy_(
            gradient
        )
    return gradient.clone() if gradient._is_zerotensor() else gradient.resolve_neg()


def sparse_rows(rows: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Uncoalesced, as `nn.EmbeddingBag`'s gradient is."""
    result: Tensor = torch.ops.aten._sparse_coo_tensor_unsafe(
        rows[None], values, shape, dtype=values.dtype, layout=torch.sparse_coo, device=values.device
    )
    return result


def joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


class Arrays(NamedTuple):
    """A batch, as the extension takes it."""

    indices: Tensor
    offsets: Tensor | None
    weights: Tensor | None
    argmax: Tensor | None
    gradient: Tensor


@dataclass(eq=False)
class Batch:
    table_set: TableSet
    shapes: list[tuple[int, int]]
    dtypes: dict[int, torch.dtype]  # Of the tables that get a gradient, by their numbers.
    arrays: Arrays
    stream: int | None = None  # That owns the arrays' memory.
    capture: int | None = None  # Of a CUDA graph whose every replay writes the arrays anew.
    is_captured: bool = False  # A graph writes or reads them.
    sharers: "WeakSet[Any]" = field(default_factory=WeakSet, init=False)  # See `Terms.share`.
    _copy_of_pass: "tuple[int, Batch] | None" = field(default=None, init=False)

    def copy(self) -> "Batch":
        """One that owns its arrays, with a gradient wide enough to be scaled in place."""

        def own(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
            return tensor.detach().to(
                dtype or tensor.dtype, copy=True, memory_format=torch.contiguous_format
            )

        indices, *others, gradient = self.use()
        offsets, weights, argmax = (None if each is None else own(each) for each in others)
        dtype = reduce(torch.promote_types, set(self.dtypes.values()), gradient.dtype)
        arrays = Arrays(own(indices), offsets, weights, argmax, own(gradient, dtype))
        stream, capture = _current_stream(gradient), capture_id(gradient)
        return replace(
            self, arrays=arrays, stream=stream, capture=capture, is_captured=capture is not None
        )

    def use(self) -> Arrays:
        """The arrays, for work on the current stream."""
        gradient = self.arrays.gradient
        if self.stream is not None and self.stream != _current_stream(gradient):
            for each in filter(torch.is_tensor, self.arrays):
                each.record_stream(torch.cuda.current_stream(gradient.device))
        self.is_captured |= is_capturing(gradient)
        return self.arrays

    def copy_of_pass(self, backward_pass: int) -> "Batch":
        """All the tables get the same copy, so that they still share an update."""
        if self._copy_of_pass is None or self._copy_of_pass[0] != backward_pass:
            self._copy_of_pass = backward_pass, self.copy()
        return self._copy_of_pass[1]

    def change(self, numbers: Collection[int], in_place: Callable[[Tensor], Tensor]) -> None:
        """Scale or zero the part of the gradient that goes to these tables."""
        settings, gradient = self.table_set.settings, self.use().gradient
        if all(number in numbers for number in self.dtypes):
            in_place(gradient)
        elif settings.pooling == "none":
            changed = in_place(gradient.clone())
            gradient.copy_(changed.where(self._indices_of(numbers)[:, None], gradient))
        else:
            ends = accumulate(self.shapes[table][1] for table in settings.feature_table)
            for table, end in zip(settings.feature_table, ends, strict=True):
                if table in numbers:
                    in_place(gradient[:, end - self.shapes[table][1] : end])

    def sparse_gradients(self, numbers: Collection[int]) -> dict[int, Tensor]:
        settings, (indices, offsets, *_) = self.table_set.settings, self.use()
        is_whole = len(set(settings.feature_table)) == 1 and not settings.padded
        bounds = None
        if offsets is None or not (is_whole or is_capturing(indices)):
            bounds = self._bounds().tolist()  # With offsets, this waits for the GPU.

        dtype = reduce(torch.promote_types, {self.dtypes[number] for number in numbers})
        widest = max(self.shapes[table][1] for table in settings.feature_table)
        values = indices.new_empty(indices.numel(), widest, dtype=dtype)
        _native.rows_gradient(self.table_set.handle, self.arrays, out=values)
        indices = indices.flatten()
        return {number: self._sparse(number, indices, values, bounds) for number in numbers}

    def _sparse(
        self, number: int, indices: Tensor, values: Tensor, bounds: list[int] | None
    ) -> Tensor:
        """Takes every index's row of values, which is zeros if the index does not count."""
        settings, (rows, dim) = self.table_set.settings, self.shapes[number]
        features = [f for f, table in enumerate(settings.feature_table) if table == number]
        padding, is_own = settings.padding[number], None
        if not features or not rows or not len(indices):
            empty = values.new_empty(0, dim, dtype=self.dtypes[number])
            return sparse_rows(indices.new_empty(0, dtype=torch.int64), empty, (rows, dim))
        if bounds is None:
            is_own, values = self._indices_of([number]), values[:, :dim]
            if len(features) < len(settings.feature_table):
                values = values.where(is_own[:, None], 0)
        else:
            indices = joined([indices[bounds[f] : bounds[f + 1]] for f in features])
            values = joined([values[bounds[f] : bounds[f + 1], :dim] for f in features])

        # No optimiser checks the rows of a sparse gradient, so a bad one must not reach it.
        places = indices.long().clamp(0, rows - 1)
        may_drop = padding is not None or settings.skip_bad_indices
        if may_drop or is_own is not None:
            counts = places == indices if is_own is None else is_own & (places == indices)
            if padding is not None:
                counts &= places != padding % rows
            if may_drop and not is_capturing(indices):
                places, values = places[counts], values[counts]
            elif len(places):
                # The size must be known, so the zeros go to a row that the step has anyway.
                places = places.where(counts, places[counts.byte().argmax(0, keepdim=True)])
        return sparse_rows(places, values.to(self.dtypes[number]).contiguous(), (rows, dim))

    def _bounds(self) -> Tensor:
        """Where each feature's indices start, and where the last end. Without offsets they are on
        the host."""
        settings, (indices, offsets, *_) = self.table_set.settings, self.arrays
        features = len(settings.feature_table)
        if offsets is None:
            return torch.arange(features + 1, device="cpu") * (indices.numel() // features)
        if not settings.include_last_offset:
            offsets = torch.nn.functional.pad(offsets, (0, 1), value=len(indices))
        samples = (len(offsets) - 1) // features
        return offsets[::samples] if samples else offsets.expand(features + 1)

    def _indices_of(self, numbers: Collection[int]) -> Tensor:
        """Whether each index belongs to one of these tables."""
        indices, bounds = self.arrays.indices, self._bounds()
        positions = torch.arange(indices.numel(), device=indices.device)
        result = torch.zeros_like(positions, dtype=torch.bool)
        for feature, table in enumerate(self.table_set.settings.feature_table):
            if table in numbers:
                result |= (bounds[feature] <= positions) & (positions < bounds[feature + 1])
        return result
