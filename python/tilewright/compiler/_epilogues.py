"""Rules that move what follows a product into its epilogue. Each returns whether it matched."""

from collections.abc import Iterator
from dataclasses import replace as changed
from typing import Any

from torch.fx import Node

from ._activations import match_activation
from ._graph import (
    ADD,
    MUL,
    Match,
    base,
    calls,
    has_even_rows,
    is_number,
    is_pointwise,
    is_tensor,
    replace,
    reshaped,
    same,
    value,
)
from ._product import Product, read


def _open_product(match: Match, node: Node) -> tuple[Node, Product] | None:
    """The product that `node` is the value of, if the match may go on with its epilogue."""
    source = match.add(match.skip(node))
    product = read(source)
    if product is None or product.is_fused or product.activation is not None:
        return None
    fits = value(source).dtype == match.dtype and same(value(node).shape, value(match.end).shape)
    return (source, product) if fits and match.is_private() else None


def _with_operand(end: Node, *operators: Any) -> Iterator[tuple[Node, Product, Any]]:
    """Each way to read `end` as a product and another operand, the later product first."""
    if not calls(end, *operators) or end.kwargs.get("alpha", 1) != 1:
        return
    sides: Any = end.args[:2]
    found = [
        (*opened, other)
        for side, other in (sides, sides[::-1])
        if is_tensor(side) and side is not other and (opened := _open_product(Match(end), side))
    ]
    yield from sorted(found, key=lambda each: each[0], reverse=True)


def _has_shape(addend: Any, shape: Any, end: Node) -> bool:
    if not is_tensor(addend):
        return False
    given, result = value(addend), value(end)
    return (given.dtype, given.device) == (result.dtype, result.device) and same(given.shape, shape)


def fuse_bias(end: Node) -> bool:
    for _, product, bias in _with_operand(end, *ADD):
        if product.biases[0] is None and _has_shape(bias, value(end).shape[-1:], end):
            replace(end, changed(product, biases=(bias,)).insert(end))
            return True
    return False


def fuse_scale(end: Node) -> bool:
    for _, product, factor in _with_operand(end, *MUL):
        # A float holds the factor, and 0 would hide the product's NaNs.
        is_factor = is_number(factor) and 1e-30 < abs(factor) < 1e30
        if is_factor and product.is_plain and product.biases[0] is None:
            replace(end, changed(product, alpha=float(factor)).insert(end))
            return True
    return False


def fuse_residual(end: Node) -> bool:
    for source, product, residual in _with_operand(end, *ADD):
        if product.c is not None or not _has_shape(residual, value(end).shape, end):
            continue
        maker = base(residual)
        if is_pointwise(maker) and len(maker.users) == len(residual.users) == 1:
            continue  # It would be written to memory only for this.
        if not has_even_rows(residual):
            continue  # It would be copied.
        c = reshaped(residual, value(source).shape, end)
        replace(end, changed(product, c=c, beta=1.0).insert(end))
        return True
    return False


def fuse_activation(end: Node) -> bool:
    if not (is_tensor(end) and is_pointwise(end)):
        return False
    found = match_activation(match := Match(end), end)
    if found is None or (opened := _open_product(match, found[1])) is None:
        return False
    replace(end, changed(opened[1], activation=found[0]).insert(end))
    return True
