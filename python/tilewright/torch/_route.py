"""The route that a thread is in.

It lies in PyTorch's thread-local state, which a backward pass takes to autograd's threads.
"""

import atexit
import ctypes
import functools
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

import torch

from .. import _hints
from .._hints import Hints
from ._utils import uncompiled

_KEY = "tilewright.route"


class Report(Protocol):
    routed: Counter[str]
    left: Counter[tuple[str, str]]


@dataclass(slots=True)
class Route:
    """A block, or one node of a backward pass.

    Attributes:
        hints: The block's scope, or the hints of the node's forward call.
        thread: The one that opened the block. None for a node, over which no scope has a say.
        outer: The route that was present before.
    """

    report: Report | None
    hints: Hints
    thread: int | None = field(default_factory=threading.get_ident)
    outer: "Route | None" = None
    has_ended: bool = False


def hints_under(route: Route | None) -> Hints:
    if route is None or route.thread == threading.get_ident():
        return _hints.active()
    if route.thread is None:
        return route.hints
    return _hints.of_process | route.hints | _hints.scope.get()


@uncompiled
def present() -> Route | None:
    return torch._C._get_obj_in_tls(_KEY)[0] if torch._C._is_key_in_tls(_KEY) else None


def present_report() -> Report | None:
    route = present()
    return None if route is None else route.report


@functools.cache
def _pause_at_exit() -> None:
    """A thread that has just ended needs the interpreter once more, to drop its route. It would
    abort the process if shutdown began while it waited."""
    atexit.register(time.sleep, 0.02)


@uncompiled
def make_present(route: Route | None) -> None:
    _pause_at_exit()
    box = [route]
    references = sys.getrefcount(box)
    torch._C._stash_obj_in_tls(_KEY, box)
    if sys.getrefcount(box) == references:  # PyTorch 2.11 later drops a reference it never took.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(box))


@contextmanager
def opened(report: Report | None) -> Iterator[None]:
    make_present(route := Route(report, _hints.scope.get(), outer=present()))
    try:
        yield
    finally:
        # The tasks of one thread may end their blocks in any order.
        route.has_ended = True
        latest = present()
        while latest is not None and latest.has_ended:
            latest = latest.outer
        make_present(latest)


@contextmanager
def suspended() -> Iterator[None]:
    route = present()
    make_present(None)
    try:
        yield
    finally:
        make_present(route)
