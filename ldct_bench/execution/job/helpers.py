"""Spreads a job's test slices over the cores. Each helper has the job's threads, so results stay the same."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.errors import MethodError
from ldct_bench.core.import_scopes import scope_of
from ldct_bench.core.memory import free_host_bytes
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.execution.devices import peak_resident_mb
from ldct_bench.execution.job.denoising import SlicesToTest
from ldct_bench.execution.process import STOPPED, Process
from ldct_bench.registry.models import load_model
from ldct_bench.registry.sources import Source, refuse_changed
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import DataRecord, JobRecord

LEAST_SECONDS = 30.0
"""Of work for a helper, to be worth its start."""


@dataclass(frozen=True)
class _Request:
    """It takes every `count`th scan from the `number`th."""

    folder: Path
    source: Source
    number: int
    count: int


def _work(request: _Request) -> None:
    folder, run = JobFolder(request.folder), RunFolder(request.folder.parent.parent)
    job = folder.read()
    with scope_of(request.source.load(job.registered_name)):
        method = load_model(run.weights(job), Context())
        refuse_changed(method, job.source_hash)
        slices = SlicesToTest(run, job, method, run.read(DataRecord))
        for numbers in filter(slices.is_missing, slices.scans[request.number :: request.count]):
            slices.denoise(numbers)


def cores_of(job: JobRecord, method: Denoiser) -> int:
    """How many one process of it keeps busy."""
    return 1 if method.single_threaded else job.threads


def spread(folder: JobFolder, job: JobRecord, method: Denoiser, source: Source, cores: int, seconds: float) -> bool:
    """Have helpers denoise what is missing, if `seconds` of work are enough for several. Returns whether they did."""
    if not (method.single_threaded or registry.is_built_in(type(method))):  # a plugin may have fixed scratch files
        return False
    if method.context.device != "cpu" or ("torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()):
        return False
    by_memory = free_host_bytes() / (1.5e6 * peak_resident_mb())
    if (count := int(min(cores // cores_of(job, method), seconds / LEAST_SECONDS, by_memory))) < 2:
        return False
    total = len(RunFolder(folder.path.parent.parent).read(DataRecord).tested_by(job))
    with ExitStack() as stopping:
        helpers = []
        for number in range(count):
            helpers.append(Process(_work, _Request(folder.path, source, number, count), folder.log, job.threads))
            stopping.callback(helpers[-1].kill)
        while helpers := [helper for helper in helpers if not _has_finished(helper, folder, 0.5 / len(helpers))]:
            method.context.progress("denoising", len(list(folder.outputs.glob("[0-9]*.npz"))), total)
    job.notes.append(f"its slices were spread over {count} processes")
    return True


def _has_finished(helper: Process, folder: JobFolder, wait_seconds: float) -> bool:
    if not helper.has_ended(wait_seconds):
        return False
    helper.raise_if_blocked(folder.path)
    if helper.status == STOPPED:
        raise KeyboardInterrupt
    if helper.status:
        raise MethodError(helper.cause())
    return True
