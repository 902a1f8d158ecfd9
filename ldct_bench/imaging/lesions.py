"""Faint lesions in a patient's own slice: where they may go, and what they look like."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.scan import Image

Site = tuple[int, int]
"""The row and column of a lesion's centre."""
TYPICAL_DIAMETER_MM, TYPICAL_CONTRAST_HU = 6.0, -20.0
"""The lesion that every run measures, and that `physics` leads with."""
MOST_SITES = 9
PARENCHYMA_HU, APART_MM, CLEAR_MM = (20.0, 200.0), 22.0, 7.0
APERTURE_PX = 12**-0.5
"""The SD of one pixel's width."""


def offsets_mm(reach_mm: float, spacing_mm: Sequence[float], per_px: int = 1) -> Image:
    """Return distances from the middle of an odd number of pixels, each cut into `per_px`² parts."""
    counts = [per_px * (2 * int(np.ceil(reach_mm / step)) + 1) for step in spacing_mm]
    y_mm, x_mm = ((np.arange(n) - (n - 1) / 2) * step / per_px for n, step in zip(counts, spacing_mm, strict=True))
    return np.hypot(y_mm[:, None], x_mm)


def _disc_mean(hu: Image, radius_mm: float, spacing_mm: Sequence[float]) -> Image:
    disc = offsets_mm(radius_mm, spacing_mm) <= radius_mm
    return np.asarray(ndimage.convolve(hu.astype(np.float64), disc / disc.sum()))


@dataclass(frozen=True)
class LesionSites:
    """Where lesions go in one slice. `calm` marks every place that could have been a site."""

    calm: NDArray[np.bool_]
    sites: list[Site]

    @classmethod
    def of(cls, reference_hu: Image, spacing_mm: Sequence[float]) -> "LesionSites":
        """Find the sites on the reference alone. They lie in the flattest third of solid organs and muscle."""
        smooth = ndimage.gaussian_filter(reference_hu.astype(np.float64), np.divide(1.5, spacing_mm))
        solid = (smooth > PARENCHYMA_HU[0]) & (smooth < PARENCHYMA_HU[1])
        solid = ndimage.binary_erosion(solid, offsets_mm(CLEAR_MM, spacing_mm) <= CLEAR_MM)
        if not solid.any():
            return cls(solid, [])
        structure = _disc_mean(smooth**2, CLEAR_MM, spacing_mm) - _disc_mean(smooth, CLEAR_MM, spacing_mm) ** 2
        calm = solid & (structure <= np.quantile(structure[solid], 1 / 3))
        free, sites = np.argwhere(calm)[np.argsort(structure[calm], kind="stable")], list[Site]()
        while len(free) and len(sites) < MOST_SITES:
            sites.append((int(free[0, 0]), int(free[0, 1])))
            free = free[np.hypot(*((free - free[0]) * spacing_mm).T) >= APART_MM]
        return cls(calm, sites)


@dataclass(frozen=True)
class Lesion:
    """A disc at a site of a slice that has this `shape` and `spacing_mm`."""

    shape: tuple[int, ...]
    spacing_mm: tuple[float, float]
    site: Site
    diameter_mm: float = TYPICAL_DIAMETER_MM
    contrast_hu: float = TYPICAL_CONTRAST_HU

    def image_hu(self, blur_px: float) -> Image:
        """Return the disc, as a scanner with this Gaussian σ would blur it, in an image of the slice's size."""
        radius_mm, (row, column) = self.diameter_mm / 2, self.site
        fine = offsets_mm(radius_mm + 4 * blur_px * max(self.spacing_mm), self.spacing_mm, 5) <= radius_mm
        patch = ndimage.gaussian_filter(fine * self.contrast_hu, 5 * blur_px, mode="constant")[2::5, 2::5]
        canvas = np.zeros(np.add(self.shape, patch.shape))
        canvas[row : row + patch.shape[0], column : column + patch.shape[1]] = patch
        return canvas[patch.shape[0] // 2 :, patch.shape[1] // 2 :][: self.shape[0], : self.shape[1]]

    def mean_hu(self, hu: Image) -> float:
        """Return an image's mean within the disc."""
        rows, columns = np.ogrid[: self.shape[0], : self.shape[1]]
        away_mm = np.hypot((rows - self.site[0]) * self.spacing_mm[0], (columns - self.site[1]) * self.spacing_mm[1])
        return float(hu[away_mm <= self.diameter_mm / 2].mean(dtype=np.float64))


def lesions_hu(lesions: Sequence[Lesion], blur_px: float) -> Image:
    """Return what these lesions add to their slice."""
    return np.asarray(np.sum([lesion.image_hu(blur_px) for lesion in lesions], axis=0))
