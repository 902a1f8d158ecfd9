"""What a method has taken out of a slice, measured with no reference. The input alone decides where."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ldct_bench.core.scan import Image
from ldct_bench.imaging.body import body_mask
from ldct_bench.imaging.tissues import EDGE_HU_PER_PX, LEAST_TISSUE_PX
from ldct_bench.metrics.noise import blocks, uniform_blocks


class InUniformTissue(NamedTuple):
    """The noise SD that is left, the mean of output minus input, and the SD of that difference."""

    noise_hu: float
    shift_hu: float
    removed_hu: float


class Removal:
    """The uniform tissue and the edges of one input slice."""

    def __init__(self, input_hu: Image) -> None:
        self._input_hu, self._uniform = input_hu, uniform_blocks(input_hu)
        self._edges = body_mask(input_hu) & (ndimage.gaussian_gradient_magnitude(input_hu, 2.0) >= EDGE_HU_PER_PX)

    @property
    def has_uniform_tissue(self) -> bool:
        return bool(self._uniform.any())

    def in_uniform_tissue(self, output_hu: Image) -> InUniformTissue:
        """Measure an output in the input's most uniform blocks. All is NaN if it has none."""
        if not self.has_uniform_tissue:
            return InUniformTissue(math.nan, math.nan, math.nan)
        before, after = (blocks(hu)[self._uniform] for hu in (self._input_hu, output_hu))
        noise_hu = np.median(after.std(axis=(1, 2)))
        return InUniformTissue(float(noise_hu), float((after - before).mean()), float((before - after).std()))

    def at_edges_hu(self, output_hu: Image) -> float:
        """Return the RMS of input minus output at the edges within the body, or NaN if there are hardly any."""
        if np.count_nonzero(self._edges) < LEAST_TISSUE_PX:
            return math.nan
        return math.sqrt(np.mean(np.square((self._input_hu - output_hu)[self._edges]), dtype=np.float64))
