"""Unchanged PyTorch code under `tw.route`."""

import asyncio
import contextlib
import threading

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import tilewright as tw
from backends import enabled, needs_gpu
from tilewright.torch._route import present

MATRICES = (3, 4), (4, 5)
BATCHES = (2, 3, 4), (2, 4, 5)
VECTOR = (3, 4), (4,)
CALLS = [
    ("mm", torch.mm, MATRICES),
    ("mm", lambda a, b: a.T.mm(b.T), ((4, 3), (5, 4))),
    ("mm", lambda a, b: torch._neg_view(a) @ b, MATRICES),
    ("mm", torch.mm, ((0, 4), (4, 5))),
    ("mm", torch.mm, ((3, 0), (0, 5))),
    ("mm", functional.linear, ((2, 3, 4), (5, 4))),
    ("bmm", torch.bmm, BATCHES),
    ("bmm", lambda a, b: a.bmm(torch._neg_view(b)), BATCHES),
    ("bmm", torch.bmm, ((0, 3, 4), (0, 4, 5))),
    ("bmm", torch.matmul, ((2, 1, 3, 4), (6, 4, 5))),
    ("bmm", lambda a, b: torch.einsum("bik,bkj->jbi", a, b), BATCHES),
    ("addmm", torch.addmm, ((5,), *MATRICES)),
    ("addmm", torch.addmm, ((1,), *MATRICES)),
    ("addmm", torch.addmm, ((), *MATRICES)),
    ("addmm", torch.addmm, ((5,), (3, 0), (0, 5))),
    ("addmm", lambda c, a, b: c.addmm(a, b, beta=0.5, alpha=-2), ((5,), *MATRICES)),
    ("addmm", lambda c, a, b: torch.addmm(c * torch.nan, a, b, beta=0), ((3, 1), *MATRICES)),
    ("addmm", lambda c, a, b: c.clone().addmm_(a, b, beta=2), ((3, 5), *MATRICES)),
    ("addmm", lambda c, a, b: c.clone().T.addmm_(a, b), ((5, 3), *MATRICES)),
    ("addmm", functional.linear, ((3, 4), (5, 4), (5,))),
    ("addmm", functional.linear, ((3, 4), (5, 4), (3, 5))),
    ("baddbmm", lambda c, a, b: torch.baddbmm(c, a, b, alpha=3), ((2, 1, 5), *BATCHES)),
    ("baddbmm", torch.baddbmm, ((5,), *BATCHES)),
    ("baddbmm", lambda c, a, b: c.clone().baddbmm_(a, b), ((2, 3, 5), *BATCHES)),
    ("addmv", torch.mv, VECTOR),
    ("addmv", lambda c, a, b: torch.addmv(c, a, b, alpha=2), ((3,), *VECTOR)),
]


@pytest.mark.parametrize(("name", "function", "shapes"), CALLS)
def test_each_function_gives_pytorchs_result_and_gradients(tensors, name, function, shapes):
    inputs = [tensors.random(*shape, dtype="f32").requires_grad_() for shape in shapes]
    with tw.route() as report:
        result = function(*inputs)
    expected = function(*inputs)
    assert (report.routed, report.left) == ({name: 1}, {})
    torch.testing.assert_close(result, expected, check_stride=True)
    ours, theirs = (torch.autograd.grad(each.sum(), inputs[-2:]) for each in (result, expected))
    torch.testing.assert_close(ours, theirs)
    assert report.routed.total() == 1
    with enabled():
        assert torch.equal(function(*inputs), result)


@pytest.mark.parametrize("use_gelu", [False, True])
def test_an_activation_is_pytorchs(tensors, use_gelu):
    inputs = [tensors.random(*shape, dtype="f32") for shape in ((32,), (16, 8), (8, 32))]
    with tw.route() as report:
        result = torch._addmm_activation(*inputs, use_gelu=use_gelu)
    assert report.routed == {"addmm_activation": 1}
    expected = torch._addmm_activation(*inputs, use_gelu=use_gelu)
    torch.testing.assert_close(result, expected, atol=5e-5, rtol=1e-5)


@needs_gpu
def test_a_wider_result():
    a, b, c = (torch.randn(8, 8, device="cuda").half() for _ in range(3))
    calls = [
        lambda: torch.mm(a, b, torch.float32),
        lambda: torch.bmm(a[None], b[None], torch.float32, out=c.float()[None]),
        lambda: torch.addmm(c.float(), a, b, torch.float32, beta=2),
        lambda: torch.baddbmm(c.float()[None], a[None], b[None], torch.float32),
    ]
    with tw.route() as report:
        results = [call() for call in calls]
    assert (report.routed.total(), report.left) == (4, {})
    torch.testing.assert_close(results, [call() for call in calls])


