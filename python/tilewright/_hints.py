"""Scoped defaults for the numerical hints."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from . import _native

_NO_HINTS: dict[str, object] = {}

# Tasks share the dictionaries that they inherit, so none is ever changed.
scope: ContextVar[dict[str, object]] = ContextVar("tilewright.hints", default=_NO_HINTS)


@contextmanager
def hints(**defaults: object) -> Iterator[None]:
    """Set default hints for the calls that this thread or task makes inside the block.

    Scopes nest, and a call's own keyword wins.

    Args:
        **defaults: Any of these.
            `accumulate`, "f32" or "f16": the type of partial sums. Here it touches only calls on
            float16 inputs. With "f16", a partial sum past 65,504 becomes infinite.
            `tf32`: float32 inputs may be rounded to tf32.
            `batch_invariant`: a row's bits depend on neither M nor the row's position.
    """
    _native.check_hints(defaults)
    token = scope.set(scope.get() | defaults)
    try:
        yield
    finally:
        scope.reset(token)
