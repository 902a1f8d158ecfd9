"""Denoising a test slice with lesions put in. Its twin, the same slice without them, has the very same noise."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ldct_bench.core.scan import Image, Projections, Scan
from ldct_bench.data.index import Entry
from ldct_bench.imaging.lesions import APERTURE_PX, Lesion, Site, lesions_hu

BLUR_PX = 0.67
"""σ of the scanner's blur. `physics` matches it to the data, and finds this on Mayo and on simulated scans alike."""


def with_added(scan: Scan, added_hu: Image, sharp_hu: Image | None, *, in_projections: bool) -> Scan:
    """Add an image to every slice, so that a lesion is a rod. `sharp_hu` is the same before the scanner's blur."""
    if raw := scan.projections if in_projections else None:
        from ldct_bench.imaging.fanbeam import WATER_PER_MM, FanBeam, Grid  # which loads numba

        views, channels = raw.line_integrals.shape[1:]
        assert scan.spacing_mm is not None and sharp_hu is not None
        grid = Grid((added_hu.shape[0], added_hu.shape[1]), scan.spacing_mm)
        more = FanBeam(channels, raw.pitch_rad, views).project(sharp_hu * (WATER_PER_MM / 1000), grid)
        raw = Projections(raw.line_integrals + more, raw.pitch_rad)
    return replace(scan, hu=scan.hu + added_hu, projections=raw)


def contrast_kept(
    entry: Entry, sites: Sequence[Site], twin_hu: Image, denoise_with: Callable[[Image, Image], Image]
) -> float:
    """Return the share of the typical lesion's contrast that a method keeps, as the mean over a slice's sites.

    Args:
        twin_hu: What the method makes of the slice as it is.
        denoise_with: Takes `added_hu` and `sharp_hu`, as `with_added` does, and returns the denoised slice.
    """
    lesions = [Lesion(entry.shape, entry.usual_spacing_mm, site) for site in sites]
    added_hu = lesions_hu(lesions, BLUR_PX)
    left_hu = denoise_with(added_hu, lesions_hu(lesions, APERTURE_PX)) - twin_hu
    return float(np.mean([lesion.mean_hu(left_hu) / lesion.mean_hu(added_hu) for lesion in lesions]))
