"""Products under forward mode, `torch.func` and PyTorch's other machinery, beside its own."""

import contextlib
import io
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import func, nn
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tilewright as tw
import tilewright.ops
from backends import ACTIVATIONS
from models import Tiny, packed

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def whole(function, backend="aot_eager"):
    return torch.compile(function, fullgraph=True, backend=backend)


def layers(activation):
    """Ours and PyTorch's, with every term."""

    def ours(x, w, bias, c, sa, sb):
        terms = {"c": c, "scale_a": sa, "scale_b": sb, "alpha": 0.5, "beta": -2}
        return tw.linear(x, w, bias, activation=activation, **terms)

    def stock(x, w, bias, c, sa, sb):
        return ACTIVATIONS[activation](0.5 * x @ w.T * sa[:, None] * sb + bias - 2 * c)

    return ours, stock


def terms(tensors):
    shapes = (2, 3, 4), (2, 4), (2,), (3, 1), (3,), (2,)
    return tuple(tensors.random(*shape, dtype="f32") for shape in shapes)


def total(function):
    return lambda *inputs: function(*inputs).square().sum()


def along_itself(function):
    return lambda *inputs: func.jvp(function, inputs, inputs)[1]


def with_duals(function):
    def run(*inputs):
        with forward_ad.dual_level():
            duals = [forward_ad.make_dual(each, each.cos()) for each in inputs]
            return forward_ad.unpack_dual(function(*duals)).tangent

    return run


