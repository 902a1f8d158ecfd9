"""Slices are asked for one at a time and in any order, so a compressed stack is decoded once, into a temporary file."""

import io
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

import numpy as np

from ldct_bench.data.io.stored import StoredArray, along

T = TypeVar("T")
SPARE_BYTES = 2 << 30
"""So much of the disk is left free. Where it is not, memory takes as much instead."""
MOST_STACKS = 100 if sys.platform == "darwin" else 500
"""Each is an open file, of which macOS allows 256 and Linux 1,024."""
_READS_IN_A_ROW = 8


def _version(path: Path) -> tuple[Path, int, int]:
    status = path.stat()
    return path.absolute(), status.st_mtime_ns, status.st_size


def once_per_file(read: Callable[..., T]) -> Callable[..., T]:
    """Keep what `read` returns for a path and any further arguments, while the file is unchanged."""
    of_version = lru_cache(maxsize=64)(lambda version, *arguments: read(version[0], *arguments))
    return lambda path, *arguments: of_version(_version(path), *arguments)


def _free_disk_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing tries the failed write again
        file.close()


class _Slab(NamedTuple):
    """`shape` is that of its bytes, whose axes are the array's `axes`. The first is the slice axis."""

    offset: int
    shape: tuple[int, ...]
    axes: list[int]


class DecodedStack:
    """An array's planes across `axis`, in a file that has no name, and so goes with its process however that ends."""

    def __init__(self, array: StoredArray, axis: int) -> None:
        self.array, self._axis, self._lock = array, axis, threading.Lock()
        self._slabs: list[_Slab] = []
        has_room = _free_disk_bytes() > array.nbytes + SPARE_BYTES
        self._file: IO[bytes] = tempfile.TemporaryFile() if has_room else io.BytesIO()  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)

    def _decode(self, slabs: Iterator[np.ndarray]) -> None:
        self._file.seek(0)
        places = []
        for slab in slabs:
            # A plane keeps the order that it has in the file, since turning it would cost as much as decoding.
            axes = sorted(range(3), key=lambda axis: (axis != self._axis, -slab.strides[axis]))
            values = np.ascontiguousarray(slab.transpose(axes), self.array.dtype)
            places.append(_Slab(self._file.tell(), values.shape, axes))
            self._file.write(values.data)
        self._slabs = places

    def _read(self, offset: int, shape: tuple[int, ...], axes: list[int]) -> np.ndarray:
        values = np.empty(shape, self.array.dtype)
        self._file.seek(offset)
        self._file.readinto(values.data)  # type: ignore[attr-defined]
        return values.transpose([axes.index(axis) for axis in range(3)])

    def _parts(self, index: int) -> list[_Slab]:
        """Return where a plane lies: within one slab, or partly in each."""
        if not self._slabs:
            self._decode(self.array.slabs())
        parts = []
        for offset, (count, rows, columns), axes in self._slabs:
            if 0 <= index < count:
                parts.append(
                    _Slab(offset + index * rows * columns * self.array.dtype.itemsize, (1, rows, columns), axes)
                )
            index -= count * (self._axis == self.array.slab_axis)
        return parts

    def read_plane(self, index: int) -> np.ndarray:
        with self._lock:
            parts = [self._read(*part) for part in self._parts(index)]
        return np.concatenate(parts, self.array.slab_axis)[along(self._axis, 0)]

    def write_plane(self, index: int, plane: np.ndarray) -> None:
        start, slab_axis = 0, self.array.slab_axis
        with self._lock:
            for offset, shape, axes in self._parts(index):
                stop = start + shape[axes.index(slab_axis)]
                part = np.expand_dims(plane, self._axis)[along(slab_axis, slice(start, stop))]
                self._file.seek(offset)
                self._file.write(part.astype(self.array.dtype, copy=False).transpose(axes).tobytes())
                start = stop

    def slabs(self) -> Iterator[np.ndarray]:
        """Yield the array as `StoredArray.slabs` does."""
        with self._lock:
            self._parts(0)
        for slab in self._slabs:
            with self._lock:
                values = self._read(*slab)
            yield values

    def copy(self) -> "DecodedStack":
        copy = DecodedStack(self.array, self._axis)
        copy._decode(self.slabs())
        return copy


_kept: OrderedDict[Hashable, DecodedStack] = OrderedDict()
_read_in_place: deque[Hashable] = deque(maxlen=4 * _READS_IN_A_ROW)
_lock = threading.Lock()


def _has_room_for(array: StoredArray) -> bool:
    """Tell whether the stacks would still take no more of the disk than they leave."""
    kept_bytes = array.nbytes + sum(stack.array.nbytes for stack in _kept.values())
    return len(_kept) < MOST_STACKS and kept_bytes <= max(_free_disk_bytes() - array.nbytes, SPARE_BYTES)


def _kept_stack(array: StoredArray, axis: int) -> DecodedStack | None:
    """Return the decoded stack, unless its slices are better read where they are."""
    if axis in array.quick_axes or array.shape[axis] == 1:
        return None
    key = (array.identity, _version(array.path), axis, os.getpid())  # a forked process would share the file's place
    with _lock:
        if key not in _kept:
            if array.has_random_access and not _has_room_for(array):
                # Random reads from more stacks than fit would each decode a whole one. Reads in a row repay that.
                _read_in_place.append(key)
                fits_alone = array.nbytes <= max(_free_disk_bytes() - SPARE_BYTES, SPARE_BYTES)
                if _read_in_place.count(key) < _READS_IN_A_ROW or not fits_alone:
                    return None
            while len(_kept) > 1 and not _has_room_for(array):
                _kept.popitem(last=False)
            _kept[key] = DecodedStack(array, axis)
        _kept.move_to_end(key)
        return _kept[key]


def read_plane(array: StoredArray, axis: int, index: int) -> np.ndarray:
    stack = _kept_stack(array, axis)
    return stack.read_plane(index) if stack else array.read_plane(axis, index)


def decode_ahead(array: StoredArray, axis: int) -> None:
    """Decode a stack before its slices are asked for, unless another would have to go."""
    with _lock:
        has_room = _has_room_for(array)
    if has_room:
        read_plane(array, axis, 0)


def writable_copy(array: StoredArray, axis: int) -> DecodedStack:
    stack = _kept_stack(array, axis)
    return stack.copy() if stack else DecodedStack(array, axis)
