"""`tw.explain`, and hints by keyword and by scope."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tilewright as tw
from backends import assert_product, exact


def plan(dtype="f16", **hints):
    return tw.explain(16, 2752, 4096, dtype, device="h100", **hints)


def accumulation(dtype="f16", **hints):
    return plan(dtype, **hints).accumulate


def total(array, **hints):
    return exact(tw.matmul(array, array, out_dtype="f32", **hints)).item()


def relative_error(result, expected):
    return ((exact(result) - expected).norm() / expected.norm()).item()


def test_an_explanation_lists_its_field_best_first():
    explanation = plan()
    best = explanation.candidates[0]
    assert (explanation.kernel, explanation.predicted_us) == (best.kernel, best.predicted_us)
    assert explanation.accumulate == "f32"
    assert explanation.bound in {"memory", "cache", "compute", "latency"}
    times = [candidate.predicted_us for candidate in explanation.candidates]
    assert times == sorted(times)
    assert times[0] > 0


def test_an_explanation_has_each_field_under_its_own_name():
    explanation = tw.explain(2752, 16, 4096, "f16", device="a100")
    assert (explanation.fitted, explanation.pinned, explanation.profile) == (False, False, None)
    assert "architecture" in " ".join(explanation.ruled_out.values())
    for each in explanation.candidates:
        sides = (each.tile_n, each.tile_m) if each.transposed else (each.tile_m, each.tile_n)
        assert f"_{sides[0]}x{sides[1]}x{each.tile_k}" in each.kernel
        assert each.kernel.endswith(f"_k{each.split}") == (each.split > 1)
        assert each.kernel not in explanation.ruled_out
        assert each.waves == pytest.approx(each.blocks / (108 * each.occupancy))


@pytest.mark.parametrize(
    "dtype", ["float16", "fp16", "FP16", "half", torch.float16, np.float16, np.dtype("f2")]
)
def test_a_type_has_many_names(dtype):
    assert plan(dtype) == plan("f16")
    with tw.hints(accumulate=dtype):
        assert accumulation(dtype) == "f16"


@pytest.mark.parametrize("dtype", ["fp8", "float8_e4m3fn", torch.float8_e4m3fn])
def test_fp8_is_e4m3(dtype):
    assert plan(dtype) == plan("e4m3")


def test_a_device_has_many_names():
    def on(device):
        return tw.explain(16, 2752, 4096, "f16", device=device)

    assert on("H100") == on("h100")
    assert on("CPU") == on(torch.device("cpu")) == on("cpu")
    for gpu in ["cuda", "CUDA:0", torch.device("cuda"), torch.device("cuda", 0)]:
        if torch.cuda.is_available():
            assert on(gpu) == on(None)
        else:
            with pytest.raises(tw.Error, match="GPU"):
                on(gpu)


def test_the_default_device_is_this_machines():
    on_cpu = tw.explain(4, 4, 4, "f32") == tw.explain(4, 4, 4, "f32", device="cpu")
    assert on_cpu == (not torch.cuda.is_available())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"m": -1}, "m must be an integer"),
        ({"n": 2.5}, "n must be an integer"),
        ({"k": 2**63}, "k must be an integer"),
        ({"m": 2**62}, "too large"),
        ({"dtype": torch.int8}, "dtype must be .*torch.int8"),
        ({"layout": "nt"}, "layout"),
        ({"dtype": torch.float8_e5m2}, "dtype must be .*e5m2"),
        ({"device": "abacus"}, "abacus"),
        ({"device": "cuda:-1"}, "unknown device"),
        ({"device": "cuda:99"}, "GPU"),
        ({"device": 0}, "device must be a string"),
    ],
)
def test_bad_queries(change, message):
    with pytest.raises(tw.Error, match=message):
        tw.explain(**{"m": 8, "n": 8, "k": 8, "dtype": "f16"} | change)


def test_candidates_can_be_forced(backend):
    x, weight = backend.random(16, 1024), backend.random(136, 1024)
    device = None if backend.name == "cuda" else "cpu"
    candidates = tw.explain(16, 136, 1024, "f16", device=device).candidates
    for candidate in candidates[::8]:
        assert_product(tw.linear(x, weight, kernel=candidate.kernel), x, weight.T)


def test_scopes_nest_and_a_keyword_wins():
    assert accumulation(accumulate="f16") == "f16"
    with tw.hints(accumulate="f16"):
        assert accumulation() == "f16"
        assert accumulation(accumulate="f32") == "f32"
        with tw.hints(tf32=True):
            assert accumulation() == "f16"
        with tw.hints(accumulate="f32"):
            assert accumulation() == "f32"
        assert accumulation() == "f16"
    assert accumulation() == "f32"


def test_an_exception_ends_a_scope():
    with pytest.raises(KeyError), tw.hints(accumulate="f16"):
        raise KeyError
    assert accumulation() == "f32"


def test_scoped_f16_accumulation_touches_f16_calls_only(backend):
    half, single = backend.full((4097,), 1.0), backend.full((4097,), 1.0, dtype="f32")
    assert total(half, accumulate="f16") == 4096  # The nearest that float16 holds.
    with tw.hints(accumulate="f16"):
        assert total(half) == 4096
        assert total(half, accumulate="f32") == total(single) == 4097
        assert accumulation("bf16") == accumulation("e4m3") == "f32"


@pytest.mark.parametrize("dtype", ["bf16", "f32", "e4m3"])
def test_f16_accumulation_of_another_type_is_refused(tensors, dtype):
    with pytest.raises(tw.Error, match=f"inputs are {dtype}: only f16 inputs"):
        total(tensors.random(8, dtype=dtype), accumulate="f16")
    with pytest.raises(tw.Error, match=f"inputs are {dtype}: only f16 inputs"):
        plan(dtype, accumulate="f16")


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((200, 2048), (2048, 136)),
        ((4, 2048), (2048, 136)),
        ((3, 70, 2048), (3, 2048, 72)),
        ((2, 1, 9, 2047), (3, 2047, 33)),
    ],
    ids=["single", "skinny", "batched", "looped"],
)
def test_the_error_shows_the_type_of_the_sums(backend, a_shape, b_shape):
    a, b = backend.random(*a_shape), backend.random(*b_shape)
    expected = exact(a) @ exact(b)
    rounding_once = relative_error(expected.half(), expected)
    assert relative_error(tw.matmul(a, b), expected) < 1.05 * rounding_once
    assert 1.5 * rounding_once < relative_error(tw.matmul(a, b, accumulate="f16"), expected) < 0.01


def test_a_scope_stays_in_its_thread(backend):
    both_inside = threading.Barrier(2, timeout=60)
    ones = backend.full((4097,), 1.0)

    def scoped(accumulate):
        with tw.hints(accumulate=accumulate):
            both_inside.wait()
            seen = {(accumulation(), total(ones)) for _ in range(20)}
            both_inside.wait()
        return seen

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(scoped, ["f16", "f32"])) == [{("f16", 4096)}, {("f32", 4097)}]


def test_tf32_is_used_only_when_asked_for(backend):
    a = backend.put(torch.randint(2**13, 2**14, (256, 64)), "f32")  # These need 14 bits.
    b = backend.put(torch.randint(-3, 4, (64, 256)), "f32")
    expected = exact(a) @ exact(b)
    assert torch.equal(exact(tw.matmul(a, b)), expected)
    with tw.hints(tf32=True):
        assert relative_error(tw.matmul(a, b), expected) < 2**-10
        assert torch.equal(exact(tw.matmul(a, b, tf32=False)), expected)


def test_a_scope_stays_in_its_task():
    async def scoped(accumulate):
        with tw.hints(accumulate=accumulate):
            await asyncio.sleep(0)
            return accumulation()

    async def both():
        return await asyncio.gather(scoped("f16"), scoped("f32"))

    assert asyncio.run(both()) == ["f16", "f32"]


@pytest.mark.parametrize(
    ("hints", "error"),
    [
        ({"constant": "b"}, TypeError),
        ({"kernel": "cpu"}, TypeError),
        ({"accumulate": "f64"}, tw.Error),
        ({"batch_invariant": "yes"}, tw.Error),
    ],
)
def test_a_bad_scope_fails_at_once(hints, error):
    with pytest.raises(error, match=next(iter(hints))), tw.hints(**hints):
        pass


def test_batch_invariant_rows_keep_their_bits(backend):
    x, weight = backend.random(200, 2048), backend.random(136, 2048)
    with tw.hints(batch_invariant=True):
        whole, row = (tw.linear(rows, weight, out_dtype="f32") for rows in (x, x[37]))
    assert torch.equal(exact(whole[37]), exact(row))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("m", "family"), [(1, "skinny_tma"), (2048, "wgmma")])
def test_batch_invariance_keeps_the_tensor_cores(m, family, sparse):
    plan = tw.explain(m, 4096, 4096, "bf16", sparse=sparse, device="h100", batch_invariant=True)
    assert any(candidate.kernel.startswith(family) for candidate in plan.candidates)
    assert all(c.kernel.startswith(("skinny_tma", "wgmma")) for c in plan.candidates)


def test_explain_counts_the_bytes_of_a_wider_result():
    def predicted_us(**epilogue):
        return tw.explain(8192, 8192, 64, "bf16", device="h100", **epilogue).predicted_us

    terms = {"reads_c": True, "bias": True, "activation": "gelu", "constant": "b"}
    assert predicted_us(out_dtype="bf16") == predicted_us()
    assert predicted_us(out_dtype="f32", **terms) > 1.5 * predicted_us()


@pytest.mark.parametrize("ask", [tw.explain, tw.sparse.speedup])
@pytest.mark.parametrize(
    ("epilogue", "cause"),
    [
        ({"out_dtype": "int8"}, "out_dtype must be"),
        ({"out_dtype": "bf16"}, "bf16"),
        ({"reads_c": 1}, "reads_c must be True or False"),
        ({"bias": None}, "bias must be True or False"),
        ({"activation": "tanh"}, "activation must be"),
        ({"constant": "weight"}, "constant must be 'a', 'b' or None"),
    ],
)
def test_a_question_about_an_impossible_epilogue_is_refused(ask, epilogue, cause):
    with pytest.raises(tw.Error, match=cause):
        ask(16, 64, 64, "f16", device="h100", **epilogue)
