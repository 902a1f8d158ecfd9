"""One method at one dose, on the run's own test slices: faint lesions are put in, and each slice is its own twin."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from ldct_bench.core.scan import Image, Pair
from ldct_bench.imaging.nps import Spectrum, power, squares_within
from ldct_bench.imaging.phantoms import size_and_contrast
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.noise import soft_tissue
from ldct_bench.store.physics import Measurement
from ldct_bench.task_quality.on_phantoms import NOISE_MEASURES
from ldct_bench.task_quality.scanner import Scanner

DIAMETERS_MM, CONTRASTS_HU = (3.0, 6.0, 10.0), (-10.0, -20.0, -40.0)
LESIONS = list(product(DIAMETERS_MM, CONTRASTS_HU))
MOST_SLICES, ROUNDS, NOISE_SLICES = 10, 3, 3
PARENCHYMA_HU, APART_MM, CLEAR_MM, PICTURE_MM = (20.0, 200.0), 22.0, 7.0, 36.0
APERTURE_PX = 12**-0.5  # the SD of one pixel's width
LEAST_SUBJECTS = 5
"""From this many on, intervals are over subjects. With fewer they are over slices, and speak of those alone."""
NOISE_STREAM = 5


class SliceProcessor(Protocol):
    def __call__(self, number: int, added_hu: Image, sharp_hu: Image | None = None) -> Image:
        """Add to the low dose of this slice, and process it. `sharp_hu` is the same before the scanner's blur."""


def _offsets_mm(reach_mm: float, spacing_mm: Sequence[float], per_px: int = 1) -> Image:
    """Return distances from the middle of an odd number of pixels, each cut into `per_px`² parts."""
    counts = [per_px * (2 * int(np.ceil(reach_mm / step)) + 1) for step in spacing_mm]
    y_mm, x_mm = ((np.arange(n) - (n - 1) / 2) * step / per_px for n, step in zip(counts, spacing_mm, strict=True))
    return np.hypot(y_mm[:, None], x_mm)


def _disc_mean(hu: Image, radius_mm: float, spacing_mm: Sequence[float]) -> Image:
    disc = _offsets_mm(radius_mm, spacing_mm) <= radius_mm
    return np.asarray(ndimage.convolve(hu.astype(np.float64), disc / disc.sum()))


def _local_contrast(hu: Image, radius_mm: float, spacing_mm: Sequence[float]) -> Image:
    """Return, around each pixel, the mean of a disc minus that of the ring around it."""
    radii_mm = _offsets_mm(outer_mm := radius_mm + max(3, *spacing_mm), spacing_mm)
    disc, ring = radii_mm <= radius_mm, (radii_mm > radius_mm) & (radii_mm <= outer_mm)
    return np.asarray(ndimage.convolve(hu.astype(np.float64), disc / disc.sum() - ring / ring.sum()))


def mean_over_units(sums: Image, counts: Image) -> Estimate:
    """Return the mean of the subjects' or slices' means, with a t interval from three on.

    They are too few for a bootstrap.
    """
    means = sums[counts > 0] / counts[counts > 0]
    half = special.stdtrit(len(means) - 1, 0.975) * means.std(ddof=1) / len(means) ** 0.5 if means[2:].size else np.nan
    return Estimate(*(float(means.mean() + offset) for offset in (0, -half, half)))


