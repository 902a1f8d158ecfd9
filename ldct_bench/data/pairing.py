"""Matching the slices of two series: by position, or by number where files state no position."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from ldct_bench.core.errors import UsageError
from ldct_bench.data.index import Entry, Role
from ldct_bench.data.io.slices import Slice, follows, in_order

SAME_POSITION_MM = 0.1


def check_geometry(low: Slice, full: Slice, advice: str = "resample them to one grid") -> None:
    """Refuse a pair whose pixels do not show the same points of the patient."""
    half_px_mm = min(full.spacing_mm or (1.0,)) / 2
    checks = (
        ("size", low.shape, full.shape, 0.0),
        ("pixel spacing", low.spacing_mm, full.spacing_mm, half_px_mm / max(full.shape)),
        ("orientation", low.axes, full.axes, 1e-3),
        ("in-plane position", low.corner_mm, full.corner_mm, max(half_px_mm, full.at_most_mm(SAME_POSITION_MM, 1))),
    )
    for what, a, b, tolerance in checks:
        if a and b and max(abs(p - q) for p, q in zip(a, b, strict=True)) > tolerance:
            raise UsageError(f"{low} and {full} differ in {what} ({a} and {b}): {advice}")


def _is_repeat(a: Slice, b: Slice) -> bool:
    """Tell whether two neighbours in an ordered series lie at the same position."""
    if a.position_mm is None or b.position_mm is None:
        return False
    return b.position_mm - a.position_mm < a.at_most_mm(SAME_POSITION_MM / 10, 0.1)


def without_seams(series: Sequence[Slice]) -> tuple[list[Slice], list[Slice]]:
    """Return the series in order, less the slices that repeat a position where acquisitions meet; and those slices.

    The one acquired first stays. If nothing tells which that is, the other dose might keep the other, so both go.
    """
    ordered, repeats = in_order(series), list[Slice]()
    for a, b in pairwise(ordered):
        if _is_repeat(a, b) and a.series_id == b.series_id:
            undecided = a.acquired == b.acquired and a.instance_uid != b.instance_uid
            repeats += [a, b] if undecided else [max(b, a, key=lambda image: image.acquired)]
    if 2 * len(repeats) >= len(ordered):  # no seam, but a second copy or a second phase
        return ordered, []
    left_out = dict.fromkeys(repeats)
    return [image for image in ordered if image not in left_out], list(left_out)


def match(low: Sequence[Slice], full: Sequence[Slice]) -> list[tuple[Slice, int]]:
    """Return each low-dose slice that has a partner, in order, with the partner's place in the ordered `full`."""
    low, full = in_order(low), in_order(full)
    if all(image.position_mm is not None for image in (*low, *full)):
        places = [np.array([image.position_mm for image in series]) for series in (low, full)]
    elif any(image.position_mm is not None for image in (*low, *full)) and len(low) + len(full) > 2:
        raise UsageError(f"only one of {low[0]} and {full[0]} states positions: save both in one format")
    else:
        places = [np.array([image.number or 0 for image in series]) for series in (low, full)]
    for series, place in zip((low, full), places, strict=True):
        for (a, b), step in zip(pairwise(series), np.diff(place), strict=True):
            if step < a.at_most_mm(SAME_POSITION_MM / 10, 0.1):
                raise UsageError(f"{a} and {b} are the same slice of one scan: keep one copy of each series")
    stacks = all(series[0].path == series[-1].path and series[0].position_mm is None for series in (low, full))
    if stacks and len(low) != len(full):
        raise UsageError(
            f"{low[0].path} has {len(low)} slices and {full[0].path} {len(full)}, and neither states positions: "
            "cut them to the same slices"
        )
    offsets = places[0] - places[1] if len(low) == len(full) else np.zeros(1)
    numbered = low[0].position_mm is None
    clinical = low[0].at_most_mm(SAME_POSITION_MM, 1) == SAME_POSITION_MM
    if np.ptp(offsets) < 1e-3 and offsets[0] and (numbered or (clinical and SAME_POSITION_MM < abs(offsets[0]) < 1)):
        by, fix = (
            (f"{offsets[0]:g}", "number both sides alike")
            if numbered
            else (f"{offsets[0]:.2g} mm", "resample them to one grid")
        )
        raise UsageError(f"the slices from {low[0]} on are offset by {by} against those from {full[0]} on: {fix}")
    tolerance = min(SAME_POSITION_MM, *(np.diff(place).min(initial=1) / 3 for place in places))
    matches = []
    for image, place in zip(low, places[0], strict=True):
        nearest = int(np.abs(places[1] - place).argmin())
        if abs(places[1][nearest] - place) <= tolerance:
            check_geometry(image, full[nearest])
            matches.append((image, nearest))
    return matches


@dataclass
class Pairing:
    """Collects a data set's entries series by series, and remembers every slice that found no partner."""

    entries: list[Entry] = field(default_factory=list)
    unmatched: list[Slice] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    simulated: bool = False

    def add(
        self,
        low: Sequence[Slice],
        full: Sequence[Slice],
        subject: str,
        series: str,
        dose: float | None,
        protocol: str = "abdomen",
        role: Role | None = None,
    ) -> None:
        (low, low_repeats), (full, full_repeats) = without_seams(low), without_seams(full)
        self.notes += [f"slice at a repeated position, left out: {image}" for image in (*low_repeats, *full_repeats)]
        self.simulated |= any(image.simulated for image in low)
        matches = match(low, full) if low and full else []
        paired = {image for image, _ in matches} | {full[rank] for _, rank in matches}
        self.unmatched += [image for image in (*low, *full) if image not in paired]
        for what in ("thickness_mm", "kernel") if matches else ():
            if getattr(matches[0][0], what) != getattr(full[0], what):
                self.notes.append(
                    f"{matches[0][0]} and its reference differ in {what.removesuffix('_mm')}, not in dose alone"
                )
        adjacent, previous = follows(full), None
        # A number far beyond any count of these slices may be a patient's ID, and reports would show it.
        is_count = max((image.number or 0 for image in full), default=0) < max(10_000, 10 * len(full))
        for low_slice, rank in matches:
            reference = full[rank]
            self.entries.append(
                Entry(
                    subject,
                    series,
                    reference.number if is_count and reference.number is not None else rank,
                    dose,
                    low_slice.ref,
                    reference.ref,
                    low_slice.shape,
                    reference.spacing_mm,
                    reference.position_mm,
                    low_slice.kernel or None,
                    adjacent[rank] and previous == rank - 1,
                    protocol,
                    role,
                )
            )
            previous = rank

    def warnings(self) -> tuple[str, ...]:
        return (
            *dict.fromkeys(self.notes),
            *(f"unmatched slice, left out: {image}" for image in dict.fromkeys(self.unmatched)),
        )
