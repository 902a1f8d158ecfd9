"""Equiangular fan-beam CT: the projector, its exact adjoint, and filtered back-projection (FBP).

Images are attenuation in 1/mm, (rows, columns), centred on the axis of rotation. Sinograms are
(views, channels) over a full turn.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numba import njit
from scipy import fft

from ldct_bench.core.scan import Image

T = TypeVar("T")

WATER_PER_MM = 0.0192
SOURCE_MM = 595.0
"""From the source to the axis, as in the Siemens scanner of the Mayo data."""


def hu_to_attenuation(hu: Image) -> Image:
    """Convert HU to linear attenuation per mm, which is never negative.

    Example:
        >>> float(ldct_bench.hu_to_attenuation(np.array(-1024.0)))
        0.0
    """
    return np.maximum(WATER_PER_MM * (1 + hu / 1000), 0)


def attenuation_to_hu(attenuation_per_mm: Image) -> Image:
    """Convert linear attenuation per mm to HU.

    Example:
        >>> float(ldct_bench.attenuation_to_hu(np.array(0.0)))
        -1000.0
    """
    return 1000 * (attenuation_per_mm / WATER_PER_MM - 1)


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, int]
    spacing_mm: tuple[float, float]

    def centres_mm(self) -> tuple[Image, Image]:
        """Return y of each row, as a column, and x of each column."""
        y, x = ((np.arange(n) - (n - 1) / 2) * step for n, step in zip(self.shape, self.spacing_mm, strict=True))
        return y[:, None], x


def _in_parallel(work: Callable[[slice], T], count: int) -> list[T]:
    """Do `work` in four parts on any machine. That fixes the floating-point order, so results repeat bit for bit."""
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, [slice(count * n // 4, count * (n + 1) // 4) for n in range(4)]))


@njit(nogil=True, cache=True, fastmath=True)
def _trace(image: Image, rays: Image, values: Image, adjoint: bool) -> None:
    """Trace rays by Joseph's method: step a row at a time, and interpolate between the two columns passed.

    `image` has a border of zero columns. A ray is (column at row 0, columns per row, mm per row).
    """
    rows, last = image.shape[0], image.shape[1] - 1
    for n in range(len(rays)):
        start, slope, length_mm = rays[n, 0] + 1, rays[n, 1], rays[n, 2]
        total, share = 0.0, values[n] * length_mm
        for row in range(rows):
            place = start + slope * row
            if 0 <= place < last:
                left = int(place)
                right_weight = place - left
                if adjoint:
                    image[row, left] += share * (1 - right_weight)
                    image[row, left + 1] += share * right_weight
                else:
                    total += image[row, left] + right_weight * (image[row, left + 1] - image[row, left])
        if not adjoint:
            values[n] = total * length_mm


@njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
def _backproject(flat: Image, per_tangent: float, angles: Image, y_mm: Image, x_mm: Image) -> Image:
    """Return Σ over views of flat(tan γ)/l², with l a pixel's distance from the source along the central ray."""
    image = np.zeros((len(y_mm), len(x_mm)), dtype=np.float32)
    middle, last = np.float32((flat.shape[1] - 1) / 2), np.float32(flat.shape[1] - 2)
    scale = np.float32(per_tangent)
    places, weights = np.empty_like(x_mm), np.empty_like(x_mm)
    for view in range(len(angles)):
        cos, sin, line = np.float32(math.cos(angles[view])), np.float32(math.sin(angles[view])), flat[view]
        for row in range(len(y_mm)):
            along, across = np.float32(SOURCE_MM) - y_mm[row] * sin, -y_mm[row] * cos
            for column in range(len(x_mm)):  # apart from the look-up, so that it is vectorised
                inverse = np.float32(1) / (along - x_mm[column] * cos)
                place = middle + scale * (across + x_mm[column] * sin) * inverse
                places[column], weights[column] = min(max(place, np.float32(0)), last), inverse * inverse
            for column in range(len(x_mm)):
                left = np.uint32(places[column])
                right_weight = places[column] - np.float32(left)
                value = line[left] + right_weight * (line[left + np.uint32(1)] - line[left])
                image[row, column] += weights[column] * value
    return image


