"""A phantom's series, sorted by reconstruction, dose and repeat."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import ndimage

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import counted
from ldct_bench.core.scan import BODY_HU, Image
from ldct_bench.core.text_tables import aligned, number
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.slices import Slice, natural_order
from ldct_bench.data.open_data.download import phantom_folder
from ldct_bench.data.scan_headers import FBP, algorithms_in
from ldct_bench.data.series_file import REPEATS, TRUTH, SeriesRow, read_series_file, write_series_file
from ldct_bench.data.series_guesses import ListedSeries, differing, guess_rows, list_series
from ldct_bench.data.survey import ArrayOptions, Survey, survey_path
from ldct_bench.imaging.phantom_parts import SliceGrid

_MOST_CORRELATION, _MOST_NOISE_RATIO = 0.6, 1.2
"""Between the finest grain of two repeats."""


@dataclass(frozen=True)
class PhantomScan:
    """One scan, whose noise is independent of its repeats'. `series` is its name in the series file."""

    series: str
    slices: tuple[Slice, ...]

    def read(self, numbers: Iterable[int] | None = None) -> Image:
        """Return the HU of these slices, or of all, as (slices, rows, columns)."""
        return np.stack(
            [read_hu(self.slices[n].ref) for n in (range(len(self.slices)) if numbers is None else numbers)]
        )


@dataclass(frozen=True)
class ScanGroup:
    """The repeats of one reconstruction at one dose, which all lie on `grid`.

    Attributes:
        scans: In the order of their acquisition.
        without_inserts: Repeats of the same phantom without its inserts. Either all groups have some, or none has.
        unlike_baseline: The parts of its technique, such as `thickness`, that are not the baseline's.
    """

    reconstruction: str
    dose: float
    grid: SliceGrid
    scans: tuple[PhantomScan, ...]
    without_inserts: tuple[PhantomScan, ...] = ()
    kvp: float | None = None
    unlike_baseline: tuple[str, ...] = ()

    @property
    def uniform_scans(self) -> tuple[PhantomScan, ...]:
        """The scans for which a layout's uniform areas hold."""
        return self.without_inserts or self.scans


@dataclass(frozen=True)
class SortedScans:
    """All scans of one phantom.

    Attributes:
        groups: The baseline's first, and each reconstruction's by rising dose.
        baseline: The reconstruction that the others are compared with: FBP, unless the user names another.
        dose_unit: `mGy`, `mAs` or `%`.
        notes: For the terminal, since they name files.
        truth: A noise-free image, which serves only to find the inserts.
    """

    groups: tuple[ScanGroup, ...]
    baseline: str
    dose_unit: str
    notes: tuple[str, ...] = ()
    truth: ScanGroup | None = None

    @property
    def reconstructions(self) -> list[str]:
        return list(dict.fromkeys(group.reconstruction for group in self.groups))

    def groups_of(self, reconstruction: str) -> list[ScanGroup]:
        return [group for group in self.groups if group.reconstruction == reconstruction]

    def table(self) -> str:
        header = ("Reconstruction", f"Dose ({self.dose_unit})", "Scans", "Slices", "kV", "Thickness (mm)", "Pixel (mm)")
        rows = [
            (
                group.reconstruction + " (baseline)" * (group.reconstruction == self.baseline),
                f"{group.dose:g}",
                f"{len(group.scans)}"
                + f" + {len(group.without_inserts)} without inserts" * bool(group.without_inserts),
                len(group.grid.positions_mm),
                number(group.kvp, 0),
                number(group.scans[0].slices[0].thickness_mm, 2),
                number(group.grid.pixel_mm, 3),
            )
            for group in self.groups
        ]
        return aligned(header, rows)


