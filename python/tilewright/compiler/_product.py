"""One launch of Tilewright's, as a node of a graph."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.fx import Node

from ..torch import _dispatch  # noqa: F401
from ..torch._layer import fused_linear
from ..torch._operators import linear, packed_linear, quantized_linear, sparse_linear
from ._graph import arguments, calls, defaults_of, insert, is_number, is_tensor, value

LAYERS = linear, sparse_linear, quantized_linear, fused_linear
HINTS = "accumulate", "tf32", "batch_invariant"


class Norm(NamedTuple):
    weight: Node | None = None
    eps: float = 0.0
    offset: float = 0.0


@dataclass(frozen=True)
class Product:
    """A call of one of `LAYERS`. Several weights or a norm make it `fused_linear`."""

    x: Node
    weights: tuple[Node, ...]
    biases: tuple[Node | None, ...]
    rows: tuple[Any, ...]  # Each weight's N, if they are packed.
    hints: dict[str, Any]
    activation: str | None
    constant: bool
    quantized: bool = False
    quantize_input: bool = False
    alpha: float = 1.0
    beta: float = 0.0
    c: Node | None = None
    gated: bool = False
    norm: Norm | None = None

    @property
    def is_fused(self) -> bool:
        return len(self.weights) > 1 or self.norm is not None

    @property
    def is_plain(self) -> bool:
        """Whether it is one weight's product, with no more than a bias."""
        return not self.is_fused and self.activation is None and self.c is None and self.alpha == 1

    def insert(self, before: Node) -> Node:
        if not self.is_fused:
            operator = packed_linear(self.quantized) if self.rows else linear
            return insert_call(
                before, operator, *self.rows, self.x, *self.weights,
                bias=self.biases[0], c=self.c, activation=self.activation, alpha=self.alpha,
                beta=self.beta, constant="b" if self.constant else None, **self.hints,
                quantize_input=self.quantize_input,
            )  # fmt: skip
        weight, eps, offset = self.norm or Norm()
        return insert_call(
            before, fused_linear, self.x, list(self.weights), list(self.biases), weight, eps,
            self.gated, self.activation, self.constant, *(self.hints[name] for name in HINTS),
            norm_offset=offset, rows=list(self.rows) or None, quantized=self.quantized,
            quantize_input=self.quantize_input,
        )  # fmt: skip


def insert_call(before: Node, operator: Any, *operands: Any, **options: Any) -> Node:
    """Each keyword costs host time in every call, so those with their defaults are left out."""
    defaults = defaults_of(operator)
    given = {name: each for name, each in options.items() if each != defaults[name]}
    return insert(before, operator, *operands, **given)


def weights_of(node: Node) -> tuple[Node, ...]:
    given = arguments(node)
    return (
        tuple(given["weights"]) if "weights" in given else (given.get("weight") or given["packed"],)
    )


def read(node: Node) -> Product | None:
    """None for any other node, and for a call with arguments that no fusion could keep."""
    if not calls(node, *LAYERS):
        return None
    given, weights = arguments(node), weights_of(node)
    if any(given.get(name) for name in ("scale_a", "scale_b", "candidate", "norm_weight")):
        return None
    if calls(node, fused_linear):
        biases, rows = given["biases"] or [None] * len(weights), given["rows"] or ()
    else:
        biases, rows = [given["bias"]], [given["n"]] if "n" in given else ()
    product = Product(
        given["x"], weights, tuple(biases), tuple(rows), {name: given[name] for name in HINTS},
        given["activation"], given["constant"] in ("b", True),
        given.get("quantized", calls(node, quantized_linear)), given["quantize_input"],
        given.get("alpha", 1.0), given.get("beta", 0.0), given.get("c"), given.get("gated", False),
    )  # fmt: skip
    dense = () if rows else weights
    tensors = filter(is_tensor, (node, *dense, *biases))
    is_ordinary = (
        all(value(each).dtype == value(product.x).dtype for each in tensors)
        and all(value(each).ndim == 2 for each in dense)
        and is_number(product.alpha)
        and is_number(product.beta)
    )
    return product if weights and is_ordinary else None
