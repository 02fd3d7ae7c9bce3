#!/usr/bin/env python3
"""Prints the profiler's counters for each rung of the ladder, as a Markdown table.

It needs a GPU, and Nsight Compute's ncu on the path. TILEWRIGHT_CLI names the program.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = os.environ.get("TILEWRIGHT_CLI") or Path(__file__).parents[1] / "build/bin/tilewright"
COUNTERS = {
    "Sectors a load": "l1tex__average_t_sectors_per_request_pipe_lsu_mem_global_op_ld.ratio",
    "Global sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "Global loads": "smsp__inst_executed_op_global_ld.sum",
    "Shared loads": "smsp__inst_executed_op_shared_ld.sum",
    "Bank conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum",
    "Tensor cores busy, %": "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "Shared stores": "smsp__inst_executed_op_shared_st.sum",
    "Instructions": "smsp__inst_executed.sum",
}


def profile(arguments: list[str], log: Path) -> list[str]:
    """Runs each rung once under ncu, which writes to the log. Gives their labels, in order."""
    kernels = ["--kernel-name-base", "mangled", "--kernel-name", "regex:^_ZN6ladder"]
    metrics = ["--metrics", ",".join(COUNTERS.values()), "--csv", "--page", "raw"]
    ladder = [str(PROGRAM), "ladder", *arguments, "--check-only", "--json"]
    # By default ncu locks the GPU's clocks, which counts do not need and other users would feel.
    ncu = ["ncu", "--clock-control", "none", "--log-file", str(log)]
    done = subprocess.run([*ncu, *kernels, *metrics, *ladder], stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        sys.exit(f"{log.read_text()}ladder_counters: the run under ncu failed")
    *rungs, _library = json.loads(done.stdout)["results"]
    return [rung["label"] for rung in rungs if rung["skipped"] is None]


def read_kernels(log: Path) -> list[dict[str, str]]:
    """Among ncu's own messages are a line of names, one of units, and one for each kernel."""
    lines = [line for line in log.read_text().splitlines() if line.startswith('"')]
    return list(csv.DictReader(lines))[1:]


def cell(text: str) -> str:
    if text == "n/a":
        return text
    value = float(text.replace(",", ""))
    return f"{value:,.0f}" if value.is_integer() else f"{value:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", nargs="?", default="2048x2048x2048", help="MxNxK (%(default)s)")
    parser.add_argument("--dtype", default="f16", help="f32, or f16 (default), which has all rungs")
    options = parser.parse_args()
    if shutil.which("ncu") is None:
        sys.exit("ladder_counters: ncu, from NVIDIA's Nsight Compute, is not on the path")

    with tempfile.NamedTemporaryFile() as file:
        labels = profile([options.shape, "--dtype", options.dtype], Path(file.name))
        kernels = read_kernels(Path(file.name))
    if not labels:
        sys.exit("ladder_counters: the rungs need a GPU")
    if len(kernels) != len(labels):
        sys.exit(f"ladder_counters: {len(labels)} rungs ran, but ncu saw {len(kernels)} kernels")

    print("| Rung |", " | ".join(COUNTERS), "|")
    print("|---|" + "--:|" * len(COUNTERS))
    for label, kernel in zip(labels, kernels, strict=True):
        print(f"| {label} |", " | ".join(cell(kernel[name]) for name in COUNTERS.values()), "|")


if __name__ == "__main__":
    main()
