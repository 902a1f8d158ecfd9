"""One job, in a process of its own: fit, store, denoise the test slices, and then the scans without a reference."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.import_scopes import scope_of
from ldct_bench.core.progress import ProgressFile, read_progress
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.denoisers.seeding import seed_globals
from ldct_bench.denoisers.training.checkpoints import Checkpoints
from ldct_bench.execution.job import denoising, fitting, helpers, watching
from ldct_bench.execution.process import BUSY, DISK_FULL, Process, Starter
from ldct_bench.execution.resume import Stage, discard_unusable, stage_of
from ldct_bench.registry import dependencies
from ldct_bench.registry.models import initial_weights, load_model
from ldct_bench.registry.sources import Source, refuse_changed
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import AppliedRecord, DataRecord, JobRecord

RANK_PATIENCE = timedelta(hours=2)
"""For rank 0 to validate, or to save."""


@dataclass(frozen=True)
class JobRequest:
    """What a job's process is given. All else is in its folder.

    Attributes:
        rendezvous: The key under which the ranks that share its training meet.
    """

    folder: str
    source: Source
    device: str
    checkpoint_seconds: float
    rank: int = 0
    rendezvous: str = ""


class JobProcess(Process):
    """A job's own process, and the helpers that share its test slices. They end with it."""

    def __init__(self, request: JobRequest, starter: Starter | None = None) -> None:
        self.request, self.folder, self._starter = request, JobFolder(Path(request.folder)), starter
        self._threads, self._helpers = self.folder.read().threads, list[Process]()
        if not request.rank:
            with suppress(OSError):
                self.folder.progress.unlink()  # a killed attempt's
        super().__init__(work, request, self.folder.log, self._threads, starter)

    def helpers_at_work(self) -> int:
        return sum(not helper.has_ended(0) for helper in self._helpers)

    def add_helper(self) -> None:
        """Start one, if the job is denoising and has a slice left for it. One that has ended found none, or failed."""
        phase, done, total = read_progress(self.folder.progress) or ("", 0, 0)
        if phase == denoising.PHASE and self.helpers_at_work() == len(self._helpers) < total - done - 1:
            request = helpers.HelperRequest(self.folder.path, self.request.source)
            self._helpers.append(Process(helpers.work, request, self.folder.log, self._threads, self._starter))

    def has_ended(self, wait_seconds: float | None) -> bool:
        if has_ended := super().has_ended(wait_seconds):
            for helper in self._helpers:
                helper.kill()
        return has_ended

    def result(self, cause_of_a_kill: str = "") -> JobRecord:
        """Return the record of an ended process.

        A job that is not done has failed, unless the disk was full or another process had the job.
        """
        job = self.folder.read()
        if job.status == "pending" and self.status not in (DISK_FULL, BUSY):
            self.folder.write(job := job.failing(self.cause(cause_of_a_kill)))
        return job


@contextmanager
def _process_group(request: JobRequest, ranks: int) -> Iterator[None]:
    if ranks == 1:
        yield
        return
    from torch import distributed

    store = distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=RANK_PATIENCE)
    distributed.init_process_group(
        "nccl" if request.device != "cpu" and distributed.is_nccl_available() else "gloo",  # Windows has no NCCL
        store=distributed.PrefixStore(f"{request.rendezvous}/group", store),
        rank=request.rank,
        world_size=ranks,
        timeout=RANK_PATIENCE,
    )
    yield
    distributed.destroy_process_group()


def _remaining_stages(run: RunFolder, job: JobRecord, request: JobRequest, method: Denoiser) -> None:
    folder, stage = run.job(job), stage_of(run.job(job), job)
    if stage < Stage.FITTED:
        if not (request.rank or job.initial_weights or registry.is_built_in(type(method))) and method.has_fit():
            job.initial_weights = initial_weights(type(method), job.settings)
            folder.write(job)
        with _process_group(request, job.ranks):
            train_seconds = fitting.fit(run, folder, job, method)
    if request.rank:
        return
    if stage < Stage.FITTED:
        stored = fitting.store(run, folder, job, method, train_seconds)
        folder.write(job)
        discard_unusable(folder, job)
    else:
        method = stored = load_model(run.weights(job), method.context)
    stored.context.facts = job.facts
    if stage < Stage.TESTED:
        slices = denoising.SlicesToTest(run, job, stored, run.read(DataRecord))
        denoising.denoise_test_slices(slices, folder, stored)
        denoising.measure_costs(slices, folder, job, stored)
        run.outputs_of(job).stamp(map(folder.output, slices.data.tested_by(job)))
        # Figures may show what only the fit knew, such as its history. A resumed job then goes without them.
        with suppress(AttributeError) if method is stored else nullcontext():
            job.exhibits = job.exhibits or denoising.store_exhibits(run, folder, job, method)
        folder.write(job)
    if run.has(AppliedRecord):
        denoising.denoise_applied_scans(run, folder, job, stored)
    folder.write(job.model_copy(update={"status": "done"}))


def _record_dependencies(run: RunFolder, job: JobRecord, source: Source) -> None:
    """Start noting the files that a plugin reads. A built-in method's `source_hash` already covers all that it uses."""
    package = source.location.partition(".")[0] if source.form == "module" else ""
    if package == "ldct_bench" or not job.source_folder:
        return
    for sibling in run.jobs(job.family):  # one seed must not run other code than the rest
        if names := dependencies.changed(run.job(sibling), job.source_folder, job.registered_name):
            raise RuntimeError(f"{names[0]} has changed since this job was planned. Run again")
    dependencies.record(run.job(job), job, package)


def _attempt(folder: JobFolder, request: JobRequest) -> None:
    run, job = RunFolder(folder.path.parent.parent), folder.read()
    if job.status != "pending":  # a cluster ran it twice
        return
    checkpoints = Checkpoints(folder.checkpoints, request.checkpoint_seconds, job.notes.append)
    for name in ("SIGINT", "SIGTERM", "SIGUSR2"):  # SLURM sends the last before a time limit
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), checkpoints.interrupt)
    context = Context(job.seed, request.device, checkpoints=checkpoints, rank=request.rank, ranks=job.ranks)
    context.warm_start, context.earlier_steps, context.notes = bool(job.start_from), job.earlier_steps, job.notes
    if not request.rank:
        discard_unusable(folder, job)
        context.progress = ProgressFile(folder.progress)
        context.watch = partial(watching.watch, folder, job.earlier_steps)
        _record_dependencies(run, job, request.source)
    kind = request.source.load(job.registered_name)
    seed_globals(job.seed)
    with scope_of(kind):
        method = kind(kind.configure(job.settings), context)
        refuse_changed(method, job.source_hash)
        if request.device.startswith("cuda") and (torch := sys.modules.get("torch")):
            torch.cuda.set_device(request.device)  # for a method that just says "cuda"
        _remaining_stages(run, job, request, method)


def work(request: JobRequest) -> None:
    folder = JobFolder(Path(request.folder))
    if request.rank:  # the folder is rank 0's
        _attempt(folder, request)
        return
    with folder.locked(wait_seconds=10):
        try:
            _attempt(folder, request)
        finally:
            with suppress(OSError):
                folder.progress.unlink()
