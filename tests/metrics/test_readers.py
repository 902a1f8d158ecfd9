"""The reader study's statistics, on generated ratings."""

import krippendorff
import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from ldct_bench.metrics.agreement import ordinal_alpha, weighted_kappa
from ldct_bench.metrics.crossed import crossed_mean
from ldct_bench.metrics.paired import holm


@pytest.mark.parametrize("seed", range(3))
def test_kappa_equals_scikit_learns_even_with_ratings_unused(seed):
    first, second = np.random.default_rng(seed).choice([1, 2, 5], (2, 30))
    wanted = cohen_kappa_score(first, second, labels=[1, 2, 3, 4, 5], weights="quadratic")
    assert weighted_kappa(first, second) == pytest.approx(wanted, abs=1e-12)
    assert weighted_kappa(first > 1, second > 1) == pytest.approx(cohen_kappa_score(first > 1, second > 1), abs=1e-12)
    assert np.isnan(weighted_kappa([3, 3], [3, 3]))


@pytest.mark.parametrize("seed", range(5))
def test_alpha_equals_the_krippendorff_packages_with_ratings_missing(seed):
    rng = np.random.default_rng(seed)
    grades = np.clip(np.rint(3 + rng.normal(0, 1, 40) + rng.normal(0, 0.7, (2 + seed, 40))), 1, 5)
    grades[(rng.random(grades.shape) < 0.25) | (grades == 2)] = np.nan
    assert ordinal_alpha(grades) == pytest.approx(krippendorff.alpha(grades, level_of_measurement="ordinal"), abs=1e-12)
    assert np.isnan(ordinal_alpha([[3, 3], [3, 3]]))


def test_in_a_full_design_the_interval_follows_from_the_mean_squares():
    rng = np.random.default_rng(0)
    grades = np.rint(rng.normal(0, 1, (4, 1)) + rng.normal(0, 1, 9) + rng.normal(0.5, 1, (4, 9)))
    by_reader, by_subject = grades.mean(axis=1), grades.mean(axis=0)
    residual = ((grades - by_reader[:, None] - by_subject + grades.mean()) ** 2).sum() / (3 * 8)
    squares = np.array([9 * by_reader.var(ddof=1), 4 * by_subject.var(ddof=1)])
    half = np.sqrt((stats.t.ppf(0.975, [3, 8]) ** 2 @ squares - stats.t.ppf(0.975, 8) ** 2 * residual) / 36)
    readers, subjects = np.indices(grades.shape).reshape(2, -1)
    found = crossed_mean(grades.ravel(), readers, subjects)
    assert (found.mean, found.low, found.high) == pytest.approx(grades.mean() + np.array([0, -half, half]))
    assert crossed_mean(grades.ravel(), readers, subjects, null=found.low).p == pytest.approx(0.05)
    for few in (readers < 2, subjects < 5):
        assert np.isnan(crossed_mean(grades.ravel()[few], readers[few], subjects[few]).p)


def rejected_families(readers, subjects, slices, taste, fit, missing, families, shift=0.0):
    """Three methods against a baseline. `taste` is the SD of a method's effect by reader, and `fit` by subject."""
    rng, shape, rejected = np.random.default_rng(0), (4, readers, subjects, slices), 0
    who, whose, _ = np.indices(shape[1:])
    for _ in range(families):
        sds = {
            (1, readers, 1, 1): 0.5,
            (1, 1, subjects, slices): 0.5,
            (4, readers, 1, 1): taste,
            (4, 1, subjects, 1): fit,
            shape: 0.6,
        }
        latent = 3 + sum(rng.normal(0, sd, size) for size, sd in sds.items())
        latent[0] -= shift
        base, *others = np.clip(np.rint(latent), 1, 5)
        rated = rng.random(shape[1:]) >= missing * np.linspace(0, 2, readers)[:, None, None]
        if missing == 1:  # all are complete but the last, who has rated one subject
            rated = (who < readers - 1) | (whose == 0)
        p_values = [crossed_mean((grades - base)[rated], who[rated], whose[rated]).p for grades in others]
        rejected += min(holm(np.nan_to_num(p_values, nan=1))) <= 0.05
    return rejected / families


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    [
        (3, 6, 1, 0, 0, 0),
        (3, 30, 1, 0.5, 0.2, 0),
        (3, 10, 4, 0.3, 0.3, 0),
        (8, 6, 3, 0, 0.6, 0),
        (5, 12, 2, 0.4, 0.4, 0.4),
        (12, 30, 1, 0.4, 0.4, 0),
        (3, 20, 1, 0.5, 0, 1),
        (20, 6, 4, 0, 0.8, 0),
    ],
)
def test_with_no_true_difference_at_most_6_percent_of_families_reject(design):
    print(f"\n{design}: {(share := rejected_families(*design, families=1000)):.1%}")
    assert share <= 0.06


def test_a_true_difference_of_one_grade_is_found():
    assert rejected_families(5, 15, 1, 0.2, 0.2, 0, families=50, shift=1) > 0.8
