"""Quantised weights for the tests, and their values in float64 by each format's definition."""

import math

import pytest
import torch

import tilewright as tw

SCHEMES = {
    "int4-row": ("int4", {}),
    "int4-32": ("int4", {"group_size": 32}),
    "int4-128-zeros": ("int4", {"group_size": 128, "symmetric": False}),
    "int8-row": ("int8", {}),
    "int8-64-zeros": ("int8", {"group_size": 64, "symmetric": False}),
    "fp8": ("fp8", {}),
    "fp8_block": ("fp8_block", {}),
    "mxfp4": ("mxfp4", {}),
    "nvfp4": ("nvfp4", {}),
}
every_scheme = pytest.mark.parametrize("scheme", SCHEMES)

_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]).double()


def quantize(weight, scheme="int4-32"):
    format, options = SCHEMES[scheme]
    return tw.quantize(weight, format, **options)


def random_parts(scheme, shape, act_order=False):
    """The arguments of `pack`, on the CPU. Scales have both signs where the format has them."""
    format, options = SCHEMES[scheme]
    size = options.get("group_size") or {"fp8_block": 128, "mxfp4": 32, "nvfp4": 16}.get(format)
    *experts, rows, cols = shape
    groups = math.ceil(cols / (size or cols))
    layout = *experts, math.ceil(rows / 128) if format == "fp8_block" else rows, groups

    def integers(low, high, shape):
        return torch.randint(low, high, shape, dtype=torch.uint8)

    codes = 16 if format.endswith("4") else 256
    parts = {"format": format, "group_size": size, "codes": integers(0, codes, shape)}
    parts["scales"] = torch.randn(layout) / codes
    if format.startswith("int"):
        parts["scales"] = parts["scales"].half()
    if format.startswith("fp8"):
        parts["codes"] = (torch.randn(shape) * 64).to(torch.float8_e4m3fn).view(torch.uint8)
    if format == "mxfp4":
        parts["scales"] = integers(120, 128, layout)
    if format == "nvfp4":
        parts |= {"scales": integers(1, 127, layout), "global_scale": torch.rand(shape[:-1]) / 448}
    if options.get("symmetric") is False:
        parts["zero_points"] = integers(0, codes, layout)
    if act_order:
        parts["g_idx"] = torch.rand(*experts, cols).argsort(-1) // size
    return parts


def moved(parts, backend):
    return {name: backend.move(a) if torch.is_tensor(a) else a for name, a in parts.items()}


def values_of(parts):
    """What `pack(**parts)` stands for."""
    format, size = parts["format"], parts["group_size"]
    codes, scales, zero_points, g_idx, global_scale = (
        None if (array := parts.get(name)) is None else torch.as_tensor(array).cpu()
        for name in ("codes", "scales", "zero_points", "g_idx", "global_scale")
    )
    rows, cols = codes.shape[-2:]
    groups = torch.arange(cols) // (size or cols) if g_idx is None else g_idx.long().unsqueeze(-2)

    def spread(each):
        return each.double().gather(-1, groups.expand(codes.shape))

    if format.startswith("int"):
        middle = 8 if format == "int4" else 128
        values = codes.double() - (middle if zero_points is None else spread(zero_points))
    elif format.startswith("fp8"):
        values = codes.view(torch.float8_e4m3fn).double()
    else:
        values = _E2M1[codes.long() % 8] * (1 - 2 * (codes.long() // 8))
    if format == "fp8_block":
        scales = scales.repeat_interleave(128, -2)[..., :rows, :]
    if format == "mxfp4":
        scales = 2 ** (scales.double() - 127)
    if format == "nvfp4":
        scales = scales.view(torch.float8_e4m3fn).double() * global_scale.double()[..., None]
    return values * spread(scales)
