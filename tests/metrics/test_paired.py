import itertools
import math
import os

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ldct_bench.metrics.paired import compare, holm, sign_flip_p, subjects_needed


def table(values):
    """(subjects, methods), with the methods named from "0", the baseline."""
    return pd.DataFrame(values).rename(columns=str)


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


def test_the_interval_is_students():
    (test,) = compare(table(np.column_stack([np.zeros(6), np.arange(1, 7)])), "0")
    interval = stats.ttest_1samp(np.arange(1, 7), 0).confidence_interval()
    assert (test.subjects, test.difference, test.low, test.high, test.p) == pytest.approx((6, 3.5, *interval, 2 / 64))


def test_too_few_subjects_get_a_description_and_no_test():
    (test,) = compare(table(np.column_stack([np.zeros(5), np.ones(5)])), "0")
    assert test.difference == 1
    assert all(map(math.isnan, (test.low, test.high, test.p, test.p_holm)))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_leaders_pair_joins_the_family_with_the_leaders_largest_p(sign):
    erratic = np.tile([9.0, -5.0], 5)
    scores = table(sign * np.column_stack([np.zeros(10), np.full(10, 4.0), np.full(10, 3.0), erratic]))
    *others, lead = compare(scores, "0", higher_is_better=sign > 0)
    assert (len(others), lead.method, lead.against, lead.difference) == (3, "1", "2", sign)
    assert lead.p == sign_flip_p(4 - erratic) > 0.05
    assert others[0].p_holm == 4 * 2 / 1024
    assert [test.against for test in compare(scores, "2", higher_is_better=sign > 0)] == ["2"] * 3


def _null_scores(design, rng):
    """Ten subjects' means of 3 to 400 slices that correlate at 0.3, and the true means of up to twelve methods."""
    slices = np.exp(rng.uniform(np.log(3), np.log(400), (10, 1))).round()
    scores, true = np.sqrt(0.3 + 0.7 / slices) * rng.normal(size=(10, 12)), np.zeros(12)
    if design == "three equal methods":
        return table(scores[:, :3]), true
    if design != "all equal":
        true[0] = -20
    if design == "two equal leaders":
        true[1:3] = 20
        true[3:] = np.arange(9)
    if design == "unequal spreads":
        scores *= np.geomspace(0.05, 2, 12)
    if design == "near copies":  # as in a sweep over a strength
        scores[:, 7:] = 0.9 * scores[:, 2:7]
    return table(scores + true + rng.normal(30, 3, (10, 1))), true


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    ["all equal", "three equal methods", "worse baseline", "two equal leaders", "unequal spreads", "near copies"],
)
def test_false_positives_of_the_family_with_its_chosen_pair(design):
    """FAMILIES=10000 gives the manual's figures. A worse baseline leaves the chosen pair all of Holm's 5%."""
    rng, families, wrong, wrong_by_own_p = np.random.default_rng(0), int(os.environ.get("FAMILIES", "600")), 0, 0
    for _ in range(families):
        scores, true = _null_scores(design, rng)
        family = compare(scores, "0")
        is_null = np.array([true[int(test.method)] == true[int(test.against)] for test in family])
        own_p = [*(test.p for test in family[:-1]), sign_flip_p(scores[family[-1].method] - scores[family[-1].against])]
        wrong += any(is_null & [test.is_significant for test in family])
        wrong_by_own_p += any(is_null & (np.array(holm(own_p)) <= 0.05))
    print(f"\n{design}: {wrong / families:.2%}; with the chosen pair's own p, {wrong_by_own_p / families:.2%}")
    assert wrong <= stats.binom.ppf(0.99, families, 0.05)
    if design == "two equal leaders":  # so the level is not held by rejecting nothing
        assert wrong >= stats.binom.ppf(0.01, families, 0.05)
