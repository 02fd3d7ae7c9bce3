"""Gradients of products, against PyTorch's own in float64."""

import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

import tilewright as tw
from backends import ACTIVATIONS, Operators, exact, needs_gpu


def leaf(tensors, *shape, dtype="f32"):
    return tensors.random(*shape, dtype=dtype).requires_grad_()


def assert_same_gradients(ours, reference, inputs, tolerance=1e-4):
    """Both functions take `inputs`. The tolerance is relative to a gradient's largest value."""
    doubles = [exact(each).requires_grad_(each.requires_grad) for each in inputs]
    result, expected = ours(*inputs), reference(*doubles)
    assert result.shape == expected.shape
    seed = torch.randn(result.shape).to(result)
    result.backward(seed)
    expected.backward(exact(seed))
    for given_input, double in zip(inputs, doubles, strict=True):
        assert (given_input.grad is None) == (double.grad is None)
        if double.grad is not None:
            scale = max(1, double.grad.abs().max()) if double.numel() else 1
            torch.testing.assert_close(
                exact(given_input.grad), double.grad, rtol=0, atol=tolerance * float(scale)
            )


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-5), ("f16", 2**-9), ("bf16", 2**-6)])
def test_every_term_of_a_layer(tensors, activation, dtype, tolerance):
    shapes = (2, 5, 24), (17, 24), (17,), (5, 1)
    assert_same_gradients(
        lambda x, w, bias, c: tw.linear(x, w, bias, c=c, alpha=0.25, beta=2, activation=activation),
        lambda x, w, bias, c: ACTIVATIONS[activation](0.25 * x @ w.T + bias + 2 * c),
        [leaf(tensors, *shape, dtype=dtype) for shape in shapes],
        tolerance,
    )


@settings(max_examples=150)
@given(data=st.data())
def test_any_shapes_layouts_and_wanted_gradients(tensors, data):
    m, n, k = (data.draw(st.sampled_from([0, 1, 1, 2, 3, 5])) for _ in range(3))
    batch = data.draw(st.lists(st.integers(1, 3), max_size=2))

    def operand(vector, matrix):
        if data.draw(st.integers(0, 4)) == 0:
            return tensors.random(vector, dtype="f32")
        own = [data.draw(st.sampled_from([1, size])) for size in batch]
        own = own[data.draw(st.integers(0, len(own))) :]
        if data.draw(st.booleans()):
            return tensors.random(*own, *matrix[::-1], dtype="f32").mT
        return tensors.random(*own, *matrix, dtype="f32")

    a, b = operand(k, (m, k)), operand(k, (k, n))
    bias = tensors.random(data.draw(st.sampled_from([1, n if b.ndim > 1 else 1])), dtype="f32")
    wanted = data.draw(st.integers(1, 7))
    inputs = [each.requires_grad_(bool(wanted >> i & 1)) for i, each in enumerate((a, b, bias))]
    assert_same_gradients(
        lambda a, b, bias: tw.matmul(a, b, bias=bias),
        lambda a, b, bias: a @ b + bias.squeeze(),
        inputs,
    )


@pytest.mark.parametrize(("x", "weight"), [((4,), (3, 4)), ((2, 3, 4), (4,)), ((4,), (4,))])
def test_vectors_in_a_layer(tensors, x, weight):
    inputs = [leaf(tensors, *x), leaf(tensors, *weight)]
    assert_same_gradients(tw.linear, torch.nn.functional.linear, inputs)


@pytest.mark.parametrize(
    ("rows", "as_rows", "cols"),
    [((), (), ()), ((3,), (3, 1), (5,)), ((6,), (2, 3, 1), (5, 1)), ((2, 3, 1), (2, 3, 1), (1, 5))],
)
def test_scales_in_each_of_their_shapes(tensors, rows, as_rows, cols):
    assert_same_gradients(
        lambda x, w, sa, sb: tw.linear(x, w, scale_a=sa, scale_b=sb, alpha=3, activation="silu"),
        lambda x, w, sa, sb: ACTIVATIONS["silu"](3 * x @ w.T * sa.reshape(as_rows) * sb.flatten()),
        [leaf(tensors, *shape) for shape in ((2, 3, 4), (5, 4), rows, cols)],
    )


