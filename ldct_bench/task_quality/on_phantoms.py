"""One method at one dose, on the phantoms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ldct_bench.core.scan import Image
from ldct_bench.imaging import observers, phantoms
from ldct_bench.imaging.fanbeam import Grid
from ldct_bench.imaging.nps import power_of_repeats, squares_within
from ldct_bench.imaging.phantoms import FAINT_INSERTS, WATER, Disc, Sites
from ldct_bench.imaging.ttf import Edges
from ldct_bench.metrics.bootstrap import draws, shares
from ldct_bench.store.physics import Measurement
from ldct_bench.task_quality.measures import add, add_contrast, add_noise, add_observer, add_transfer, core_of

EMPTY, FAINT, TWINS, CONTRAST = 1, 2, 3, 4
"""The streams of noise."""
SOFT_HU = 120


class PhantomImager(Protocol):
    def __call__(self, discs: Sequence[Disc], seed: Sequence[int], sign: int = 1) -> Image:
        """Scan the water disc with these inserts, and process the whole image."""


@dataclass(frozen=True)
class Counts:
    """How many scans of each kind give this many crops per class and insert."""

    crops: int

    @property
    def faint(self) -> int:
        """Each holds every insert six times."""
        return phantoms.LAYOUTS * math.ceil(self.crops / (6 * phantoms.LAYOUTS))

    @property
    def empty(self) -> int:
        return 4 * math.ceil(max(self.crops, observers.LEAST_CROPS) / 64)

    @property
    def twins(self) -> int:
        return 4 * math.ceil(self.crops / 400)

    @property
    def contrast_pairs(self) -> int:
        return self.empty // 2

    @property
    def detects(self) -> bool:
        return self.crops >= observers.LEAST_CROPS

    @property
    def scans(self) -> int:
        return self.empty + 2 * self.contrast_pairs + (self.faint + 2 * self.twins) * self.detects


def measure_noise(measurement: Measurement, empty_hu: Image, grid: Grid) -> None:
    pixel_mm = grid.spacing_mm[0]
    side_px = min(64, 2 * int(50 / pixel_mm))
    squares = squares_within(empty_hu, WATER.radii_mm(grid) < 92, side_px)
    spectra = np.tensordot(shares(len(empty_hu), EMPTY), power_of_repeats(squares, pixel_mm), 1)
    add_noise(measurement, spectra, pixel_mm, empty_hu[0])


def measure_contrasts(
    measurement: Measurement, imaging: PhantomImager, unprocessed: PhantomImager, grid: Grid, pairs: int
) -> None:
    """Measure HU bias, CNR and TTF on the contrast inserts.

    Each noise is used twice, with either sign. In the mean of both, only what is nonlinear in it remains.
    """
    discs, weights = phantoms.contrast_inserts(), shares(pairs, CONTRAST)

    def pairs_of(image: PhantomImager) -> Image:
        return np.array([[image(discs, (CONTRAST, n), sign) for sign in (1, -1)] for n in range(pairs)])

    try:
        single_hu = pairs_of(imaging)
    except ValueError:  # a method that overflows on bone can still be measured on soft tissue
        discs = [disc for disc in discs if abs(disc.contrast_hu) <= SOFT_HU]
        single_hu, measurement.arrays["failed_on_dense"] = pairs_of(imaging), np.ones(1)
    means_hu, unprocessed_hu = (
        single_hu.mean(axis=1, dtype=np.float64),
        pairs_of(unprocessed).mean(axis=1, dtype=np.float64),
    )
    cores = {
        hu: np.any([core_of(d, grid) for d in discs if d.contrast_hu == hu], axis=0)
        for hu in {d.contrast_hu for d in discs}
    }
    for material, hu in phantoms.MATERIALS_HU.items():
        if hu in cores:
            add(measurement, "hu_bias", material, weights @ (means_hu - unprocessed_hu)[:, cores[hu]].mean(axis=1))

    water = next(disc for disc in discs if not disc.contrast_hu).radii_mm(grid) < 15
    variances = ((single_hu[..., water] - means_hu[:, water].mean(axis=0)) ** 2).mean(axis=(1, 2))
    curves: list[Image] = []
    for hu in phantoms.CONTRASTS_HU:
        if hu not in cores:
            curves.append(np.full_like(curves[0], np.nan))
            continue
        edges, name = Edges.of(means_hu, grid, [disc for disc in discs if disc.contrast_hu == hu]), f"{hu} HU"
        contrasts_hu = np.abs(weights @ (means_hu[:, cores[hu]].mean(axis=1) - means_hu[:, water].mean(axis=1)))
        add_contrast(measurement, name, contrasts_hu, weights @ variances, means_hu[:, water].mean(axis=0).std())
        add_transfer(measurement, name, edges.frequencies, transfers := edges.transfer(weights))
        curves.append(transfers[0])
    measurement.arrays |= {"ttf": np.array(curves), "ttf_frequencies": edges.frequencies}


def measure_detection(measurement: Measurement, imaging: PhantomImager, sites: Sites, counts: Counts) -> None:
    def by_insert(images_hu: Image) -> list[Image]:
        """Return each insert's crops and then the empty sites', as (scans, sites, side, side)."""
        crops = [sites.crops(hu)[np.argsort(sites.inserts_of(n), kind="stable")] for n, hu in enumerate(images_hu)]
        return np.split(np.array(crops), np.bincount(sites.inserts_of(0)).cumsum()[:-1], axis=1)

    faint_hu = np.array([imaging(sites.discs(n), (FAINT, n)) for n in range(counts.faint)])
    # The background is known: what all scans share at a site, such as cupping, is no noise.
    *present, absent = by_insert(faint_hu - faint_hu.mean(axis=0))
    # Twins share their noise, so that a few give the mean signal after the method.
    twins_hu = np.array([imaging(sites.discs(n), (TWINS, n)) - imaging((), (TWINS, n)) for n in range(counts.twins)])
    *with_signal, without = (crops.mean(axis=(0, 1)) for crops in by_insert(twins_hu))
    signals, chosen = np.array(with_signal) - without, draws(counts.faint, FAINT, halves=True)
    observers_by_kind = {
        "cho": [
            observers.hotelling(crops_of_insert, absent, signal, mm / sites.pixel_mm)
            for crops_of_insert, signal, (mm, _) in zip(present, signals, FAINT_INSERTS, strict=True)
        ],
        "npwe": [
            observers.npwe(crops_of_insert, absent, signal)
            for crops_of_insert, signal in zip(present, signals, strict=True)
        ],
    }
    for observer, group in observers_by_kind.items():
        scores = np.array([[observe(images, images) for images in chosen] for observe in group])
        add_observer(measurement, observer, phantoms.INSERT_NAMES[:-1], scores[..., 0], scores[..., 1])


def measure_phantoms(imaging: PhantomImager, unprocessed: PhantomImager, grid: Grid, counts: Counts) -> Measurement:
    measurement, empty_hu = Measurement(), np.array([imaging((), (EMPTY, n)) for n in range(counts.empty)])
    measure_noise(measurement, empty_hu, grid)
    measure_contrasts(measurement, imaging, unprocessed, grid, counts.contrast_pairs)
    if counts.detects:
        measure_detection(measurement, imaging, Sites(grid.spacing_mm[0]), counts)
    return measurement
