"""Scoped defaults for the numerical hints."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from . import _imported, _native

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
    values = _native.resolve_hints(NO_HINTS, hints, True)
    plain = dict(zip(("accumulate", "tf32", "batch_invariant"), values, strict=True))
    return {name: plain[name] for name in hints}


@contextmanager
def hints(**defaults: object) -> Iterator[None]:
    """Set default hints for the calls that this thread or task makes inside the block.

    Scopes nest, and a call's own keyword wins. A call's hints also govern its backward pass,
    and its repeat under activation checkpointing.

    Args:
        **defaults: Any of these.
            `accumulate`, "f32" or "f16": the type of partial sums. Here it touches only calls on
            float16 inputs. With "f16", a partial sum past 65,504 becomes infinite.
            `tf32`: float32 inputs may be rounded to tf32.
            `batch_invariant`: a row's bits depend on neither M nor the row's position.
    """
    torch = _imported.torch
    if torch is not None and torch.compiler.is_dynamo_compiling():
        traced_scopes.append(defaults)
        try:
            yield
        finally:
            traced_scopes.pop()
        return
    if torch is not None:
        from . import _recomputation  # noqa: F401
    token = scope.set(scope.get() | checked(defaults))
    try:
        yield
    finally:
        scope.reset(token)