def test_a_float32_result_and_bias_of_half_operands(tensors):
    assert_same_gradients(
        lambda x, w, bias: tw.linear(x, w, bias, out_dtype="f32"),
        torch.nn.functional.linear,
        [leaf(tensors, 3, 8, dtype="f16"), leaf(tensors, 5, 8, dtype="f16"), leaf(tensors, 5)],
        2**-9,
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_packed_weight_passes_gradients_to_the_input(tensors, activation):
    weight = tw.sparse.prune(tensors.random(19, 70))
    packed = tw.sparse.pack(weight)
    assert_same_gradients(
        lambda x, bias: tw.linear(x, packed, bias, activation=activation, alpha=0.125),
        lambda x, bias: ACTIVATIONS[activation](0.125 * x @ exact(weight).T + bias),
        [leaf(tensors, 2, 3, 70, dtype="f16"), leaf(tensors, 19, dtype="f16")],
        2**-9,
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_second_derivatives(tensors, activation):
    def penalty(layer):
        def function(x, w):
            (slope,) = torch.autograd.grad(layer(x, w).square().sum(), x, create_graph=True)
            return slope

        return function

    assert_same_gradients(
        penalty(lambda x, w: tw.linear(x, w, activation=activation)),
        penalty(lambda x, w: ACTIVATIONS[activation](x @ w.T)),
        [leaf(tensors, 3, 4), leaf(tensors, 5, 4)],
    )


def test_training_gives_the_bits_of_inference(tensors):
    x, weight = leaf(tensors, 3, 40, dtype="bf16"), leaf(tensors, 9, 40, dtype="bf16")
    with torch.no_grad():
        expected = tw.linear(x, weight, activation="gelu")
    assert torch.equal(tw.linear(x, weight, activation="gelu"), expected)


def test_a_frozen_layer_does_not_keep_its_input(tensors):
    x, weight = leaf(tensors, 3, 4), tensors.random(5, 4, dtype="f32")
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.shape), lambda t: t):
        tw.linear(x, weight)
    assert saved == [weight.shape]


def test_a_gradient_has_its_operands_layout(tensors):
    x, weight = leaf(tensors, 3, 4), leaf(tensors, 5, 4)
    turned = weight.T
    (gradient,) = torch.autograd.grad(tw.matmul(x, turned).sum(), turned)
    assert gradient.stride() == turned.stride()


def test_a_change_before_backward_is_noticed(tensors):
    x, weight = leaf(tensors, 3, 4), tensors.random(5, 4, dtype="f32")
    result = tw.linear(x, weight)
    weight.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize(("accumulate", "expected"), [("f32", 128), ("f16", torch.inf)])
def test_a_scope_reaches_a_backward_pass_that_runs_after_it(tensors, accumulate, expected):
    x, weight = leaf(tensors, 1, 8, dtype="f16"), tensors.full((512, 8), 256.0)
    with tw.hints(accumulate=accumulate):
        result = tw.linear(x, weight, alpha=2**-10)
    result.sum().backward()  # The sum along N is 131,072.
    assert x.grad.tolist() == [[expected] * 8]


def test_a_forced_kernel_and_a_promise_stay_with_their_call(tensors):
    x, weight = leaf(tensors, 4, 256, dtype="f16"), leaf(tensors, 512, 256, dtype="f16")
    kernel = tw.explain(4, 512, 256, "f16", device=x.device).kernel
    with Operators() as seen:
        tw.linear(x, weight, kernel=kernel, constant_weight=True).sum().backward()
    assert [(call.kernel, call.constant) for call in seen] == [(kernel, "b")] + [(None, None)] * 2


