import numpy as np
import pytest
from scans import low_and_full
from scipy import ndimage

from ldct_bench import UsageError
from ldct_bench.data.index import Region
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.metrics.scores import score
from ldct_bench.store.outputs import exact, read_output, rounded, write_output

REGIONS = [Region("small", 30, 30, 12, 12), Region("overlapping", 20, 25, 48, 41)]


def through_a_file(stored, folder):
    write_output(folder / "0.npz", stored)
    return read_output(folder / "0.npz")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("error_hu", [0.01, 1, 30])
def test_no_score_moves_by_more_than_1e_4(seed, error_hu, tmp_path):
    reference = low_and_full(seed, (96, 80))[1].astype(np.float32)
    hu = (reference + np.random.default_rng(seed).normal(0, error_hu, reference.shape)).astype(np.float32)
    back = through_a_file(rounded(hu, reference, REGIONS), tmp_path)
    assert back.dtype == np.float32
    for protocol in ("abdomen", "brain", "full-range"):
        for box in (np.s_[:, :], *(region.box for region in REGIONS)):
            before, after = (score(reference[box], one[box], protocol=protocol) for one in (hu, back))
            assert after == pytest.approx(before, abs=1e-4, nan_ok=True)


def test_a_denoised_slice_takes_under_a_third_of_float32(tmp_path):
    low, reference = (hu.astype(np.float32) for hu in low_and_full(0, (512, 512)))
    hu = ndimage.gaussian_filter(low, 1)
    assert 0 < np.abs(through_a_file(rounded(hu, reference, REGIONS), tmp_path) - hu).max() <= 1 / 16
    assert (tmp_path / "0.npz").stat().st_size < hu.nbytes / 3


@pytest.mark.parametrize("scale", [1, 0.37, 1e9])
def test_exact_and_perfect_slices_stay_as_they_are(scale, tmp_path):
    hu = (scale * low_and_full(0)[0]).astype(np.float32)
    np.testing.assert_array_equal(through_a_file(exact(hu), tmp_path), hu)
    back = through_a_file(rounded(hu, hu, []), tmp_path)
    assert all(score(hu, back, protocol=name, metrics=["nrmse"]) == {"nrmse": 0} for name in PROTOCOLS)


def test_a_damaged_file_is_named(tmp_path):
    write_output(path := tmp_path / "0.npz", exact(low_and_full(0)[0]))
    content = path.read_bytes()
    for damaged in (content[:100], content[:900] + bytes(50) + content[950:]):
        path.write_bytes(damaged)
        with pytest.raises(UsageError, match=r"0\.npz is missing or damaged"):
            read_output(path)
