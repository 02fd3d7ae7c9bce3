"""Recognises an activation, however a model and Inductor's decompositions have spelt it.

A formula of analytic operators that agrees with a known function at many points, to the digits
that such constants are written with, is that function. So a formula is tried, not parsed.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

from ._graph import ADD, MUL, Match, aten, calls, first, is_number, is_tensor, keeps_precision

_ANALYTIC = (
    *ADD, *MUL, aten.sub.Tensor, aten.div.Tensor, aten.neg.default, aten.reciprocal.default,
    aten.pow.Tensor_Scalar, aten.exp.default, aten.tanh.default, aten.erf.default,
    aten.sigmoid.default,
)  # fmt: skip
_KNOWN: dict[str, Any] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
_LONGEST = 24  # Operators in a formula.


def _is_step(node: Node, dtype: torch.dtype) -> bool:
    if calls(node, *_ANALYTIC):
        return all(is_tensor(each) or is_number(each) for each in node.args) and not node.kwargs
    return keeps_precision(node, dtype)


def _formula(end: Node, dtype: torch.dtype) -> tuple[Node, list[Node]] | None:
    """The only tensor that `end` is a function of, and the steps from that, in order."""
    steps: list[Node] = []
    inputs, pending = set[Node](), {end}
    while pending and len(steps) < _LONGEST and len(inputs) < 2:
        pending.remove(node := max(pending))
        if _is_step(node, dtype):
            steps.append(node)
            pending.update(node.all_input_nodes)
        else:
            inputs.add(node)
    return (inputs.pop(), steps[::-1]) if len(inputs) == 1 and steps and not pending else None


def _name(argument: Node, steps: list[Node]) -> str | None:
    sizes = torch.logspace(-4, 4, 97, dtype=torch.float64, device="cpu")
    points = torch.cat([-sizes, sizes])
    values: dict[Node, Tensor] = {argument: points}
    for step in steps:
        args: Any = map_arg(step.args, values.__getitem__)
        is_cast = not calls(step, *_ANALYTIC)
        values[step] = args[0] if is_cast else step.target(*args)  # type: ignore[operator]
    for name, known in _KNOWN.items():
        if torch.allclose(values[steps[-1]], known(points), rtol=1e-7, atol=1e-7):
            return name
    return None


def match_activation(match: Match, end: Node) -> tuple[str, Node] | None:
    """The activation that `end` completes, and its argument. Its nodes join the match."""
    if calls(last := match.skip(end), aten.relu.default):
        return "relu", first(match.add(last))
    if (formula := _formula(last, match.dtype)) is None:
        return None
    with _disable_current_modes():
        name = _name(*formula)
    match.nodes.update(formula[1])
    return None if name is None else (name, formula[0])
