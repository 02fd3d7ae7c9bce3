"""The account that `route` gives of a block."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class RouteReport:
    """The products that a block has met so far.

    Attributes:
        routed: How many ran on Tilewright, by the operator's name.
        left: How many stayed with PyTorch, by the operator's name and the reason.
    """

    routed: Counter[str] = field(default_factory=Counter)
    left: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __str__(self) -> str:
        lines = [f"{self.routed.total()} products on Tilewright, {self.left.total()} on PyTorch"]
        lines += [f"{count:8}  {name}" for name, count in self.routed.most_common()]
        lines += [f"{n:8}  {name}, left: {reason}" for (name, reason), n in self.left.most_common()]
        return "\n".join(lines)
