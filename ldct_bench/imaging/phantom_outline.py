"""Whether a slice shows a round phantom of one material, and where."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.scan import BODY_HU, Image
from ldct_bench.imaging.phantom_parts import Circle, SliceGrid

SOFT_TISSUE_HU = (-150.0, 200.0)
_RAYS, _LEAST_DIAMETER_MM = 120, 50.0
_LEAST_SHARE = 0.6
"""Of the outline that must lie on a circle, and of the middle that must be of one material."""


def robust_sd(values: Image) -> float:
    """Return the SD of Gaussian values, whatever a minority of others may be."""
    return 1.4826 * float(np.median(np.abs(values - np.median(values))))


def smoothed(image_hu: Image, grid: SliceGrid, sd_mm: float) -> Image:
    return np.asarray(ndimage.gaussian_filter(image_hu, sd_mm / grid.pixel_mm, axes=(-2, -1), truncate=3))


def grain_hu(image_hu: Image, grid: SliceGrid, inside: NDArray[np.bool_]) -> float:
    """Return the SD of the noise that is left after smoothing by 1 mm."""
    band_hu = smoothed(image_hu, grid, 1) - smoothed(image_hu, grid, 2.5)
    return 1.4 * robust_sd(band_hu[inside])  # the band lacks the lowest frequencies


def coarsened(hu: Image, grid: SliceGrid) -> tuple[Image, SliceGrid]:
    """Return a stack with its pixels averaged to about 1 mm, which is enough to search in."""
    step = max(1, min(round(1 / grid.pixel_mm), min(grid.shape) // 128))
    rows, columns = (side // step for side in grid.shape)
    blocks = hu[:, : rows * step, : columns * step].reshape(len(hu), rows, step, columns, step)
    y_mm, x_mm = (start + (step - 1) / 2 * grid.pixel_mm for start in grid.corner_mm)
    coarse = replace(grid, shape=(rows, columns), pixel_mm=step * grid.pixel_mm, corner_mm=(y_mm, x_mm))
    return blocks.mean(axis=(2, 4)), coarse


def soft_tissue(mean_hu: Image, grid: SliceGrid) -> NDArray[np.bool_]:
    """Mark the soft tissue of a slice or stack, 3 mm clear of bone and air. Only repeats tell its noise from it."""
    smooth_hu, side_px = smoothed(mean_hu, grid, 1.5), 1 + 2 * int(np.ceil(3 / grid.pixel_mm))
    is_soft = (smooth_hu > SOFT_TISSUE_HU[0]) & (smooth_hu < SOFT_TISSUE_HU[1]) & grid.field_of_view()
    return np.asarray(ndimage.minimum_filter(is_soft, side_px, axes=(-2, -1)))


def _fitted_circle(points_px: Image, tolerance_px: float) -> tuple[Image, float, float]:
    """Return the centre and radius of the circle through most points, and the share of them that lie on it."""
    terms, kept = np.column_stack([2 * points_px, np.ones(len(points_px))]), np.ones(len(points_px), bool)
    for _ in range(8):
        solution = np.linalg.lstsq(terms[kept], (points_px[kept] ** 2).sum(axis=1), rcond=None)[0]
        distances_px = np.hypot(*(points_px - solution[:2]).T)
        radius_px = float(np.median(distances_px[kept]))
        misses_px = np.abs(distances_px - radius_px)
        kept = misses_px <= np.quantile(misses_px, _LEAST_SHARE)
    return solution[:2], radius_px, float((misses_px <= tolerance_px).mean())


def _round_outline(smooth_hu: Image, grid: SliceGrid) -> Circle | None:
    """Fit the edges that rays meet from the middle of the thickest body. A couch touches only a few of them."""
    in_view = grid.field_of_view()
    depths_px = ndimage.distance_transform_edt(ndimage.binary_fill_holes(smooth_hu > BODY_HU) & in_view)
    centre_px, radius_px = np.array(divmod(depths_px.argmax(), grid.shape[1]), float), float(depths_px.max())
    if 2 * radius_px * grid.pixel_mm < _LEAST_DIAMETER_MM:
        return None
    angles, steps_px = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False), np.arange(0.8, 1.6, 0.002) * radius_px
    rays_px = centre_px[:, None, None] + np.array([np.sin(angles), np.cos(angles)])[..., None] * steps_px
    is_seen = ndimage.map_coordinates(in_view, rays_px, order=0)
    is_beyond = (ndimage.map_coordinates(smooth_hu, rays_px, order=1) < BODY_HU) | ~is_seen
    ends = np.arange(_RAYS), np.where(is_beyond.any(axis=1), is_beyond.argmax(axis=1), -1)
    if is_seen[ends].mean() > 1 / 3:  # or else the phantom fills the field of view, which then stands for it
        points_px = rays_px[:, ends[0], ends[1]].T[is_seen[ends]]
        centre_px, radius_px, share = _fitted_circle(points_px, max(0.5, 0.005 * radius_px))
        if share < _LEAST_SHARE:
            return None
    y_mm, x_mm = grid.corner_mm + centre_px * grid.pixel_mm
    return Circle(float(y_mm), float(x_mm), 2 * radius_px * grid.pixel_mm)


def outline_in(image_hu: Image, grid: SliceGrid) -> Circle | None:
    """Return the outline of a round phantom whose middle is mostly of one solid or liquid, if the slice shows one."""
    smooth_hu = smoothed(image_hu, grid, 1)
    if not (outline := _round_outline(smooth_hu, grid)):
        return None
    if (middle := grid.inside(replace(outline, diameter_mm=0.7 * outline.diameter_mm))).sum() < 100:
        return None
    level_hu, tolerance_hu = np.median(smooth_hu[middle]), max(12, 2 * grain_hu(image_hu, grid, middle))
    is_plain = (np.abs(smooth_hu[middle] - level_hu) < tolerance_hu).mean() >= _LEAST_SHARE
    return outline if is_plain and level_hu > BODY_HU else None


def find_outline(hu: Image, grid: SliceGrid) -> tuple[Circle | None, list[int]]:
    """Return the outline that most slices share, and their numbers."""
    outlines = {number: outline for number, image_hu in enumerate(hu) if (outline := outline_in(image_hu, grid))}
    if not outlines:
        return None, []
    values_mm = np.array([(circle.y_mm, circle.x_mm, circle.diameter_mm) for circle in outlines.values()])
    are_alike = (np.abs(values_mm[:, None] - values_mm) < (4, 4, 2)).all(axis=-1)  # a phantom may lie a little askew
    is_shared = are_alike[are_alike.sum(axis=1).argmax()]
    if is_shared.sum() < min(2, len(hu)):
        return None, []
    return Circle(*np.median(values_mm[is_shared], axis=0).tolist()), np.array(list(outlines))[is_shared].tolist()