def test_an_fp8_operand_has_no_gradient_but_a_bias_may(tensors):
    x, weight = tensors.random(3, 16, dtype="e4m3"), tensors.random(5, 16, dtype="e4m3")
    bias = leaf(tensors, 5)
    tw.linear(x, weight, bias).sum().backward()
    assert bias.grad.tolist() == [3] * 5
    with pytest.raises(tw.Error, match="an fp8 operand cannot have a gradient"):
        tw.linear(x.requires_grad_(), weight)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"alpha": torch.ones(())}, tw.Error, "alpha must be a real number"),
        ({"activation": "tanh"}, tw.Error, "activation must be"),
        ({"activation": 3}, tw.Error, "activation must be a string"),
        ({"bias": [1.0] * 5}, tw.Error, "bias must be a PyTorch tensor"),
        ({"bias": torch.ones(6)}, tw.Error, r"bias has shape \(6,\)"),
        ({"constant_weight": "yes"}, tw.Error, "constant_weight must be True or False"),
        ({"out_dtype": torch.int8}, tw.Error, "out_dtype must be"),
        ({"accumulate": "f16"}, tw.Error, "only f16 inputs can accumulate in f16"),
        ({"acumulate": "f16"}, TypeError, "acumulate"),
    ],
)
def test_refusals_are_those_of_a_direct_call(keywords, error, message):
    with pytest.raises(error, match=message):
        tw.linear(torch.ones(3, 4, requires_grad=True), torch.ones(5, 4), **keywords)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_autocast_uses_the_active_type(tensors, dtype, mode):
    x, weight, bias = leaf(tensors, 3, 8), leaf(tensors, 5, 8), leaf(tensors, 5)
    with mode():
        with torch.autocast(tensors.name, dtype):
            result = tw.linear(x, weight, bias)
        assert result.dtype == dtype
        assert torch.equal(result, tw.linear(x.to(dtype), weight.to(dtype), bias))
    if result.requires_grad:
        result.sum().backward()
        assert weight.grad.dtype == torch.float32
        torch.testing.assert_close(weight.grad[0], x.detach().sum(0), atol=0.05, rtol=0)


def test_inference_mode_sees_each_write_to_a_weight_under_autocast(tensors):
    x, weight = tensors.put(torch.ones(1, 4), "f32"), leaf(tensors, 1, 4)
    with torch.inference_mode(), torch.autocast(tensors.name, torch.bfloat16):
        for value in 1, 2:
            weight.data.fill_(value)
            assert tw.linear(x, weight).item() == 4 * value


def test_autocast_casts_a_weight_once_for_as_long_as_pytorch_does(tensors):
    x, weight = leaf(tensors, 3, 8, dtype="bf16"), leaf(tensors, 5, 8)

    def copy_used():
        result = tw.linear(x, weight)
        return result.grad_fn.saved_tensors[1]

    with torch.autocast(tensors.name, torch.bfloat16):
        with torch.no_grad():
            tw.linear(x, weight)
        with torch.autocast(tensors.name, torch.bfloat16):
            first = weakref.ref(copy_used())
        assert copy_used() is first()
        assert first().requires_grad
        with torch.no_grad():
            weight.mul_(2)
        assert torch.equal(copy_used(), weight.bfloat16())
        last = weakref.ref(copy_used())
    assert last() is None
    with torch.autocast(tensors.name, torch.bfloat16, cache_enabled=False):
        assert copy_used() is not copy_used()


@needs_gpu
def test_a_graph_makes_its_own_cast_of_a_weight():
    x, weight = torch.ones(3, 8, device="cuda"), torch.ones(5, 8, device="cuda").requires_grad_()
    with torch.autocast("cuda"), torch.no_grad():
        tw.linear(x, weight)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = tw.linear(x, weight)
    weight.data.mul_(2)
    graph.replay()
    assert result.eq(16).all()


def test_checkpointing_does_not_repeat_a_last_product_that_it_does_not_need(tensors):
    x, weight, finished = leaf(tensors, 3, 8), leaf(tensors, 8, 8), []

    def block(x):
        finished.append(tw.linear(x.exp(), weight))
        return finished[-1]

    checkpoint(block, x, use_reentrant=False).sum().backward()
    assert len(finished) == 1
    torch.testing.assert_close(x.grad, x.exp() * weight.sum(0))


def test_autocast_withdraws_the_promise_about_a_weight_that_it_copies(tensors):
    x = tensors.random(3, 8, dtype="f32")
    with torch.autocast(tensors.name, torch.float16), Operators() as seen:
        for dtype in ("f32", "f16"):
            tw.linear(x, tensors.random(5, 8, dtype=dtype), constant_weight=True)
    assert [call.constant for call in seen] == [None, "b"]


def test_autocast_follows_a_packed_weight_and_leaves_out_and_numpy_alone(tensors):
    x, weight = tensors.random(3, 8, dtype="f32"), tensors.random(5, 8, dtype="f32")
    packed = tw.sparse.pack(tw.sparse.prune(weight).half())
    expected = tw.linear(x, weight)
    with torch.autocast(tensors.name, torch.bfloat16):
        assert torch.equal(tw.linear(x, packed), tw.linear(x.half(), packed))
        assert torch.equal(tw.linear(x, weight, out=torch.empty_like(expected)), expected)
        assert tw.linear(x.cpu().numpy(), weight.cpu().numpy()).dtype == "float32"
