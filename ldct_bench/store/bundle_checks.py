"""What must hold of a bundle's contents before they are read. Each check raises `ValueError`.

Reports escape the words that users choose. They trust what the engine chooses, such as the names of protocols and
metrics, which become names of files and LaTeX labels. In a bundle those could be anything, so they are checked here.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from ldct_bench.core.citation import Citation
from ldct_bench.core.spreadsheet import as_text, from_text
from ldct_bench.data.index import Entry, Region
from ldct_bench.data.io.slices import MAX_SIDE_PX
from ldct_bench.metrics.metric import MetricCard
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.physics import Measurement, PhysicsRecord
from ldct_bench.store.private_paths import leaves
from ldct_bench.store.reader_key import ReaderKey
from ldct_bench.store.records import (
    FORMAT_VERSION,
    AppliedRecord,
    DataRecord,
    JobRecord,
    Record,
    RunRecord,
    ScoringRecord,
)
from ldct_bench.store.redaction import CONTROL_CHARACTER
from ldct_bench.store.shared_fields import COLUMNS_OF_TEXT, PHYSICS_ARRAYS, TABLES, shared_run_settings
from ldct_bench.store.tables import read_table
from ldct_bench.store.weights import read_header

MOST_DECIMALS, MOST_CHARACTERS, MOST_METHODS = 20, 10_000, 1_000
_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,99}", re.ASCII)
_CITATION_KEY_OR_DOI = re.compile(r"[\w.:;/()<>+\[\]-]*", re.ASCII)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def _parts(value: Any) -> Iterator[Any]:
    """Yield a value, and every record, key and plain value within it."""
    yield value
    if isinstance(value, BaseModel) or is_dataclass(value):
        value = list(vars(value).values())
    if isinstance(value, Mapping | list | tuple):
        for inner in value.items() if isinstance(value, Mapping) else value:
            yield from _parts(inner)


def _check_part(part: Any) -> None:
    if isinstance(part, str):
        _require(not CONTROL_CHARACTER.search(part), "a text holds a control character")
        _require(len(part) <= MOST_CHARACTERS, f"a text has {len(part):,} characters")
    elif isinstance(part, Citation):
        for text in (part.key, part.doi):
            _require(_CITATION_KEY_OR_DOI.fullmatch(text), f"{text!r} is no citation's key or DOI")
    elif isinstance(part, MetricCard):
        _require(0 <= part.decimals <= MOST_DECIMALS, f"a metric has {part.decimals} decimals")
    elif isinstance(part, Entry):
        _require(part.protocol in PROTOCOLS, f"{part.protocol!r} is no protocol")
        _require(all(0 < side <= MAX_SIDE_PX for side in part.shape), f"a slice is {part.shape} pixels")
        _require(all(0 < value < math.inf for value in (part.dose or 1, *part.usual_spacing_mm)), "a size is negative")
        _require(not (part.low.path or part.reference.path or (part.projections or [""])[0]), "a slice names a file")


def _lies_within(region: Region, entry: Entry) -> bool:
    spans = zip((region.row, region.column), (region.height, region.width), entry.shape, strict=True)
    return all(0 <= start < start + size <= side for start, size, side in spans)


def _check_settings(run: RunRecord, data: DataRecord) -> None:
    _require(run.settings == shared_run_settings(run.settings, str), "run.json has settings that are never shared")
    _require(len(run.split) == len(data.splits), "run.json and data.json differ in their folds")
    table = run.settings["dataset"]
    for settings in (table, *(inner for inner in table.values() if isinstance(inner, dict))):
        settings = table | settings  # from these, `evaluate` simulates the scans again
        subjects = sum(settings.get(f"{role}_subjects", 1) for role in ("train", "validation", "test"))
        pairs = subjects * settings.get("slices_per_subject", 1) * len(set(settings.get("doses", [None])))
        _require(pairs <= max(3, len(data.index.entries)), "its settings ask for more scans than it lists")


def _check_pairs(data: DataRecord, scoring: ScoringRecord, jobs: Sequence[JobRecord]) -> None:
    entries, tested = data.index.entries, set(data.tested)
    numbers = {number for split in data.splits for number in (*split.train, *split.validation, *split.test)}
    _require(tested and all(0 <= number < len(entries) for number in numbers), "a split names a pair that is not there")
    _require(len(data.pair_hashes) == len(entries), "it lacks fingerprints")
    _require(all(re.fullmatch("[0-9a-f]{32}", data.pair_hashes[number]) for number in tested), "it lacks fingerprints")
    _require({entry.dataset for entry in entries} == ({d.name for d in data.datasets} or {""}), "data sets differ")
    boxes = [(number, region) for number, regions in scoring.regions.items() for region in regions]
    boxes += [(n, Region("", *site, 1, 1)) for n, sites in (scoring.lesion_sites or {}).items() for site in sites]
    _require(all(n in tested and _lies_within(box, entries[n]) for n, box in boxes), "a region lies in no test slice")
    _require(set(scoring.protocols) <= set(PROTOCOLS), "it names an unknown protocol")
    _require(0 < (scoring.sfrc_threshold or 1) <= 1, "sFRC has an impossible threshold")
    _require(all(map(_NAME.fullmatch, scoring.metrics)), "a metric has an impossible name")
    _require(len({job.key for job in jobs}) <= MOST_METHODS, f"it has over {MOST_METHODS:,} methods")
    for job in jobs:
        _require(job.format_version >= 4 and job.outputs_checked, f"{job.name} is of an earlier format")
        _require(job.model or job.fold < len(data.splits), f"{job.name} is of a fold that is not there")
        _require(job.train_dose == "all" or 0 < float(job.train_dose) <= 1, f"{job.name} has an impossible dose")
        _require(job.format_version <= FORMAT_VERSION, f"{job.name} is of a newer format")


def _check_table(file: Path, data: DataRecord) -> None:
    name, table = file.name, read_table(file)
    _require(list(table.columns) == list(TABLES[name]), f"{name} has other columns")
    for column in table.select_dtypes(exclude="number") if len(table) else ():
        _require(column in COLUMNS_OF_TEXT, f"{name} has text as {column}")
    cells = pd.read_csv(file, dtype=str, keep_default_na=False, usecols=lambda column: column in COLUMNS_OF_TEXT)
    for text in {text for column in cells for text in cells[column].unique()}:
        _check_part(text)
        _require(as_text(from_text(text)) == text, f"{name} holds a spreadsheet's formula")
    if "metric" in table:
        _require(set(table["protocol"].unique()) <= {"", *PROTOCOLS}, f"{name} names an unknown protocol")
        _require(all(map(_NAME.fullmatch, table["metric"].unique())), f"{name} has an impossible metric")
        pairs = table[["dataset", "subject", "series", "slice", "dose"]].drop_duplicates().fillna({"dose": 0})
        entries = (data.index.entries[number] for number in data.tested)
        tested = {(entry.dataset or data.index.dataset, *entry.place, entry.dose or 0) for entry in entries}
        _require(set(pairs.itertuples(index=False, name=None)) <= tested, f"{name} has rows of no test slice")


def _check_measurements(run: RunFolder) -> None:
    for file in run.path.glob("jobs/*/physics/*.npz"):
        _require(0 < float(file.stem.partition("-")[2]) <= 1, f"{file.name} is of an impossible dose")
        try:
            measurement = Measurement.read(file)
        except MemoryError:
            raise ValueError(f"{file.name} states an absurd size") from None
        for name, array in measurement.arrays.items():
            _require(name in PHYSICS_ARRAYS and array.dtype.kind in "fiu", f"{file.name} holds {name!r}")
        for text in leaves(measurement.rows):
            _check_part(text)


def _check_ratings(run: RunFolder) -> None:
    key, ratings = run.read(ReaderKey), pd.read_csv(run.path / "ratings.csv", dtype=str, keep_default_na=False)
    criteria = key.criteria | key.choice_criteria
    _require(all(map(_NAME.fullmatch, criteria)), "a criterion has an impossible name")
    _require(all(re.fullmatch(r"(test|applied) \d+", image.case) for image in key.images.values()), "an unknown case")
    _require(all(set(page.codes) <= set(key.images) for page in key.latest.values()), "a page has an unknown image")
    _require(list(ratings.columns[:2]) == ["reader", "image"], "ratings.csv has other columns")
    patterns = dict.fromkeys(criteria, "[1-9]?") | {"reader": r"Reader \d+", "image": r"image-\d+"}
    for name in map(str, ratings):
        is_sound = _NAME.fullmatch(name) and ratings[name].str.fullmatch(patterns.get(name, "")).all()
        _require(is_sound, f"ratings.csv has an impossible {name}")


def check_contents(run: RunFolder) -> None:
    record, data, scoring, jobs = run.read(RunRecord), run.read(DataRecord), run.read(ScoringRecord), run.jobs()
    optional: list[type[Record]] = [AppliedRecord, PhysicsRecord, ReaderKey]
    for part in _parts([record, data, scoring, jobs, [run.read(kind) for kind in optional if run.has(kind)]]):
        _check_part(part)
    _check_settings(record, data)
    _check_pairs(data, scoring, jobs)
    tables = run.tables_of(jobs, "tables", scoring.asked(*scoring.metrics))
    tables.checked(run.path / "scores.csv")
    for name in filter(tables.lists, TABLES):
        _check_table(tables.checked(run.path / name), data)
    if run.has(PhysicsRecord):
        physics = run.tables_of(jobs, "physics", run.read(PhysicsRecord).measured)
        _check_table(physics.checked(run.path / "physics.csv"), data)
    _check_measurements(run)
    for file in (run.job(job).weights for job in jobs):
        if file.exists() and file.stat().st_size:  # they are unpacked only to be used
            header = read_header(file)
            _require(_NAME.fullmatch(header.method), "a weights file names an impossible method")
            _check_part(header.variant)
    if (run.path / "ratings.csv").exists():
        _check_ratings(run)
