"""Model observers for a known signal at a known place. Crops are (images, sites, rows, columns)."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import fft, interpolate, special, stats

from ldct_bench.core.scan import Image

Chosen: TypeAlias = NDArray[np.intp]
Observer: TypeAlias = Callable[[Chosen, Chosen], Image]
"""Gives d′ and AUC, on these of the images with and without the signal."""

CHANNELS = 5
BLUR_GAIN = 0.02
"""Five channels are no ideal observer: a mild blur can raise their d′ by up to this share."""
LEAST_CROPS = 200
"""Per class. From 20, a true d′ of 1 is estimated as 0.67 ± 0.55."""
NOISE_FLOOR = 0.005
"""The least variance in any mix of channels, as a share of the most, for a d′ from a TTF.

Where smoothing has left next to no noise, the TTF's own error would pass for signal, and a blur could gain 50%.
"""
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


def channel_basis(side_px: int, diameter_px: float) -> Image:
    """Return orthonormal images that span the Hotelling observer's channels for a disc, as (pixels, channels)."""
    # Crops keep their mean. Taking it from so tight a crop adds a sharp-edged box to every channel, and a blur that
    # softens the box then gains up to 11% in d′. On coarse pixels the channels span fewer than five directions.
    basis, sizes, _ = np.linalg.svd(laguerre_gauss(side_px, 2 / 3 * diameter_px), full_matrices=False)
    return np.asarray(basis[:, sizes > 1e-6 * sizes[0]])


def hotelling(present: Image, absent: Image, mean_signal: Image | None, diameter_px: float) -> Observer:
    """Return the channelised Hotelling observer, whose covariance is of one half of the images. It scores the other.

    `mean_signal` must come from other images. Without one, it is the difference of the two classes' means in the first
    half, whose noise makes a d′ of 0.3 read a tenth too low. The first half of the images chosen must share none with
    the second.
    """
    basis = channel_basis(present.shape[-1], diameter_px)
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
            signal = (
                with_signal.mean(axis=0) - without.mean(axis=0) if mean_signal is None else mean_signal.ravel() @ basis
            )
            template = np.linalg.pinv(covariance, hermitian=True) @ signal
            results.append(separation(halves[0][test] @ template, halves[1][test] @ template))
        return np.asarray(np.mean(results, axis=0))

    return observe


def eye_filter(side_px: int) -> Image:
    """Return E(ρ) = ρ^1.3·exp(−0.04ρ²), with ρ in cycles per degree when each pixel is one of the display's."""
    per_degree = 1 / np.degrees(np.arctan(DISPLAY_PIXEL_MM / VIEWING_DISTANCE_MM))
    rho = per_degree * np.hypot(*np.meshgrid(*[fft.fftfreq(side_px)] * 2))
    return np.asarray(rho**1.3 * np.exp(-0.04 * rho**2))


def npwe_template(mean_signal: Image) -> Image:
    return np.asarray(fft.ifft2(fft.fft2(mean_signal) * eye_filter(len(mean_signal)) ** 2).real)


def npwe(present: Image, absent: Image, mean_signal: Image) -> Observer:
    """Return the non-prewhitening observer with an eye filter. `mean_signal` must come from other images."""
    template = npwe_template(mean_signal)
    with_signal, without = (np.tensordot(crops, template) for crops in (present, absent))
    return lambda chosen_present, chosen_absent: separation(with_signal[chosen_present], without[chosen_absent])


def disc_signals(side_px: int, pixel_mm: float, diameter_mm: float, frequencies: Image) -> Image:
    """Return what each sample of a TTF adds to the image of a centred disc of 1 HU, as (frequencies, side, side).

    Their sum, weighted by the TTF, is the disc as a linear scanner shows it. `side_px` is odd.
    """
    per_mm = np.hypot(*np.meshgrid(*[fft.fftfreq(side_px, pixel_mm)] * 2))
    phase = np.pi * diameter_mm * per_mm
    spectrum = np.pi * (diameter_mm / 2 / pixel_mm) ** 2 * (special.j0(phase) + special.jv(2, phase))  # 2·J₁(x)/x
    hats = interpolate.make_interp_spline(frequencies, np.eye(len(frequencies)), k=1, axis=1)(per_mm)
    return np.asarray(fft.fftshift(fft.ifft2(hats * spectrum).real, axes=(1, 2)))


def linear_dprime(signals: Image, covariances: Image) -> Image:
    """Return √(vᵀK⁻¹v) for each mean signal v and noise covariance K in the channels. Without noise it is NaN."""
    usable = np.isfinite(covariances).all(axis=(1, 2)) & covariances.any(axis=(1, 2))
    variances, directions = np.linalg.eigh(covariances[usable])
    variances = np.maximum(variances, NOISE_FLOOR * np.abs(variances).max(axis=1, keepdims=True))
    dprimes = np.full(len(signals), np.nan)
    dprimes[usable] = np.sqrt((np.einsum("di,dij->dj", signals[usable], directions) ** 2 / variances).sum(axis=1))
    return dprimes
