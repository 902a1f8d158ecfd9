"""One method's measurements on the simulated phantom, in a process of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, repeat
from pathlib import Path

import numpy as np

from ldct_bench import registry
from ldct_bench.core.progress import ProgressFile
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image
from ldct_bench.data.index import distance_from_quarter, dose_label
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.denoisers.probe import rms_apart_hu
from ldct_bench.denoisers.seeding import seed_globals
from ldct_bench.denoisers.series import SeriesDenoiser
from ldct_bench.execution.devices import device_for
from ldct_bench.execution.job import denoising
from ldct_bench.execution.process import Process
from ldct_bench.imaging.phantoms import Disc
from ldct_bench.registry.models import load_model
from ldct_bench.registry.sources import Source, source_of
from ldct_bench.store.folder import RunFolder, read_array
from ldct_bench.store.physics import Measurement, PhysicsRecord
from ldct_bench.store.records import JobRecord
from ldct_bench.store.results import Results
from ldct_bench.store.weights import read_header
from ldct_bench.task_quality import on_anatomy
from ldct_bench.task_quality.matching import of_commonest_kind, stored_pair
from ldct_bench.task_quality.on_anatomy import LesionSlice
from ldct_bench.task_quality.on_phantoms import Counts, measure_phantoms
from ldct_bench.task_quality.processes import MethodTask, progress_file
from ldct_bench.task_quality.scanner import Scanner

SAME_HU = 1.0
"""RMS. Other hardware, or bfloat16, stays well within it, unless the method declares a `rounding_share`."""


@dataclass(frozen=True)
class PhysicsRequest:
    """`doses` are fractions. `scratch` holds the phantoms' noise and this process's progress."""

    run: Path
    job: str
    source: Source
    doses: list[float]
    device: str
    scratch: Path


def lesion_slice_numbers(results: Results, dose: float | None) -> list[int]:
    """Choose the slices for lesions among the first fold's test slices, since that fold's fit is the one measured."""
    entries, tested = results.data.index.entries, of_commonest_kind(results, results.first_fold_test)
    if dose == 1:  # their references stand for the normal dose
        dose = min((entries[number].dose for number in tested), key=distance_from_quarter)
    return evenly_spaced([number for number in tested if entries[number].dose == dose], on_anatomy.MOST_SLICES)


def measured_method(results: Results, job: JobRecord, device: str) -> Denoiser:
    """Load a job's model. Weights from before the probe are held to their first test slice in its place."""
    method = load_model(weights := results.folder.weights(job), Context(device=device))
    if read_header(weights).probe:
        return method
    slices = denoising.SlicesToTest(results.folder, job, method, results.data)
    number = slices.scans[0][0]
    stored_hu = results.output_hu(job, number)
    removed_hu = np.std(stored_hu - read_array(results.folder.input(number)))
    if rms_apart_hu(slices.outputs_hu(slices.scans[0])[number], stored_hu) > max(
        SAME_HU, method.rounding_share * removed_hu
    ):
        raise RuntimeError("it no longer gives the outputs that the run scored. Restore its code, or run again")
    return method


def measure(
    results: Results,
    record: PhysicsRecord,
    job: JobRecord,
    method: Denoiser,
    scanner: Scanner,
    fraction: float,
    tick: Callable[[], None],
) -> Measurement:
    dose, reach = record.stated_dose(fraction), method.neighbours
    raw = method.uses_projections and any(entry.projections for entry in results.data.index.selected_entries)
    on_phantom = SeriesDenoiser.settled(method, dose, lambda: replace(scanner.scan((), fraction, (0,)), dose=dose))
    test_slices = denoising.SlicesToTest(results.folder, job, method, results.data)

    def unprocessed(discs: Sequence[Disc], seed: Sequence[int], sign: int = 1) -> Image:
        return np.asarray(scanner.scan(discs, fraction, seed, sign=sign).hu[0])

    def imaging(discs: Sequence[Disc], seed: Sequence[int], sign: int = 1) -> Image:
        tick()
        scan = scanner.scan(discs, fraction, seed, sign=sign, slices=2 * reach + 1, raw=raw)
        seed_globals(method.context.seed, 7, *seed)
        return np.asarray(on_phantom.denoise(scan)[reach])

    def changed(number: int, added_hu: Image, sharp_hu: Image | None = None) -> Image:
        tick()
        if fraction == 1:
            return results.reference_hu(number) + added_hu
        return test_slices.output_with_hu(number, added_hu, sharp_hu)

    measurement = measure_phantoms(imaging, unprocessed, scanner.grid, Counts(record.crops))
    slices = [
        LesionSlice.of(n, stored_pair(results, n), scanner.record.pixel_mm) for n in lesion_slice_numbers(results, dose)
    ]
    if with_sites := [test_slice for test_slice in slices if test_slice.sites]:
        on_anatomy.measure_lesions(measurement, changed, with_sites, scanner)
    if fraction < 1 and not (reach or raw):  # the added noise is that of one slice, and has no projections
        on_anatomy.measure_noise(measurement, changed, slices, scanner, fraction)
    return measurement


def anatomy_scans(results: Results, dose: float | None) -> int:
    slices = len(lesion_slice_numbers(results, dose))
    return slices * (1 + on_anatomy.ROUNDS) + 2 * min(slices, on_anatomy.NOISE_SLICES)


def _work(request: PhysicsRequest) -> None:
    results, progress = Results(request.run), ProgressFile(progress_file(request.scratch, request.job))
    job, record = next(job for job in results.jobs if job.name == request.job), results.folder.read(PhysicsRecord)
    results = results.of_dataset(record.dataset)
    request.source.load(job.registered_name)
    method = measured_method(results, job, request.device)
    scanner = Scanner(record.match.scanner, request.scratch)
    for fraction in request.doses:
        total = Counts(record.crops).scans + anatomy_scans(results, dose := record.stated_dose(fraction))
        ticks = map(progress, repeat(dose_label(dose)), count(), repeat(total))
        measurement = measure(results, record, job, method, scanner, fraction, partial(next, ticks))
        measurement.write(results.folder.job(job).physics(record.stamp, fraction))


def simulation_task(run: RunFolder, job: JobRecord, doses: list[float], device: str, scratch: Path) -> MethodTask:
    kind = registry.method(job.registered_name)
    request = PhysicsRequest(run.path, job.name, source_of(kind, scratch), doses, device_for(kind, device), scratch)
    return MethodTask(job, partial(Process, _work, request, run.job(job).log))
