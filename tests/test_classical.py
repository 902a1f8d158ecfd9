import numpy as np
import pytest
from scans import anatomy, pairs
from scipy import ndimage
from sklearn.linear_model import orthogonal_mp

from ldct_bench import Scan
from ldct_bench.denoisers.dose_tables import value_at_dose
from ldct_bench.denoisers.tuned import Tuned
from ldct_bench.methods.ksvd import KSVD, overcomplete_dct, sweep
from ldct_bench.methods.layers.pursuit import omp
from ldct_bench.metrics.noise import uniform_noise_hu


def unit_rows(rng, shape):
    rows = rng.normal(size=shape)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(3))
def test_omp_equals_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    dictionary, signals = unit_rows(rng, (256, 64)), rng.normal(size=(40, 64))
    to_error = orthogonal_mp(dictionary.T, signals.T, tol=20).T
    np.testing.assert_allclose(omp(dictionary, signals, 20, 64).toarray(), to_error, atol=1e-9)
    to_count = orthogonal_mp(dictionary.T, signals.T, n_nonzero_coefs=5).T
    np.testing.assert_allclose(omp(dictionary, signals, 0, 5).toarray(), to_count, atol=1e-9)


def test_omp_gives_a_signal_within_the_error_no_atom():
    assert omp(overcomplete_dct(), np.full((3, 64), 0.1, dtype=np.float32), 1.0, 32).nnz == 0


def test_omp_stops_when_the_atoms_span_no_more():
    assert omp(np.eye(4)[:2], np.array([[1.0, 2, 3, 4]]), 0, 4).toarray().tolist() == [[1, 2]]


def test_initial_dictionary():
    wave = overcomplete_dct()[1].reshape(8, 8)[0] * np.sqrt(8)
    assert wave[[0, 1, 7]] == pytest.approx([0.3870, 0.3625, -0.6413], abs=1e-4)


def test_ksvd_recovers_the_atoms_that_made_the_signals():
    rng = np.random.default_rng(0)
    true, learned = unit_rows(rng, (20, 16)), unit_rows(rng, (20, 16))
    signals = (rng.normal(size=(2000, 2, 1)) * true[rng.integers(20, size=(2000, 2))]).sum(axis=1)
    for _ in range(30):
        sweep(learned, signals, 1e-6, 2, rng)
    assert (np.abs(true @ learned.T).max(axis=1) > 0.99).mean() >= 0.9


def test_ksvd_leaves_a_constant_image_as_it_is():
    np.testing.assert_allclose(KSVD().denoise_slice(Scan(np.full((20, 30), -1024)), 20), -1024)


@pytest.mark.parametrize("correlation_px", [0, 0.8])
def test_noise_is_measured_in_uniform_tissue_even_if_correlated(correlation_px):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), correlation_px)
    assert uniform_noise_hu((anatomy(0, (256, 256)) + 20 * noise / noise.std())[None]) == pytest.approx(20, rel=0.1)


def test_an_unseen_dose_scales_as_quantum_noise_and_an_unknown_one_is_told_from_the_noise():
    table = np.array([[0.5, 10, 12.0], [0.1, 40, 50.0]])
    noisy = pairs([0], (128, 128), noise_hu=38)[0].low.hu
    assert value_at_dose(table, 0.5, noisy) == 12
    assert value_at_dose(table, 0.025, noisy) == pytest.approx(100)
    assert value_at_dose(table, None, noisy) == 50


@pytest.mark.parametrize("best_factor", [0.65, 1.15, 2.7])
def test_tuning_climbs_to_the_best_strength_at_each_dose(best_factor):
    class Toy(Tuned):
        def denoise_slice(self, scan, sigma_hu):
            added_hu = 10 if scan.dose == 0.5 else 30
            return scan.hu[0] + 50 * abs(np.log(sigma_hu / (best_factor * added_hu)))

    method, data = Toy(), pairs([0, 1], dose=0.5, noise_hu=10) + pairs([2, 3], dose=0.1, noise_hu=30)
    method.fit(data, data)
    found = [method.sigma_hu(pair.low) for pair in data[::2]]
    assert found == pytest.approx([10 * best_factor, 30 * best_factor], rel=0.05)
