"""Helpers that eager code may use, since they do not import the compiler."""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch._compile import _disable_dynamo

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "e4m3": torch.float8_e4m3fn,
}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def uncompiled(function: _Function) -> _Function:
    """Unlike `torch.compiler.disable`, this neither imports the compiler nor costs host time."""
    skip: Any = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def constant_when_traced(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, which would import the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def untraced(function: _Function) -> _Function:
    """`torch.compiler.disable`, but the compiler is imported only by the first call."""
    return cast(_Function, _disable_dynamo(function))


def holds(condition: Any) -> bool:
    """False where it turns on a size that depends on data, so the other branch must be general."""
    if isinstance(condition, torch.SymBool):
        from torch.fx.experimental.symbolic_shapes import guard_or_false

        return guard_or_false(condition)
    return bool(condition)


# The rest gives a product's tensors as matrices that broadcast against each other.


def row_scales(scales: Any, rows: tuple[int, ...], lead: int = 0) -> Any:
    """`scale_a` as [..., M, 1], where `rows` is the result's [..., M].

    Here and below, the first `lead` dimensions are vmap's, and stay as they are.
    """
    if scales is None or scales.ndim - lead > 2:
        return scales
    count = math.prod(scales.shape[lead:])
    counts_the_batch = not holds(count == 1) and not holds(count == rows[-1])
    return scales.reshape(*scales.shape[:lead], *(rows if counts_the_batch else (count,)), 1)


def column_scales(scales: Any, is_linear: bool, lead: int = 0) -> Any:
    """`scale_b` as [..., N]. `linear` also takes it as a column, like the weight."""
    is_column = scales is not None and scales.ndim - lead > 1 and holds(scales.shape[-1] == 1)
    return scales.transpose(-2, -1) if is_column and is_linear else scales


def widen(result: Tensor, has_rows: bool, has_cols: bool, lead: int = 0) -> Tensor:
    """Give a result, or what broadcasts to one, the dimensions that a vector's product lacks."""
    result = result if has_cols else result.unsqueeze(-1)
    return result if has_rows or result.ndim == lead else result.unsqueeze(-2)


def narrow(result: Tensor, has_rows: bool, has_cols: bool) -> Tensor:
    """The reverse of `widen`."""
    result = result if has_rows else result.squeeze(-2)
    return result if has_cols else result.squeeze(-1)
