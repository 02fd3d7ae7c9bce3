"""A product's way through PyTorch's dispatcher. `torch.compile` traces all of this file."""

import operator
from collections.abc import Sized
from typing import Any, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from . import _hints, _native, _product_onnx, ops  # noqa: F401
from ._hints import Hints
from ._product_autograd import Product
from ._product_operators import LINEAR, MATMUL, TENSORS, Call
from ._product_shapes import holds
from ._suitability import is_distributed, is_exporting_to_onnx
from ._tensor_weight import DTYPES, TensorWeight


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _resolve_hints(scope: Hints, keywords: Hints, inputs_are_f16: bool) -> tuple[str, bool, bool]:
    return _native.resolve_hints(scope, keywords, inputs_are_f16)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _output_type(out_dtype: object) -> torch.dtype:
    return DTYPES[_native.name_output_type(out_dtype)]


def _is_number(value: object) -> bool:
    """By the extension's rule, so that it refuses whatever an operator is not given."""
    if isinstance(value, int | float | torch.SymFloat):
        return True
    return isinstance(value, SupportsFloat | SupportsIndex) and not isinstance(value, Sized)


def _is_well_typed(is_linear: bool, arguments: tuple[Any, ...]) -> bool:
    """Whether an operator's schema would take the arguments, and mean the same by them."""
    a, b, bias, c, scale_a, scale_b, out, _, activation, alpha, beta, constant, kernel = arguments
    for array in bias, c, scale_a, scale_b, out:
        if array is not None and not isinstance(array, Tensor):
            return False
    return (
        isinstance(a, Tensor)
        and isinstance(b, Tensor)
        and (activation is None or isinstance(activation, str))
        and (kernel is None or isinstance(kernel, str))
        and _is_number(alpha)
        and _is_number(beta)
        and (isinstance(constant, bool) if is_linear else constant in (None, "a", "b"))
    )


def _needs_dispatcher() -> bool:
    return (
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def _unwrap_packed(weight: Tensor) -> Tensor:
    """`torch.func` wraps all of a function's arguments, even those that can have no derivative."""
    while torch._C._functorch.is_gradtrackingtensor(weight):
        weight = torch._C._functorch.get_unwrapped(weight)
    return weight


def _refuse_gradients(is_linear: bool, arrays: tuple[Any, ...]) -> None:
    operands = ("x", "weight") if is_linear else ("a", "b")
    for name, array in zip((*operands, *Call._fields[2:TENSORS], "out"), arrays, strict=True):
        if array is not None and array.requires_grad and torch.is_grad_enabled():
            raise _native.Error(
                f"{name} requires a gradient, which a call with out does not compute; "
                "drop out, or call under torch.no_grad()"
            )


def _copy_to(out: Tensor, result: Tensor) -> Tensor:
    for what, given, needed in (
        ("type", out.dtype, result.dtype),
        ("device", out.device, result.device),
    ):
        if given != needed:
            raise _native.Error(f"out has {what} {given}, but the result has {what} {needed}")
    if out.ndim != result.ndim or any(map(holds, map(operator.ne, out.shape, result.shape))):
        raise _native.Error(
            f"out has shape {tuple(out.shape)}, but the result has shape {tuple(result.shape)}"
        )
    return out.copy_(result)


def multiply(is_linear: bool, arguments: tuple[Any, ...], keywords: Hints, defaults: Hints) -> Any:
    """As `_products.multiply`."""
    scope = _hints.current(defaults)
    if not _is_well_typed(is_linear, arguments):
        if torch.compiler.is_dynamo_compiling():  # It may only be that Dynamo cannot tell.
            return _untraced_multiply(is_linear, arguments, keywords, defaults)
        run = _native.linear_in_operator if is_linear else _native.matmul_in_operator
        return run(arguments, scope, keywords)  # It names the fault.

    *arrays, out, out_dtype, activation, alpha, beta, constant, kernel = arguments
    if out is not None:
        _refuse_gradients(is_linear, (*arrays, out))
    if out_dtype is not None:
        out_dtype = _output_type(out_dtype)
    elif out is not None:
        out_dtype = out.dtype
    if is_linear:
        constant = "b" if constant else None
    if any(map(is_distributed, arrays[:2])):
        constant = None  # The promise does not cover a redistributed copy.
    if arrays[1].dtype == torch.uint8 and not isinstance(arrays[1], TensorWeight):
        arrays[1] = _unwrap_packed(arrays[1])
    hints = _resolve_hints(scope, keywords, arrays[0].dtype == torch.float16)
    options: Any = out_dtype, activation, float(alpha), float(beta), constant, kernel, *hints
    call = Call(*arrays, *options)
    form = LINEAR if is_linear else MATMUL
    if not _needs_dispatcher():
        result = Product.apply(form.run, form, call, *arrays)
    elif is_exporting_to_onnx():
        result = _product_onnx.decomposed(is_linear, call)
    else:
        result = form.as_operator(call)
    return result if out is None else _copy_to(out, result)


_untraced_multiply = torch.compiler.disable(multiply)  # type: ignore[no-untyped-call]
