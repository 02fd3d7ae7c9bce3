"""`accelerate`, `enable` and `route` follow PyTorch's switches, and drop no hint in silence."""

import contextlib

import pytest
import torch
from torch import nn
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.testing._internal.two_tensor import TwoTensor

import tilewright as tw
from backends import Operators, enabled, needs_gpu

SWITCHES = [
    lambda: torch.set_float32_matmul_precision("high"),
    lambda: torch.set_float32_matmul_precision("medium"),
    lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
    lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
]


@pytest.fixture(autouse=True)
def _default_switches():
    yield
    torch.set_float32_matmul_precision("highest")


@contextlib.contextmanager
def accelerated(layer, **hints):
    tw.accelerate(layer, **hints)
    yield


def routed(layer, **hints):
    return tw.route(**hints)


def enabled_for(layer, **hints):
    return enabled(**hints)


stand_ins = pytest.mark.parametrize("stand_in", [accelerated, routed, enabled_for])


@pytest.mark.parametrize("switch", SWITCHES)
def test_tf32_follows_pytorch_unless_it_is_given(switch):
    layer, x = nn.Linear(4, 5), torch.ones(3, 4)

    def tf32(scope=contextlib.nullcontext, **hints):
        with Operators() as seen:
            with accelerated(layer, **hints), scope():
                result = layer(x)
            result.sum().backward()
        (permission,) = {call.tf32 for call in seen}
        return permission

    assert (tf32(), tf32(tf32=True)) == (False, True)
    switch()
    assert (tf32(), tf32(tf32=False), tf32(lambda: tw.hints(tf32=False))) == (True, False, False)
    with Operators() as seen:
        tw.linear(x, layer.weight)
    assert not seen[0].tf32


@needs_gpu
@stand_ins
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_switch_that_is_thrown_later_changes_the_kernel(stand_in, is_compiled):
    torch.compiler.reset()
    layer, x = nn.Linear(1024, 1024).cuda(), torch.randn(1024, 1024, device="cuda")
    run = torch.compile(lambda x: layer(x), backend="aot_eager") if is_compiled else layer  # noqa: PLW0108
    for precision in "highest", "high", "highest":
        torch.set_float32_matmul_precision(precision)
        expected = tw.linear(x, layer.weight, layer.bias, tf32=precision == "high")
        of_weight = tw.matmul(x.T, x, tf32=precision == "high")
        with stand_in(layer):
            result = run(x)
            assert torch.equal(result, expected)
            assert torch.equal(torch.autograd.grad(result, layer.weight, x)[0], of_weight)


@needs_gpu
@stand_ins
def test_a_hint_overrides_the_switch(stand_in):
    layer, x = nn.Linear(1024, 1024).cuda(), torch.randn(1024, 1024, device="cuda")
    for tf32, precision in (False, "high"), (True, "highest"):
        torch.set_float32_matmul_precision(precision)
        expected = tw.linear(x, layer.weight, layer.bias, tf32=tf32)
        with stand_in(layer, tf32=tf32):
            assert torch.equal(layer(x), expected)


def test_the_report_names_the_kernel_that_the_switches_allow():
    torch.set_float32_matmul_precision("high")
    report = tw.accelerate(nn.Linear(1024, 1024), tokens=4096, device="h100")
    assert (
        report.layers[0].kernel
        == tw.explain(4096, 1024, 1024, "f32", device="h100", tf32=True).kernel
    )


class Tagged(torch.Tensor):
    pass


class Opinionated(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return super().__torch_function__(func, types, args, kwargs)


@stand_ins
@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
@pytest.mark.parametrize(
    "run",
    [
        lambda layer, x: layer(AsyncCollectiveTensor(x)),
        lambda layer, x: layer(TwoTensor(x, x.clone())).b,
        lambda layer, x: layer(x.as_subclass(Tagged)),
        lambda layer, x: torch.vmap(layer)(x),
        lambda layer, x: torch.func.jvp(layer, (x,), (x,))[0],
    ],
)
def test_batch_invariance_holds_for_whatever_can_be_run(tensors, stand_in, mode, run):
    layer, x = nn.Linear(2048, 512).to(tensors.name), tensors.random(33, 2048, dtype="f32")
    expected = tw.linear(x, layer.weight, layer.bias, batch_invariant=True)
    with stand_in(layer, batch_invariant=True), mode():
        results = [run(layer, x[:rows]) for rows in (1, 33)]
    assert all(torch.equal(each, expected[: len(each)]) for each in results)


@pytest.mark.parametrize("hints", [{"batch_invariant": True}, {"accumulate": "f16"}])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.as_subclass(Opinionated), "is a Opinionated"),
        (lambda x: torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged), "[nN]ested"),
    ],
)
def test_a_layer_refuses_under_a_demand_what_only_pytorch_can_run(hints, change, cause):
    layer, x = nn.Linear(4, 5).half(), change(torch.ones(3, 4).half())
    with routed(layer, **hints) as report:  # It lies below both.
        assert type(layer(x)) is type(x)
    assert report.routed.total() == 1
    with accelerated(layer):
        assert type(layer(x)) is type(x)
    message = f"{next(iter(hints))}=.* cannot be obeyed.*{cause}"
    with accelerated(layer, **hints), pytest.raises(tw.Error, match=message):
        layer(x)


@pytest.mark.parametrize("stand_in", [tw.route, enabled])
def test_so_do_the_others(stand_in):
    a = torch.ones(3, 3)
    with stand_in(batch_invariant=True), pytest.raises(tw.Error, match=r"obeyed.*is sparse"):
        a.to_sparse() @ a


def test_a_scopes_demand_reaches_a_layer_and_a_routes_spares_other_types():
    layer, x = nn.Linear(4, 5), torch.ones(3, 4).double()
    tw.accelerate(layer)
    with tw.hints(batch_invariant=True), pytest.raises(tw.Error, match=r"is torch.float64"):
        layer.double()(x)
    with tw.route(batch_invariant=True) as report:
        x @ x.T
    assert report.left == {("mm", "an operand is torch.float64"): 1}


def test_accelerate_says_where_a_demand_does_not_reach():
    with pytest.warns(UserWarning, match="batch_invariant=True does not hold .* out_proj"):
        tw.accelerate(nn.MultiheadAttention(4, 1), batch_invariant=True)


def test_fx_traces_an_accelerated_model():
    model, x = nn.Sequential(nn.Linear(4, 5)), torch.ones(3, 4)
    expected = model(x)
    tw.accelerate(model)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), expected)
