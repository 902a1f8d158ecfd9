"""Visual information fidelity (Sheikh and Bovik 2006): wavelet VIF, and VIFs in the pixel domain.

Both take float64 images in 0..255 and are undefined for a constant reference.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ldct_bench.core.scan import Image
from ldct_bench.metrics.filters import (
    Plane,
    beside,
    correlate_mirrored,
    correlate_separable,
    gaussian_mean,
    is_flat,
    library,
    on_host,
    separable_terms,
)
from ldct_bench.metrics.similarity import Scorer

# The top-left quadrants of Simoncelli's sp5 steerable filters, in units of 1e-8 (pyrtools, MIT licence).
_FIRST_LOW_PASS = [[341614, -1551246, -3848215], [-1551246, 5586982, 15925570], [-3848215, 15925570, 40304148]]
_LOW_PASS = [
    [85404, -244917, -387812, -944432, -962054],
    [-244917, -523281, -661117, 410600, 1002988],
    [-387812, -661117, 1396746, 3277038, 3981393],
    [-944432, 410600, 3277038, 6426333, 8169618],
    [-962054, 1002988, 3981393, 8169618, 10096540],
]
_BAND = [
    [277643, -986904, -1021852, 0],
    [496194, -893064, -3075356, 0],
    [1026699, 1189859, -8226445, 0],
    [1455399, 2755155, -11732297, 0],
]


def _mirrored(quadrant: list[list[int]], right_sign: int = 1) -> Image:
    top = np.hstack([quadrant, right_sign * np.array(quadrant)[:, -2::-1]])
    taps: Image = np.vstack([top, top[-2::-1]]) * 1e-8
    return taps


_FIRST_LOW_PASS_TERMS = separable_terms(_mirrored(_FIRST_LOW_PASS))
_LOW_PASS_TERMS = separable_terms(2 * _mirrored(_LOW_PASS))
_BAND_TERMS = separable_terms(_mirrored(_BAND, right_sign=-1))


def _channel(
    x: Plane, local_mean: Callable[[Plane], Plane], epsilon: float, floor: float
) -> tuple[Plane, Callable[[Plane], tuple[Plane, Plane]]]:
    """Return x's local variance, and a function that fits y = gain·x + noise locally: (gain, noise variance)."""
    mean_x = local_mean(x)
    variance_x = (local_mean(x * x) - mean_x**2).clip(min=0)

    def fit(y: Plane) -> tuple[Plane, Plane]:
        mean_y = local_mean(y)
        variance_y = (local_mean(y * y) - mean_y**2).clip(min=0)
        covariance = local_mean(x * y) - mean_x * mean_y
        gain = covariance / (variance_x + epsilon)
        noise = (variance_y - gain * covariance).clip(min=floor)
        return library(x).where((gain < 0) | (variance_x < epsilon) | (variance_y < epsilon), 0, gain), noise

    return library(x).where(variance_x < epsilon, 0, variance_x), fit


def _gaussian_scales(image: Plane) -> Iterator[tuple[int, Plane]]:
    yield 17, image
    for side in (9, 5, 3):
        image = gaussian_mean(side, side / 5, image, step=2)
        yield side, image


def vifs(x: Plane) -> Scorer:
    scales = [_channel(level, partial(gaussian_mean, n, n / 5), 1e-10, 1e-10) for n, level in _gaussian_scales(x)]
    available = sum(library(x).log1p(variance / 2).sum() for variance, _ in scales)

    def measure(y: Plane) -> float:
        if is_flat(x) or not available:
            return math.nan
        kept = 0.0
        for (variance, fit), (_, level) in zip(scales, _gaussian_scales(y), strict=True):
            gain, noise = fit(level)
            kept += library(x).log1p(gain**2 * variance / (noise + 2)).sum()
        return float(kept / available)

    return measure


def _subbands(image: Plane) -> Iterator[tuple[int, int, Plane]]:
    """Yield eight subbands trimmed to whole 3×3 blocks, each with its window's side and its border in blocks."""
    level = correlate_mirrored(image, _FIRST_LOW_PASS_TERMS)
    for scale, (side, border) in enumerate(((17, 3), (9, 2), (5, 1), (3, 1))):
        if scale:
            level = correlate_mirrored(level, _LOW_PASS_TERMS, step=2)
        rows, columns = (length - length % 3 for length in level.shape)
        for terms in (_BAND_TERMS, [(across, down) for down, across in _BAND_TERMS]):
            yield side, border, correlate_mirrored(level, terms)[:rows, :columns]


def _block_mean(side: int, border: int, image: Plane) -> Plane:
    """Average over a square around each 3×3 block, but for `border` blocks at each edge."""
    margin, taps = 3 * border + 1 - side // 2, (1 / side,) * side
    return correlate_separable(image[margin:-margin, margin:-margin], taps, taps, step=3)


def _signal_variance(subband: Image, border: int) -> Image:
    """Return s·λ of the Gaussian scale mixture: (block rows, block columns, 9)."""
    patches = sliding_window_view(subband, (3, 3))
    covariance = np.cov(patches.transpose(2, 3, 0, 1).reshape(9, -1), bias=True)
    blocks = patches[::3, ::3][border:-border, border:-border]
    blocks = blocks.reshape(*blocks.shape[:2], 9)
    multiplier = ((blocks @ np.linalg.pinv(covariance, hermitian=True)) * blocks).sum(axis=-1) / 9
    variance: Image = np.maximum(multiplier[..., None] * np.linalg.eigvalsh(covariance), 0)
    return variance


def vif(x: Plane) -> Scorer:
    bands = [
        (
            beside(_signal_variance(on_host(band), border), x),
            _channel(band, partial(_block_mean, n, border), 1e-15 / n**2, 1e-15),
        )
        for n, border, band in _subbands(x)
    ]
    available = sum(library(x).log1p(signal / 0.4).sum() for signal, _ in bands)

    def measure(y: Plane) -> float:
        if is_flat(x) or not available:
            return math.nan
        kept = 0.0
        for (signal, (_, fit)), (_, _, band) in zip(bands, _subbands(y), strict=True):
            gain, noise = fit(band)
            kept += library(x).log1p(signal * (gain**2 / (noise + 0.4))[..., None]).sum()
        return float(kept / available)

    return measure
