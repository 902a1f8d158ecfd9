"""Lower doses from a normal-dose scan: only the missing noise is drawn, in the projection domain.

Nothing is calibrated on other patients. The kernel comes from the spectrum of the series' own noise, and each
slice's photon count from the level of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from ldct_bench.core.scan import PADDING_HU, Image
from ldct_bench.imaging import photons
from ldct_bench.imaging.fanbeam import WATER_PER_MM, FanBeam, Grid, hu_to_attenuation
from ldct_bench.imaging.nps import tapered_rings
from ldct_bench.metrics.noise import BLOCK_PX, blocks, uniform_blocks

SCANNER_VIEWS = 2304
_RINGS = np.arange(2, BLOCK_PX // 2 + 2)
"""Radial frequencies, in cycles per block. Below them anatomy outweighs noise, so the kernel is held flat."""


def _shaped(noise_hu: Image, gains: Image) -> Image:
    """Filter by the kernel whose gain on each ring is given."""
    radius = np.hypot(fft.fftfreq(noise_hu.shape[0])[:, None], fft.rfftfreq(noise_hu.shape[1])) * BLOCK_PX
    shaped: Image = fft.irfft2(fft.rfft2(noise_hu) * np.exp(np.interp(radius, _RINGS, np.log(gains))), noise_hu.shape)
    return shaped


def _noisy_blocks(hu: Image) -> np.ndarray:
    """Return the uniform blocks that hold noise.

    In a digital phantom, or after lossy compression, neighbours are equal.
    """
    uniform, squares = uniform_blocks(hu), blocks(hu)
    noisy = uniform & ((np.diff(squares) == 0).mean(axis=(1, 2)) < 0.5)
    return noisy if 2 * noisy.sum() > uniform.sum() else np.zeros_like(uniform)


class _Projected:
    """A normal-dose slice, with the share of photons that each ray lets through."""

    def __init__(self, hu: Image, spacing_mm: tuple[float, float], rng: np.random.Generator) -> None:
        self.grid, self.rng = Grid((hu.shape[0], hu.shape[1]), spacing_mm), rng
        self.fan = FanBeam.covering(self.grid)
        self.transmitted = photons.bowtie(self.fan) * np.exp(-self.fan.project(hu_to_attenuation(hu), self.grid))
        self.uniform = _noisy_blocks(hu)
        self.measured = tapered_rings(blocks(hu)[self.uniform], _RINGS)
        self.unit_noise_hu = self.noise_hu(1 / self.transmitted)

    def noise_hu(self, variance: Image) -> Image:
        """Return zero-mean projection noise of this variance, reconstructed alone with the bare ramp."""
        sinogram = self.rng.standard_normal(variance.shape) * np.sqrt(variance)
        return self.fan.reconstruct(sinogram, self.grid) * (1000 / WATER_PER_MM)

    def modelled(self, gains: Image) -> Image:
        """Return what `measured` would be with this kernel and one incident photon."""
        return tapered_rings(blocks(_shaped(self.unit_noise_hu, gains))[self.uniform], _RINGS)

    def incident(self, gains: Image) -> float:
        """Return the photon count at which the modelled noise is as strong as the slice's own."""
        weights = _RINGS[1:]  # a ring's area; the lowest is left out, as it holds some anatomy
        return float(np.median((self.modelled(gains)[:, 1:] @ weights) / (self.measured[:, 1:] @ weights)))


@dataclass(frozen=True)
class NoiseModel:
    """One series' kernel, and the photon count for those of its slices that have no uniform tissue."""

    spacing_mm: tuple[float, float]
    gains: Image
    typical_incident: float

    @classmethod
    def measure(cls, slices_hu: Sequence[Image], spacing_mm: tuple[float, float], seed: int) -> "NoiseModel | None":
        """Measure the model on a series' slices. None if no slice has uniform, noisy soft tissue."""
        rng = np.random.default_rng(seed)
        samples = [_Projected(hu, spacing_mm, rng) for hu in slices_hu if _noisy_blocks(hu).any()]
        if not samples:
            return None
        gains = np.ones(len(_RINGS))
        for _ in range(4):  # the taper leaks power between rings, so one ratio does not reach the kernel
            ratios = np.concatenate(
                [sample.measured / sample.modelled(gains) * sample.incident(gains) for sample in samples]
            )
            gains = gains * np.sqrt(np.median(ratios, axis=0))
            gains /= gains[1]
            gains[0] = min(gains[0], gains[1] / np.sqrt(gains[2]))
        return cls(spacing_mm, gains, float(np.median([sample.incident(gains) for sample in samples])))

    def lower(self, hu: Image, doses: Sequence[float], rng: np.random.Generator) -> Iterator[Image]:
        """Yield the slice at each of the falling `doses`, each containing the noise of the one before."""
        projected = _Projected(hu, self.spacing_mm, rng)
        incident = projected.incident(self.gains) if projected.uniform.any() else self.typical_incident
        # Electronic noise is per reading, and the scanner spreads its photons over more views than we do.
        merged = SCANNER_VIEWS / projected.fan.views
        counts = np.maximum(incident * projected.transmitted / merged, 1)
        added, variance = np.zeros(hu.shape), np.zeros(counts.shape)
        for dose in doses:
            # Starved of photons, a detector's reading saturates instead of growing ever noisier.
            wanted = np.minimum(photons.missing_variance(counts, dose), 1) / merged
            added += _shaped(projected.noise_hu(wanted - variance), self.gains)
            variance = wanted
            yield np.where(_outside(hu), hu, hu + added).astype(np.float32)


def _outside(hu: Image) -> np.ndarray:
    """Mark the padding, as opposed to air that the scanner clipped here and there."""
    outside: np.ndarray = ndimage.binary_opening(hu == PADDING_HU, iterations=2, border_value=1)
    return outside
