"""The filters that the metrics are made of, for NumPy arrays and for torch tensors on a GPU alike.

The formulas above them are written once, in what both libraries spell the same way.
"""

import sys
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import fft, ndimage

from ldct_bench.core.scan import Image

Plane: TypeAlias = Any
"""A float64 array or tensor."""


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
    """`array`, where `image` is."""
    return array if isinstance(image, np.ndarray) else library(image).tensor(array, device=image.device)


def on_host(image: Plane) -> Image:
    return np.asarray(image if isinstance(image, np.ndarray) else image.cpu().numpy())


def is_flat(image: Plane) -> bool:
    return bool(image.max() == image.min())


def zero_padded(image: Plane, before: int, after: int) -> Plane:
    if isinstance(image, np.ndarray):
        return np.pad(image, (before, after))
    return library(image).nn.functional.pad(image, (before, after) * 2)


def _inside(image: Plane, kernel: Image) -> Plane:
    return library(image).nn.functional.conv2d(image[None], beside(kernel.copy(), image)[None, None])[0]


def correlate(image: Plane, kernel: Image, outside: Literal["constant", "mirror"]) -> Plane:
    """With a square kernel of odd side. Outside the image are zeros, or the image mirrored about its last pixels."""
    if isinstance(image, np.ndarray):
        return ndimage.correlate(image, kernel, mode=outside)
    if outside == "constant":
        return _inside(zero_padded(image, len(kernel) // 2, len(kernel) // 2), kernel)
    rows, columns = (beside(np.pad(range(side), len(kernel) // 2, "reflect"), image) for side in image.shape)
    return _inside(image[rows][:, columns], kernel)


def box_mean(image: Plane, side: int) -> Plane:
    """With the image mirrored outside."""
    if isinstance(image, np.ndarray):
        return ndimage.uniform_filter(image, side, mode="mirror")
    return correlate(image, np.full((side, side), 1 / side**2), "mirror")


def gaussian_mean(side: int, sigma_px: float, image: Plane) -> Plane:
    """Over the windows that lie wholly inside."""
    margin = side // 2
    if isinstance(image, np.ndarray):
        return ndimage.gaussian_filter(image, sigma_px, radius=margin)[margin:-margin, margin:-margin]
    taps = np.exp(-(np.arange(-margin, margin + 1) ** 2) / (2 * sigma_px**2))
    return _inside(_inside(image, taps[:, None] / taps.sum()), taps[None] / taps.sum())
