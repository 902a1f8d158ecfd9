"""Which images of a scanned phantom are measured: the aligned repeats, and the slices that show each part."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ldct_bench.core.errors import UsageError
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import BODY_HU, Image
from ldct_bench.data.phantom_series import PhantomScan, ScanGroup
from ldct_bench.imaging.observers import LEAST_CROPS
from ldct_bench.imaging.phantom_parts import Insert, Layout, SliceGrid, UniformArea
from ldct_bench.imaging.ttf import REACH_MM
from ldct_bench.store.phantom import DoseRecord, NoiseSource

MOST_IMAGES, MOST_OBSERVED_IMAGES = 100, 500
"""Of one part of the phantom; and where the Hotelling observer can use them."""
MOST_SHIFT_PX = 0.3
MOST_LEVEL_GAP_HU = 100.0
"""Another kV moves a phantom's plastic by less."""
LEAST_REACH_MM = 4.0
FAINT_HU, FAINT_MM = 20.0, 16.0
"""The most contrast and diameter of an insert that an observer looks for."""


@dataclass(frozen=True)
class Stack:
    """The same slices of each repeat."""

    scans: tuple[PhantomScan, ...]
    slices: tuple[int, ...]

    def read(self) -> Image:
        """Return HU as (repeats, slices, rows, columns)."""
        return np.stack([scan.read(self.slices) for scan in self.scans])

    @property
    def images(self) -> int:
        return len(self.scans) * len(self.slices)


class Module(NamedTuple):
    """Inserts, and the images that show them."""

    stack: Stack
    inserts: tuple[Insert, ...]


@dataclass(frozen=True)
class ScanSet:
    """What is measured of one reconstruction at one dose. `noise` shows `area`, or else anatomy.

    Attributes:
        observed: The inserts that the Hotelling observer looks for, if there are enough images.
    """

    record: DoseRecord
    grid: SliceGrid
    noise: Stack | None
    area: UniformArea | None
    modules: tuple[Module, ...]
    observed: list[str]

    @property
    def images(self) -> int:
        """How many a method denoises at most: the uniform slices go through it again, with faint discs."""
        planted = min(self.noise.images, MOST_IMAGES) if self.noise and self.area and self.modules else 0
        return planted + sum(stack.images for stack in (self.noise, *(stack for stack, _ in self.modules)) if stack)


def reach_mm(insert: Insert) -> float:
    """Return how far on each side of an insert's edge its profile can be taken."""
    return min(REACH_MM, insert.clearance_mm, 0.45 * insert.diameter_mm)


def has_edge(insert: Insert) -> bool:
    return reach_mm(insert) >= LEAST_REACH_MM


def uniform_area(layout: Layout) -> UniformArea | None:
    """Return the largest uniform area. Others may be of another material, with another noise."""
    return max(layout.uniform, key=lambda a: a.diameter_mm**2 * (a.span.to_mm - a.span.from_mm), default=None)


def faint_inserts(layout: Layout) -> list[str]:
    """Name the inserts that an observer can look for: faint ones, whose place is empty in the uniform slices."""
    area = uniform_area(layout)
    return [
        insert.name
        for insert in layout.inserts
        if abs(insert.contrast_hu) <= FAINT_HU
        and insert.diameter_mm <= FAINT_MM
        and area
        and area.distance_mm(insert) + 1.5 * insert.diameter_mm <= area.diameter_mm / 2
    ]


def _shifts_px(images_hu: Image) -> Image:
    """Return how far each two images lie apart: the shift that would make their edges differ as much as they do."""
    smooth_hu = ndimage.gaussian_filter(images_hu, (0, 2, 2))
    mean_hu = smooth_hu.mean(axis=0)
    slopes_hu = np.hypot(*np.gradient(mean_hu))
    edges, flat = slopes_hu > 50, (slopes_hu < 10) & (mean_hu > BODY_HU)
    if not (edges.any() and flat.any()):
        return np.zeros((len(images_hu),) * 2)

    def mean_squares(pixels_hu: Image) -> Image:
        products = pixels_hu @ pixels_hu.T / pixels_hu.shape[1]
        return np.asarray(np.add.outer(products.diagonal(), products.diagonal()) - 2 * products)

    at_edges, of_noise = (mean_squares((smooth_hu - mean_hu)[:, mask]) for mask in (edges, flat))
    return np.asarray(np.sqrt(2 * np.maximum(at_edges - of_noise, 0) / np.mean(slopes_hu[edges] ** 2)))


