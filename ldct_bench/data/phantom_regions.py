"""The layout of a phantom's scans: as it is found, or as a regions file states it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ldct_bench.core.errors import UsageError
from ldct_bench.core.scan import Image
from ldct_bench.core.spreadsheet import Row, read_rows
from ldct_bench.data.phantom_series import ScanGroup, SortedScans
from ldct_bench.data.series_file import choice_in, number_in, refuse_misspelt_columns, write_new_table
from ldct_bench.imaging.phantom_layout import find_layout
from ldct_bench.imaging.phantom_motion import movement
from ldct_bench.imaging.phantom_parts import MOST_CLEARANCE_MM, Circle, Insert, Layout, SliceGrid, Span, UniformArea

_PLACE = ("x_mm", "y_mm", "diameter_mm", "from_mm", "to_mm")
_COLUMNS = {
    column: (column.replace("_", ""),) for column in ("kind", "name", *_PLACE, "contrast_hu", "clearance_mm", "note")
}


@dataclass(frozen=True)
class LocatedPhantom:
    """A layout, which holds for every group's `grid`, and the image in which it was found.

    Attributes:
        mean_hu: The mean of the baseline's scans, on `grid`.
        notes: For the terminal, since they name files.
    """

    layout: Layout
    mean_hu: Image
    grid: SliceGrid
    notes: tuple[str, ...] = ()


def write_regions(path: Path, layout: Layout) -> Path:
    """Write a layout as a regions file, without overwriting one. Return where it is."""

    def place(region: UniformArea | Insert) -> list[float]:
        values_mm = (region.x_mm, region.y_mm, region.diameter_mm, region.span.from_mm, region.span.to_mm)
        return [round(value_mm, 3) for value_mm in values_mm]

    areas = [("uniform", "", *place(area), "", "", "") for area in layout.uniform]
    inserts = [
        ("insert", insert.name, *place(insert), round(insert.contrast_hu, 2), round(insert.clearance_mm, 1), "")
        for insert in layout.inserts
    ]
    return write_new_table(path, [list(_COLUMNS), *areas, *inserts])


def _region(row: Row, grid: SliceGrid) -> UniformArea | Insert:
    refuse_misspelt_columns(row, _COLUMNS)
    x_mm, y_mm, diameter_mm, from_mm, to_mm = (
        number_in(row, key, positive=key == "diameter_mm") or 0 for key in _PLACE
    )
    circle, span = Circle(y_mm, x_mm, diameter_mm), Span(min(from_mm, to_mm), max(from_mm, to_mm))
    if not grid.slices_in(span):
        whole = grid.span_of(range(len(grid.positions_mm)))
        raise UsageError(
            f"{row.where}: no slice lies wholly between {from_mm:g} and {to_mm:g} mm. The slices are "
            f"{grid.thickness_mm:g} mm thick, and reach from {whole.from_mm:g} to {whole.to_mm:g} mm"
        )
    is_insert = choice_in(row, "kind", ("uniform", "insert"), "") == "insert"
    if grid.room_mm(circle if is_insert else replace(circle, diameter_mm=0)) < 0:
        y_middle, x_middle = (centres_mm.mean() for centres_mm in grid.centres_mm())
        raise UsageError(
            f"{row.where}: the circle is not in the field of view, which is {min(grid.shape) * grid.pixel_mm:.0f} mm "
            f"wide around x = {x_middle:.1f}, y = {y_middle:.1f}. Give its centre in the patient's mm, not in pixels"
        )
    if diameter_mm < 2 * grid.pixel_mm:
        raise UsageError(f"{row.where}: a diameter of {diameter_mm:g} mm is under two pixels. Correct it")
    if not is_insert:
        return UniformArea(y_mm, x_mm, diameter_mm, span)
    if not (contrast_hu := number_in(row, "contrast_hu")):
        raise UsageError(f"{row.where}: an insert needs its contrast_hu, against what surrounds it. Fill it in")
    clearance_mm = min(number_in(row, "clearance_mm", positive=True) or MOST_CLEARANCE_MM, MOST_CLEARANCE_MM)
    name = " ".join(row["name"].split()) or f"{diameter_mm:g} mm {contrast_hu:g} HU"
    return Insert(y_mm, x_mm, diameter_mm, span, contrast_hu, clearance_mm, name)


def _overlap(first: UniformArea | Insert, second: UniformArea | Insert, grid: SliceGrid) -> bool:
    shared_slices = set(grid.slices_in(first.span)) & set(grid.slices_in(second.span))
    return bool(shared_slices) and first.distance_mm(second) < (first.diameter_mm + second.diameter_mm) / 2


def read_regions(path: Path, grid: SliceGrid, *, has_empty_scans: bool = False) -> Layout:
    """Read a regions file, whose regions must lie on `grid`.

    Args:
        has_empty_scans: Noise is measured in scans without inserts, so that a uniform area may cover an insert.
    """
    regions: list[UniformArea | Insert] = []
    for row in read_rows(path, _COLUMNS, ["kind", *_PLACE]):
        region = _region(row, grid)
        if isinstance(region, Insert) and any(isinstance(r, Insert) and r.name == region.name for r in regions):
            raise UsageError(f"{row.where}: another insert is called '{region.name}' too. Give each its own name")
        rivals = [other for other in regions if type(other) is type(region) or not has_empty_scans]
        if any(_overlap(region, other, grid) for other in rivals):
            raise UsageError(f"{row.where}: it overlaps a region further up. Move, shorten or delete one of them")
        regions.append(region)
    areas = tuple(region for region in regions if isinstance(region, UniformArea))
    return Layout(None, areas, tuple(region for region in regions if isinstance(region, Insert)))


def _mean_hu(groups: Sequence[ScanGroup], *, without_inserts: bool = False) -> Image:
    """Return the mean of scans on one grid. Each counts by its dose, which leaves the least noise."""
    grid = groups[0].grid
    weighted = [(scan, g.dose or 1) for g in groups for scan in (g.without_inserts if without_inserts else g.scans)]
    total = sum(dose for _, dose in weighted)
    mean_hu = np.zeros((len(grid.positions_mm), *grid.shape), np.float32)
    for number in range(len(mean_hu)):
        mean_hu[number] = sum(scan.read([number])[0] * (dose / total) for scan, dose in weighted)
    return mean_hu


def _telling_slices(layout: Layout, reference: SliceGrid, grid: SliceGrid) -> dict[int, int]:
    """Return the slices of a grid that would show a move, each with the reference's slice to compare it with.

    They are the ends of each span, where a move along the axis shows, and a few that both grids share.
    """
    offsets_mm = np.abs(np.subtract.outer(grid.positions_mm, reference.positions_mm))
    nearest = offsets_mm.argmin(axis=1).tolist()
    shared = [number for number, other in enumerate(nearest) if grid.is_same_slice(number, reference, other)]
    pairs = {number: nearest[number] for number in shared[len(shared) // 8 :: max(1, -(-len(shared) // 4))]}
    for span in {region.span for region in layout.regions}:
        numbers, others = grid.slices_in(span), reference.slices_in(span)
        pairs |= {number: others[offsets_mm[number, others].argmin()] for number in numbers[:1] + numbers[-1:]}
    return dict(sorted(pairs.items()))


def _moves(layout: Layout, best: ScanGroup, group: ScanGroup) -> Iterator[str]:
    """Yield a sentence for each series of a group whose phantom is not where it is in the first of the best scans."""
    first, grid = best.scans[0], group.grid
    pending = {scan.series: scan for scan in group.scans if scan.series != first.series}
    for number, other in _telling_slices(layout, best.grid, grid).items():
        regions: list[Circle] = [region for region in layout.regions if number in grid.slices_in(region.span)]
        reference_hu, anywhere = first.read([other])[0], grid.is_same_slice(number, best.grid, other)
        for series, scan in list(pending.items()):
            if how := movement(reference_hu, best.grid, scan.read([number])[0], grid, regions, anywhere=anywhere):
                del pending[series]
                yield f"the phantom has moved between {first.series} and {series}: {how}"


def locate_phantom(scans: SortedScans, regions_file: Path | None = None) -> LocatedPhantom:
    """Find the layout in the mean of the baseline's scans, or read it, and check that it holds for every scan.

    Raises:
        UsageError: The regions file is wrong, or the phantom has moved. With a regions file, a move is only noted.
    """
    best = max(scans.groups_of(scans.baseline), key=lambda group: group.dose * len(group.scans))
    alike, grid = [group for group in scans.groups_of(scans.baseline) if group.grid == best.grid], best.grid
    stated = regions_file and read_regions(regions_file, grid, has_empty_scans=bool(best.without_inserts))
    mean_hu = _mean_hu(alike)
    layout = stated or find_layout(mean_hu, grid)
    if scans.truth and not stated:
        if scans.truth.grid.shape != grid.shape or len(scans.truth.grid.positions_mm) != len(grid.positions_mm):
            raise UsageError(
                f"{scans.truth.scans[0].series} is of another size than the scans, so it is not their truth"
            )
        layout = find_layout(_mean_hu([scans.truth]), grid)
    if best.without_inserts and not stated:
        layout = replace(layout, uniform=find_layout(_mean_hu(alike, without_inserts=True), grid).uniform)
    notes = []
    for group in scans.groups:
        if not _telling_slices(layout, grid, group.grid):
            notes.append(f"'{group.reconstruction}' shares no slice with the baseline, so a move would go unseen")
        for move in _moves(layout, best, group):
            if not stated:
                raise UsageError(f"{move}. Leave out the series on one side of the move, with --series")
            notes.append(move)
    return LocatedPhantom(layout, mean_hu, grid, tuple(dict.fromkeys(notes)))
