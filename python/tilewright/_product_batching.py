"""`vmap` of a product is one product, with the mapped dimension as its outermost batch."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import _product_operators as operators
from ._product_operators import Call, Form
from ._product_shapes import column_scales, narrow, row_scales, widen


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    """Add or drop ones after the mapped dimension, until `rank` others follow it."""
    return tensor.reshape(tensor.shape[0], *((1,) * rank + tensor.shape[1:])[-rank:])


def _batched(form: Form, size: int, axes: Call, call: Call) -> Any:
    if form.packed_rows is not None and axes.b is not None:  # One weight serves a whole call.
        pairs = list(zip(call.tensors, axes.tensors, strict=True))
        slices = ([t if d is None else t.select(d, i) for t, d in pairs] for i in range(size))
        return torch.stack([form.run(Call(*each, *call.options)) for each in slices])

    mapped: list[Any] = [
        tensor if tensor is None else tensor[None] if axis is None else tensor.movedim(axis, 0)
        for tensor, axis in zip(call.tensors, axes.tensors, strict=True)
    ]
    a, b, bias, c, scale_a, scale_b = mapped
    has_rows, has_cols = a.ndim > 2, b.ndim > 2 or form.packed_rows is not None
    a = a if has_rows else a.unsqueeze(-2)
    b = b if has_cols else b.unsqueeze(-2 if form.is_linear else -1)
    rows = *torch.broadcast_shapes(a.shape[1:-2], b.shape[1:-2]), a.shape[-2]  # type: ignore[no-untyped-call]

    def padded(tensor: Tensor | None) -> Any:
        return None if tensor is None else _with_rank(tensor, len(rows) + 1)

    a = padded(a)
    if axes.b is None:
        b = b[0]
        a = a.expand(size, *a.shape[1:])
    else:
        b = padded(b)
    c = padded(None if c is None else widen(c, has_rows, has_cols, lead=1))
    scale_a = padded(row_scales(scale_a, rows, lead=1))
    scale_b = padded(column_scales(scale_b, form.is_linear, lead=1))
    if form.is_linear and axes.b is not None:
        form, b = operators.MATMUL, b.mT
    if axes.bias is not None:  # A bias is the same for every matrix, but `c` need not be.
        is_unread = c is None or call.beta == 0
        c = padded(bias) if is_unread else padded(bias).float() + call.beta * c.float()
        call = call._replace(bias=None, beta=1.0)
    # A forced kernel was for another shape, and a promise does not cover a copy.
    call = call._replace(constant=None, kernel=None)
    result = form.run(Call(a, b, call.bias, c, scale_a, scale_b, *call.options))
    return narrow(result, has_rows, has_cols)


def _rule(operator: Any, info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, int]:
    form, call = operators.read(operator, arguments)
    return _batched(form, info.batch_size, operators.read(operator, axes)[1], call), 0


for _operator in operators.PRODUCTS:
    torch.library.register_vmap(_operator, partial(_rule, _operator))
