"""tilewright ladder, and the script that profiles it. tests/ladder tests the rungs themselves."""

import sys
from pathlib import Path

import pytest

from cli_driver import compute_capability, needs_gpu, refusal, run, run_json

COUNTERS = Path(__file__).parents[2] / "scripts/ladder_counters.py"


def in_both_forms(*numbers):
    return [f"V0{number}{form}" for number in numbers for form in ("", " vectorised")]


IN_F32 = ["V00", "V01", *in_both_forms(2, 3, 4, 5, 6)]
RUNGS = {"f32": IN_F32, "f16": [*IN_F32, *in_both_forms(7), "V08", "V09"]}


@pytest.mark.parametrize("dtype", RUNGS)
def test_with_no_gpu_only_the_library_runs(dtype):
    report = run_json("ladder", "33x17x9", "--dtype", dtype)
    *rungs, top = report["results"]
    assert [report[key] for key in ("device", "m", "n", "k", "dtype")] == ["cpu", 33, 17, 9, dtype]
    assert [rung["label"] for rung in rungs] == RUNGS[dtype]
    assert {(rung["skipped"], rung["time_us"]) for rung in rungs} == {("needs a GPU", None)}
    assert (top["label"], top["skipped"], top["error"]) == ("Tilewright", None, None)
    assert top["tflops"] == pytest.approx(2 * 33 * 17 * 9 / top["time_us"] / 1e6)
    assert top["share_of_cublas"] is report["cublas"] is None


def test_the_table_gives_each_rungs_idea():
    done = run("ladder")
    assert done.returncode == 0
    assert "no GPU was found" in done.stderr
    assert "512x512x512 f32 rr" in done.stdout
    assert ["V06", "warp", "tiling", "needs", "a", "GPU"] in map(str.split, done.stdout.split("\n"))


def test_a_check_has_no_time():
    top = run_json("ladder", "8x8x8", "--check-only")["results"][-1]
    assert top["time_us"] is top["error"] is top["skipped"] is None


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--dtype bf16", "no type 'bf16': use f32 or f16"),
        ("--dtype f64", "no type 'f64': use f32 or f16"),
        ("8x8", "three sizes"),
        ("0x8x8", "M is 0"),
        ("8x8x8 9x9x9", "shape"),
        ("--layout rc", "--layout"),
        ("9000000x9000000x8", "GB of host memory"),
    ],
)
def test_usage_errors_name_the_cause(line, cause):
    assert cause in refusal("ladder", *line.split())


@needs_gpu
@pytest.mark.parametrize("dtype", RUNGS)
@pytest.mark.parametrize(
    ("shape", "is_aligned"), [("1000x1032x520", True), ("257x511x131", False), ("3x8x2056", True)]
)
def test_every_rung_is_right_and_timed(shape, is_aligned, dtype):
    report = run_json("ladder", shape, "--dtype", dtype, gpu=True)
    rungs = {rung["label"]: rung for rung in report["results"] if rung["skipped"] is None}
    can_run = {"V08": compute_capability() >= (8, 0), "V09": compute_capability() == (9, 0)}
    assert list(rungs) == [*(r for r in RUNGS[dtype] if can_run.get(r, True)), "Tilewright"]
    assert all(rung["time_us"] > 0 for rung in rungs.values())
    if "V09" in rungs:
        assert (rungs["V09"]["note"] is None) == is_aligned
    if report["cublas"] is not None:
        for rung in rungs.values():
            share = report["cublas"]["time_us"] / rung["time_us"]
            assert rung["share_of_cublas"] == pytest.approx(share)


@needs_gpu
@pytest.mark.parametrize("shape", ["8400000x8x8", "8x16800000x8"])
def test_more_tiles_in_a_line_than_a_grids_short_sides_hold(shape):
    report = run_json("ladder", shape, "--dtype", "f16", "--check-only", gpu=True)
    assert [rung["error"] for rung in report["results"]] == [None] * (len(RUNGS["f16"]) + 1)


# Writes what ncu does, for two kernels of a ladder whose third rung is skipped.
FAKE_NCU = """
import csv, json, sys
option = lambda name: sys.argv[sys.argv.index(name) + 1]
names = sorted(option("--metrics").split(","))
with open(option("--log-file"), "w") as log:
    print("==PROF== Connected to process 1", file=log)
    rows = [[name, "inst", "1,500.000000", "2.54" if "ratio" in name else "0"] for name in names]
    csv.writer(log, quoting=csv.QUOTE_ALL).writerows(zip(["ID", "", "0", "1"], *rows))
skipped = {"V00": None, "V01": None, "V09": "needs sm_90", "Tilewright": None}
print(json.dumps({"results": [{"label": k, "skipped": v} for k, v in skipped.items()]}))
"""


def test_the_counters_make_a_row_for_each_rung_that_ran(tmp_path):
    ncu = tmp_path / "ncu"
    ncu.write_text(f"#!{sys.executable}{FAKE_NCU}")
    ncu.chmod(0o755)
    done = run(COUNTERS, program=sys.executable, env={"PATH": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[2:] == [
        "| V00 |" + " 1,500 |" * 8,
        "| V01 | 2.5 |" + " 0 |" * 7,
    ]


def test_the_counters_need_ncu(tmp_path):
    done = run(COUNTERS, program=sys.executable, env={"PATH": str(tmp_path)})
    assert (done.returncode, done.stdout) == (1, "")
    assert "ncu" in done.stderr
