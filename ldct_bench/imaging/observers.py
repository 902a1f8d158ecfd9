"""Model observers for a known signal at a known place. Crops are (images, sites, rows, columns)."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special, stats

from ldct_bench.core.scan import Image

Chosen: TypeAlias = NDArray[np.intp]
Observer: TypeAlias = Callable[[Chosen, Chosen], Image]
"""Gives d′ and AUC, on these of the images with and without the signal."""

CHANNELS = 5
BLUR_GAIN = 0.02
"""Five channels are no ideal observer: a mild blur can raise their d′ by up to this share."""
LEAST_CROPS = 200
"""Per class. From 20, a true d′ of 1 is estimated as 0.67 ± 0.55."""
DISPLAY_PIXEL_MM, VIEWING_DISTANCE_MM = 0.42, 500.0


def separation(present: Image, absent: Image) -> Image:
    """Return d′ and the Mann-Whitney AUC of two classes' scores."""
    spread = np.sqrt((present.var(ddof=1) + absent.var(ddof=1)) / 2)
    ranks = stats.rankdata(np.concatenate([present, absent], axis=None))[: present.size]
    auc = (ranks.mean() - (present.size + 1) / 2) / absent.size
    gap = present.mean() - absent.mean()
    return np.array([gap / spread if spread else np.nan if gap else 0, auc])


def laguerre_gauss(side_px: int, width_px: float) -> Image:
    """Return Uⱼ(r) = (√2/a)·exp(−πr²/a²)·Lⱼ(2πr²/a²), as (pixels, channels)."""
    offsets = np.arange(side_px) - (side_px - 1) / 2
    squared = (2 * np.pi * (offsets[:, None] ** 2 + offsets**2) / width_px**2).reshape(-1, 1)
    channels: Image = np.sqrt(2) / width_px * np.exp(-squared / 2) * special.eval_laguerre(range(CHANNELS), squared)
    return channels


def hotelling(present: Image, absent: Image, mean_signal: Image, diameter_px: float) -> Observer:
    """Return the channelised Hotelling observer, whose covariance is of one half of the images. It scores the other.

    `mean_signal` must come from other images. The difference of the two classes' means would do too, but its noise
    makes a d′ of 0.3 read a tenth too low. The first half of the images chosen must share none with the second.
    """
    channels = laguerre_gauss(present.shape[-1], 2 / 3 * diameter_px)
    # Crops keep their mean. Taking it from so tight a crop adds a sharp-edged box to every channel, and a blur that
    # softens the box then gains up to 11% in d′. On coarse pixels the channels span fewer than five directions.
    basis, sizes, _ = np.linalg.svd(channels, full_matrices=False)
    basis = basis[:, sizes > 1e-6 * sizes[0]]
    outputs = [crops.reshape(*crops.shape[:2], -1) @ basis for crops in (present, absent)]

    def observe(*chosen: Chosen) -> Image:
        halves = [
            [np.concatenate(class_outputs[half]) for half in np.array_split(image_numbers, 2)]
            for class_outputs, image_numbers in zip(outputs, chosen, strict=True)
        ]
        results = []
        for fit, test in ((0, 1), (1, 0)):
            with_signal, without = halves[0][fit], halves[1][fit]
            covariance = np.atleast_2d(np.cov(with_signal.T) + np.cov(without.T)) / 2
            template = np.linalg.pinv(covariance, hermitian=True) @ (mean_signal.ravel() @ basis)
            results.append(separation(halves[0][test] @ template, halves[1][test] @ template))
        return np.asarray(np.mean(results, axis=0))

    return observe


def eye_filter(side_px: int) -> Image:
    """Return E(ρ) = ρ^1.3·exp(−0.04ρ²), with ρ in cycles per degree when each pixel is one of the display's."""
    per_degree = 1 / np.degrees(np.arctan(DISPLAY_PIXEL_MM / VIEWING_DISTANCE_MM))
    rho = per_degree * np.hypot(*np.meshgrid(*[fft.fftfreq(side_px)] * 2))
    return np.asarray(rho**1.3 * np.exp(-0.04 * rho**2))


def npwe(present: Image, absent: Image, mean_signal: Image) -> Observer:
    """Return the non-prewhitening observer with an eye filter. `mean_signal` must come from other images."""
    template = fft.ifft2(fft.fft2(mean_signal) * eye_filter(len(mean_signal)) ** 2).real
    with_signal, without = (np.tensordot(crops, template) for crops in (present, absent))
    return lambda chosen_present, chosen_absent: separation(with_signal[chosen_present], without[chosen_absent])
