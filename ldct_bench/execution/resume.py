"""What a run folder keeps when a command is given again.

A job that would be made from the same settings, code, files and data keeps all that its `Stage` has stored, as far as
the stamps still hold. Any other is moved to superseded/, with the method's other seeds and folds. A folder of other
data is refused.
"""

import shutil
import time
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import remove_leftovers, write_bytes
from ldct_bench.core.held_files import move, remove
from ldct_bench.core.windows_paths import portable, refuse_unwritable
from ldct_bench.registry import dependencies
from ldct_bench.registry.models import would_fit_alike
from ldct_bench.store.folder import JOB_CHARACTERS, JobFolder, RunFolder
from ldct_bench.store.outputs import is_readable
from ldct_bench.store.records import AppliedRecord, DataRecord, JobRecord, RunRecord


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
    """Say what an unfinished job would resume from."""
    stage = stage_of(folder, job)
    if job.model:
        return "partly denoised" if folder.outputs.exists() else ""
    if stage >= Stage.FITTED:
        return "fitted"
    return f"saved at step {folder.saved_step():,}" if stage == Stage.TRAINING else ""


def holds_work(run: RunFolder, job: JobRecord) -> bool:
    return bool(job.costs or saved_work(run.job(job), job))


def discard_unusable(folder: JobFolder, job: JobRecord) -> None:
    """Leave only what belongs to the job's stage, so that every output found later is that of the stored weights."""
    remove_leftovers(folder.path)
    if stage_of(folder, job) >= Stage.FITTED:
        shutil.rmtree(folder.checkpoints, ignore_errors=True)  # nothing reads them any more
    else:
        remove(folder.outputs)
    for output in () if job.costs else folder.outputs.glob("*.npz"):
        if not is_readable(output):
            remove(output)


def _is_reusable(run: RunFolder, earlier: JobRecord, job: JobRecord) -> bool:
    """Tell whether `earlier` is what `job` would be, in all but fold and seed."""
    folder = run.job(earlier)
    if earlier.spec() | {"fold": job.fold, "seed": job.seed} != job.spec():
        return False
    if earlier.costs and earlier.is_made_elsewhere:
        return run.outputs_of(earlier).is_current()
    is_fitted = stage_of(folder, earlier) >= Stage.FITTED
    if dependencies.changed(folder, job.source_folder, job.registered_name):
        return False
    if is_fitted and not run.weights_of(earlier).is_current():
        return False
    return bool(job.model) or would_fit_alike(earlier, folder.weights if is_fitted else None)


class Reuse:
    """Compares planned jobs with those that the folder holds. Nothing is written before `enqueue`.

    Attributes:
        outdated: These methods' jobs under other settings or code, whatever their seed. None may be averaged in.
        kept: The others, by name. One whose outputs are no longer whole is back at its fit.
    """

    def __init__(self, run: RunFolder, jobs: Sequence[JobRecord]) -> None:
        self.run, self.outdated, self.kept = run, list[JobRecord](), dict[str, JobRecord]()
        self._applied = run.read(AppliedRecord).fingerprint if run.has(AppliedRecord) else ""
        self._untested: set[str] = set()
        for family, job in {job.family: job for job in jobs}.items():
            for earlier in run.jobs(family):
                if not _is_reusable(run, earlier, job):
                    self.outdated.append(earlier)
                    continue
                if earlier.costs and not run.outputs_of(earlier).is_current():
                    earlier.status, earlier.fit_costs, earlier.costs = "pending", earlier.costs, None
                    self._untested.add(earlier.name)
                self.kept[earlier.name] = earlier

    def _is_finished(self, job: JobRecord) -> bool:
        return job.status == "done" and (job.applied == self._applied or job.is_made_elsewhere)

    def state(self, job: JobRecord) -> str:
        """Say what `enqueue` would find of a job."""
        if not (earlier := self.kept.get(job.name)):
            replaces_work = any(old.family == job.family and holds_work(self.run, old) for old in self.outdated)
            return "changed" if replaces_work else "new"
        if self._is_finished(earlier):
            return "done"
        return "failed before" if earlier.cause else saved_work(self.run.job(job), earlier) or "new"

    def enqueue(self, planned: Sequence[tuple[JobRecord, Path | None]]) -> list[JobRecord]:
        """Make the jobs' folders ready, and return the jobs that are not yet finished. Work is moved, never deleted.

        Args:
            planned: Each job with its model's weights, or else with those that its training starts from.
        """
        for job, _ in planned:
            refuse_unwritable(self.run.job(job).path, JOB_CHARACTERS)
        for old in self.outdated:
            path = self.run.job(old).path
            if holds_work(self.run, old):
                (self.run.path / "superseded").mkdir(exist_ok=True)
                move(path, self.run.path / "superseded" / f"{portable(old.name)}.{time.time_ns()}")
            else:
                remove(path)
        return [job for job, weights in planned if self._prepare(job, weights)]

    def _prepare(self, job: JobRecord, weights: Path | None) -> bool:
        folder = self.run.job(job)
        if not (earlier := self.kept.get(job.name)):
            remove(folder.path)
            if weights:
                write_bytes(folder.weights if job.model else folder.start, weights.read_bytes())
            if job.model:
                self.run.weights_of(job).stamp([folder.weights])
            write_bytes(folder.dependencies, b"{}")
            folder.write(job)
            return True
        # These are no part of any hash. Only the source that a model now comes from may replace it.
        earlier.card.title, earlier.source, earlier.source_folder = job.card.title, job.source, job.source_folder
        if not self._is_finished(earlier):
            # A resumed job keeps its threads, on which its floating-point order depends.
            earlier.threads = earlier.threads if earlier.threads and holds_work(self.run, earlier) else job.threads
            earlier.status, earlier.cause, earlier.notes = "pending", "", []
        if job.name in self._untested:
            remove(folder.outputs)
        if earlier != folder.read():
            folder.write(earlier)
        return earlier.status == "pending"


def refuse_mixing(run: RunFolder, *, in_use: bool, evaluating: bool = False, **ours: Any) -> None:
    """Refuse a folder whose results differ in the preset, the budget, the data or the split."""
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
    """Clear a folder that `refuse_mixing` has passed, and that so holds no work on other data."""
    if run.has(RunRecord) and run.read(RunRecord).data_fingerprint != data_fingerprint:
        for stale in ("images", "jobs", "scoring.json"):
            remove(run.path / stale)
