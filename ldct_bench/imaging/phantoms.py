"""Water discs with round inserts, and their exact projections."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from ldct_bench.core.scan import Image
from ldct_bench.imaging.fanbeam import SOURCE_MM, WATER_PER_MM, FanBeam, Grid

FIELD_MM = 220.0
COARSEST_PIXEL_MM = 6.5
FAINT_INSERTS = ((3.0, 14.0), (5.0, 7.0), (7.0, 5.0), (10.0, 3.0))
"""Diameter in mm and contrast in HU, as in the MITA/CCT189 phantom."""
NO_INSERT, LAYOUTS = len(FAINT_INSERTS), 16
"""Within that many scans, each insert visits every site equally often."""
CONTRASTS_HU = (20, 50, 120, 340, 990)
MATERIALS_HU = {"lung": -850, "fat": -100, "water": 0, "muscle": 50, "liver": 120, "spongy bone": 340, "bone": 990}


@dataclass(frozen=True)
class Disc:
    """A round insert. `contrast_hu` is added to what lies beneath."""

    y_mm: float
    x_mm: float
    diameter_mm: float
    contrast_hu: float

    def radii_mm(self, grid: Grid) -> Image:
        y_mm, x_mm = grid.centres_mm()
        return np.asarray(np.hypot(y_mm - self.y_mm, x_mm - self.x_mm))


WATER = Disc(0, 0, 200, 1000)


def size_and_contrast(diameter_mm: float, contrast_hu: float) -> str:
    return f"{diameter_mm:g} mm {contrast_hu:g} HU"


ALL_INSERTS = "all inserts"
INSERT_NAMES = [*(size_and_contrast(*insert) for insert in FAINT_INSERTS), ALL_INSERTS]


def line_integrals(discs: Sequence[Disc], fan: FanBeam) -> Image:
    """Return the discs' line integrals of attenuation, averaged across each channel's width."""
    total, rays = np.zeros((fan.views, fan.channels)), 4
    for part in range(rays):
        gamma = fan.fan_angles + ((part + 0.5) / rays - 0.5) * fan.pitch_rad
        theta = fan.view_angles[:, None] + gamma
        sin, cos = np.sin(theta), np.cos(theta)
        for disc in discs:
            miss_mm = SOURCE_MM * np.sin(gamma) - disc.x_mm * sin + disc.y_mm * cos
            total += disc.contrast_hu * 2 * np.sqrt(np.maximum(disc.diameter_mm**2 / 4 - miss_mm**2, 0))
    return total * (WATER_PER_MM / 1000 / rays)


def phantom_grid(pixel_mm: float) -> Grid:
    """Return the phantom's grid, whose centre is a pixel's."""
    return Grid((2 * round(FIELD_MM / 2 / pixel_mm) + 1,) * 2, (pixel_mm, pixel_mm))


def contrast_inserts() -> list[Disc]:
    """Return thirteen discs of 25 mm.

    The faintest contrasts, whose edges are the hardest to measure, come several times.
    """
    inner, outer = (20, 50, 20, 120, 20, 50), (990, 20, -850, 0, 340, -100)
    turns = [(40, 60 * n + 7, hu) for n, hu in enumerate(inner)] + [(70, 60 * n + 37, hu) for n, hu in enumerate(outer)]
    return [Disc(r * np.sin(np.radians(a)), r * np.cos(np.radians(a)), 25, hu) for r, a, hu in [(0, 0, 20), *turns]]


@dataclass(frozen=True)
class Sites:
    """Thirty-two places on pixels' centres, about 25 mm apart, whose crops do not touch."""

    pixel_mm: float

    @property
    def _half_pitch_px(self) -> int:
        return int(13 / self.pixel_mm)

    def _offsets_px(self) -> list[tuple[int, int]]:
        steps = [(down, across) for down, across in product(range(-5, 6, 2), repeat=2) if abs(down * across) < 25]
        return [(down * self._half_pitch_px, across * self._half_pitch_px) for down, across in steps]

    def __len__(self) -> int:
        return len(self._offsets_px())

    def inserts_of(self, scan: int) -> np.ndarray:
        """Return which of `FAINT_INSERTS` lies at each site, or `NO_INSERT`: six of each, and eight empty sites.

        Both classes come from the same scans, shuffled. Were a scan all inserts or none, a method that mixes distant
        patches, as BM3D does, would let the observer tell one insert from its neighbours.
        """
        turns = np.random.default_rng(1).permutation(np.minimum(np.arange(LAYOUTS) // 3, NO_INSERT))
        return np.asarray(turns[(np.random.default_rng(0).permutation(len(self)) + scan) % LAYOUTS])

    def discs(self, scan: int) -> list[Disc]:
        return [
            Disc(down * self.pixel_mm, across * self.pixel_mm, *FAINT_INSERTS[insert])
            for (down, across), insert in zip(self._offsets_px(), self.inserts_of(scan), strict=True)
            if insert != NO_INSERT
        ]

    def crops(self, hu: Image) -> Image:
        """Return the square around each site, as (sites, side, side)."""
        reach, corners = self._half_pitch_px - 1, np.add(self._offsets_px(), len(hu) // 2)
        return np.stack([hu[r - reach : r + reach + 1, c - reach : c + reach + 1] for r, c in corners])
