"""Fused layers: several weights, the gate and the norm."""

import math

import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import tilewright as tw
from backends import ACTIVATIONS, assert_product, dtype_of, exact, jit_trace, needs_gpu

EPS = 1e-5
FORMS = ["several", "gated", "norm", "several, norm", "gated, norm"]


def normalised(x, weight, eps=EPS, offset=0):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * (weight + offset)


def fused(form, x, first, second, bias, norm, **options):
    if "norm" in form:
        options["rms_norm"] = norm, EPS
    if "gated" in form:
        return tw.gated_linear(x, first, second, bias=(bias, None), **options)
    if "several" in form:
        return torch.cat(tw.linear(x, (first, second), (bias, None), **options), -1)
    return tw.linear(x, first, bias, **options)


def stock(form, x, first, second, bias, norm):
    x = normalised(x, norm) if "norm" in form else x
    outputs = functional.linear(x, first, bias), functional.linear(x, second)
    if "gated" in form:
        return functional.silu(outputs[0]) * outputs[1]
    return torch.cat(outputs, -1) if "several" in form else outputs[0]


def operands(tensors, m=5, n=24, k=64, dtype="f32"):
    weights = [tensors.put(torch.randn(n, k) / math.sqrt(k), dtype) for _ in range(2)]
    vectors = [tensors.random(size, dtype=dtype) for size in (n, k)]
    return tensors.random(m, k, dtype=dtype), *weights, *vectors


