"""The bootstrap over whole images. Every method and dose gets the same draws, so that differences are paired."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ldct_bench.core.scan import Image

DRAWS = 500


def draws(count: int, stream: int, *, halves: bool = False) -> NDArray[np.intp]:
    """Return (1 + DRAWS, count) numbers of images: first all in order, then the resamples.

    Args:
        stream: Tells independent sets of images apart.
        halves: Each half is drawn from itself, so that no image is both fitted on and scored.
    """
    rng, parts = np.random.default_rng([stream, count]), np.array_split(np.arange(count), 1 + halves)
    return np.vstack([np.arange(count), np.hstack([rng.choice(part, (DRAWS, len(part))) for part in parts])])


def shares(count: int, stream: int) -> Image:
    """Return `draws`, as how much each image counts in a mean."""
    return np.array([np.bincount(chosen, minlength=count) / count for chosen in draws(count, stream)])


class Estimate(NamedTuple):
    """A value with its 95% percentile interval."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def of(cls, resampled: ArrayLike) -> "Estimate":
        """Estimate from a value per row of `draws`.

        ±∞ stands for beyond what was measured, and leaves that bound open.
        """
        value, *others = np.asarray(resampled, dtype=float)
        bounds = np.quantile(others, [0.025, 0.975], method="nearest") if np.isfinite(value) else [np.nan] * 2
        return cls(*(float(figure) if np.isfinite(figure) else np.nan for figure in (value, *bounds)))
