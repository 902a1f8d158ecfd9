"""One method at one dose, on the run's own test slices: faint lesions are put in, and each slice is its own twin."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.scan import Image, Pair
from ldct_bench.imaging.lesions import APERTURE_PX, Lesion, LesionSites, lesions_hu, offsets_mm
from ldct_bench.imaging.nps import Spectrum, power, squares_within
from ldct_bench.imaging.phantoms import size_and_contrast
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.noise import soft_tissue
from ldct_bench.metrics.paired import LEAST_SUBJECTS, mean_with_interval
from ldct_bench.store.physics import Measurement
from ldct_bench.task_quality.measures import NOISE_MEASURES
from ldct_bench.task_quality.scanner import Scanner

DIAMETERS_MM, CONTRASTS_HU = (3.0, 6.0, 10.0), (-10.0, -20.0, -40.0)
LESIONS = list(product(DIAMETERS_MM, CONTRASTS_HU))
MOST_SLICES, ROUNDS, NOISE_SLICES = 10, 3, 3
PICTURE_MM = 36.0
NOISE_STREAM = 5


class SliceProcessor(Protocol):
    def __call__(self, number: int, added_hu: Image, sharp_hu: Image | None = None) -> Image:
        """Add to the low dose of this slice, and process it. `sharp_hu` is the same before the scanner's blur."""


def _local_contrast(hu: Image, radius_mm: float, spacing_mm: Sequence[float]) -> Image:
    """Return, around each pixel, the mean of a disc minus that of the ring around it."""
    radii_mm = offsets_mm(outer_mm := radius_mm + max(3, *spacing_mm), spacing_mm)
    disc, ring = radii_mm <= radius_mm, (radii_mm > radius_mm) & (radii_mm <= outer_mm)
    return np.asarray(ndimage.convolve(hu.astype(np.float64), disc / disc.sum() - ring / ring.sum()))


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
        spacing_mm = pair.low.spacing_mm or (pixel_mm, pixel_mm)
        places = LesionSites.of(pair.reference.hu[0], spacing_mm)
        return cls(number, pair, spacing_mm, places.calm, places.sites)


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
            lesions = [
                Lesion(test_slice.calm.shape, test_slice.spacing_mm, site, *LESIONS[kind])
                for site, kind in zip(test_slice.sites, kinds, strict=True)
            ]
            added_hu = lesions_hu(lesions, scanner.blur_px)
            output_hu = process(test_slice.number, added_hu, lesions_hu(lesions, APERTURE_PX))
            for lesion, kind in zip(lesions, kinds, strict=True):
                left_hu = lesion.mean_hu(output_hu - twin_hu)
                kept[unit, kind] += left_hu / lesion.mean_hu(added_hu)
                surviving_hu[unit, kind] += left_hu
                counted[unit, kind] += 1
                if counted[:, kind].sum() == 1:
                    pictures[kind] = [_picture(hu, lesion.site, reach_px) for hu in (output_hu, output_hu - twin_hu)]
        placed += len(test_slice.sites)

    for kind in np.flatnonzero(counted.any(axis=0)).tolist():
        name, (diameter_mm, _) = size_and_contrast(*LESIONS[kind]), LESIONS[kind]
        has_kind = counted[:, kind] > 0
        estimate = mean_with_interval(kept[has_kind, kind] / counted[has_kind, kind])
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
