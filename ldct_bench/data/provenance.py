"""What an image was made from, as its noise tells: a low dose, or the reference itself."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ldct_bench.core.scan import BODY_HU, Image

_LEAST_PIXELS = 32
_ROUNDING_HU = 1.0
_CLEAR_LEAD = 4.0
"""In standard errors of white noise. CT's is correlated, so this is about two of its own."""


def _grain(hu: Image) -> Image:
    grain: Image = hu - ndimage.gaussian_filter(hu, 2)
    return grain


def copies_reference(output: Image, reference: Image, low: Image) -> bool:
    """Tell whether `output` is the reference, perhaps rounded, offset, clipped or saved in fewer bits.

    A denoiser cannot take out four fifths of the input's error and also keep the reference's own noise. Against a
    reference with no noise it might, so there only rounding is allowed for. Air is not looked at: anyone gets it right.
    """
    compared = (reference > BODY_HU) & (reference >= output.min()) & (reference <= output.max())
    if compared.sum() < _LEAST_PIXELS or not np.ptp(output):
        return False
    error_hu, input_error_hu = ((hu - reference)[compared] for hu in (output, low))
    if np.ptp(error_hu) <= 1.01 * _ROUNDING_HU:
        return bool(error_hu.std() < 0.5 * input_error_hu.std())
    steps_hu = np.abs(np.diff(reference, append=reference[:, -1:]))
    reference_noise_hu = np.median(steps_hu[compared])  # for white noise, about its SD
    return bool(error_hu.std() < min(0.2 * input_error_hu.std(), 0.5 * reference_noise_hu))


def noise_likeness(output: Image, reference: Image, lows: Sequence[Image]) -> list[float]:
    """Return how well the output's grain follows the noise of each low dose of a slice, in standard errors.

    What a denoiser leaves of its input's noise follows that input best, also where one dose's noise contains another's.
    Only the grain's sign is taken, so that edges weigh no more than uniform tissue.
    """
    signs = np.sign(_grain(output))
    noises = (_grain(low - reference) for low in lows)
    return [float((signs * noise).sum(dtype=np.float64) / (np.linalg.norm(noise) or 1)) for noise in noises]


def likeliest_dose(likeness_by_dose: dict[float | None, list[float]]) -> float | None:
    """Return the dose whose noise a series follows clearly best, given `noise_likeness` for its slices."""
    means = {dose: float(np.mean(slices)) for dose, slices in likeness_by_dose.items()}
    if len(means) < 2:
        return None
    best, second, *_ = sorted(means, key=lambda dose: -means[dose])
    lead = (means[best] - max(means[second], 0)) * np.sqrt(len(likeness_by_dose[best]))
    return best if lead > _CLEAR_LEAD else None
