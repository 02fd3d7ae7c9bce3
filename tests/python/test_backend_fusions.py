"""What the compile back end fuses, and what it must not."""

import math

import pytest
import torch
from torch.nn import functional
from torch.nn.functional import linear, silu

import tilewright as tw
from backends import ACTIVATIONS
from compiling import assert_close, compiled, matches

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def x(tensors):
    return tensors.random(2, 3, 16)


@pytest.fixture
def w(tensors):
    """Square weights, each with its own memory."""
    return [tensors.random(16, 16) / 4 for _ in range(6)]


@pytest.fixture
def v(tensors):
    return [tensors.random(16) for _ in range(3)]


def inverse_rms(x):
    return torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 0.25)


def llama_norm(x, weight):
    return weight * (x.float() * inverse_rms(x)).to(x.dtype)


def each_of(*functions):
    """One graph is compiled much sooner than several. Inputs differ, so nothing is shared."""
    return lambda xs, *rest: [each(x, *rest) for each, x in zip(functions, xs, strict=True)]


def matches_of_each(functions, x, *rest):
    return matches(each_of(*functions), [x.clone() for _ in functions], *rest)


def test_activations_in_every_spelling(x, w, v):
    root = math.sqrt(2 / math.pi)
    spellings = [
        *filter(None, (ACTIVATIONS[name] for name in ("relu", "gelu", "gelu_tanh", "silu"))),
        lambda y: torch.sigmoid(y) * y,
        lambda y: y * 0.5 * (1.0 + torch.erf(y / math.sqrt(2.0))),
        lambda y: 0.5 * y * (1.0 + torch.tanh(root * (y + 0.044715 * torch.pow(y, 3.0)))),
        lambda y: 0.5 * y * (1.0 + torch.tanh(y * 0.7978845608 * (1.0 + 0.044715 * y * y))),
    ]
    layers = [lambda x, w, b, f=f: f(x @ w + b) for f in spellings]
    assert matches_of_each(layers, x, w[0], v[0]) == {"product": 8, "bias": 8, "activation": 8}


def test_functions_that_are_nearly_activations_are_left(x, w):
    others = [
        lambda y: y * torch.sigmoid(1.702 * y),
        lambda y: y * torch.sigmoid(1.0001 * y),
        lambda y: y * torch.sigmoid(y.clamp(max=6e4)),
        lambda y: y * torch.sigmoid(y.flip(-1)),
        lambda y: y * torch.sigmoid(y.to(torch.int32)).half(),
        lambda y: silu(y.float()),
        lambda y: (silu(y), y),
        functional.mish,
    ]
    layers = [lambda x, w, f=f: f(x @ w) for f in others]
    assert matches_of_each(layers, x, w[0]) == {"product": 8}


def test_residuals_and_an_adapter(x, w, v):
    layers = [
        lambda x, w, b: x + linear(x, w[0], b),
        lambda x, w, b: (linear(x, w[0]) + x).relu(),
        lambda x, w, b: linear(x, w[0]) + linear(linear(x, w[1]), w[2]) * 0.5,
    ]
    assert matches_of_each(layers, x, w, v[0]) == {
        "product": 5, "residual": 3, "activation": 1, "scale": 1, "several_weights": 1,
    }  # fmt: skip


def test_sums_that_are_no_residuals(x, w):
    layers = [
        lambda x, w: (y := x @ w) + y,
        lambda x, w: ((y := x @ w) + x, y),
        lambda x, w: x @ w + x.float(),
        lambda x, w: x @ w + x[:1],
        lambda x, w: x[:1] @ w + x,
        lambda x, w: x @ w + x.sin(),
        lambda x, w: torch.add(x @ w, x, alpha=2),
        lambda x, w: (x @ w).view(2, 6, 8) + x.view(2, 6, 8),
    ]
    assert matches_of_each(layers, x, w[0]) == {"product": 8}


