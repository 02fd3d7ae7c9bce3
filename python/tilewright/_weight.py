"""What a packed weight is in every framework."""

import sys
from typing import Any, ClassVar

from . import _native


class Weight:
    """A packed 2:4 weight, as `pack` and `load` return it.

    It is also a one-dimensional uint8 array of its framework, so that whatever stores or moves
    arrays takes it. `shape`, `dtype`, `nbytes` and `device` are therefore those of its bytes. If
    the bytes are changed, its next use checks them again.
    """

    # The extension's note of which memory it has checked, and what that holds.
    _checked: object = None
    # `sparse.load`, which is the name that every pickle holds. That module sets it.
    _unpickle: ClassVar[Any]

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
        return self._unpickle, (self._plain(),)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._load(self)

    @classmethod
    def _load(cls, stored: Any) -> Any:
        """`sparse.load`, for an array of this class's framework."""
        _native.check_bytes(stored)
        if isinstance(stored, Weight):
            stored._forget_check()  # The caller may know of a write that it could not see.
        weight = cls._adopt(stored)
        _native.describe_weight(weight)
        if isinstance(stored, Weight):
            _native.vouch_for_copy(weight, stored)
        return weight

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


def allow_in_checkpoints() -> None:
    """Let `torch.load(weights_only=True)` open a weight, without importing PyTorch for it."""
    if serialization := getattr(sys.modules.get("torch"), "serialization", None):
        serialization.add_safe_globals([Weight._unpickle])
