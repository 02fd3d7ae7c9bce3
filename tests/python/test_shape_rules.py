"""`matmul` follows torch.matmul's shape rules, and `linear` F.linear's, on any strides."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from backends import assert_product, exact


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((7,), (7,)),
        ((7,), (7, 5)),
        ((3, 7), (7,)),
        ((1, 1), (1, 1)),
        ((7,), (2, 3, 7, 5)),
        ((2, 3, 4, 7), (7,)),
        ((4, 3, 7), (7, 5)),
        ((3, 7), (4, 7, 5)),
        ((1024, 1, 64), (64, 32)),
        ((2, 3, 16, 64), (2, 3, 64, 72)),
        ((2, 1, 3, 7), (5, 7, 4)),
        ((2, 1, 3, 1, 2, 4), (1, 2, 1, 3, 4, 2)),
        ((1,) * 20 + (2, 3, 4), (4, 5)),
        ((0, 7), (7, 5)),
        ((3, 7), (7, 0)),
        ((3, 0), (0, 5)),
        ((0,), (0,)),
        ((2, 0, 3, 7), (1, 7, 5)),
        ((1, 3, 7), (0, 7, 5)),
        ((2, 1, 3, 0), (4, 0, 5)),
    ],
)
def test_matmul_shapes(backend, a_shape, b_shape):
    a, b = backend.random(*a_shape), backend.random(*b_shape)
    result = tw.matmul(a, b)
    assert type(result) is type(a)
    assert result.dtype == a.dtype
    assert_product(result, a, b)


@pytest.mark.parametrize("x_shape", [(8,), (1, 8), (3, 8), (2, 3, 8), (2, 1, 4, 3, 8), (0, 8)])
@pytest.mark.parametrize("bias_shape", [(5,), (1,), ()])
def test_linear_shapes(backend, x_shape, bias_shape):
    x, weight, bias = backend.random(*x_shape), backend.random(5, 8), backend.random(*bias_shape)
    assert_product(tw.linear(x, weight, bias), x, weight.T, bias=bias)


@pytest.mark.parametrize("x_shape", [(8,), (3, 8), (2, 3, 8)])
def test_linear_with_a_vector_weight(backend, x_shape):
    x, weight, bias = backend.random(*x_shape), backend.random(8), backend.random()
    assert_product(tw.linear(x, weight, bias), x, weight, bias=bias)


@st.composite
def layouts(draw, shape):
    """A shape, the order of its dimensions in memory, and each one's step in a wider array."""
    order = draw(st.permutations(range(len(shape))) | st.just(range(len(shape))))
    return shape, list(order), [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]


def cut(backend, layout, fill):
    """Returns an array with that layout, and the flat memory around it."""
    shape, order, steps = layout
    stored = [shape[axis] * abs(steps[axis]) for axis in order]
    memory = backend.put(fill(math.prod(stored) + 2))
    array = memory[1:-1].reshape(stored)
    back = np.argsort(order).tolist()
    if backend.name == "numpy":
        return array.transpose(back)[(*(slice(None, None, s) for s in steps), ...)], memory
    return array.permute(back)[(*(slice(None, None, abs(s)) for s in steps), ...)], memory


@st.composite
def problems(draw):
    m, n, k = (draw(st.sampled_from([1, 2, 5, 8])) for _ in range(3))
    batch = draw(st.lists(st.integers(1, 3), max_size=4))

    def broadcastable(shape):
        kept = shape[draw(st.integers(0, len(shape))) :]
        return tuple(draw(st.sampled_from([size, size, 1])) for size in kept)

    a, b = (
        (k,) if draw(st.integers(0, 7)) == 7 else (*broadcastable(batch), *matrix)
        for matrix in [(m, k), (k, n)]
    )
    result = (np.empty(a, bool) @ np.empty(b, bool)).shape
    return [draw(layouts(shape)) for shape in (a, b, broadcastable(result), result)]


@settings(max_examples=120)
@given(problem=problems())
def test_any_broadcast_on_any_strides(backend, problem):
    a, b, c = (cut(backend, layout, torch.randn)[0] for layout in problem[:3])
    out, memory = cut(backend, problem[3], lambda count: torch.full((count,), math.nan))
    assert tw.matmul(a, b, c=c, beta=0.5, out=out) is out
    assert_product(out, a, b, c=c, beta=0.5)
    assert exact(memory).isfinite().sum() == math.prod(out.shape)


def test_strides_of_zero(backend):
    a = backend.strided(backend.random(7), (2, 3, 4, 7), (0, 0, 0, 1))
    b = backend.strided(backend.random(3 * 7), (2, 3, 7, 5), (0, 7, 1, 0))
    assert_product(tw.matmul(a, b), a, b)
