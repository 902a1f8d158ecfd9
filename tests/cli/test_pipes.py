"""Commands whose output nobody reads to its end."""

import errno
import io
import os
import subprocess
import sys

import pytest
from processes import tiny_pairs

from ldct_bench.cli import main
from ldct_bench.core import system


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


def invalid_argument(*_, **__):
    raise OSError(errno.EINVAL, "Invalid argument")


@pytest.mark.parametrize("arguments", [["studies"], ["--help"]], ids=lambda a: a[0])
def test_it_ends_quietly_on_the_error_by_which_windows_reports_a_closed_pipe(monkeypatch, capsys, arguments):
    class ClosedPipe(io.StringIO):
        write = invalid_argument

    with monkeypatch.context() as patch:
        patch.setattr(system, "IS_WINDOWS", True)
        patch.setattr(sys, "stdout", ClosedPipe())
        assert main.main(arguments) == 141
    assert capsys.readouterr().err == ""


def test_the_same_error_from_elsewhere_is_reported(monkeypatch, cli):
    monkeypatch.setattr(system, "IS_WINDOWS", True)
    monkeypatch.setattr(main, "app", invalid_argument)
    outcome = cli("studies")
    assert (outcome.status, outcome.err.strip()) == (1, "error: Invalid argument")
