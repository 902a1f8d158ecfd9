"""`ldct-bench status`: where a run's jobs stand. It changes nothing, and works while they run."""

import json

import pandas as pd

from ldct_bench.core.progress import read_progress
from ldct_bench.execution.resume import saved_work
from ldct_bench.execution.slurm import Queued, queued
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import JobRecord
from ldct_bench.workflows.configs.config import path_argument
from ldct_bench.workflows.configs.keywords import FilePath


def _state(folder: JobFolder, job: JobRecord, in_slurm: Queued | None) -> tuple[str, str]:
    """Return a job's state, and its detail."""
    if job.status != "pending":
        return job.status, job.cause
    if folder.is_running() or (in_slurm and in_slurm.state == "RUNNING"):
        return "running", "{} {}/{}".format(*progress) if (progress := read_progress(folder.progress)) else "starting"
    saved = saved_work(folder, job)
    if in_slurm and in_slurm.is_live:
        return "queued", saved
    return "interrupted" if saved else "waiting", saved


def _validation(folder: JobFolder) -> str:
    if not folder.validation.exists():
        return ""
    scores = json.loads(folder.validation.read_bytes())
    return "{psnr:.2f} dB, SSIM {ssim:.4f} on crops, at step {step:,}".format(**scores)


def status(run: FilePath) -> pd.DataFrame:
    """Tell where a run's jobs stand, as `ldct-bench status` does. It works while they run.

    Args:
        run: A run folder, or its `Results`.

    Returns:
        A row per `job`. Its `state` is done, failed, running, queued, interrupted or waiting. `detail` is the cause of
        a failure, or how far the job is. `slurm` is its number and state there, and `validation` a training's latest
        score, on crops.

    Example:
        >>> set(ldct_bench.status("runs/first")["state"])
        {'done'}
    """
    folder = RunFolder.existing(path_argument(run, "run"))
    in_slurm = queued(folder)
    rows = []
    for job in folder.jobs():
        job_folder, queued_as = folder.job(job), in_slurm.get(job.name)
        number = "{} {}".format(*queued_as) if queued_as else ""
        rows.append((job.name, *_state(job_folder, job, queued_as), number, _validation(job_folder)))
    return pd.DataFrame(rows, columns=["job", "state", "detail", "slurm", "validation"])
