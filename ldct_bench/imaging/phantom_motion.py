"""Whether two scans show a phantom in the same place."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.scan import BODY_HU, Image
from ldct_bench.imaging.phantom_outline import coarsened, robust_sd, smoothed
from ldct_bench.imaging.phantom_parts import Circle, SliceGrid

MOST_SHIFT_MM = 0.5
_SMOOTHING_MM = 2.0
"""It hides the differences between kernels."""
_MOST_CHANGED_MM2 = 30.0


def _shift_mm(change_hu: Image, slopes: Image, where: NDArray[np.bool_], pixel_mm: float, noise_hu: float) -> float:
    """Return the shift that explains a change, or zero if noise could. `slopes` are in HU per mm, down and across."""
    on_edge = where & (np.hypot(*slopes) > max(2, noise_hu))
    edges, change_hu = slopes[:, on_edge], change_hu[on_edge]
    if len(change_hu) * pixel_mm**2 < _MOST_CHANGED_MM2:
        return 0.0
    inverse = np.linalg.pinv(edges @ edges.T)
    error_mm = noise_hu * np.sqrt(4 * np.pi * np.trace(inverse)) * _SMOOTHING_MM / pixel_mm
    shift_mm = float(np.hypot(*(inverse @ edges @ change_hu)))
    return shift_mm if shift_mm > 4 * error_mm else 0.0


def movement(
    reference_hu: Image,
    reference: SliceGrid,
    image_hu: Image,
    grid: SliceGrid,
    regions: list[Circle],
    *,
    anywhere: bool,
) -> str | None:
    """Say how a slice differs from the reference's slice of the same place, if it does.

    The body and each region are tested apart, since a round phantom that has turned keeps its outline.

    Args:
        anywhere: A change outside the regions counts too. It does not between slices of unlike thickness or position,
            which show a ramp differently.
    """
    (reference_hu, reference), (image_hu, grid) = (
        coarsened(reference_hu[None], reference),
        coarsened(image_hu[None], grid),
    )
    offsets_mm = (centres - start for centres, start in zip(grid.centres_mm(), reference.corner_mm, strict=True))
    places_px = np.array(np.broadcast_arrays(*offsets_mm)) / reference.pixel_mm
    before_hu = ndimage.map_coordinates(smoothed(reference_hu[0], reference, _SMOOTHING_MM), places_px, order=1)
    after_hu, reach_px = smoothed(image_hu[0], grid, _SMOOTHING_MM), 1 + 2 * round(3 * _SMOOTHING_MM / grid.pixel_mm)
    in_both = ndimage.map_coordinates(reference.field_of_view(), places_px, order=0) & grid.field_of_view()
    in_both = ndimage.minimum_filter(in_both, reach_px, mode="constant")
    if not (body := in_both & (np.maximum(before_hu, after_hu) > BODY_HU)).any():
        return None
    change_hu = after_hu - before_hu - np.median((after_hu - before_hu)[body])
    noise_hu, slopes = robust_sd(change_hu[body]), np.array(np.gradient((before_hu + after_hu) / 2, grid.pixel_mm))
    parts = [in_both & ndimage.maximum_filter(body, reach_px)]
    parts += [in_both & grid.inside(replace(region, diameter_mm=region.diameter_mm + 8)) for region in regions]
    shift_mm = max(_shift_mm(change_hu, slopes, part, grid.pixel_mm, noise_hu) for part in parts)
    contrast_hu = ndimage.morphological_gradient(before_hu, reach_px)  # another kV scales it, by less than a third
    is_changed = (body if anywhere else np.any(parts[1:], axis=0)) & (
        np.abs(change_hu) > 0.35 * contrast_hu + 30 + 6 * noise_hu
    )
    if is_changed.sum() * grid.pixel_mm**2 > _MOST_CHANGED_MM2:
        return "they show other things at the same place"
    return f"it lies about {shift_mm:.1f} mm apart in them" if shift_mm > MOST_SHIFT_MM else None
