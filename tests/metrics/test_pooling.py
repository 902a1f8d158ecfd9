"""Scores within masks."""

import numpy as np
import pytest
from scans import low_and_full
from scipy import ndimage
from skimage.metrics import structural_similarity

from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.metrics.scores import IN_MASKS, score_slice
from ldct_bench.store.outputs import TOLERANCE, read_output, rounded, write_output


def disc(shape, row, column, radius):
    rows, columns = np.indices(shape)
    return np.nonzero(np.hypot(rows - row, columns - column) < radius)


@pytest.mark.parametrize("shape", [(81, 96), (385, 391)])
def test_a_mask_of_everything_gives_the_whole_slices_scores(shape):
    low, full = low_and_full(0, shape)
    scores = score_slice(full, low, {"all": np.nonzero(np.ones(shape))}, "abdomen", [*IN_MASKS, "rmse", "vif"])
    assert scores["all"] == pytest.approx({name: scores["whole"][name] for name in (*IN_MASKS, "rmse")}, rel=1e-12)


def test_a_shift_within_a_mask_has_its_closed_form():
    full, pixels = np.full((64, 64), 40.0), disc((64, 64), 20, 30, 9)
    shifted = full + 100
    shifted[pixels] = 44
    scores = score_slice(full, shifted, {"disc": pixels}, "abdomen", ["psnr", "nrmse", "rmse"])
    assert scores["disc"] == pytest.approx({"psnr": 40, "nrmse": 0.01, "rmse": 4})


def test_ssim_is_the_mean_of_scikit_images_map():
    (low, full), pixels = low_and_full(0), disc((64, 64), 20, 37, 12)
    greys = [PROTOCOLS["abdomen"].grey(hu, full) for hu in (full, low)]
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255, "full": True}
    expected = structural_similarity(*greys, **options)[1][pixels].mean()
    assert score_slice(full, low, {"disc": pixels}, "abdomen", ["ssim"])["disc"]["ssim"] == pytest.approx(expected)


def test_a_blur_shows_in_its_own_mask_alone():
    shape = (384, 400)
    full, masks = low_and_full(0, shape)[0], {"hit": disc(shape, 130, 270, 30), "spared": disc(shape, 270, 130, 30)}
    blurred = full.copy()
    blurred[masks["hit"]] = ndimage.gaussian_filter(full, 3)[masks["hit"]]
    scores = score_slice(full, blurred, masks, "abdomen", IN_MASKS)
    assert scores["spared"] == pytest.approx({"psnr": np.inf, "ssim": 1, "gmsd": 0, "fsim": 1, "nrmse": 0}, abs=2e-3)
    assert scores["hit"]["ssim"] < 0.5
    assert scores["hit"]["fsim"] < 0.9
    assert scores["hit"]["gmsd"] > 0.03


def test_a_stored_output_keeps_its_psnr_in_a_small_mask(tmp_path):
    (low, full), masks = low_and_full(0), {"disc": disc((64, 64), 30, 30, 4)}
    output = ndimage.gaussian_filter(low, 0.5).astype(np.float32)
    write_output(tmp_path / "0.npz", rounded(output, full, [], masks.values()))
    before, after = (
        score_slice(full, hu, masks, "abdomen", ["psnr"])["disc"] for hu in (output, read_output(tmp_path / "0.npz"))
    )
    assert after == pytest.approx(before, abs=TOLERANCE)
