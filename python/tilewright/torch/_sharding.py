"""How DTensor may divide a product among ranks."""

from functools import partial
from typing import Any

from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from . import _operators as operators
from ._operators import TENSORS, Call

# The result's placement, and then that of each tensor that the call has.
_Rule = tuple[list[Placement], list[Any]]


def _along(operand: Any, from_end: int, size: int) -> Placement:
    """Shard a dimension, counted from the last, unless the operand broadcasts along it."""
    has_it = operand is not None and operand.ndim >= from_end and operand.shape[-from_end] == size
    return Shard(operand.ndim - from_end) if has_it else Replicate()


def _rules(is_linear: bool, *arguments: Any) -> list[_Rule]:
    call = Call(*arguments)
    a, b, bias, c, scale_a, scale_b = call.tensors
    whole = Replicate()

    def rule(result: Placement, **placements: Placement) -> _Rule:
        given = [name for name in Call._fields[:TENSORS] if getattr(call, name) is not None]
        return [result], [placements.get(name, whole) for name in given]

    rules = [rule(whole)]
    if a.ndim < 2 or b.ndim < 2:
        return rules
    rank = max(a.ndim, b.ndim)
    b_cols, b_depth = (2, 1) if is_linear else (1, 2)
    # Scales come in too many shapes to divide. A single one serves every rank.
    has_one_scale = [each is None or each.shape.numel() == 1 for each in (scale_a, scale_b)]

    if has_one_scale[1]:
        n = b.shape[-b_cols]
        addends = {"bias": _along(bias, 1, n), "c": _along(c, 1, n)}
        rules.append(rule(Shard(rank - 1), b=Shard(b.ndim - b_cols), **addends))
    if has_one_scale[0]:
        rules.append(rule(Shard(rank - 2), a=Shard(a.ndim - 2), c=_along(c, 2, a.shape[-2])))
    for from_end in range(3, rank + 1) if all(has_one_scale) else ():
        size = max(each.shape[-from_end] for each in (a, b) if each.ndim >= from_end)
        batches = {name: _along(getattr(call, name), from_end, size) for name in ("a", "b", "c")}
        rules.append(rule(Shard(rank - from_end), **batches))
    # An activation needs the whole sum, and the order of a sum over ranks depends on its size.
    if call.activation is None and not call.batch_invariant:
        depths = {"a": Shard(a.ndim - 1), "b": Shard(b.ndim - b_depth)}
        rules.append(rule(Partial(), **depths, bias=Partial(), c=Partial()))
    return rules


register_sharding(operators.matmul)(partial(_rules, False))
register_sharding(operators.linear)(partial(_rules, True))
