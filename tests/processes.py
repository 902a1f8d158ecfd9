"""The command as a real process, for tests that signal or kill it."""

import json
import os
import signal
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from scans import low_and_full, save_array
from shortcuts import start_command

from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import ScoringRecord


def tiny_pairs(folder, test_slices=2, shape=(48, 48)):
    """Three patients, of whom the last is tested."""
    for patient, count in enumerate((2, 1, test_slices), start=1):
        stacks = zip(*(low_and_full(1000 * patient + z, shape) for z in range(count)), strict=True)
        for side, stack in zip(("low", "full"), stacks, strict=True):
            save_array(folder / side / f"patient{patient}.npy", np.array(stack, dtype=np.float32))
    return folder


def config(folder, text):
    (folder / "run.toml").write_text(f'data = "data"\ndataset.slice_axis = 0\ndevice = "cpu"\n{text}')
    if not (folder / "data").exists():
        tiny_pairs(folder / "data")
    return folder / "run.toml"


def _nothing():
    pass


@contextmanager
def started(*arguments, prepare=_nothing, environment=None):
    """In a process group of its own, as a terminal would start it. Nothing of it outlives the block.

    `prepare` is called in the new process. The process's `errors()` is what it has written to standard error.
    """
    if sys.platform == "win32":
        pytest.skip("needs POSIX's signals and process groups")
    with tempfile.NamedTemporaryFile() as errors, Path(os.devnull).open("wb") as nowhere:
        process = start_command(list(map(str, arguments)), prepare, os.environ | (environment or {}), nowhere, errors)
        process.errors = lambda: Path(errors.name).read_text(encoding="utf-8")
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finished(*arguments, **options):
    """The exit status, and standard error."""
    with started(*arguments, **options) as process:
        return process.wait(400), process.errors()


def wait_until(condition, process=None, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.returncode is None, process.errors()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def saved_steps(run, job):
    return sorted(int(path.stem.partition("-step")[2]) for path in run.glob(f"jobs/{job}.*/checkpoints/phase*"))


def record(run, job):
    return json.loads(next(run.glob(f"jobs/{job}.fold0.seed0/job.json")).read_bytes())


def results_of(run):
    """All that must not depend on how a run was carried out."""
    patterns = ("scores.csv", "shifts.csv", "jobs/*/weights.safetensors", "jobs/*/outputs/*.npz")
    found = {str(path.relative_to(run)): path.read_bytes() for pattern in patterns for path in run.glob(pattern)}
    return found | {path.parent.name: json.loads(path.read_bytes())["curve"] for path in run.glob("jobs/*/job.json")}


def stamp_again(run):
    """Vouch for a run folder that a test has edited by hand."""
    folder = RunFolder(Path(run))
    for job in (jobs := folder.jobs()):
        folder.weights_of(job).stamp(folder.job(job).path.glob("weights.safetensors"))
        folder.outputs_of(job).stamp(sorted(folder.job(job).outputs.iterdir()))
    scoring = folder.read(ScoringRecord)
    folder.tables_of(jobs, "tables", scoring.asked(*scoring.metrics)).stamp(folder.path.glob("*.csv"))