@dataclass(frozen=True)
class FanBeam:
    """The defaults are the Mayo scanner's detector, with half its views."""

    channels: int = 736
    pitch_rad: float = 1.2858 / 1085.6
    views: int = 1152

    @classmethod
    def covering(cls, grid: Grid, views_per_px: float = 2.25) -> "FanBeam":
        """Return a fan that sees the whole grid, with rays a little closer than its pixels."""
        radius_mm = math.hypot(*np.multiply(grid.shape, grid.spacing_mm)) / 2
        if radius_mm > 0.9 * SOURCE_MM:
            raise ValueError(f"a field of view of {2 * radius_mm:.0f} mm across fits no CT scanner")
        pitch_rad = 0.95 * min(grid.spacing_mm) / SOURCE_MM
        channels = 2 * math.ceil(math.asin(radius_mm / SOURCE_MM) / pitch_rad)
        return cls(channels, pitch_rad, max(8, round(views_per_px * max(grid.shape))))

    @property
    def view_angles(self) -> Image:
        """β: the source lies at SOURCE_MM·(cos β, sin β)."""
        return np.arange(self.views) * (2 * np.pi / self.views)

    @property
    def fan_angles(self) -> Image:
        """γ: a ray runs in the direction −(cos(β + γ), sin(β + γ))."""
        return (np.arange(self.channels) - (self.channels - 1) / 2) * self.pitch_rad

    @lru_cache(maxsize=2)  # noqa: B019 (an iterative method asks for the same rays again and again)
    def _rays(self, grid: Grid) -> list[tuple[np.ndarray, Image]]:
        """Return the steep rays, which step along rows, and the others, which step along the transpose's rows."""
        beta = self.view_angles[:, None]
        theta = beta + self.fan_angles
        (dy, dx), (rows, columns) = grid.spacing_mm, grid.shape
        sources = (SOURCE_MM * np.sin(beta) / dy + (rows - 1) / 2, SOURCE_MM * np.cos(beta) / dx + (columns - 1) / 2)
        per_mm = (np.sin(theta) / dy, np.cos(theta) / dx)
        steep = np.abs(per_mm[0]) >= np.abs(per_mm[1])
        ray_groups: list[tuple[np.ndarray, Image]] = []
        for chosen, (main, other) in ((steep, (0, 1)), (~steep, (1, 0))):
            at = [np.broadcast_to(source, theta.shape)[chosen] for source in sources]
            slope = per_mm[other][chosen] / per_mm[main][chosen]
            rays = np.column_stack([at[other] - slope * at[main], slope, 1 / np.abs(per_mm[main][chosen])])
            ray_groups.append((chosen, rays))
        return ray_groups

    def project(self, image: Image, grid: Grid) -> Image:
        """Return the line integrals of `image`."""
        sinogram = np.empty((self.views, self.channels))
        for (chosen, rays), turned in zip(self._rays(grid), (image, image.T), strict=True):
            bordered = np.ascontiguousarray(np.pad(turned, ((0, 0), (1, 1))), dtype=np.float64)
            values = np.zeros(len(rays))
            _in_parallel(lambda part: _trace(bordered, rays[part], values[part], False), len(rays))  # noqa: B023
            sinogram[chosen] = values
        return sinogram

    def project_adjoint(self, sinogram: Image, grid: Grid) -> Image:
        """Return the transpose of `project`. It does not invert it."""

        def smear(rays: Image, values: Image, rows: int, columns: int) -> Image:
            def work(part: slice) -> Image:
                bordered = np.zeros((rows, columns + 2))
                _trace(bordered, rays[part], values[part], True)
                return bordered[:, 1:-1]

            total: Image = np.sum(_in_parallel(work, len(rays)), axis=0)
            return total

        (steep, steep_rays), (shallow, shallow_rays) = self._rays(grid)
        values = sinogram.astype(np.float64)
        down = smear(steep_rays, values[steep], *grid.shape)
        return down + smear(shallow_rays, values[shallow], *grid.shape[::-1]).T

    def reconstruct(self, sinogram: Image, grid: Grid, kernel: Callable[[Image], Image] | None = None) -> Image:
        """Reconstruct by FBP (Kak and Slaney, section 3.4.1).

        Args:
            kernel: Multiplies the ramp filter; a function of cycles per mm at the axis.
        """
        gamma, length = self.fan_angles, fft.next_fast_len(2 * self.channels, real=True)
        lag = np.minimum(np.arange(length), length - np.arange(length))
        odd = (lag % 2 == 1) & (lag < self.channels)
        ramp = np.zeros(length)
        ramp[0] = 1 / (8 * self.pitch_rad**2)
        ramp[odd] = -0.5 / (np.pi * np.sin(lag[odd] * self.pitch_rad)) ** 2
        response = fft.rfft(ramp).real * self.pitch_rad
        if kernel:
            response *= kernel(fft.rfftfreq(length, self.pitch_rad * SOURCE_MM))
        spectrum = fft.rfft((sinogram * (SOURCE_MM * np.cos(gamma))).astype(np.float32), length)
        filtered = fft.irfft(spectrum * response.astype(np.float32), length)[:, : self.channels]

        # Resampled evenly in tan γ, twice as finely, the back-projection needs no arctangent per pixel.
        reach = math.ceil(2 * math.tan(gamma[-1]) / self.pitch_rad) + 2
        fine = np.arctan(np.arange(-reach, reach + 1) * self.pitch_rad / 2)
        place = np.clip((fine - gamma[0]) / self.pitch_rad, 0, self.channels - 1.001)
        left = place.astype(int)
        weight = np.cos(fine) ** 2 * (np.abs(fine) <= gamma[-1]) * (2 * np.pi / self.views)
        to_right = (weight * (place - left)).astype(np.float32)
        flat = filtered[:, left] * (weight.astype(np.float32) - to_right) + filtered[:, left + 1] * to_right
        flat = np.ascontiguousarray(flat)
        y_mm, x_mm = (axis.ravel().astype(np.float32) for axis in grid.centres_mm())
        per_tangent, angles = 2 / self.pitch_rad, self.view_angles
        return np.vstack(
            _in_parallel(lambda rows: _backproject(flat, per_tangent, angles, y_mm[rows], x_mm), len(y_mm))
        )
