"""Recognises RMSNorm: x * rsqrt(mean(x^2) + eps) * weight, in any order and with any casts."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ._graph import (
    ADD,
    MUL,
    Match,
    arguments,
    aten,
    calls,
    first,
    is_number,
    is_tensor,
    keeps_precision,
    same,
    value,
)
from ._product import Norm


def specialize_eps(model: GraphModule) -> None:
    """In Dynamo's graph. Under `dynamic=True` a float is an input, which no fusion could take."""
    roots = (node for node in model.graph.nodes if node.target in (torch.rsqrt, "rsqrt"))
    for total in (each for root in roots for each in root.all_input_nodes):
        for position, term in enumerate(total.args):
            number = term.meta.get("example_value") if isinstance(term, Node) else None
            if isinstance(number, torch.SymFloat) and number.node.has_hint():
                total.update_arg(position, float(number))
    model.recompile()


def _uncast(node: Node, dtype: torch.dtype) -> Node:
    """The tensor in memory, of which `node` may be a wider copy."""
    is_widened = keeps_precision(node, dtype) and value(first(node)).dtype == dtype
    return first(node) if is_widened else node


def _plus_number(match: Match, node: Node) -> tuple[Node, Any]:
    """`node` as a tensor plus a number, which may be 0."""
    total = match.skip(node, reshapes=False)
    if calls(total, *ADD) and arguments(total)["alpha"] == 1 and is_number(total.args[1]):
        return first(match.add(total)), total.args[1]
    return node, 0


def _squared(match: Match, node: Node) -> Any:
    square = match.add(match.skip(node, reshapes=False))
    if calls(square, aten.pow.Tensor_Scalar) and square.args[1] == 2:
        return first(square)
    if calls(square, *MUL) and all(map(is_tensor, square.args)):
        one, other = (_uncast(each, match.dtype) for each in square.args)  # type: ignore[arg-type]
        return one if one is other else None
    return None


def _inverse_rms(match: Match, node: Node) -> tuple[Node, float] | None:
    """The x and the eps of rsqrt(mean(x^2) + eps)."""
    if not calls(root := match.skip(node, reshapes=False), aten.rsqrt.default):
        return None
    mean, eps = _plus_number(match, first(match.add(root)))
    if not calls(mean := match.add(match.skip(mean, reshapes=False)), aten.mean.dim):
        return None
    given = arguments(mean)
    last = value(first(mean)).ndim - 1
    if not given["keepdim"] or list(given["dim"] or ()) not in ([-1], [last]):
        return None
    x = _squared(match, first(mean))
    return None if x is None or not 0 <= eps < 1e30 else (_uncast(x, match.dtype), float(eps))


def _pairs(match: Match, node: Node) -> Iterator[tuple[Any, Any]]:
    """A product's two factors, in both orders."""
    product = match.skip(node, reshapes=False)
    if calls(product, *MUL) and all(map(is_tensor, product.args)):
        one, other = match.add(product).args
        yield from ((one, other), (other, one))


def _trials(match: Match, node: Node) -> Iterator[tuple[Match, tuple[Any, ...]]]:
    """Each way to read `node` as three factors, with the nodes that that reading takes."""
    for inner, outer in _pairs(match, node):
        trial = match.copy()
        for one, other in _pairs(trial, inner):
            for factors in (one, other, outer), (one, outer, other), (outer, one, other):
                yield trial.copy(), factors


def match_norm(match: Match, node: Node) -> tuple[Node, Norm] | None:
    """The input and the norm that give `node`, in the match's type. Their nodes join the match."""
    dtype = match.dtype
    for trial, (x, scale, weight) in _trials(match, match.skip(node)):
        found = _inverse_rms(trial, scale)
        if found is None or found[0] is not _uncast(x, dtype):
            continue
        # The weight may serve other norms too, so what computes it is no part of the match.
        stored, offset = _plus_number(trial.copy(), weight)
        stored = _uncast(stored, dtype)
        rows, scales = value(found[0]), value(stored)
        fits = (rows.dtype, scales.dtype, scales.device) == (dtype, dtype, rows.device)
        if fits and abs(offset) < 1e30 and same(scales.shape, rows.shape[-1:]):
            match.nodes |= trial.nodes
            return found[0], Norm(stored, found[1], float(offset))
    return None