def assert_near(result, expected, dtype):
    """Within a few roundings of the largest element."""
    tolerance = max(2 * torch.finfo(dtype).eps, 2e-5) * expected.abs().max().item()
    torch.testing.assert_close(exact(result), expected.detach(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("m", [0, 1, 16, 37, 200])
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_each_weight_gives_its_own_product(backend, dtype, m):
    x = backend.random(m, 136, dtype=dtype)
    weights = [backend.random(n, 136, dtype=dtype) for n in (72, 0, 17, 17, 40)]
    biases = [backend.random(72, dtype=dtype), None, None, None, backend.random(40, dtype="f32")]
    outputs = tw.linear(x, weights, bias=biases, activation="gelu")
    assert isinstance(outputs, tuple)
    for output, weight, bias in zip(outputs, weights, biases, strict=True):
        assert_product(output, x, weight.T, bias=bias, activation="gelu")


@pytest.mark.parametrize("m", [1, 16, 200])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("place", ["apart", "merged", "reversed"])
def test_a_gate_rounds_its_two_products_and_then_its_result(backend, place, activation, m):
    x = backend.put(torch.randint(-3, 4, (m, 256)) / 8)
    both = backend.put(torch.randint(-30, 31, (3, 48, 256)) / 8)
    gate, up = (both[i] for i in {"apart": (0, 2), "merged": (0, 1), "reversed": (1, 0)}[place])
    result = tw.gated_linear(x, gate, up, activation=activation)
    first, second = ((exact(x) @ exact(each).T).half().double() for each in (gate, up))
    expected = ACTIVATIONS[activation](first) * second
    bound = 2.0**-11 * 1.01 * expected.abs() + 1e-6 * (1 + first.abs()) * (1 + second.abs())
    assert ((exact(result) - expected).abs() <= bound).all()


@pytest.mark.parametrize("m", [1, 3, 16, 40])
@pytest.mark.parametrize(("dtype", "scale"), [("f16", 1e-3), ("f16", 1e4), ("bf16", 1), ("f32", 1)])
def test_a_norm_rounds_once_and_neither_overflows_nor_underflows(backend, dtype, scale, m):
    x = backend.put(torch.randn(m, 264) * scale, dtype)
    weight = backend.put(torch.randn(264) * 30, dtype)
    result = tw.linear(x, backend.put(torch.eye(264), dtype), rms_norm=(weight, EPS, 1))
    expected = normalised(exact(x), exact(weight), offset=1)
    limits = torch.finfo(dtype_of(result))
    bound = (limits.eps / 2 + 1e-6) * (expected.abs() + limits.tiny)
    assert ((exact(result) - expected).abs() <= bound).all()


@pytest.mark.parametrize("m", [1, 16, 150])
@pytest.mark.parametrize("form", FORMS)
def test_packed_weights_give_what_their_dense_forms_do(tensors, form, m):
    x, first, second, bias, norm = operands(tensors, m, 96, 512, "bf16")
    first, second = tw.sparse.prune(first), tw.sparse.prune(second)
    expected = stock(form, *map(exact, (x, first, second, bias, norm)))
    for other in tw.sparse.pack(second), second:
        assert_near(fused(form, x, tw.sparse.pack(first), other, bias, norm), expected, x.dtype)


def test_a_norm_goes_with_every_term_of_a_product(backend):
    x, weight, _, bias, norm = operands(backend, dtype="f16")
    c = backend.random(5, 24)
    result = tw.linear(x, weight, bias, rms_norm=(norm, EPS), alpha=0.5, beta=2, c=c)
    product = normalised(exact(x), exact(norm)) @ exact(weight).T
    assert_near(result, 0.5 * product + 2 * exact(c) + exact(bias), torch.float16)
    assert_near(tw.linear(x, weight[0], rms_norm=(norm, EPS)), product[:, 0], torch.float16)


def test_x_may_have_any_rank_and_strides(backend):
    _, first, second, _, norm = operands(backend)
    for x in backend.random(64, dtype="f32"), backend.random(3, 4, 128, dtype="f32")[:, 1:, ::2]:
        expected = stock("gated, norm", exact(x), exact(first), exact(second), None, exact(norm))
        assert_near(
            tw.gated_linear(x, first, second, rms_norm=(norm, EPS)), expected, torch.float32
        )


def test_out_receives_the_columns_of_each_weight(backend):
    x, first, second, _, _ = operands(backend, dtype="f16")
    out = backend.full((5, 48), math.nan, "f32")
    outputs = tw.linear(x, (first, second), out=out)
    assert_product(out[:, :24], x, first.T)
    assert_product(out[:, 24:], x, second.T)
    assert torch.equal(exact(outputs[1]), exact(out[:, 24:]))


@pytest.mark.parametrize("wants_gradient", [False, True])
@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("K", lambda x, w, v: tw.linear(x, (w, w[:, :8]))),
        ("N = ", lambda x, w, v: tw.gated_linear(x, w, w[:1])),
        ("types do not match", lambda x, w, v: tw.linear(x, (w, w.half()))),
        ("two dimensions", lambda x, w, v: tw.linear(x, (w, v))),
        ("at least one", lambda x, w, v: tw.linear(x, ())),
        ("bias must be a tuple", lambda x, w, v: tw.linear(x, (w, w), bias=v)),
        ("bias must be a tuple", lambda x, w, v: tw.gated_linear(x, w, w, bias=(None,))),
        ("bias has", lambda x, w, v: tw.linear(x, (w, w), bias=(None, v))),
        ("no alpha", lambda x, w, v: tw.linear(x, (w, w), alpha=2)),
        ("rms_norm must be", lambda x, w, v: tw.linear(x, w, rms_norm=v)),
        ("norm's weight has", lambda x, w, v: tw.linear(x, w, rms_norm=(v[:1], EPS))),
        ("norm's eps", lambda x, w, v: tw.linear(x, w, rms_norm=(v, -1))),
        ("norm's eps", lambda x, w, v: tw.linear(x, w, rms_norm=(v, None))),
        ("activation must be", lambda x, w, v: tw.gated_linear(x, w, w, activation="swish")),
        ("one framework", lambda x, w, v: tw.gated_linear(x, w, w.cpu().numpy())),
    ],
)
def test_bad_input_is_refused_by_name(tensors, cause, call, wants_gradient):
    x, weight, _, _, norm = operands(tensors)
    with pytest.raises(tw.Error, match=cause):
        call(x.requires_grad_(wants_gradient), weight, norm)


