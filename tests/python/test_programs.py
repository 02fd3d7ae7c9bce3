"""The examples and the host benchmark, run in this process to save importing PyTorch."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from ranks import run_on_ranks
from tilewright import _host_bench

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_main(main, *arguments):
        monkeypatch.setattr(sys, "argv", ["program", *map(str, arguments)])
        main()
        return capsys.readouterr().out

    return run_main


@pytest.fixture(scope="module")
def run_layers():
    return runpy.run_path(str(EXAMPLES / "run_layers.py"))["main"]


def save(path, shapes, layouts=None):
    save_file({name: torch.randn(shape).half() for name, shape in shapes.items()}, path, layouts)
    return path


def test_the_example_reports_each_layer(run, run_layers, tensors, tmp_path):
    conv = {"conv.input": (16, 64), "conv.weight": (64, 96), "conv.bias": (96,)}
    dense = {"dense.input": (16, 64), "dense.weight": (32, 64)}
    path = save(tmp_path / "layers.safetensors", conv | dense, {"conv": "rr"})
    on_cpu = tensors.name == "cpu"
    output = run(run_layers, path, "--tokens", 16, *["--cpu"] * on_cpu)

    assert ("CPU back end" if on_cpu else "chained") in output
    rows = [line.split() for line in output.splitlines() if line.startswith(("conv", "dense"))]
    assert [row[:3] for row in rows] == [["conv", "16x96x64", "rr"], ["dense", "16x32x64", "rc"]]
    assert all(0 < float(row[3]) < 1e-3 and float(row[5]) > 0 for row in rows)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"a.weight": (8, 8)}, "no tensor is named NAME.input"),
        ({"a.input": (64, 8)}, "must both be matrices"),
        ({"a.input": (4, 8), "a.weight": (8, 8)}, "--tokens must be from 1 to 4"),
        ({"a.input": (64, 8), "a.weight": (8, 9)}, "inner sizes, 8 and 9"),
    ],
)
def test_the_example_explains_a_wrong_file(run, run_layers, tmp_path, shapes, message):
    with pytest.raises(SystemExit, match=message):
        run(run_layers, save(tmp_path / "wrong.safetensors", shapes), "--cpu")


def test_the_example_explains_an_unreadable_file(run, run_layers, tmp_path):
    (tmp_path / "damaged").write_bytes(b"not safetensors")
    for name in ["damaged", "missing"]:
        with pytest.raises(SystemExit, match=f"{name}: "):
            run(run_layers, tmp_path / name, "--cpu")


def test_the_error_of_f16_accumulators_grows_with_k_and_that_of_f32_does_not(run):
    main = runpy.run_path(str(EXAMPLES / "accumulation_error.py"))["main"]
    lines = run(main, "--m", 64, "--n", 64, "--k", 32, 16384).splitlines()
    short, long = ([float(word) for word in line.split()[:3]] for line in lines[-2:])
    assert (short[0], long[0]) == (32, 16384)
    assert long[1] == pytest.approx(short[1], rel=0.2)
    assert long[2] > 2 * short[2]


def test_the_embedding_example_agrees_with_pytorch_and_times_both(run):
    main = runpy.run_path(str(EXAMPLES / "embedding_training.py"))["main"]
    sizes = "--tables", 3, "--rows", 50, "--dim", 8, "--bags", 16, "--bag-length", 4
    *_, summary, _, _, forward, training = run(main, "--cpu", *sizes).splitlines()
    assert summary.startswith("3 tables of 50 x 8 f32, each with 16 bags of 4.")
    for line, name in [(forward, "forward, wall"), (training, "forward, backward and step, wall")]:
        label, ours, theirs, _ = line.rsplit(maxsplit=3)
        assert label == name
        assert min(float(ours), float(theirs)) > 0


def assert_falls(losses):
    """Without the tables' help, a model can do no better than a coin's 0.69."""
    assert losses[-1] < min(0.8 * losses[0], 0.4)


def test_the_dlrm_example_learns(run, tensors):
    main = runpy.run_path(str(EXAMPLES / "dlrm.py"))["main"]
    output = run(main, "--steps", 60, *["--cpu"] * (tensors.name == "cpu"))
    assert_falls([float(line.split()[-1]) for line in output.splitlines()])


def train_dlrm():
    losses = runpy.run_path(str(EXAMPLES / "dlrm.py"))["train"]("cpu", steps=60, samples=128)
    assert_falls(torch.tensor(losses).view(-1, 10).mean(1))


def test_the_dlrm_example_learns_on_two_ranks():
    run_on_ranks(train_dlrm)


def test_the_host_benchmark_reports_every_case(run, monkeypatch):
    monkeypatch.setattr(_host_bench, "CALLS_PER_ROUND", 2)
    report = json.loads(run(_host_bench.main, "--json"))
    assert report["gpu"] == torch.cuda.is_available()
    cases = [(result["sparse"], result["bias"]) for result in report["results"]]
    assert cases == [(False, False), (False, True), (True, False), (True, True)]
    for result in report["results"]:
        assert result["ratio"] == pytest.approx(result["torch_us"] / result["tilewright_us"])
    assert ("No GPU" in run(_host_bench.main)) == (not report["gpu"])
