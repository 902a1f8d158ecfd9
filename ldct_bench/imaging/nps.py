"""The noise power spectrum (NPS)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage

from ldct_bench.core.scan import Image


def squares_within(images: Image, inside: NDArray[np.bool_], side_px: int) -> Image:
    """Return the squares that lie wholly `inside`, at steps of a quarter of their side: (..., squares, side, side)."""
    step, window = max(1, side_px // 4), (side_px, side_px)
    if min(inside.shape) < side_px:
        return np.empty((*images.shape[:-2], 0, *window))
    fits = sliding_window_view(inside, window)[::step, ::step].all(axis=(2, 3))
    return sliding_window_view(images, window, axis=(-2, -1))[..., ::step, ::step, :, :][..., fits, :, :]


def power(noise_hu: Image, pixel_mm: float) -> Image:
    """Return (Δ²/N²)·|DFT|² of each N×N square of noise, in HU²·mm²."""
    spectra: Image = np.abs(fft.fft2(noise_hu)) ** 2 * (pixel_mm / noise_hu.shape[-1]) ** 2
    return spectra


def power_of_repeats(squares_hu: Image, pixel_mm: float) -> Image:
    """Return the NPS of each of R scans, given as (R, squares, N, N).

    Their mean image is removed, which costs one of R.
    """
    mean_hu, repeats = squares_hu.mean(axis=0, dtype=np.float64), len(squares_hu)
    return np.asarray(
        np.stack([power(scan_squares_hu - mean_hu, pixel_mm).mean(axis=0) for scan_squares_hu in squares_hu])
        * (repeats / (repeats - 1))
    )


def without_surface(images_hu: Image, inside: NDArray[np.bool_], order: int = 2) -> Image:
    """Subtract from each of (..., rows, columns) the polynomial that fits its pixels `inside` best."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in inside.shape), indexing="ij")
    terms = np.stack([y**down * x**across for down in range(order + 1) for across in range(order + 1 - down)])
    return np.asarray(images_hu - np.tensordot(images_hu[..., inside] @ np.linalg.pinv(terms[:, inside]), terms, 1))


def ring_means(spectra: Image, rings: Iterable[int] | None = None) -> Image:
    """Return the radial average of (..., N, N) on `rings`, in cycles per square: by default from 0 to N/2."""
    side = spectra.shape[-1]
    ring = np.hypot(*np.meshgrid(*[fft.fftfreq(side, 1 / side)] * 2)).round()
    rings = range(side // 2 + 1) if rings is None else rings
    return np.stack([spectra[..., ring == number].mean(axis=-1) for number in rings], axis=-1)


def tapered_rings(squares_hu: Image, rings: Iterable[int] | None = None) -> Image:
    """Return the `ring_means` of each square's power, less its mean and under a Hann taper, for pixels of 1 mm."""
    taper = np.hanning(squares_hu.shape[-1] + 2)[1:-1]
    tapered_hu = (squares_hu - squares_hu.mean(axis=(1, 2), keepdims=True)) * np.outer(taper, taper)
    return ring_means(power(tapered_hu, 1), rings)


def noise_texture(squares_hu: Image) -> Image:
    """Return the radial spectrum's shape, with a sum of one. Noisy and quiet squares count alike."""
    rings = tapered_rings(squares_hu / squares_hu.std(axis=(1, 2), keepdims=True)).mean(axis=0)
    return np.asarray(rings / rings.sum())


@dataclass(frozen=True)
class Spectrum:
    """A 2-D NPS, with zero frequency in its first corner. Frequencies are in cycles per mm."""

    values: Image
    pixel_mm: float

    @property
    def frequencies(self) -> Image:
        return np.asarray(fft.rfftfreq(len(self.values), self.pixel_mm))

    @property
    def noise_sd_hu(self) -> float:
        """The root of its integral."""
        return float(np.sqrt(self.values.sum()) / (len(self.values) * self.pixel_mm))

    def summary(self) -> Image:
        """Return the noise SD, peak frequency and mean frequency. Without noise, there are no frequencies."""
        if not (radial := ring_means(self.values)).any():
            return np.array([0, np.nan, np.nan])
        if np.isnan(radial).any():
            return np.full(3, np.nan)
        # The top of a spectrum is flat, so that its highest ring would be a matter of chance.
        smooth = ndimage.gaussian_filter1d(radial, 1.0, mode="nearest")
        if 0 < (top := int(smooth.argmax())) < len(smooth) - 1:
            before, at, after = smooth[top - 1 : top + 2]
            peak = top + (before - after) / (2 * (before - 2 * at + after))
        else:
            peak = top
        return np.array([self.noise_sd_hu, peak * self.frequencies[1], np.average(self.frequencies, weights=radial)])
