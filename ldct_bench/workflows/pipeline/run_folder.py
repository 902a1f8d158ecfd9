"""Claiming and locking a run folder, and recording checked data in it."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ldct_bench.core.errors import BusyError, UsageError
from ldct_bench.core.files import remove_leftovers
from ldct_bench.core.progress import Display
from ldct_bench.core.windows_paths import refuse_unwritable
from ldct_bench.execution import devices, resume, slurm
from ldct_bench.store.folder import RUN_CHARACTERS, RunFolder
from ldct_bench.store.pseudonyms import Pseudonyms
from ldct_bench.store.records import DataRecord, RunRecord
from ldct_bench.workflows.pipeline import staging

MARKER = ".ldct-bench"  # claims a folder before there is a run.json to write


def new_or_existing_run(path: Path) -> RunFolder:
    """Return a new, empty or existing run folder. Any other folder is refused."""
    refuse_unwritable(path, RUN_CHARACTERS)
    if (path / "run.json").exists():
        return RunFolder.existing(path)
    if path.exists() and not (path.is_dir() and ((path / MARKER).exists() or not any(path.iterdir()))):
        raise UsageError(f"{path} exists and is not a run folder: give --out a new or empty folder")
    return RunFolder(path.absolute())


def _claim(path: Path) -> RunFolder:
    run = new_or_existing_run(path)
    try:
        path.mkdir(parents=True, exist_ok=True)
        (path / MARKER).touch()
    except OSError as error:
        raise UsageError(f"cannot create {path}: {error.strerror}. Give another --out") from None
    return run


@dataclass(frozen=True)
class Fingerprints:
    """Of the pairs with their split, and of the `--unpaired` scans."""

    paired: str
    unpaired: str


@dataclass(frozen=True)
class CheckedData:
    """What may be used, under the names that reports use. `faults` are of suspect pairs, `notes` for the terminal."""

    data: DataRecord
    pseudonyms: Pseudonyms
    fingerprints: Fingerprints
    faults: Sequence[str]
    notes: list[str]


@dataclass(frozen=True)
class Workspace(CheckedData):
    """`submitted` are the jobs that an earlier command left at work in SLURM."""

    run: RunFolder
    submitted: dict[str, slurm.Queued]


def _still_at_work(run: RunFolder, executor: str) -> dict[str, slurm.Queued]:
    """Return the jobs in SLURM, if this run is to wait for them. Any other process at work on a job is refused."""
    submitted = slurm.live(run)
    if submitted and executor != "slurm":
        fix = slurm.how_to_cancel(submitted)
        raise UsageError(f"{run.path} has jobs in SLURM: wait for them with --executor slurm, or run `{fix}`")
    for job in run.jobs():  # that of a run which was killed just now needs a moment to notice
        if job.status == "pending" and job.name not in submitted and run.job(job).is_running(wait_seconds=5):
            raise BusyError(run.job(job).path)
    return submitted


@contextmanager
def working_in(path: Path, executor: str) -> Iterator[tuple[RunFolder, dict[str, slurm.Queued]]]:
    """Hold the folder's lock, and yield it with its jobs in SLURM. A new folder does not outlast a refusal."""
    is_new, run = not path.exists(), _claim(path)
    try:
        with run.locked():
            if not (submitted := _still_at_work(run, executor)):
                remove_leftovers(run.path)
            yield run, submitted
    except UsageError as error:
        if is_new and not isinstance(error, BusyError) and not (run.path / "jobs").exists():
            shutil.rmtree(run.path, ignore_errors=True)
        raise


def prepared(
    run: RunFolder,
    submitted: dict[str, slurm.Queued],
    checked: CheckedData,
    settings: dict[str, Any],
    device: str,
    display: Display,
) -> Workspace:
    """Write run.json, data.json and the test images."""
    resume.discard_other_data(run, checked.fingerprints.paired)
    run.write(
        RunRecord(
            settings=settings,
            versions=devices.versions(),
            hardware=devices.describe(device),
            split=staging.describe_splits(checked.data.index, checked.data.splits),
            data_fingerprint=checked.fingerprints.paired,
            suspect_pairs=dict(Counter(checked.faults)),
        )
    )
    staging.stage_pairs(run, checked.data, checked.pseudonyms, checked.fingerprints.paired, display)
    return Workspace(**vars(checked), run=run, submitted=submitted)
