"""One way to make, read and check arrays on NumPy, PyTorch's CPU and PyTorch's GPU."""

import contextlib
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tilewright as tw
from tilewright.torch import _operators

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

TORCH_DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "e4m3": torch.float8_e4m3fn,
}
ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    "silu": torch.nn.functional.silu,
}


@dataclass(frozen=True)
class Backend:
    name: str

    def put(self, tensor, dtype="f16"):
        if self.name == "numpy" and dtype == "bf16":
            pytest.skip("NumPy has no bfloat16")
        return self.move(tensor.to(TORCH_DTYPES[dtype]))

    def move(self, tensor):
        """A copy of the same type."""
        return tensor.clone().numpy() if self.name == "numpy" else tensor.to(self.name, copy=True)

    def random(self, *shape, dtype="f16"):
        return self.put(torch.randn(shape), dtype)

    def full(self, shape, value, dtype="f16"):
        return self.put(torch.full(shape, value), dtype)

    def strided(self, array, shape, strides):
        if self.name != "numpy":
            return array.as_strided(shape, strides)
        return np.lib.stride_tricks.as_strided(array, shape, [s * array.itemsize for s in strides])


class Operators(TorchDispatchMode):
    """Lists the arguments of Tilewright's operators."""

    def __enter__(self):
        super().__enter__()
        self.calls = []
        return self.calls

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "tilewright":
            self.calls.append(_operators.read(func, args)[1])
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def enabled(**hints):
    tw.enable(**hints)
    try:
        yield
    finally:
        tw.disable()


def jit_trace(*arguments, **keywords):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript tracer")
    return torch.jit.trace(*arguments, **keywords)


def exact(array):
    """A float64 copy on the CPU."""
    if isinstance(array, np.ndarray):
        return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
    return array.detach().cpu().double().resolve_neg()


def dtype_of(array):
    return getattr(torch, str(array.dtype).removeprefix("torch."))


def assert_product(result, a, b, *, bias=None, activation=None, alpha=1, beta=0, c=None):
    """Checks each element against float64, allowing for float32 accumulators and one rounding."""
    a, b = exact(a), exact(b)
    terms = [alpha * (a @ b)]
    magnitude = abs(alpha) * (a.abs() @ b.abs())
    if beta != 0:
        terms.append(beta * exact(c))
    if bias is not None:
        terms.append(exact(bias).squeeze())
    magnitude = magnitude + sum(term.abs() for term in terms[1:])
    expected = ACTIVATIONS[activation](sum(terms))

    limits = torch.finfo(dtype_of(result))
    # Tensor cores truncate as they accumulate, which doubles the usual bound. The spare steps are
    # the epilogue's, and no activation has a slope over 1.2.
    summing = 1.2 * (a.shape[-1] + 8) * 2.0**-23 * magnitude
    bound = summing + limits.eps / 2 * (expected.abs() + summing + limits.tiny)
    assert tuple(result.shape) == tuple(expected.shape)
    excess = ((exact(result) - expected).abs() - bound).nan_to_num(nan=math.inf)
    assert (excess <= 0).all(), f"an element is {excess.max()} past its bound"
