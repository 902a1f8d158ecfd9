"""TIFF: a slice, or a page for each."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ldct_bench.core.files import write_bytes
from ldct_bench.data.io.stored import StoredArray, stack_shape

_MOST_CLASSIC_BYTES = 2**32 - 2**25
"""Beyond it, tifffile writes BigTIFF."""


def write_tiff(target: Path, values: np.ndarray) -> None:
    tifffile.imwrite(content := io.BytesIO(), values)  # on a file, it does not say that a disk is full
    write_bytes(target, content.getvalue())


def _shape(file: tifffile.TiffFile) -> tuple[int, ...]:
    if file.pages.first.samplesperpixel > 1:
        raise ValueError("it is a colour image, or a stack stored as one")
    shape = file.series[0].shape
    return (len(file.pages), *shape[-2:]) if len(file.series) > 1 else shape


def shape_of(path: Path) -> tuple[int, ...]:
    with tifffile.TiffFile(path) as file:
        return _shape(file)


class TiffArray(StoredArray):
    has_random_access = True

    def __init__(self, path: Path) -> None:
        with tifffile.TiffFile(path) as file:
            series, page = file.series[0], file.pages.first
            super().__init__(path, stack_shape(shape := _shape(file)), series.dtype, 0)
            # Pages that follow each other uncompressed. ImageJ describes only the first of a large stack.
            self._offset = series.dataoffset if len(file.series) == 1 else None
            self._stored_dtype = self.dtype.newbyteorder(file.byteorder)
            self._options: dict[str, Any] = {"shape": shape, "dtype": self.dtype, "photometric": "minisblack"}
            self._options |= {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
            if file.imagej_metadata:
                self._options |= {"imagej": True, "metadata": file.imagej_metadata | {"axes": series.axes}}
            else:
                self._options |= {"bigtiff": self.nbytes > _MOST_CLASSIC_BYTES}
        self.quick_axes = [] if self._offset is None else [0]

    def _pages(self, spans: Iterable[slice]) -> Iterator[np.ndarray]:
        if self._offset is not None:
            for span in spans:
                yield np.memmap(self.path, self._stored_dtype, "r", self._offset, self.shape)[span].astype(self.dtype)
            return
        with tifffile.TiffFile(self.path) as file:
            for span in spans:
                pages = [np.asarray(file.pages[number].asarray()) for number in range(span.start, span.stop)]
                if any(page.dtype != self.dtype or page.size != pages[0].size for page in pages):
                    raise ValueError("its pages differ in size or type")
                yield np.stack(pages).reshape(len(pages), *self.shape[1:])

    def slabs(self) -> Iterator[np.ndarray]:
        return self._pages(self.slab_spans())

    def read_plane(self, axis: int, index: int) -> np.ndarray:
        (slab,) = self._pages([slice(index, index + 1)])
        return np.asarray(slab[0])

    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        # Given arrays and not bytes, it would not say that a disk is full.
        tifffile.imwrite(target, (page.tobytes() for slab in slabs for page in slab), **self._options)
