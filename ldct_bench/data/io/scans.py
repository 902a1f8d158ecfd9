"""Series on disk as `Scan`s."""

from collections.abc import Sequence

import numpy as np

from ldct_bench.core.scan import Scan
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.slices import Slice, follows


def consecutive(series: Sequence[Slice]) -> list[list[Slice]]:
    """Cut an ordered series at its gaps."""
    parts: list[list[Slice]] = []
    for image, adjacent in zip(series, follows(series), strict=True):
        if not adjacent:
            parts.append([])
        parts[-1].append(image)
    return parts


def read_scan(slices: Sequence[Slice]) -> Scan:
    positions = tuple(image.position_mm for image in slices if image.position_mm is not None)
    hu = np.stack([read_hu(image.ref) for image in slices])
    return Scan(hu, slices[0].spacing_mm, positions or None, None, slices[0].kernel or None)
