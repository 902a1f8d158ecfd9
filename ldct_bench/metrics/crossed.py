"""The mean of ratings, where readers and subjects are both samples: a two-way analysis with random effects.

The variance is that of Obuchowski and Rockette: the part between readers plus the part between subjects, less their
interaction, which both contain. The parts are jackknifed, which equals the mean squares if every reader has rated
everything, and errs on the wide side if not.

With few readers or subjects, pooled degrees of freedom reject too often. Each part therefore gets the t quantile of its
own, as in Banerjee's interval, and the interaction comes off at the smaller of the two. The interval is thus never
narrower than Student's over the readers alone, or over the subjects alone.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ldct_bench.metrics.paired import ALPHA

LEAST_READERS, LEAST_SUBJECTS = 3, 6


@dataclass(frozen=True)
class CrossedMean:
    """A mean of ratings. With too few readers or subjects, the interval and p are NaN."""

    mean: float
    count: int
    readers: int
    subjects: int
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan


def _jackknife(sums: np.ndarray, counts: np.ndarray) -> float:
    without = (sums.sum() - sums) / (counts.sum() - counts)
    return float((len(sums) - 1) * without.var())


def _interaction(sums: np.ndarray, counts: np.ndarray) -> float:
    """Return the variance of the mean that is left once each reader and each subject has its own level."""
    readers, subjects = np.nonzero(counts)
    levels = np.hstack([np.eye(len(counts))[readers], np.eye(counts.shape[1])[subjects]])
    means = sums[readers, subjects] / counts[readers, subjects]
    fit, _, rank, _ = np.linalg.lstsq(levels, means)
    residuals = (means - levels @ fit) * counts[readers, subjects] / counts.sum()
    return float(residuals @ residuals * len(means) / (len(means) - rank)) if len(means) > rank else 0.0


def crossed_mean(values: ArrayLike, readers: ArrayLike, subjects: ArrayLike, null: float = 0.0) -> CrossedMean:
    """Return the mean of whole grades or of their differences, its 95% interval, and the two-sided p against `null`."""
    grades = np.asarray(values, dtype=float)
    rows, columns = (np.unique(names, return_inverse=True)[1] for names in (readers, subjects))
    sums, counts = np.zeros((2, rows.max() + 1, columns.max() + 1))
    np.add.at(sums, (rows, columns), grades)
    np.add.at(counts, (rows, columns), 1)
    mean = float(grades.mean())
    # A reader who has barely begun adds next to no degree of freedom, and likewise a subject.
    freedom = np.array([max(1, len(grades) ** 2 / (counts.sum(axis) ** 2).sum() - 1) for axis in (1, 0)])
    if len(counts) < LEAST_READERS or counts.shape[1] < LEAST_SUBJECTS:
        return CrossedMean(mean, len(grades), len(counts), counts.shape[1])
    of_readers, of_subjects = (_jackknife(sums.sum(axis), counts.sum(axis)) for axis in (1, 0))
    # Readers who agree throughout leave no variance but that of rounding to a grade.
    variances = np.array([max(of_readers, 1 / (12 * len(grades))), of_subjects])
    shared = min(_interaction(sums, counts), *variances)

    def half_width(alpha: float) -> float:
        squares = special.stdtrit(freedom, alpha / 2) ** 2
        return math.sqrt(squares @ variances - squares.min() * shared)

    away, smallest = abs(mean - null), 1e-12
    if half_width(smallest) <= away or away < 1e-9:
        p = smallest if away >= 1e-9 else 1.0
    else:
        from scipy import optimize  # slow to load, and few runs have readers

        p = math.exp(optimize.brentq(lambda log_p: half_width(math.exp(log_p)) - away, math.log(smallest), 0))
    return CrossedMean(
        mean, len(grades), len(counts), counts.shape[1], mean - half_width(ALPHA), mean + half_width(ALPHA), p
    )
