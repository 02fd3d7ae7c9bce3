"""The `mma.sync` code in the library that the command line loads.

Accumulating in f16 gains speed only on GeForce cards, and only through an instruction of its own.
Rounding f32 accumulators would give much the same results, so only the disassembly can tell.
"""

import os
import re
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

from cli_driver import PROGRAM

# A kernel's symbol names its arithmetic (src/gemm/mainloop/arithmetic.hpp). Each has one
# instruction for dense inputs and one for a packed 2:4 weight.
INSTRUCTIONS = {
    "F16IntoF16": {"HMMA.16816.F16", "HMMA.SP.16832.F16"},
    "F16IntoF32": {"HMMA.16816.F32", "HMMA.SP.16832.F32"},
    "Bf16IntoF32": {"HMMA.16816.F32.BF16", "HMMA.SP.16832.F32.BF16"},
}


def find_tool(name: str) -> Path:
    package = f"nvidia-cuda-{name}"
    try:
        files = metadata.files(package) or []
    except metadata.PackageNotFoundError:
        pytest.skip(f"needs {package}, from scripts/requirements/test.txt")
    return next(Path(file.locate()) for file in files if file.name == name)


@pytest.fixture(scope="module")
def multiplies() -> dict[str, set[str]]:
    """The `mma.sync` instructions of each kernel, by its symbol, for the oldest GPU with any."""

    def dump(*options: str) -> str:
        return subprocess.run(
            [find_tool("cuobjdump"), *options, library()],
            env=os.environ | {"NVDISASM_PATH": str(find_tool("nvdisasm").parent)},
            capture_output=True,
            text=True,
            check=True,
        ).stdout

    built = {int(number) for number in re.findall(r"sm_(\d+)", dump("--list-elf"))}
    oldest = min((each for each in built if each >= 80), default=None)
    if oldest is None:
        pytest.skip("the build is for GPUs that have no such instruction")
    listing = dump("--dump-sass", "--gpu-architecture", f"sm_{oldest}")
    kernels = (text.partition("\n") for text in listing.split("Function : ")[1:])
    return {symbol: set(re.findall(r"HMMA[.\w]*", code)) for symbol, _, code in kernels}


def library() -> Path:
    return next(PROGRAM.parents[1].glob("lib*/libtilewright.so"))


@pytest.mark.parametrize("kernel", ["mma_kernel", "skinny_mma_kernel"])
@pytest.mark.parametrize("arithmetic", INSTRUCTIONS)
def test_a_kernel_accumulates_with_the_instruction_of_its_type(
    multiplies: dict[str, set[str]], kernel: str, arithmetic: str
) -> None:
    name = f"{len(kernel)}{kernel}I"  # As a template's name is mangled.
    found = [used for symbol, used in multiplies.items() if name in symbol and arithmetic in symbol]
    assert all(len(used) == 1 for used in found)
    assert set().union(*found) == INSTRUCTIONS[arithmetic]


@pytest.mark.parametrize("arithmetic", INSTRUCTIONS)
def test_the_tiny_kernel_accumulates_with_the_dense_instruction_of_its_type(
    multiplies: dict[str, set[str]], arithmetic: str
) -> None:
    (used,) = (u for name, u in multiplies.items() if "tiny_kernel" in name and arithmetic in name)
    assert used == {each for each in INSTRUCTIONS[arithmetic] if ".SP." not in each}


def test_no_other_kernel_accumulates_in_f16(multiplies: dict[str, set[str]]) -> None:
    others = [used for symbol, used in multiplies.items() if "F16IntoF16" not in symbol]
    assert others
    assert INSTRUCTIONS["F16IntoF16"].isdisjoint(set().union(*others))


@pytest.mark.parametrize(
    "kernel", ["11ffma_kernel", "sliced_ffma_kernel", "tiny_kernel.*Arithmetic"]
)
def test_true_f32_kernels_stay_off_the_tensor_cores(
    multiplies: dict[str, set[str]], kernel: str
) -> None:
    found = [used for symbol, used in multiplies.items() if re.search(kernel, symbol)]
    assert found
    assert not any(found)
