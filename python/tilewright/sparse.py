"""2:4 sparsity: prune a weight, pack it once, and then give it to `linear`."""

import sys
from typing import Any, TypeVar

from . import _native
from ._arrays import detached, is_cupy_array, is_tensor
from ._hints import scope

__all__ = ["Weight", "load", "pack", "prune", "speedup"]

_Array = TypeVar("_Array")


class Weight:
    """A packed 2:4 weight, as `pack` and `load` return it.

    It is also a one-dimensional uint8 array of its framework, so that whatever stores or moves
    arrays takes it. `shape`, `dtype`, `nbytes` and `device` are therefore those of its bytes. If
    the bytes are changed, its next use checks them again.
    """

    # The extension's note of which memory it has checked, and what that holds.
    _checked: object = None

    @property
    def dense_shape(self) -> tuple[int, int]:
        """The weight's [N, K]."""
        return _native.describe_weight(self)[1:]

    @property
    def dense_dtype(self) -> Any:
        """The type of the weight's values, as the framework's."""
        return self._dtype_named(_native.describe_weight(self)[0])

    def unpack(self) -> Any:
        """Return the dense, row-major weight, on the same device."""
        dense = self._empty(self.dense_shape, self.dense_dtype)
        _native.unpack(self, dense)
        return dense

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        """Pickle the bytes alone, which `load` checks on their return."""
        return load, (self._plain(),)

    def _forget_check(self) -> None:
        self._checked = None

    def _alias(self) -> Any:
        """An array that sees every write to this one, and that the extension reads more quickly."""
        return None

    # Each framework supplies the rest.

    @classmethod
    def _allocate(cls, like: Any, size: int) -> "Weight":
        raise NotImplementedError

    @classmethod
    def _adopt(cls, stored: Any) -> "Weight":
        raise NotImplementedError

    @staticmethod
    def _dtype_named(name: str) -> Any:
        raise NotImplementedError

    def _empty(self, shape: tuple[int, int], dtype: Any) -> Any:
        raise NotImplementedError

    def _plain(self) -> Any:
        raise NotImplementedError


def _weight_class(array: object) -> type[Weight]:
    """For an array that the extension has accepted, whose framework is thus imported."""
    if is_tensor(array):
        from ._tensor_weight import TensorWeight

        return TensorWeight
    if is_cupy_array(array):
        from ._cupy import CupyWeight

        return CupyWeight
    from ._array_weight import ArrayWeight

    return ArrayWeight


def prune(weight: _Array) -> _Array:
    """Return a copy that keeps the two largest magnitudes of each group of four columns.

    Ties go to the lower column, and NaN counts as the largest of all. The copy has no gradient.

    Args:
        weight: Shape [N, K], in float16, bfloat16, float32 or float8_e4m3fn, with any strides.
    """
    pruned: _Array = _native.prune(detached(weight))
    return pruned


def pack(weight: object) -> Any:
    """Return the `Weight` that `linear` takes in place of this one, on the same device.

    On a GPU it waits for the current stream, so a CUDA graph cannot capture it.

    Args:
        weight: Shape [N, K], in float16, bfloat16 or float8_e4m3fn, with any strides.

    Raises:
        Error: A group of four columns has three non-zeros. `pack` never prunes.
    """
    weight = detached(weight)
    size = _native.packed_bytes(weight)
    packed = _weight_class(weight)._allocate(weight, size)
    _native.pack(weight, packed)
    return packed


def load(stored: object) -> Any:
    """Check every byte of a packed weight that was stored, and return it as a `Weight`.

    On a GPU it waits for the current stream, so a CUDA graph cannot capture it.

    Args:
        stored: A one-dimensional uint8 tensor or array. A tensor's memory is shared if it can be.

    Raises:
        Error: The bytes are truncated, corrupt or of a newer format. The message says where.
    """
    _native.check_bytes(stored)
    if isinstance(stored, Weight):
        stored._forget_check()  # The caller may know of a write that it could not see.
    weight = _weight_class(stored)._adopt(stored)
    _native.describe_weight(weight)
    if isinstance(stored, Weight):
        _native.vouch_for_copy(weight, stored)
    return weight


def speedup(
    m: int,
    n: int,
    k: int,
    dtype: object,
    *,
    layout: str = "rc",
    batch: int = 1,
    device: object = None,
    **hints: object,
) -> float:
    """Predict the time of `linear` on m tokens and a dense [n, k] weight, over that with a 2:4 one.

    Above 1, packing pays. Nothing is run. The arguments are those of `explain`.
    """
    return _native.speedup(m, n, k, dtype, layout, batch, True, device, scope.get(), hints)


def _allow_in_checkpoints() -> None:
    """Let `torch.load(weights_only=True)` call `load`, without importing PyTorch for it."""
    if serialization := getattr(sys.modules.get("torch"), "serialization", None):
        serialization.add_safe_globals([load])


_allow_in_checkpoints()
