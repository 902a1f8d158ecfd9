"""What a method does to the tissues of a slice, beside its reference: HU bias, noise texture and flicker.

Every region is found on the reference alone, so that all methods are measured in the same pixels.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.scan import Image
from ldct_bench.imaging.body import body_mask
from ldct_bench.imaging.nps import noise_texture
from ldct_bench.metrics.noise import BLOCK_PX, blocks, soft_tissue

TISSUES_HU = {"lung": (-950.0, -600.0), "fat": (-150.0, -40.0), "soft tissue": (0.0, 150.0), "bone": (200.0, 3000.0)}
EDGE_HU_PER_PX, ERODED_PX, LEAST_TISSUE_PX = 25.0, 2, 50
"""Near an edge, a blur alone would pass for a bias."""
FIRST_RING = 2
"""In cycles per block. Below lies anatomy, and the noise by which a block happened to look flat."""


def mean_frequency(blocks_hu: Image) -> float:
    """Return the mean frequency of the noise in these blocks, in cycles per pixel. NaN if none has any."""
    if not len(noisy_hu := blocks_hu[blocks_hu.std(axis=(1, 2)) > 1e-3]):
        return math.nan
    rings = noise_texture(noisy_hu)
    return float(np.average(np.arange(FIRST_RING, len(rings)), weights=rings[FIRST_RING:])) / BLOCK_PX


class Tissues:
    """The regions of one reference slice."""

    def __init__(self, reference_hu: Image) -> None:
        self.reference_hu = reference_hu

    @cached_property
    def masks(self) -> dict[str, NDArray[np.bool_]]:
        """By tissue, its pixels within the body and away from edges."""
        smooth_hu = ndimage.gaussian_filter(self.reference_hu, 2.0)
        is_flat = ndimage.gaussian_gradient_magnitude(self.reference_hu, 2.0) < EDGE_HU_PER_PX
        allowed = is_flat & body_mask(self.reference_hu)
        return {
            tissue: ndimage.binary_erosion(allowed & (smooth_hu > low) & (smooth_hu < high), iterations=ERODED_PX)
            for tissue, (low, high) in TISSUES_HU.items()
        }

    @cached_property
    def soft(self) -> NDArray[np.bool_]:
        """The pixels of soft tissue and fat."""
        return soft_tissue(self.reference_hu)

    @cached_property
    def soft_blocks(self) -> NDArray[np.bool_]:
        """Which of the slice's blocks lie wholly in soft tissue or fat."""
        return np.asarray(blocks(self.soft).all(axis=(1, 2)))  # type: ignore[arg-type]

    @cached_property
    def _calm_blocks(self) -> NDArray[np.bool_]:
        """The flattest quarter of `soft_blocks`, after a blur so wide that the choice says nothing of their noise."""
        if not self.soft_blocks.any():
            return self.soft_blocks
        structure = blocks(ndimage.gaussian_filter(self.reference_hu, 4.0)).std(axis=(1, 2))
        return np.asarray(self.soft_blocks & (structure <= np.quantile(structure[self.soft_blocks], 0.25)))

    @cached_property
    def _reference_frequency(self) -> float:
        return mean_frequency(blocks(self.reference_hu)[self._calm_blocks])

    def bias_hu(self, hu: Image, tissue: str) -> float:
        """Return the mean of the image minus the reference in a tissue, or NaN if the slice has too little of it."""
        if np.count_nonzero(mask := self.masks[tissue]) < LEAST_TISSUE_PX:
            return math.nan
        return float((hu[mask] - self.reference_hu[mask]).mean(dtype=np.float64))

    def texture_shift(self, hu: Image) -> float:
        """Return how far the noise's mean frequency lies from the reference's, as a share. Below zero is coarser."""
        return mean_frequency(blocks(hu)[self._calm_blocks]) / self._reference_frequency - 1

    def flicker_hu(self, hu: Image, previous: "Tissues", previous_hu: Image) -> float:
        """Return the RMS by which the error's mean in a block of soft tissue has changed since the slice before."""
        if not (in_both := self.soft_blocks & previous.soft_blocks).any():
            return math.nan
        change_hu = (hu - self.reference_hu) - (previous_hu - previous.reference_hu)
        return math.sqrt(np.mean(blocks(change_hu)[in_both].mean(axis=(1, 2), dtype=np.float64) ** 2))
