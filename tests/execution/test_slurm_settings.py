import os
import subprocess
import sys
from pathlib import Path

import pytest

from ldct_bench import UsageError
from ldct_bench.execution import slurm
from ldct_bench.execution.slurm_settings import SlurmSettings
from ldct_bench.store.folder import RunFolder


@pytest.mark.parametrize(
    ("given", "with_gpu", "without"),
    [
        ({"gpu": True}, {"gres": "gpu:1"}, {}),
        ({"sbatch": {"gres": "gpu:a100:1", "qos": "low"}}, {"gres": "gpu:a100:1", "qos": "low"}, {"qos": "low"}),
        ({"gpu": True, "sbatch": {"gpus": 1, "mem_per_gpu": "9G"}}, {"gpus": 1, "mem-per-gpu": "9G"}, {}),
        ({"sbatch": {"gpus_per_node": "v100:1"}}, {"gpus-per-node": "v100:1"}, {}),
        ({"gpu": True, "sbatch": {"gres": "scratch:10G"}}, {"gres": "scratch:10G,gpu:1"}, {"gres": "scratch:10G"}),
    ],
)
def test_a_gpu_is_asked_for_once_and_only_by_jobs_that_use_it(given, with_gpu, without):
    asked = SlurmSettings(**given)
    assert (asked.asks_for_gpus, asked.options(with_gpu=True), asked.options(with_gpu=False)) == (
        True,
        with_gpu,
        without,
    )


def test_other_resources_ask_for_no_gpu():
    assert not SlurmSettings(sbatch={"gres": "scratch:10G"}).asks_for_gpus


@pytest.mark.parametrize("given", [{"gpu": False, "sbatch": {"gpus": 1}}, {"sbatch": {"gpus": 1, "gres": "gpu:1"}}])
def test_options_that_disagree_are_refused(given):
    with pytest.raises(ValueError, match="asks for"):
        SlurmSettings(**given)


def test_a_path_that_submitit_would_rewrite_is_refused():
    with pytest.raises(UsageError, match="%a"):
        slurm.check([], Path("/runs/25%and50%"), submitting=False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs the user numbers of POSIX, as SLURM does")
def test_the_poll_asks_for_the_submitters_jobs_alone(tmp_path, monkeypatch):
    def squeue(command, env, **_):
        asked.append(([word for word in command if word.startswith("--user")], "SQUEUE_NAMES" in env))
        return subprocess.CompletedProcess(command, 0, "", "")

    asked, script = [], tmp_path / "slurm/7_submission.sh"
    script.parent.mkdir()
    script.touch()
    monkeypatch.setenv("SQUEUE_NAMES", "another")
    monkeypatch.setattr(slurm.shutil, "which", str)
    monkeypatch.setattr(slurm.subprocess, "run", squeue)
    slurm.queued(RunFolder(tmp_path))
    submitter = os.getuid()
    monkeypatch.setattr(os, "getuid", lambda: 54321)  # a colleague looks
    slurm.queued(RunFolder(tmp_path))
    assert asked == [([f"--user={submitter}"], False), ([f"--user=54321,{script.owner()}"], False)]
