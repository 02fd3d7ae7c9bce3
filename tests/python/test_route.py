"""Unchanged PyTorch code under `tw.route`."""

import threading

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import tilewright as tw

MATRICES = (3, 4), (4, 5)
BATCHES = (2, 3, 4), (2, 4, 5)
CALLS = [
    ("mm", torch.mm, MATRICES),
    ("mm", lambda a, b: a.mm(mat2=b), MATRICES),
    ("bmm", torch.bmm, BATCHES),
    ("bmm", lambda a, b: a.bmm(b), BATCHES),
    ("matmul", lambda a, b: torch.matmul(input=a, other=b), ((2, 1, 3, 4), (6, 4, 5))),
    ("matmul", lambda a, b: a @ b, ((4,), (2, 4, 5))),
    ("matmul", lambda a, b: b.__rmatmul__(a), MATRICES),
    ("matmul", torch.linalg.matmul, MATRICES),
    ("addmm", torch.addmm, ((5,), *MATRICES)),
    ("addmm", lambda c, a, b: c.addmm(a, b, beta=0.5, alpha=-2), ((5,), *MATRICES)),
    ("addmm", lambda c, a, b: torch.addmm(c * torch.nan, a, b, beta=0), ((3, 1), *MATRICES)),
    ("baddbmm", lambda c, a, b: torch.baddbmm(c, a, b, alpha=3), ((2, 1, 5), *BATCHES)),
    ("linear", functional.linear, ((2, 3, 4), (5, 4))),
    ("linear", lambda x, w, b: functional.linear(x, weight=w, bias=b), ((3, 4), (5, 4), (5,))),
    ("linear", functional.linear, ((3, 4), (5, 4), (3, 5))),
    ("linear", functional.linear, ((2, 3, 4), (4,), ())),
]


@pytest.mark.parametrize(("name", "function", "shapes"), CALLS)
def test_each_function_gives_pytorchs_result_and_gradients(tensors, name, function, shapes):
    inputs = [tensors.random(*shape, dtype="f32").requires_grad_() for shape in shapes]
    with tw.route() as report:
        result = function(*inputs)
    expected = function(*inputs)
    assert (report.routed, report.left) == ({name: 1}, {})
    torch.testing.assert_close(result, expected)
    ours, theirs = (torch.autograd.grad(each.sum(), inputs[-2:]) for each in (result, expected))
    torch.testing.assert_close(ours, theirs)


def test_results_written_in_place(tensors):
    a, b, c = (tensors.random(*shape, dtype="f32") for shape in (*MATRICES, (3, 5)))
    product, total, out = a @ b, torch.addmm(c, a, b, beta=2), torch.empty_like(c)
    with tw.route() as report:
        assert torch.mm(a, b, out=out) is out
        assert c.addmm_(a, b, beta=2) is c
    torch.testing.assert_close((out, c), (product, total))
    assert report.routed.total() == 2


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


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda a: a.double() @ a.double(), "an operand is torch.float64"),
        (lambda a: a.long() @ a.long(), "an operand is torch.int64"),
        (lambda a: torch.mm(a.to_sparse(), a), "an operand is sparse or nested"),
        (lambda a: torch.vmap(lambda row: row @ a)(a), "it is under torch.func"),
        (lambda a: torch.einsum("ij,jk", a, a), "it multiplies inside PyTorch"),
        (lambda a: torch.mm(a, a, out=torch.empty(0)), "out has shape (0,)"),
        (lambda a: a.clone().requires_grad_().clone().addmm_(a, a), "c requires a gradient"),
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
        lambda: torch.ones(2, 3) @ "three",
    ],
)
def test_a_mistake_gets_pytorchs_own_error(function):
    with pytest.raises((RuntimeError, TypeError)) as expected:
        function()
    with tw.route(), pytest.raises(expected.type) as raised:
        function()
    assert str(raised.value) == str(expected.value)


def test_a_model_trains_under_autocast(tensors):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 2)).to(tensors.name)
    with tw.route() as report, torch.autocast(tensors.name, torch.bfloat16):
        result = model(tensors.random(3, 8, dtype="f32"))
        result.sum().backward()
    assert result.dtype == torch.bfloat16
    assert model[1].bias.grad.tolist() == [3, 3]
    assert str(report) == "2 products on Tilewright, 0 on PyTorch\n       2  linear"


def test_a_checkpoints_products_are_counted_once(tensors):
    layer, x = torch.nn.Linear(4, 4).to(tensors.name), tensors.random(2, 3, 4, dtype="f32")
    with tw.route() as report:
        checkpoint(layer, x, use_reentrant=False).sum().backward()
    torch.testing.assert_close(layer.weight.grad[0], x.sum((0, 1)))
    assert (report.routed, report.left) == ({"linear": 1}, {})


def test_compiled_code_is_routed(tensors):
    a, b = tensors.full((2, 256), 16.0), tensors.full((256, 3), 16.0)
    compiled = torch.compile(
        lambda: torch.addmm(b[0], a, b, alpha=2**-10), fullgraph=True, backend="aot_eager"
    )
    for accumulate, expected in ("f16", torch.inf), ("f32", 80):
        with tw.route(accumulate=accumulate):
            assert compiled().max().item() == expected


def test_a_bad_hint_routes_nothing():
    with pytest.raises(tw.Error, match="accumulate must be"), tw.route(accumulate="f8"):
        pass
    assert torch._C._len_torch_function_stack() == 0
