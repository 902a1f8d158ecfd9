"""`score` on arrays and on files: one guard, and one result."""

import json

import numpy as np
import pytest
from PIL import Image
from scans import dicom, low_and_full, save, save_array
from scipy.io import savemat

import ldct_bench
from ldct_bench import UsageError

LOW, FULL = np.stack([low_and_full(z) for z in range(4)], axis=1)


def psnr_of(reference_hu, test_hu):
    errors_hu = reference_hu.clip(-160, 240) - test_hu.clip(-160, 240)
    return pytest.approx(np.mean(20 * np.log10(400 / np.sqrt((errors_hu**2).mean(axis=(1, 2))))), abs=1e-3)


@pytest.mark.parametrize(
    ("saved", "message", "remedy"),
    [
        (lambda hu: (hu + 1024) / 4096, "cannot be HU", {"hu_scale": (4096, -1024)}),
        (lambda hu: (hu + 1024).astype("u2"), "cannot be HU", {"hu_scale": (1, -1024)}),
        (lambda hu: (hu.clip(-160, 240) + 160) / 400 * 255, "cannot be HU", {"hu_scale": (400 / 255, -160)}),
        (lambda hu: np.moveaxis(hu, 0, 2), "may lie last", {"slice_axis": 2}),
        (lambda hu: hu.astype("i2").astype("u2"), "cast to an unsigned type", None),
        (lambda hu: hu.astype("i2").astype("u2").astype("f4"), "cast to an unsigned type", None),
        (lambda hu: hu.astype("i4").astype("u4"), "cast to an unsigned type", None),
        (lambda hu: np.where(hu > 600, -np.inf, hu), "NaN or infinite", None),
        (lambda hu: hu + 1j, "real numbers", None),
        (lambda hu: np.stack([hu, hu]), "not a slice or a stack", None),
    ],
)
def test_arrays_and_files_are_refused_and_mended_alike(tmp_path, saved, message, remedy):
    arrays = saved(FULL), saved(LOW)
    files = save_array(tmp_path / "full.npy", arrays[0]), save_array(tmp_path / "low.npy", arrays[1])
    with pytest.raises(UsageError, match=message):
        ldct_bench.score(*arrays)
    with pytest.raises(UsageError, match=message):
        ldct_bench.score_files(*files)
    if remedy:
        assert ldct_bench.score(*arrays, **remedy)["psnr"] == psnr_of(FULL, LOW)
        assert ldct_bench.score_files(*files, settings=remedy)["psnr"] == psnr_of(FULL, LOW)


def test_arrays_are_taken_as_files_are(tmp_path):
    padded = np.where(FULL < -1005, -3024, FULL)[:, None]
    files = save_array(tmp_path / "full.npy", padded), save_array(tmp_path / "low.npy", LOW)
    of_files = ldct_bench.score_files(*files, "reference-peak", metrics="RMSE")
    assert ldct_bench.score(padded, LOW, protocol="reference-peak", metrics="PSNR,rmse") == {
        name: of_files[name] for name in ("psnr", "rmse")
    }


def test_a_crop_that_does_not_look_like_hu_is_vouched_for():
    liver = np.full((8, 8), 60.0)
    with pytest.raises(UsageError, match="1,0 says that it is HU"):
        ldct_bench.score(liver, liver + 4)
    assert ldct_bench.score(liver, liver + 4, hu_scale=(1, 0))["psnr"] == pytest.approx(40)


def test_a_slice_of_air_is_left_out_and_counted(tmp_path, cli):
    air = np.random.default_rng(0).normal(-1000, 5, (2, 1, 64, 64))
    full = save_array(tmp_path / "full/p1.npy", np.concatenate([FULL, air[0]]))
    low = save_array(tmp_path / "low/p1.npy", np.concatenate([LOW, air[1]]))
    outcome = cli("score", full, low, "--json")
    assert json.loads(outcome.out)["psnr"] == psnr_of(FULL, LOW)
    assert ("of 5 slices" in outcome.err, "psnr 1," in outcome.err) == (True, True)
    assert ldct_bench.score(np.load(full), np.load(low))["psnr"] == psnr_of(FULL, LOW)
    assert ldct_bench.score(FULL, FULL)["psnr"] == np.inf
    assert "leaves out 1 pair" in cli("data", tmp_path).out


@pytest.mark.parametrize("flags", [(), ("--hu-scale", "1,0"), ("--hu-scale", "1,-1024")])
def test_hu_cast_to_unsigned_are_refused_by_name_under_any_scale(tmp_path, cli, flags):
    Image.fromarray(FULL[0].astype("i2").view("u2")).save(tmp_path / "a.png")
    save(dicom(FULL[0].astype("i2").view("u2"), intercept=0), tmp_path / "a.dcm")
    for path in tmp_path.iterdir():
        outcome = cli("score", path, path, *flags)
        assert (outcome.status, "cast to an unsigned type" in outcome.err) == (2, True)


@pytest.mark.parametrize("window_hu", [(-160, 240), (-1024, 800), (-1024, 3072), (-32768, 32767)])
def test_a_scan_stretched_over_16_bits_is_not_taken_for_a_cast(window_hu):
    slope = np.ptp(window_hu) / 65535
    stored = (((hu.clip(*window_hu) - window_hu[0]) / slope).round().astype("u2") for hu in (FULL, LOW))
    assert ldct_bench.score(*stored, hu_scale=(slope, window_hu[0]))["psnr"] == psnr_of(FULL, LOW)


@pytest.mark.parametrize("box", [np.s_[:], np.s_[:, 16:48, 16:48]], ids=["whole", "without air"])
def test_a_scale_serves_the_files_that_are_not_hu_and_leaves_the_others(tmp_path, cli, box):
    reference = save_array(tmp_path / "full.npy", FULL[box])
    output = save_array(tmp_path / "out.npy", (LOW[box] + 1000) / 2000)
    outcome = cli("score", reference, output, "--hu-scale", "2000,-1000", "--json")
    assert json.loads(outcome.out)["psnr"] == psnr_of(FULL[box], LOW[box])
    assert "full.npy is in HU already" in outcome.err


@pytest.mark.parametrize(
    ("reference", "test", "scale", "message"),
    [
        (FULL, LOW, (1, -24), "in HU already"),
        (FULL + 1024, (LOW + 1000) / 2000, (2000, -1000), "the reference cannot be HU: under"),
        (FULL + 1024, (LOW + 1000) / 2000, (1, -1024), "the test image cannot be HU: under"),
    ],
)
def test_a_scale_that_cannot_serve_both_is_refused(reference, test, scale, message):
    with pytest.raises(UsageError, match=message):
        ldct_bench.score(reference, test, hu_scale=scale)


def test_a_pair_in_one_file(tmp_path):
    savemat(path := tmp_path / "a.mat", {"quarter": 0.02 + LOW[0] / 50_000, "routine": 0.02 + FULL[0] / 50_000})
    scores = ldct_bench.score_files(path, path, settings={"array": "quarter,routine", "hu_scale": (50_000, -1000)})
    assert scores == pytest.approx(ldct_bench.score(FULL[0], LOW[0]), abs=1e-5, nan_ok=True)
