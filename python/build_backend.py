"""scikit-build-core's backend, with NVIDIA's compiler packages added on a machine without nvcc."""

# The linters run without scikit-build-core.
# mypy: disable-error-code="import-not-found"

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

OLDEST_CUDA = (12, 5)
TOOLKIT = "cuda-toolkit[nvcc,nvvm,crt,cccl,cudart,culibos,nvtx]==13.0.2"


def has_nvcc() -> bool:
    """Whether there is one, and it is recent enough."""
    nvcc = shutil.which(os.environ.get("CUDACXX") or "nvcc")
    if nvcc is None:
        return False
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout
    release = re.search(r"release (\d+)\.(\d+)", banner)
    return release is not None and tuple(map(int, release.groups())) >= OLDEST_CUDA


def link_toolkit(toolkit: Path) -> Path:
    """Mirror NVIDIA's packages, with the links that nvcc and CMake expect, and return nvcc."""
    roots = (Path(folder, "nvidia/cu13").absolute() for folder in sys.path)
    packages = next((root for root in roots if (root / "bin/nvcc").exists()), None)
    if packages is None:
        raise SystemExit(f"Tilewright needs nvcc: put it on PATH, or run: pip install '{TOOLKIT}'")
    shutil.copytree(packages, toolkit, copy_function=os.symlink)
    (toolkit / "lib64").symlink_to("lib")
    (toolkit / "lib/libcudart.so").symlink_to("libcudart.so.13")
    return toolkit / "bin/nvcc"


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    requirements: list[str] = build.get_requires_for_build_wheel(config_settings)
    return requirements if has_nvcc() else [*requirements, TOOLKIT]


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        if not has_nvcc():
            os.environ["CUDACXX"] = str(link_toolkit(Path(scratch, "cuda")))
        wheel: str = build.build_wheel(wheel_directory, config_settings, metadata_directory)
    return wheel
