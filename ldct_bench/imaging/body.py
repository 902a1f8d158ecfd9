"""Where the patient lies in a slice."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.scan import BODY_HU, Image


def body_mask(hu: Image) -> NDArray[np.bool_]:
    """Mark the body and any limb, with the lungs and gas inside. The couch's thin shell is left out."""
    thin_px = 1 + 2 * max(1, min(hu.shape) // 100)
    solid = ndimage.maximum_filter(ndimage.minimum_filter(hu > BODY_HU, thin_px), thin_px)
    parts, _ = ndimage.label(ndimage.binary_fill_holes(solid))
    areas = np.bincount(parts.ravel())
    areas[0] = 0
    mask: NDArray[np.bool_] = (areas > 0.02 * areas.max())[parts]
    return mask


def body_box(hu: Image) -> tuple[slice, slice]:
    """Return the body's bounding box with a margin, or the whole slice if that holds no body."""
    mask, margin = body_mask(hu), max(2, min(hu.shape) // 50)
    if mask.mean() < 0.01:
        return slice(0, hu.shape[0]), slice(0, hu.shape[1])
    rows, columns = (
        slice(max(0, int(inside[0]) - margin), min(side, int(inside[-1]) + 1 + margin))
        for inside, side in zip((np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0)), hu.shape, strict=True)
    )
    return rows, columns


def enclosing(*boxes: tuple[slice, slice]) -> tuple[slice, slice]:
    rows, columns = (
        slice(min(s.start for s in spans), max(s.stop for s in spans)) for spans in zip(*boxes, strict=True)
    )
    return rows, columns