def aligned_repeats(scans: Sequence[PhantomScan]) -> tuple[PhantomScan, ...]:
    """Keep the repeats that lie on the one with which most others agree."""
    if len(scans) < 2:
        return tuple(scans)
    slices = evenly_spaced(range(len(scans[0].slices)), 3)
    shifts_px = np.median([_shifts_px(Stack(tuple(scans), (z,)).read()[:, 0]) for z in slices], axis=0)
    agree = shifts_px <= MOST_SHIFT_PX
    return tuple(scan for scan, agrees in zip(scans, agree[agree.sum(axis=1).argmax()], strict=True) if agrees)


def refuse_other_scales(scan_sets: Sequence[ScanSet]) -> None:
    """Refuse series whose uniform slices have quite another CT number than the first's, as after a wrong offset."""
    levels_hu = {
        scan.series: float(np.median(scan.read(scans.noise.slices[:1])[0][scans.grid.inside(scans.area)]))
        for scans in scan_sets
        if scans.noise and scans.area
        for scan in scans.noise.scans
    }
    for (series, level_hu), (other, other_hu) in pairwise(levels_hu.items()):
        if abs(other_hu - level_hu) > MOST_LEVEL_GAP_HU:
            raise UsageError(
                f"the uniform slices read {level_hu:.0f} HU in {series}, but {other_hu:.0f} HU in {other}: with "
                "--series, correct the hu_offset of the one that is wrong, or leave it out"
            )


def _middle(scans: tuple[PhantomScan, ...], slices: Sequence[int], most: int) -> Stack:
    """Take at most `most` images, from the middle of a part."""
    count = min(len(slices), max(1, most // len(scans)))
    first = (len(slices) - count) // 2
    return Stack(scans[:most], tuple(slices[first : first + count]))


def scan_set(group: ScanGroup, layout: Layout, full_dose: float) -> ScanSet:
    grid, scans = group.grid, aligned_repeats(group.scans)
    uniform_scans = aligned_repeats(group.without_inserts) or scans
    area, faint = uniform_area(layout), faint_inserts(layout)
    uniform_slices = grid.slices_in(area.span) if area else []

    by_slices = defaultdict(list)
    for insert in layout.inserts:
        if (slices := tuple(grid.slices_in(insert.span))) and grid.room_mm(insert) >= reach_mm(insert):
            by_slices[slices].append(insert)
    observed = [
        slices
        for slices, inserts in by_slices.items()
        if any(insert.name in faint for insert in inserts)
        and min(len(scans) * len(slices), len(uniform_scans) * len(uniform_slices)) >= LEAST_CROPS
    ]
    modules = tuple(
        Module(_middle(scans, slices, MOST_OBSERVED_IMAGES if slices in observed else MOST_IMAGES), tuple(inserts))
        for slices, inserts in by_slices.items()
    )

    source: NoiseSource = ""
    noise = None
    if uniform_slices:
        source = "repeats" if len(uniform_scans) > 1 else "surface"
        noise = _middle(uniform_scans, uniform_slices, MOST_OBSERVED_IMAGES if observed else MOST_IMAGES)
    elif not area and len(scans) > 1:
        spread = evenly_spaced(range(len(grid.positions_mm)), max(1, MOST_IMAGES // len(scans)))
        source, noise = "anatomy", Stack(scans[:MOST_IMAGES], tuple(spread))
    misaligned = len(group.scans) - len(scans) + max(0, len(group.without_inserts) - len(uniform_scans))
    record = DoseRecord(
        fraction=group.dose / full_dose,
        pixel_mm=grid.pixel_mm,
        repeats=len(scans),
        misaligned=misaligned,
        noise_source=source,
    )
    return ScanSet(record, grid, noise, area, modules, faint)
