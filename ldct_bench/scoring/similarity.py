"""GMSD (Xue et al. 2014) and FSIM (Zhang et al. 2011), on float64 images in 0..255."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from scipy import fft, ndimage

from ldct_bench.contract.scan import Image

Scorer: TypeAlias = Callable[[Image], float]


def _similarity(a: Image, b: Image, constant: float) -> Image:
    return (2 * a * b + constant) / (a**2 + b**2 + constant)


def _downsample(image: Image, factor: int) -> Image:
    """Means of factor × factor blocks, with zeros outside, placed as MATLAB's 'same' convolution does."""
    rows, columns = (-(-side // factor) for side in image.shape)
    padded = np.pad(image, ((factor - 1) // 2, factor))[: rows * factor, : columns * factor]
    means: Image = padded.reshape(rows, factor, columns, factor).mean(axis=(1, 3))
    return means


def _gradient_magnitude(image: Image, smoothing: tuple[float, float, float]) -> Image:
    kernel = np.outer(smoothing, (1, 0, -1)) / sum(smoothing)
    magnitude: Image = np.hypot(*(ndimage.correlate(image, k, mode="constant") for k in (kernel, kernel.T)))
    return magnitude


def gmsd(x: Image) -> Scorer:
    def prewitt(image: Image) -> Image:
        return _gradient_magnitude(_downsample(image, 2), (1, 1, 1))

    gradient_x = prewitt(x)
    return lambda y: float(_similarity(gradient_x, prewitt(y), 170).std(ddof=1))


@lru_cache(maxsize=8)
def _log_gabor_bank(rows: int, columns: int) -> tuple[Image, Image]:
    """Filters (orientation, scale, rows, columns), and per orientation τ² over the median finest energy."""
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


def _phase_congruency(image: Image) -> Image:
    spectrum = fft.fft2(image)
    energy, amplitude = np.zeros(image.shape), np.zeros(image.shape)
    for filters, noise_gain in zip(*_log_gabor_bank(*image.shape), strict=True):
        responses = fft.ifft2(spectrum * filters)
        total, magnitudes = responses.sum(axis=0), np.abs(responses)
        aligned = responses * (total.conj() / (np.abs(total) + 1e-4))
        tau = math.sqrt(np.median(magnitudes[0] ** 2) * noise_gain)
        threshold = tau * (math.sqrt(math.pi / 2) + 2 * math.sqrt(2 - math.pi / 2)) / 1.7
        energy += np.maximum((aligned.real - np.abs(aligned.imag)).sum(axis=0) - threshold, 0)
        amplitude += magnitudes.sum(axis=0)
    return np.divide(energy, amplitude, out=np.zeros(image.shape), where=amplitude > 0)


def fsim(x: Image) -> Scorer:
    """Undefined if either image is constant, as air is after windowing."""
    factor = max(1, math.floor(min(x.shape) / 256 + 0.5))

    def features(image: Image) -> tuple[Image, Image]:
        small = _downsample(image, factor)
        return _phase_congruency(small), _gradient_magnitude(small, (3, 10, 3))

    phase_x, gradient_x = features(x)

    def measure(y: Image) -> float:
        if np.ptp(x) == 0 or np.ptp(y) == 0:
            return math.nan
        phase_y, gradient_y = features(y)
        weight = np.maximum(phase_x, phase_y)
        local = _similarity(phase_x, phase_y, 0.85) * _similarity(gradient_x, gradient_y, 160)
        return float((local * weight).sum() / weight.sum()) if weight.any() else math.nan

    return measure
