"""The products' backward passes, in the same operators and under the same hints."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _native
from . import _operators as operators
from ._operators import TENSORS, Call, Form
from ._utils import column_scales, holds, row_scales, widen


class _Layout(NamedTuple):
    """What a gradient needs of its tensor, which is saved only if another gradient reads it."""

    shape: torch.Size
    is_column_major: bool = False


def _layout_of(tensor: Tensor | None) -> _Layout | None:
    if tensor is None:
        return None
    strides = tensor.stride()
    is_column_major = len(strides) > 1 and holds(strides[-2] == 1) and not holds(strides[-1] == 1)
    return _Layout(tensor.shape, is_column_major)


def _sum_to(gradient: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Undo a broadcast. `shape` may have more ones in front than `gradient` has dimensions."""
    count = gradient.numel()
    if gradient.ndim == len(shape) and holds(count == math.prod(shape)) and holds(count > 0):
        return gradient
    sizes = zip(((1,) * gradient.ndim + tuple(shape))[len(shape) :], gradient.shape, strict=True)
    axes = [
        axis for axis, (to, size) in enumerate(sizes) if holds(to == 1) and not holds(size == 1)
    ]
    summed = gradient.sum(axes, keepdim=True, dtype=torch.float32) if axes else gradient
    return summed.reshape(shape)


# `is_grads_batched` and vectorised Jacobians know `transpose` and `reshape`, but not their aliases.


def _transposed(matrices: Tensor) -> Tensor:
    return matrices.transpose(-2, -1)


def _stacked(matrices: Tensor) -> Tensor:
    """One matrix with the rows of all."""
    if matrices.ndim == 2:
        return matrices
    return matrices.reshape(math.prod(matrices.shape[:-1]), matrices.shape[-1])


def _times(values: Tensor, *factors: Tensor | None) -> Tensor:
    for factor in factors:
        values = values if factor is None else values * factor
    return values


def through_activation(form: Form, call: Call, result: Any, change: Tensor) -> Any:
    """Multiply by its slope. Only relu's shows in the result: the others run the product again."""
    if call.activation is None:
        return change
    if call.activation == "relu":
        return torch.ops.aten.threshold_backward(change, result, 0)
    z = form.run(call._replace(activation=None, constant=None, kernel=None))
    if z.dtype == torch.float16:
        z = z.clamp(-1e4, 1e4)  # It may have overflowed where the result did not.
    z = z.to(change.dtype)
    if call.activation != "silu":
        approximate = "tanh" if call.activation == "gelu_tanh" else "none"
        return torch.ops.aten.gelu_backward(change, z, approximate=approximate)
    if not (torch.is_grad_enabled() or _may_have_tangents()):
        return torch.ops.aten.silu_backward(change, z)
    return change * z.sigmoid() * (1 + z * (1 - z.sigmoid()))  # This one has derivatives.


def _may_have_tangents() -> bool:
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def save(ctx: Any, call: Call, result: Tensor, wanted: Call) -> None:
    """Keep what `Backward` reads, besides `ctx.form` and `ctx.options`."""
    ctx.dtype, ctx.wanted = call.a.dtype, wanted
    if ctx.dtype == torch.float8_e4m3fn and (wanted.a or wanted.b):
        raise _native.Error("an fp8 operand cannot have a gradient; detach it")
    ctx.layouts = Call(*map(_layout_of, call.tensors))  # type: ignore[arg-type]
    if (rows := ctx.form.packed_rows) is not None:
        ctx.layouts = ctx.layouts._replace(b=_Layout(torch.Size((rows, call.a.shape[-1]))))

    reruns = call.activation not in (None, "relu")
    reads_both = reruns or wanted.scale_a or wanted.scale_b
    ctx.save_for_backward(
        call.a if reads_both or wanted.b else None,
        call.b if reads_both or wanted.a else None,
        call.bias if reruns else None,
        call.c if reruns else None,
        call.scale_a,
        call.scale_b,
        result if call.activation == "relu" else None,
    )


