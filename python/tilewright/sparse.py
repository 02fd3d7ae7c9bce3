"""2:4 sparsity: prune a weight, pack it once, and then give it to `linear`."""

from typing import Any, Literal, TypeVar

from . import _native
from ._frameworks import detached
from ._hints import active
from ._weight import SparseWeight as Weight
from ._weight import allow_in_checkpoints
from ._weight_classes import weight_class

__all__ = ["Weight", "load", "pack", "prune", "speedup"]

_Array = TypeVar("_Array")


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
    return weight_class(Weight, weight, "weight")._pack(detached(weight))


def load(stored: object) -> Any:
    """Check every byte of a packed weight that was stored, and return it as a `Weight`.

    On a GPU it waits for the current stream, so a CUDA graph cannot capture it.

    Args:
        stored: A one-dimensional uint8 tensor or array. A tensor's memory is shared if it can be.

    Raises:
        Error: The bytes are truncated, corrupt or of a newer format. The message says where.
    """
    return weight_class(Weight, stored, "the packed weight")._load(stored)


def speedup(
    m: int,
    n: int,
    k: int,
    dtype: object,
    *,
    layout: str = "rc",
    batch: int = 1,
    out_dtype: object = None,
    reads_c: bool = False,
    bias: bool = False,
    activation: str | None = None,
    constant: Literal["a", "b"] | None = None,
    device: object = None,
    **hints: object,
) -> float:
    """Predict the time of `linear` on m tokens and a dense [n, k] weight, over that with a 2:4 one.

    Above 1, packing pays. Nothing is run. The arguments are those of `explain`.
    """
    return _native.speedup(
        m, n, k, dtype, layout=layout, batch=batch, sparse=True, out_dtype=out_dtype,
        reads_c=reads_c, bias=bias, activation=activation, constant=constant, device=device,
        scope=active(), hints=hints,
    )  # fmt: skip


Weight._unpickle = staticmethod(load)
allow_in_checkpoints()
