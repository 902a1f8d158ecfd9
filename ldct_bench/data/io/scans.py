"""Series on disk as `Scan`s."""

from collections.abc import Sequence

import numpy as np

from ldct_bench.core.scan import Scan
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.slices import Slice, follows


def consecutive(series: Sequence[Slice]) -> list[list[Slice]]:
    """An ordered series, cut at its gaps."""
    parts: list[list[Slice]] = []
    for one, adjacent in zip(series, follows(series), strict=True):
        if not adjacent:
            parts.append([])
        parts[-1].append(one)
    return parts


def read_scan(slices: Sequence[Slice]) -> Scan:
    positions = tuple(one.position_mm for one in slices if one.position_mm is not None)
    hu = np.stack([read_hu(one.ref) for one in slices])
    return Scan(hu, slices[0].spacing_mm, positions or None, None, slices[0].kernel or None)
