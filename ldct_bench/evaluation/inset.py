"""The box that a manuscript's figure enlarges, where the author names none."""

import numpy as np
from scipy import ndimage

from ldct_bench.core.scan import Image
from ldct_bench.data.index import Region
from ldct_bench.imaging.body import body_mask

SIDE_SHARE, LEAST_SIDE_PX = 9 / 64, 11
DENSEST_HU, MARGIN_SHARE = 250.0, 1 / 128
"""Denser tissue is bone or metal. Within the margin of it, or of what the window hides, an edge is no detail."""


def detailed_soft_tissue(reference_hu: Image, window_hu: tuple[float, float]) -> list[Region]:
    """Return the square with most detail among those that are nearly all soft tissue inside the window, if any.

    It reads the reference alone, so it favours no method.
    """
    side = max(LEAST_SIDE_PX, round(SIDE_SHARE * min(reference_hu.shape)))
    if side > min(reference_hu.shape):
        return []
    blurred = ndimage.gaussian_filter(reference_hu.astype(np.float64), 1.5)
    is_shown = (window_hu[0] < blurred) & (blurred < min(window_hu[1], DENSEST_HU)) & body_mask(reference_hu)
    is_soft = ndimage.minimum_filter(is_shown, 1 + 2 * max(1, round(MARGIN_SHARE * min(reference_hu.shape))))

    def box_means(image: Image) -> Image:
        """Average every box that lies within the slice, by its top left corner."""
        means = ndimage.uniform_filter(image.astype(np.float64), side)
        return np.asarray(means[side // 2 :, side // 2 :][: means.shape[0] - side + 1, : means.shape[1] - side + 1])

    # The root lets many faint structures outweigh one strong edge.
    soft_share, detail = box_means(is_soft), box_means(is_soft * np.hypot(*np.gradient(blurred)) ** 0.5)
    brightness = box_means(np.clip((blurred - window_hu[0]) / (window_hu[1] - window_hu[0]), 0, 0.5))
    merit = np.where(soft_share >= 0.98 * soft_share.max(), detail * brightness, 0)
    row, column = divmod(int(merit.argmax()), merit.shape[1])
    return [Region("soft tissue", row, column, side, side)] if soft_share.max() > 0.5 else []
