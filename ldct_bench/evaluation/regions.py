"""Regions of interest: the user's, the data set's own, or picked from the reference by a stated rule."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.scan import Image
from ldct_bench.core.spreadsheet import Row, heading, read_rows, read_toml, whole_number
from ldct_bench.data.index import Entry, Region
from ldct_bench.data.io.arrays import VOLUMES, array_format
from ldct_bench.data.slice_names import original_subject_names
from ldct_bench.imaging.body import body_mask
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.store.folder import RunFolder, read_array
from ldct_bench.store.masks import read_masks
from ldct_bench.store.pseudonyms import Pseudonyms
from ldct_bench.store.records import DataRecord, ScoringRecord

_COLUMNS = {
    "name": ("name", "region", "roi", "label"),
    "row": ("row", "top", "y"),
    "column": ("column", "col", "left", "x"),
    "height": ("height", "h"),
    "width": ("width", "w"),
    "dataset": ("dataset",),
    "subject": ("subject", "patient"),
    "series": ("series",),
    "slice": ("slice",),
}
_REQUIRED = ("name", "row", "column", "height", "width")
UNIFORM_HU, UNIFORM_SD_HU = (-20.0, 250.0), 15.0
_PICKING_RULE = (
    "Regions are squares of 9/64 of the slice's side (72 pixels of 512) inside the body, picked from each blurred "
    "reference alone. 'detail' has the largest mean gradient in the scoring window. 'uniform' varies least among those "
    f"that hold no gas, fat or bone and have an SD under {UNIFORM_SD_HU:g} HU. Where none does, it has two thirds or "
    "four ninths of that side, or is left out."
)


def _box_means(image: np.ndarray, side: int) -> Image:
    """Return the mean of every square box of this side, indexed by the box's top-left corner."""
    sums = np.pad(image.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    means: Image = (sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]) / side**2
    return means


def _best(name: str, merit: Image, allowed: np.ndarray, side: int) -> list[Region]:
    row, column = divmod(int(np.where(allowed, merit, -np.inf).argmax()), merit.shape[1])
    return [Region(name, row, column, side, side)] if allowed.any() else []


def pick_regions(reference_hu: Image, protocol: str) -> list[Region]:
    sides = [side for share in (9, 6, 4) if (side := round(min(reference_hu.shape) * share / 64)) >= 11]
    blurred = ndimage.gaussian_filter(reference_hu.astype(np.float64), 1.5)
    if not sides or not np.ptp(grey := protocol_named(protocol).grey(blurred, reference_hu)):
        return []
    smooth, uniform = ndimage.gaussian_filter(blurred, 1.5), list[Region]()
    foreign = (smooth < UNIFORM_HU[0]) | (smooth > UNIFORM_HU[1])
    for side in sides:
        variance = _box_means(smooth**2, side) - _box_means(smooth, side) ** 2
        allowed = (_box_means(foreign, side) == 0) & (variance < UNIFORM_SD_HU**2)
        if uniform := _best("uniform", -variance, allowed, side):
            break
    gradient = _box_means(np.hypot(*np.gradient(grey)), sides[0])
    inside = _box_means(body_mask(reference_hu), sides[0]) == 1
    return uniform + _best("detail", gradient, inside & (gradient > 1e-6), sides[0])


def default_regions(run: RunFolder, data: DataRecord) -> ScoringRecord:
    tested = {number: data.index.entries[number] for number in data.tested}
    with_lesions = {entry.dataset for entry in tested.values() if entry.regions}
    one_dose = {entry.reference_id: entry for entry in tested.values() if entry.dataset not in with_lesions}
    picked = {place: pick_regions(read_array(run.reference(e)), e.protocol) for place, e in one_dose.items()}
    regions = {number: picked.get(entry.reference_id, list(entry.regions)) for number, entry in tested.items()}
    if not with_lesions:
        return ScoringRecord(regions=regions, region_rule=_PICKING_RULE)
    rule = "Regions are squares centred on the data's known lesions."
    return ScoringRecord(regions=regions, region_rule=f"{rule} In data with none: {_PICKING_RULE}" if picked else rule)


