"""The bootstrap over the images of a scanned phantom, which are few and not independent.

Neighbouring slices share noise. So the images count as fewer, and each resample is moved away from the plain mean until
the interval is as wide as Student's for that many independent images.
"""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from scipy import stats

from ldct_bench.core.scan import Image
from ldct_bench.metrics.bootstrap import shares

LEAST_INDEPENDENT = 3.0
"""With fewer independent images, no interval is given."""
NEGLIGIBLE_CORRELATION = 0.05


def slice_correlations(noise_hu: Image) -> list[float]:
    """Return the correlation of slices 1, 2, … apart, up to where it is negligible.

    Args:
        noise_hu: (repeats, slices, pixels), with a mean of zero.
    """
    variance = np.mean(noise_hu**2) or np.inf
    by_lag = (float(np.mean(noise_hu[:, lag:] * noise_hu[:, :-lag]) / variance) for lag in range(1, noise_hu.shape[1]))
    return list(takewhile(lambda correlation: correlation > NEGLIGIBLE_CORRELATION, by_lag))


@dataclass(frozen=True)
class Resampling:
    """How to resample `images`, which are worth as much as `independent` ones."""

    images: int
    independent: float

    @classmethod
    def of(cls, noise_hu: Image, *, mean_is_removed: bool = False) -> "Resampling":
        """Count the images of (repeats, slices, pixels). Removing the mean over repeats has used up one of them."""
        repeats, slices = noise_hu.shape[:2]
        shared = sum((1 - lag / slices) * value for lag, value in enumerate(slice_correlations(noise_hu), start=1))
        return cls(repeats * slices, (repeats - mean_is_removed) * slices / (1 + 2 * shared))

    def widened(self, resampled: Image) -> Image:
        """Move each resample away from the value, which is the first row. With too few images they become NaN."""
        freedom, factor = self.independent - 1, np.nan
        if self.independent >= LEAST_INDEPENDENT:
            factor = np.sqrt(self.images / freedom) * stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975)
        return np.concatenate([resampled[:1], resampled[0] + factor * (resampled[1:] - resampled[0])])

    def weights(self, stream: int) -> Image:
        """Return how much each image counts in each draw. Reconstructions of the same scans get the same draws."""
        return self.widened(shares(self.images, stream))
