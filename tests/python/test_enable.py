"""`tw.enable`, which takes every product of the process."""

import copy
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tilewright as tw
from backends import needs_gpu


@pytest.fixture(autouse=True)
def _disabled_afterwards():
    yield
    tw.disable()


def cancelling(tensors):
    """Each sum is 0, by rows and by columns, but no part of one fits an f16 accumulator."""
    signs = tensors.put(torch.tensor([1.0] * 256 + [-1.0] * 256))
    return tensors.full((16, 512), 256.0), 256 * signs[:, None] * signs


def overflowed(result):
    assert not result.isfinite().any() or not result.any()
    return not result.isfinite().any()


def in_a_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def gradient(function, x, weight):
    x = torch.zeros_like(x, requires_grad=True)
    return torch.autograd.grad(function(x, weight), x, torch.full_like(x, 256))[0]


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.weight = weight
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient @ ctx.weight, None


WAYS = {
    "@": lambda x, w: x @ w,
    "linear": lambda x, w: functional.linear(x[None], w, torch.zeros_like(w[0])),
    "einsum": lambda x, w: torch.einsum("ik,kj->ji", x, w),
    "tensordot": lambda x, w: torch.tensordot(x, w, 1),
    "mv": lambda x, w: w @ x[0],
    "dot": lambda x, w: x[0] @ w[0],
    "addbmm": lambda x, w: torch.addbmm(x * 0, x[None], w[None]),
    "out": lambda x, w: torch.matmul(x, w, out=x.new_empty(0)),
    "in place": lambda x, w: torch.zeros_like(x).addmm_(x, w),
    "thread": lambda x, w: in_a_thread(torch.mm, x, w),
    "inference mode": torch.inference_mode()(functional.linear),
    "vmap": lambda x, w: torch.vmap(lambda row: row @ w)(x),
    "jvp": lambda x, w: torch.func.jvp(lambda x: x @ w, (x * 0,), (x,))[1],
    "backward": lambda x, w: gradient(torch.mm, x, w),
    "custom backward": lambda x, w: gradient(Custom.apply, x, w),
    "checkpoint": lambda x, w: gradient(
        lambda *both: checkpoint(torch.mm, *both, use_reentrant=False), x, w
    ),
    "direct call": tw.matmul,
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_every_way_to_a_product_is_taken_until_disable(tensors, way):
    x, weight = cancelling(tensors)
    tw.enable(accumulate="f16")
    assert overflowed(way(x, weight))
    tw.disable()
    assert way(x / 256, weight / 256).eq(0).all()
    assert not overflowed(tw.matmul(x, weight))


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_route_takes_them_all_but_other_threads(tensors, way):
    x, weight = cancelling(tensors)
    with tw.route(accumulate="f16") as report:
        result = way(x, weight)
    assert bool(report.routed) == (way not in (WAYS["thread"], tw.matmul))
    assert way is WAYS["thread"] or overflowed(result)


def test_scopes_override_the_process_in_backward_passes_too(tensors):
    x, weight = cancelling(tensors)
    leaf = torch.zeros_like(x, requires_grad=True)
    for outer, inner in ("f16", "f32"), ("f32", "f16"):
        tw.enable(accumulate=outer)
        with tw.hints(accumulate=inner):
            assert overflowed(x @ weight) == (inner == "f16")
            assert overflowed(in_a_thread(torch.mm, x, weight)) == (outer == "f16")
            result = leaf @ weight
        assert overflowed(torch.autograd.grad(result, leaf, x)[0]) == (inner == "f16")


def test_its_hints_reach_accelerated_layers(tensors):
    x, weight = cancelling(tensors)
    layer = nn.Linear(512, 512, bias=False)
    layer.weight = nn.Parameter(weight)
    tw.accelerate(layer)
    tw.enable(accumulate="f16")
    assert overflowed(layer(x))
    tw.enable()
    assert not overflowed(layer(x))


def test_when_nothing_wants_them_no_kernel_is_left():
    def registered():
        names = "mm", "addmm.out", "bmm", "mv", "_scaled_dot_product_flash_attention"
        return [torch._C._dispatch_dump(f"aten::{name}") for name in names]

    before, leaf = registered(), torch.ones(2, 2, requires_grad=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tw.enable()
        tw.enable()
        with tw.route(), tw.hints(tf32=True):
            tw.disable()
            result, failing = leaf @ leaf, leaf * 1 @ leaf
    assert registered() == before
    result.sum().backward()
    assert registered() == before
    leaf.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        failing.sum().backward()
    assert registered() == before
    with pytest.raises(tw.Error, match="accumulate must be"):
        tw.enable(accumulate="f8")
    assert registered() == before


def test_switching_while_other_threads_multiply():
    a, is_done = torch.ones(8, 8), threading.Event()

    def multiply():
        while not is_done.is_set():
            assert (a @ a).eq(8).all()

    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(multiply) for _ in range(2)]
        for _ in range(20):
            with tw.route():
                tw.enable()
            a @ a
            tw.disable()
        is_done.set()
    assert [each.result() for each in workers] == [None, None]


@pytest.mark.parametrize("casts", [False, True])
def test_a_model_trains_as_it_does_on_pytorch(tensors, casts):
    stock = nn.TransformerEncoderLayer(16, 2, 32, dropout=0).to(tensors.name)
    model, x = copy.deepcopy(stock), tensors.random(5, 3, 16, dtype="f32")

    def step(model):
        with torch.autocast(tensors.name, torch.float16, enabled=casts):
            (model(x) * x).sum().backward()
        return [each.grad for each in model.parameters()]

    expected = step(stock)
    tw.enable()
    tolerance = 0.1 if casts else 1e-4
    torch.testing.assert_close(step(model), expected, atol=tolerance, rtol=tolerance)


def test_modes_and_the_profiler_see_pytorchs_operators():
    a = torch.ones(3, 3)
    tw.enable()
    with FlopCounterMode(display=False) as counter:
        a @ a
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        a.mm(a)
    assert counter.get_total_flops() == 54
    assert [event.name for event in profile.events()].count("aten::mm") == 1


def test_code_that_inductor_compiles_meanwhile_follows_it(tensors):
    x, weight = cancelling(tensors)
    torch.compiler.reset()
    tw.enable(accumulate="f16")
    compiled = torch.compile(lambda x, w: x @ w, fullgraph=True, dynamic=True)
    assert overflowed(compiled(x, weight))
    tw.enable()
    assert not overflowed(compiled(x, weight))


def test_it_is_silent_and_loads_no_compiler():
    program = """
import sys, threading, torch, tilewright as tw
model = torch.nn.Linear(4, 4)
def step():
    with tw.route(), torch.autocast("cpu"):
        tw.linear(model(torch.ones(2, 4)), model.weight, activation="gelu").sum().backward()
tw.enable()
step()
tw.accelerate(model)
worker = threading.Thread(target=step)
worker.start()
worker.join()
assert not {"torch._dynamo", "torch.distributed.tensor"} & sys.modules.keys()
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")


@needs_gpu
def test_a_graph_captures_a_training_step():
    layer = nn.Linear(256, 256).to("cuda", torch.float16)
    x = torch.randn(16, 256, device="cuda").half()
    tw.enable()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = layer(x)
        (of_weight,) = torch.autograd.grad(result, layer.weight, x)
    x.normal_()
    graph.replay()
    assert torch.equal(result, tw.linear(x, layer.weight, layer.bias))
    assert torch.equal(of_weight, tw.matmul(x.T, x))
