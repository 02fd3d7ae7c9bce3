"""The autograd node of what a layer computes, `x W^T + b` or `x W + b`, in eager code.

`Product` serves every call. This one knows so much about its call that a training step takes less
host time than with PyTorch's own nodes, which need others around them for views and transposes.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _native
from . import _dispatch
from ._utils import uncompiled

_multiply_eagerly = partial(_native.multiply, _dispatch.multiply)


def _multiply_traced(is_linear: bool, a: Tensor, b: Tensor, **options: Any) -> Any:
    return _dispatch.multiply(is_linear, a, b, options)


class Affine(torch.autograd.Function):
    """The extension applies it to a result that it has allocated, and then runs the kernel."""

    @staticmethod
    @uncompiled
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, rest: Any) -> Any:
        result, is_linear, scope, hints = rest
        wants_x, wants_weight, wants_bias, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if wants_weight else None, weight if wants_x else None)
        ctx.set_materialize_grads(False)
        ctx.call = is_linear, scope, hints, bias.dtype if bias is not None and wants_bias else None
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None, None, None
        x, weight = ctx.saved_tensors
        is_linear, scope, hints, bias_dtype = ctx.call
        multiply = _multiply_traced if torch.compiler.is_dynamo_compiling() else _multiply_eagerly
        of_x = of_weight = of_bias = None
        if weight is not None:
            of_x = multiply(not is_linear, gradient, weight, scope=scope, hints=hints)
        if x is None and bias_dtype is None:
            return of_x, None, None, None
        rows = gradient if gradient.ndim == 2 else gradient.reshape(-1, gradient.size(-1))
        if x is not None:
            x = x if x.ndim == 2 else x.reshape(-1, x.size(-1))
            left, right = (rows, x) if is_linear else (x, rows)
            of_weight = multiply(False, left.t(), right, scope=scope, hints=hints)
        if bias_dtype is not None:
            of_bias = rows.sum(0, dtype=bias_dtype)
        return of_x, of_weight, of_bias, None


# `Function.apply` only adds Python to this, for torch.func, which never comes here.
record = super(torch.autograd.Function, Affine).apply
