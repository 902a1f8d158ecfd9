"""Values that a fit finds per dose, such as a noise level. A table has one row per dose."""

from collections.abc import Sequence

import numpy as np

from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import BODY_HU, Image, Pair
from ldct_bench.metrics.noise import uniform_noise_hu

SAMPLE_SLICES = 16
"""How many evenly spaced slices stand for a series, when its noise is measured."""
DOSE_COLUMN, NOISE_COLUMN = 0, 1
"""The first two columns of a table of `dose_table_row`s."""


def added_noise_hu(pairs: Sequence[Pair]) -> float:
    """Measure the standard deviation of low dose minus reference, inside the body where there is one.

    Example:
        >>> pairs = [ldct_bench.Pair(ldct_bench.Scan(low_hu, dose=0.25), ldct_bench.Scan(reference_hu))]
        >>> round(ldct_bench.added_noise_hu(pairs))
        20
    """
    difference = np.concatenate([(pair.low.hu - pair.reference.hu).ravel() for pair in pairs])
    body = np.concatenate([pair.reference.hu.ravel() > BODY_HU for pair in pairs])
    return float((difference[body] if body.any() else difference).std(dtype=np.float64))


def dose_table_row(pairs: Sequence[Pair], value: float) -> list[float]:
    """Make one row of a dose table: the pairs' dose, the noise seen in their uniform regions, and `value`.

    Example:
        >>> pairs = [ldct_bench.Pair(ldct_bench.Scan(low_hu, dose=0.25), ldct_bench.Scan(reference_hu))]
        >>> dose, noise_hu, value = ldct_bench.dose_table_row(pairs, 1.5)
    """
    seen = [noise for pair in pairs if (noise := uniform_noise_hu(pair.low.hu)) is not None]
    return [pairs[0].low.dose or np.nan, float(np.median(seen)) if seen else np.nan, value]


def series_noise_hu(hu: Image) -> float | None:
    """Return the noise in a series' uniform tissue. The whole series and its sample give the same."""
    return uniform_noise_hu(hu[evenly_spaced(range(len(hu)), SAMPLE_SLICES)])


def likely_dose(table: Image | None, hu: Image) -> float | None:
    """Return the dose in a table of `dose_table_row`s whose noise is most like that in `hu`, if that can be told."""
    if table is None or len(table) == 1 or np.isnan(table[:, NOISE_COLUMN]).all():
        return None
    if not (noise_hu := series_noise_hu(hu)):
        return None
    return float(table[np.nanargmin(np.abs(np.log(table[:, NOISE_COLUMN] / noise_hu))), DOSE_COLUMN])


def value_at_dose(table: Image, dose: float | None, hu: Image) -> float:
    """Look a noise-like value up in a table of `dose_table_row`s.

    An unseen dose takes the nearest row's value times √(that dose / this dose), as quantum noise scales.
    An unknown dose is the `likely_dose`, or the median one.

    Example:
        >>> ldct_bench.value_at_dose(np.array([[0.25, 20.0, 8.0]]), 1.0, low_hu)
        4.0
    """
    return value_at_known_dose(table, dose or likely_dose(table, hu))


def value_at_known_dose(table: Image, dose: float | None) -> float:
    """Do as `value_at_dose` does, once the dose is settled. With none, return the median."""
    doses, _, values = table.T
    if dose and np.isfinite(dose) and not np.isnan(doses).all():
        nearest = np.nanargmin(np.abs(np.log(doses / dose)))
        return float(values[nearest] * np.sqrt(doses[nearest] / dose))
    return float(np.median(values))
