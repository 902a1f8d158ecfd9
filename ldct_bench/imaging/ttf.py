"""The task transfer function (TTF), from the edges of round inserts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import signal

from ldct_bench.core.scan import Image
from ldct_bench.imaging.fanbeam import Grid
from ldct_bench.imaging.phantoms import Disc

BIN_PX = 0.1
REACH_MM = 10.0
"""On each side of the edge. The outer half is tapered."""
LEAST_CNR = 15.0
"""In the averaged image. Below it a TTF is not to be trusted."""


def _fitted_radii_mm(mean_hu: Image, grid: Grid, disc: Disc) -> Image:
    """Return each pixel's distance from where the insert appears, so that a method's shift is not taken for blur."""
    (y_mm, x_mm), radii_mm, edge_mm = grid.centres_mm(), disc.radii_mm(grid), disc.diameter_mm / 2
    outside = mean_hu[np.abs(radii_mm - edge_mm - 0.75 * REACH_MM) < 0.25 * REACH_MM].mean()
    contrast_hu = mean_hu[radii_mm < edge_mm / 2].mean() - outside
    weights = np.clip((mean_hu - outside) / (contrast_hu or 1), 0, 1) ** 2 * (radii_mm < edge_mm + REACH_MM / 2)
    if not weights.any():
        return radii_mm
    return np.asarray(
        np.hypot(y_mm - (weights * y_mm).sum() / weights.sum(), x_mm - (weights * x_mm).sum() / weights.sum())
    )


@dataclass(frozen=True)
class Edges:
    """The edge spread function of like inserts, in each of several images: `profiles_hu` is (images, bins)."""

    offsets_mm: Image
    profiles_hu: Image
    pixel_mm: float

    @classmethod
    def of(cls, images_hu: Image, grid: Grid, discs: Sequence[Disc]) -> "Edges":
        mean_hu, pixel_mm = images_hu.mean(axis=0), grid.spacing_mm[0]
        offsets = np.stack([_fitted_radii_mm(mean_hu, grid, disc) - disc.diameter_mm / 2 for disc in discs])
        _, rows, columns = near = np.nonzero(np.abs(offsets) < REACH_MM)
        _, bins, counts = np.unique(offsets[near] // (BIN_PX * pixel_mm), return_inverse=True, return_counts=True)
        # A bin lies where its pixels do, which is not its middle.
        at_mm, even_mm = np.bincount(bins, offsets[near]) / counts, np.arange(-REACH_MM, REACH_MM, BIN_PX * pixel_mm)
        profiles = [
            np.interp(even_mm, at_mm, np.bincount(bins, image_hu[rows, columns]) / counts) for image_hu in images_hu
        ]
        return cls(even_mm, np.array(profiles), pixel_mm)

    @property
    def frequencies(self) -> Image:
        """In cycles per mm, to half as much again as the pixels' Nyquist frequency."""
        return np.linspace(0, 0.75 / self.pixel_mm, 61)

    def transfer(self, weights: Image | None = None) -> Image:
        """Return the TTF of the mean image; or one for each row of `weights`, which say how much each image counts."""
        profile = self.profiles_hu.mean(axis=0) if weights is None else weights @ self.profiles_hu
        line_spread = np.diff(profile) * signal.windows.tukey(len(self.offsets_mm) - 1, 0.5)
        magnitude = np.abs(line_spread @ np.exp(-2j * np.pi * np.outer(self.offsets_mm[1:], self.frequencies)))
        at_zero = magnitude[..., :1]
        return np.asarray(magnitude / np.where(at_zero > 1e-9, at_zero, np.nan))


def cutoff_frequency(level: float, frequencies: Image, transfer: Image) -> float:
    """Return the frequency at which a TTF first falls to `level`; NaN if it never does."""
    if not (below := np.flatnonzero(transfer <= level)).size:
        return np.nan
    pair = [below[0], below[0] - 1]
    return float(np.interp(level, transfer[pair], frequencies[pair]))
