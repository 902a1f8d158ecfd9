"""The rows of physics.csv, which simulated and scanned phantoms share.

Every array here has a row per draw of the bootstrap: first the value itself, and then its resamples.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ldct_bench.core.scan import Image
from ldct_bench.imaging.fanbeam import Grid
from ldct_bench.imaging.nps import Spectrum, ring_means
from ldct_bench.imaging.phantoms import ALL_INSERTS, Disc
from ldct_bench.imaging.ttf import cutoff_frequency
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.physics import Measurement

NOISE_MEASURES = ("noise_sd", "nps_peak_frequency", "nps_mean_frequency")


def add(measurement: Measurement, measure: str, condition: str, resampled: Image | Sequence[float]) -> None:
    measurement.rows.append((measure, condition, *Estimate.of(resampled)))


def core_of(disc: Disc, grid: Grid) -> NDArray[np.bool_]:
    """Mark the middle of an insert, which its blurred edge does not reach."""
    return disc.radii_mm(grid) < max(disc.diameter_mm / 4, grid.spacing_mm[0])


def add_noise(measurement: Measurement, spectra: Image, pixel_mm: float, example_hu: Image) -> None:
    """Add the noise's size, grain and radial spectrum, from its 2-D spectra."""
    summaries = np.transpose([Spectrum(spectrum, pixel_mm).summary() for spectrum in spectra])
    for measure, resampled in zip(NOISE_MEASURES, summaries, strict=True):
        add(measurement, measure, "phantom", resampled)
    for frequency, resampled in zip(Spectrum(spectra[0], pixel_mm).frequencies, ring_means(spectra).T, strict=True):
        add(measurement, "nps", f"{frequency:.4f} cycles/mm", resampled)
    measurement.arrays |= {"nps": spectra[0], "example": example_hu}


def add_contrast(
    measurement: Measurement, insert: str, contrasts_hu: Image, variances: Image, averaged_sd_hu: float
) -> float:
    """Add an insert's CNR in single images and in their average. Return the latter, which says if its TTF holds."""
    with np.errstate(divide="ignore", invalid="ignore"):
        add(measurement, "cnr", insert, contrasts_hu / np.sqrt(variances))
        averaged_cnr = float(contrasts_hu[0] / averaged_sd_hu)
    measurement.rows.append(("ttf_cnr", insert, *Estimate(averaged_cnr)))
    return averaged_cnr


def add_transfer(measurement: Measurement, insert: str, frequencies: Image, transfers: Image) -> None:
    """Add an insert's TTF, with its f50 and f10."""
    for level in (0.5, 0.1):
        cutoffs = [np.nan_to_num(cutoff_frequency(level, frequencies, transfer), nan=np.inf) for transfer in transfers]
        add(measurement, f"ttf_f{100 * level:.0f}", insert, cutoffs)
    for frequency, resampled in zip(frequencies[2::2], transfers.T[2::2], strict=True):
        add(measurement, "ttf", f"{insert} at {frequency:.4f} cycles/mm", resampled)


def add_observer(
    measurement: Measurement, observer: str, tasks: Sequence[str], dprimes: Image, aucs: Image | None = None
) -> None:
    """Add an observer's d′ and AUC for each task, and their means. Both are (tasks, draws)."""
    scores = {
        f"{observer}_{score}": np.vstack([by_task, by_task.mean(axis=0)])
        for score, by_task in (("dprime", dprimes), ("auc", aucs))
        if by_task is not None
    }
    for place, task in enumerate([*tasks, ALL_INSERTS]):
        for measure, by_task in scores.items():
            add(measurement, measure, task, by_task[place])
    measurement.arrays[f"{observer}_dprime"] = scores[f"{observer}_dprime"]
