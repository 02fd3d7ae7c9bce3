"""The selector's choices: against stored measurements, and as bench measures them."""

import math
import statistics
from pathlib import Path

import pytest

from cli_driver import needs_gpu, refusal, run, run_json
from measured import Choice, choice_in

MEASUREMENTS = Path(__file__).parents[1] / "data/h100_measurements.txt"


@pytest.fixture(scope="module")
def choices() -> list[Choice]:
    lines = MEASUREMENTS.read_text().splitlines()
    return [choice_in(line) for line in lines if line.startswith(("fitted ", "held_out "))]


def test_the_h100_profile_chooses_near_the_best_measured_kernel(choices: list[Choice]) -> None:
    assert statistics.geometric_mean(each.share_of_best for each in choices) >= 0.95
    assert [each for each in choices if each.share_of_best < 0.75] == []


def test_the_h100_profile_predicts_the_measured_times(choices: list[Choice]) -> None:
    assert statistics.median(each.error for each in choices) <= 0.10


def test_the_stored_measurements_cover_what_is_chosen(choices: list[Choice]) -> None:
    """If they do not, the tests above say little: measure again with tilewright tune --keep."""
    assert len(choices) >= 50
    assert statistics.mean(each.is_first for each in choices) >= 0.9


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=needs_gpu)])
@pytest.mark.parametrize("flags", ["--dtype bf16", "--sparse --dtype fp8"])
def test_best_races_the_choice_against_the_fastest_of_those_screened(flags: str, gpu: bool) -> None:
    shapes = ["24x520x1024", "300x264x512"]
    report = run_json("bench", *shapes, *flags.split(), "--best", "--mode", "plain", gpu=gpu)
    for shape, result in zip(shapes, report["results"], strict=True):
        plan = run_json("explain", shape, *flags.split(), gpu=gpu)
        limit = 1.5 * plan["predicted_us"]
        plausible = [c["kernel"] for c in plan["candidates"] if c["predicted_us"] <= limit]
        assert [c["kernel"] for c in result["screened"]] == plausible

        fastest = [c["kernel"] for c in sorted(result["screened"], key=lambda c: c["time_us"])]
        fastest.remove(plan["kernel"])
        times = {c["kernel"]: c["time_us"] for c in result["candidates"]}
        assert list(times) == [plan["kernel"], *fastest[:4]]
        assert result["time_us"] == times[plan["kernel"]]
        assert result["share_of_best"] == pytest.approx(min(times.values()) / result["time_us"])

    shares = [result["share_of_best"] for result in report["results"]]
    errors = [abs(r["predicted_us"] / r["time_us"] - 1) for r in report["results"]]
    summary = report["summary"]["plain"]["share_of_best"]
    assert summary["geomean"] == pytest.approx(math.sqrt(math.prod(shares)))
    assert summary["worst"] == min(shares)
    assert report["median_prediction_error"] == pytest.approx(statistics.median_high(errors))


def test_best_ends_with_the_selectors_scores() -> None:
    lines = run("bench", "8x8x8", "9x8x8", "--best").stdout.splitlines()
    assert lines[-2].startswith("plain: 100.0% of the best candidate (geometric mean of 2); worst")
    assert lines[-1].startswith("median error of the predicted time ")


@pytest.mark.parametrize("line", ["8x8x8 --best --all", "--suite selector --kernel cpu"])
def test_best_takes_no_other_choice_of_kernels(line: str) -> None:
    assert "drop --all and --kernel" in refusal("bench", *line.split())


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=needs_gpu)])
def test_a_batch_invariant_product_is_timed_beside_the_ordinary_one(gpu: bool) -> None:
    line = ["bench", "24x520x1024", "--mode", "chained", "--no-peers"]
    (plain,) = run_json(*line, gpu=gpu)["results"]
    (result,) = run_json(*line, "--batch-invariant", gpu=gpu)["results"]
    assert (plain["batch_invariant"], plain["ordinary"]) == (False, None)
    assert (result["batch_invariant"], result["ordinary"]["kernel"]) == (True, plain["kernel"])
    assert result["vs_ordinary"] == pytest.approx(result["ordinary"]["time_us"] / result["time_us"])


def test_the_decision_suite_covers_every_kind_without_a_gpu() -> None:
    report = run_json("bench", "--suite", "decision")
    kinds = report["kinds"]
    assert report["all"]["products"] == sum(kind["products"] for kind in kinds) > 3000
    assert {kind["kind"].split()[0] for kind in kinds} == {"dense", "2:4"}
    assert report["worst_kind"] == max(kinds, key=lambda kind: kind["new_us"])
    assert "takes no shapes" in refusal("bench", "--suite", "decision", "8x8x8")
