"""A job's second half: denoise the test slices and the scans without a reference, by the method as it is stored."""

import math
import shutil
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import cycle
from typing import Literal

import numpy as np
from filelock import FileLock, Timeout

from ldct_bench.core.files import replacing, write_array
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image, Scan
from ldct_bench.data.index import as_scan, distance_from_quarter, dose_label, with_neighbours
from ldct_bench.data.io.images import read_hu
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.dose_tables import SAMPLE_SLICES
from ldct_bench.denoisers.outputs import checked_denoise
from ldct_bench.denoisers.seeding import seed_globals
from ldct_bench.denoisers.series import SeriesDenoiser
from ldct_bench.execution import devices
from ldct_bench.execution.job import lesions
from ldct_bench.execution.job.fitting import has_neighbour
from ldct_bench.registry import dependencies
from ldct_bench.store.folder import JobFolder, RunFolder, read_array
from ldct_bench.store.masks import read_masks
from ldct_bench.store.model_state import parameters_run
from ldct_bench.store.outputs import exact, read_guarded_px, rounded, write_output
from ldct_bench.store.records import (
    AppliedRecord,
    DataRecord,
    JobRecord,
    ScoringRecord,
)

SLICES_AT_ONCE = 16
PHASE = "denoising"
COUNTING_SECONDS = 0.5
"""Between two counts of the outputs, which helpers write too. A count takes longer as they grow."""
TIMED_AGAIN = 3
"""The fewest passes for a time per slice. The first is left out, as a warm-up."""
LONG_PASS_SECONDS = 3.0
"""A pass so long that warming up hardly counts in it."""


def scans_to_test(data: DataRecord, job: JobRecord, method: Denoiser) -> list[list[int]]:
    """Return the runs of consecutive test slices that the method is given at once. A gap starts a new one."""
    most = (SLICES_AT_ONCE if method.neighbours else 1) if method.slicewise else None
    scans: list[list[int]] = []
    for number in data.tested_by(job):
        if not scans or len(scans[-1]) == most or scans[-1][-1] != number - 1 or not data.index.entries[number].follows:
            scans.append([])
        scans[-1].append(number)
    return scans


def read_slices(run: RunFolder, data: DataRecord, numbers: Sequence[int]) -> Scan:
    """Read consecutive low-dose slices. The neighbours of test slices are not in the run folder."""
    entries = [data.index.entries[number] for number in numbers]
    slices_hu = [
        read_array(run.input(number)) if run.input(number).exists() else read_hu(entry.low, run.path)
        for number, entry in zip(numbers, entries, strict=True)
    ]
    return as_scan(entries, slices_hu, run.path)


def per_series(run: RunFolder, data: DataRecord, method: Denoiser) -> Callable[[int], SeriesDenoiser]:
    """Return a function from a test pair's number to the method as it denoises that pair's series."""
    entries = data.index.entries

    def series_of(number: int) -> tuple[object, ...]:
        entry = entries[number]
        return entry.dataset, entry.subject, entry.series, entry.dose, entry.shape

    @cache
    def ready(series: tuple[object, ...]) -> SeriesDenoiser:
        numbers = evenly_spaced([number for number in data.tested if series_of(number) == series], SAMPLE_SLICES)
        dose = entries[numbers[0]].dose
        return SeriesDenoiser.settled(
            method, dose, lambda: Scan(np.stack([read_array(run.input(n)) for n in numbers]), dose=dose)
        )

    return lambda number: ready(series_of(number))


def _size(method: Denoiser, variant: str, counted: int | None) -> Literal["", "full", "compact", "enlarged"]:
    kind, ours = type(method), counted if method.overrides("parameters") else method.parameters()
    if not ours:
        return ""
    full = kind(kind.configure(kind.preset("standard"), kind.variants.get(variant, {}))).parameters() or ours
    return "full" if ours == full else "compact" if ours < full else "enlarged"


def store_exhibits(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser) -> dict[str, str]:
    """Write the method's own figures, and return their captions."""
    data = run.read(DataRecord)
    if not (tested := {number: data.index.entries[number] for number in data.tested_by(job)}):
        return {}
    dose = min((entry.dose for entry in tested.values()), key=distance_from_quarter)
    (number,) = evenly_spaced([number for number, entry in tested.items() if entry.dose == dose], 1)
    entry, captions = tested[number], dict[str, str]()
    where = f" Subject {entry.subject}, slice {entry.slice}, {dose_label(dose)}: the middle one of the test slices."
    for exhibit in method.exhibits(read_slices(run, data, [number])):
        for suffix in (".pdf", ".png"):
            with replacing(folder.exhibit(len(captions), suffix)) as temporary:
                exhibit.figure.savefig(temporary, dpi=180)
        captions[exhibit.name] = exhibit.caption + where if exhibit.shows_scan else exhibit.caption
    return captions


