"""bench with 2:4 weights."""

import math
import statistics

import pytest

from cli_driver import compute_capability, needs_gpu, run, run_json

TYPES = [("f16", 2, 9 / 16), ("bf16", 2, 9 / 16), ("e4m3", 1, 5 / 8)]  # Size, and share packed.


def packed_bytes(rows, dense_bytes, share):
    """For whole bricks: the header, the bricks, and a checksum for each 16 rows."""
    return 128 + dense_bytes * share + rows // 16 * 8


@pytest.mark.parametrize("layout", ["rc", "rr", "cr", "cc"])
@pytest.mark.parametrize(("dtype", "size", "share"), TYPES)
def test_rates_count_the_packed_bytes_and_the_dense_operations(dtype, size, share, layout):
    flags = ["--sparse", "--dtype", dtype, "--layout", layout]
    result, *ragged = run_json("bench", "5x32x256", "33x17x67", "1x1x1", *flags)["results"]
    us = result["time_us"]
    weight = packed_bytes(32, 32 * 256 * size, share)
    assert result["gb_per_s"] == pytest.approx((5 * 256 * size + weight + 5 * 32 * 2) / us / 1e3)
    assert result["tflops"] == pytest.approx(2 * 5 * 32 * 256 / us / 1e6)
    for each in (result, *ragged):
        assert (each["sparse"], each["cusparselt"]) == (True, None)
        assert each["vs_dense"] == pytest.approx(each["dense"]["time_us"] / each["time_us"])


def test_a_dense_run_has_no_verdict():
    report = run_json("bench", "8x8x8")
    (result,) = report["results"]
    assert result["dense"] is result["predicted_speedup"] is report["verdict"] is None


def test_the_verdict_is_scored_where_the_times_differ():
    shapes = [f"{m}x{n}x{k}" for m in (1, 9, 70) for n in (3, 40, 130) for k in (2, 64, 300)]
    report = run_json("bench", *shapes, "--sparse")
    results = dict(zip(shapes, report["results"], strict=True))
    ratios = {shape: (r["predicted_speedup"], r["vs_dense"]) for shape, r in results.items()}
    decisive = {s: (p, m) for s, (p, m) in ratios.items() if max(m, 1 / m) > 1.05}
    wrong = [f"{s} f16 rc 2:4" for s, (p, m) in decisive.items() if (p > 1) != (m > 1)]
    assert report["verdict"] == {
        "shapes": len(shapes),
        "decisive": len(decisive),
        "right": len(decisive) - len(wrong),
        "median_error": pytest.approx(
            statistics.median(abs(p / m - 1) for p, m in ratios.values())
        ),
        "wrong_shapes": wrong,
    }
    assert ratios["9x40x64"][0] == run_json("explain", "9x40x64", "--sparse")["speedup"]
    assert "verdict: right in" in run("bench", "8x8x8", "9x9x9", "--sparse").stdout


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=needs_gpu)])
@pytest.mark.parametrize(("layout", "order"), [("rc", "row-major"), ("rr", "column-major")])
@pytest.mark.parametrize(("dtype", "size", "share"), TYPES[1:])
def test_packing_counts_the_bytes_read_and_written(dtype, size, share, layout, order, gpu):
    flags = ["--pack", "--dtype", dtype, "--layout", layout]
    results = run_json("bench", "1x48x256", "1x17x67", *flags, gpu=gpu)["results"]
    assert [(r["n"], r["k"], r["order"], r["call"]) for r in results] == [
        (n, k, order, call)
        for n, k in ((48, 256), (17, 67))
        for call in ("prune", "pack", "unpack")
    ]
    dense = 48 * 256 * size
    both = dense + packed_bytes(48, dense, share)
    moved = [r["gb_per_s"] * r["time_us"] * 1e3 for r in results[:3]]
    assert moved == pytest.approx([2 * dense, both, both])


@needs_gpu
@pytest.mark.parametrize("flags", ["--dtype f16", "--dtype bf16 --bias", "--dtype fp8"])
def test_we_and_cusparselt_are_right_and_its_refusal_is_not_fatal(flags):
    if compute_capability() < ((9, 0) if "fp8" in flags else (8, 0)):
        pytest.skip("cuSPARSELt has no kernel for this GPU")
    line = ["32x256x1024", "3x67x130", "--sparse", "--mode", "chained", *flags.split()]
    report = run_json("bench", *line, gpu=True)
    aligned, ragged = report["results"]
    assert all(r["time_us"] > 0 and r["dense"]["time_us"] > 0 for r in (aligned, ragged))
    if report["cusparselt_version"] is None:
        pytest.skip("the comparison needs cuSPARSELt")
    assert aligned["cusparselt"]["error"] is None
    ratio = aligned["cusparselt"]["time_us"] / aligned["time_us"]
    assert aligned["vs_cusparselt"] == pytest.approx(ratio)
    assert ragged["cusparselt"]["error"].startswith("cuSPARSELt, describing")


@needs_gpu
def test_each_group_of_the_sparse_suite_has_its_own_summary():
    report = run_json("bench", "--suite", "sparse", "--no-peers", gpu=True)
    assert list(report["groups"]) == ["layers", "large", "small"]
    assert report["summary"]["chained"]["vs_dense"]["shapes"] == len(report["results"])
    for name, summary in report["groups"].items():
        ratios = [r["vs_dense"] for r in report["results"] if r["group"] == name]
        geomean = math.prod(ratios) ** (1 / len(ratios))
        assert summary["chained"]["vs_dense"]["geomean"] == pytest.approx(geomean)
