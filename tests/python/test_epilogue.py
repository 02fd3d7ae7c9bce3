"""Types, scaling, addends, activations and `out`."""

import math

import numpy as np
import pytest
import torch

import tilewright as tw
from backends import ACTIVATIONS, assert_product, dtype_of, exact


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_term_at_once(backend, dtype, activation):
    x, weight, bias, c = (
        backend.random(*shape, dtype=dtype) for shape in [(16, 136), (72, 136), (72,), (16, 72)]
    )
    terms = {"bias": bias, "c": c, "alpha": 0.125, "beta": -2, "activation": activation}
    assert_product(tw.linear(x, weight, **terms), x, weight.T, **terms)
    assert_product(tw.matmul(x, weight.T, **terms), x, weight.T, **terms)


@pytest.mark.parametrize("name", ["f32", "float32", torch.float32, np.float32, np.dtype("f4")])
def test_float32_results_of_half_inputs(backend, name):
    x, weight, bias = backend.random(4, 64), backend.random(24, 64), backend.random(24, dtype="f32")
    result = tw.linear(x, weight, bias, out_dtype=name)
    assert dtype_of(result) == torch.float32
    assert_product(result, x, weight.T, bias=bias)


def test_out_sets_the_type(backend):
    a, b, out = backend.random(4, 64), backend.random(64, 8), backend.random(4, 8, dtype="f32")
    assert_product(tw.matmul(a, b, out=out), a, b)


def test_small_integers_are_exact(backend):
    a, b = (backend.put(torch.randint(-3, 4, shape)) for shape in [(3, 17, 96), (96, 40)])
    assert torch.equal(exact(tw.matmul(a, b)), exact(a) @ exact(b))


def test_c_is_unread_when_beta_is_zero(backend):
    a, b = backend.random(5, 8), backend.random(8, 3)
    assert_product(tw.matmul(a, b, c=backend.full((5, 3), math.nan)), a, b)


def test_an_empty_sum_overwrites_out(backend):
    out = backend.full((3, 5), math.nan)
    tw.matmul(backend.random(3, 0), backend.random(0, 5), out=out)
    assert (exact(out) == 0).all()


@pytest.mark.parametrize("batches", [((), ()), ((2, 1), (3,))], ids=["one call", "looped"])
def test_out_may_be_c(backend, batches):
    a, b = backend.random(*batches[0], 4, 8), backend.random(*batches[1], 8, 5)
    out = backend.random(*np.broadcast_shapes(*batches), 4, 5)
    before = exact(out)
    tw.matmul(a, b, c=out, beta=1, out=out)
    assert_product(out, a, b, c=before, beta=1)


def test_looped_out_may_interleave_with_an_input(backend):
    memory, b = backend.random(2, 3, 4, 16), backend.random(3, 8, 8)
    a, out = memory[..., :8], memory[..., 8:]
    assert_product(tw.matmul(a, b, out=out), a, b)


def test_numpy_scalars_scale(backend):
    a, b = backend.random(5, 8), backend.random(8, 3)
    assert_product(tw.matmul(a, b, alpha=np.float32(0.5)), a, b, alpha=0.5)


@pytest.mark.parametrize("constant", ["a", "b"])
def test_constant_operands(backend, constant):
    a, b = backend.random(16, 256), backend.random(256, 128)
    assert_product(tw.matmul(a, b, constant=constant), a, b)
    assert_product(tw.linear(a, b.T, constant_weight=True), a, b)
    with tw.hints(batch_invariant=True):  # Otherwise the promise may change the kernel.
        expected = exact(tw.matmul(a, b))
        assert torch.equal(exact(tw.matmul(a, b, constant=constant)), expected)
        assert torch.equal(exact(tw.linear(a, b.T, constant_weight=True)), expected)
