"""The rows of a series file, as far as the headers tell them, and what they leave in doubt."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ldct_bench.data.io.slices import Slice, natural_order
from ldct_bench.data.scan_headers import FBP, ScanHeader, read_scan_header
from ldct_bench.data.series_file import SeriesRow
from ldct_bench.data.survey import Survey, by_series

SAME_DOSE = 1.04
"""Doses within this ratio are one, since a modulated tube current never quite repeats."""
_MOST_DESCRIBED_RATIO = 1.25


@dataclass(frozen=True)
class ListedSeries:
    """One pass over the phantom. Files that are not DICOM have no `header`."""

    name: str
    slices: tuple[Slice, ...]
    header: ScanHeader | None

    @property
    def stated_pixel_mm(self) -> float | None:
        """A volume's spacing of exactly 1 mm is a default, which states nothing."""
        spacing_mm = self.slices[0].spacing_mm
        return spacing_mm[0] if spacing_mm and (self.header or spacing_mm != (1, 1)) else None

    @property
    def technique(self) -> dict[str, str]:
        """What series must share to be pooled, in words."""
        first, header = self.slices[0], self.header
        tilt_degrees = round(np.degrees(np.arcsin(np.clip(first.axes[5], -1, 1)))) if first.axes else 0
        return {
            "scanner": header.scanner if header else "",
            "kVp": f"{header.kvp:.0f} kV" if header and header.kvp else "",
            "thickness": f"{first.thickness_mm:.3g} mm" if header and first.thickness_mm else "",
            "pixel size": f"{self.stated_pixel_mm:.3g} mm pixels" if self.stated_pixel_mm else "",
            "tilt": f"{tilt_degrees}° tilt" if tilt_degrees else "",
        }

    @property
    def order(self) -> tuple[object, ...]:
        """A key that puts the reconstructions of one acquisition at the same place among their repeats."""
        header = self.header
        return (header and header.repeat) or 0, (header and header.times) or ("", ""), natural_order(self.name)


def _passes(series: Sequence[Slice]) -> list[list[Slice]]:
    """Split a series that covers its positions several times, as repeated axial scans do."""
    by_position = defaultdict(list)
    for image in series:
        by_position[image if image.position_mm is None else round(image.position_mm, 2)].append(image)
    if len({len(images) for images in by_position.values()}) > 1:  # a seam between two blocks
        return [[images[0] for images in by_position.values()]]
    in_time = [sorted(images, key=lambda image: image.acquired) for images in by_position.values()]
    return [list(images) for images in zip(*in_time, strict=True)]


def list_series(survey: Survey) -> list[ListedSeries]:
    """Return the survey's axial series. Each is named by its folder or, if it shares that or is no DICOM, its file."""
    passes = []
    for series in by_series({image.instance_uid or image: image for image in survey.slices}.values()):
        if (axes := series[0].axes) and min(abs(axes[0]), abs(axes[4])) < 0.8:
            survey.passed_over["slices that are not axial"] += len(series)
        else:
            passes += (of_series := _passes(series))
            if surplus := len(series) - sum(map(len, of_series)):
                survey.passed_over["slices at a position that their series has already"] += surplus
    in_folder, listed = Counter(slices[0].path.parent for slices in passes), []
    in_file = Counter(slices[0].path for slices in passes)
    for slices in passes:
        first, is_dicom = slices[0], slices[0].ref.format == "dicom"
        path = survey.relative(first.path)
        name = (path.parent if is_dicom and in_folder[first.path.parent] == 1 and path.parent.name else path).as_posix()
        name += f" (frame {first.ref.frame})" if in_file[first.path] > 1 else ""
        listed.append(ListedSeries(name, tuple(slices), read_scan_header(slices) if is_dicom else None))
    return sorted(listed, key=lambda series: natural_order(series.name))


def differing(listed: Sequence[ListedSeries]) -> list[str]:
    """Return the parts of the technique in which some of these series differ."""
    return [part for part in listed[0].technique if len({series.technique[part] for series in listed}) > 1]


