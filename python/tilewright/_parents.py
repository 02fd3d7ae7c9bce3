"""What a module does with its layers besides calling them, as far as its code shows."""

import dis
import inspect
import itertools
from dataclasses import dataclass

from torch import nn


@dataclass(frozen=True)
class Habits:
    """Those of one class.

    Attributes:
        reads_weights: T5 does, and would find a packed weight's bytes.
        never_called: The layers that it names only to take their weight or bias.
    """

    reads_weights: bool
    never_called: frozenset[str]


def habits_of(kind: type[nn.Module]) -> Habits:
    names, read, used = ["forward"], set[str](), set[str]()
    for name in names:  # It grows by the methods that each one names.
        function = inspect.getattr_static(kind, name, None)
        code = inspect.isfunction(function) and getattr(inspect.unwrap(function), "__code__", None)
        if not code:
            continue
        names += [each for each in code.co_names if each not in names]
        steps = (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
        for step, after in itertools.pairwise(steps):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                is_read = after.opname == "LOAD_ATTR" and after.argval in ("weight", "bias")
                (read if is_read else used).add(step.argval)
    return Habits("weight" in names, frozenset(read - used))


def has_fused_path(module: nn.Module) -> bool:
    """In inference, PyTorch's encoder layer is then one call that takes all of its weights."""
    return (
        type(module).forward is nn.TransformerEncoderLayer.forward
        and isinstance(module, nn.TransformerEncoderLayer)
        and module.self_attn.batch_first
        and module.self_attn.in_proj_bias is not None
        and bool(module.activation_relu_or_gelu)
    )
