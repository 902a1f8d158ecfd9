"""HU bias, texture and flicker, against closed forms and against controls that each must catch or ignore."""

import numpy as np
import pytest
from scipy import ndimage

from ldct_bench.imaging.tissues import FIRST_RING, TISSUES_HU, Tissues, mean_frequency
from ldct_bench.metrics.noise import blocks

CLEAN_HU = np.full((256, 256), -1000.0)
CLEAN_HU[16:-16, 16:-16] = 50
BOXES = {"lung": np.s_[40:90, 40:90], "fat": np.s_[40:90, 160:210], "bone": np.s_[180:210, 40:70]}
for _tissue, _hu in {"lung": -820, "fat": -100, "bone": 500}.items():
    CLEAN_HU[BOXES[_tissue]] = _hu


def noise_hu(seed, sd_hu=10.0, correlation_px=0.7, shape=CLEAN_HU.shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), correlation_px)
    return sd_hu * noise / noise.std()


@pytest.fixture(scope="module")
def tissues():
    return Tissues(CLEAN_HU + noise_hu(0))


@pytest.mark.parametrize("shifted", BOXES)
def test_a_shift_of_one_tissue_is_found_there_and_nowhere_else(tissues, shifted):
    hu = tissues.reference_hu.copy()
    hu[BOXES[shifted]] += 7
    assert {name: tissues.bias_hu(hu, name) for name in TISSUES_HU} == pytest.approx(
        {name: 7 * (name == shifted) for name in TISSUES_HU}
    )


def test_a_blur_is_no_bias_although_it_moves_the_mean_of_a_whole_bone(tissues):
    blurred_hu = ndimage.gaussian_filter(tissues.reference_hu, 1.5)
    assert (blurred_hu - tissues.reference_hu)[BOXES["bone"]].mean() < -20
    assert [tissues.bias_hu(blurred_hu, name) for name in TISSUES_HU] == pytest.approx([0] * 4, abs=0.5)


def test_a_tissue_that_the_slice_lacks_has_no_bias_and_the_air_around_it_is_no_lung():
    hu = np.where(CLEAN_HU == -1000, -900, 50.0)
    assert np.isnan([Tissues(hu).bias_hu(hu, name) for name in ("lung", "fat", "bone")]).all()


@pytest.mark.parametrize("sigma_px", [0.0, 0.6, 0.8])
def test_the_mean_frequency_of_blurred_white_noise_is_that_of_its_kernel(sigma_px):
    frequencies = np.arange(FIRST_RING, 9) / 16
    white = np.random.default_rng(1).normal(size=(512, 512))
    blurred = np.fft.ifft2(ndimage.fourier_gaussian(np.fft.fft2(white), sigma_px)).real
    exact = np.average(frequencies, weights=np.exp(-4 * np.pi**2 * sigma_px**2 * frequencies**2))
    assert mean_frequency(blocks(blurred)) == pytest.approx(exact, rel=0.03)


def test_texture_moves_with_a_blur_or_a_sharpening_and_not_with_other_or_stronger_noise(tissues):
    reference_hu = tissues.reference_hu
    blurred_hu = ndimage.gaussian_filter(reference_hu, 1.0)
    assert tissues.texture_shift(reference_hu + 9) == pytest.approx(0, abs=1e-9)
    assert tissues.texture_shift(CLEAN_HU + noise_hu(1, sd_hu=30)) == pytest.approx(0, abs=0.025)
    assert tissues.texture_shift(blurred_hu) < -0.15
    assert tissues.texture_shift(2 * reference_hu - blurred_hu) > 0.03
    assert np.isnan(tissues.texture_shift(CLEAN_HU))


def test_flicker_is_the_jump_between_slices_and_not_a_steady_shift_or_a_change_of_anatomy(tissues):
    previous = Tissues(np.roll(CLEAN_HU, 9, axis=0) + noise_hu(2) + 12)
    assert tissues.flicker_hu(tissues.reference_hu + 3, previous, previous.reference_hu - 2) == pytest.approx(5)
    assert tissues.flicker_hu(tissues.reference_hu + 3, previous, previous.reference_hu + 3) == pytest.approx(0)
    noisy_hu = [hu + noise_hu(seed, 16, 0) for seed, hu in enumerate((tissues.reference_hu, previous.reference_hu), 3)]
    assert tissues.flicker_hu(noisy_hu[0], previous, noisy_hu[1]) == pytest.approx(2**0.5, rel=0.1)  # 16 HU over 16
