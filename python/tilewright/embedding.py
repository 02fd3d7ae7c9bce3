"""Quantised and sharded tables, and the account that `EmbeddingTables` gives of a lookup."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._arrays import detached, is_cupy_array, is_tensor

if TYPE_CHECKING:
    from ._tables_sharded import ShardedTables as ShardedTables
else:

    def __getattr__(name):
        """`ShardedTables` is a PyTorch module, so it is imported when it is first asked for."""
        if name != "ShardedTables":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._tables_sharded import ShardedTables

        return ShardedTables


__all__ = ["Explanation", "QuantizedTable", "quantize"]

_Format = Literal["fbgemm_int8", "fbgemm_int4", "torch_int8", "torch_int4"]


@dataclass(frozen=True, eq=False)
class QuantizedTable:
    """Rows of unsigned codes, each row with its own scale and bias: a value is code * scale + bias.

    Attributes:
        data: A two-dimensional uint8 tensor or array, with a row for each of the table's.
        format: "fbgemm_int8" or "fbgemm_int4", as FBGEMM's rows are, padded or not, or
            "torch_int8" or "torch_int4", as PyTorch's `embedding_bag_*_prepack` write them.
        dim: The values in a row.
    """

    data: Any
    format: _Format
    dim: int

    def __post_init__(self) -> None:
        if not getattr(self.data, "is_meta", False):
            _native.check_quantized(self.data, self.format, self.dim)


@dataclass(frozen=True)
class Explanation:
    """How a lookup runs.

    Attributes:
        kernel: The one that is chosen.
        candidates: All that can run it, the choice first. A call's `kernel` keyword takes any.
        lanes: How many share a row, for each feature.
    """

    kernel: str
    candidates: list[str]
    lanes: list[int]


def quantize(table: Any, format: _Format) -> QuantizedTable:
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
        from ._cupy import empty

        data = empty(table, shape, "uint8")
    else:
        data = sys.modules["numpy"].empty(shape, "uint8")
    _native.quantize(table, format, data)
    return QuantizedTable(data, format, table.shape[1])
