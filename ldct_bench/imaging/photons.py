"""Photon and electronic noise in projections."""

from collections.abc import Iterator, Sequence

import numpy as np

from ldct_bench.core.scan import Image
from ldct_bench.imaging.fanbeam import SOURCE_MM, FanBeam

ELECTRONIC_VARIANCE = 11.0
"""In squared counts (Zeng et al. 2015)."""


def bowtie(fan: FanBeam) -> Image:
    """Return each channel's share of the central ray's photons, behind a filter that thickens towards the edge."""
    offset_mm = SOURCE_MM * np.sin(fan.fan_angles)
    share: Image = 0.1 + 0.9 * np.exp(-((offset_mm / 140) ** 2))
    return share


def measure(
    line_integrals: Image,
    incident: Image | float,
    doses: Sequence[float],
    rng: np.random.Generator,
    electronic_variance: float = ELECTRONIC_VARIANCE,
) -> Iterator[Image]:
    """Yield noisy line integrals at each of the falling `doses`, each containing the noise of the one before.

    A lower dose keeps a random share of the photons that the higher one counted. That leaves it exactly
    Poisson, with the higher dose's measurement as its expectation. Electronic noise is carried down likewise.
    """
    counts = rng.poisson(doses[0] * incident * np.exp(-line_integrals))
    electronic = rng.normal(0, np.sqrt(electronic_variance), counts.shape)
    for previous, dose in zip([doses[0], *doses], doses, strict=False):
        if (kept := dose / previous) != 1:
            counts = rng.binomial(counts, kept)
            electronic = rng.normal(kept * electronic, np.sqrt((1 - kept**2) * electronic_variance))
        yield -np.log(np.maximum(counts + electronic, 1) / (dose * incident))


def missing_variance(counts: Image, dose: float) -> Image:
    """Return the variance that line integrals lack to go from `counts` photons to `dose` times as many."""
    variance: Image = (1 - dose) / (dose * counts) * (1 + (1 + dose) * ELECTRONIC_VARIANCE / (dose * counts))
    return variance
