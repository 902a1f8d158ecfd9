"""`physics --phantom`: from a folder of scans to physics.csv and the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.held_files import move, remove
from ldct_bench.core.names import counted
from ldct_bench.core.progress import Display
from ldct_bench.core.windows_paths import refuse_unwritable
from ldct_bench.data.phantom_regions import LocatedPhantom, locate_phantom, write_regions
from ldct_bench.data.phantom_series import SortedScans, sort_series
from ldct_bench.data.scan_headers import FBP, algorithms_in
from ldct_bench.evaluation.reporting import replace_reports
from ldct_bench.evaluation.summary import Summary
from ldct_bench.imaging.phantom_parts import Layout
from ldct_bench.store.folder import PHANTOM_FILE, RUN_CHARACTERS, RunFolder
from ldct_bench.store.phantom import (
    MEASUREMENTS,
    PhantomRecord,
    PhantomResults,
    ReconstructionRecord,
    measurement_file,
)
from ldct_bench.store.records import JobRecord
from ldct_bench.store.results import Results
from ldct_bench.task_quality.dose_match import write_results
from ldct_bench.task_quality.on_scans import BLUR, StackReader, blurred, measure_scans
from ldct_bench.task_quality.processes import Hardware, run_tasks, scratch_folder
from ldct_bench.task_quality.scan_sets import ScanSet, Stack, faint_inserts, has_edge, refuse_other_scales, scan_set
from ldct_bench.task_quality.scans_worker import scans_tasks

PICTURE = "phantom.png"


class PhantomPaths(NamedTuple):
    """The paths that `physics` was given for scans of a phantom."""

    phantom: Path
    out: Path | None = None
    series: Path | None = None
    regions: Path | None = None


class RunMethods(NamedTuple):
    """The methods of a run that are to denoise the scans."""

    run: RunFolder
    jobs: Sequence[JobRecord]
    hardware: Hardware


def _out_folder(paths: PhantomPaths) -> Path:
    out = paths.out or Path("runs") / f"phantom-{paths.phantom.resolve().name}"
    refuse_unwritable(out, RUN_CHARACTERS)
    if out.resolve().is_relative_to(paths.phantom.resolve()):
        raise UsageError(f"{out} lies among the scans, where its files would be taken for more: give another --out")
    is_taken = any((out / name).exists() for name in ("run.json", "physics.csv", "report", MEASUREMENTS))
    if out.is_file() or (is_taken and not (out / PHANTOM_FILE).exists()):
        raise UsageError(f"{out} holds something other than a phantom's results: give a new folder as --out")
    return out


def _find(paths: PhantomPaths, out: Path, display: Display) -> tuple[SortedScans, LocatedPhantom]:
    """Sort the series and find the phantom's parts. Print both, and leave the parts as a picture and a file."""
    scans = sort_series(paths.phantom, paths.series, progress=display.step)
    display.say(scans.table())
    display.warn(scans.notes)
    display.step("finding the phantom", 0, 1)
    located = locate_phantom(scans, paths.regions)
    display.warn(located.notes)
    layout, names = located.layout, ", ".join(insert.name for insert in located.layout.inserts)
    uniform = sum(len(located.grid.slices_in(area.span)) for area in layout.uniform)
    registry.phantom_report().write_picture(located, out / PICTURE)
    display.say(
        f"\nFound {counted(uniform, 'uniform slice')} and {counted(len(layout.inserts), 'insert')}"
        f"{names and ': '}{names}.\nCheck them in {out / PICTURE}. If they are wrong, correct "
        f"{paths.regions or write_regions(out / 'regions.csv', layout)} and give it as --regions."
    )
    return scans, located


