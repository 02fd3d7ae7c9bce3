"""bench --suite embedding."""

import json
from statistics import geometric_mean

import pytest

from cli_driver import needs_gpu, refusal, run, run_json

SUITE = ("bench", "--suite", "embedding")


@pytest.fixture(scope="module", params=[False, pytest.param(True, marks=needs_gpu)])
def report(request):
    return run_json(*SUITE, "--all", gpu=request.param)


def measured(report):
    return [each for each in report["results"] if not each["skipped"]]


def test_no_group_is_left_out(report):
    assert report["complete"]
    groups = {each["group"] for each in report["results"]}
    lookups = {"uniform", "zipf", "ragged", "single", "quantized", "odd", "mlperf"}
    assert groups == {*lookups, "backward"}
    assert all("GB of memory" in each["skipped"] for each in report["results"] if each["skipped"])
    uniform = [each for each in report["results"] if each["group"] == "uniform"]
    assert [(each["format"], each["row_bytes"]) for each in uniform] == [
        (name, size) for name in ("f32", "f16") for size in (128, 256, 512, 1024)
    ]


def test_bandwidth_counts_the_rows_and_the_output_once(report):
    for each in measured(report):
        rows = each["indices"] * each["row_bytes"]
        size = 2 if each["format"] == "f16" else 4
        output = each["samples"] * each["tables"] * each["dim"] * size
        gather = each["gather"]
        assert each["gb_per_s"] == pytest.approx((rows + output) / each["time_us"] / 1e3)
        assert gather["gb_per_s"] == pytest.approx(rows / gather["time_us"] / 1e3)
        assert each["share_of_gather"] == pytest.approx(each["gb_per_s"] / gather["gb_per_s"])


def test_a_mean_does_not_mix_types_or_groups(report):
    assert set(report["groups"]) == {"uniform", "zipf", "ragged"}
    for group, means in report["groups"].items():
        assert set(means) == {"f32", "f16"}
        for name, mean in means.items():
            rates = [
                each["gb_per_s"]
                for each in report["results"]
                if (each["group"], each["format"]) == (group, name)
            ]
            expected = None if None in rates else pytest.approx(geometric_mean(rates))
            assert (mean["results"], mean["gb_per_s"]) == (9 if group == "ragged" else 4, expected)


def test_all_times_every_lookups_candidates_with_the_choice_first(report):
    for each in measured(report):
        if each["call"] != "lookup":
            assert (each["kernel"], each["candidates"]) == (None, [])
            continue
        times = [candidate["time_us"] for candidate in each["candidates"]]
        assert each["candidates"][0]["kernel"] == each["kernel"]
        assert each["share_of_best"] == pytest.approx(min(times) / times[0])


def test_small_tables_on_the_cpu_do_not_pass_for_the_real_suite():
    done = run(*SUITE)
    assert done.returncode == 0
    assert "much smaller" in done.stderr
    assert done.stdout.startswith("CPU back end")
    assert "uniform, f16: " in done.stdout


def test_a_forced_kernel_runs_only_the_lookups():
    done = run(*SUITE, "--kernel", "cpu", "--json")
    assert done.returncode == 0
    report = json.loads(done.stdout)
    assert {(each["call"], each["kernel"]) for each in measured(report)} == {("lookup", "cpu")}
    assert "skipped sgd f32 D=128" in done.stderr


def test_a_kernel_that_can_run_nothing_is_refused_with_those_that_can():
    assert "its candidates are cpu" in refusal(*SUITE, "--kernel", "nonesuch")


@pytest.mark.parametrize("extra", ["8x8x8", "--dtype f32", "--best", "--all --mode apart"])
def test_a_products_flags_are_not_silently_ignored(extra):
    assert "no flag but --all, --kernel and --json" in refusal(*SUITE, *extra.split())