def _dose_measure(headers: Sequence[ScanHeader]) -> str:
    """Return the best measure of dose that all state. The tube's load is one only if nothing else changed."""
    measures = ["CTDIvol", "description"] + ["mAs"] * (len({(h.kvp, h.pitch, h.scanner) for h in headers}) == 1)
    return next((measure for measure in measures if all(measure in header.doses for header in headers)), "CTDIvol")


def _dose_levels(doses: Sequence[float]) -> dict[float, float]:
    """Return for each dose the median of those that are the same as it, to three digits."""
    levels: list[list[float]] = []
    for dose in sorted(doses):
        if not levels or dose > SAME_DOSE * levels[-1][0]:
            levels.append([])
        levels[-1].append(dose)
    return {dose: float(f"{np.median(level):.3g}") for level in levels for dose in level}


def _baseline(listed: Sequence[ListedSeries], rows: Sequence[SeriesRow]) -> str:
    """Return the only reconstruction, the only FBP, or the FBP with the kernel and technique of all the others."""
    by_name = {row.reconstruction: (series, series.header) for row, series in zip(rows, listed, strict=True)}
    settings = {name: (header.kernel, series.technique) for name, (series, header) in by_name.items() if header}
    fbps = [name for name, (_, header) in by_name.items() if header and header.algorithm == FBP]
    matching = [fbp for fbp in fbps if all(settings[fbp] == settings[name] for name in settings if name not in fbps)]
    return next((names[0] for names in (list(by_name), fbps, matching) if len(names) == 1), "")


def _doubt(series: ListedSeries, measure: str) -> str:
    if not (header := series.header):
        return "it has no header that states its reconstruction and dose"
    if not header.algorithm:
        return header.conflict or "its headers do not tell whether it is FBP"
    if measure not in header.doses:
        return "its headers state no CTDIvol, and the series have no other measure of dose in common"
    stated, described = header.doses.get("CTDIvol"), header.doses.get("description")
    if stated and described and max(stated / described, described / stated) > _MOST_DESCRIBED_RATIO:
        return f"its CTDIvol is {stated:.3g} mGy, and its description says {described:g} mGy"
    return "" if series.stated_pixel_mm else "its headers state no pixel size"


def guess_rows(listed: Sequence[ListedSeries]) -> tuple[list[SeriesRow], list[str]]:
    """Return a row for each series, and a sentence for each thing that the user has to settle."""
    with_header = [series for series in listed if series.header]
    headers = [series.header for series in listed if series.header]
    measure, parts = _dose_measure(headers), differing(with_header) if with_header else []
    levels = _dose_levels([header.doses[measure] for header in headers if measure in header.doses])
    rows, doubts = [], {series.name: _doubt(series, measure) for series in listed}
    for series in listed:
        row = SeriesRow(series.name, pixel_mm=None if series.header else series.stated_pixel_mm)
        if not series.header and re.search(r"signal[ _-]?absent", series.name, re.IGNORECASE):
            row = replace(row, has_inserts=False)
        if header := series.header:
            name = ", ".join(
                filter(None, [f"{header.algorithm} {header.kernel}".strip(), *map(series.technique.get, parts)])
            )
            row = replace(
                row,
                reconstruction=name if header.algorithm else "",
                dose=levels.get(header.doses.get(measure, 0)),
                unit="mAs" if measure == "mAs" else "mGy",
            )
        rows.append(row)
    for (first, first_row), (second, second_row) in combinations(zip(listed, rows, strict=True), 2):
        is_alike = first_row.reconstruction and replace(first_row, series=second.name) == second_row
        if is_alike and first.header and second.header and first.header.shares_acquisition(second.header):
            doubts[second.name] = doubts[second.name] or f"it is of the same acquisition as {first.name}, so no repeat"
    baseline = _baseline(listed, rows)
    sentences = [f"{name}: {doubt}" for name, doubt in doubts.items() if doubt]
    rows = [
        replace(
            row,
            is_baseline=bool(baseline) and row.reconstruction == baseline,
            note="; ".join(filter(None, (series.slices[0].description, doubts[row.series]))),
        )
        for row, series in zip(rows, listed, strict=True)
    ]
    return rows, sentences + ["no one FBP is plainly the baseline that the others are compared with"] * (not baseline)