@dataclass(frozen=True)
class _Member:
    """A series in HU, with its row."""

    series: ListedSeries
    row: SeriesRow

    @property
    def grid(self) -> SliceGrid:
        slices, first = self.series.slices, self.series.slices[0]
        if not (pixel_mm := self.row.pixel_mm or self.series.stated_pixel_mm):
            raise UsageError(f"{self.row.series} does not state its pixel size: fill in pixel_mm")
        if len({(image.shape, image.spacing_mm) for image in slices}) > 1:
            raise UsageError(f"the slices of {self.row.series} differ in size: leave it out")
        if first.spacing_mm and not np.isclose(*first.spacing_mm, rtol=1e-3):
            raise UsageError(f"the pixels of {self.row.series} are not square: leave it out")
        (x_mm, y_mm, _), axes = first.corner_mm or (0, 0, 0), first.axes or (1, 0, 0, 0, 1, 0)
        positions_mm = [n if image.position_mm is None else image.position_mm for n, image in enumerate(slices)]
        thickness_mm = first.thickness_mm or float(min(np.diff(positions_mm), default=1))
        positions_mm = [0] if self.row.slices == REPEATS else positions_mm
        return SliceGrid(first.shape, pixel_mm, (y_mm / axes[4], x_mm / axes[0]), tuple(positions_mm), thickness_mm)

    def scans(self, numbers: Sequence[int]) -> list[PhantomScan]:
        if self.row.slices == REPEATS:
            return [PhantomScan(self.row.series, (replace(image, thickness_mm=None),)) for image in self.series.slices]
        return [PhantomScan(self.row.series, tuple(self.series.slices[n] for n in numbers))]


def _in_hu(survey: Survey, series: ListedSeries, row: SeriesRow) -> _Member:
    if row.hu_offset is not None:
        if series.header:
            raise UsageError(f"{row.series} is DICOM, which states its own HU: empty its hu_offset")
        survey = replace(survey, settings=survey.settings.model_copy(update={"hu_scale": (1.0, row.hu_offset)}))
    return _Member(replace(series, slices=tuple(survey.in_hu(list(series.slices)))), row)


def _group(members: Sequence[_Member]) -> ScanGroup:
    """Return repeats as a group, with the slices that all of them have."""
    grids, first = [member.grid for member in members], members[0]
    grid, wanted_mm = grids[0], np.array(grids[0].positions_mm)
    offsets_mm = [np.abs(wanted_mm[:, None] - other.positions_mm) for other in grids]
    is_shared = np.ones(len(wanted_mm), bool)
    for member, other, offset_mm in zip(members, grids, offsets_mm, strict=True):
        is_shared &= offset_mm.min(axis=1) <= 0.2 * grid.thickness_mm
        is_aligned = np.allclose(other.corner_mm, grid.corner_mm, rtol=0, atol=0.05 * grid.pixel_mm)
        if other.shape != grid.shape or not is_aligned or is_shared.mean() < 0.5:
            raise UsageError(
                f"{first.row.series} and {member.row.series} do not show the same places, so they are no repeats: "
                "leave one out"
            )
    scans = defaultdict[bool, list[PhantomScan]](list)
    for member, offset_mm in zip(members, offsets_mm, strict=True):
        scans[member.row.has_inserts] += member.scans(offset_mm.argmin(axis=1)[is_shared].tolist())
    return ScanGroup(
        first.row.reconstruction,
        first.row.dose or 0.0,
        replace(grid, positions_mm=tuple(wanted_mm[is_shared].tolist())),
        tuple(scans[True] or scans[False]),
        tuple(scans[False] if scans[True] else ()),
        first.series.header.kvp if first.series.header else None,
    )


