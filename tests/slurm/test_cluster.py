"""Against a real SLURM, which cluster.sh starts: `tox -e slurm`."""

import os
import subprocess

import pytest
from processes import config, finished, record, results_of, saved_steps, started, wait_until

import ldct_bench
from ldct_bench import UsageError

SETTINGS = """
threads = 2
steps = 600
checkpoint_seconds = 1000
plugins = "crash.py"
[settings.cncl]
channels = 4
training = {batch = 2, patch_px = 32}
"""
CRASH = """
import ctypes
from ldct_bench import Denoiser, register

@register("crash")
class Crash(Denoiser):
    def denoise(self, scan):
        ctypes.string_at(0)
"""
JOB = "cncl.fold0.seed0"


@pytest.fixture
def file(tmp_path, own_registry):
    if "LDCT_TEST_CLUSTER" not in os.environ:  # never a cluster that the machine happens to belong to
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root, slurm-wlm and munge, and cluster.sh")
    (tmp_path / "crash.py").write_text(CRASH)
    return config(tmp_path, SETTINGS)


def slurm(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout.strip()


def standing(run, job=JOB):
    return ldct_bench.status(run).set_index("job").loc[job]


def test_a_job_that_is_preempted_and_timed_out_gives_the_local_scores(file, tmp_path):
    run, local = tmp_path / "a run at 25%x", ldct_bench.run("cncl", config=file, out=tmp_path / "local", quiet=True)
    command = ("run", "--config", file, "--out", run, "--methods", "cncl,crash", "--executor", "slurm")

    def training():
        return (run / "jobs" / JOB / "progress.json").exists()

    def release():
        """SLURM would hold a requeued job back for two minutes."""
        wait_until(lambda: standing(run).slurm.endswith("PENDING"))
        slurm("scontrol", "update", f"JobId={number}", "StartTime=now")

    with started(*command) as process:
        wait_until(training, process)
        number = standing(run).slurm.split()[0]
        slurm("sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
        wait_until(lambda: standing(run).state == "queued", process)
        assert standing(run).detail == f"saved at step {saved_steps(run, 'cncl')[0]}"
        process.terminate()
        process.wait()
        assert f"continue in SLURM. To stop them: scancel {number}" in process.errors()

    with pytest.raises(UsageError, match="has jobs in SLURM"):
        ldct_bench.run("cncl", config=file, out=run)
    with pytest.raises(UsageError, match="in SLURM with other settings"):
        ldct_bench.run("cncl", config=file, out=run, executor="slurm", settings={"cncl": {"channels": 2}})

    with started(*command) as process:
        release()
        wait_until(training, process)
        slurm("scancel", "--signal=USR2", number)  # as SLURM does before the time limit
        release()
        assert len(saved_steps(run, "cncl")) == 2
        process.wait(300)
        message = process.errors()
    assert process.returncode == 1
    assert (run / f"slurm/{number}_0_log.out").stat().st_size
    assert f"CNCL: done as SLURM job {number}" in message
    assert record(run, "crash")["cause"] == "its process was killed by SIGSEGV"
    assert results_of(run) == results_of(local.path) | {"crash.fold0.seed0": []}


def test_a_refused_or_cancelled_job_is_told(file, tmp_path):
    run = tmp_path / "run"
    command = ("run", "--config", file, "--out", run, "--methods", "input", "--executor", "slurm")
    file.write_text((text := file.read_text()) + '[slurm]\npartition = "nowhere"')
    status, message = finished(*command)
    assert (status, "nvalid partition" in message.splitlines()[-1]) == (2, True)

    file.write_text(text + "[slurm]\nsbatch.hold = true")
    with started(*command) as process:
        wait_until(lambda: (ldct_bench.status(run).state == "queued").all(), process)
        slurm("scancel", standing(run, "gaussian.fold0.seed0").slurm.split()[0])
        slurm("scontrol", "release", standing(run, "input.fold0.seed0").slurm.split()[0])
        process.wait(200)
    assert (process.returncode, record(run, "input")["status"]) == (1, "done")
    assert "ended as CANCELLED" in record(run, "gaussian")["cause"]


def test_jobs_inherit_nothing_of_a_job_that_submits_them_and_keep_the_users_defaults(file, tmp_path):
    run, seen = tmp_path / "run", tmp_path / "environment"
    file.write_text(f"{file.read_text()}[slurm]\nsetup = ['env > {seen}']")
    outer_job = {"SLURM_MEM_PER_GPU": "9000", "SLURM_CPU_BIND": "mask_cpu:0xF000", "SLURM_NTASKS": "64"}
    own = {"SBATCH_PARTITION": "urgent", "SQUEUE_PARTITION": "usual"}
    command = ("run", "--config", file, "--out", run, "--methods", "input", "--executor", "slurm")
    status, message = finished(*command, environment=outer_job | own)
    assert (status, "done as SLURM job" in message) == (0, True), message
    lines = set(seen.read_text().splitlines())
    assert "SLURM_JOB_PARTITION=urgent" in lines
    assert not lines & {f"{name}={value}" for name, value in outer_job.items()}


def test_an_evaluation_on_the_cluster_gives_the_local_scores(file, tmp_path):
    source = ldct_bench.run("redcnn", config=file, steps=5, out=tmp_path / "source", quiet=True)
    options = {"data": tmp_path / "data", "dataset": {"slice_axis": 0}, "unseen_only": True, "threads": 2}
    found = ldct_bench.evaluate(source, executor="slurm", device="cpu", out=tmp_path / "out", quiet=True, **options)
    assert (found.path / "scores.csv").read_bytes() == (source.path / "scores.csv").read_bytes()
    assert len(list(found.path.glob("slurm/*.out"))) == 3