def test_a_gradient_of_zeros_that_has_no_memory(tensors):
    a, b = (tensors.random(*shape, dtype="f32").requires_grad_() for shape in MATRICES)
    with tw.route():
        torch.sgn(a @ b).sum().backward()
    assert not a.grad.any()


def test_results_written_in_place(tensors):
    a, b, c = (tensors.random(*shape, dtype="f32") for shape in (*MATRICES, (3, 5)))
    product, total = a @ b, torch.addmm(c, a, b, beta=2)
    outs = [c.new_empty(5, 3).T, c.new_empty(0)]
    version = c._version
    with tw.route() as report:
        assert all(torch.mm(a, b, out=out) is out for out in outs)
        assert c.addmm_(a, b, beta=2) is c
    torch.testing.assert_close([*outs, c], [product, product, total])
    assert (outs[0].stride(), c._version, report.routed.total()) == ((1, 3), version + 1, 3)


def overflowing(tensors):
    """65,536 in all, which only an f32 accumulator holds on the way to a smaller result."""
    a, b = tensors.full((2, 2, 256), 16.0), tensors.full((2, 256, 3), 16.0)
    return torch.baddbmm(a[..., :1], a, b, beta=0, alpha=2**-10).max().item()


def test_the_hints_hold_in_this_thread_and_block_alone(tensors):
    seen = []

    def in_another_thread():
        with tw.route() as own:
            seen.extend([overflowing(tensors), own.routed.total()])
        torch.ones(2, 2, device=tensors.name) @ torch.ones(2, 2, device=tensors.name)

    with tw.route(accumulate="f16") as report:
        seen.append(overflowing(tensors))
        thread = threading.Thread(target=in_another_thread)
        thread.start()
        thread.join()
        with tw.route(accumulate="f32"):
            seen.append(overflowing(tensors))
        torch.mm(tensors.random(2, 2, dtype="bf16"), tensors.random(2, 2, dtype="bf16"))
    torch.ones(2, 2) @ torch.ones(2, 2)
    assert seen == [torch.inf, 64, 1, 64]
    assert report.routed == {"baddbmm": 1, "mm": 1}


def test_tasks_keep_their_own_hints_and_may_end_in_any_order(tensors):
    async def task(**hints):
        with tw.route(**hints):
            await asyncio.sleep(0)
            return overflowing(tensors)

    async def both():
        return await asyncio.gather(task(), task(accumulate="f16"))

    assert asyncio.run(both()) == [64, torch.inf]
    assert present() is None


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda a: a.double() @ a.double(), "an operand is torch.float64"),
        (lambda a: a.long() @ a.long(), "an operand is torch.int64"),
        (lambda a: torch.addmm(a, a.to_sparse(), a), "an operand is sparse or nested"),
        (lambda a: a.cfloat().conj() @ a.cfloat(), "an operand is torch.complex64"),
        (lambda a: a[0] @ a[1], "one sum is a reduction"),
        (lambda a: torch.addmm(a, a * torch.nan, a, alpha=0), "alpha is 0"),
        (lambda a: functional.scaled_dot_product_attention(*[a[None, None]] * 3), "it multiplies"),
        (lambda a: torch.tensor((a.to("meta") @ a.to("meta")).shape), "an operand is on meta"),
    ],
)
def test_what_it_cannot_take_stays_with_pytorch(function, reason):
    a = torch.randn(3, 3)
    with tw.route() as report:
        result = function(a)
    assert torch.equal(result, function(a))
    assert not report.routed
    assert report.left.total() == 1
    assert f"left: {reason}" in str(report)


@pytest.mark.parametrize(
    "function",
    [
        lambda: torch.mm(torch.ones(2, 3, 3), torch.ones(3, 3)),
        lambda: torch.bmm(torch.ones(2, 3, 3), torch.ones(1, 3, 3)),
        lambda: torch.ones(2, 3) @ torch.ones(4, 5),
        lambda: functional.linear(torch.ones(2, 3).half(), torch.ones(4, 3).half(), torch.ones(4)),
        lambda: torch.ones(2, 3) @ torch.ones(3, 5).double(),
        lambda: torch.addmm(torch.ones(1, 2, 2), torch.ones(2, 2), torch.ones(2, 2)),
        lambda: torch.addmm(torch.ones(2), torch.ones(2, 2), torch.ones(2, 2), alpha=1j),
        lambda: torch.ones(2).addmm_(torch.ones(2, 2), torch.ones(2, 2)),
        lambda: torch.mm(*torch.ones(2, 2, 2).half(), out=torch.ones(2, 2)),
        lambda: torch.mm(*torch.ones(2, 2, 2).half(), out=torch.ones(0)),
        lambda: torch.mm(*torch.ones(2, 2, 2).half(), torch.float32),
    ],
)
@pytest.mark.parametrize("stand_in", [tw.route, enabled])
def test_a_mistake_gets_pytorchs_own_error(function, stand_in):
    with pytest.raises(RuntimeError) as expected:
        function()
    with stand_in(), pytest.raises(expected.type) as raised:
        function()
    assert str(raised.value).splitlines()[0] == str(expected.value).splitlines()[0]


