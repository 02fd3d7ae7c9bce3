"""Questions about an array that import no framework."""

from typing import Any

from . import _imported


def is_tensor(array: object) -> bool:
    return isinstance(array, getattr(_imported.torch, "Tensor", ()))


def is_cupy_array(array: object) -> bool:
    return isinstance(array, getattr(_imported.cupy, "ndarray", ()))


def detached(array: Any) -> Any:
    return array.detach() if is_tensor(array) and array.requires_grad else array
