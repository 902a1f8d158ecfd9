"""Commands whose output nobody reads to its end."""

import os
import subprocess
import sys

import pytest
from processes import tiny_pairs


@pytest.mark.slow
@pytest.mark.parametrize("with_errors", [False, True], ids=["| head", "2>&1 | head"])
@pytest.mark.parametrize(
    "arguments", [("data", "."), ("--help",), ("score", "full", "low", "--hu-scale", "2000,-1000")], ids=lambda a: a[0]
)
def test_a_closed_pipe_ends_a_command_quietly(tmp_path, arguments, with_errors):
    reading, writing = os.pipe()
    os.close(reading)
    outcome = subprocess.run(
        [sys.executable, "-m", "ldct_bench", *arguments],
        cwd=tiny_pairs(tmp_path),
        env=os.environ | {"PYTHONUNBUFFERED": ""},
        stdout=writing,
        stderr=writing if with_errors else subprocess.PIPE,
        text=True,
        check=False,
    )
    os.close(writing)
    assert outcome.returncode == 141
    assert all(line.startswith("note: ") for line in (outcome.stderr or "").splitlines())
