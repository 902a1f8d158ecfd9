"""What plain HDF5 files and MATLAB's, from version 7.3 on, have in common."""

import io
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import imagecodecs
import numpy as np

from ldct_bench.core.threads import in_threads
from ldct_bench.data.io.stored import StoredArray, along, stack_shape

Box: TypeAlias = tuple[slice, ...]
_H5PY_LOCK = h5py._objects.phil
"""HDF5 is not safe in threads, and h5py 3.11 does not take its own lock to read or write a chunk as it is stored."""


def _box(corner: Sequence[int], shape: Sequence[int]) -> Box:
    return tuple(slice(start, start + side) for start, side in zip(corner, shape, strict=True))


def holds_numbers(item: Any) -> bool:
    """Tell whether this is a data set of real numbers. One in other files is not: writing a copy would change those."""
    return (
        isinstance(item, h5py.Dataset)
        and not (item.is_virtual or item.external)
        and item.dtype.kind in "iuf"
        and np.bytes_(item.attrs.get("MATLAB_class", "")) not in (b"char", b"logical")
    )


def shapes(path: Path) -> dict[str, tuple[int, ...]]:
    by_name = {}

    def note(name: str, item: Any) -> None:
        if holds_numbers(item) and not name.startswith("#"):
            by_name[name] = item.shape or ()

    with h5py.File(path) as file:
        file.visititems(note)
    return by_name


class _QuietFile(io.FileIO):
    """Keeps a write's error for later, since HDF5 cannot close a file once a write to a full disk has failed."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        written, content = 0, memoryview(content).cast("B")
        try:
            while written < len(content):
                written += super().write(content[written:])
        except OSError as error:
            self.error = error
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0


@contextmanager
def opened_copy(source: Path, target: Path) -> Iterator[Any]:
    """Copy a file, and open the copy for writing."""
    shutil.copyfile(source, target)
    with _QuietFile(target, "r+") as copy:
        try:
            with h5py.File(copy, "r+") as file:
                yield file
        finally:
            if copy.error:
                raise copy.error


class _Dataset:
    """Reads and writes boxes. Whole gzip chunks go through libdeflate in threads: HDF5 has one, and a slower zlib."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._dtype, self._chunk = dataset, dataset.dtype, dataset.chunks
        properties = dataset.id.get_create_plist()
        self.filters = [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]
        self._shuffled_bytes = self._dtype.itemsize if h5py.h5z.FILTER_SHUFFLE in self.filters else 1
        self._level = dataset.compression_opts
        self._is_gzip = (
            self.filters in ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])
            and dataset.id.get_type() == h5py.h5t.py_create(self._dtype)
            and dataset.id.get_space_status() == h5py.h5d.SPACE_STATUS_ALLOCATED
        )

    def _each_part(self, work: Callable[[Box, np.ndarray], None], box: Box, values: np.ndarray) -> None:
        """Call `work` on each chunk of a box, with its part of `values`. A box that cuts them is one part."""
        first_sides = list(map(min, values.shape, self._chunk or values.shape))
        if not self._is_gzip_chunk(_box([span.start for span in box], first_sides)):
            work(box, values)
            return

        def work_on(corners: list[tuple[int, ...]]) -> None:
            for corner in corners:
                part = values[_box(corner, self._chunk)]
                work(_box([span.start + start for span, start in zip(box, corner, strict=True)], part.shape), part)

        corners = list(product(*map(partial(range, 0), values.shape, self._chunk)))
        in_threads(work_on, [corners[first::8] for first in range(8)])

    def _is_gzip_chunk(self, box: Box) -> bool:
        sides = zip(box, self._chunk, strict=True) if self._is_gzip else ()
        return self._is_gzip and all(span.start % side == 0 and span.stop - span.start == side for span, side in sides)

    def _read_part(self, box: Box, values: np.ndarray) -> None:
        if self._is_gzip_chunk(box):
            with _H5PY_LOCK:
                skipped_filters, compressed = self._dataset.id.read_direct_chunk([span.start for span in box])
            if not skipped_filters:
                content = np.frombuffer(imagecodecs.deflate_decode(compressed, out=values.nbytes), np.uint8)
                unshuffled = np.stack(list(content.reshape(self._shuffled_bytes, -1)), axis=1)
                values[...] = unshuffled.reshape(-1).view(self._dtype).reshape(self._chunk)
                return
        values[...] = self._dataset[box]

    def _write_part(self, box: Box, values: np.ndarray) -> None:
        if self._is_gzip_chunk(box):
            content = np.frombuffer(values.tobytes(), np.uint8).reshape(-1, self._shuffled_bytes).T.tobytes()
            compressed = imagecodecs.deflate_encode(content, level=min(self._level, 4))
            with _H5PY_LOCK:
                self._dataset.id.write_direct_chunk([span.start for span in box], compressed)
        else:
            self._dataset[box] = values

    def read(self, box: Box) -> np.ndarray:
        self._each_part(self._read_part, box, values := np.empty([span.stop - span.start for span in box], self._dtype))
        return values

    def write(self, box: Box, values: np.ndarray) -> None:
        self._each_part(self._write_part, box, values.reshape([span.stop - span.start for span in box]))


