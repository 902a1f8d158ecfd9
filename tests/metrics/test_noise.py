"""Noise measured without a reference."""

import numpy as np
import pytest
from scans import anatomy, pairs
from scipy import ndimage

from ldct_bench.metrics.noise import tissue_noise_hu, uniform_noise_hu


@pytest.mark.parametrize("correlation_px", [0, 0.8])
def test_noise_is_measured_in_uniform_tissue_even_if_correlated(correlation_px):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), correlation_px)
    assert uniform_noise_hu((anatomy(0, (256, 256)) + 20 * noise / noise.std())[None]) == pytest.approx(20, rel=0.1)


def test_tissue_noise_is_the_sd_whatever_the_edges():
    found = [tissue_noise_hu(pairs([0], (192, 192), noise_hu=hu)[0].low.hu[0]) for hu in (20, 60)]
    assert found == pytest.approx(np.hypot([20, 60], 6), rel=0.1)
    assert tissue_noise_hu(np.full((64, 64), -1000.0)) is None
