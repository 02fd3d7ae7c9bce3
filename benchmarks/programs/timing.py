"""Checks a program's variants against the stock one, and times them in turn."""

import fcntl
import gc
import math
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

ROUNDS = 9  # At least. More follow while there is time, and a ratio is uncertain.
MARGIN = 0.003
TURN_US = 10_000  # A turn repeats a short program for about this long.
WARM_UPS = 3  # Inductor's graphs are replayed from the third call on.


class Setting(NamedTuple):
    device: str
    is_tiny: bool
    seconds: float = 0  # For the rounds of one program.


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


def _summary(times: list[float], stock_times: list[float]) -> dict[str, float]:
    """A shared host's speed can halve from moment to moment, so only neighbours are compared."""
    ratios = sorted(stock / each for stock, each in zip(stock_times, times, strict=True))
    # The true median lies between these two, 95 times in 100.
    outside = max(0, math.floor(len(ratios) / 2 - math.sqrt(len(ratios))))
    return {
        "time_us": statistics.median(times),
        "speedup": statistics.median(ratios),
        "margin": (ratios[-1 - outside] - ratios[outside]) / 2,
    }


def compare(variants: dict[str, Variant], setting: Setting) -> dict[str, dict[str, float]]:
    """The variants take turns, in a new order each round, so that none always follows another."""
    once = _time_us(variants["stock"], 1, setting.device)
    calls = 1 if setting.is_tiny else max(1, round(TURN_US / once))
    end = time.perf_counter() + (0 if setting.is_tiny else setting.seconds)
    times: dict[str, list[float]] = {name: [] for name in variants}
    while True:
        for name in random.sample(list(variants), len(variants)):
            times[name].append(_time_us(variants[name], calls, setting.device))
        found = {name: _summary(each, times["stock"]) for name, each in times.items()}
        is_certain = all(each["margin"] < MARGIN for each in found.values())
        if len(times["stock"]) >= ROUNDS and (is_certain or time.perf_counter() > end):
            return found


@contextmanager
def _on_one_core() -> Iterator[None]:
    """Threads that move among cores, or wake each other across them, take far less steady times."""

    def confine(cores: set[int]) -> None:
        for thread in Path("/proc/self/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)

    allowed = os.sched_getaffinity(0)
    confine({max(allowed)})
    try:
        yield
    finally:
        confine(allowed)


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
    with (
        _holding(lock, fcntl.LOCK_EX),
        nullcontext() if setting.device == "cpu" else _on_one_core(),
    ):
        times = compare(variants, setting)
    return {name: each | {"error": errors[name]} for name, each in times.items()}
