"""Which class of packed weight belongs to an array's framework."""

from typing import Any

from . import _native
from ._frameworks import is_cupy_array, is_tensor
from ._weight import PackedWeight


def weight_class(kind: type[PackedWeight], array: object, name: str) -> Any:
    """The array's framework is imported already, and no other will be."""
    _native.check_array(array, name)
    if is_tensor(array):
        from .torch._weight import TensorWeight

        return TensorWeight._of_kind(kind)
    if is_cupy_array(array):
        from ._cupy import CupyWeight

        return CupyWeight._of_kind(kind)
    from ._numpy import NumpyWeight

    return NumpyWeight._of_kind(kind)
