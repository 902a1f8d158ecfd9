"""The intensity scales that are customary in this field, and a quick way to try a network under each."""

from itertools import product

import numpy as np

from ldct_bench.core.scan import Image, Scan
from ldct_bench.denoisers.predictor import Predictor
from ldct_bench.denoisers.stated_scale import Bounds, StatedScale
from ldct_bench.workflows.weights.hub import MEAN_STORED, SD_STORED

CROP_PX = 128
_WINDOWS_HU = (
    (-1024, 3072),
    (-1024, 3071),
    (-1000, 3000),
    (-1000, 2000),
    (-1024, 2048),
    (-1024, 1024),
    (-1000, 1000),
    (-1000, 400),
    (-1000, 0),
    (0, 1000),
    (-1350, 150),
    (-300, 300),
    (-160, 240),
    (-150, 250),
    (-140, 260),
    (0, 400),
)
_WITHOUT_A_WINDOW = (
    StatedScale(hu_range=(0, 1)),
    StatedScale(hu_range=(-1024, -1023)),  # as a scanner stores them
    StatedScale(mean_std=(MEAN_STORED - 1024, SD_STORED)),
    StatedScale(mean_std="per-slice"),
    StatedScale(hu_range="per-slice"),
    StatedScale(hu_range="min-max"),
    StatedScale(hu_range="min-max", network_range=(-1, 1)),
)


def scales_of(window_hu: Bounds) -> list[StatedScale]:
    """Return the customary ways to map one window. Those without a clip come first."""
    ways = product((False, True), (None, (-1, 1), (0, 255)))
    return [StatedScale(hu_range=window_hu, network_range=ends, clip=clip) for clip, ends in ways]


CUSTOMARY = (*_WITHOUT_A_WINDOW, *(scale for window_hu in _WINDOWS_HU for scale in scales_of(window_hu)))
COMMONEST = (
    *_WITHOUT_A_WINDOW,
    *(
        StatedScale(hu_range=window_hu, network_range=ends, clip=window_hu[0] > -1000)
        for window_hu, ends in product(((-1024, 3072), (-1000, 1000), (-300, 300), (-160, 240)), (None, (-1, 1)))
    ),
)


def suits(scale: StatedScale, network: Predictor) -> bool:
    """Tell whether the network can run under a scale.

    One that is told the noise level needs one scale for all slices.
    """
    return not (scale.scaling().per_slice and getattr(network.settings, "second_input", None) == "noise")


def crop_around(row: int, column: int, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return `CROP_PX` of each side. It starts at a multiple of 32, so that a network pools it as it does the slice."""
    top, left = (
        max(0, min(centre - CROP_PX // 2, side - CROP_PX)) // 32 * 32
        for centre, side in zip((row, column), shape[-2:], strict=True)
    )
    return slice(top, top + CROP_PX), slice(left, left + CROP_PX)


def middle_output_hu(network: Predictor, scan: Scan, crop: tuple[slice, slice] | None = None) -> Image:
    """Denoise the scan's middle slice, or a crop of it on the scale and at the noise level of the whole."""
    network, hu = network.for_series(lambda: scan), scan.hu
    if crop and (scaling := network.settings.scaling).per_slice:
        offset_hu, unit_hu = map(float, network.scale.offset_and_unit_hu(hu[len(hu) // 2], scan.dose))
        fixed = {"offset_hu": offset_hu, "scale_hu": unit_hu, "clip": bool(scaling.clip_hu), "per_slice": False}
        network = network.with_settings({"scaling": fixed})
    with np.errstate(all="ignore"):
        output_hu: Image = network.denoise(Scan(hu[:, *crop] if crop else hu, dose=scan.dose))[len(hu) // 2]
    return output_hu
