"""Noise measured without a reference."""

import numpy as np
import pytest
from scans import anatomy, pairs
from scipy import ndimage

from ldct_bench.metrics.noise import global_noise_level_hu, tissue_noise_hu, uniform_noise_hu


@pytest.mark.parametrize("correlation_px", [0, 0.8])
def test_noise_is_measured_in_uniform_tissue_even_if_correlated(correlation_px):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), correlation_px)
    assert uniform_noise_hu((anatomy(0, (256, 256)) + 20 * noise / noise.std())[None]) == pytest.approx(20, rel=0.1)


def test_tissue_noise_is_the_sd_whatever_the_edges():
    found = [tissue_noise_hu(pairs([0], (192, 192), noise_hu=hu)[0].low.hu[0]) for hu in (20, 60)]
    assert found == pytest.approx(np.hypot([20, 60], 6), rel=0.1)
    assert tissue_noise_hu(np.full((64, 64), -1000.0)) is None


@pytest.mark.parametrize("sd_hu", [10, 20, 40])
def test_the_global_noise_level_of_white_noise_is_the_mode_of_its_sample_sd(sd_hu):
    hu = np.random.default_rng(0).normal(50, sd_hu, (512, 512))
    squares_px = 9**2  # 6 mm at 0.75 mm, raised to an odd number
    assert global_noise_level_hu(hu, (0.75, 0.75)) == pytest.approx(sd_hu * (1 - 2 / squares_px) ** 0.5, abs=0.51)
    hu[:, ::64] = 1000  # edges raise the mean of the SDs, but not their mode
    assert global_noise_level_hu(hu, (0.75, 0.75)) == pytest.approx(sd_hu, abs=1.5)
    assert global_noise_level_hu(ndimage.gaussian_filter(hu, 1), (0.75, 0.75)) < sd_hu / 3


def test_air_has_no_global_noise_level():
    assert np.isnan(global_noise_level_hu(np.random.default_rng(0).normal(-1000, 20, (64, 64)), (0.75, 0.75)))
