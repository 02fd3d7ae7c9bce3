"""`torch.compile(backend="tilewright")`: its products, hints, modes and caches."""

import threading
from importlib import metadata

import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor import config, list_mode_options
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.utils import fresh_cache, run_and_get_code
from torch.nn.functional import linear, silu
from torch.utils.checkpoint import checkpoint

import tilewright as tw
from backends import assert_product, needs_gpu
from compiling import assert_close, compiled, matches

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    with config.patch({"cpp.vec_isa_ok": False}):  # Spares trial builds.
        yield


@pytest.fixture
def overflows(tensors):
    """Operands whose product is 0, unless it is accumulated in f16."""
    b = tensors.full((1024, 3), 16.0)
    b[512:] = -16
    return tensors.full((2, 1024), 16.0), b


def is_in_f16(result):
    return not result.isfinite().all().item()


def product(a, b):
    return a @ b


def test_the_entry_point_is_shipped():
    (point,) = metadata.entry_points(group="torch_dynamo_backends", name="tilewright")
    assert point.load() is tw.compiler.backend


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_every_product(tensors, dtype):
    def products(a, b, c, nan):
        return (
            a[0] @ b[0],
            torch.einsum("bik,bkj->bij", a, b),
            torch.addmm(c[0, 0], a[1], b[1]),
            torch.addmm(c[0, :, :1], a[0], b[1], beta=2, alpha=-3),
            torch.addmm(nan, a[1], b[0], beta=0),
            torch.baddbmm(c, a, b, beta=0.5),
            a[0, :0] @ b[0],
        )

    a, b, c = (tensors.random(2, *shape, dtype=dtype) for shape in ((3, 5), (5, 7), (3, 7)))
    assert matches(products, a, b, c, c[0] * torch.nan) == {"product": 7}


def test_other_products_stay_with_inductor(tensors):
    def products(a, b):
        return a.double() @ b.double(), torch.addmm(a, a, b, alpha=0)

    a = tensors.random(4, 4, dtype="f32")
    with tw.compiler.report() as report:
        assert_close(compiled(products, tensors.name)(a, a.T), products(a, a.T))
    assert report.left == {"an operand is torch.float64": 1, "alpha is 0": 1}
    assert str(report).startswith("Matched: nothing.\n  1 left: an operand is torch.float64")


def test_a_demand_is_never_dropped(tensors):
    a = tensors.random(4, 4).double()
    with tw.hints(batch_invariant=True), pytest.raises(RuntimeError, match="cannot be obeyed"):
        compiled(product, tensors.name)(a, a)


def test_code_follows_the_scope_of_each_call(tensors, overflows):
    run = compiled(product, tensors.name)
    seen = [is_in_f16(run(*overflows))]
    with tw.hints(accumulate="f16"):
        seen.append(is_in_f16(run(*overflows)))
        thread = threading.Thread(target=lambda: seen.append(is_in_f16(run(*overflows))))
        thread.start()
        thread.join()
    assert [*seen, is_in_f16(run(*overflows))] == [False, True, False, False]


def test_code_follows_the_hints_of_enable(tensors, overflows):
    run = compiled(product, tensors.name)
    tw.enable(accumulate="f16")
    try:
        assert is_in_f16(run(*overflows))
    finally:
        tw.disable()
    assert not is_in_f16(run(*overflows))


@pytest.mark.parametrize("is_inside", [False, True])
def test_the_backward_pass_keeps_the_forward_scope(tensors, overflows, is_inside):
    def scoped(x, weight):
        with tw.hints(accumulate="f16"):
            return linear(x, weight)

    gradient, weight = overflows[0], overflows[1].T.T
    x = tensors.random(2, 3).requires_grad_()
    with tw.hints(**({} if is_inside else {"accumulate": "f16"})):
        result = compiled(scoped if is_inside else lambda x, w: x @ w.T, tensors.name)(x, weight)
    assert is_in_f16(*torch.autograd.grad(result, x, gradient))


def test_scopes_inside_the_code_are_in_the_caches_key(tensors, overflows):
    def products(a, b, outer, inner):
        with tw.hints(accumulate=outer):
            with tw.hints(accumulate=inner):
                first = a @ b
            with tw.hints(batch_invariant=True):
                return first, a @ b

    for hints in ("f16", "f32"), ("f32", "f16"):
        results = compiled(products, tensors.name)(*overflows, *hints)
        assert [is_in_f16(each) for each in results] == [each == "f16" for each in hints[::-1]]


def test_pytorchs_tf32_switch_is_followed_unless_there_is_a_hint(tensors):
    def uses_tf32(**hints):
        torch.compiler.reset()
        with tw.hints(**hints):
            _, (code,) = run_and_get_code(compiled(product, tensors.name), a, a)
        return "tf32=True" in code

    a = tensors.random(8, 8, dtype="f32")
    assert (uses_tf32(), uses_tf32(tf32=True)) == (False, True)
    torch.set_float32_matmul_precision("high")
    try:
        assert (uses_tf32(), uses_tf32(tf32=False)) == (True, False)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("is_inside", [False, True])
def test_inductors_patterns_do_not_lose_a_hint(tensors, is_inside):
    def attend(q, k, v):
        with tw.hints(**(demand if is_inside else {})):
            return (q @ k.transpose(-2, -1)).div(4.0).softmax(-1) @ v

    demand, inputs = {"batch_invariant": True}, [tensors.random(1, 1, 8, 16) for _ in range(3)]
    with tw.hints(**({} if is_inside else demand)):
        _, (code,) = run_and_get_code(compiled(attend, tensors.name), *inputs)
    assert code.count("batch_invariant=True") == 2


