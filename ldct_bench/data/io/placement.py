"""Where a slice's pixels lie in the patient, as its file states it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ldct_bench.data.io.arrays import VOLUMES
from ldct_bench.data.io.images import reading
from ldct_bench.data.io.slices import ImageRef


class Placement(NamedTuple):
    """The first pixel's centre, and the steps to the next row and column, towards left, posterior and superior."""

    corner_mm: np.ndarray
    down_mm: np.ndarray
    across_mm: np.ndarray
    shape: tuple[int, int]


def placement_of(path: Path, ref: ImageRef) -> Placement | None:
    """Read a slice's placement from its header. Arrays, pictures and some DICOM and NIfTI files have none."""
    with reading(path):
        if ref.format == "dicom":
            from ldct_bench.data.io import dicom

            image = dicom.slice_at(path, ref.frame)
            if not (image.corner_mm and image.axes and image.spacing_mm):
                return None
            across, down = np.reshape(image.axes, (2, 3))
            row_mm, column_mm = image.spacing_mm
            return Placement(np.array(image.corner_mm), down * row_mm, across * column_mm, image.shape)
        if ref.format not in VOLUMES:
            return None
        from ldct_bench.data.io import volumes

        if not (geometry := volumes.header_geometry(path, ref.format)).stated:
            return None
        # The voxels' indices take the same turn as their values do.
        axis, index = volumes.place_of(path, ref)
        sides = [side for other, side in enumerate(geometry.shape) if other != axis]
        shown = [volumes.as_shown(path, ref, np.broadcast_to(grid, sides)) for grid in np.indices(sides, sparse=True)]
        corner, below, beside = (
            geometry.lps_affine[:3] @ [*np.insert([grid[pixel] for grid in shown], axis, index), 1]
            for pixel in ((0, 0), (1, 0), (0, 1))
        )
        return Placement(corner, below - corner, beside - corner, (shown[0].shape[0], shown[0].shape[1]))
