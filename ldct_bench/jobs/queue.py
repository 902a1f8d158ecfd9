"""Which work in a run folder is reused, which goes on, and which is put aside."""

import shutil
import time
from pathlib import Path

from ldct_bench.jobs.dependencies import changed
from ldct_bench.store.files import write_bytes
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import JobRecord


def _is_like(run: RunFolder, earlier: JobRecord, job: JobRecord) -> bool:
    """In all but fold and seed."""
    same = earlier.spec() | {"fold": job.fold, "seed": job.seed} == job.spec()
    return same and not changed(run.job(earlier), job.source_folder, job.method)


def outdated(run: RunFolder, job: JobRecord) -> list[JobRecord]:
    """The method's jobs under other settings or code, whatever their seed. None of them may be averaged in."""
    return [one for one in run.jobs(job.family) if not _is_like(run, one, job)]


def earlier_attempt(run: RunFolder, job: JobRecord) -> JobRecord | None:
    """What the folder holds of this very job."""
    folder = run.job(job)
    return earlier if folder.exists() and _is_like(run, earlier := folder.read(), job) else None


def is_finished(earlier: JobRecord | None, applied: str) -> bool:
    return earlier is not None and earlier.status == "done" and earlier.applied == applied


def _retire(run: RunFolder, job: JobRecord) -> None:
    """Work is moved to superseded/, never deleted."""
    if run.job(job).holds_work():
        (run.path / "superseded").mkdir(exist_ok=True)
        run.job(job).path.rename(run.path / "superseded" / f"{job.name}.{time.time_ns()}")
    else:
        shutil.rmtree(run.job(job).path)


def enqueue(run: RunFolder, job: JobRecord, applied: str, start_from: Path | None = None) -> bool:
    """Make the job's folder ready. Returns False if it already holds this very job, finished."""
    for other in outdated(run, job):
        _retire(run, other)
    folder = run.job(job)
    if earlier := earlier_attempt(run, job):
        if is_finished(earlier, applied):
            return False
        # A job that goes on keeps its threads, which its sums depend on.
        threads = earlier.threads if earlier.threads and folder.holds_work() else job.threads
        again = {"status": "pending", "cause": "", "notes": [], "threads": threads, "source_folder": job.source_folder}
        folder.write(earlier.model_copy(update=again))
        return True
    shutil.rmtree(folder.path, ignore_errors=True)
    if start_from:
        write_bytes(folder.start, start_from.read_bytes())
    folder.write(job)
    return True
