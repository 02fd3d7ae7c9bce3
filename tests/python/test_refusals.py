"""Bad input gets an error that names its cause, and nothing is written."""

import numpy as np
import pytest
import torch

import tilewright as tw
from backends import Backend, exact, needs_gpu


def assert_refused(function, message, *arguments, out, **keywords):
    before = exact(out)
    with pytest.raises(tw.Error, match=message):
        function(*arguments, out=out, **keywords)
    assert torch.equal(exact(out), before)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"a": (3, 6)}, r"a has shape \(3, 6\) and b has shape \(4, 5\).*6 and 4"),
        ({"a": ()}, "a must have at least one dimension"),
        ({"b": ()}, "b must have at least one dimension"),
        ({"a": (2, 3, 4), "b": (3, 4, 5)}, "2 and 3, do not broadcast"),
        ({"bias": (3,)}, r"bias has shape \(3,\).* 5 columns"),
        ({"bias": (3, 5)}, "bias has shape"),
        ({"bias": (1, 1, 5)}, "bias has shape"),
        ({"c": (2, 5)}, r"c has shape \(2, 5\), which does not broadcast"),
        ({"c": (1, 3, 5)}, "c has shape"),
        ({"out": (5, 3)}, r"out has shape \(5, 3\), but the result has shape \(3, 5\)"),
        ({"out": (1, 3, 5)}, "out has shape"),
    ],
)
def test_wrong_shapes(backend, shapes, message):
    shapes = {"a": (3, 4), "b": (4, 5), "out": (3, 5)} | shapes
    assert_refused(tw.matmul, message, **{name: backend.random(*s) for name, s in shapes.items()})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"activation": "tanh"}, "activation must be 'relu'.*not 'tanh'"),
        ({"activation": torch.relu}, "activation must be a string"),
        ({"alpha": "2"}, "alpha must be a real number"),
        ({"alpha": 1j}, "alpha must be a real number"),
        ({"alpha": torch.tensor(2.0)}, "alpha must be a real number, not Tensor"),
        ({"alpha": 1e39}, "alpha must be .* in float32's range"),
        ({"beta": None}, "beta must be a real number"),
        ({"beta": 1}, "beta is 1, but there is no c"),
        ({"bias": [0.0] * 5}, "bias must be a PyTorch tensor or a NumPy or CuPy array, not list"),
        ({"out_dtype": "f64"}, "out_dtype must be .*not 'f64'"),
        ({"out_dtype": "bf16"}, "out_dtype is bf16"),
        ({"out_dtype": "f32"}, "out is f16 but out_dtype is f32"),
        ({"constant": "c"}, "constant must be 'a', 'b' or None"),
        ({"kernel": "no_such_kernel"}, "no_such_kernel"),
        ({"kernel": 3}, "kernel must be a string"),
        ({"tf32": "no"}, "tf32 must be True or False"),
        ({"accumulate": "bf16"}, "accumulate must be 'f32' or 'f16'"),
    ],
)
def test_wrong_values(backend, keywords, message):
    a, b, out = backend.random(2, 1, 3, 4), backend.random(2, 4, 5), backend.random(2, 2, 3, 5)
    assert_refused(tw.matmul, message, a, b, out=out, **keywords)


def test_linear_names_its_own_arguments(backend):
    x, out = backend.random(3, 4), backend.random(3, 5)
    assert_refused(tw.linear, "x has shape .* weight has shape", x, backend.random(4, 5), out=out)
    assert_refused(tw.linear, "weight .* one or two dim", x, backend.random(1, 5, 4), out=out)
    weight = backend.random(5, 4, dtype="f32")
    assert_refused(tw.linear, "x is f16, but weight is f32", x, weight, out=out)
    weight = backend.random(5, 4)
    assert_refused(tw.linear, "constant_weight must be", x, weight, out=out, constant_weight="b")


