"""One method's measurements, in a process of its own: `python -m ldct_bench.physics.worker ORDER_JSON`."""

import json
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, repeat
from pathlib import Path

import numpy as np

from ldct_bench.contract.denoiser import Context, Denoiser
from ldct_bench.contract.outputs import checked_denoise
from ldct_bench.contract.scan import Image, Projections, Scan
from ldct_bench.data.images import read_hu
from ldct_bench.data.index import as_scan, dose_label, from_quarter, with_neighbours
from ldct_bench.jobs import sources, testing
from ldct_bench.jobs.fitted import restore
from ldct_bench.jobs.process import ProgressFile, cause_of, exit_when_orphaned
from ldct_bench.physics import on_anatomy
from ldct_bench.physics.matching import like_the_tested, stored_pair
from ldct_bench.physics.on_anatomy import Host
from ldct_bench.physics.on_phantoms import Counts, measure_phantoms
from ldct_bench.physics.phantoms import Disc
from ldct_bench.physics.scanner import Scanner
from ldct_bench.simulation.fanbeam import WATER_PER_MM, FanBeam, Grid
from ldct_bench.speed.memory import reuse_pages
from ldct_bench.store.folder import read_array
from ldct_bench.store.physics import Measurement, PhysicsRecord
from ldct_bench.store.records import JobRecord
from ldct_bench.store.results import Results
from ldct_bench.training.seeding import seed_globals
from ldct_bench.training.validation import spread

SAME_HU = 1.0
"""RMS. Other hardware, or bfloat16, stays well within it."""


@dataclass(frozen=True)
class Order:
    """`doses` are fractions. `scratch` holds the phantoms' noise, this process's progress and its cause of failure."""

    run: str
    job: str
    source: str
    doses: list[float]
    device: str
    scratch: str
    parent: int


def host_numbers(results: Results, dose: float | None) -> list[int]:
    """Of the first fold's test slices, whose fit is the one measured."""
    entries, tested = results.data.index.entries, like_the_tested(results, results.data.splits[0].test)
    if dose == 1:  # their references stand for the normal dose
        dose = min((entries[number].dose for number in tested), key=from_quarter)
    return spread([number for number in tested if entries[number].dose == dose], on_anatomy.MOST_SLICES)


def _test_scan(results: Results, numbers: Sequence[int]) -> Scan:
    entries, stored = results.data.index.entries, results.folder.input
    slices_hu = [
        read_array(stored(n)) if stored(n).exists() else read_hu(entries[n].low, results.path) for n in numbers
    ]
    return as_scan([entries[number] for number in numbers], slices_hu, results.path)


def refuse_another_method(results: Results, job: JobRecord, method: Denoiser) -> None:
    """Its code may have changed since the run, and the report would then put two methods under one name."""
    numbers = testing.test_scans(results.data, job, method)[0]
    given = with_neighbours(results.data.index.entries, numbers[0], numbers[-1], method.neighbours)
    seed_globals(job.seed, 4, numbers[0])
    output_hu = checked_denoise(method, _test_scan(results, given))[numbers[0] - given.start]
    stored_hu = results.output_hu(job, numbers[0])
    if np.sqrt(np.mean(((output_hu - stored_hu) / np.maximum(1, np.abs(stored_hu) / 1000)) ** 2)) > SAME_HU:
        raise RuntimeError("it no longer gives the outputs that the run scored. Use its code of then, or run again")


def _changed(results: Results, method: Denoiser, number: int, added_hu: Image, sharp_hu: Image | None) -> Image:
    """A lesion is a rod: it runs through the neighbouring slices too."""
    given = with_neighbours(results.data.index.entries, number, number, method.neighbours)
    scan = _test_scan(results, given)
    if raw := scan.projections if method.uses_projections else None:
        views, channels = raw.line_integrals.shape[1:]
        assert scan.spacing_mm is not None and sharp_hu is not None
        grid = Grid((added_hu.shape[0], added_hu.shape[1]), scan.spacing_mm)
        more = FanBeam(channels, raw.pitch_rad, views).project(sharp_hu * (WATER_PER_MM / 1000), grid)
        raw = Projections(raw.line_integrals + more, raw.pitch_rad)
    seed_globals(method.context.seed, 6, number)
    return np.asarray(
        checked_denoise(method, replace(scan, hu=scan.hu + added_hu, projections=raw))[number - given.start]
    )


def measure(
    results: Results,
    record: PhysicsRecord,
    method: Denoiser,
    scanner: Scanner,
    fraction: float,
    tick: Callable[[], None],
) -> Measurement:
    dose, reach = record.stated_dose(fraction), method.neighbours
    raw = method.uses_projections and any(entry.projections for entry in results.data.index.entries)

    def unprocessed(discs: Sequence[Disc], seed: Sequence[int], sign: int = 1) -> Image:
        return np.asarray(scanner.scan(discs, fraction, seed, sign=sign).hu[0])

    def imaging(discs: Sequence[Disc], seed: Sequence[int], sign: int = 1) -> Image:
        tick()
        scan = scanner.scan(discs, fraction, seed, sign=sign, slices=2 * reach + 1, raw=raw)
        seed_globals(method.context.seed, 7, *seed)
        return np.asarray(checked_denoise(method, replace(scan, dose=dose))[reach])

    def changed(number: int, added_hu: Image, sharp_hu: Image | None = None) -> Image:
        tick()
        if fraction == 1:
            return results.reference_hu(number) + added_hu
        return _changed(results, method, number, added_hu, sharp_hu)

    found = measure_phantoms(imaging, unprocessed, scanner.grid, Counts(record.crops))
    hosts = [Host.of(n, stored_pair(results, n), scanner.record.pixel_mm) for n in host_numbers(results, dose)]
    if with_sites := [host for host in hosts if host.sites]:
        on_anatomy.measure_lesions(found, changed, with_sites, scanner)
    if fraction < 1 and not (reach or raw):  # the added noise is that of one slice, and has no projections
        on_anatomy.measure_noise(found, changed, hosts, scanner, fraction)
    return found


def anatomy_scans(results: Results, dose: float | None) -> int:
    slices = len(host_numbers(results, dose))
    return slices * (1 + on_anatomy.ROUNDS) + 2 * min(slices, on_anatomy.NOISE_SLICES)


def work(order: Order) -> None:
    results, progress = Results(order.run), ProgressFile(Path(order.scratch, "progress.json"))
    job, record = next(job for job in results.jobs if job.name == order.job), results.folder.read(PhysicsRecord)
    sources.load(order.source, job.method)
    method = restore(results.folder.job(job).weights, Context(device=order.device))
    refuse_another_method(results, job, method)
    scanner = Scanner(record.match.scanner, Path(order.scratch))
    for fraction in order.doses:
        total = Counts(record.crops).scans + anatomy_scans(results, dose := record.stated_dose(fraction))
        ticks = map(progress, repeat(dose_label(dose)), count(), repeat(total))
        found = measure(results, record, method, scanner, fraction, partial(next, ticks))
        found.write(results.folder.job(job).physics(record.stamp, fraction))


def main(order: Order) -> int:
    exit_when_orphaned(order.parent)
    reuse_pages()
    try:
        work(order)
    except Exception as error:
        traceback.print_exc()
        Path(order.scratch, "cause.txt").write_text(cause_of(error), encoding="utf-8")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Order(**json.loads(sys.argv[1]))))
