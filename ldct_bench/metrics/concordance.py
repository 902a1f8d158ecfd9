"""Lin's concordance correlation coefficient (CCC), of many features and for many resamples at once."""

import numpy as np
from numpy.typing import NDArray

from ldct_bench.core.scan import Image


def varies(reference: Image) -> NDArray[np.bool_]:
    """Tell which columns differ between the rows by more than rounding. The CCC of any other is 0 or 0/0."""
    return np.asarray(np.ptp(reference, axis=0) > 1e-9 * np.abs(reference).max(axis=0))


def ccc(reference: Image, test: Image, weights: Image, units: NDArray[np.intp], shares: Image) -> Image:
    """Return 2·cov(x, y) / (var x + var y + (mean x − mean y)²), as (resamples, features).

    Args:
        reference: x, as (samples, features).
        test: y, in the same shape.
        weights: How much each sample counts.
        units: The number of each sample's subject, or of whatever else is resampled.
        shares: How much each unit counts in each resample, as (resamples, units).
    """
    unit_weights = np.bincount(units, weights, minlength=shares.shape[1])

    def mean(values: Image) -> Image:
        sums = np.zeros((shares.shape[1], values.shape[1]))
        np.add.at(sums, units, weights[:, None] * values)
        return np.asarray(shares @ sums / (shares @ unit_weights)[:, None])

    centre = reference.mean(axis=0)  # so that the sums of squares do not cancel
    x, y = reference - centre, test - centre
    squared_error = mean((x - y) ** 2)
    error_if_unrelated = mean(x**2 + y**2) - 2 * mean(x) * mean(y)
    # Equal values agree fully, also in a resample in which they do not vary.
    share_lost = np.divide(squared_error, error_if_unrelated, out=np.zeros_like(squared_error), where=squared_error > 0)
    return np.asarray(1 - share_lost)
