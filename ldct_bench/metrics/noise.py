"""Noise measured in a scan's own uniform tissue, with no reference.

Wavelet estimators assume white noise and read about half the truth on CT, whose noise is correlated.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.scan import Image

SOFT_TISSUE_HU = (-150.0, 250.0)
BLOCK_PX = 16


def blocks(hu: Image) -> Image:
    """Return half-overlapping squares: (n, side, side)."""
    if min(hu.shape) < BLOCK_PX:
        return np.empty((0, BLOCK_PX, BLOCK_PX))
    windows = np.lib.stride_tricks.sliding_window_view(hu, (BLOCK_PX, BLOCK_PX))
    return windows[:: BLOCK_PX // 2, :: BLOCK_PX // 2].reshape(-1, BLOCK_PX, BLOCK_PX)


def soft_tissue(hu: Image) -> NDArray[np.bool_]:
    """Mark the pixels of a slice that lie at least three pixels inside soft tissue, fat included."""
    blurred = ndimage.gaussian_filter(hu, 2.0)
    inside: NDArray[np.bool_] = ndimage.binary_erosion(
        (blurred > SOFT_TISSUE_HU[0]) & (blurred < SOFT_TISSUE_HU[1]), iterations=3
    )
    return inside


def uniform_blocks(hu: Image) -> NDArray[np.bool_]:
    """Mark which of a slice's blocks are the flattest 15% of its soft tissue.

    Flatness is judged after a blur: first as it is, then against the block's own fine noise. Choosing by
    variance instead would pick the quietest noise along with the flattest anatomy.
    """
    smooth = blocks(ndimage.gaussian_filter(hu, 2.0))
    fine = (blocks(hu) - smooth).std(axis=(1, 2))
    low, high = SOFT_TISSUE_HU
    tissue = (smooth.min(axis=(1, 2)) > low) & (smooth.max(axis=(1, 2)) < high) & (fine > 1e-3)
    if not tissue.any():
        return np.zeros(len(smooth), dtype=bool)
    structure = smooth.std(axis=(1, 2))
    calm = tissue & (structure <= np.quantile(structure[tissue], 0.3))
    relative = structure / np.maximum(fine, 1e-3)
    chosen: NDArray[np.bool_] = calm & (relative <= np.median(relative[calm]))
    return chosen


def uniform_noise_hu(hu: Image) -> float | None:
    """Return the median SD in uniform soft tissue of (slices, rows, columns), or None if it has no noise."""
    slices = hu[:: -(-len(hu) // 16)]
    deviations = np.concatenate([blocks(slice_hu)[uniform_blocks(slice_hu)].std(axis=(1, 2)) for slice_hu in slices])
    return float(np.median(deviations)) or None if len(deviations) else None


def global_noise_level_hu(hu: Image, spacing_mm: Sequence[float]) -> float:
    """Return the commonest SD in 6 mm squares around pixels of 0 to 100 HU, in bins of 1 HU. NaN if there are few.

    This is the global noise level of Christianson et al., AJR 205(1), 2015.
    """
    if np.count_nonzero(tissue := (hu >= 0) & (hu <= 100)) < BLOCK_PX**2:
        return math.nan
    sides_px, exact_hu = [max(3, round(6 / step) | 1) for step in spacing_mm], hu.astype(np.float64)
    mean, mean_square = (ndimage.uniform_filter(image, sides_px)[tissue] for image in (exact_hu, exact_hu**2))
    return float(np.bincount(np.sqrt(np.maximum(mean_square - mean**2, 0)).astype(int)).argmax()) + 0.5


def tissue_noise_hu(hu: Image) -> float | None:
    """Return a slice's noise averaged over all its soft tissue, streaks included; None if it has hardly any.

    It is the mean distance from a 5×5 median, which edges do not raise, on the scale of a Gaussian's SD.
    """
    if (tissue := soft_tissue(hu)).sum() < BLOCK_PX**2:
        return None
    return float(np.abs(hu - ndimage.median_filter(hu, 5))[tissue].mean() * np.sqrt(np.pi / 2)) or None
