"""compressed-tensors' `sparse-24-bitmask`: two of every four values, and bits that place them."""

import torch
from torch import Tensor

from ..._native import Error
from ._stored import StoredLayer

PARTS = "shape", "compressed", "bitmask"


def _read_mask(prefix: str, bitmask: Tensor, cols: int) -> Tensor:
    bits = torch.arange(8, dtype=torch.uint8, device=bitmask.device)
    mask = (bitmask[..., None] >> bits & 1).flatten(1).bool()
    counts = torch.unflatten(mask, 1, (-1, 4)).sum(2, dtype=torch.uint8)
    wanted = 2 * (torch.arange(counts.shape[1], device=mask.device) < cols // 4)
    if len(faults := (counts != wanted).nonzero()):
        row, group = faults[0].tolist()
        raise Error(
            f"{prefix}bitmask marks {int(counts[row, group])} of columns {4 * group} to "
            f"{4 * group + 3} in row {row}, where sparse-24-bitmask marks {int(wanted[group])}"
        )
    return mask[:, :cols]


def expand(layer: StoredLayer) -> Tensor:
    """The dense [out, in] weight, or its codes."""
    prefix = layer.prefix
    shape, values, bitmask = map(layer.read, PARTS)
    if shape.numel() != 2 or shape.is_floating_point():
        raise Error(f"{prefix}shape must hold two integers")
    rows, cols = shape.flatten().tolist()
    if cols % 4 != 0 or values.shape != (rows, cols // 2):
        raise Error(
            f"{prefix}compressed has shape {tuple(values.shape)}, "
            f"which is not two of every four values of {rows}x{cols}"
        )
    if bitmask.dtype != torch.uint8 or bitmask.shape != (rows, (cols + 7) // 8):
        raise Error(f"{prefix}bitmask must be uint8 of shape {(rows, (cols + 7) // 8)}")
    # Moving values as integers also serves fp8, which few functions take.
    words = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[values.element_size()]
    dense = values.new_zeros((rows, cols), dtype=words)
    dense.masked_scatter_(_read_mask(prefix, bitmask, cols), values.view(words))
    return dense.view(values.dtype)
