"""Paired comparisons of methods. The subject is the unit: slices of one patient are not independent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from ldct_bench.core.names import counted
from ldct_bench.core.scan import Image
from ldct_bench.metrics.bootstrap import Estimate

ALPHA = 0.05
EXACT_UP_TO = 40
_RANDOM_FLIPS = 199_999
LEAST_SUBJECTS, LEAST_UNITS = 5, 3
"""From five subjects on, a mean's interval is over them. With fewer it is over slices, and speaks of those alone."""


def mean_with_interval(values: ArrayLike) -> Estimate:
    """Return the mean of subjects' or slices' values, with Student's 95% interval. They are too few for a bootstrap."""
    units, half = np.asarray(values, dtype=np.float64), math.nan
    if len(units) >= LEAST_UNITS:
        half = special.stdtrit(len(units) - 1, 1 - ALPHA / 2) * units.std(ddof=1) / math.sqrt(len(units))
    return Estimate(*(float(units.mean() + offset) for offset in (0, -half, half)))


def mean_over_subjects(per_slice: "pd.Series[float]") -> Estimate:
    """Return the mean of the subjects' means, with an interval as `LEAST_SUBJECTS` says.

    Args:
        per_slice: Finite values, with an index level `subject`.
    """
    by_subject = per_slice.groupby("subject")
    means = by_subject.mean()
    if len(means) >= LEAST_SUBJECTS:
        return mean_with_interval(means)
    # Each slice's deviation is weighted as it counts in the mean over subjects.
    weights = len(per_slice) / len(means) / by_subject.transform("size")
    return mean_with_interval(means.mean() + weights * (per_slice - means.mean()))


def interval_note(slices: int, subjects: int, noun: str = "intervals") -> str:
    """Say what the interval of `mean_over_subjects` is over, or why there is none, without a full stop."""
    if subjects >= LEAST_SUBJECTS:
        return f"95% {noun} over {subjects} subjects"
    if slices < LEAST_UNITS:
        return f"no interval, from only {counted(slices, 'slice')}"
    whom = "this subject" if subjects == 1 else f"these {subjects} subjects"
    return f"95% {noun} over {slices} slices, for {whom} alone"


def _signed_sums(values: Image) -> Image:
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums + value, sums - value])
    return sums


def sign_flip_p(differences: ArrayLike) -> float:
    """Return the two-sided p of the mean difference among all 2ⁿ assignments of signs.

    Exact up to 40 subjects, by matching the sums of two halves. Beyond that it takes 199,999 seeded draws.
    """
    values = np.asarray(differences, dtype=np.float64)
    observed = abs(values.sum()) - 1e-12 * np.abs(values).sum()
    if observed <= 0:
        return 1.0
    if len(values) > EXACT_UP_TO:
        rng, sums = np.random.default_rng(0), np.zeros(_RANDOM_FLIPS)
        for value in values:
            sums += value * rng.choice((-1, 1), _RANDOM_FLIPS)
        return float((1 + (np.abs(sums) >= observed).sum()) / (1 + _RANDOM_FLIPS))
    first, second = _signed_sums(values[::2]), np.sort(_signed_sums(values[1::2]))
    as_large = (len(second) - np.searchsorted(second, observed - first)).sum()
    return float(2 * as_large / 2 ** len(values))


def holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's step-down adjustment, in the order given.

    NaN is a comparison that cannot be tested. It stays NaN, and still counts towards the correction.
    """
    counted = np.nan_to_num(p_values, nan=1.0)
    order = np.argsort(counted)
    stepped = np.maximum.accumulate(counted[order] * np.arange(len(order), 0, -1))
    adjusted = np.minimum(1.0, stepped[np.argsort(order)])
    return [float(p) for p in np.where(np.isnan(p_values), np.nan, adjusted)]


def subjects_needed(comparisons: int) -> int:
    """Return the fewest subjects with which a family can reject at all: the smallest p is 2/2ⁿ."""
    return math.ceil(math.log2(2 * max(1, comparisons) / ALPHA))


@dataclass(frozen=True)
class Comparison:
    """`method` minus `against`. With too few subjects, the interval and the p-values are NaN."""

    method: str
    against: str
    subjects: int
    difference: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    p_holm: float = math.nan

    @property
    def is_significant(self) -> bool:
        return self.p_holm <= ALPHA

    def reversed(self) -> "Comparison":
        """Return `against` minus `method`."""
        return replace(
            self, method=self.against, against=self.method, difference=-self.difference, low=-self.high, high=-self.low
        )


def ranked(means: "pd.Series[float]", higher_is_better: bool) -> list[str]:
    """Order the methods that have a mean, from the best."""
    return list(means.dropna().sort_values(ascending=not higher_is_better, kind="stable").index)


def compare(
    by_subject: pd.DataFrame, baseline: str, higher_is_better: bool = True, *, ranks: bool = True
) -> list[Comparison]:
    """Test one family: every method against `baseline`, and the leader against the runner-up.

    Unless one of those two is the baseline, their pair comes last. The scores chose it among many, so its own p would
    be too small. It gets the largest p of the leader against any other method. The interval is Student's, at 95% and
    uncorrected.

    Args:
        by_subject: Means of the same slices: a row per subject and a column per method. One with no scores is left out.
        ranks: False for a score that has no leader. Its family is the tests against `baseline` alone.
    """
    order, subjects = ranked(by_subject.mean(), higher_is_better), len(by_subject)
    scores = {key: by_subject[key].to_numpy() for key in by_subject.columns if key in order}
    pairs = [(key, baseline) for key in scores if key != baseline and baseline in scores]
    if ranks and len(order) > 1 and baseline not in order[:2]:
        pairs.append((order[0], order[1]))
    differences = {(method, against): scores[method] - scores[against] for method, against in pairs}
    if subjects < subjects_needed(len(pairs)):
        return [Comparison(*pair, subjects, float(values.mean())) for pair, values in differences.items()]

    p_values = [
        max(sign_flip_p(scores[method] - scores[rival]) for rival in ([baseline] if against == baseline else order[1:]))
        for method, against in pairs
    ]
    return [
        Comparison(*pair, subjects, *mean_with_interval(values), p, p_holm)
        for (pair, values), p, p_holm in zip(differences.items(), p_values, holm(p_values), strict=True)
    ]