@pytest.mark.parametrize("m", [3, 0])
def test_addends_are_no_narrower_than_the_inputs(backend, m):
    a, b, out = (backend.random(*shape, dtype="f32") for shape in [(2, m, 4), (4, 5), (2, m, 5)])
    assert_refused(tw.matmul, "bias is f16", a, b, out=out, bias=backend.random(5))
    assert_refused(tw.matmul, "c is f16", a, b, out=out, c=backend.random(5), beta=1)


@pytest.mark.parametrize("dtype", ["float64", "int32", "int16", "bool", "complex64"])
def test_unsupported_types(backend, dtype):
    b = np.ones((4, 5), dtype)
    b = b if backend.name == "numpy" else torch.from_numpy(b).to(backend.name)
    a, out = backend.random(3, 4), backend.random(3, 5)
    assert_refused(tw.matmul, f"b has type .*{dtype}", a, b, out=out)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *(("scale_a", shape) for shape in [(5,), (0,), (1, 3), (3, 4), (3, 3, 1), (2, 2, 3, 1)]),
        *(("scale_b", shape) for shape in [(3,), (10,), (5, 1), (4, 5), (3, 1, 5)]),
    ],
)
def test_scales_of_the_wrong_shape(backend, name, shape):
    a, b, out = backend.random(2, 3, 4), backend.random(4, 5), backend.random(2, 3, 5)
    scale = {name: backend.random(*shape, dtype="f32")}
    message = f"{name} has shape .* one value, or one for each of the (3 rows|5 columns)"
    assert_refused(tw.matmul, message, a, b, out=out, **scale)


@pytest.mark.parametrize("name", ["scale_a", "scale_b"])
def test_scales_are_float32_arrays(backend, name):
    a, b, out = backend.random(3, 4), backend.random(4, 5), backend.random(3, 5)
    message = f"{name} is f16, but scales must be f32"
    assert_refused(tw.matmul, message, a, b, out=out, **{name: backend.random(1)})
    assert_refused(tw.matmul, f"{name} must be a PyTorch tensor", a, b, out=out, **{name: 2.0})


def test_fp8_is_for_both_inputs_and_nothing_else(tensors):
    a, b, narrow = (tensors.random(*shape, dtype="e4m3") for shape in [(3, 4), (4, 5), (3, 5)])
    out = tensors.random(3, 5)
    assert_refused(tw.matmul, "a is e4m3, but b is f16", a, b.half(), out=out)
    assert_refused(tw.matmul, "output is e4m3, .* f16, bf16 or f32", a, b, out=narrow)
    assert_refused(tw.matmul, "out_dtype is e4m3", a, b, out=out, out_dtype="fp8")
    assert_refused(tw.matmul, "bias is e4m3", a, b, out=out, bias=narrow[0])
    assert_refused(tw.matmul, "b has type .*e5m2", a, b.float().to(torch.float8_e5m2), out=out)


def test_out_overlaps_a_later_calls_scale(backend):
    a, b, out = (backend.random(*shape, dtype="f32") for shape in [(2, 4, 4), (2, 4, 4), (3, 4, 4)])
    assert_refused(tw.matmul, "overlaps scale_b", a, b, out=out[1:], scale_b=out[:2, :1])


def test_unknown_keywords(backend):
    with pytest.raises(TypeError, match="unexpected keyword argument 'activaton'"):
        tw.matmul(backend.random(3), backend.random(3), activaton="relu")


def test_out_overlaps_in_one_call(backend):
    a, b = backend.random(4, 4), backend.random(4, 4)
    assert_refused(tw.matmul, "overlaps a", a, b, out=a)
    assert_refused(tw.linear, "overlaps weight", a, b, out=b)
    out = backend.random(4, 4)
    assert_refused(tw.matmul, "overlaps c", a, b, out=out, c=out.T, beta=1)
    assert_refused(tw.matmul, "overlaps bias", a, b, out=out, bias=out[0])
    assert_refused(tw.matmul, "overlaps itself", a, b, out=backend.strided(out, (4, 4), (1, 1)))