def _record(scans: SortedScans, layout: Layout, sets: dict[str, list[ScanSet]], full_dose: float) -> PhantomRecord:
    rows = [
        ReconstructionRecord(
            key=name,
            title=name,
            kind="baseline" if name == scans.baseline else "scanner",
            doses=[scans_at_dose.record for scans_at_dose in sets[name]],
            unlike=" and ".join(scans.groups_of(name)[0].unlike_baseline),
        )
        for name in scans.reconstructions
    ]
    inserts = sorted(layout.inserts, key=lambda insert: abs(insert.contrast_hu))
    return PhantomRecord(
        reconstructions=[*rows, ReconstructionRecord(key=BLUR, title=BLUR, kind="blur", doses=rows[0].doses)],
        baseline_is_fbp=algorithms_in(scans.baseline) == [FBP],
        full_dose=full_dose,
        dose_unit=scans.dose_unit,
        inserts=[insert.name for insert in inserts],
        edges=[insert.name for insert in inserts if has_edge(insert)],
        faint_inserts=faint_inserts(layout),
    )


def _measure_methods(
    record: PhantomRecord, methods: RunMethods, sets: Sequence[ScanSet], scratch: Path, display: Display
) -> None:
    """Measure each method on the baseline's scans, and add those that succeed to the record."""
    display.say(f"Each method denoises {counted(sum(scans.images for scans in sets), 'slice')}.")
    tasks = scans_tasks(methods.run.path, methods.jobs, sets, methods.hardware.device, scratch)
    record.failures = run_tasks(tasks, methods.hardware, scratch, display)
    fitted = Summary(Results(methods.run.path)).methods
    record.reconstructions += [
        ReconstructionRecord(
            key=job.key,
            title=job.card.title,
            kind="method",
            doses=record.baseline.doses,
            labels=list(fitted[job.key].marks),
        )
        for job in methods.jobs
        if job.key not in record.failures
    ]


def measure_phantom_scans(
    paths: PhantomPaths, methods: RunMethods | None, display: Display, *, dry_run: bool
) -> PhantomResults:
    """Measure everything anew. The folder's earlier results stay until the new ones are whole."""
    out = _out_folder(paths)
    scans, located = _find(paths, out, display)
    ours = {BLUR, *(name for job in (methods.jobs if methods else ()) for name in (job.key, job.card.title))}
    if taken := ours.intersection(scans.reconstructions):
        raise UsageError(f"'{min(taken)}' is the name of another row: rename that reconstruction with --series")
    if dry_run:
        return PhantomResults(out)

    full_dose = max(group.dose for group in scans.groups_of(scans.baseline))
    sets: dict[str, list[ScanSet]] = {name: [] for name in scans.reconstructions}
    for done, group in enumerate(scans.groups):
        display.step("checking that the repeats are aligned", done, len(scans.groups))
        sets[group.reconstruction].append(scan_set(group, located.layout, full_dose))
    refuse_other_scales([at_dose for by_dose in sets.values() for at_dose in by_dose])
    record, baseline_sets = _record(scans, located.layout, sets, full_dose), sets[scans.baseline]
    work: list[tuple[str, ScanSet, StackReader]] = [
        (key, at_dose, Stack.read) for key, by_dose in sets.items() for at_dose in by_dose
    ]
    work += [(BLUR, at_dose, blurred) for at_dose in baseline_sets]
    with RunFolder(out).locked(), scratch_folder(out) as scratch:
        for done, (key, at_dose, read) in enumerate(work):
            display.step("measuring", done, len(work))
            measure_scans(at_dose, read).write(measurement_file(scratch, key, at_dose.record.fraction))
        if methods and methods.jobs:
            _measure_methods(record, methods, baseline_sets, scratch, display)
        write_results(scratch, record)
        display.step("writing reports", 0, 1)
        write_report = registry.phantom_report().write
        move(scratch / PHANTOM_FILE, out / PHANTOM_FILE)
        remove(out / MEASUREMENTS)
        for name in (MEASUREMENTS, "physics.csv"):
            move(scratch / name, out / name)
        results = PhantomResults(out)
        replace_reports(out / "report", lambda draft: write_report(results, located, draft))
    return results
