"""The frameworks as attributes: each is its module if the program has imported it, or else None.

`torch.compile` would trace a look in `sys.modules` by listing it all, and fail if another thread
imported anything meanwhile. An attribute it only reads.
"""

import sys
from typing import Any

_this_module = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name not in ("torch", "cupy"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if (module := sys.modules.get(name)) is not None:
        globals()[name] = module
    return module


def is_tensor(array: object) -> bool:
    return isinstance(array, getattr(_this_module.torch, "Tensor", ()))


def is_cupy_array(array: object) -> bool:
    return isinstance(array, getattr(_this_module.cupy, "ndarray", ()))


def detached(array: Any) -> Any:
    return array.detach() if is_tensor(array) and array.requires_grad else array