def test_out_may_interleave_with_an_input_over_very_many_calls():
    """A scale for each matrix makes each a call of its own. Pair by pair, this would take hours."""
    memory = torch.randint(-3, 4, (100_000, 2, 2, 2)).float()
    a, out, scales = memory[:, 0], memory[:, 1], torch.ones(100_000, 1, 1)
    tw.matmul(a, a, scale_b=scales, out=out)
    assert torch.equal(out, a @ a)
    shifted = memory.flatten()[5:-3].view(-1, 2, 2, 2)[:, 0]
    assert_refused(tw.matmul, "overlaps a", a[1:], a[1:], scale_b=scales[1:], out=shifted)


def test_out_overlaps_between_the_calls_of_a_loop(backend):
    a, b, memory = backend.random(2, 1, 4, 4), backend.random(3, 4, 4), backend.random(3, 3, 4, 4)
    out = memory[1:]
    assert_refused(tw.matmul, "overlaps a", memory[:2, :1], b, out=out)
    assert_refused(tw.matmul, "overlaps b", a, memory[2], out=out)
    assert_refused(tw.matmul, "overlaps c", a, b, out=out, c=memory[:2], beta=1)
    assert_refused(tw.matmul, "overlaps c", a, b, out=out, c=out[0], beta=1)
    assert_refused(tw.matmul, "overlaps bias", a, b, out=out, bias=out[1, 2, 3])
    folded = backend.strided(memory, (2, 3, 4, 4), (32, 16, 4, 1))
    assert_refused(tw.matmul, "overlaps itself", a, b, out=folded)


@pytest.mark.parametrize("stray", ["b", "bias", "c", "out"])
@pytest.mark.parametrize(
    ("home", "away", "message"),
    [
        ("cpu", "numpy", "a is a PyTorch tensor but {} is a NumPy array"),
        ("numpy", "cpu", "a is a NumPy array but {} is a PyTorch tensor"),
        pytest.param("cuda", "cpu", "a is on GPU 0, but .*{}.* is on the host", marks=needs_gpu),
        pytest.param("cpu", "cuda", "a is on the host, but .*{}.* is on GPU 0", marks=needs_gpu),
    ],
)
def test_an_array_from_elsewhere(stray, home, away, message):
    shapes = {"a": (3, 4), "b": (4, 5), "bias": (5,), "c": (3, 5), "out": (3, 5)}
    arrays = {n: Backend(away if n == stray else home).random(*s) for n, s in shapes.items()}
    assert_refused(tw.matmul, message.format(stray), beta=1, **arrays)


def test_a_result_past_memory_gets_the_allocators_error(backend):
    a = backend.strided(backend.random(1), (2**25, 1), (0, 0))
    with pytest.raises((MemoryError, RuntimeError), match="allocate"):
        tw.linear(a, a)


@pytest.mark.parametrize("offset", [0, 24])
@pytest.mark.parametrize("name", ["a", "b", "bias", "scale_a", "scale_b"])
def test_a_tensor_whose_storage_was_freed_is_refused(tensors, name, offset):
    shapes = {"a": (3, 4), "b": (4, 5), "bias": (5,), "scale_a": (3,), "scale_b": (5,)}
    given = {key: tensors.random(*shape, dtype="f32") for key, shape in shapes.items()}
    given[name] = tensors.random(offset + given[name].numel(), dtype="f32")[offset:].view(
        shapes[name]
    )
    given[name].untyped_storage().resize_(0)
    a, b, out = given.pop("a"), given.pop("b"), tensors.random(3, 5, dtype="f32")
    assert_refused(tw.matmul, f"{name} has a shape but no memory", a, b, out=out, **given)


def test_indices_whose_storage_was_freed_are_refused(tensors):
    indices, offsets = torch.arange(4, device=tensors.name)[3:], tensors.move(torch.tensor([0, 1]))
    indices.untyped_storage().resize_(0)
    with pytest.raises(tw.Error, match="has a shape but no memory"):
        tw.EmbeddingTables([tensors.random(5, 4)])(indices, offsets)
