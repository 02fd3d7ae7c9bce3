"""Checks a program's variants against the stock one, and times them in turn."""

import fcntl
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

ROUNDS = 7
ROUND_US = 20_000  # A round repeats a short program for about this long.
WARM_UPS = 3  # Inductor's graphs are replayed from the third call on.


class Setting(NamedTuple):
    device: str
    is_tiny: bool


class Variant(NamedTuple):
    """One way to run a program. `scope` is opened around its calls, and is not timed."""

    run: Callable[[], Tensor]
    scope: Callable[[], AbstractContextManager[object]] = nullcontext


Program = Callable[[Setting], dict[str, Variant]]


def check_close(result: Tensor, expected: Tensor, whose: str, limit: float = 0.1) -> float:
    """Rounding to bf16 in every layer moves a result by a few hundredths; a fault, by its size."""
    error = float((result.float() - expected.float()).norm() / expected.float().norm())
    if not error < limit:
        raise ArithmeticError(f"the result of '{whose}' is wrong, by {error:.2f} of its size")
    return error


def captured(step: Callable[[], Tensor]) -> Variant:
    """As one CUDA graph, if the step runs on a GPU."""
    if not step().is_cuda:
        return Variant(step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay(_: object = step) -> Tensor:  # The step owns all that the graph reads.
        graph.replay()
        return result

    result.fill_(torch.nan)
    return Variant(replay)


def _time_us(variant: Variant, calls: int, device: str) -> float:
    """Of one call. The GPU starts idle, so any time that it waits for the host counts."""
    with variant.scope():
        if device == "cpu":
            began = time.perf_counter()
            for _ in range(calls):
                variant.run()
            return (time.perf_counter() - began) * 1e6 / calls
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
        start.record()
        for _ in range(calls):
            variant.run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / calls


def _errors(variants: dict[str, Variant]) -> dict[str, float]:
    results = {}
    for name, variant in variants.items():
        with variant.scope():
            for _ in range(WARM_UPS):
                variant.run()
            results[name] = variant.run().detach().clone()
    return {name: check_close(each, results["stock"], name) for name, each in results.items()}


def median_times(variants: dict[str, Variant], setting: Setting) -> dict[str, float]:
    """The variants take turns, so that a drift in the host's or the GPU's speed touches all."""
    once = _time_us(variants["stock"], 1, setting.device)
    calls = 1 if setting.is_tiny else max(1, round(ROUND_US / once))
    rounds = [
        {name: _time_us(each, calls, setting.device) for name, each in variants.items()}
        for _ in range(ROUNDS)
    ]
    return {name: statistics.median(each[name] for each in rounds) for name in variants}


@contextmanager
def _holding(lock: Path, kind: int) -> Iterator[None]:
    with lock.open() as file:
        fcntl.flock(file, kind)
        yield


def measure(program: Program, setting: Setting, lock: Path) -> dict[str, dict[str, float]]:
    """Many processes may build and compile at once, but one that times has the machine alone."""
    with _holding(lock, fcntl.LOCK_SH):
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
        torch.manual_seed(0)
        variants = program(setting)
        errors = _errors(variants)
        gc.collect()
    with _holding(lock, fcntl.LOCK_EX):
        times = median_times(variants, setting)
    return {
        name: {"time_us": us, "speedup": times["stock"] / us, "error": errors[name]}
        for name, us in times.items()
    }
