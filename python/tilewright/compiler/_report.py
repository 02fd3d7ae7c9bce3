"""The account that the back end gives of the graphs that it compiles."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    """Counts over all graphs, forward and backward.

    Attributes:
        matched: Each `product` that was taken over; the fusions `bias`, `activation`, `scale`,
            `residual`, `gate`, `several_weights` and `rms_norm`; and each launch whose weights
            were proved `constant`.
        left: The products that stay with Inductor, by reason.
    """

    matched: Counter[str] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        matched = ", ".join(f"{count} {name}" for name, count in self.matched.items())
        left = (f"  {count} left: {reason}" for reason, count in self.left.items())
        return "\n".join([f"Matched: {matched or 'nothing'}.", *left])


current: ContextVar[Report | None] = ContextVar("tilewright.compiler.report", default=None)


@contextmanager
def report() -> Iterator[Report]:
    """Count what is matched in the code that this thread compiles inside the block.

    Code is compiled by its first call. Its backward graph is counted when that first runs, even
    after the block. Inductor's caches of graphs are bypassed, since a hit would skip the matching.
    """
    token = current.set(made := Report())
    try:
        yield made
    finally:
        current.reset(token)
