"""sFRC: the patches in which an image stops correlating with its reference at a low frequency.

It gives the counts of its authors' program (DIDSR/sfrc), so it keeps that program's three quirks, which are marked.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ldct_bench.core.scan import Image

PATCH_PX = 64
CT_THRESHOLD = 0.3168
"""The authors' setting for CT super-resolution, 0.33 cycles/mm at 0.48 mm a pixel, as a share of Nyquist."""
_CORRELATION = 0.5
_RINGS = PATCH_PX // 2 - 1
"""The program drops the last ring. Quirk: it takes that ring for Nyquist, which lies one further out."""
_OFFSET_HU = 1024
_TISSUE_HU, _LEAST_MEAN_HU = -824, -874


def _patches(hu: Image) -> Image:
    """Cut a slice into (rows, columns, side, side) patches of HU + 1024, padded with zeros.

    Quirk: the slice's last row and column become zero too.
    """
    rows, columns = (-(-side_px // PATCH_PX) for side_px in hu.shape)
    padded = np.zeros((rows * PATCH_PX, columns * PATCH_PX))
    padded[: hu.shape[0] - 1, : hu.shape[1] - 1] = hu[:-1, :-1].astype(np.float64) + _OFFSET_HU
    return padded.reshape(rows, PATCH_PX, columns, PATCH_PX).swapaxes(1, 2)


@cache
def _ring_weights() -> Image:
    """Return how much each frequency of `rfft2` counts in each ring: half in the one below, and half in that above."""
    down, across = np.meshgrid(fft.fftfreq(PATCH_PX), fft.rfftfreq(PATCH_PX), indexing="ij")
    radii, rings = np.sqrt((PATCH_PX * down) ** 2 + (PATCH_PX * across) ** 2).reshape(-1, 1), np.arange(_RINGS)
    with_mirror_image = np.where(across.reshape(-1, 1) > 0, 2, 1)
    weights: Image = with_mirror_image * (0.5 * (np.floor(radii) == rings) + 0.5 * (np.ceil(radii) == rings))
    return weights


class Spectra:
    """The spectra of (n, side, side) patches, each scaled to 0..1 and windowed, with their power in each ring."""

    def __init__(self, patches: Image) -> None:
        spans = np.ptp(patches, axis=(1, 2), keepdims=True)
        scaled = (patches - patches.min(axis=(1, 2), keepdims=True)) / np.where(spans > 0, spans, 1)
        tapered = scaled * np.hanning(PATCH_PX)[:, None]
        # Quirk: the patch is multiplied by its own transpose, and not only by that of the window.
        self.values = fft.rfft2(tapered * tapered.swapaxes(1, 2)).reshape(len(patches), len(_ring_weights()))
        self.powers = self._products(self)

    def _products(self, other: "Spectra") -> Image:
        products: Image = (self.values * other.values.conj()).real @ _ring_weights()
        return products

    def correlations(self, other: "Spectra") -> Image:
        """Return each patch's Fourier ring correlation, as (n, rings).

        The program divides by zero on a constant patch. Here that agrees fully with another constant patch, and with
        any other patch in ring 0 alone, as all patches do.
        """
        norms = np.sqrt(self.powers * other.powers)
        curves: Image = ((self.powers == 0) & (other.powers == 0)).astype(np.float64)
        np.divide(np.abs(self._products(other)), norms, out=curves, where=norms > 0)
        curves[:, 0] = 1
        return curves


def crossings(curves: Image) -> Image:
    """Return the share of Nyquist at which each interpolated curve first falls to 0.5, or infinity if it never does."""
    is_low, shares = curves <= _CORRELATION, np.full(len(curves), np.inf)
    falling = np.flatnonzero(is_low.any(axis=1))
    ring = is_low[falling].argmax(axis=1)
    above, below = curves[falling, ring - 1], curves[falling, ring]
    shares[falling] = (ring - (_CORRELATION - below) / (above - below)) / _RINGS
    return shares


class ReferencePatches:
    """A reference's patches, against which any number of images can be checked.

    Attributes:
        examined: Which of the (rows, columns) patches are not mostly air.
    """

    def __init__(self, reference_hu: Image) -> None:
        patches = _patches(reference_hu)
        has_tissue = (patches > _TISSUE_HU + _OFFSET_HU).sum(axis=(2, 3)) > PATCH_PX**2 // 10
        self.examined: NDArray[np.bool_] = has_tissue & (patches.mean(axis=(2, 3)) > _LEAST_MEAN_HU + _OFFSET_HU)
        self._spectra = Spectra(patches[self.examined])

    def flagged(self, test_hu: Image, threshold: float = CT_THRESHOLD) -> NDArray[np.bool_]:
        """Mark the (rows, columns) patches whose crossing lies at or below `threshold`, a share of Nyquist."""
        curves = self._spectra.correlations(Spectra(_patches(test_hu)[self.examined]))
        flags = np.zeros_like(self.examined)
        flags[self.examined] = crossings(curves) <= threshold
        return flags
