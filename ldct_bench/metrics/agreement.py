"""How far readers agree."""

import math

import numpy as np
from numpy.typing import ArrayLike


def weighted_kappa(first: ArrayLike, second: ArrayLike) -> float:
    """Cohen's κ with quadratic weights on the rating scale. NaN if both readers always give one and the same rating."""
    a, b = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    by_chance = ((a[:, None] - b) ** 2).mean() if len(a) else 0
    return float(1 - ((a - b) ** 2).mean() / by_chance) if by_chance else math.nan
