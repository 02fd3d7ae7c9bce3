"""The products' signatures, and the choice between a direct call and PyTorch's dispatcher."""

from typing import Any, Literal, TypeVar

from . import _imported, _native
from ._hints import NO_HINTS, Hints, scope

Array = TypeVar("Array")
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]


def multiply(
    is_linear: bool, arguments: tuple[Any, ...], keywords: Hints, defaults: Hints = NO_HINTS
) -> Any:
    """Run a product. All that eager inference needs is in the extension, to save host time.

    Args:
        is_linear: The operands are those of `linear`, and not of `matmul`.
        arguments: As the extension orders them, up to `kernel`.
        keywords: The call's own hints.
        defaults: Hints that count as one more scope.
    """
    torch = _imported.torch
    if torch is not None and torch._C._is_any_autocast_enabled():
        from ._autocast import autocast

        arguments = autocast(is_linear, arguments)
    if torch is None or not torch.compiler.is_dynamo_compiling():
        direct = _native.linear if is_linear else _native.matmul
        result = direct(arguments, scope.get() | defaults if defaults else scope.get(), keywords)
        if result is not NotImplemented:
            return result
    from . import _dispatch

    return _dispatch.multiply(is_linear, arguments, keywords, defaults)


def matmul(
    a: Array,
    b: Array,
    *,
    bias: Array | None = None,
    activation: Activation | None = None,
    alpha: float = 1,
    beta: float = 0,
    c: Array | None = None,
    scale_a: Array | None = None,
    scale_b: Array | None = None,
    out: Array | None = None,
    out_dtype: object = None,
    constant: Literal["a", "b"] | None = None,
    kernel: str | None = None,
    **hints: object,
) -> Array:
    """Return `activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias)`.

    It is computed in float32, unless a hint says otherwise, and rounded once. Shapes follow
    `torch.matmul`. The arrays are all of one framework, and on one device. On a GPU the call is
    asynchronous on the framework's current stream. With PyTorch, it takes part in autograd,
    autocast and `torch.compile`.

    Args:
        a: Shape [..., M, K] or [K], in float16, bfloat16, float32 or float8_e4m3fn.
        b: Shape [..., K, N] or [K], in the type of `a`.
        bias: N values. Like `c` and the result, it has the type of `a` or float32; with fp8
            inputs, float16, bfloat16 or float32.
        activation: Applied last.
        alpha: Scales the product.
        beta: Scales `c`, which is never read when this is 0.
        c: Broadcasts to the result. It may be `out`.
        scale_a: In float32: one value, or one for each row, as [M] or [..., M, 1].
        scale_b: In float32: one value, or one for each column, as [N] or [..., 1, N].
        out: Receives the result, and is returned. It must have the result's shape.
        out_dtype: The result's type, as the framework's or as a name such as "f32". By default
            that of `a`, or bfloat16 for fp8.
        constant: Promises that no work still running writes this operand, so that the kernel may
            start reading it before the previous one ends.
        kernel: Forces one of the candidates that `explain` lists.
        **hints: As `hints` takes them.

    Raises:
        Error: An argument breaks a rule. Nothing has been written.
    """
    arguments = (
        a, b, bias, c, scale_a, scale_b, out,
        out_dtype, activation, alpha, beta, constant, kernel,
    )  # fmt: skip
    result: Array = multiply(False, arguments, hints)
    return result


def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: Activation | None = None,
    alpha: float = 1,
    beta: float = 0,
    c: Array | None = None,
    scale_a: Array | None = None,
    scale_b: Array | None = None,
    out: Array | None = None,
    out_dtype: object = None,
    constant_weight: bool = False,
    kernel: str | None = None,
    **hints: object,
) -> Array:
    """Return `activation(alpha * scale_a * scale_b * (x @ weight.T) + beta * c + bias)`.

    Shapes follow `torch.nn.functional.linear`: `x` is [..., K], and `weight` is [N, K], [K] or
    what `sparse.pack` returns. `constant_weight` promises that no work still running writes the
    weight. `scale_b` has one value, or one for each output feature. The other arguments are those
    of `matmul`.
    """
    arguments = (
        x, weight, bias, c, scale_a, scale_b, out,
        out_dtype, activation, alpha, beta, constant_weight, kernel,
    )  # fmt: skip
    result: Array = multiply(True, arguments, hints)
    return result
