"""Putting a run's data into its folder: checks, pseudonyms, and the test images that jobs and reports read."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest, write_array
from ldct_bench.core.progress import Display
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.data.index import ROLES, Entry, Index
from ldct_bench.data.inspection import FAULTS, Inspection
from ldct_bench.data.io.images import copy_as_hu, pixel_hash
from ldct_bench.data.io.scans import consecutive, read_scan
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.splits import Split
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.pseudonyms import Pseudonyms, write_pseudonyms
from ldct_bench.store.records import AppliedRecord, AppliedScan, DataRecord
from ldct_bench.store.stamps import Product

APPLIED_SCANS, APPLIED_SLICES = 8, 40


def refuse_suspect_pairs(index: Index, inspection: Inspection, numbers: Iterable[int]) -> None:
    for number in numbers:
        entry, fault = index.entries[number], inspection.faults[number]
        if fault and fault != "misaligned":
            raise UsageError(
                f"{FAULTS[fault]}: {entry.low.path} and {entry.reference.path}. `ldct-bench data` lists all such "
                "pairs: fix them, or pass --keep-suspect-pairs"
            )


def describe_splits(index: Index, splits: Sequence[Split]) -> list[dict[str, Any]]:
    return [
        {"kind": split.kind}
        | {role: {"subjects": split.subjects(index, role), "pairs": len(getattr(split, role))} for role in ROLES}
        for split in splits
    ]


def _refuse_sharing_a_file(run: RunFolder, entries: Iterable[Entry]) -> None:
    """Refuse two references that would be stored as one, here or on a system that ignores a name's case."""
    by_file: dict[str, Entry] = {}
    for entry in entries:
        if (first := by_file.setdefault(run.reference(entry).name.lower(), entry)).place != entry.place:
            raise UsageError(
                f"{first.subject}'s series {first.series} and {entry.subject}'s series {entry.series} would share "
                "their files in a run folder: have the data set name one of them otherwise"
            )


def stage_pairs(run: RunFolder, data: DataRecord, pseudonyms: Pseudonyms, fingerprint: str, display: Display) -> None:
    run.write(data)
    write_pseudonyms(run, pseudonyms)
    if (images := Product(run.path, "images", fingerprint)).is_current():
        return
    entries = {number: data.index.entries[number] for number in data.tested}
    sources = {run.input(number): entry.low for number, entry in entries.items()}
    sources |= {run.reference(entry): entry.reference for entry in entries.values()}
    _refuse_sharing_a_file(run, entries.values())
    copy_as_hu(write_array, sources, run.path, partial(display.step, "copying test slices"))
    images.stamp(sources)


def stage_applied(run: RunFolder, series: Sequence[Sequence[Slice]], *, in_use: bool) -> None:
    """Store a bounded sample of low-dose-only scans: of each chosen series, the slices around its middle."""
    chosen, hashes = evenly_spaced(series, APPLIED_SCANS), []
    scans: list[AppliedScan] = []
    for count, slices in enumerate(chosen, start=1):
        most = APPLIED_SLICES // len(chosen)
        first = max(0, (len(slices) - most) // 2)
        for part in consecutive(slices[first : first + most]):
            scan = read_scan(part)
            hashes.append(pixel_hash(scan.hu))
            if not in_use:
                write_array(run.applied_input(len(scans)), scan.hu)
            scan_fields = {key: getattr(scan, key) for key in ("spacing_mm", "positions_mm", "kernel")}
            scans.append(AppliedScan(name=f"scan-{count:02d}", first_slice=first, **scan_fields))
            first += len(part)
    if in_use and not (run.has(AppliedRecord) and run.read(AppliedRecord).fingerprint == digest(hashes)):
        raise UsageError(f"{run.path} has jobs in SLURM: let them end before you change --apply-to")
    run.write(AppliedRecord(fingerprint=digest(hashes), slices_found=sum(map(len, series)), scans=scans))
