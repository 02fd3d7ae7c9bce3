"""The integer and fp8 codes of compressed-tensors. Block fp8 differs only in its scale's name."""

import torch
from torch import Tensor

from ..._native import Error
from ._config import BLOCK
from ._stored import FLOATS, Parts, StoredLayer, ceil_div, unpack_fields
from ._targets import is_quantised

_SHARED = "weight_scale", "weight_zero_point", "weight_g_idx", "weight_shape"
PACKED_PARTS = "weight_packed", *_SHARED
UNPACKED_PARTS = "weight_scale_inv", *_SHARED

PACKABLE = torch.int8, torch.float8_e4m3fn


def read_packed(layer: StoredLayer, rows: int, cols: int) -> Parts:
    """`pack-quantized` stores a signed code plus half its range, as we do."""
    if "weight_shape" in layer and (found := layer.read("weight_shape").tolist()) != [rows, cols]:
        raise Error(f"{layer.prefix}weight_shape is {found}, but the layer's is {[rows, cols]}")
    bits = layer.bits("weight_packed", 1, cols)
    words = layer.read("weight_packed", (torch.int32,), (rows, ceil_div(cols * bits, 32)))
    return _integers(layer, unpack_fields(words, bits)[:, :cols], bits)


def read_unpacked(layer: StoredLayer, codes: Tensor) -> Parts:
    """From a `weight` that has one code in each element."""
    if codes.dtype not in PACKABLE or codes.ndim != 2:
        raise Error(
            f"{layer.prefix}weight is {codes.dtype} of shape {tuple(codes.shape)}; with such "
            "scales or zero points it must be a matrix of int8 or e4m3"
        )
    if codes.dtype == torch.int8:
        return _integers(layer, codes.view(torch.uint8) ^ 0x80, 8)

    if _has_zero_points(layer):
        raise Error(f"{layer.prefix}weight_zero_point is not zero: asymmetric fp8 is not read")
    if "weight_g_idx" in layer.parts:
        raise Error(f"{layer.prefix}weight is fp8 with a weight_g_idx, which is not read")
    part, (rows, cols) = _scale_part(layer), codes.shape
    blocks = ceil_div(rows, BLOCK), ceil_div(cols, BLOCK)
    scales = layer.read(part, (*FLOATS, torch.float8_e8m0fnu, torch.uint8))
    if scales.shape == blocks and (part == "weight_scale_inv" or blocks != (1, 1)):
        scales = scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales
        return {"format": "fp8_block", "codes": codes, "scales": scales.float()}
    if not _is_by_row(scales, rows) or scales.dtype not in FLOATS:
        raise Error(
            f"{layer.prefix}{part} is {scales.dtype} of shape {tuple(scales.shape)}; an fp8 "
            f"weight of {(rows, cols)} must have one float, one for each row, or one for each "
            f"block of {BLOCK}x{BLOCK}"
        )
    return {"format": "fp8", "codes": codes, "scales": scales.reshape(-1, 1).expand(rows, 1)}


def is_plain(layer: StoredLayer, rows: int) -> bool:
    """Whether its codes need only a `weight_scale`, for the tensor or for each row."""
    return (
        _scale_part(layer) == "weight_scale"
        and _is_by_row(layer.peek("weight_scale"), rows)
        and "weight_g_idx" not in layer.parts
        and not _has_zero_points(layer)
    )


def scale_plain(layer: StoredLayer, codes: Tensor, dtype: torch.dtype) -> Tensor:
    """The values of plain codes of any signed type, in float32, or in `dtype` if that is wider."""
    key, scale = layer.prefix + "weight", layer.read("weight_scale")
    if not codes.dtype.is_signed:
        raise Error(f"{key} has codes of {codes.dtype}; only signed ones are read")
    if is_quantised(scale.dtype) or not scale.is_floating_point():
        raise Error(f"{key}_scale is {scale.dtype}; it must be a float of 16 bits or more")
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    if not (scale := scale.to(wide)).isfinite().all():
        raise Error(f"{key}_scale is not finite")
    weight = codes.to(wide).mul_(scale.reshape(-1, 1))
    if weight.isinf().any():
        raise Error(f"{key}, once scaled, overflows the model's {dtype}")
    return weight


def _scale_part(layer: StoredLayer) -> str:
    """Despite its name, `weight_scale_inv` multiplies."""
    if "weight_scale_inv" not in layer:
        return "weight_scale"
    if "weight_scale" in layer:
        raise Error(f"{layer.prefix}weight has both a weight_scale and a weight_scale_inv")
    return "weight_scale_inv"


def _is_by_row(scales: Tensor, rows: int) -> bool:
    return scales.numel() == 1 or scales.shape in ((rows,), (rows, 1))


def _are_zero_points_packed(layer: StoredLayer) -> bool:
    return "weight_packed" in layer and layer.peek("weight_zero_point").dtype == torch.int32


def _has_zero_points(layer: StoredLayer) -> bool:
    if "weight_zero_point" in layer:
        return _are_zero_points_packed(layer) or bool(layer.read("weight_zero_point").float().any())
    if layer.config.needs_zero_points(layer.prefix.removesuffix(".")):
        raise Error(
            "config.json says that weights are asymmetric, but there is no "
            f"{layer.prefix}weight_zero_point"
        )
    return False


def _integers(layer: StoredLayer, codes: Tensor, bits: int) -> Parts:
    rows, cols = codes.shape
    is_by_row = _is_by_row(layer.peek("weight_scale"), rows)
    groups = 1 if is_by_row else layer.size("weight_scale", 1)
    scales = layer.read(_scale_part(layer), FLOATS, None if is_by_row else (rows, groups))
    g_idx = None
    if "weight_g_idx" in layer:
        g_idx = layer.read("weight_g_idx", (torch.int32, torch.int64), (cols,))
        g_idx = None if (g_idx == -1).all() else g_idx  # It starts so, until calibration.
    return {
        "format": f"int{bits}",
        "codes": codes,
        "scales": scales.reshape(-1, groups).expand(rows, groups),
        "zero_points": _zero_points(layer, rows, groups, bits) if _has_zero_points(layer) else None,
        **layer.grouping(groups, cols, g_idx),
    }


def _zero_points(layer: StoredLayer, rows: int, groups: int, bits: int) -> Tensor:
    part, middle = "weight_zero_point", 2 ** (bits - 1)
    if _are_zero_points_packed(layer):  # Along the rows.
        words = layer.read(part, shape=(ceil_div(rows * bits, 32), groups))
        return unpack_fields(words.T, bits)[:, :rows].T
    shape = tuple(layer.peek("weight_scale").shape)
    points: Tensor = layer.read(part, (torch.int8,), shape).int() + middle
    if points.min() < 0 or points.max() >= 2 * middle:
        raise Error(f"{layer.prefix}{part} has values that do not fit in {bits} bits")
    return points.to(torch.uint8).reshape(-1, groups).expand(rows, groups)
