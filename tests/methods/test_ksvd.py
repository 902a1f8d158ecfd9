"""K-SVD and its sparse coding."""

import numpy as np
import pytest
from sklearn.linear_model import orthogonal_mp

from ldct_bench import Scan
from ldct_bench.methods.ksvd import KSVD, overcomplete_dct, sweep
from ldct_bench.methods.layers.pursuit import omp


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