def test_gates(x, w, tensors):
    def halves(x, w, merged, bias):
        gate, up = linear(x, merged, bias).chunk(2, -1)
        return up * silu(gate)

    def gate_last(x, w, merged, bias):
        both = linear(x, merged)
        return functional.gelu(both[..., 16:]) * both[..., :16]

    layers = [
        lambda x, w, *_: silu(linear(x, w[0])) * linear(x, w[1]),
        lambda x, w, *_: (x @ w[0]) * functional.gelu(x @ w[1], approximate="tanh"),
        lambda x, w, *_: (silu(linear(x, w[0]).float()) * linear(x, w[1]).float()).half(),
        halves,
        gate_last,
    ]
    merged, bias = tensors.random(32, 16) / 4, tensors.random(32)
    assert matches_of_each(layers, x, w, merged, bias) == {"product": 8, "gate": 5}


def test_products_that_are_no_gates(x, w):
    def needed_too(x, w):
        up = x @ w[1]
        return silu(x @ w[0]) * up, up

    layers = [
        needed_too,
        lambda x, w: silu(x @ w[0]) * (x.flip(0) @ w[1]),
        lambda x, w: silu((y := x @ w[0])[..., ::2]) * y[..., 1::2],
        lambda x, w: silu((y := x @ w[0])[:1]) * y[1:],
        lambda x, w: silu(x @ w[0]) * (x @ w[1][:, :1]),
    ]
    assert "gate" not in matches_of_each(layers, x, w)


def test_several_weights(x, w, v):
    def project(x, w, v):
        return [linear(x, w[0], v[0]).sin(), linear(x, w[1][:8]).cos(), (x @ w[2] + v[1]).sin()]

    assert matches(project, x, w, v) == {"product": 3, "bias": 1, "several_weights": 1}


@torch.no_grad()
def test_an_input_that_each_layer_copies_is_shared(x, w, v):
    w = [torch.nn.Parameter(each) for each in w]  # For other weights PyTorch makes a batch.
    assert matches(block, x.transpose(0, 1), w, v) == {
        "product": 6,
        "several_weights": 1,
        "gate": 1,
    }


def test_more_weights_than_one_launch_takes(x, w):
    found = matches(lambda x, w: [linear(x, each).sin() for each in w], x, w)
    assert found == {"product": 6, "several_weights": 2}


def test_results_stay_separate_and_contiguous(x, w):
    def project(x, w):
        return linear(x, w[0]), linear(x, w[1]).view(2, 3, 2, 8).transpose(1, 2)

    assert matches(project, x, w) == {"product": 2}


def test_weights_that_cannot_share_a_launch(x, w):
    layers = [
        lambda x, w: linear(x, linear(x, w[0]).sin().view(-1, 16).repeat(4, 1)).sin(),
        lambda x, w: [linear(x, w[0][:3]).sin(), linear(x, w[1]).sin()],
        lambda x, w: [linear(x, each).as_strided((4,), (17,)).sin() for each in w[:2]],
    ]
    assert matches_of_each(layers, x, w) == {"product": 6}


def test_norms(x, w, v):
    norms = [
        llama_norm,
        lambda x, g: g * (x * inverse_rms(x)).to(g.dtype),  # T5's.
        lambda x, g: (x.float() * inverse_rms(x) * (1.0 + g.float())).type_as(x),  # Gemma's.
        lambda x, g: functional.rms_norm(x, (16,), g, 0.25),
        lambda x, g: functional.rms_norm(x, (16,), g),
        lambda x, g: x * g * torch.rsqrt((x * x).mean(2, keepdim=True) + 0.25),
    ]
    layers = [lambda x, w, g, f=f: linear(f(x, g), w) for f in norms]
    assert matches_of_each(layers, x, w[0], v[0]) == {"product": 6, "rms_norm": 6}


