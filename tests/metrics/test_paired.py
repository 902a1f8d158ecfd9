import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ldct_bench.metrics.paired import compare, holm, sign_flip_p, subjects_needed


def table(values):
    """(methods, subjects, slices) as rows; method 0 is the baseline."""
    key, subject, number = np.indices(values.shape).reshape(3, -1)
    return pd.DataFrame(
        {"key": key.astype(str), "subject": subject, "series": 0, "slice": number, "value": values.ravel()}
    )


@pytest.mark.parametrize("count", [1, 2, 7, 10])
def test_sign_flips_equal_enumeration_ties_included(count):
    for seed in range(5):
        values = np.random.default_rng(seed).integers(-3, 6, count) / 10
        sums = np.abs(np.array(list(itertools.product((1, -1), repeat=count))) @ values)
        assert sign_flip_p(values) == np.mean(sums >= abs(values.sum()) - 1e-9)


def test_many_subjects_agree_with_students_test():
    values = np.random.default_rng(0).normal(0.3, 1, 60)
    for some in (values[:36], values):
        assert sign_flip_p(some) == pytest.approx(stats.ttest_1samp(some, 0).pvalue, abs=0.01)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
    assert holm([0.04, np.nan, 0.01]) == pytest.approx([0.08, np.nan, 0.03], nan_ok=True)
    assert holm([]) == []
    assert [subjects_needed(m) for m in (1, 12, 13)] == [6, 9, 10]


def test_each_subject_weighs_the_same_however_many_slices_it_has():
    values = np.zeros((2, 6, 50))
    values[1] = np.arange(1, 7)[:, None]
    rows = table(values)
    (found,) = compare(rows[(rows.subject == 5) | (rows.slice == 0)], "0")
    interval = stats.ttest_1samp(np.arange(1, 7), 0).confidence_interval()
    assert (found.subjects, found.difference, found.low, found.high, found.p) == pytest.approx(
        (6, 3.5, *interval, 2 / 64)
    )


def test_too_few_subjects_get_a_description_and_no_test():
    (found,) = compare(table(np.stack([np.zeros((5, 200)), np.ones((5, 200))])), "0")
    assert found.difference == 1
    assert all(map(math.isnan, (found.low, found.high, found.p, found.p_holm)))


@pytest.mark.slow
def test_false_positives_with_ten_subjects_and_correlated_slices():
    rng, single, families = np.random.default_rng(0), [], []
    for _ in range(1500):
        values = 0.3**0.5 * rng.normal(size=(12, 10, 1)) + 0.7**0.5 * rng.normal(size=(12, 10, 8))
        found = compare(table(values + rng.normal(30, 3, (10, 8))), "0")
        single += [one.p <= 0.05 for one in found]
        families.append(any(one.p_holm <= 0.05 for one in found))
    print(f"uncorrected {np.mean(single):.2%}, families {np.mean(families):.2%}")
    assert 0.04 <= np.mean(single) <= 0.06
    assert np.mean(families) <= 0.06
