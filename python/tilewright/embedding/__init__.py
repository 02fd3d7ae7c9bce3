"""Embedding tables: plain, quantised and sharded."""

import sys
from typing import TYPE_CHECKING, Any

from .. import _native
from .._frameworks import detached, is_cupy_array, is_tensor
from ._tables import EmbeddingTables, Explanation, Format, QuantizedTable

if TYPE_CHECKING:
    from ._sharded import ShardedTables as ShardedTables
else:

    def __getattr__(name):
        """`ShardedTables` is a PyTorch module, so it is imported when it is first asked for."""
        if name != "ShardedTables":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._sharded import ShardedTables

        return ShardedTables


__all__ = ["Explanation", "QuantizedTable", "quantize"]


def _tensor_class() -> type[EmbeddingTables]:
    from ._module import TensorTables

    return TensorTables


EmbeddingTables._tensor_class = staticmethod(_tensor_class)


def quantize(table: Any, format: Format) -> QuantizedTable:
    """Return a quantised copy, on the same device.

    A row's least and greatest values set its bias and scale.

    Args:
        table: Shape [rows, dim], in float16, bfloat16 or float32, with any strides.
        format: As `QuantizedTable` takes it.

    Raises:
        Error: A row has a NaN, an infinity or a range that the format cannot hold. Finding that out
            waits for the GPU.
    """
    table = detached(table)
    shape = _native.quantized_shape(table, format)
    if is_tensor(table):
        data = table.new_empty(shape, dtype=sys.modules["torch"].uint8)
    elif is_cupy_array(table):
        from .._cupy import empty

        data = empty(table, shape, "uint8")
    else:
        data = sys.modules["numpy"].empty(shape, "uint8")
    _native.quantize(table, format, data)
    return QuantizedTable(data, format, table.shape[1])