@dataclass(frozen=True)
class LesionSlice:
    """A test slice with its sites. `calm` marks every place that could have been one."""

    number: int
    pair: Pair
    spacing_mm: tuple[float, float]
    calm: NDArray[np.bool_]
    sites: list[tuple[int, int]]

    @classmethod
    def of(cls, number: int, pair: Pair, pixel_mm: float) -> "LesionSlice":
        """Find a slice's sites, on the reference alone. They lie in the flattest third of solid organs and muscle."""
        spacing_mm = pair.low.spacing_mm or (pixel_mm, pixel_mm)
        smooth = ndimage.gaussian_filter(pair.reference.hu[0].astype(np.float64), np.divide(1.5, spacing_mm))
        solid = (smooth > PARENCHYMA_HU[0]) & (smooth < PARENCHYMA_HU[1])
        solid = ndimage.binary_erosion(solid, _offsets_mm(CLEAR_MM, spacing_mm) <= CLEAR_MM)
        structure = _disc_mean(smooth**2, CLEAR_MM, spacing_mm) - _disc_mean(smooth, CLEAR_MM, spacing_mm) ** 2
        calm = solid & (structure <= np.quantile(structure[solid], 1 / 3)) if solid.any() else solid
        free, sites = np.argwhere(calm)[np.argsort(structure[calm], kind="stable")], list[tuple[int, int]]()
        while len(free) and len(sites) < len(LESIONS):
            sites.append((int(free[0, 0]), int(free[0, 1])))
            free = free[np.hypot(*((free - free[0]) * spacing_mm).T) >= APART_MM]
        return cls(number, pair, spacing_mm, calm, sites)

    def lesion_hu(self, site: tuple[int, int], diameter_mm: float, contrast_hu: float, blur_px: float) -> Image:
        """Return a disc, as the scanner would blur it, in an image of the slice's size."""
        fine = _offsets_mm(diameter_mm / 2 + 4 * blur_px * max(self.spacing_mm), self.spacing_mm, 5) <= diameter_mm / 2
        patch = ndimage.gaussian_filter(fine * contrast_hu, 5 * blur_px, mode="constant")[2::5, 2::5]
        canvas = np.zeros(np.add(self.calm.shape, patch.shape))
        canvas[site[0] : site[0] + patch.shape[0], site[1] : site[1] + patch.shape[1]] = patch
        return canvas[patch.shape[0] // 2 :, patch.shape[1] // 2 :][: self.calm.shape[0], : self.calm.shape[1]]

    def within(self, site: tuple[int, int], diameter_mm: float) -> NDArray[np.bool_]:
        rows, columns = np.ogrid[: len(self.calm), : self.calm.shape[1]]
        away_mm = np.hypot((rows - site[0]) * self.spacing_mm[0], (columns - site[1]) * self.spacing_mm[1])
        return np.asarray(away_mm <= diameter_mm / 2)


def _picture(hu: Image, site: tuple[int, int], reach_px: int) -> Image:
    return np.pad(hu, reach_px, mode="edge")[site[0] : site[0] + 2 * reach_px + 1, site[1] : site[1] + 2 * reach_px + 1]


def measure_lesions(
    measurement: Measurement, process: SliceProcessor, slices: Sequence[LesionSlice], scanner: Scanner
) -> None:
    """Measure contrast recovery: the mean within a lesion of output minus twin, over the same of what was put in."""
    subjects = list(dict.fromkeys(test_slice.pair.subject for test_slice in slices))
    units = (
        [subjects.index(test_slice.pair.subject) for test_slice in slices]
        if len(subjects) >= LEAST_SUBJECTS
        else list(range(len(slices)))
    )
    kept, counted, surviving_hu = np.zeros((3, max(units) + 1, len(LESIONS)))
    reach_px, placed = round(PICTURE_MM / 2 / slices[0].spacing_mm[0]), 0
    pictures = np.full((len(LESIONS), 2, 2 * reach_px + 1, 2 * reach_px + 1), np.nan)
    spurious_hu: dict[float, list[Image]] = {diameter_mm: [] for diameter_mm in DIAMETERS_MM}
    for unit, test_slice in zip(units, slices, strict=True):
        twin_hu = process(test_slice.number, np.zeros(test_slice.calm.shape))
        for diameter_mm, spots in spurious_hu.items():
            spots.append(_local_contrast(twin_hu, diameter_mm / 2, test_slice.spacing_mm)[test_slice.calm])
        for turn in range(ROUNDS):
            # A site takes each size and each contrast once, and the kinds take turns over the sites.
            first = [divmod((placed + n) % len(LESIONS), 3) for n in range(len(test_slice.sites))]
            kinds = [3 * ((size + turn) % 3) + (contrast + turn) % 3 for size, contrast in first]
            added_hu, sharp_hu = (
                np.sum(
                    [
                        test_slice.lesion_hu(s, *LESIONS[k], blur_px)
                        for s, k in zip(test_slice.sites, kinds, strict=True)
                    ],
                    axis=0,
                )
                for blur_px in (scanner.blur_px, APERTURE_PX)
            )
            output_hu = process(test_slice.number, added_hu, sharp_hu)
            for site, kind in zip(test_slice.sites, kinds, strict=True):
                left_hu = (output_hu - twin_hu)[inside := test_slice.within(site, LESIONS[kind][0])].mean(
                    dtype=np.float64
                )
                kept[unit, kind] += left_hu / added_hu[inside].mean()
                surviving_hu[unit, kind] += left_hu
                counted[unit, kind] += 1
                if counted[:, kind].sum() == 1:
                    pictures[kind] = [_picture(hu, site, reach_px) for hu in (output_hu, output_hu - twin_hu)]
        placed += len(test_slice.sites)

    for kind in np.flatnonzero(counted.any(axis=0)).tolist():
        name, (diameter_mm, _) = size_and_contrast(*LESIONS[kind]), LESIONS[kind]
        estimate = mean_over_units(kept[:, kind], counted[:, kind])
        half_hu = surviving_hu[:, kind].sum() / counted[:, kind].sum() / 2
        mistaken = float(np.mean(np.concatenate(spurious_hu[diameter_mm]) <= half_hu))
        measurement.rows += [("contrast_recovery", name, *estimate), ("false_positive_rate", name, *Estimate(mistaken))]
    measurement.arrays |= {
        "lesions": pictures,
        "lesion_counts": counted.sum(axis=0),
        "lesion_hosts": np.array([len(slices), len(subjects)]),
    }


def measure_noise(
    measurement: Measurement, process: SliceProcessor, slices: Sequence[LesionSlice], scanner: Scanner, dose: float
) -> None:
    """Measure the noise that a method leaves in soft tissue, from the reference with two independent noises added."""
    summaries = []
    for test_slice in slices[:NOISE_SLICES]:
        reference_hu, low_hu = test_slice.pair.reference.hu[0], test_slice.pair.low.hu[0]
        added = [scanner.added_noise_hu(low_hu.shape, dose, (NOISE_STREAM, test_slice.number, n)) for n in range(2)]
        tissue, floor_hu = soft_tissue(reference_hu), scanner.record.floor_hu or -np.inf
        first, second = (process(test_slice.number, np.maximum(reference_hu + hu, floor_hu) - low_hu) for hu in added)
        if len(squares := squares_within((first - second) / np.sqrt(2), tissue, 16)):
            pixel_mm = float(np.mean(test_slice.spacing_mm))
            summaries.append(Spectrum(power(squares, pixel_mm).mean(axis=0), pixel_mm).summary())
    if summaries:
        for measure, value in zip(NOISE_MEASURES, np.mean(summaries, axis=0), strict=True):
            measurement.rows.append((measure, "anatomy", *Estimate(value)))
