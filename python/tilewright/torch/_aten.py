"""Which of ATen's operators multiply, and which of their calls Tilewright takes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from .. import _native
from .._hints import Hints
from ._suitability import TYPES, demand_among, refuse_to_drop


class Rule(NamedTuple):
    """What sets a product apart from the others. The extension reads the fields by position."""

    a_rank: int
    b_rank: int
    adds: bool = False
    is_in_place: bool = False
    activates: bool = False


# The rest come down to these: `mv` to `addmv_`, `addbmm` to `addmm_`, and `linear`, `matmul`,
# `einsum`, `tensordot` and `bilinear` mostly to the first three.
RULES = {
    "mm": Rule(2, 2),
    "bmm": Rule(3, 3),
    "addmm": Rule(2, 2, adds=True),
    "baddbmm": Rule(3, 3, adds=True),
    "addmv": Rule(2, 1, adds=True),
    "addmm_": Rule(2, 2, adds=True, is_in_place=True),
    "baddbmm_": Rule(3, 3, adds=True, is_in_place=True),
    "addmv_": Rule(2, 1, adds=True, is_in_place=True),
    "_addmm_activation": Rule(2, 2, adds=True, activates=True),
    "dot": Rule(1, 1),
}
DOT = RULES["dot"]


def products() -> Iterator[Any]:
    for name, rule in RULES.items():
        packet = getattr(torch.ops.aten, name)
        known = ("default",) if rule is DOT else ("default", "out", "dtype", "dtype_out")
        yield from (getattr(packet, each) for each in packet.overloads() if each in known)


def differentiable() -> Iterator[Any]:
    """The operators whose nodes in autograd call the products."""
    names = [name for name, rule in RULES.items() if not rule.activates]
    for name in *names, "mv", "addbmm", "addbmm_", "_trilinear":
        yield getattr(torch.ops.aten, name).default


def opaque() -> Iterator[tuple[Any, str]]:
    """The operators that multiply in kernels of their own, with their names in a report."""
    for kernel in "cudnn_attention", "efficient_attention", "flash_attention":
        operator = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}")
        yield operator.default, "scaled_dot_product_attention"
    on_cpu = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    yield on_cpu.default, "scaled_dot_product_attention"
    for name in "scaled_mm", "grouped_mm":
        yield getattr(torch.ops.aten, f"_{name}").default, name


def _run(rule: Rule, hints: Hints, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    a = arguments[rule.adds]
    if a.dtype not in TYPES:
        return f"an operand is {a.dtype}"
    out = keywords.get("out")
    if not _native.are_ordinary(*arguments, out):
        tensors = [each for each in (*arguments, out) if isinstance(each, Tensor)]
        for each in tensors:
            if isinstance(each, FakeTensor) or not (each.is_cuda or each.is_cpu):
                return f"an operand is on {each.device.type}"
        if any(each.is_nested or each.layout is not torch.strided for each in tensors):
            raise _native.Error("an operand is sparse or nested")
    if rule is DOT and not demand_among(hints, a.dtype):
        return "one sum is a reduction, which PyTorch spreads over more of the GPU"
    if out is None or out.numel() > 0:
        return _native.run_aten(rule, hints, *arguments, **keywords)
    # PyTorch gives an empty `out` its shape, but only if the call is right.
    result = _native.run_aten(rule, hints, *arguments, **(keywords | {"out": None}))
    if isinstance(result, str):
        return result
    if (out.dtype, out.device) != (result.dtype, result.device):
        return "out has another type or device"
    return out.resize_(result.shape).copy_(result)


def attempt(rule: Rule, hints: Hints, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Return the result, or else why PyTorch must run the call, having written nothing.

    Raises:
        Error: PyTorch would have to run it, and a hint would be lost.
    """
    with torch._C.DisableTorchFunction():  # It has had its turn, but a backward pass has it on.
        try:
            return _run(rule, hints, arguments, keywords)
        except _native.Error as refusal:
            refuse_to_drop(hints, arguments[rule.adds].dtype, str(refusal))
            return str(refusal)
