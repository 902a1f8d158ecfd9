"""`ldct-bench status`: where a run's jobs stand. It changes nothing, and works while they run."""

import os
from pathlib import Path

import pandas as pd

from ldct_bench.jobs.slurm import Queued, queued
from ldct_bench.store.folder import JobFolder, RunFolder, read_progress
from ldct_bench.store.records import JobRecord


def saved_work(folder: JobFolder, job: JobRecord) -> str:
    """What an unfinished job would go on from."""
    if job.costs or job.fit_costs:
        return "fitted"
    return f"saved at step {step:,}" if (step := folder.saved_step()) else ""


def _standing(folder: JobFolder, job: JobRecord, in_slurm: Queued | None) -> tuple[str, str]:
    if job.status != "pending":
        return job.status, job.cause
    if folder.is_running() or (in_slurm and in_slurm.state == "RUNNING"):
        return "running", "{} {}/{}".format(*progress) if (progress := read_progress(folder.progress)) else "starting"
    saved = saved_work(folder, job)
    return "queued" if in_slurm and in_slurm.is_live else "interrupted" if saved else "waiting", saved


def status(run: str | os.PathLike[str]) -> pd.DataFrame:
    """A row per job.

    Returns:
        `job`; `state`, which is done, failed, running, queued, interrupted or waiting; `detail`, which is the cause
        of a failure or how far the job is; and `slurm`, its number and state there.
    """
    folder = RunFolder.existing(Path(run))
    in_slurm = queued(folder)
    rows = [
        (job.name, *_standing(folder.job(job), job, one := in_slurm.get(job.name)), "{} {}".format(*one) if one else "")
        for job in folder.jobs()
    ]
    return pd.DataFrame(rows, columns=["job", "state", "detail", "slurm"])
