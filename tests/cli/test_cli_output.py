"""Results that cannot be written are a failure."""

import os
import subprocess
from pathlib import Path

import pytest

from cli_driver import PROGRAM

MEASUREMENTS = Path(__file__).parents[1] / "data/measurements_v1.txt"
COMMANDS = [
    ["bench", "4x4x4"],
    ["bench", "1x8x8", "--pack"],
    ["explain", "4x4x4"],
    ["kernels"],
    ["ladder", "4x4x4"],
    ["tune", "--from", MEASUREMENTS],
]
LINES = [["--help"], ["--version"], *COMMANDS, *([*line, "--json"] for line in COMMANDS)]


@pytest.mark.parametrize(
    ("redirection", "cause"), [(">/dev/full", "No space left"), (">&-", "Bad file descriptor")]
)
@pytest.mark.parametrize("line", LINES, ids=lambda line: f"{line[0]} {Path(line[-1]).name}")
def test_every_command_fails_if_its_output_is_lost(tmp_path, line, redirection, cause):
    done = subprocess.run(
        ["sh", "-c", f'exec "$@" {redirection}', "sh", PROGRAM, *line],
        cwd=tmp_path,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert "cannot write" in done.stderr
    assert cause in done.stderr
