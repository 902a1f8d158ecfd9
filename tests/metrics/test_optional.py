"""RMSE, LPIPS, DISTS and CNR."""

import math

import numpy as np
import pytest
from scans import low_and_full

from ldct_bench.metrics.optional import contrast_to_noise
from ldct_bench.metrics.scores import score


def test_rmse_is_in_hu_after_clipping():
    low, full = low_and_full(0)
    found = score(full, low, metrics=["rmse", "nrmse"])
    assert found["rmse"] == pytest.approx(400 * found["nrmse"])
    assert score(np.full((4, 4), 2000), np.full((4, 4), 2007), protocol="reference-peak", metrics=["rmse"]) == {
        "rmse": 7
    }


def test_cnr_is_the_contrast_over_the_backgrounds_sd():
    background = np.array([[8.0, 10, 12]])
    assert contrast_to_noise(np.array([[1.0, 7]]), background) == pytest.approx(3)
    assert math.isnan(contrast_to_noise(background, np.ones((3, 3))))


@pytest.mark.slow
def test_lpips_and_dists_equal_their_authors_code(shared):
    reference_hu, test_hu = (
        400 * np.load(shared / "methods/golden-baselines.npz")["input"].reshape(-1, 64, 64)[:2] - 160
    )
    found = score(reference_hu, test_hu, metrics=["lpips", "dists"])
    assert found == pytest.approx({"lpips": 0.218024, "dists": 0.102142}, abs=2e-6)


@pytest.mark.slow
def test_they_are_distances_that_grow_with_noise_and_need_16_pixels():
    low, full = low_and_full(0)
    same, half, whole = (score(full, full + share * (low - full), metrics=["lpips", "dists"]) for share in (0, 0.5, 1))
    assert same == pytest.approx({"lpips": 0, "dists": 0}, abs=1e-6)
    assert all(0 < half[name] < whole[name] for name in same)
    assert score(low, full, metrics=["lpips", "dists"]) == pytest.approx(whole, abs=1e-6)
    assert math.isnan(score(full[:15], low[:15], metrics=["lpips"])["lpips"])
