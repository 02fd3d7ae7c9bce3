"""A lookup's two nodes in autograd's graph: one for the weights' gradient, and one that updates.

They are apart so that a pass which asks only for the weights' gradient leaves the tables alone.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from . import _native

if TYPE_CHECKING:
    from ._tensor_tables import TensorTables


def lookup(
    module: "TensorTables",
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    kernel: str | None,
) -> Tensor:
    """Look up while gradients are being recorded."""
    tables, _ = module._arrays()
    with torch.no_grad():
        result = module._lookup(indices, offsets, weights, kernel)

    bags = indices, offsets, None if weights is None else weights.detach()
    if module._optimizer:
        # A node needs an input that requires a gradient, and the tables need not.
        anchor = torch.empty(0, device=result.device, requires_grad=True)
        result = _Update.apply(result, anchor, module, tables, bags)  # type: ignore[no-untyped-call]
    if weights is not None and weights.requires_grad:
        result = _WeightsGradient.apply(result, weights, module, tables, bags)  # type: ignore[no-untyped-call]
    return result


def _addresses(tables: list[Tensor]) -> list[int]:
    return [table.data_ptr() for table in tables]


def _versions(tables: list[Tensor]) -> list[int]:
    return [0 if table.is_inference() else table._version for table in tables]


def _record(ctx: Any, result: Tensor, module: "TensorTables", tables: Any, bags: Any) -> Tensor:
    """Make `result` the node's output, with no copy and not as a view."""
    ctx.mark_dirty(result)
    ctx.save_for_backward(*bags)  # Autograd then refuses any that was changed in place.
    # The tables are not saved in that way, since a hook on saved tensors might copy them.
    ctx.module, ctx.addresses = module, _addresses(tables)
    return result


def _same_tables(ctx: Any) -> list[Tensor]:
    tables: list[Tensor] = ctx.module._arrays()[0]
    if _addresses(tables) != ctx.addresses:
        raise _native.Error("the tables were moved or replaced between forward and backward")
    return tables


class _WeightsGradient(Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, _: Tensor, module: Any, tables: Any, bags: Any) -> Tensor:
        ctx.versions = _versions(tables)
        return _record(ctx, result, module, tables, bags)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if _versions(_same_tables(ctx)) != ctx.versions:
            raise _native.Error(
                "the gradient of weights needs the rows that forward read, but the tables have "
                "changed since; add the losses and call backward once"
            )
        of_weights = ctx.module._weights_gradient(*ctx.saved_tensors, gradient)
        return gradient, of_weights, None, None, None


class _EnclosingPass:
    """The backward pass that is recomputing a lookup. A reentrant checkpoint runs the lookup's own
    backward in an inner pass, which ends while other checkpoints have yet to read the rows."""

    def __init__(self) -> None:
        self.has_ended = False
        self.updates: list[Callable[[], None]] = []
        _when_pass_ends(self._end)

    def _end(self) -> None:
        self.has_ended = True
        while self.updates:
            self.updates.pop(0)()


class _Update(Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, _: Tensor, module: Any, tables: Any, bags: Any) -> Tensor:
        ctx.enclosing = None if torch._C._current_graph_task_id() < 0 else _EnclosingPass()
        return _record(ctx, result, module, tables, bags)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, ...]:
        _same_tables(ctx)
        update_after_pass(ctx.module, ctx.saved_tensors, gradient.detach(), ctx.enclosing)
        return None, None, None, None, None


def update_after_pass(
    module: "TensorTables",
    bags: Sequence[Tensor | None],
    gradient: Tensor,
    enclosing: _EnclosingPass | None = None,
) -> None:
    """Update when the pass ends, so that its other nodes read the rows that forward did."""
    stream = torch.cuda.current_stream(gradient.device) if gradient.is_cuda else None
    update = partial(_update, module, (*bags, gradient), stream)
    if enclosing is None or enclosing.has_ended:
        _when_pass_ends(update)
    else:
        enclosing.updates.append(update)


def _when_pass_ends(action: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(action)


def _update(
    module: "TensorTables", tensors: tuple[Tensor | None, ...], source: torch.cuda.Stream | None
) -> None:
    """Runs in the stream that called backward, which may not be the one that made the tensors."""
    if source is not None and (stream := torch.cuda.current_stream(source.device)) != source:
        stream.wait_stream(source)
        for tensor in tensors:
            if tensor is not None:
                tensor.record_stream(stream)
    module._update(*tensors)
