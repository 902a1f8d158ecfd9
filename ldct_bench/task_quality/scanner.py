"""Simulated scans of the phantoms, by fan-beam FBP with the kernel and the noise of a `ScannerRecord`.

The bowtie filter suits the water disc, so noise is alike at every site. Projection noise is Gaussian, with the variance
of photon and electronic noise: it has no bias, and its negative is as likely as itself.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from ldct_bench.core.array_files import load_npy
from ldct_bench.core.files import write_array
from ldct_bench.core.scan import Image, Projections, Scan
from ldct_bench.imaging import phantoms
from ldct_bench.imaging.fanbeam import WATER_PER_MM, FanBeam
from ldct_bench.imaging.phantoms import WATER, Disc
from ldct_bench.imaging.ttf import Edges, cutoff_frequency
from ldct_bench.store.physics import ScannerRecord

KERNEL_POWERS = np.array([2, 3, 4])
"""The kernel's logarithm is a polynomial in the frequency over Nyquist's, flat at zero."""


class Scanner:
    """A simulated scanner. `cache_folder` keeps reconstructed noise for the next method's process."""

    def __init__(self, record: ScannerRecord, cache_folder: Path | None = None) -> None:
        self.record, self._cache_folder = record, cache_folder
        self.grid = phantoms.phantom_grid(record.pixel_mm)
        self.fan = FanBeam.covering(self.grid)
        self._projected = cache(lambda discs: phantoms.line_integrals(discs, self.fan))
        self.noise_free_hu = cache(self._noise_free_hu)

    def _reconstruct(self, sinogram: Image, fan: FanBeam) -> Image:
        """Reconstruct a sinogram with the scanner's kernel, in HU above air."""

        def kernel(per_mm: Image) -> Image:
            relative = np.minimum(2 * self.record.pixel_mm * per_mm, 1)[:, None]
            return np.asarray(np.exp(relative**KERNEL_POWERS @ self.record.kernel))

        return fan.reconstruct(sinogram, self.grid, kernel) * np.float32(1000 / WATER_PER_MM)

    def _noise_free_hu(self, discs: tuple[Disc, ...]) -> Image:
        # With rays between the rays too, as a flying focal spot gives. Else bone would lay streaks across faint edges.
        between = replace(self.fan, channels=self.fan.channels + 1)
        images = [self._reconstruct(phantoms.line_integrals((WATER, *discs), fan), fan) for fan in (self.fan, between)]
        return np.asarray(np.mean(images, axis=0) - 1000)

    def _projection_noise(self, discs: tuple[Disc, ...], dose: float, seed: Sequence[int]) -> Image:
        # Behind an insert, fewer photons arrive.
        starved = np.exp(self._projected(discs)) / dose
        variance = self.record.quantum * starved + self.record.electronic * starved**2
        return np.asarray(np.random.default_rng(seed).standard_normal(variance.shape) * np.sqrt(variance))

    def noise_hu(self, discs: tuple[Disc, ...], dose: float, seed: Sequence[int]) -> Image:
        """Return a scan's noise.

        A seed gives the same pattern at every dose, so that curves over dose are paired too.
        """
        name = "-".join(map(str, (dose, len(discs), *seed))) + ".npy"
        if self._cache_folder and (self._cache_folder / name).exists():
            return np.asarray(load_npy(self._cache_folder / name))
        noise_hu = self._reconstruct(self._projection_noise(discs, dose, seed), self.fan)
        if self._cache_folder:
            write_array(self._cache_folder / name, noise_hu)
        return noise_hu

    def scan(
        self,
        discs: Sequence[Disc],
        dose: float,
        seed: Sequence[int],
        *,
        sign: int = 1,
        slices: int = 1,
        raw: bool = False,
    ) -> Scan:
        """Scan slices of a long phantom, each with its own noise. The middle one's is the same for any odd count.

        Args:
            sign: −1 turns the noise round.
            raw: With its projections.
        """
        inserts, seeds = tuple(discs), [(*seed, (z - slices // 2) % 1000) for z in range(slices)]
        hu = np.stack(
            [self.noise_free_hu(inserts) + sign * self.noise_hu(inserts, dose, slice_seed) for slice_seed in seeds]
        )
        projections = None
        if raw:
            noise = np.stack([self._projection_noise(inserts, dose, slice_seed) for slice_seed in seeds])
            projections = Projections(self._projected((WATER, *inserts)) + sign * noise, self.fan.pitch_rad)
        floor_hu = -np.inf if self.record.floor_hu is None else self.record.floor_hu
        return Scan(np.maximum(hu, floor_hu), self.grid.spacing_mm, None, dose, self.record.kernel_name, projections)

    def added_noise_hu(self, shape: tuple[int, ...], dose: float, seed: Sequence[int]) -> Image:
        """Return what a normal-dose slice of this shape lacks of `dose`'s noise, tiled from the phantom's field."""
        share = np.sqrt(max(0.0, 1 - self.record.variance(1) / self.record.variance(dose)))
        counts = [-(-side // len(self.noise_free_hu(()))) for side in shape]
        tiles = [[self.noise_hu((), dose, (*seed, r, c)) for c in range(counts[1])] for r in range(counts[0])]
        return np.asarray(share * np.block(tiles)[: shape[0], : shape[1]])

    @cached_property
    def blur_px(self) -> float:
        """σ of the Gaussian whose f50 is the scanner's."""
        disc = Disc(0.3, 0.7, 25, 120)
        edges = Edges.of(self.noise_free_hu((disc,))[None], self.grid, [disc])
        f50 = np.fmin(cutoff_frequency(0.5, edges.frequencies, edges.transfer()), edges.frequencies[-1])
        return float(np.sqrt(np.log(2) / 2) / (np.pi * f50 * self.record.pixel_mm))
