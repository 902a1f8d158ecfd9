"""How far readers agree."""

import math

import numpy as np
from numpy.typing import ArrayLike


def weighted_kappa(first: ArrayLike, second: ArrayLike) -> float:
    """Return Cohen's κ with quadratic weights on the rating scale.

    NaN if both readers always give one and the same rating.
    """
    a, b = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    by_chance = ((a[:, None] - b) ** 2).mean() if len(a) else 0
    return float(1 - ((a - b) ** 2).mean() / by_chance) if by_chance else math.nan


def ordinal_alpha(ratings: ArrayLike) -> float:
    """Return Krippendorff's α of (readers, images), with NaN where a reader gave none. NaN if all ratings are equal."""
    rated = np.asarray(ratings, dtype=float)
    rated = rated[:, np.isfinite(rated).sum(axis=0) > 1]
    grades, totals = np.unique(rated[np.isfinite(rated)], return_counts=True)
    if len(grades) < 2:
        return math.nan
    counts = (rated[..., None] == grades).sum(axis=0)  # (images, grades)
    ranks = totals.cumsum() - totals / 2
    distances = (ranks[:, None] - ranks) ** 2
    observed = (np.einsum("ia,ab,ib->i", counts, distances, counts) / (counts.sum(axis=1) - 1)).sum()
    return float(1 - observed * (totals.sum() - 1) / (totals @ distances @ totals))
