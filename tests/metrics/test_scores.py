import json
import math

import numpy as np
import piq
import pytest
import torch
from scans import low_and_full
from skimage.metrics import structural_similarity

from ldct_bench import UsageError
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.metrics.scores import FUNCTIONS, METRICS, score


def test_every_metric_matches_its_authors_program(shared):
    expected = json.loads((shared / "metrics/expected.json").read_text())["pairs"]
    images = np.load(shared / "metrics/pairs.npz")
    for name, values in expected.items():
        wanted = {metric: math.nan if values[metric] is None else values[metric] for metric in METRICS}
        assert score(images[f"{name}__ref"], images[f"{name}__test"]) == pytest.approx(wanted, abs=1e-8, nan_ok=True)


@pytest.mark.parametrize("shape", [(128, 128), (97, 150)])
def test_gmsd_fsim_and_vifs_match_an_independent_library(shape):
    low, full = low_and_full(0, shape)
    y, x = (torch.tensor((np.clip(hu, -160, 240) + 160) * 255 / 400)[None, None] for hu in (low, full))
    found = score(full, low)
    assert found["gmsd"] == pytest.approx(piq.gmsd(y, x, data_range=255).item(), abs=5e-4)
    assert found["fsim"] == pytest.approx(piq.fsim(y, x, data_range=255, chromatic=False).item(), abs=5e-4)
    assert found["vifs"] == pytest.approx(piq.vif_p(y, x, data_range=255).item(), abs=1e-6)


def test_identical_images_score_perfectly():
    _, full = low_and_full(1, (80, 80))
    perfect = {"psnr": math.inf, "ssim": 1, "gmsd": 0, "fsim": 1, "vif": 1, "vifs": 1, "nrmse": 0}
    assert score(full, full) == pytest.approx(perfect, abs=1e-6)


@pytest.mark.parametrize(
    ("protocol", "peak_hu"),
    [("abdomen", 400), ("lung", 1500), ("brain", 80), ("wide", 2000), ("full-range", 4096), ("reference-peak", 1040)],
)
def test_protocol_sets_the_peak(protocol, peak_hu):
    found = score(np.full((8, 8), 40), np.full((8, 8), 44), protocol=protocol)
    assert (found["psnr"], found["nrmse"]) == pytest.approx((20 * math.log10(peak_hu / 4), 4 / peak_hu))


def test_errors_outside_the_window_do_not_count():
    assert score(np.full((8, 8), 500), np.full((8, 8), 900))["nrmse"] == 0


def test_slices_are_scored_one_by_one_and_then_averaged():
    test = np.stack([np.full((8, 8), 4.0), np.full((8, 8), 40.0)])
    assert score(np.zeros_like(test), test)["psnr"] == pytest.approx((40 + 20) / 2)


@pytest.mark.parametrize(("metric", "side"), [("ssim", 11), ("gmsd", 4), ("vifs", 41), ("vif", 72)])
def test_a_metric_is_missing_just_below_its_least_size(metric, side):
    x, y = np.random.default_rng(0).normal(40, 30, (2, side, 90))
    assert math.isfinite(score(x, y)[metric])
    assert math.isnan(score(x[1:], y[1:])[metric])


def test_air_has_no_fsim_or_vif():
    air = np.random.default_rng(0).normal(-1000, 10, (80, 80))
    assert [name for name, value in score(air, air + 1).items() if math.isnan(value)] == ["fsim", "vif", "vifs"]


@pytest.mark.parametrize("test", [np.zeros((8, 9)), np.full((8, 8), np.nan)])
def test_other_shapes_and_nan_are_refused(test):
    with pytest.raises(UsageError, match="cannot score"):
        score(np.zeros((8, 8)), test)


def test_ssim_matches_an_independent_library():
    low, full = low_and_full(0, (97, 150))
    x, y = (np.clip(hu, -160, 240) + 160 for hu in (full, low))
    theirs = structural_similarity(x, y, data_range=400, gaussian_weights=True, use_sample_covariance=False)
    assert score(full, low)["ssim"] == pytest.approx(theirs, abs=1e-12)


@pytest.mark.parametrize("shape", [(96, 96), (83, 401)])
@pytest.mark.parametrize("name", METRICS)
def test_a_metric_is_the_same_on_tensors(name, shape):
    """Any tensor that it made without saying where would land on `meta`, and fail as it would beside a GPU's."""
    low, full = (PROTOCOLS["abdomen"].grey(hu, hu) for hu in low_and_full(0, shape))
    x, y = torch.tensor(full), torch.tensor(low)
    with torch.device("meta"):
        on_tensors = FUNCTIONS[name](x)(y)
    assert on_tensors == pytest.approx(FUNCTIONS[name](full)(low), abs=1e-9)