@needs_gpu
@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_attention_is_reported_and_unchanged(backend):
    x = torch.randn(1, 2, 128, 64, device="cuda").half().requires_grad_()

    def attend():
        with sdpa_kernel(getattr(SDPBackend, backend)):
            result = functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return result, torch.autograd.grad(result.sum(), x)

    with tw.route() as report:
        results = attend()
    assert report.left == {("scaled_dot_product_attention", "it multiplies inside PyTorch"): 1}
    torch.testing.assert_close(results, attend(), atol=1e-2, rtol=1e-2)


def test_a_model_trains_under_autocast(tensors):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 2)).to(tensors.name)
    with tw.route() as report, torch.autocast(tensors.name, torch.bfloat16):
        result = model(tensors.random(3, 8, dtype="f32"))
        result.sum().backward()
    assert result.dtype == torch.bfloat16
    assert model[1].bias.grad.tolist() == [3, 3]
    lines = "5 products on Tilewright, 0 on PyTorch", "       3  mm", "       2  addmm"
    assert str(report) == "\n".join(lines)


def test_a_checkpoints_repeat_and_gradients_are_counted(tensors):
    layer, x = torch.nn.Linear(4, 4).to(tensors.name), tensors.random(2, 3, 4, dtype="f32")
    with tw.route() as report:
        checkpoint(lambda x: layer(x).exp(), x, use_reentrant=False).sum().backward()
    torch.testing.assert_close(layer.weight.grad, torch.einsum("bin,bik->nk", layer(x).exp(), x))
    assert (report.routed, report.left) == ({"addmm": 2, "mm": 1}, {})


@pytest.mark.parametrize("later", [contextlib.nullcontext, lambda: tw.route(accumulate="f32")])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: torch.addmm(w[0], x, w, alpha=2**-10),
        lambda x, w: w[:4].clone()[:2].addmm_(x, w, alpha=2**-10),
    ],
)
def test_gradients_keep_the_hints_of_a_block_that_has_ended(tensors, function, later):
    x, weight = tensors.full((2, 256), 0.0).requires_grad_(), tensors.full((256, 256), 1024.0)
    with tw.route(accumulate="f16"):
        result = function(x, weight)
    with later():
        result.backward(torch.ones_like(result))
        assert overflowing(tensors) == 64
    assert x.grad.isinf().all()


def test_compiled_code_is_routed(tensors):
    a, b = tensors.full((2, 256), 16.0), tensors.full((256, 3), 16.0)
    compiled = torch.compile(
        lambda: torch.addmm(b[0], a, b, alpha=2**-10), fullgraph=True, backend="aot_eager"
    )
    for accumulate, expected in ("f16", torch.inf), ("f32", 80):
        with tw.route(accumulate=accumulate):
            assert compiled().max().item() == expected


def test_a_report_counts_what_compiled_code_runs_and_not_what_it_traces():
    compiled = torch.compile(torch.nn.Linear(4, 5), dynamic=True, backend="aot_eager")
    with tw.route() as report:
        compiled(torch.ones(3, 4)).sum().backward()
    assert (report.routed, report.left) == ({"addmm": 1, "mm": 1}, {})


def test_compiling_inside_a_block_does_not_harm_compiling_after_it():
    layer = torch.nn.Linear(4, 5)
    torch.ops.aten.addmm.default._dispatch_cache.clear()  # As in a new process.
    for scope in tw.route, contextlib.nullcontext:
        torch.compiler.reset()
        with scope():
            result = torch.compile(layer, backend="aot_eager")(torch.ones(3, 4))
        assert torch.autograd.grad(result.sum(), layer.weight)[0].eq(3).all()


def test_a_block_inside_a_compiled_function():
    def function(x):
        with tw.route() as report:
            return (x @ x).sin(), report

    assert torch.compile(function, backend="aot_eager")(torch.ones(3, 3))[1].routed == {"mm": 1}


@pytest.mark.skipif(not hasattr(torch.Tensor, "has_names"), reason="needs named tensors")
@pytest.mark.filterwarnings("ignore:Named tensors")
def test_names_are_not_dropped_in_silence():
    with tw.route(), pytest.raises(RuntimeError, match="Named tensors"):
        torch.ones(2, 2).mm(torch.ones(2, 2, names=("k", "n")))


def test_a_bad_hint_routes_nothing():
    with pytest.raises(tw.Error, match="accumulate must be"), tw.route(accumulate="f8"):
        pass
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::mm", "BackendSelect")
