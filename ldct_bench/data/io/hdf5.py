"""What plain HDF5 files and MATLAB's, from version 7.3 on, have in common."""

import io
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ldct_bench.data.io.stored import StoredArray, along, stack_shape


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


class Hdf5Array(StoredArray):
    """The data set of this name or reference. MATLAB's have their axes reversed."""

    has_random_access = True

    def __init__(self, path: Path, dataset: Any, *, is_reversed: bool = False) -> None:
        self._dataset, self._direction = dataset, -1 if is_reversed else 1
        with h5py.File(path) as file:
            stored = file[dataset]
            self._sides, dtype, chunks = stored.shape, stored.dtype, stored.chunks
            is_filtered = stored.id.get_create_plist().get_nfilters() > 0
        self._long_axes = [axis for axis, side in enumerate(self._sides) if side > 1][:: self._direction]
        slowest = min(self._long_axes)
        chunks = chunks or [1 if axis == slowest else side for axis, side in enumerate(self._sides)]
        shape = stack_shape([self._sides[axis] for axis in self._long_axes])
        self._chunks = [1, *(chunks[axis] for axis in self._long_axes)][-3:]
        is_lone_slice = len(self._long_axes) < 3
        thinnest = 0 if is_lone_slice else int(np.argmin(np.divide(self._chunks, shape)))
        super().__init__(path, shape, dtype, thinnest)
        self.quick_axes = [] if is_filtered else [axis for axis in range(3) if self._chunks[axis] == 1]

    def _selection(self, axis: int, span: slice) -> tuple[int | slice, ...]:
        parts = dict(zip(self._long_axes[::-1], along(axis, span)[::-1], strict=False))
        return tuple(parts.get(stored_axis, 0) for stored_axis in range(len(self._sides)))

    def _read(self, file: Any, axis: int, span: slice) -> np.ndarray:
        values = np.asarray(file[self._dataset][self._selection(axis, span)])
        values = values.T if self._direction < 0 else values
        return values if values.ndim == 3 else values[None]

    def _spans(self) -> list[slice]:
        return self.slab_spans(multiple_of=self._chunks[self.slab_axis])

    def slabs(self) -> Iterator[np.ndarray]:
        with h5py.File(self.path) as file:
            yield from (self._read(file, self.slab_axis, span) for span in self._spans())

    def read_plane(self, axis: int, index: int) -> np.ndarray:
        with h5py.File(self.path) as file:
            return self._read(file, axis, slice(index, index + 1))[along(axis, 0)]

    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        with opened_copy(self.path, target) as file:
            for span, slab in zip(self._spans(), slabs, strict=True):
                values = slab if len(self._long_axes) == 3 else slab[0]
                selection = self._selection(self.slab_axis, span)
                file[self._dataset][selection] = values.T if self._direction < 0 else values