class Hdf5Array(StoredArray):
    """The data set of this name or reference. MATLAB's have their axes reversed."""

    has_random_access = True

    def __init__(self, path: Path, dataset: Any, *, is_reversed: bool = False) -> None:
        self._dataset, self._is_reversed = dataset, is_reversed
        with h5py.File(path) as file:
            stored = file[dataset]
            self._sides, dtype, chunks = stored.shape, stored.dtype, stored.chunks
            is_filtered = bool(_Dataset(stored).filters)
        self._long_axes = [axis for axis, side in enumerate(self._sides) if side > 1][:: -1 if is_reversed else 1]
        slowest = min(self._long_axes)
        chunks = chunks or [1 if axis == slowest else side for axis, side in enumerate(self._sides)]
        shape = stack_shape([self._sides[axis] for axis in self._long_axes])
        self._chunks = [1, *(chunks[axis] for axis in self._long_axes)][-3:]
        is_lone_slice = len(self._long_axes) < 3
        thinnest = 0 if is_lone_slice else int(np.argmin(np.divide(self._chunks, shape)))
        super().__init__(path, shape, dtype, thinnest)
        self.quick_axes = [] if is_filtered else [axis for axis in range(3) if self._chunks[axis] == 1]

    def _box_across(self, axis: int, span: slice) -> Box:
        """Return the box in the data set's own axes. A lone slice has none that `axis` could name."""
        cut = self._long_axes[axis] if len(self._long_axes) == 3 else None
        return tuple(span if stored == cut else slice(0, side) for stored, side in enumerate(self._sides))

    def _read(self, dataset: _Dataset, axis: int, span: slice) -> np.ndarray:
        shape = [span.stop - span.start if other == axis else side for other, side in enumerate(self.shape)]
        values = dataset.read(self._box_across(axis, span))
        return (values.T if self._is_reversed else values).reshape(shape)

    def _spans(self) -> list[slice]:
        return self.slab_spans(multiple_of=self._chunks[self.slab_axis])

    def slabs(self) -> Iterator[np.ndarray]:
        with h5py.File(self.path) as file:
            dataset = _Dataset(file[self._dataset])
            yield from (self._read(dataset, self.slab_axis, span) for span in self._spans())

    def read_plane(self, axis: int, index: int) -> np.ndarray:
        with h5py.File(self.path) as file:
            return self._read(_Dataset(file[self._dataset]), axis, slice(index, index + 1))[along(axis, 0)]

    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        with opened_copy(self.path, target) as file:
            dataset = _Dataset(file[self._dataset])
            for span, slab in zip(self._spans(), slabs, strict=True):
                dataset.write(self._box_across(self.slab_axis, span), slab.T if self._is_reversed else slab)
