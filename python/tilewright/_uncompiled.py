"""Keeps `torch.compile` out of a function that PyTorch calls while compiled code runs."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch._C._dynamo import eval_frame

_Function = TypeVar("_Function", bound=Callable[..., Any])


def uncompiled(function: _Function) -> _Function:
    """Unlike `torch.compiler.disable`, this neither imports the compiler nor costs host time."""
    skip: Any = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
