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
    subprocess.run(["c++", *flags, HERE / "faulty_matmul.cpp", "-o", library], check=True)
    return str(library)


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=needs_gpu)])
@pytest.mark.parametrize(
    ("fault", "symptom"),
    [("skip a term", "wrong result in"), ("skip a row", "24 of 1920 elements; D[79,0] is")],
)
def test_a_wrong_result_has_no_time(faulty_library, fault, symptom, gpu):
    line = "bench 80x24x16384 --dtype bf16 --mode plain --no-peers --json"
    done = run(*line.split(), gpu=gpu, env={"LD_PRELOAD": faulty_library, "FAULT": fault})
    assert done.returncode == 1
    assert symptom in done.stderr
    (result,) = json.loads(done.stdout)["results"]
    assert symptom in result["error"]
    assert result["time_us"] is result["tflops"] is None
