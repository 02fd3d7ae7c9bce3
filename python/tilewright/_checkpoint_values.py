"""Whether stored values survive their conversion to a model's type."""

import torch
from torch import Tensor

from ._native import Error

_CHUNK = 2**22  # Elements that are widened at a time.


def is_quantised(dtype: torch.dtype) -> bool:
    """Whether a weight of this type holds codes, which mean nothing without a scale."""
    if dtype.is_floating_point:
        return dtype.itemsize == 1
    return dtype != torch.bool and not dtype.is_complex


def _widened(values: Tensor) -> Tensor:
    return (torch.view_as_real(values) if values.is_complex() else values).double()


def are_same(a: Tensor, b: Tensor, dtype: torch.dtype | None) -> bool:
    """Once both are of this type. NaN equals NaN."""
    a, b = a.to(dtype), b.to(a.device, dtype)
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


def _lost(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Those that conversion would change by more than a float's rounding."""
    if dtype.is_complex:
        values, dtype = _widened(values), dtype.to_real()
    wide = values.double()
    if not dtype.is_floating_point:
        return values[values.to(dtype).double() != wide]
    if dtype.itemsize == 1:  # Some of these saturate, and most have no infinity.
        return wide[wide.abs() > torch.finfo(dtype).max]
    return wide[wide.isfinite() & ~values.to(dtype).isfinite()]


def _is_in_range(values: Tensor, dtype: torch.dtype) -> bool:
    """Settles the usual case in one pass, with no copy."""
    if not (dtype.is_floating_point and values.is_floating_point() and values.element_size() > 1):
        return False
    limit = torch.finfo(dtype).max
    if torch.finfo(values.dtype).max <= limit:
        return True
    return all(abs(bound.item()) <= limit for bound in torch.aminmax(values))


def check_conversion(name: str, values: Tensor, dtype: torch.dtype) -> None:
    if values.dtype == dtype or not values.numel() or _is_in_range(values, dtype):
        return
    if values.is_complex() and not dtype.is_complex:
        raise Error(f"{name} is {values.dtype} in the checkpoint, but {dtype} in the model")
    for chunk in torch.split(values.flatten(), _CHUNK):
        if len(lost := _lost(chunk, dtype)):
            raise Error(f"{name} holds {lost[0].item():g}, which the model's {dtype} cannot hold")