def test_norms_that_are_left(x, w, v):
    def over(x, g, *axes):
        return g * x * torch.rsqrt(x.pow(2).mean(axes, keepdim=True) + 0.25)

    layers = [
        lambda x, w, g: (linear(n := llama_norm(x, g), w), n),
        lambda x, w, g: linear(llama_norm(x.sin(), g), w),
        lambda x, w, g: linear(llama_norm(x, g[:1]), w),
        lambda x, w, g: linear(llama_norm(x, 2 * g), w),
        lambda x, w, g: linear(g * (x.flip(0) * inverse_rms(x)).half(), w),
        lambda x, w, g: linear(over(x, g, 1), w),
        lambda x, w, g: linear(over(x, g, 1, 2), w),
        lambda x, w, g: linear(functional.layer_norm(x, (16,), g), w),
    ]
    assert matches_of_each(layers, x, w[0], v[0]) == {"product": 8}


def block(x, w, g, linear=linear):
    normed = llama_norm(x, g[0])
    x = x + linear(linear(normed, w[0]).sin() * linear(normed, w[1]).cos(), w[2])
    normed = llama_norm(x, g[1])
    return x + linear(silu(linear(normed, w[3])) * linear(normed, w[4]), w[5])


IN_BLOCK = {"product": 6, "gate": 1, "several_weights": 1, "residual": 2, "rms_norm": 2}


def test_fused_layers_among_inductors_own_kernels(x, w, v):
    assert matches(block, x, w, v, options={"fallback_by_default": False}) == IN_BLOCK


def test_packed_weights_are_fused_too(x, w, v):
    packed = [tw.sparse.pack(tw.sparse.prune(each)) for each in w]
    found = matches(lambda x, v: block(x, packed, v, tw.linear), x, v)
    assert found | {"product": 6} == IN_BLOCK


def test_one_graph_serves_every_size(tensors, w, v):
    w = [torch.nn.Parameter(each, requires_grad=False) for each in w]  # Their sizes are fixed.
    run = compiled(block, tensors.name, dynamic=True)
    with tw.compiler.report() as report:
        for shape in (2, 3), (5, 7), (3, 300):
            x = tensors.random(*shape, 16)
            assert_close(run(x, w, v), block(x, w, v))
    assert report.matched == IN_BLOCK | {"constant": 3}


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_rows_that_depend_on_data(x, w, v):
    def chosen(x, w, v):
        return block(x[x[:, 0, 0] > -9], w, v)

    assert matches(chosen, x, w, v) == IN_BLOCK


def test_what_the_backward_pass_needs_is_not_fused_away(x, w, v):
    leaves = [each.requires_grad_() for each in (x, *w, *v[:2])]
    with tw.compiler.report() as report:
        result = compiled(block, x.device.type)(x, w, v)
    assert report.matched["product"] == 6
    assert not {"gate", "rms_norm", "several_weights"} & set(report.matched)
    gradients = (torch.autograd.grad(each.sum(), leaves) for each in (result, block(x, w, v)))
    assert_close(*gradients)
    assert report.matched["product"] == 18


def test_eagers_rounding_is_kept_if_it_is_asked_for(x, w, v):
    assert matches(block, x, w, v, options={"emulate_precision_casts": True}) == {"product": 6}


def test_tilewrights_own_calls_are_fused_too(x, w, v):
    def layers(x, w, g):
        normed = llama_norm(x, g[0])
        inner = silu(tw.linear(normed, w[0])) * tw.matmul(normed, w[1])
        return x + tw.linear(inner, w[2], activation="relu"), x + tw.linear(x, w[3], alpha=0.5)

    assert matches(layers, x, w, v) == {"gate": 1, "rms_norm": 1, "residual": 1}


def test_a_weight_is_constant_only_after_a_kernel_that_waits_for_all(x, w):
    def written(x, w):
        y = linear(x + 1, w[0])
        w[0].mul_(-1)
        return y

    def constants(function, **options):
        with tw.compiler.report() as report:
            compiled(function, x.device.type, options)(x, w)
        return report.matched["constant"]

    assert constants(lambda x, w: linear(linear(x + 1, w[0]), w[1])) == 2
    assert constants(lambda x, w: linear(linear(x, w[0]), w[1])) == 0
    assert constants(lambda x, w: linear(x + 1, w[0] + 1)) == 0
    assert constants(lambda x, w: linear(x + 1, x[0] @ w[0])) == 0
    assert constants(written) == 0
