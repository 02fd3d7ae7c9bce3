"""The signatures of the products. All of their work is in the extension, to save host time."""

from typing import Literal, TypeVar

from . import _native
from ._hints import scope

Array = TypeVar("Array")
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]


def matmul(
    a: Array,
    b: Array,
    *,
    bias: Array | None = None,
    activation: Activation | None = None,
    alpha: float = 1,
    beta: float = 0,
    c: Array | None = None,
    out: Array | None = None,
    out_dtype: object = None,
    constant: Literal["a", "b"] | None = None,
    kernel: str | None = None,
    **hints: object,
) -> Array:
    """Return `activation(alpha * a @ b + beta * c + bias)`, computed in float32 and rounded once.

    Shapes follow `torch.matmul`. The arrays are all PyTorch tensors on one device, or all NumPy
    arrays. On a GPU the call is asynchronous on PyTorch's current stream.

    Args:
        a: Shape [..., M, K] or [K], in float16, bfloat16 or float32.
        b: Shape [..., K, N] or [K], in the type of `a`.
        bias: N values. Like `c` and the result, it has the type of `a` or float32.
        activation: Applied last.
        alpha: Scales the product.
        beta: Scales `c`, which is never read when this is 0.
        c: Broadcasts to the result. It may be `out`.
        out: Receives the result, and is returned. It must have the result's shape.
        out_dtype: The result's type, as the framework's or as a name such as "f32".
        constant: Promises that no work still running writes this operand, so that the kernel may
            start reading it before the previous one ends.
        kernel: Forces one of the candidates that `explain` lists.
        **hints: As `hints` takes them.

    Raises:
        Error: An argument breaks a rule. Nothing has been written.
    """
    return _native.matmul(
        a, b, bias, activation, alpha, beta, c, out, out_dtype, constant, kernel, scope.get(), hints
    )


def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: Activation | None = None,
    alpha: float = 1,
    beta: float = 0,
    c: Array | None = None,
    out: Array | None = None,
    out_dtype: object = None,
    constant_weight: bool = False,
    kernel: str | None = None,
    **hints: object,
) -> Array:
    """Return `activation(alpha * x @ weight.T + beta * c + bias)`.

    Shapes follow `torch.nn.functional.linear`: `x` is [..., K], and `weight` is [N, K] or [K].
    `constant_weight` promises that no work still running writes the weight. The other arguments
    are those of `matmul`.
    """
    return _native.linear(
        x,
        weight,
        bias,
        activation,
        alpha,
        beta,
        c,
        out,
        out_dtype,
        constant_weight,
        kernel,
        scope.get(),
        hints,
    )