def region_pixels(run: RunFolder, scoring: ScoringRecord, number: int, entry: Entry) -> dict[str, NDArray[np.bool_]]:
    """Mark the pixels of each region of a test pair, in an image of the slice's size: its boxes, then its masks."""
    marked = {}
    for region in scoring.regions.get(number, ()):
        marked[region.name] = np.zeros(entry.shape, bool)
        marked[region.name][region.box] = True
    for name, pixels in read_masks(run, scoring, number).items():
        marked[name] = np.zeros(entry.shape, bool)
        marked[name][pixels] = True
    return marked


def _toml_rows(path: Path) -> list[Row]:
    """Read `[[region]]` tables, which have the keys that a CSV file has as columns."""
    meaning = {alias: column for column, aliases in _COLUMNS.items() for alias in aliases}
    document = read_toml(path)
    tables: list[Any] = [
        table for value in document.values() for table in (value if isinstance(value, list) else [None])
    ]
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path} must hold [[region]] tables alone, each with {', '.join(_REQUIRED)}")
    rows = []
    for count, table in enumerate(tables, start=1):
        where = f"{path}, region {count}"
        if stray := next((key for key in table if heading(key) not in meaning), None):
            raise UsageError(f"{where}: {unknown('key', stray, _COLUMNS)}")
        rows.append(
            Row(where, {meaning[heading(key)]: str(value).replace("\xa0", " ").strip() for key, value in table.items()})
        )
        if missing := next((key for key in _REQUIRED if not rows[-1][key]), None):
            raise UsageError(f"{where}: '{missing}' is missing. Add it")
    return rows


def _whole_number(row: Row, column: str, least: int) -> int:
    if (number := whole_number(row[column])) is None or number < least:
        raise UsageError(f"{row.where}: {column} is {row[column]!r}. Write a whole number of at least {least}")
    return number


def users_regions(path: Path, data: DataRecord, pseudonyms: Pseudonyms) -> dict[int, list[Region]]:
    """Read `--rois`. A row without data set, subject, series or slice holds for all."""
    if array_format(path) in VOLUMES:
        raise UsageError(f"{path} is an image, and --rois takes a table of boxes: give label maps as --masks FOLDER")
    rows = _toml_rows(path) if path.suffix.lower() == ".toml" else read_rows(path, _COLUMNS, _REQUIRED)
    own_names = original_subject_names(pseudonyms)
    regions: dict[int, list[Region]] = {}
    for row in rows:
        corner = (_whole_number(row, "row", 0), _whole_number(row, "column", 0))
        region = Region(row["name"], *corner, _whole_number(row, "height", 1), _whole_number(row, "width", 1))
        if region.name.lower() == "whole":
            raise UsageError(f"{row.where}: 'whole' is the whole slice. Give the region another name")
        number_wanted = _whole_number(row, "slice", 0) if row["slice"] else None
        covered = [
            (number, entry)
            for number in data.tested
            if (entry := data.index.entries[number])
            and row["dataset"].casefold() in ("", (entry.dataset or data.index.dataset).casefold())
            and row["subject"].casefold()
            in ("", entry.subject.casefold(), own_names.get((entry.dataset, entry.subject), "").casefold())
            and row["series"].casefold() in ("", entry.series.casefold())
            and number_wanted in (None, entry.slice)
        ]
        if not covered:
            first = data.index.entries[data.tested[0]]
            raise UsageError(f"{row.where}: it names no test slice. The first is {first.subject}, slice {first.slice}")
        for number, entry in covered:
            if region.row + region.height > entry.shape[0] or region.column + region.width > entry.shape[1]:
                raise UsageError(f"{row.where}: the region leaves the {entry.shape} image. Move or shrink it")
            if any(other.name == region.name for other in regions.setdefault(number, [])):
                raise UsageError(f"{row.where}: slice {entry.slice} has two regions {region.name!r}. Rename one")
            regions[number].append(region)
    return regions
