"""bench must catch a library that is slightly wrong."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from cli_driver import needs_gpu, run

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def faulty_library(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    library = tmp_path_factory.mktemp("fault") / "faulty.so"
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{HERE.parents[1] / 'include'}"]
    subprocess.run(["c++", *flags, HERE / "faulty_library.cpp", "-o", library], check=True)
    return str(library)


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=needs_gpu)])
@pytest.mark.parametrize(
    ("flags", "fault", "symptom"),
    [
        ("80x24x16384 --dtype bf16", "skip a term", "wrong result in"),
        ("80x24x16384 --dtype bf16", "skip a row", "24 of 1920 elements; D[79,0] is"),
        ("80x24x64 --batch 3", "skip a matrix", "1920 of 5760 elements; D[2,0,0] is"),
        ("80x24x64 --batch 3", "share a matrix", "of 5760 elements; D[1,0,"),
        ("80x24x4096", "accumulate in f16", "wrong result in"),
        ("80x24x4096 --accumulate f16", "skip a tile", "wrong result in"),
        ("80x24x4096 --dtype f32 --tf32", "skip a tile", "wrong result in"),
        ("80x24x4096 --dtype fp8", "skip a tile", "wrong result in"),
        ("80x24x4096 --dtype fp8", "skip a scale", "wrong result in"),
        ("80x24x4096 --bias", "skip the bias", "wrong result in"),
        ("80x24x4096 --dtype bf16 --beta 1", "skip c", "wrong result in"),
        ("80x24x64 --activation gelu", "use silu", "wrong result in"),
        ("80x24x4 --dtype f32 --activation gelu", "use gelu_tanh", "wrong result in"),
        ("80x24x4096 --sparse", "skip a row", "24 of 1920 elements; D[79,0] is"),
        ("80x24x4096 --sparse --dtype fp8", "skip a scale", "wrong result in"),
    ],
)
def test_a_wrong_result_has_no_time(faulty_library, flags, fault, symptom, gpu):
    line = f"bench {flags} --mode plain --no-peers --json"
    done = run(*line.split(), gpu=gpu, env={"LD_PRELOAD": faulty_library, "FAULT": fault})
    assert done.returncode == 1
    assert symptom in done.stderr
    (result,) = json.loads(done.stdout)["results"]
    assert symptom in result["error"]
    assert result["time_us"] is result["tflops"] is None


def test_a_wrong_dense_kernel_fails_a_sparse_run_and_gives_no_verdict(faulty_library):
    env = {"LD_PRELOAD": faulty_library, "FAULT": "skip a tile"}
    done = run("bench", "8x24x256", "--sparse", "--json", env=env)
    assert done.returncode == 1
    report = json.loads(done.stdout)
    (result,) = report["results"]
    assert result["time_us"] > 0
    assert "wrong result in" in result["dense"]["error"]
    assert result["vs_dense"] is report["verdict"] is None


def test_a_layer_with_a_wrong_product_has_no_time(faulty_library):
    env = {"LD_PRELOAD": faulty_library, "FAULT": "skip a term"}
    done = run("bench", "--suite", "layer", "--json", env=env)
    assert done.returncode == 1
    assert "Tilewright on Llama-3.1-8B at M = 16: wrong result in" in done.stderr
    assert {result["time_us"] for result in json.loads(done.stdout)["results"]} == {None}


def test_a_weight_that_does_not_come_back_from_packing_has_no_time(faulty_library):
    env = {"LD_PRELOAD": faulty_library, "FAULT": "unpack upside down"}
    done = run("bench", "1x24x256", "--pack", env=env)
    assert (done.returncode, done.stdout) == (1, "")
    assert "of the weight is unpacked as" in done.stderr


@pytest.mark.parametrize(
    ("fault", "symptoms"),
    [
        ("drop an index", {"lookup": "; output[", "sgd": None, "rowwise_adagrad": None}),
        ("step too far", {"lookup": None, "sgd": "of row", "rowwise_adagrad": "of row"}),
        ("use sgd", {"lookup": None, "sgd": None, "rowwise_adagrad": "of the moment of row"}),
    ],
)
def test_a_wrong_lookup_or_update_has_no_time(faulty_library, fault, symptoms):
    env = {"LD_PRELOAD": faulty_library, "FAULT": fault}
    done = run("bench", "--suite", "embedding", "--json", env=env)
    assert done.returncode == 1
    report = json.loads(done.stdout)
    for result in report["results"]:
        symptom = symptoms[result["call"]]
        assert (result["time_us"] is None) == (symptom is not None)
        assert symptom is None or symptom in result["error"]
    assert (report["groups"]["uniform"]["f32"]["gb_per_s"] is None) == bool(symptoms["lookup"])


@pytest.mark.parametrize("flags", [[], ["--check-only"]])
def test_a_wrong_top_rung_fails_the_ladder(faulty_library, flags):
    env = {"LD_PRELOAD": faulty_library, "FAULT": "skip a row"}
    done = run("ladder", "80x24x64", *flags, "--json", env=env)
    assert done.returncode == 1
    assert "Tilewright on 80x24x64 f32 rr: wrong result in" in done.stderr
    top = json.loads(done.stdout)["results"][-1]
    assert top["time_us"] is None
    assert "D[79,0] is" in top["error"]
