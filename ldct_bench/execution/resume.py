"""The one place that decides what a run folder keeps when a command is given again.

A job whose settings, code, files and data are unchanged keeps all that its `Stage` has stored. Any other is moved to
superseded/, with the method's other seeds and folds. A folder of other data is refused.
"""

import shutil
import time
from collections.abc import Iterable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import remove_leftovers, write_bytes
from ldct_bench.registry.dependencies import changed
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import DataRecord, JobRecord, RunRecord


class Stage(IntEnum):
    """How far a job has come, by what it has stored."""

    NEW = 0
    TRAINING = 1  # checkpoints
    FITTED = 2  # weights, fitted or given, and perhaps the outputs of some test slices
    TESTED = 3  # all outputs, and the costs


def stage_of(folder: JobFolder, job: JobRecord) -> Stage:
    if job.costs:
        return Stage.TESTED
    if job.fit_costs:
        return Stage.FITTED
    return Stage.TRAINING if folder.saved_step() else Stage.NEW


def saved_work(folder: JobFolder, job: JobRecord) -> str:
    """In words: what an unfinished job would resume from."""
    stage = stage_of(folder, job)
    if job.model:
        return "partly denoised" if folder.outputs.exists() else ""
    if stage >= Stage.FITTED:
        return "fitted"
    return f"saved at step {folder.saved_step():,}" if stage == Stage.TRAINING else ""


def holds_work(run: RunFolder, job: JobRecord) -> bool:
    return bool(job.costs or saved_work(run.job(job), job))


def discard_unusable(folder: JobFolder, job: JobRecord) -> None:
    """Leaves only what belongs to the job's stage, so that every output found later is that of the stored weights."""
    remove_leftovers(folder.path)
    unusable = folder.checkpoints if stage_of(folder, job) >= Stage.FITTED else folder.outputs
    shutil.rmtree(unusable, ignore_errors=True)


def _is_like(run: RunFolder, earlier: JobRecord, job: JobRecord) -> bool:
    """In all but fold and seed."""
    same = earlier.spec() | {"fold": job.fold, "seed": job.seed} == job.spec()
    return same and not changed(run.job(earlier), job.source_folder, job.registered_name)


def outdated(run: RunFolder, jobs: Iterable[JobRecord]) -> list[JobRecord]:
    """These methods' jobs under other settings or code, whatever their seed. None of them may be averaged in."""
    by_family = {job.family: job for job in jobs}
    return [one for family, job in by_family.items() for one in run.jobs(family) if not _is_like(run, one, job)]


def earlier_attempt(run: RunFolder, job: JobRecord) -> JobRecord | None:
    """What the folder holds of this very job."""
    folder = run.job(job)
    return earlier if folder.exists() and _is_like(run, earlier := folder.read(), job) else None


def _is_finished(earlier: JobRecord, applied: str) -> bool:
    return earlier.status == "done" and earlier.applied == applied


def states_of(run: RunFolder, jobs: Sequence[JobRecord], applied: str) -> list[str]:
    """In words: what `enqueue` would find. `applied` is the fingerprint of the scans without a reference."""
    changed_families = {old.family for old in outdated(run, jobs) if holds_work(run, old)}

    def state(job: JobRecord) -> str:
        earlier = earlier_attempt(run, job)
        if earlier is None:
            return "changed" if job.family in changed_families else "new"
        if _is_finished(earlier, applied):
            return "done"
        return "failed before" if earlier.cause else saved_work(run.job(job), earlier) or "new"

    return list(map(state, jobs))


def _supersede(run: RunFolder, job: JobRecord) -> None:
    """Work is moved to superseded/, never deleted."""
    if holds_work(run, job):
        (run.path / "superseded").mkdir(exist_ok=True)
        run.job(job).path.rename(run.path / "superseded" / f"{job.name}.{time.time_ns()}")
    else:
        shutil.rmtree(run.job(job).path)


def enqueue(run: RunFolder, planned: Sequence[tuple[JobRecord, Path | None]], applied: str) -> list[JobRecord]:
    """Make the jobs' folders ready, and return the jobs that these do not already hold, finished.

    Each comes with its model's weights, or else with those that its training starts from.
    """
    for other in outdated(run, (job for job, _ in planned)):
        _supersede(run, other)
    return [job for job, weights in planned if _prepare(run, job, applied, weights)]


def _prepare(run: RunFolder, job: JobRecord, applied: str, weights: Path | None) -> bool:
    folder = run.job(job)
    if earlier := earlier_attempt(run, job):
        if earlier.card.title != job.card.title:  # a config file's, which is no part of any hash
            earlier.card.title = job.card.title
            folder.write(earlier)
        if _is_finished(earlier, applied):
            return False
        # A resumed job keeps its threads, on which its floating-point order depends.
        threads = earlier.threads if earlier.threads and holds_work(run, earlier) else job.threads
        again = {"status": "pending", "cause": "", "notes": [], "threads": threads, "source_folder": job.source_folder}
        folder.write(earlier.model_copy(update=again))
        return True
    shutil.rmtree(folder.path, ignore_errors=True)
    if weights:
        write_bytes(folder.weights if job.model else folder.start, weights.read_bytes())
    folder.write(job)
    return True


def refuse_mixing(run: RunFolder, *, in_use: bool, evaluating: bool = False, **ours: Any) -> None:
    """Results belong together only if they share the preset, the budget, the data and the split."""
    if not run.has(RunRecord) or not (in_use or any(holds_work(run, job) for job in run.jobs())):
        return
    earlier = run.read(RunRecord)
    theirs = earlier.settings | {"data": earlier.data_fingerprint, "split": earlier.split}
    if run.has(DataRecord) and run.read(DataRecord).is_evaluation != evaluating:
        raise UsageError(f"{run.path} was made by `{'run' if evaluating else 'evaluate'}`: give another --out")
    for what, value in ours.items():
        if theirs[what] != value:
            what = "data or test subjects" if evaluating else what
            raise UsageError(f"{run.path} holds a run that differs in its {what}: give another --out")


def discard_other_data(run: RunFolder, data_fingerprint: str) -> None:
    """For a folder that `refuse_mixing` has passed, and that so holds no work on other data."""
    if run.has(RunRecord) and run.read(RunRecord).data_fingerprint != data_fingerprint:
        for stale in ("images", "jobs"):
            shutil.rmtree(run.path / stale, ignore_errors=True)
        (run.path / "scoring.json").unlink(missing_ok=True)
