"""A product's operands under `torch.autocast`."""

from typing import Any

import torch
from torch import Tensor

from ._weight import TensorWeight

_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)


def autocast(a: Any, b: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    """Cast the operands as PyTorch does its own products', and the addends among the options too.

    A float32 addend may stay as it is.
    """
    if not isinstance(a, Tensor) or a.dtype not in _CASTABLE or options.get("out") is not None:
        return a, b
    if not (a.is_cuda or a.is_cpu) or not torch.is_autocast_enabled(a.device.type):
        return a, b
    is_packed = isinstance(b, TensorWeight)
    dtype = b.dense_dtype if is_packed else torch.get_autocast_dtype(a.device.type)
    if dtype not in _CASTABLE:
        return a, b

    def cast(array: Any, types: tuple[torch.dtype, ...]) -> Any:
        return array.to(dtype) if isinstance(array, Tensor) and array.dtype in types else array

    # The promise does not cover a copy.
    constant = "b" if options.get("constant_weight") is True else options.get("constant")
    promised = b if constant == "b" else a if constant == "a" else None
    if isinstance(promised, Tensor) and promised.dtype in _CASTABLE and promised.dtype != dtype:
        options["constant"], options["constant_weight"] = None, False
    for name in "bias", "c":
        if (addend := options.get(name)) is not None:
            options[name] = cast(addend, _CASTABLE[:2])
    return cast(a, _CASTABLE), cast(b, _CASTABLE)
