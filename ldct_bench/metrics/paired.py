"""Paired comparisons of methods. The subject is the unit: slices of one patient are not independent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from ldct_bench.core.scan import Image

ALPHA = 0.05
EXACT_UP_TO = 40
_RANDOM_FLIPS = 199_999


def _signed_sums(values: Image) -> Image:
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums + value, sums - value])
    return sums


def sign_flip_p(differences: ArrayLike) -> float:
    """The two-sided p of the mean difference among all 2ⁿ assignments of signs.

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
    """Holm's step-down adjustment, in the order given.

    NaN is a comparison that cannot be tested. It stays NaN, and still counts towards the correction.
    """
    counted = np.nan_to_num(p_values, nan=1.0)
    order = np.argsort(counted)
    stepped = np.maximum.accumulate(counted[order] * np.arange(len(order), 0, -1))
    adjusted = np.minimum(1.0, stepped[np.argsort(order)])
    return [float(p) for p in np.where(np.isnan(p_values), np.nan, adjusted)]


def subjects_needed(comparisons: int) -> int:
    """The fewest with which a family can reject at all: the smallest p is 2/2ⁿ."""
    return math.ceil(math.log2(2 * max(1, comparisons) / ALPHA))


@dataclass(frozen=True)
class Comparison:
    """A method minus the baseline. With too few subjects, the interval and the p-values are NaN."""

    method: str
    subjects: int
    difference: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    p_holm: float = math.nan


def compare(scores: pd.DataFrame, baseline: str) -> list[Comparison]:
    """One family: every method against `baseline`, for one metric, dose, region and protocol.

    Seeds are averaged per slice, and paired differences per subject. The interval is Student's, at 95% and
    uncorrected.

    Args:
        scores: Columns `key` (the method), `subject`, `series`, `slice` and `value`.
    """
    finite = scores[np.isfinite(scores["value"])]
    by_slice = finite.pivot_table(index=["subject", "series", "slice"], columns="key", values="value", sort=False)
    if baseline not in by_slice:
        return []
    by_subject = by_slice.drop(columns=baseline).sub(by_slice[baseline], axis=0).groupby("subject").mean()
    samples = {str(key): column.dropna().to_numpy() for key, column in by_subject.items() if column.count()}
    needed = subjects_needed(len(samples))
    p_values = {key: sign_flip_p(d) if len(d) >= needed else math.nan for key, d in samples.items()}
    adjusted = dict(zip(p_values, holm(list(p_values.values())), strict=True))
    found = []
    for key, d in samples.items():
        mean = float(d.mean())
        if len(d) >= needed:
            half = float(special.stdtrit(len(d) - 1, 1 - ALPHA / 2) * np.std(d, ddof=1) / math.sqrt(len(d)))
            found.append(Comparison(key, len(d), mean, mean - half, mean + half, p_values[key], adjusted[key]))
        else:
            found.append(Comparison(key, len(d), mean))
    return found
