"""Scoped defaults for the numerical hints."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from . import _native

Hints = dict[str, object]

NO_HINTS: Hints = {}
_this_module = sys.modules[__name__]

# Tasks share the dictionaries that they inherit, so none is ever changed.
scope: ContextVar[Hints] = ContextVar("tilewright.hints", default=NO_HINTS)

# Inside a `route`, it opens another such block.
router: ContextVar[Callable[[], AbstractContextManager[object]] | None] = ContextVar(
    "tilewright.router", default=None
)

# The scopes that code opens while `torch.compile` traces it. This is empty whenever code runs.
traced_scopes: list[Hints] = []


def __getattr__(name: str) -> tuple[tuple[str, object], ...]:
    """The scope as the module's attribute `scope_items`.

    `torch.compile` cannot trace a context variable. It can read an attribute, and it then checks
    that before each call of the compiled code.
    """
    if name != "scope_items":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return tuple(scope.get().items())


def current(defaults: Hints) -> Hints:
    """The scope, with `defaults` as one more inside it. `torch.compile` can trace this."""
    merged = dict(_this_module.scope_items)
    for inner in (*traced_scopes, defaults):
        merged.update(inner)
    return merged


def checked(hints: Hints) -> Hints:
    """The same hints, each in its one plain spelling, or an error."""
    values = _native.resolve_hints(NO_HINTS, hints, inputs_are_f16=True)
    plain = dict(zip(("accumulate", "tf32", "batch_invariant"), values, strict=True))
    return {name: plain[name] for name in hints}
