"""GPTQ and AWQ, which both store `qweight`, `qzeros` and `scales`, with outputs last."""

import torch
from torch import Tensor

from ..._native import Error
from ._stored import FLOATS, Parts, StoredLayer, ceil_div, unpack_fields

PARTS = "qweight", "qzeros", "scales", "g_idx"

_WORDS = (torch.int32,)
_ONES = {4: 0x11111111, 8: 0x01010101}


def read(layer: StoredLayer, rows: int, cols: int) -> Parts:
    if layer.config.qweight_format is None:
        raise Error(
            f"{layer.prefix}qweight is of GPTQ or AWQ, but no quantization_config in config.json "
            "says how it is packed"
        )
    groups = layer.size("scales", 0)
    read_codes = _read_awq if layer.config.qweight_format == "awq" else _read_gptq
    bits, codes, zeros = read_codes(layer, rows, cols, groups)
    g_idx = layer.read("g_idx", (torch.int32, torch.int64), (cols,)) if "g_idx" in layer else None

    least, greatest, middle = int(zeros.min()), int(zeros.max()), 2 ** (bits - 1)
    # Some symmetric checkpoints name the wrong version of GPTQ, which puts every zero off by one.
    slack = 1 if layer.config.is_symmetric_gptq else 0
    is_symmetric = least == greatest and abs(least - middle) <= slack
    return {
        "format": f"int{bits}",
        "codes": codes,
        "scales": layer.read("scales", FLOATS, (groups, rows)).T,
        "zero_points": None if is_symmetric else zeros.T,
        **layer.grouping(groups, cols, g_idx),
    }


def _read_gptq(layer: StoredLayer, rows: int, cols: int, groups: int) -> tuple[int, Tensor, Tensor]:
    bits = layer.bits("qweight", 0, cols)
    words = layer.read("qweight", _WORDS, (ceil_div(cols * bits, 32), rows)).T.contiguous()
    zeros = layer.read("qzeros", _WORDS, (groups, ceil_div(rows * bits, 32)))
    if layer.config.qweight_format == "gptq":
        # GPTQModel takes one from every field in a single subtraction, so a zero has borrowed.
        zeros = zeros + _ONES[bits]
    return bits, unpack_fields(words, bits)[:, :cols], unpack_fields(zeros, bits)[:, :rows]


def _read_awq(layer: StoredLayer, rows: int, cols: int, groups: int) -> tuple[int, Tensor, Tensor]:
    def read_fields(part: str, count: int) -> Tensor:
        """A word holds outputs 0, 2, 4, 6, 1, 3, 5, 7. In memory, the result has outputs first."""
        fields = unpack_fields(layer.read(part, _WORDS, (count, ceil_div(rows, 8))), 4)
        return fields.view(count, -1, 2, 4).permute(1, 3, 2, 0).reshape(-1, count)[:rows]

    return 4, read_fields("qweight", cols), read_fields("qzeros", groups).T