class SlicesToTest:
    """A job's test slices, in the scans that its method is given at once.

    Attributes:
        seconds: Per slice, of those that this process has denoised.
        sizes: Of the weights that ran.
    """

    def __init__(self, run: RunFolder, job: JobRecord, method: Denoiser, data: DataRecord) -> None:
        self._run, self._job, self._method, self.data = run, job, method, data
        self.scans, self._ready = scans_to_test(data, job, method), per_series(run, data, method)
        self.scoring = run.read(ScoringRecord) if self.scans else ScoringRecord()
        self.seconds, self.sizes, self._guarded_px = dict[int, float](), dict[int, int](), dict[int, int]()

    def scan(self, numbers: Sequence[int]) -> Scan:
        return read_slices(self._run, self.data, numbers)

    def outputs_hu(self, numbers: Sequence[int]) -> dict[int, Image]:
        """Denoise one of `scans`, among its neighbours."""
        entries = self.data.index.entries
        around = with_neighbours(entries, numbers[0], numbers[-1], self._method.neighbours)
        scan, denoiser = self.scan(around), self._ready(numbers[0])
        seed_globals(self._job.seed, 4, numbers[0])
        denoiser.method.context.guarded_px.clear()
        with nullcontext(self.sizes) if self.seconds else parameters_run(self._method) as self.sizes:
            started = time.perf_counter()
            output_hu = denoiser.denoise(scan, [entries[n].label for n in around])  # a GPU has then finished
            self.seconds |= dict.fromkeys(numbers, (time.perf_counter() - started) / len(around))
        self._guarded_px = dict(zip(around, denoiser.method.context.guarded_px, strict=False))
        return {number: output_hu[number - around.start] for number in numbers}

    def output_with_hu(self, number: int, added_hu: Image, sharp_hu: Image | None = None) -> Image:
        """Denoise one test slice among its neighbours, with something added to each. See `lesions.with_added`."""
        method, entries = self._method, self.data.index.entries
        around = with_neighbours(entries, number, number, method.neighbours)
        scan = lesions.with_added(self.scan(around), added_hu, sharp_hu, in_projections=method.uses_projections)
        denoiser = self._ready(number)
        seed_globals(self._job.seed, 4, number)
        return np.asarray(denoiser.denoise(scan, [entries[n].label for n in around])[number - around.start])

    def _contrast_kept(self, number: int, twin_hu: Image | None) -> float | None:
        """Give a slice its lesions, if it has sites. Its output is their twin if that too was denoised alone."""
        if not (sites := (self.scoring.lesion_sites or {}).get(number)):
            return None
        entry = self.data.index.entries[number]
        if twin_hu is None:
            twin_hu = self.output_with_hu(number, nothing_hu := np.zeros(entry.shape), nothing_hu)
        return lesions.contrast_kept(entry, sites, twin_hu, partial(self.output_with_hu, number))

    def is_missing(self, numbers: Sequence[int]) -> bool:
        return not all(self._run.job(self._job).output(number).exists() for number in numbers)

    def denoise_if_missing(self, numbers: Sequence[int], *, wait: bool) -> None:
        """Write the outputs of one of `scans`. If another process is at them, wait for it or leave them."""
        if self.is_missing(numbers):
            claim = FileLock(self._run.job(self._job).claims / str(numbers[0]), timeout=-1 if wait else 0)
            with suppress(Timeout), claim:
                if self.is_missing(numbers):
                    self._write(numbers)

    def _write(self, numbers: Sequence[int]) -> None:
        run = self._run
        for number, hu in self.outputs_hu(numbers).items():
            reference_hu = read_array(run.reference(self.data.index.entries[number]))
            unchanged = np.array_equal(hu, read_array(run.input(number)))
            regions, masks = self.scoring.regions.get(number, ()), read_masks(run, self.scoring, number)
            stored = exact(hu) if unchanged else rounded(hu, reference_hu, regions, masks.values())
            kept = self._contrast_kept(number, hu if len(numbers) == 1 else None)
            write_output(run.job(self._job).output(number), stored, self._guarded_px.get(number, 0), kept)


def denoise_test_slices(slices: SlicesToTest, folder: JobFolder, method: Denoiser) -> None:
    """Write the outputs that are not yet there: first those that no helper has taken, and then any that one left."""
    total, counted_at = sum(map(len, slices.scans)), -math.inf
    for wait in (False, True):
        for numbers in filter(slices.is_missing, slices.scans):
            if time.monotonic() > counted_at + COUNTING_SECONDS:
                method.context.progress(PHASE, len(list(folder.outputs.glob("[0-9]*.npz"))), total)
                counted_at = time.monotonic()
            slices.denoise_if_missing(numbers, wait=wait)
    method.context.progress("timing", 0, 1)
    shutil.rmtree(folder.claims, ignore_errors=True)