ALL = tuple(range(6))
TRANSFORMS = {
    "duals": with_duals,
    "jvp": along_itself,
    "jvp of jvp": lambda f: along_itself(along_itself(f)),
    "grad": lambda f: func.grad(total(f), ALL),
    "grad of jvp": lambda f: func.grad(total(along_itself(f)), ALL),
    "jacrev": lambda f: func.jacrev(f, ALL),
    "jacfwd": lambda f: func.jacfwd(f, ALL),
    "hessian": lambda f: func.hessian(total(f), (0, 1, 4)),
    "vjp, later": lambda f: lambda *x: func.vjp(f, *x)[1](f(*x)),
    "functionalize": func.functionalize,
    "linearize": lambda f: lambda *x: func.linearize(f, *x)[1](*x),
    "vectorized": lambda f: lambda *x: torch.autograd.functional.jacobian(f, x, vectorize=True),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("activation", [None, "relu", "gelu_tanh", "silu"])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_each_transform_gives_pytorchs_result(tensors, transform, activation):
    inputs = terms(tensors)
    ours, stock = (transform(each)(*inputs) for each in layers(activation))
    torch.testing.assert_close(ours, stock, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("name", ["duals", "jvp", "grad", "jacrev"])
def test_so_does_each_in_compiled_code(name, backend):
    inputs = tuple(torch.randn(shape) for shape in [(3, 4), (2, 4), 2, (3, 1), 3, 2])
    ours, stock = map(TRANSFORMS[name], layers("gelu"))
    torch.testing.assert_close(whole(ours, backend)(*inputs), stock(*inputs), rtol=1e-4, atol=1e-4)


def accelerated(x, w):
    return func.functional_call(accelerated.layer, {"weight": w}, (x,))


def routed(x, w):
    with tw.route(batch_invariant=True):
        return x @ w.T


ROUTES = {
    "linear": tw.linear,
    "matmul": lambda x, w: tw.matmul(x, w.T),
    "operator": torch.ops.tilewright.linear,
    "accelerate": accelerated,
    "route": routed,
}


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_a_tangent_survives_every_route(tensors, route, is_compiled):
    accelerated.layer = nn.Linear(4, 2, bias=False)
    tw.accelerate(accelerated.layer, batch_invariant=True)
    x, w = torch.ones(3, 4, device=tensors.name), torch.ones(2, 4, device=tensors.name)

    def tangent(x):
        return func.jvp(lambda x: route(x, w), (x,), (x,))[1]

    run = torch.compile(tangent, backend="aot_eager") if is_compiled else tangent
    assert run(x).tolist() == [[4, 4]] * 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("activation", [None, "gelu", "silu"])
def test_gradcheck(tensors, activation):
    """In float32, where central differences of this step are good to about 1e-3."""
    inputs = [each.mul(0.5).requires_grad_() for each in terms(tensors)]
    options = {"eps": 2**-7, "atol": 2e-3, "rtol": 2e-3, "check_batched_grad": True}
    ours = layers(activation)[0]
    assert gradcheck(
        ours, inputs, check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    assert gradgradcheck(ours, inputs, check_fwd_over_rev=True, fast_mode=True, **options)


@settings(max_examples=200)
@given(data=st.data())
def test_vmap_of_any_arguments_is_a_loop(tensors, data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    is_linear, m, n, k = one_of(False, True), one_of(1, 3), one_of(1, 4), 5
    a = one_of((k,), (m, k), (2, m, k))
    b = one_of((k,), (n, k)) if is_linear else one_of((k,), (k, n), (2, 1, k, n))
    function = tw.linear if is_linear else tw.matmul
    result = function(torch.ones(a), torch.ones(b)).shape
    m, n = m if len(a) > 1 else 1, n if len(b) > 1 else 1
    all_rows = result.numel() // n
    shapes = {
        "bias": one_of(None, (), (n,)),
        "c": one_of(None, (), result, result[-1:]),
        "scale_a": one_of(None, (), (m,), (m, 1), (all_rows,), (1, 1, 1, 1, 1)),
        "scale_b": one_of(None, (), (n,), (1, n), (n, 1) if is_linear else (1,)),
    }
    shapes = {"a": a, "b": b} | {name: each for name, each in shapes.items() if each is not None}
    mapped = data.draw(st.integers(1, 2 ** len(shapes) - 1))
    axes = [one_of(0, -1) if mapped >> i & 1 else None for i in range(len(shapes))]
    samples = [
        tensors.random(*([] if axis is None else [3]), *shape, dtype="f32")
        for shape, axis in zip(shapes.values(), axes, strict=True)
    ]

    def product(a, b, *rest):
        keywords = dict(zip(list(shapes)[2:], rest, strict=True))
        return function(a, b, beta=2 * ("c" in keywords), activation="silu", **keywords)

    pairs = list(zip(samples, axes, strict=True))
    expected = [product(*(t if axis is None else t[i] for t, axis in pairs)) for i in range(3)]
    moved = (t if axis is None else t.movedim(0, axis) for t, axis in pairs)
    result = torch.vmap(product, tuple(axes))(*moved)
    torch.testing.assert_close(result, torch.stack(expected), rtol=1e-4, atol=1e-4)


def test_per_sample_gradients(tensors):
    x, weight = tensors.random(6, 4, dtype="f32"), tensors.random(5, 4, dtype="f32")
    ours, stock = (
        torch.vmap(func.grad(total(layer), 1), (0, None))(x, weight)
        for layer in (tw.linear, functional.linear)
    )
    torch.testing.assert_close(ours, stock)


@pytest.mark.parametrize("name", ["duals", "jvp of jvp", "vjp, later", "vmap"])
def test_transforms_of_a_packed_weight(tensors, name):
    weight = tw.sparse.prune(tensors.put(torch.randint(-2, 3, (5, 8))))
    packed_weight, x = tw.sparse.pack(weight), tensors.put(torch.randint(-2, 3, (3, 8)))
    transform = TRANSFORMS.get(name, torch.vmap)
    ours = transform(lambda x: tw.linear(x, packed_weight, activation="relu"))(x)
    torch.testing.assert_close(ours, transform(lambda x: (x @ weight.T).relu())(x))


def test_a_packed_model_as_a_function_of_its_parameters():
    (model, report), tokens = packed(), torch.arange(4)

    def gradient():
        def loss(bias, state):
            return func.functional_call(model, state | {"up.bias": bias}, tokens).float().sum()

        return func.grad(loss)(model.up.bias.detach(), dict(model.named_parameters()))

    ours = gradient()
    report.undo()
    torch.testing.assert_close(ours, gradient(), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    "loss",
    [
        lambda y: torch.sgn(y).sum(),  # Zeros that have no storage.
        lambda y: torch.sgn(torch.cat([y, y])).sum(),
        lambda y: y.sum(),  # Strides of 0.
        lambda y: torch.complex(y, y).conj().imag.sum(),
        lambda y: y.flip(0)[::2].sum(),
    ],
)
@pytest.mark.parametrize("activation", [None, "gelu"])
def test_any_gradient_that_autograd_passes(tensors, loss, activation):
    inputs = [each.requires_grad_() for each in terms(tensors)]
    ours, stock = (torch.autograd.grad(loss(f(*inputs)), inputs) for f in layers(activation))
    torch.testing.assert_close(ours, stock)
    x, weight = inputs[:2]
    ours, stock = (
        torch.autograd.grad(loss(f(x, weight)), x) for f in (tw.linear, functional.linear)
    )
    torch.testing.assert_close(ours, stock)


def test_a_gradient_that_is_undefined(tensors):
    class Blocks(torch.autograd.Function):
        forward = staticmethod(lambda _, y: y.clone())
        backward = staticmethod(lambda *_: None)

    x = tensors.random(3, 4, dtype="f32").requires_grad_()
    (Blocks.apply(tw.linear(x, x)).sum() + x.sum()).backward()
    assert (x.grad == 1).all()


@pytest.mark.parametrize("kind", ["model", "epilogue", "batch", "out"])
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_size_that_depends_on_data(kind):
    model, x = Tiny(), torch.randn(6, 24, requires_grad=True)
    weight, bias = model.up.weight, model.up.bias

    def run(x, mask):
        x = x[mask]
        if kind == "epilogue":
            terms = {"c": x[:, :1], "beta": 1, "scale_a": x[:, 0], "activation": "gelu"}
            return tw.linear(x, weight, bias, **terms)
        if kind == "batch":
            return tw.matmul(x.view(-1, 2, 12), x.view(-1, 12, 2), bias=bias[:2])
        if kind == "out":
            return x + tw.matmul(x.detach(), weight[:24].detach(), out=torch.empty_like(x))
        return model.down(model.up(x))

    masks = [torch.arange(6) < count for count in (4, 1, 0)]

    def results(function):
        inputs = [x, *model.parameters()]
        losses = [function(x, mask).square().sum() for mask in masks]
        return losses, [
            torch.autograd.grad(each, inputs, materialize_grads=True) for each in losses
        ]

    expected = results(run)
    tw.accelerate(model)
    torch.testing.assert_close(results(whole(run)), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(), (256,)])
def test_small_scales_do_not_flush_a_float16_gradient(tensors, shape):
    x, weight = tensors.full((256, 256), 100.0), tensors.full((256, 256), 1000.0)
    scale = tensors.full(shape, 1e-4, "f32")
    tw.linear(
        x.requires_grad_(), weight.requires_grad_(), scale_a=scale, scale_b=scale
    ).sum().backward()
    for gradient, expected in (x.grad, 0.00256), (weight.grad, 0.000256):
        torch.testing.assert_close(gradient, torch.full_like(x, expected), rtol=1e-3, atol=0)


@pytest.mark.parametrize(("seed", "value"), [(2.0**-30, 2.0**15), (2.0**20, 2.0**-12)])
def test_nor_is_a_float32_results_gradient_cut_to_float16s_range(tensors, seed, value):
    x = tensors.full((2, 8), 1.0).requires_grad_()
    (tw.linear(x, tensors.full((4, 8), value), out_dtype="f32") * seed).sum().backward()
    assert (x.grad == 4 * seed * value).all()


def test_an_activation_hides_an_overflow_from_its_gradient_too(tensors):
    x = tensors.full((1, 8), 300.0).requires_grad_()
    tw.linear(x, tensors.full((2, 8), -300.0), activation="gelu").sum().backward()
    assert (x.grad == 0).all()


def checkpointed(is_reentrant, depth=1):
    if depth == 0:
        return lambda function, x: function(x)
    inner = checkpointed(is_reentrant, depth - 1)
    return lambda function, x: checkpoint(inner, function, x, use_reentrant=is_reentrant)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("kind", ["hints", "route", "backward only"])
def test_checkpointing_repeats_a_call_under_its_own_hints(tensors, kind, is_reentrant, depth):
    x, weight = tensors.random(4, 512).requires_grad_(), tensors.random(512, 512) / 16
    layer = functional.linear if kind == "route" else tw.linear

    def block(x):
        hidden = layer(x, weight).square()
        with tw.hints(accumulate="f32"):
            return layer(hidden, weight).square()

    def gradient(wrap):
        x.grad = None
        scopes = [(tw.route if kind == "route" else tw.hints)(accumulate="f16")]
        scopes.insert(kind != "backward only", contextlib.nullcontext())
        with scopes[0]:
            loss = wrap(block, x).float().mean()
        with scopes[1]:
            loss.backward()
        return x.grad

    assert torch.equal(
        gradient(checkpointed(is_reentrant, depth)), gradient(checkpointed(False, 0))
    )


def test_flops_are_those_of_stock_layers():
    def count(model, x):
        with FlopCounterMode(display=False) as counter:
            model(x).sum().backward()
        return counter.get_total_flops()

    model, report = packed()
    model.embed.weight.requires_grad_(True)
    sparse = count(model, torch.arange(5))
    report.undo()
    for each in model.up.weight, model.down.weight:
        each.requires_grad_(False)
    assert sparse == count(model, torch.arange(5))
    batch = torch.ones(2, 3, 4, requires_grad=True)
    assert count(lambda x: tw.matmul(x, x.mT), batch) == count(lambda x: x @ x.mT, batch)


def test_a_counter_that_is_made_before_the_first_call():
    program = """
import torch, tilewright as tw
from torch.utils.flop_counter import FlopCounterMode
with FlopCounterMode(display=False) as counter:
    tw.linear(torch.ones(3, 4), torch.ones(5, 4))
assert counter.get_total_flops() == 120
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)


def to_onnx(model, inputs, exporter):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxscript")
    if exporter == "trace":
        torch.onnx.export(model, inputs, file := io.BytesIO(), dynamo=False)
        return onnx.load_from_string(file.getvalue())
    model = torch.export.export(model, inputs) if exporter == "program" else model
    return torch.onnx.export(model, inputs, verbose=False).model_proto


def run_onnx(proto, inputs):
    from onnx.reference import ReferenceEvaluator

    feed = {each.name: x.numpy() for each, x in zip(proto.graph.input, inputs, strict=True)}
    return torch.from_numpy(ReferenceEvaluator(proto).run(None, feed)[0])


@pytest.mark.parametrize("exporter", ["dynamo", "trace"])
def test_onnx_gets_an_accelerated_models_stock_graph(exporter):
    model, inputs = Tiny().eval(), (torch.arange(4)[None],)
    stock = to_onnx(model, inputs, exporter)
    tw.accelerate(model, batch_invariant=True)
    ours = to_onnx(model, inputs, exporter)
    assert [each.op_type for each in ours.graph.node] == [each.op_type for each in stock.graph.node]
    assert torch.equal(run_onnx(ours, inputs), run_onnx(stock, inputs))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("exporter", ["dynamo", "trace", "program"])
def test_onnx_gets_every_term_of_a_product(exporter):
    ours, stock = layers("silu")

    class Model(nn.Module):
        def forward(self, x, w, bias, c, sa, sb):
            return ours(x, w, bias, c, sa, sb)

    inputs = tuple(torch.randn(shape) for shape in [(2, 3, 4), (2, 4), 2, (3, 1), 3, 2])
    proto = to_onnx(Model().eval(), inputs, exporter)
    torch.testing.assert_close(run_onnx(proto, inputs), stock(*inputs))
