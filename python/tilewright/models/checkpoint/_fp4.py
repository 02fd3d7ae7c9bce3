"""MXFP4 and NVFP4: two e2m1 codes to a byte, as compressed-tensors and ModelOpt store them."""

import math

import torch

from ..._native import Error
from ._stored import Parts, StoredLayer, ceil_div, unpack_fields

PARTS = "weight_packed", "weight_scale", "weight_global_scale"
MODELOPT_PARTS = "weight_scale", "weight_scale_2"

_E4M3 = (torch.float8_e4m3fn,)
_E8M0 = torch.uint8, torch.float8_e8m0fnu


def _read(layer: StoredLayer, part: str, rows: int, cols: int, is_nvfp4: bool) -> Parts:
    format, dtypes, size = ("nvfp4", _E4M3, 16) if is_nvfp4 else ("mxfp4", _E8M0, 32)
    pairs = layer.read(part, (torch.uint8,), (rows, ceil_div(cols, 2)))
    return {
        "format": format,
        "codes": unpack_fields(pairs, 4)[:, :cols],
        "scales": layer.read("weight_scale", dtypes, (rows, ceil_div(cols, size))),
    }


def read(layer: StoredLayer, rows: int, cols: int) -> Parts:
    """compressed-tensors divides by its global scale."""
    if layer.peek("weight_scale").dtype in _E8M0 and "weight_global_scale" not in layer:
        return _read(layer, "weight_packed", rows, cols, is_nvfp4=False)
    divisor = layer.read_number("weight_global_scale")
    if divisor == 0 or not math.isfinite(divisor):
        raise Error(f"{layer.prefix}weight_global_scale is {divisor}")
    return _read(layer, "weight_packed", rows, cols, is_nvfp4=True) | {"global_scale": 1 / divisor}


def read_modelopt(layer: StoredLayer, rows: int, cols: int) -> Parts:
    """ModelOpt multiplies by its own."""
    factor = layer.read_number("weight_scale_2")
    return _read(layer, "weight", rows, cols, is_nvfp4=True) | {"global_scale": factor}
