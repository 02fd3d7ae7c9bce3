"""A product in PyTorch's own operators, which are all that ONNX's exporters know."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from . import _native
from ._product_operators import Call, output_type
from ._product_shapes import column_scales, narrow, row_scales, widen

_ACTIVATIONS: dict[str | None, Any] = {
    None: lambda values: values,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


def decomposed(is_linear: bool, call: Call) -> Any:
    if call.b.dtype == torch.uint8:
        raise _native.Error("ONNX has no packed 2:4 weight; unpack it, or undo accelerate, first")
    out_dtype = output_type(call)
    is_scaled = call.alpha != 1 or call.scale_a is not None or call.scale_b is not None
    dtype = torch.float32 if is_scaled else out_dtype  # The unscaled product may overflow.
    widened: list[Any] = [t if t is None else t.to(dtype) for t in call.tensors]
    a, b, bias, c, scale_a, scale_b = widened
    sides = a.ndim > 1, b.ndim > 1

    result = widen(functional.linear(a, b) if is_linear else a @ b, *sides)
    scale_a = row_scales(scale_a, result.shape[:-1])
    for factor in scale_a, column_scales(scale_b, is_linear):
        result = result if factor is None else result * factor
    result = result if call.alpha == 1 else result * call.alpha
    result = result if call.beta == 0 else result + call.beta * widen(c, *sides)
    result = result if bias is None else result + bias
    return narrow(_ACTIVATIONS[call.activation](result), *sides).to(out_dtype)