def _false_repeats(group: ScanGroup, listed: Mapping[str, ListedSeries]) -> list[str]:
    """Name the repeats whose middle slices share their noise, or differ in how much of it they have."""
    scans = (*group.scans, *group.without_inserts)
    images_hu = np.concatenate([scan.read([len(scan.slices) // 2]) for scan in scans])
    solid = ndimage.binary_erosion(images_hu[0] > BODY_HU, iterations=2)
    grains_hu = np.array([ndimage.laplace(image_hu)[solid] for image_hu in images_hu])
    if solid.sum() < 1000:
        return []
    doubts = []
    levels_hu = [
        np.abs(grain_hu)[np.abs(grain_hu) <= np.percentile(np.abs(grain_hu), 70)].mean() for grain_hu in grains_hu
    ]
    if max(levels_hu) > _MOST_NOISE_RATIO * min(levels_hu):
        quiet, noisy = scans[int(np.argmin(levels_hu))], scans[int(np.argmax(levels_hu))]
        doubts.append(f"{noisy.series} is noisier than {quiet.series}, so their doses or reconstructions differ")
    signs = np.sign(grains_hu)  # so that the phantom's own edges count for no more than their area
    correlations = np.tril(np.sin(np.pi / 2 * (signs @ signs.T) / solid.sum()), -1)
    # A fine texture is shared as noise is, so the times of acquisition count for more, where they tell scans apart.
    times = {header.times for scan in scans if (header := listed[scan.series].header) and header.times}
    if len(times) < len(scans) and correlations.max() > _MOST_CORRELATION:
        later, earlier = divmod(int(correlations.argmax()), len(scans))
        doubts.append(f"{scans[later].series} has the same noise as {scans[earlier].series}, so it is no repeat")
    return doubts


def _baseline(rows: Sequence[SeriesRow]) -> str:
    names = list(dict.fromkeys(row.reconstruction for row in rows))
    marked = list(dict.fromkeys(row.reconstruction for row in rows if row.is_baseline))
    candidates = marked or [name for name in names if len(names) == 1 or algorithms_in(name) == [FBP]]
    if len(candidates) != 1:
        raise UsageError(f"write yes under 'baseline' for just one of the reconstructions {'; '.join(names)}")
    return candidates[0]


def _sorted(members: Sequence[_Member]) -> SortedScans:
    truths = [_group([member]) for member in members if member.row.slices == TRUTH]
    members = sorted((member for member in members if member.row.slices != TRUTH), key=lambda m: m.series.order)
    baseline, by_name = _baseline([member.row for member in members]), defaultdict(list)
    for member in members:
        by_name[member.row.reconstruction].append(member)
    groups, notes = list[ScanGroup](), []
    for name in sorted(by_name, key=lambda name: (name != baseline, natural_order(name))):
        parts = differing([member.series for member in by_name[name]])
        if parts or any(not np.isclose(a.grid.pixel_mm, b.grid.pixel_mm, 5e-3) for a, b in pairwise(by_name[name])):
            raise UsageError(f"the series of '{name}' differ in {' and '.join(parts) or 'pixel size'}: name them apart")
        if unlike := tuple(differing([by_name[name][0].series, by_name[baseline][0].series])):
            notes.append(f"'{name}' differs from '{baseline}' in {' and '.join(unlike)}, and not only in its algorithm")
        for dose in sorted({member.row.dose or 0 for member in by_name[name]}):
            group = _group([member for member in by_name[name] if member.row.dose == dose])
            groups.append(replace(group, unlike_baseline=unlike))
    if len({bool(group.without_inserts) for group in groups}) > 1:
        raise UsageError("give scans with and without inserts for every reconstruction and dose, or for none")
    return SortedScans(tuple(groups), baseline, members[0].row.unit, tuple(notes), truths[0] if truths else None)


def _refusal(doubts: Sequence[str], rows: Sequence[SeriesRow], scans: Path, template: Path) -> UsageError:
    if template.resolve().is_relative_to(scans.resolve()):
        template = scans.resolve().with_name(template.name)
    others = f" (and {counted(len(doubts) - 1, 'more doubt')})" if doubts[1:] else ""
    return UsageError(
        f"cannot sort the series of {scans}: {doubts[0]}{others}. Check and fill in "
        f"{write_series_file(template, rows)}, and give it as --series"
    )


def sort_series(
    scans: Path,
    series_file: Path | None = None,
    *,
    template: Path = Path("phantom-series.csv"),
    settings: ArrayOptions = None,
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> SortedScans:
    """Sort the series under a folder by their headers, or as a series file says.

    Args:
        scans: A folder, or the name of a phantom that `download` has fetched.
        template: Where to write a series file to fill in, if the headers leave a doubt. A file that is there is kept,
            and a place inside `scans` is changed for one beside it.

    Raises:
        UsageError: The headers leave a doubt, or the series file is wrong.
    """
    scans = phantom_folder(scans)
    survey = survey_path(scans, settings, progress=progress)
    if not (listed := {series.name: series for series in list_series(survey)}):
        raise UsageError(f"{scans} holds no axial CT slices ({survey.strays() or 'it is empty'}): name another folder")
    if series_file:
        rows, doubts = read_series_file(series_file, listed), list[str]()
    else:
        rows, doubts = guess_rows(list(listed.values()))
    if doubts:
        raise _refusal(doubts, rows, scans, template)
    members = [_in_hu(survey, listed[row.series], row) for row in rows]
    try:
        sorted_scans = _sorted(members)
    except UsageError as error:
        if series_file:
            raise UsageError(f"{series_file}: {error}") from None
        raise _refusal([str(error)], rows, scans, template) from None
    doubts = [doubt for group in sorted_scans.groups for doubt in _false_repeats(group, listed)]
    if doubts and not series_file:
        raise _refusal(doubts, rows, scans, template)
    if left_out := len(listed) - len(rows):
        doubts.append(f"left out {left_out} series that {series_file} does not list")
    return replace(sorted_scans, notes=(*survey.warnings(), *sorted_scans.notes, *doubts))
