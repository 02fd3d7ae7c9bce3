#!/usr/bin/env python3
"""Checks whole programs against stock PyTorch, and times them beside it. Weights are random."""

import argparse
import json
import math
import multiprocessing
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import torch

from programs import PROGRAMS
from programs.timing import Setting, measure


def measure_named(name: str, setting: Setting, lock: Path) -> dict[str, Any]:
    """One program's failure does not cost the others' results."""
    try:
        return {"program": name, "variants": measure(PROGRAMS[name], setting, lock)}
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "peft":
            return {"program": name, "skipped": "it needs peft"}
        return {"program": name, "error": f"{type(error).__name__}: {error}"}


def measure_all(names: list[str], setting: Setting, jobs: int) -> Iterator[dict[str, Any]]:
    with tempfile.NamedTemporaryFile() as lock:
        each = partial(measure_named, setting=setting, lock=Path(lock.name))
        if jobs == 1:
            yield from map(each, names)
            return
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            yield from pool.map(each, names)


def line(result: dict[str, Any]) -> str:
    if "error" in result:
        return f"{result['program']:24} failed: {result['error']}"
    if "skipped" in result:
        return f"{result['program']:24} skipped: {result['skipped']}"
    (_, stock), *others = result["variants"].items()
    ratios = "".join(
        f"  {name} {each['speedup']:.3f}x +-{each['margin']:.3f}" for name, each in others
    )
    return f"{result['program']:24} stock {stock['time_us']:11,.0f} us{ratios}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Programs: {' '.join(PROGRAMS)}")
    parser.add_argument("programs", nargs="*", default=["*"], help="names, or patterns: 'bert-*'")
    parser.add_argument("--json", action="store_true", help="print JSON; the lines go to stderr")
    parser.add_argument("--jobs", type=int, default=1, help="programs to build and compile at once")
    parser.add_argument("--seconds", type=float, default=10, help="to time each noisy program for")
    parser.add_argument("--tiny", action="store_true", help="shrink the models, to try the script")
    parser.add_argument("--cpu", action="store_true", help="use the CPU back end, without graphs")
    options = parser.parse_args()
    for pattern in options.programs:
        if not any(fnmatch(name, pattern) for name in PROGRAMS):
            parser.error(f"no program is named '{pattern}'; --help lists them")
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    if not 0 <= options.seconds < math.inf:
        parser.error("--seconds must be a number, 0 or more")
    if not options.cpu and not torch.cuda.is_available():
        parser.error("there is no GPU; try --cpu --tiny")

    names = [name for name in PROGRAMS if any(fnmatch(name, each) for each in options.programs)]
    setting = Setting("cpu" if options.cpu else "cuda", options.tiny, options.seconds)
    device = "cpu" if options.cpu else torch.cuda.get_device_name()
    say = partial(print, file=sys.stderr if options.json else sys.stdout, flush=True)
    say(f"On {device}, with PyTorch {torch.__version__}. A ratio is stock's time over another's.")
    results = []
    for result in measure_all(names, setting, options.jobs):
        results.append(result)
        say(line(result))
    if options.json:
        versions = {"torch_version": torch.__version__}
        print(json.dumps({"device": device, **versions, "tiny": options.tiny, "results": results}))
    if failed := [each["program"] for each in results if "error" in each]:
        sys.exit(f"These programs failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
