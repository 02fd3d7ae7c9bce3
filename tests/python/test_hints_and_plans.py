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


def outcome(function, *arguments, **hints):
    """A hint is obeyed or refused, and either shows that it arrived."""
    try:
        return function(*arguments, **hints)
    except tw.Error as error:
        return str(error)


def accumulation(dtype="f16", **hints):
    return outcome(lambda: plan(dtype, **hints).accumulate)


def test_an_explanation_lists_its_field_best_first():
    explanation = plan()
    best = explanation.candidates[0]
    assert (explanation.kernel, explanation.predicted_us) == (best.kernel, best.predicted_us)
    assert explanation.accumulate == "f32"
    assert explanation.bound in {"memory", "cache", "compute", "latency"}
    times = [candidate.predicted_us for candidate in explanation.candidates]
    assert times == sorted(times)
    assert times[0] > 0


@pytest.mark.parametrize("dtype", ["float16", torch.float16, np.float16, np.dtype("f2")])
def test_a_type_has_many_names(dtype):
    assert plan(dtype) == plan("f16")
    with tw.hints(accumulate=dtype):
        assert accumulation(dtype) != "f32"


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
        ({"device": "abacus"}, "abacus"),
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
    half = accumulation(accumulate="f16")
    assert half != "f32"
    with tw.hints(accumulate="f16"):
        assert accumulation() == half
        assert accumulation(accumulate="f32") == "f32"
        with tw.hints(tf32=True):
            assert accumulation() == half
        with tw.hints(accumulate="f32"):
            assert accumulation() == "f32"
        assert accumulation() == half
    assert accumulation() == "f32"


def test_an_exception_ends_a_scope():
    with pytest.raises(KeyError), tw.hints(accumulate="f16"):
        raise KeyError
    assert accumulation() == "f32"


def test_scoped_f16_accumulation_touches_f16_calls_only(backend):
    def total(array, **hints):
        return exact(tw.matmul(array, array, out_dtype="f32", **hints)).item()

    half, single = backend.full((4097,), 1.0), backend.full((4097,), 1.0, dtype="f32")
    by_keyword = outcome(total, half, accumulate="f16")
    assert by_keyword != 4097  # float16 cannot hold it.
    with tw.hints(accumulate="f16"):
        assert outcome(total, half) == by_keyword
        assert total(half, accumulate="f32") == total(single) == 4097
        assert plan("bf16").accumulate == "f32"
    with pytest.raises(tw.Error, match="accumulate"):
        total(single, accumulate="f16")


def test_a_scope_stays_in_its_thread():
    both_inside = threading.Barrier(2, timeout=60)

    def scoped(accumulate):
        with tw.hints(accumulate=accumulate):
            both_inside.wait()
            seen = accumulation()
            both_inside.wait()
        return seen

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(scoped, ["f16", "f32"])) == [accumulation(accumulate="f16"), "f32"]


def test_a_scope_stays_in_its_task():
    async def scoped(accumulate):
        with tw.hints(accumulate=accumulate):
            await asyncio.sleep(0)
            return accumulation()

    async def both():
        return await asyncio.gather(scoped("f16"), scoped("f32"))

    assert asyncio.run(both()) == [accumulation(accumulate="f16"), "f32"]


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
    x, weight = backend.random(80, 512), backend.random(64, 512)
    with tw.hints(batch_invariant=True):
        whole, row = (tw.linear(rows, weight, out_dtype="f32") for rows in (x, x[37]))
    assert torch.equal(exact(whole[37]), exact(row))
