"""The filters that the metrics are made of, for NumPy arrays and for torch tensors on a GPU alike.

The formulas above them are written once, in what both libraries spell the same way.
"""

import operator
import sys
from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ldct_bench.core.scan import Image

Plane: TypeAlias = Any
"""A float64 array or tensor."""
Taps: TypeAlias = tuple[float, ...]
_STRIP_ROWS, _MOST_ROWS_AT_ONCE = 8, 80


def library(image: Plane) -> Any:
    return np if isinstance(image, np.ndarray) else sys.modules["torch"]


def transforms(image: Plane) -> Any:
    return fft if isinstance(image, np.ndarray) else library(image).fft


def on_device(image: Image, device: str) -> Plane:
    if device == "cpu":
        return image
    import torch

    return torch.tensor(image, device=device)


def beside(array: np.ndarray, image: Plane) -> Plane:
    """Return `array` in the library and on the device of `image`."""
    return array if isinstance(image, np.ndarray) else library(image).tensor(array, device=image.device)


def on_host(image: Plane) -> Image:
    return np.asarray(image if isinstance(image, np.ndarray) else image.cpu().numpy())


def is_flat(image: Plane) -> bool:
    return bool(image.max() == image.min())


def zero_padded(image: Plane, before: int, after: int) -> Plane:
    if isinstance(image, np.ndarray):
        return np.pad(image, (before, after))
    return library(image).nn.functional.pad(image, (before, after) * 2)


def mirror_padded(image: Plane, margin: int) -> Plane:
    """Extend the image by its mirror image about its last pixels."""
    if isinstance(image, np.ndarray):
        return np.pad(image, margin, "reflect")
    rows, columns = (beside(np.pad(range(side), margin, "reflect"), image) for side in image.shape)
    return image[rows][:, columns]


@lru_cache(maxsize=256)
def _band_matrix(taps: Taps, step: int, rows: int) -> Image:
    """Return the matrix that holds `taps` in each row, `step` further right than in the row above."""
    return np.array([np.pad(taps, (row * step, (rows - 1 - row) * step)) for row in range(rows)])


def _filtered_down(image: Image, taps: Taps, step: int) -> Image:
    """Correlate each column with `taps`, strip by strip. As a matrix product it is five times as fast as SciPy's."""
    rows, columns = (len(image) - len(taps)) // step + 1, image.shape[1]
    if rows <= _MOST_ROWS_AT_ONCE:
        matrix = _band_matrix(taps, step, rows)
        return matrix @ image[: matrix.shape[1]]
    matrix = _band_matrix(taps, step, _STRIP_ROWS)
    strips = sliding_window_view(image, matrix.shape[1], axis=0)[::step].swapaxes(1, 2)
    filtered = np.empty((rows, columns))
    np.matmul(
        matrix, strips[::_STRIP_ROWS], out=filtered[: rows - rows % _STRIP_ROWS].reshape(-1, _STRIP_ROWS, columns)
    )
    np.matmul(matrix, strips[-1], out=filtered[-_STRIP_ROWS:])
    return filtered


def correlate_separable(image: Plane, down: Taps, across: Taps, step: int = 1) -> Plane:
    """Correlate with the outer product of two filters, in every `step`-th window that lies wholly inside."""
    if isinstance(image, np.ndarray):
        return _filtered_down(_filtered_down(image.T, across, step).T, down, step)
    conv2d = library(image).nn.functional.conv2d
    for kernel in (np.reshape(down, (1, 1, -1, 1)), np.reshape(across, (1, 1, 1, -1))):
        image = conv2d(image[None], beside(kernel, image))[0]
    return image[::step, ::step]


def separable_terms(kernel: Image) -> list[tuple[Taps, Taps]]:
    """Split a kernel into the fewest pairs of filters, down and across, whose outer products add up to it."""
    downs, weights, acrosses = np.linalg.svd(kernel)
    return [
        (tuple((downs[:, n] * weights[n]).tolist()), tuple(acrosses[n].tolist()))
        for n in range(np.linalg.matrix_rank(kernel))
    ]


def correlate_mirrored(image: Plane, terms: Sequence[tuple[Taps, Taps]], step: int = 1) -> Plane:
    """Correlate every `step`-th pixel with the `separable_terms` of a square kernel of odd side."""
    padded = mirror_padded(image, len(terms[0][0]) // 2)
    return reduce(operator.iadd, (correlate_separable(padded, down, across, step) for down, across in terms))


@cache
def _gaussian_taps(side: int, sigma_px: float) -> Taps:
    taps = np.exp(-((np.arange(side) - side // 2) ** 2) / (2 * sigma_px**2))
    return tuple((taps / taps.sum()).tolist())


def gaussian_mean(side: int, sigma_px: float, image: Plane, step: int = 1) -> Plane:
    """Average over every `step`-th window that lies wholly inside."""
    return correlate_separable(image, taps := _gaussian_taps(side, sigma_px), taps, step)
