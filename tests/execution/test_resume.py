"""A run that is killed, stopped or out of disk resumes to the very same result."""

import os
import shutil
import signal
import time
from functools import partial

import numpy as np
import pytest
from processes import config, finished, record, results_of, saved_steps, started, tiny_pairs, wait_until
from windows import needs_posix

import ldct_bench
from ldct_bench import UsageError

CNCL = """
methods = "cncl"
checkpoint_seconds = 0
steps = 200
[settings.cncl]
channels = 4
training = {batch = 2, patch_px = 32}
"""
JOB = "cncl.fold0.seed0"


as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.default_int_handler)


def small_disk():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """CNCL, with its two optimisers, its discriminator and its batch norms."""
    file = config(tmp_path_factory.mktemp("unbroken"), CNCL)
    return file, ldct_bench.run(config=file, out=file.parent / "run", quiet=True)


@pytest.mark.slow
def test_twenty_kills_at_random_moments_change_no_bit(unbroken, tmp_path):
    (file, expected), run, rng = unbroken, tmp_path / "run", np.random.default_rng(9)
    job, kills = run / "jobs" / JOB, 0

    def trained_past(step):
        return lambda: max(saved_steps(run, "cncl"), default=0) > step or (job / "weights.safetensors").exists()

    # Each kill comes a random time after a landmark, so that they fall all over the run on a machine of any speed.
    landmarks = [run.exists, (run / "run.json").exists, (job / "job.json").exists]
    landmarks += [
        (run / f"jobs/{name}.fold0.seed0/{file}").exists
        for name in ("gaussian", "input")
        for file in ("log.txt", "outputs")
    ]
    landmarks += [trained_past(step) for step in sorted(rng.integers(150, size=7))]
    landmarks += [(job / name).exists for name in ("weights.safetensors", "outputs")]
    landmarks += [
        lambda: record(run, "cncl")["status"] == "done",
        (run / "scores.csv").exists,
        (run / ".report").exists,
    ]
    landmarks += [(run / ".report/index.html").exists]
    for landmark in landmarks:
        with started("run", "--config", file, "--out", run) as process:
            wait_until(landmark, process)
            time.sleep(rng.exponential(0.03))
            # The run alone, which orphans its job; or both at once.
            (os.kill if rng.random() < 0.5 else os.killpg)(process.pid, signal.SIGKILL)
            kills += process.wait() == -signal.SIGKILL
            time.sleep(0.2)
    assert kills == 20
    assert finished("run", "--config", file, "--out", run)[0] == 0
    assert results_of(run) == results_of(expected.path)
    assert (run / "report/index.html").exists()
    assert not [*run.rglob(".[0-9]*"), *run.glob("jobs/*/checkpoints")]


@needs_posix
@pytest.mark.slow
def test_signals_a_full_disk_and_a_damaged_checkpoint_lose_nothing(unbroken, tmp_path, cli):
    (original, expected), run = unbroken, tmp_path / "run"
    (file := original.with_name("rarely.toml")).write_text(
        original.read_text().replace("seconds = 0", "seconds = 1000")
    )
    command, progress = ("run", "--config", file, "--out", run), run / "jobs" / JOB / "progress.json"

    for count, (send, number) in enumerate(((os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)), start=1):
        with started(*command, prepare=as_in_a_terminal) as process:
            wait_until(progress.exists, process)
            assert ldct_bench.status(run).set_index("job").state[JOB] == "running"
            send(process.pid, number)
            assert (process.wait(), len(saved_steps(run, "cncl"))) == (130, count)
            assert "the same command resumes" in process.errors()
    older, newer = saved_steps(run, "cncl")
    assert f"interrupted  saved at step {newer}" in cli("status", run).out
    with pytest.raises(UsageError, match="differs in its steps"):
        ldct_bench.run(config=file, out=run, steps=5)

    status, message = finished("run", "--config", original, "--out", run, prepare=small_disk)
    assert (status, saved_steps(run, "cncl"), record(run, "cncl")["status"]) == (1, [older, newer], "pending")
    assert "is full" in message.splitlines()[-1]

    damaged = next(run.glob(f"jobs/{JOB}/checkpoints/*0{newer}.safetensors"))
    content = bytearray(damaged.read_bytes())
    content[-1000] ^= 1
    damaged.write_bytes(content)
    outcome = cli(*command)
    assert outcome.status == 0
    assert f"{damaged.name} is damaged, so its steps are taken again; resumed from step {older}" in outcome.err
    assert results_of(run) == results_of(expected.path)


@pytest.mark.slow
def test_a_second_process_is_refused_while_the_first_works(unbroken, tmp_path, cli):
    with started("run", "--config", unbroken[0], "--out", tmp_path / "run") as first:
        wait_until((tmp_path / "run/run.json").exists, first)
        second = cli("run", "--config", unbroken[0], "--out", tmp_path / "run")
    assert (second.status, "another process is working" in second.err) == (2, True)


@pytest.mark.slow
def test_a_dry_run_tells_what_would_be_replaced_and_replaces_nothing(unbroken, tmp_path):
    run = shutil.copytree(unbroken[1].path, tmp_path / "run")
    jobs = ldct_bench.dry_run(config=unbroken[0], out=run, settings={"cncl": {"channels": 2}}, seeds=2, quiet=True)
    assert jobs.state.tolist() == ["done", "done", "changed", "changed"]
    assert results_of(run) == results_of(unbroken[1].path)


DRAWN = """
import os
from pathlib import Path
import numpy as np
from ldct_bench import Denoiser, register

@register("drawn")
class Drawn(Denoiser):
    slicewise = True

    def fit(self, train, validation):
        self.model = {"shift": np.random.default_rng().uniform(1, 100)}  # never repeats

    def denoise(self, scan):
        if (fuse := Path(__file__).with_name("fuse")).exists() and list(fuse.parent.glob("run/jobs/drawn*/outputs/*")):
            fuse.unlink()
            os._exit(9)
        return scan.hu + self.model["shift"]
"""


@pytest.mark.usefixtures("own_registry")
@pytest.mark.slow
def test_outputs_of_two_different_fits_are_never_mixed(tmp_path):
    (tmp_path / "drawn.py").write_text(DRAWN)
    (tmp_path / "fuse").touch()
    tiny_pairs(tmp_path / "data", test_slices=6)
    options = {"config": config(tmp_path, 'plugins = "drawn.py"'), "out": tmp_path / "run", "quiet": True}
    assert ldct_bench.run("drawn", **options).failed
    shifts = ldct_bench.run("drawn", **options).shifts.pivot(index="slice", columns="method", values="value")
    assert np.ptp(shifts.drawn - shifts.input) < 1e-3
