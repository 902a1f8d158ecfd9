"""Random torso phantoms, from the lower chest to the kidneys, in the contrast-enhanced portal phase.

Organs are ellipsoids with wavy outlines, painted over each other in a warped frame. x runs to the patient's
left and y to the back; both are ±1 at the inside of the body wall. The level runs from 0 to 1, head to feet.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.scan import Image
from ldct_bench.imaging.fanbeam import Grid
from ldct_bench.imaging.phantoms import Disc

Mask = NDArray[np.bool_]
AIR_HU, LUNG_HU, FAT_HU, MUSCLE_HU = -1000.0, -850.0, -105.0, 55.0


@dataclass(frozen=True)
class Torso:
    hu: Image
    lesions: tuple[Disc, ...]


class _Painter:
    """`subject` draws what all of a subject's slices share, and `rng` what varies from slice to slice."""

    def __init__(self, grid: Grid, subject: np.random.Generator, rng: np.random.Generator, level: float) -> None:
        self.rng, self.level, self.grid = rng, level, grid
        self.hu = np.full(grid.shape, AIR_HU)
        self.half_width_mm = subject.uniform(122, 145)
        self.half_depth_mm = self.half_width_mm * subject.uniform(0.62, 0.76)
        self.fat = subject.uniform(0.06, 0.2)
        self.blood_hu, self.liver_hu = subject.uniform(160, 230), subject.uniform(85, 130)
        y_mm, x_mm = grid.centres_mm()
        self.x = (x_mm - subject.normal(0, 3) + 2.5 * self.field(35) + 0.5 * self.field(7)) / self.half_width_mm
        self.y = (y_mm - subject.normal(0, 5) + 2.5 * self.field(35) + 0.5 * self.field(7)) / self.half_depth_mm
        self.radius = (np.abs(self.x) ** 2.4 + np.abs(self.y) ** 2.4) ** (1 / 2.4)
        self.cavity = self.radius < 1
        self.texture = 0.8 * self.field(1.5) + 0.6 * self.field(6)

    def field(self, scale_mm: float) -> Image:
        """Return smooth noise of unit variance."""
        sigma_px = scale_mm / self.grid.spacing_mm[0]
        zoom = max(1, int(sigma_px / 3))
        coarse = self.rng.normal(size=[side // zoom + 2 for side in self.grid.shape])
        smooth = ndimage.zoom(ndimage.gaussian_filter(coarse, sigma_px / zoom), zoom, order=1)
        smooth = smooth[: self.grid.shape[0], : self.grid.shape[1]]
        field: Image = (smooth - smooth.mean()) / smooth.std()
        return field

    def blob(self, x: float, y: float, rx: float, ry: float, tilt: float = 0.0, waves: float = 0.05) -> Image:
        """Return the distance from the centre, as a share of the way to a wavy ellipse. Radii are in half-widths."""
        distance = np.full(self.grid.shape, np.inf)
        dx, dy = self.x - x, (self.y - y) * (self.half_depth_mm / self.half_width_mm)
        near = np.maximum(np.abs(dx), np.abs(dy)) < 1.8 * max(rx, ry)
        if min(rx, ry) > 0:
            turned = (dx[near] + 1j * dy[near]) * np.exp(-1j * tilt)
            unit = turned.real / rx + 1j * turned.imag / ry
            angle = np.angle(unit)
            ripples = [self.rng.normal(0, 2 / k) * np.cos(k * angle + self.rng.uniform(0, 7)) for k in range(2, 7)]
            distance[near] = np.abs(unit) * np.exp(waves * np.sum(ripples, axis=0))
        return distance

    def size(self, widest_at: float, reach: float) -> float:
        """Return an ellipsoid's cross-section at this level, as a share of its widest."""
        return float(np.sqrt(max(0.0, 1 - ((self.level - widest_at) / reach) ** 2)) * self.rng.uniform(0.9, 1.1))

    def paint(self, where: Mask, hu: float, texture_hu: float = 3.0) -> Mask:
        self.hu[where] = hu + texture_hu * self.texture[where]
        return where

    def organ(self, distance: Image, hu: float, texture_hu: float = 4.0) -> Mask:
        """Paint an organ inside the cavity, with a rim of fat."""
        self.paint((distance < 1.05) & self.cavity, FAT_HU)
        return self.paint((distance < 1) & self.cavity, hu, texture_hu)

    def bone(self, distance: Image, marrow_hu: float = 160.0, cortex: float = 0.3) -> None:
        self.paint(distance < 1, self.rng.uniform(450, 800), 80)
        self.paint(distance < 1 - cortex, marrow_hu, 45)

    def vessels(self, where: Mask, hu: float, count: int, widest_mm: float) -> None:
        """Paint tubes that cross the slice at random slants: many thin ones and few thick."""
        inside, step_mm = np.argwhere(where), self.grid.spacing_mm[0]
        for row, column in inside[self.rng.integers(len(inside), size=count)] if len(inside) else ():
            radius_mm = min(widest_mm, 0.6 + self.rng.exponential(widest_mm / 5))
            length_mm = radius_mm * (1 + self.rng.exponential(1.2))
            reach = int(length_mm / step_mm) + 2
            box = np.s_[max(0, row - reach) : row + reach, max(0, column - reach) : column + reach]
            rows, columns = np.indices(self.hu[box].shape)
            offset = (columns + box[1].start - column + 1j * (rows + box[0].start - row)) * step_mm
            offset = offset * np.exp(1j * self.rng.uniform(0, np.pi))
            distance = np.hypot(offset.real / length_mm, offset.imag / radius_mm)
            filled = np.clip(2.5 * (1 - distance), 0, min(1, radius_mm / 1.5)) * where[box]
            self.hu[box] += filled * (hu - self.hu[box])


def _body_wall(p: _Painter) -> None:
    y_mm, x_mm = p.grid.centres_mm()
    table_mm = y_mm + x_mm**2 / 1400 - (1.2 + p.fat) * p.half_depth_mm - 14
    p.paint((np.abs(x_mm) < 175) & (table_mm > 0) & (table_mm < 30), -150, 0)
    p.paint((np.abs(x_mm) < 173) & (table_mm > 2) & (table_mm < 28), -950, 0)
    p.paint(p.radius < 1.17 + p.fat, 25)
    p.vessels(p.paint(p.radius < 1.155 + p.fat, FAT_HU, 7), 30, 50, 1.5)
    wall = p.radius < 1.13 + 0.025 * p.field(14) + 0.04 * p.y
    p.paint(wall, MUSCLE_HU, 7)
    p.paint(wall & (np.abs(p.radius - 1.09 - 0.02 * p.field(12)) < 0.007), -50)
    p.vessels(p.paint(p.cavity, FAT_HU, 9), 110, 130, 3)


def _abdomen(p: _Painter) -> Mask:
    for _ in range(int(22 * max(0.0, p.level - 0.35))):
        radius = p.rng.uniform(0.07, 0.14)
        loop = p.blob(
            p.rng.uniform(-0.1, 0.85), p.rng.uniform(-0.85, 0.1), 1.3 * radius, radius, p.rng.uniform(0, 3), 0.1
        )
        p.organ(loop, 95, 10)
        inside = p.paint((loop < 0.72) & p.cavity, p.rng.choice([15, 35, 220]), 15)
        if inside.any() and p.rng.random() < 0.5:
            p.paint(inside & (p.y < np.quantile(p.y[inside], p.rng.uniform(0.2, 0.8))), -980, 0)
    size = p.size(0.5, 0.33)
    stomach = p.blob(0.42, -0.3, 0.32 * size, 0.24 * size, -0.6, 0.1)
    p.organ(stomach, 80, 8)
    p.paint((stomach < 0.78) & p.cavity, 15, 8)
    p.paint((stomach < 0.78) & p.cavity & (p.y < p.rng.uniform(-0.55, -0.35)), -985, 0)
    size = p.size(0.52, 0.3)
    p.organ(p.blob(0.7, 0.42, 0.34 * size, 0.16 * size, -0.9), p.liver_hu + 20, 6)  # spleen
    size = p.size(0.75, 0.2)
    p.organ(p.blob(0.2, -0.02, 0.3 * size, 0.07 * size, 0.3, 0.1), 95, 14)  # pancreas
    size = p.size(0.5, 0.66)
    lobes = np.minimum(
        p.blob(-0.3 - 0.55 * p.level, -0.05, 0.5 * size, 0.58 * size),
        p.blob(-0.1, -0.58, 0.5 * (left := p.size(0.52, 0.3)), 0.22 * left, 0.1),
    )
    liver = p.organ(lobes, p.liver_hu)
    p.vessels(liver & (lobes < 0.85), p.liver_hu + 65, 45, 5.5)
    size = p.size(0.95, 0.3)
    for side in (-1, 1):
        kidney = p.blob(0.48 * side, 0.48, 0.22 * size, 0.17 * size, -0.8 * side)
        liver &= ~p.organ(kidney, p.blood_hu - 10, 8)
        p.paint((kidney < 0.72) & (p.field(3) > 0), p.blood_hu - 70, 8)
        p.vessels(p.paint(p.blob(0.42 * side, 0.4, 0.1 * size, 0.05 * size, 0.8 * side, 0.2) < 1, -60), 150, 4, 3)
    return liver


def _chest(p: _Painter) -> Mask:
    """Paint the chest.

    Lung fills the cavity around the diaphragm's domes, and retreats to the back as the level falls.
    """
    size = p.size(0.0, 0.36)
    heart = p.blob(0.22, -0.36, 0.46 * size, 0.35 * size, -0.5, 0.03)
    domes = np.minimum(
        p.blob(-0.36, -0.1 - 0.2 * p.level, 0.27 + 1.15 * p.level, 0.3 + 1.05 * p.level),
        p.blob(0.36, -0.1 - 0.2 * p.level, 2.5 * (p.level - 0.15), 2.6 * (p.level - 0.15)),
    )
    lung = p.cavity & (domes > 1) & (heart > 1.06) & (p.blob(0.02, 0.4, 0.24, 0.4) > 1) & (p.level < 0.5)
    p.vessels(p.paint(lung, LUNG_HU, 22), 90, lung.sum() * 3000 // lung.size, 2.6)
    p.organ(heart, 95, 6)
    for x, y, tilt in ((0.36, -0.3, -0.6), (0.04, -0.48, -0.3)):
        p.paint((p.blob(x, y, 0.22 * size, 0.12 * size, tilt, 0.12) < 1) & (heart < 0.88), p.blood_hu, 5)
    chest: Mask = lung | (heart < 1.06)
    return chest


def _skeleton(p: _Painter) -> Mask:
    before = p.hu.copy()
    for side in (-1, 1):
        muscle = p.blob(0.22 * side, 0.95, 0.22, 0.16)
        p.paint(muscle < 1, MUSCLE_HU, 9)
        p.paint((muscle < 0.9) & (np.abs(p.field(5)) < 0.12), -30)
        p.paint(p.blob(0.21 * side, 0.55, 0.08 * p.level, 0.12 * p.level) < 1, MUSCLE_HU, 6)  # psoas
        for angle in np.arange(0.55, 2.9 - 1.3 * p.level, 0.42) + p.rng.uniform(-0.12, 0.12):
            x, y = side * np.sin(angle), np.cos(angle)
            reach = 1.04 / (abs(x) ** 2.4 + abs(y) ** 2.4) ** (1 / 2.4)
            along = np.arctan2(-0.7 * x * abs(x) ** 0.4, y * abs(y) ** 0.4)
            p.bone(p.blob(reach * x, reach * y, p.rng.uniform(0.05, 0.11), 0.027, along), 260, 0.45)
        p.bone(p.blob(0.14 * side, 0.86, 0.12, 0.03, 0.45 * side), 300, 0.45)
    if p.level < 0.35:
        p.bone(p.blob(0, -1.05, 0.11, 0.035))  # sternum
    p.bone(p.blob(0, 0.99, 0.025, 0.11), 300, 0.45)
    p.bone(p.blob(0, 0.77, 0.11, 0.1), 350)
    p.bone(p.blob(0, 0.54, 0.135 + 0.03 * p.level, 0.115, waves=0.03), cortex=0.08)
    p.paint(p.blob(0, 0.76, 0.065, 0.055) < 1, 25)  # spinal canal
    aorta = p.blob(0.14 - 0.08 * p.level, 0.26, 0.085, 0.085, waves=0.01)
    p.paint(aorta < 1.15, -40)
    p.paint(aorta < 1, p.blood_hu)
    p.paint(p.blob(-0.2, 0.2, 0.09, 0.065, -0.5) < 1, p.blood_hu - 35)  # vena cava
    changed: Mask = p.hu != before
    return changed


def _lesions(p: _Painter, liver: Mask) -> tuple[Disc, ...]:
    """Paint two soft-edged, low-contrast discs in the liver, where it has room for them."""
    y_mm, x_mm = p.grid.centres_mm()
    room_mm = ndimage.distance_transform_edt(liver, p.grid.spacing_mm)
    lesions = []
    for _ in range(2):
        diameter_mm, contrast_hu = p.rng.uniform(6, 16), -p.rng.uniform(15, 40)
        if len(sites := np.argwhere(room_mm > diameter_mm / 2 + 4)):
            row, column = sites[p.rng.integers(len(sites))]
            lesions.append(Disc(float(y_mm[row, 0]), float(x_mm[column]), diameter_mm, contrast_hu))
            distance_mm = lesions[-1].radii_mm(p.grid)
            filled = np.clip((diameter_mm / 2 - distance_mm) / 2 + 0.5, 0, 1)
            p.hu += filled * (p.liver_hu + contrast_hu - p.hu)
            room_mm = np.minimum(room_mm, distance_mm - diameter_mm)
    return tuple(lesions)


def torso(grid: Grid, subject: np.random.Generator, rng: np.random.Generator, level: float) -> Torso:
    """Paint one noise-free slice in HU. Give every slice of a subject an equal `subject` generator."""
    painter = _Painter(grid, subject, rng, level)
    _body_wall(painter)
    liver = _abdomen(painter) & ~_chest(painter) & ~_skeleton(painter)
    lesions = _lesions(painter, liver)
    return Torso(painter.hu, lesions)