class Backward:
    """A saved call, seen as a product of [..., M, K] and [..., K, N]."""

    def __init__(self, ctx: Any) -> None:
        *tensors, self.result = ctx.saved_tensors
        self.form, self.is_linear, self.dtype = ctx.form, ctx.form.is_linear, ctx.dtype
        self.layouts: Call = ctx.layouts
        self.wanted: Call = ctx.wanted
        self.call = Call(*tensors, *ctx.options)

    def gradients(self, gradient: Tensor) -> list[Tensor | None]:
        call, layouts, wanted = self.call, self.layouts, self.wanted
        gradient = through_activation(self.form, call, self.result, gradient)
        found: dict[str, Tensor] = {}
        if wanted.c:
            found["c"] = _sum_to(gradient, layouts.c.shape).float() * call.beta
        gradient = widen(gradient, len(layouts.a.shape) > 1, len(layouts.b.shape) > 1)
        if wanted.bias:
            found["bias"] = _sum_to(gradient, layouts.bias.shape)

        scale_a = row_scales(call.scale_a, gradient.shape[:-1])
        scale_b = column_scales(call.scale_b, self.is_linear)
        if wanted.scale_a or wanted.scale_b:
            terms = gradient * self._multiply(self._a(), self._b(), torch.float32)
            for name, own, other in ("scale_a", scale_a, scale_b), ("scale_b", scale_b, scale_a):
                if getattr(wanted, name):
                    summed = _sum_to(_times(terms, other), own.shape)
                    found[name] = summed.reshape(getattr(layouts, name).shape)

        if scale_a is not None or scale_b is not None:
            gradient = _times(gradient.float(), scale_a, scale_b)
        if gradient.dtype != self.dtype == torch.bfloat16:
            gradient = gradient.bfloat16()
        if wanted.a:
            found["a"] = self._of_a(gradient)
        if wanted.b:
            found["b"] = self._of_b(gradient)
        return [found.get(name) for name in Call._fields[:TENSORS]]

    def _of_a(self, gradient: Tensor) -> Tensor:
        layout, b = self.layouts.a, self._b()
        if len(layout.shape) <= 2 < b.ndim:  # The batch joins the inner sum.
            gradient, b = (_transposed(_stacked(_transposed(each))) for each in (gradient, b))
        return self._multiply_into(layout, gradient.shape[:-2], gradient, _transposed(b))

    def _of_b(self, gradient: Tensor) -> Tensor:
        layout, a = self.layouts.b, self._a()
        if len(layout.shape) <= 2:  # Likewise.
            a, gradient = _stacked(a), _stacked(gradient)
        if self.is_linear or len(layout.shape) == 1:
            return self._multiply_into(layout, gradient.shape[:-2], _transposed(gradient), a)
        return self._multiply_into(layout, gradient.shape[:-2], _transposed(a), gradient)

    def _multiply_into(
        self, layout: _Layout, batch: torch.Size, left: Tensor, right: Tensor
    ) -> Tensor:
        """In the operand's own layout, which autograd would otherwise copy it to."""
        is_summed_later = not holds(math.prod(batch) == math.prod(layout.shape[:-2]))
        out_dtype = torch.float32 if is_summed_later else None
        if layout.is_column_major:
            return _sum_to(
                _transposed(self._multiply(_transposed(right), _transposed(left), out_dtype)),
                layout.shape,
            )
        return _sum_to(self._multiply(left, right, out_dtype), layout.shape)

    def _multiply(self, left: Tensor, right: Tensor, out_dtype: torch.dtype | None) -> Any:
        hints = self.call.hints
        if left.dtype != right.dtype:
            # A float32 gradient may lie outside float16's range. tf32 has the range of the one and
            # the precision of the other.
            left, right = left.float(), right.float()
            hints |= {"accumulate": "f32", "tf32": True}
        call = Call(left, right, out_dtype=out_dtype, alpha=self.call.alpha, **hints)
        return operators.MATMUL.run(call)

    def _a(self) -> Any:
        return self.call.a if self.call.a.ndim > 1 else self.call.a[None]

    def _b(self) -> Any:
        if self.form.packed_rows is not None:
            return _transposed(operators.unpack(self.call.b, *self.layouts.b.shape, self.dtype))
        if self.call.b.ndim == 1:
            return self.call.b[:, None]
        return _transposed(self.call.b) if self.is_linear else self.call.b
