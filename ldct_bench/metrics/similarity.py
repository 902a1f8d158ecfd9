"""SSIM (Wang et al. 2004), GMSD (Xue et al. 2014) and FSIM (Zhang et al. 2011), on float64 images in 0..255."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np
from scipy import fft

from ldct_bench.core.scan import Image
from ldct_bench.metrics.filters import (
    Plane,
    beside,
    correlate_separable,
    gaussian_mean,
    is_flat,
    library,
    on_host,
    transforms,
    zero_padded,
)
from ldct_bench.metrics.pooling import MapScorer

Scorer: TypeAlias = Callable[[Plane], float]
_DIFFERENCE = (1.0, 0.0, -1.0)


def _similarity(a: Plane, b: Plane, constant: float) -> Plane:
    return (2 * a * b + constant) / (a**2 + b**2 + constant)


def _downsample(image: Plane, factor: int) -> Plane:
    """Return means of factor × factor blocks, with zeros outside, placed as MATLAB's 'same' convolution does."""
    rows, columns = (-(-side // factor) for side in image.shape)
    padded = zero_padded(image, (factor - 1) // 2, factor)[: rows * factor, : columns * factor]
    return sum(padded[down::factor, across::factor] for down, across in np.ndindex(factor, factor)) / factor**2


def _gradient_magnitude(image: Plane, smoothing: tuple[float, float, float]) -> Plane:
    padded, mean = zero_padded(image, 1, 1), tuple(weight / sum(smoothing) for weight in smoothing)
    across, down = correlate_separable(padded, mean, _DIFFERENCE), correlate_separable(padded, _DIFFERENCE, mean)
    return (across**2 + down**2) ** 0.5


def ssim(x: Plane) -> MapScorer:
    """Return SSIM's scorer, with the 11×11 Gaussian window and no downsampling."""
    mean = partial(gaussian_mean, 11, 1.5)
    mean_x, square_x = mean(x), mean(x * x)

    def maps(y: Plane) -> list[Plane]:
        mean_y, luminance_c, structure_c = mean(y), (0.01 * 255) ** 2, (0.03 * 255) ** 2
        variances = square_x + mean(y * y) - mean_x**2 - mean_y**2
        structure = (2 * (mean(x * y) - mean_x * mean_y) + structure_c) / (variances + structure_c)
        return [_similarity(mean_x, mean_y, luminance_c) * structure]

    return MapScorer(maps, lambda local: float(local.mean()), margin_px=5)


def gmsd(x: Plane) -> MapScorer:
    def prewitt(image: Plane) -> Plane:
        return _gradient_magnitude(_downsample(image, 2), (1, 1, 1))

    gradient_x = prewitt(x)
    return MapScorer(
        lambda y: [on_host(_similarity(gradient_x, prewitt(y), 170))], lambda local: float(local.std(ddof=1)), step_px=2
    )


@lru_cache(maxsize=8)
def _log_gabor_bank(rows: int, columns: int) -> tuple[Image, Image]:
    """Return filters (orientation, scale, rows, columns), and per orientation τ² over the median finest energy."""
    v, u = (fft.fftfreq(side) * side / (side - side % 2) for side in (rows, columns))
    radius, angle = np.hypot(u, v[:, None]), np.arctan2(-v[:, None], u)
    radius[0, 0] = 1
    wavelengths = np.array([6, 12, 24, 48])[:, None, None]
    radial = np.exp(-(np.log(radius * wavelengths) ** 2) / (2 * np.log(0.55) ** 2))
    radial /= 1 + (radius / 0.45) ** 30
    radial[:, 0, 0] = 0
    turn = np.angle(np.exp(1j * (angle - np.arange(4)[:, None, None] * np.pi / 4)))
    filters = np.exp(-(turn**2) / (2 * (np.pi / 4.8) ** 2))[:, None] * radial
    impulse_energy = (fft.ifft2(filters.sum(axis=1)).real ** 2).sum(axis=(1, 2))
    return filters, rows * columns * impulse_energy / (np.log(2) * (filters[:, 0] ** 2).sum(axis=(1, 2)))


def _phase_congruency(image: Plane) -> Plane:
    xp, (bank, noise_gains) = library(image), _log_gabor_bank(*image.shape)
    spectrum, energy, amplitude = transforms(image).fft2(image), xp.zeros_like(image), xp.zeros_like(image)
    for filters, noise_gain in zip(beside(bank, image), noise_gains, strict=True):
        responses = transforms(image).ifft2(spectrum * filters)
        total, magnitudes = responses.sum(axis=0), abs(responses)
        aligned = responses * (total.conj() / (abs(total) + 1e-4))
        tau = math.sqrt(float(xp.quantile(magnitudes[0] ** 2, 0.5)) * noise_gain)
        threshold = tau * (math.sqrt(math.pi / 2) + 2 * math.sqrt(2 - math.pi / 2)) / 1.7
        energy += ((aligned.real - abs(aligned.imag)).sum(axis=0) - threshold).clip(min=0)
        amplitude += magnitudes.sum(axis=0)
    return energy / xp.where(amplitude > 0, amplitude, 1)


def fsim(x: Plane) -> MapScorer:
    """Return FSIM's scorer. It is undefined if either image is constant, as air is after windowing."""
    factor = max(1, math.floor(min(x.shape) / 256 + 0.5))

    def features(image: Plane) -> tuple[Plane, Plane]:
        small = _downsample(image, factor)
        return _phase_congruency(small), _gradient_magnitude(small, (3, 10, 3))

    phase_x, gradient_x = features(x)

    def maps(y: Plane) -> list[Plane]:
        if is_flat(x) or is_flat(y):
            return [library(x).zeros_like(phase_x)] * 2
        phase_y, gradient_y = features(y)
        weight = library(x).maximum(phase_x, phase_y)
        local = _similarity(phase_x, phase_y, 0.85) * _similarity(gradient_x, gradient_y, 160)
        return [local, weight]

    def weighted_mean(local: Plane, weight: Plane) -> float:
        return float((local * weight).sum() / weight.sum()) if weight.any() else math.nan

    return MapScorer(maps, weighted_mean, step_px=factor)