def _plain_seconds_per_slice(method: Denoiser, scan: Scan) -> float:
    """Time a network by torch's own kernels. A short pass is repeated, since the first includes warming up."""
    seconds = list[float]()
    while len(seconds) < TIMED_AGAIN and sum(seconds) < LONG_PASS_SECONDS:
        started = time.perf_counter()
        with method.without_fast_paths():
            checked_denoise(method, scan)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:] or seconds) / len(scan.hu)


def _seconds_per_slice(slices: SlicesToTest, scans: Sequence[Sequence[int]]) -> float:
    """Return the median of this process's times. If it has few, after a resume or beside helpers, it takes more."""
    passes = [(slices.seconds[numbers[0]], len(numbers)) for numbers in scans if numbers[0] in slices.seconds]
    for numbers in cycle(scans):
        if len(passes) >= TIMED_AGAIN or sum(seconds * count for seconds, count in passes) > LONG_PASS_SECONDS:
            break
        slices.outputs_hu(numbers)
        passes.append((slices.seconds[numbers[0]], len(numbers)))
    return statistics.median(seconds for seconds, _ in passes[1:] or passes)


def _count_guarded_px(data: DataRecord, folder: JobFolder, job: JobRecord) -> dict[str, int]:
    counts = Counter[str]()
    for number in data.tested_by(job):
        counts[data.index.entries[number].dataset] += read_guarded_px(folder.output(number))
    return dict(+counts)


def measure_costs(slices: SlicesToTest, folder: JobFolder, job: JobRecord, method: Denoiser) -> None:
    """Fill the job's costs in. Those are of the first data set, and no other job may run on its device meanwhile."""
    assert job.fit_costs is not None
    context, costs = method.context, job.fit_costs.model_copy()
    entries, tested = slices.data.index.entries, slices.data.tested_by(job)
    job.costs, job.fit_costs, job.outputs_checked = costs, None, True
    job.was_given_lesions = slices.scoring.lesion_sites is not None
    if not tested:
        return
    timed = [numbers for numbers in slices.scans if entries[numbers[0]].dataset == entries[tested[0]].dataset]
    costs.seconds_per_slice = _seconds_per_slice(slices, timed)
    costs.peak_memory_mb = max(costs.peak_memory_mb or 0, devices.peak_mb(context.device))
    if context.device != "cpu" and not method.gpu_memory_is_torchs:
        costs.peak_memory_mb = None
    costs.device = devices.device_name(context.device if devices.peak_gpu_mb(context.device) else "cpu")
    costs.precision = method.use_precision(costs.precision)
    costs.fast_paths = ", ".join(sorted(context.fast_paths)) or "none"
    if context.fast_paths:
        costs.plain_seconds_per_slice = _plain_seconds_per_slice(method, slices.scan(timed[-1][:1]))
    job.guarded_px = _count_guarded_px(slices.data, folder, job)
    counted = 0 if method.overrides("parameters") else sum(slices.sizes.values())
    costs.parameters = counted or method.parameters()
    # After the peak is taken: counting needs more memory than denoising, and so does a full-size module.
    macs = method.macs(slices.scan(timed[-1][:1]))
    costs.gmacs = None if macs is None else macs / 1e9
    job.card.size = job.card.size or _size(method, job.model.variant if job.model else job.variant, costs.parameters)
    has_read_data = any(not name.endswith((".py", ".so", ".pyd")) for name in dependencies.recorded(folder))
    job.card.subjects_unknown |= not method.has_fit() and bool(method.files_read() or has_read_data)
    wants_neighbours = method.neighbours and method.needs_references and method.sees_neighbours
    if wants_neighbours and (alone := sum(not has_neighbour(entries, number) for number in tested)):
        job.card.without_neighbours = (alone, len(tested))


def denoise_applied_scans(run: RunFolder, folder: JobFolder, job: JobRecord, method: Denoiser) -> None:
    """Denoise the scans that have no reference."""
    applied = run.read(AppliedRecord)
    for number, applied_scan in enumerate(applied.scans):
        method.context.progress("applying", number, len(applied.scans))
        scan = Scan(
            read_array(run.applied_input(number)),
            applied_scan.spacing_mm,
            applied_scan.positions_mm,
            None,
            applied_scan.kernel,
        )
        seed_globals(job.seed, 5, number)
        names = [f"{applied_scan.name}, slice {applied_scan.first_slice + n}" for n in range(len(scan.hu))]
        write_array(
            folder.applied(number), SeriesDenoiser.settled(method, None, partial(replace, scan)).denoise(scan, names)
        )
    job.applied = applied.fingerprint
