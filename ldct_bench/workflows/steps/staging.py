"""Putting a run's data into its folder: checks, pseudonyms, and the test images that jobs and reports read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest, write_array
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.data.index import ROLES, Index
from ldct_bench.data.inspection import FAULTS, Inspection
from ldct_bench.data.io.images import pixel_hash, read_hu
from ldct_bench.data.io.scans import consecutive, read_scan
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.splits import Split
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import AppliedRecord, AppliedScan, DataRecord
from ldct_bench.store.tables import write_table

APPLIED_SCANS, APPLIED_SLICES = 8, 40
MARKER = ".ldct-bench"  # claims a folder before there is a run.json to write


def claimable(path: Path) -> RunFolder:
    """A new, empty or existing run folder. Any other folder is refused."""
    if (path / "run.json").exists():
        return RunFolder.existing(path)
    if path.exists() and not (path.is_dir() and ((path / MARKER).exists() or not any(path.iterdir()))):
        raise UsageError(f"{path} exists and is not a run folder: give --out a new or empty folder")
    return RunFolder(path.absolute())


def claim(path: Path) -> RunFolder:
    run = claimable(path)
    try:
        path.mkdir(parents=True, exist_ok=True)
        (path / MARKER).touch()
    except OSError as error:
        raise UsageError(f"cannot create {path}: {error.strerror}. Give another --out") from None
    return run


def refuse_suspect_pairs(index: Index, inspection: Inspection) -> None:
    for entry, fault in zip(index.entries, inspection.faults, strict=True):
        if fault and fault != "misaligned":
            raise UsageError(
                f"{FAULTS[fault]}: {entry.low.path} and {entry.reference.path}. `ldct-bench data` lists all such "
                "pairs: fix them, or pass --keep-suspect-pairs"
            )


def count_faults(inspection: Inspection) -> dict[str, int]:
    return dict(Counter(str(fault) for fault in inspection.faults if fault))


def pseudonyms(index: Index) -> dict[str, str]:
    """What reports call each subject."""
    if index.public:
        return {subject: subject for subject in index.subjects}
    return {subject: f"subject-{number:02d}" for number, subject in enumerate(index.subjects, start=1)}


def describe_splits(index: Index, splits: Sequence[Split]) -> list[dict[str, Any]]:
    return [
        {"kind": split.kind}
        | {role: {"subjects": split.subjects(index, role), "pairs": len(getattr(split, role))} for role in ROLES}
        for split in splits
    ]


def renamed(index: Index, names: Mapping[str, str]) -> Index:
    entries = tuple(replace(entry, subject=names[entry.subject]) for entry in index.entries)
    return replace(index, entries=entries, warnings=())


def stage_pairs(run: RunFolder, data: DataRecord, names: Mapping[str, str]) -> None:
    run.write(data)
    if not data.index.public:
        write_table(run.path / "pseudonyms.csv", pd.DataFrame({"subject": names.keys(), "pseudonym": names.values()}))
    for number in data.tested:
        entry = data.index.entries[number]
        for path, ref in ((run.input(number), entry.low), (run.reference(entry), entry.reference)):
            if not path.exists():
                write_array(path, read_hu(ref, run.path))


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
            about = {key: getattr(scan, key) for key in ("spacing_mm", "positions_mm", "kernel")}
            scans.append(AppliedScan(name=f"scan-{count:02d}", first_slice=first, **about))
            first += len(part)
    if in_use and not (run.has(AppliedRecord) and run.read(AppliedRecord).fingerprint == digest(hashes)):
        raise UsageError(f"{run.path} has jobs in SLURM: let them end before you change --apply-to")
    run.write(AppliedRecord(fingerprint=digest(hashes), slices_found=sum(map(len, series)), scans=scans))
