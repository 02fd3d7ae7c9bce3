"""Activation checkpointing repeats a function under the hints and the route of its first run.

PyTorch restores autocast and its random state for the repeat, but has no hook by which a library
can add state of its own. So the two places where it stores the function are wrapped.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch.utils import checkpoint

from .. import _hints
from . import _route, _routing


def _in_present_scope(function: Callable[..., Any]) -> Callable[..., Any]:
    hints, is_routed = _hints.scope.get(), _route.present() is not None

    def repeat(*arguments: Any, **keywords: Any) -> Any:
        with ExitStack() as stack:
            stack.callback(_hints.scope.reset, _hints.scope.set(hints))
            stack.enter_context(_routing.repeating(is_routed))
            return function(*arguments, **keywords)

    return repeat


_make_frame = checkpoint._CheckpointFrame.__init__
_run_reentrant = checkpoint.CheckpointFunction.forward


@functools.wraps(_make_frame)
def _make_frame_in_scope(frame: Any, *arguments: Any, **keywords: Any) -> None:
    _make_frame(frame, *arguments, **keywords)
    frame.recompute_fn = _in_present_scope(frame.recompute_fn)


@functools.wraps(_run_reentrant)
def _run_reentrant_in_scope(ctx: Any, *arguments: Any) -> Any:
    results = _run_reentrant(ctx, *arguments)  # type: ignore[no-untyped-call]
    ctx.run_function = _in_present_scope(ctx.run_function)
    return results


checkpoint._CheckpointFrame.__init__ = _make_frame_in_scope  # type: ignore[method-assign, assignment]
checkpoint.CheckpointFunction.forward = staticmethod(_run_reentrant_in_scope)  # type: ignore[method-assign]