def test_rows_are_batch_invariant(tensors):
    x, weight = tensors.random(200, 2048), tensors.random(64, 2048)
    run = compiled(lambda x, weight: silu(linear(x, weight)), tensors.name)
    with tw.hints(batch_invariant=True):
        assert torch.equal(run(x[:1], weight), run(x, weight)[:1])


@pytest.mark.parametrize("mode", list_mode_options())
def test_every_mode_takes_a_product_with_one_row(tensors, mode):
    def both(a, b, c, d):
        return a @ b + c @ d if mode != "lite" else a @ b

    a, b = tensors.random(1, 64), tensors.random(64, 32)
    run = torch.compile(both, backend="tilewright", mode=mode)
    with tw.compiler.report() as report:
        for _ in range(3):  # A graph's warm-up, capture and replay.
            assert_close(run(a.normal_(), b, -a, 2 * b), both(a, b, -a, 2 * b))
    assert report.matched["product"] == (1 if mode == "lite" else 2)


def test_the_lite_mode_trains(tensors):
    a, b = tensors.random(3, 8).requires_grad_(), tensors.random(8, 4).requires_grad_()
    with tw.compiler.report() as report:
        results = torch.compile(product, backend="tilewright", mode="lite")(a, b), a @ b
    assert_close(*(torch.autograd.grad(each, (a, b), each) for each in results))
    assert report.matched["product"] == 3


def test_products_in_branches_and_checkpoints(tensors):
    def branches(a, b):
        return torch.cond(a.sum() > 0, product, lambda a, b: silu(a @ b), (a, b))

    def recomputed(a, b):
        with tw.hints(batch_invariant=True):
            return checkpoint(lambda a: (a @ b).sin(), a, use_reentrant=False)

    a, b = tensors.random(3, 8), tensors.random(8, 4)
    assert matches(branches, a, b) == {"product": 2, "activation": 1}

    def gradient(run):
        return torch.autograd.grad(run(a.requires_grad_(), b).sum(), a)

    found, codes = run_and_get_code(gradient, compiled(recomputed, tensors.name))
    assert_close(found, gradient(recomputed))
    assert "".join(codes).count("batch_invariant=True") == 3


def test_inductor_pads_only_for_an_unaligned_weight_or_if_it_is_told_to():
    def pads(rows, **options):
        seen, layer = [], torch.nn.Linear(8, rows)
        options["post_grad_custom_pre_pass"] = lambda _: seen.append(config.shape_padding)
        compiled(lambda x: layer(x), options=options)(torch.ones(3, 8))  # noqa: PLW0108
        return seen

    assert (pads(16), pads(17), pads(16, shape_padding=True)) == ([False], [True], [True])


def test_an_unknown_option_is_refused():
    with pytest.raises(RuntimeError, match="Unexpected optimization option speed"):
        compiled(product, options={"speed": 11})(torch.ones(2, 2), torch.ones(2, 2))


def test_inductors_caches_serve_the_same_hints_alone(tensors, overflows):
    def run(**hints):
        torch.compiler.reset()
        counters.clear()
        with tw.hints(**hints):
            result = compiled(product, tensors.name)(*overflows)
        return is_in_f16(result), counters["inductor"]["fxgraph_cache_hit"]

    with fresh_cache():
        assert [run(), run(), run(accumulate="f16")] == [(False, 0), (False, 1), (True, 0)]
        with tw.compiler.report() as report:
            assert run() == (False, 0)
    assert report.matched == {"product": 1}


def test_the_users_own_pass_runs_first_and_is_in_the_caches_key():
    class Scale(CustomGraphPass):
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, graph):
            (node,) = graph.find_nodes(op="call_function", target=torch.ops.aten.addmm.default)
            with graph.inserting_before(node):
                scaled = graph.call_function(torch.ops.aten.mul.Tensor, (node.args[1], self.factor))
            node.update_arg(1, scaled)

        def uuid(self):
            return self.factor

    a = torch.randn(4, 4)
    for factor, earlier in (2, Scale(2)), (3, Scale(3)), (4, Scale(4).__call__):
        options = {"post_grad_custom_pre_pass": earlier}
        result = compiled(lambda a: torch.addmm(a, a, a), options=options)(a)
        assert_product(result, a, a, c=a, beta=1, alpha=factor)


def test_a_write_between_two_products_is_seen(tensors):
    def update(x, weights):
        before = linear(x, weights[0]).sin()
        x.neg_()
        weights[0].neg_()
        return before + linear(x, weights[1]).sin() + linear(x, weights[0])

    x, weights = tensors.random(3, 8), [tensors.random(8, 8) / 4 for _ in range(2)]
    expected = update(x.clone(), [each.clone() for each in weights])
    assert_close(compiled(update, tensors.name)(x, weights), expected)


@needs_gpu
def test_a_product_with_a_wider_result():
    a = torch.randn(16, 16, device="cuda").half()
    result = compiled(lambda a: torch.mm(a, a, torch.float32), "cuda")(a)
    assert result.dtype == torch.float32
    assert_product(result, a, a)


@needs_gpu
def test_a_weight_that_was_just_written_is_read_in_a_graph():
    x, weight = (torch.ones(rows, 4096, device="cuda").half() for rows in (16, 2048))
    column, row = torch.zeros(2048, 64, device="cuda").half(), weight[:64].clone()
    run = compiled(lambda x: linear(x * 2, weight), "cuda")
    with tw.compiler.report() as report:
        run(x)
    assert report.matched["constant"] == 1
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        tw.matmul(column, row, out=weight)
        result = run(x)
    for step in range(50):
        column[:, 0] = step % 7
        graph.replay()
        assert (result == step % 7 * 8192).all()
