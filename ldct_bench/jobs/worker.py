"""One job, in a process of its own: `python -m ldct_bench.jobs.worker LAUNCH_JSON`."""

import json
import shutil
import signal
import sys
import traceback
from contextlib import nullcontext, suppress
from pathlib import Path

from filelock import Timeout

from ldct_bench.contract.denoiser import Context, Denoiser
from ldct_bench.contract.scopes import scope_of
from ldct_bench.jobs import dependencies, fitting, sources, testing
from ldct_bench.jobs.fitted import restore
from ldct_bench.jobs.process import BUSY, DISK_FULL, STOPPED, Launch, ProgressFile, cause_of, exit_when_orphaned
from ldct_bench.jobs.torchrun import joined
from ldct_bench.speed.memory import reuse_pages
from ldct_bench.store.files import is_disk_full, remove_leftovers
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import AppliedRecord, JobRecord
from ldct_bench.training.checkpoints import Checkpoints
from ldct_bench.training.seeding import seed_globals


def _fit_and_test(
    run: RunFolder, folder: JobFolder, job: JobRecord, launch: Launch, method: Denoiser, checkpoints: Checkpoints
) -> None:
    """Each phase leaves its result on disk, and is passed over if it finds that there."""
    is_stored = bool(job.costs or job.fit_costs)
    if not is_stored:
        with joined(launch, job.ranks):
            train_seconds = fitting.fit(run, folder, job, method)
    if launch.rank:
        return
    if is_stored:
        stored = restore(folder.weights, method.context)
    else:
        stored = fitting.store(run, folder, job, method, train_seconds + checkpoints.earlier_seconds)
        folder.write(job)
    stored.context.facts = job.facts
    shutil.rmtree(folder.checkpoints, ignore_errors=True)
    if not job.costs:
        testing.test(run, folder, job, stored)
        # Figures may show what only the fit knew, such as its history. A resumed job then goes without them.
        with suppress(AttributeError) if is_stored else nullcontext():
            job.exhibits = testing.store_exhibits(run, folder, job, stored if is_stored else method)
        folder.write(job)
    if run.has(AppliedRecord):
        testing.apply(run, folder, job, stored)
    folder.write(job.model_copy(update={"status": "done"}))


def work(folder: JobFolder, job: JobRecord, launch: Launch, checkpoints: Checkpoints) -> None:
    run = RunFolder(folder.path.parent.parent)
    context = Context(job.seed, launch.device, checkpoints=checkpoints, rank=launch.rank, ranks=job.ranks)
    if not launch.rank:
        context.progress = ProgressFile(folder.progress)
        dependencies.watch(run, job, launch.source)
    kind = sources.load(launch.source, job.method)
    seed_globals(job.seed)
    with scope_of(kind):
        method = kind(kind.configure(job.settings), context)
        sources.refuse_changed(method, job.source_hash)
        if launch.device != "cpu" and (torch := sys.modules.get("torch")):
            torch.cuda.set_device(launch.device)  # for a method that just says "cuda"
        _fit_and_test(run, folder, job, launch, method, checkpoints)


def _attempt(folder: JobFolder, launch: Launch) -> int:
    job = folder.read()
    if job.status != "pending":  # a cluster ran it twice
        return 0
    checkpoints = Checkpoints(folder.checkpoints, launch.checkpoint_seconds, job.notes.append)
    for name in ("SIGINT", "SIGTERM", "SIGUSR2"):  # SLURM sends the last before a time limit
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), checkpoints.interrupt)
    try:
        work(folder, job, launch, checkpoints)
    except Exception as error:
        if is_disk_full(error):
            raise
        traceback.print_exc()
        if not launch.rank:
            folder.write(folder.read().failing(cause_of(error)))
        return 1
    return 0


def main(launch: Launch) -> int:
    folder = JobFolder(Path(launch.folder))
    exit_when_orphaned(launch.parent)
    reuse_pages()
    try:
        if launch.rank:
            return _attempt(folder, launch)
        with folder.lock(wait_seconds=10):
            remove_leftovers(folder.path)
            try:
                return _attempt(folder, launch)
            finally:
                with suppress(OSError):
                    folder.progress.unlink()
    except Timeout:
        return BUSY
    except KeyboardInterrupt:
        return STOPPED
    except OSError as error:
        if is_disk_full(error):
            return DISK_FULL
        raise


if __name__ == "__main__":
    sys.exit(main(Launch(**json.loads(sys.argv[1]))))
