import numpy as np
import pytest
import torch
from scipy import ndimage, signal

from ldct_bench.metrics.filters import correlate_mirrored, correlate_separable, separable_terms


@pytest.mark.parametrize("placed", [np.asarray, torch.tensor])
@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("shape", [(9, 10), (86, 88), (89, 301), (294, 45)])
def test_the_filters_equal_scipys(shape, step, placed):
    rng = np.random.default_rng(0)
    image, kernel, down, across = (rng.normal(size=size) for size in (shape, (7, 7), 9, 5))
    inside = signal.correlate2d(image, np.outer(down, across), "valid")
    separable = correlate_separable(placed(image), tuple(down), tuple(across), step)
    np.testing.assert_allclose(separable, inside[::step, ::step], atol=1e-12)
    mirrored = correlate_mirrored(placed(image), separable_terms(kernel), step)
    np.testing.assert_allclose(mirrored, ndimage.correlate(image, kernel, mode="mirror")[::step, ::step], atol=1e-12)
