"""What the extension asks of CuPy, and a packed weight as a CuPy array."""

# The linters run without CuPy.
# mypy: disable-error-code="import-not-found"

from typing import Any

import cupy
import numpy as np

from ._native import Error
from ._weight import PackedWeight, QuantizedWeight, SparseWeight

_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "e4m3": "float8_e4m3fn"}
_memory_of = cupy.ndarray.data.__get__


def _plain(array: Any) -> Any:
    """For reading alone: it does not count as exposing a weight."""
    return cupy.ndarray.view(array, type=cupy.ndarray)


def describe(array: Any) -> tuple[object, ...]:
    """CuPy's exports would refuse fp8, and leave out the device or ask the driver for it."""
    dtype, memory = array.dtype, _memory_of(array)
    # The name of a dtype takes microseconds to make, unlike that of its scalars.
    name, kind = (dtype.type.__name__, dtype.kind) if dtype.isnative else ("", "V")
    return memory.ptr, memory.device_id, name, kind, dtype.itemsize, array.shape, array.strides


def current_stream(device: int) -> int:
    pointer: int = cupy.cuda.get_current_stream(device).ptr
    return pointer


def contiguous(array: Any) -> Any:
    with array.device:
        return cupy.ascontiguousarray(array)


def empty(like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    with like.device:
        if np.dtype(dtype).itemsize == 1:  # CuPy cannot allocate fp8, but can view bytes as it.
            return cupy.empty(shape, np.uint8).view(dtype)
        return cupy.empty(shape, dtype)


def dtype_named(name: str) -> Any:
    name = _NAMES.get(name, name)
    if hasattr(np, name):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"CuPy has {name} only with the package ml_dtypes") from None
    return np.dtype(getattr(ml_dtypes, name))


def is_unchanged(array: Any) -> bool:
    """Whether its bytes are known to be those that were checked. A capture cannot check them."""
    if not getattr(array, "_is_exposed", True):
        return True
    return bool(cupy.cuda.get_current_stream(array.device.id).is_capturing())


# All else that an array offers either writes to it, or gives a view or a pointer that can. CuPy's
# element-wise kernels, too, ask each positional argument for an attribute.
_HARMLESS = {"device", "dtype", "get", "itemsize", "nbytes", "ndim", "shape", "size", "strides"}
_HARMLESS |= {"__class__", "_is_exposed", "to", *vars(PackedWeight), *vars(QuantizedWeight)}


class CupyWeight(PackedWeight, cupy.ndarray):  # type: ignore[misc]
    """CuPy neither counts writes nor forbids them. So once its bytes have been within reach of
    one, it is checked at every use."""

    _is_exposed = True  # As a view that CuPy makes of one is.

    def __getattribute__(self, name: str) -> Any:
        if name not in _HARMLESS:
            self._is_exposed = True
        return super().__getattribute__(name)

    def __getitem__(self, key: object) -> Any:
        return self.view(type=cupy.ndarray)[key]

    def __setitem__(self, key: object, value: object) -> None:
        self.view(type=cupy.ndarray)[key] = value

    def to(self, device: object) -> "CupyWeight":
        """Return the weight on a `cupy.cuda.Device`, or on the GPU with that number."""
        with cupy.cuda.Device(device) as target:
            return self if target == self.device else self._load(self._plain().copy())

    @classmethod
    def _allocate(cls, like: Any, size: int) -> Any:
        return cls._sealed(empty(like, (size,), np.uint8))

    @classmethod
    def _adopt(cls, stored: Any) -> Any:
        with stored.device:
            return cls._sealed(_plain(stored).copy())

    @classmethod
    def _sealed(cls, owned: Any) -> Any:
        weight = owned.view(type=cls)
        weight._is_exposed = False
        return weight

    _dtype_named = staticmethod(dtype_named)

    @classmethod
    def _empty(cls, like: Any, shape: Any, dtype: str) -> Any:
        return empty(like, tuple(shape), dtype_named(dtype))

    @classmethod
    def _filled(cls, values: Any, shape: Any, dtype: str, like: Any = None) -> Any:
        with (values if like is None else like).device:
            return super()._filled(values, shape, dtype, like)

    @staticmethod
    def _bytes_of(array: Any) -> Any:
        # CuPy cannot copy fp8, but can view it as bytes.
        array = array.view(np.uint8) if array.itemsize == 1 else array
        return contiguous(array).reshape(-1).view(np.uint8)

    def _plain(self) -> Any:
        return _plain(self)


class SparseCupyWeight(SparseWeight, CupyWeight):
    pass


class QuantizedCupyWeight(QuantizedWeight, CupyWeight):
    pass
