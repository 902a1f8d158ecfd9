"""The task transfer function (TTF), from the edges of round inserts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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


def fitted_centre_mm(mean_hu: Image, grid: Grid, disc: Disc, reach_mm: float = REACH_MM) -> tuple[float, float]:
    """Return y and x of where the insert appears, so that a method's shift is not taken for blur."""
    (y_mm, x_mm), radii_mm, edge_mm = grid.centres_mm(), disc.radii_mm(grid), disc.diameter_mm / 2
    outside = mean_hu[np.abs(radii_mm - edge_mm - 0.75 * reach_mm) < 0.25 * reach_mm].mean()
    contrast_hu = mean_hu[radii_mm < edge_mm / 2].mean() - outside
    weights = np.clip((mean_hu - outside) / (contrast_hu or 1), 0, 1) ** 2 * (radii_mm < edge_mm + reach_mm / 2)
    if not weights.any():
        return disc.y_mm, disc.x_mm
    return (weights * y_mm).sum() / weights.sum(), (weights * x_mm).sum() / weights.sum()


def _offsets_mm(grid: Grid, disc: Disc, centre_mm: Sequence[float]) -> Image:
    """Return how far each pixel lies outside the disc's edge, when the disc is centred there."""
    return replace(disc, y_mm=centre_mm[0], x_mm=centre_mm[1]).radii_mm(grid) - disc.diameter_mm / 2


@dataclass(frozen=True)
class Edges:
    """The edge spread function of like inserts, in each of several images: `profiles_hu` is (images, bins)."""

    offsets_mm: Image
    profiles_hu: Image
    pixel_mm: float

    @classmethod
    def of(cls, images_hu: Image, grid: Grid, discs: Sequence[Disc]) -> "Edges":
        mean_hu = images_hu.mean(axis=0)
        offsets = np.stack([_offsets_mm(grid, disc, fitted_centre_mm(mean_hu, grid, disc)) for disc in discs])
        return cls._binned(images_hu, offsets, grid.spacing_mm[0], REACH_MM)

    @classmethod
    def of_rod(cls, stack_hu: Image, grid: Grid, disc: Disc, reach_mm: float) -> "Edges":
        """Follow a rod through (repeats, consecutive slices, rows, columns). Profiles are by repeat, then by slice.

        No phantom lies quite straight, so its centres are taken from a line through those of all slices.
        """
        centres_mm = np.array([fitted_centre_mm(mean_hu, grid, disc, reach_mm) for mean_hu in stack_hu.mean(axis=0)])
        line = np.vander(np.arange(len(centres_mm)), 2)
        by_slice = [
            cls._binned(stack_hu[:, z], _offsets_mm(grid, disc, centre_mm)[None], grid.spacing_mm[0], reach_mm)
            for z, centre_mm in enumerate(line @ np.linalg.lstsq(line, centres_mm)[0])
        ]
        return replace(by_slice[0], profiles_hu=np.concatenate(np.stack([e.profiles_hu for e in by_slice], axis=1)))

    @classmethod
    def _binned(cls, images_hu: Image, offsets: Image, pixel_mm: float, reach_mm: float) -> "Edges":
        _, rows, columns = near = np.nonzero(np.abs(offsets) < reach_mm)
        _, bins, counts = np.unique(offsets[near] // (BIN_PX * pixel_mm), return_inverse=True, return_counts=True)
        # A bin lies where its pixels do, which is not its middle.
        at_mm, even_mm = np.bincount(bins, offsets[near]) / counts, np.arange(-reach_mm, reach_mm, BIN_PX * pixel_mm)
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
