"""bench declares cuBLAS's interface by hand, so that it builds without cuBLAS's headers."""

import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def test_the_declarations_match_the_toolkit():
    nvcc = shutil.which("nvcc")
    headers = Path(nvcc).resolve().parents[1] / "include" if nvcc else None
    if not (headers and (headers / "cublasLt.h").exists() and shutil.which("c++")):
        pytest.skip("needs a C++ compiler and cuBLAS's headers")
    flags = ["-std=c++20", "-fsyntax-only", f"-I{headers}", f"-I{HERE.parents[1] / 'cli'}"]
    done = subprocess.run(
        ["c++", *flags, HERE / "cublas_abi_check.cpp"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