@pytest.mark.parametrize("invariant", [False, True])
@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_gradients_are_those_of_float64(tensors, form, compiles, invariant):
    given = [each.requires_grad_() for each in operands(tensors)]
    wide = [exact(each).requires_grad_() for each in given]

    def loss(*arrays):
        return fused(form, *arrays, batch_invariant=invariant).sin().sum()

    torch.compiler.reset()
    (torch.compile(loss, backend="aot_eager", fullgraph=True) if compiles else loss)(
        *given
    ).backward()
    stock(form, *wide).sin().sum().backward()
    for ours, theirs in zip(given, wide, strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if theirs.grad is not None:
            assert_near(ours.grad, theirs.grad, torch.float32)


def test_a_gradient_passes_through_packed_weights(tensors):
    x, first, second, bias, norm = operands(tensors, dtype="f16")
    first, second = tw.sparse.prune(first), tw.sparse.prune(second)
    wide = [exact(each).requires_grad_() for each in (x, first, second, bias, norm)]
    packed = tw.sparse.pack(first), tw.sparse.pack(second)
    fused("gated, norm", x.requires_grad_(), *packed, bias, norm).sum().backward()
    stock("gated, norm", *wide).sum().backward()
    assert_near(x.grad, wide[0].grad, torch.float16)


TRANSFORMS = {
    "vmap of x": lambda f, x, *rest: torch.func.vmap(lambda row: f(row, *rest))(x),
    "vmap of a weight": lambda f, x, w, *rest: torch.func.vmap(lambda w: f(x, w, *rest))(
        torch.stack([w, 2 * w])
    ),
    "jvp": lambda f, *arrays: torch.func.jvp(f, arrays, tuple(a.cos() for a in arrays))[1],
    "per-sample gradients": lambda f, x, w, *rest: torch.func.vmap(
        lambda row: torch.func.grad(lambda w: f(row, w, *rest).sin().sum())(w)
    )(x),
    "hessian": lambda f, x, *rest: torch.func.hessian(lambda x: f(x, *rest).sin().sum())(x[0]),
}


@pytest.mark.parametrize("invariant", [False, True])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("form", ["several", "gated, norm"])
def test_transforms_give_what_they_do_for_stock(tensors, form, transform, invariant):
    given = operands(tensors, k=16)
    result = TRANSFORMS[transform](lambda *a: fused(form, *a, batch_invariant=invariant), *given)
    expected = TRANSFORMS[transform](lambda *a: stock(form, *a), *map(exact, given))
    assert_near(result, expected, torch.float32)


def test_a_compiled_jvp_is_not_zero(tensors):
    given = operands(tensors)

    def tangent(*arrays):
        return TRANSFORMS["jvp"](lambda *a: fused("gated, norm", *a), *arrays)

    result = torch.compile(tangent, backend="aot_eager", fullgraph=True)(*given)
    expected = TRANSFORMS["jvp"](lambda *a: stock("gated, norm", *a), *map(exact, given))
    assert_near(result, expected, torch.float32)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_compiled_inference_is_one_operator_for_any_m(tensors, form, is_packed):
    _, first, second, *vectors = operands(tensors, dtype="f16")
    if is_packed:
        first, second = (tw.sparse.pack(tw.sparse.prune(each)) for each in (first, second))
    graphs = []

    def record(graph, _):
        graphs.append([str(node.target) for node in graph.graph.nodes])
        return graph

    torch.compiler.reset()
    compiled = torch.compile(fused, backend=record, fullgraph=True, dynamic=True)
    for m in 3, 20:
        x = tensors.random(m, 64)
        assert torch.equal(*(f(form, x, first, second, *vectors) for f in (compiled, fused)))
    (targets,) = graphs
    assert [each for each in targets if "tilewright" in each] == ["tilewright.fused_linear.default"]


@pytest.mark.parametrize("gated", [False, True])
def test_the_operator_keeps_pytorchs_rules(tensors, gated):
    import tilewright.ops  # noqa: F401

    x, first, second, bias, norm = (each.requires_grad_() for each in operands(tensors))
    arguments = (
        x,
        [first, second],
        [bias, None],
        norm,
        EPS,
        gated,
        "silu",
        False,
        "f32",
        False,
        False,
    )
    torch.library.opcheck(torch.ops.tilewright.fused_linear.default, arguments)


@pytest.mark.parametrize("wants_gradient", [False, True])
@pytest.mark.parametrize("is_packed", [False, True])
def test_autocast_normalises_x_before_it_narrows_it(tensors, is_packed, wants_gradient):
    x, first, second, bias, norm = operands(tensors)
    first, second = tw.sparse.prune(first), tw.sparse.prune(second)
    x = (x * 1e6).requires_grad_(wants_gradient)
    weights = [tw.sparse.pack(each.half()) if is_packed else each for each in (first, second)]
    with torch.autocast(tensors.name, torch.float16):
        result = fused("gated, norm", x, *weights, bias, norm, constant_weight=True)
    assert result.dtype == torch.float16
    expected = stock("gated, norm", *map(exact, (x, first, second, bias, norm)))
    assert_near(result, expected, torch.float16)


@pytest.mark.parametrize("form", FORMS)
def test_batch_invariant_rows_depend_on_neither_m_nor_training(tensors, form):
    x, *rest = operands(tensors, 300, 96, 1024, "bf16")
    with tw.hints(batch_invariant=True):
        whole = fused(form, x, *rest)
        for rows in slice(7, 8), slice(100, 116), slice(200, 300):
            assert torch.equal(fused(form, x[rows], *rest), whole[rows])
        assert torch.equal(fused(form, x.requires_grad_(), *rest), whole)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_records_the_layer(tensors):
    x, *rest = operands(tensors)
    traced = jit_trace(lambda x: fused("gated, norm", x, *rest), x, check_trace=False)
    assert_near(traced(x + 1), stock("gated, norm", *map(exact, (x + 1, *rest))), torch.float32)


def test_flops_are_counted(tensors):
    with FlopCounterMode(display=False) as counter:
        fused("gated, norm", *operands(tensors))
    assert counter.get_total_flops() == 2 * 2 * 5 * 24 * 64


def test_explain_lists_the_steps():
    few = tw.explain(1, (2048, 512, 512), 2048, "bf16", rms_norm=True, constant="b", device="h100")
    assert few.steps == ([few.kernel] if "+norm" in few.kernel else ["rms_norm", few.kernel])
    assert {each.workspace_bytes for each in few.candidates if "+norm" in each.kernel} == {0}
    many = tw.explain(4096, 8192, 2048, "bf16", gated=True, rms_norm=True, device="h100")
    assert (many.steps[0], many.steps[-1]) == ("rms_norm", "gate")
    assert many.workspace_bytes >= 2 * 4096 * (2048 + 2 * 8192)
    assert tw.explain(1, 64, 64, "f32", gated=True, device="cpu").steps[-2:] == ["cpu", "gate"]


@needs_gpu
@pytest.mark.parametrize("m", [1, 16, 300])
def test_a_graph_replays_with_new_values(m):
    x, first, second = (torch.randn(n, 512, device="cuda").half() / 4 for n in (m, 256, 256))
    norm = torch.ones(512, device="cuda").half()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fused("gated, norm", x, first, second, None, norm)
    for each in x, second, norm:
        each.normal_()
    graph.replay()
    assert torch.equal(result, fused("gated, norm", x, first, second, None, norm))


def test_each_output_can_be_changed_in_place_without_disturbing_the_others(tensors):
    x, first, second, bias, _ = operands(tensors)
    q, k, v = tw.linear(x, (first, second, first))
    expected = q.sum(0) + len(x)
    scaled = q * bias.requires_grad_()
    k.mul_(2)
    v += bias
    (scaled.sum() + v.sum()).backward()
    torch.testing.assert_close(bias.grad, expected)


@pytest.mark.parametrize("trains", [False, True])
def test_a_bias_of_one_value_is_not_broadcast(tensors, trains):
    x, first, second, bias, _ = operands(tensors)
    with pytest.raises(tw.Error, match="bias has"):
        tw.linear(x.requires_grad_(trains), (first, second), (bias, bias[:1]))
