"""One method's measurements on a scanned phantom, in a process of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, repeat
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import to_json

from ldct_bench import registry
from ldct_bench.core.progress import ProgressFile
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image
from ldct_bench.data.io.scans import read_scan
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.dose_tables import SAMPLE_SLICES
from ldct_bench.denoisers.seeding import seed_globals
from ldct_bench.denoisers.series import SeriesDenoiser
from ldct_bench.execution.devices import device_for
from ldct_bench.execution.process import Process
from ldct_bench.registry.sources import Source, source_of
from ldct_bench.store.phantom import measurement_file
from ldct_bench.store.physics import Measurement
from ldct_bench.store.records import JobRecord
from ldct_bench.store.results import Results
from ldct_bench.task_quality.on_scans import measure_scans
from ldct_bench.task_quality.processes import MethodTask, progress_file
from ldct_bench.task_quality.scan_sets import ScanSet, Stack
from ldct_bench.task_quality.worker import measured_method

_SCAN_SETS = ".scan-sets"
"""The file that lists the scans, which are too many for a command line."""


@dataclass(frozen=True)
class ScansRequest:
    """`scratch` lists the scans, and takes the progress and the measurements."""

    run: Path
    job: str
    source: Source
    device: str
    scratch: Path


def denoised_stack(
    denoiser: SeriesDenoiser, tick: Callable[[], None], stack: Stack, added_hu: Image | float = 0
) -> Image:
    """Denoise a stack's slices, each among the neighbours that the method asks for."""
    method, outputs_hu = denoiser.method, list[Image]()
    runs = np.split(stack.slices, np.flatnonzero(np.diff(stack.slices) > 1) + 1)
    if method.slicewise and not method.neighbours:
        runs = np.split(np.array(stack.slices), len(stack.slices))
    for number, scan in enumerate(stack.scans):
        for run in runs:
            first = max(0, run[0] - method.neighbours)
            low = read_scan(scan.slices[first : run[-1] + method.neighbours + 1])
            seed_globals(method.context.seed, 7, number, int(run[0]))
            for output_hu in denoiser.denoise(replace(low, hu=low.hu + added_hu))[run - first]:
                outputs_hu.append(output_hu)
                tick()
    return np.reshape(outputs_hu, (len(stack.scans), len(stack.slices), *outputs_hu[0].shape))


def _measure(method: Denoiser, scans: ScanSet, tick: Callable[[], None]) -> Measurement:
    """Settle a method on the scans' noise, since a share of the phantom's dose says nothing of its training's."""
    if not scans.images:
        return Measurement()
    stack = scans.noise or scans.modules[0].stack
    sample = [stack.scans[0].slices[z] for z in evenly_spaced(stack.slices, SAMPLE_SLICES)]
    denoiser = SeriesDenoiser.settled(method, None, lambda: read_scan(sample))
    denoised = partial(denoised_stack, denoiser, tick)
    return measure_scans(scans, denoised, denoised)


def _work(request: ScansRequest) -> None:
    results, progress = Results(request.run), ProgressFile(progress_file(request.scratch, request.job))
    job = next(job for job in results.jobs if job.name == request.job)
    request.source.load(job.registered_name)
    method = measured_method(results, job, request.device)
    scan_sets = TypeAdapter(list[ScanSet]).validate_json((request.scratch / _SCAN_SETS).read_bytes())
    ticks = map(progress, repeat("denoising"), count(), repeat(sum(scans.images for scans in scan_sets)))
    for scans in scan_sets:
        measurement = _measure(method, scans, partial(next, ticks))
        measurement.write(measurement_file(request.scratch, job.key, scans.record.fraction))


def scans_tasks(
    run: Path, jobs: Sequence[JobRecord], scan_sets: Sequence[ScanSet], device: str, scratch: Path
) -> list[MethodTask]:
    """List the scans in `scratch`, and return a task for each job. Their log lies beside that folder."""
    (scratch / _SCAN_SETS).write_bytes(to_json(scan_sets))
    tasks = []
    for job in jobs:
        kind = registry.method(job.registered_name)
        request = ScansRequest(run, job.name, source_of(kind, scratch), device_for(kind, device), scratch)
        tasks.append(MethodTask(job, partial(Process, _work, request, scratch.parent / "log.txt")))
    return tasks
