"""An array in a file, read and written in slabs, so that memory does not grow with it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

import numpy as np

from ldct_bench.data.io.compression import deflate, inflating

SLAB_BYTES = 16 << 20


def stack_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the shape with three axes: those of length one are dropped, and a lone slice gets a first one."""
    sides = [side for side in shape if side > 1] if len(shape) > 2 else shape
    return (1, *sides) if len(sides) == 2 else tuple(sides)


def along(axis: int, part: int | slice) -> tuple[int | slice, ...]:
    """Return the index that takes `part` of one axis of three, and all of the others."""
    return tuple(part if other == axis else slice(None) for other in range(3))


class StoredArray(ABC):
    """A file's array of three axes. A *plane* lies across one, and a *slab* is a run of planes across `slab_axis`.

    Attributes:
        path: The file of its values, which may not be that of its header.
        identity: Tells it from other arrays in that file.
        quick_axes: Those across which `read_plane` costs no more than the plane's own bytes.
        has_random_access: `read_plane` need not read the whole array.
    """

    identity: Hashable = None
    quick_axes: Collection[int] = ()
    has_random_access = False

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype, slab_axis: int) -> None:
        if dtype.kind not in "biuf":
            raise ValueError(f"it holds {dtype.name} values, not real numbers")
        self.path, self.shape, self.dtype, self.slab_axis = path, shape, dtype, slab_axis
        self.nbytes = math.prod(shape) * dtype.itemsize

    def slab_spans(self, multiple_of: int = 1) -> list[slice]:
        """Cut `slab_axis` into parts of about `SLAB_BYTES`."""
        length = self.shape[self.slab_axis]
        step = max(1, SLAB_BYTES * length // self.nbytes // multiple_of) * multiple_of
        return [slice(start, min(start + step, length)) for start in range(0, length, step)]

    @abstractmethod
    def slabs(self) -> Iterator[np.ndarray]:
        """Yield the whole array, in the order of the file."""

    @abstractmethod
    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        """Copy the file, with other values in place of `self.slabs()`. All else that it holds is kept."""

    def read_plane(self, axis: int, index: int) -> np.ndarray:
        return np.array(np.concatenate(list(self.slabs()), self.slab_axis)[along(axis, index)])


class RawArray(StoredArray):
    """Values that follow each other in a stream.

    Args:
        start: Where in the file the stream begins.
        offset: Where in the stream the values begin.
        is_mappable: They lie in the file as they do in memory.
        is_deflated: The stream is gzip's or zlib's.
    """

    def __init__(
        self,
        path: Path,
        shape: tuple[int, ...],
        dtype: np.dtype,
        order: Literal["C", "F"],
        offset: int = 0,
        *,
        start: int = 0,
        is_mappable: bool = False,
        is_deflated: bool = False,
    ) -> None:
        super().__init__(path, shape, dtype, 0 if order == "C" else 2)
        self.order, self.offset, self.start, self.is_deflated = order, offset, start, is_deflated
        self.stored_dtype, self._is_mappable = dtype, is_mappable
        if is_mappable:
            self.quick_axes, self.has_random_access = [self.slab_axis], True

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file:
            file.seek(self.start)
            yield inflating(file) if self.is_deflated else file

    def slabs(self) -> Iterator[np.ndarray]:
        with self.opened() as stream:
            stream.read(self.offset)
            for span in self.slab_spans():
                shape = list(self.shape)
                shape[self.slab_axis] = span.stop - span.start
                if len(content := stream.read(size := math.prod(shape) * self.stored_dtype.itemsize)) < size:
                    raise EOFError("it ends before its values do")
                values = np.frombuffer(content, self.stored_dtype).reshape(shape, order=self.order)
                yield values.astype(self.dtype, copy=False)
            while not self._is_mappable and stream.read(1 << 16):  # a checksum comes last
                pass

    def read_plane(self, axis: int, index: int) -> np.ndarray:
        if not self._is_mappable:
            return super().read_plane(axis, index)
        values = np.memmap(self.path, self.stored_dtype, "r", self.start + self.offset, self.shape, self.order)
        return np.array(values[along(axis, index)], self.dtype)

    def content(self, slabs: Iterable[np.ndarray]) -> Iterator[bytes]:
        """Yield the bytes of the stream, with these values."""
        with self.opened() as stream:
            yield stream.read(self.offset)
        yield from (slab.tobytes(self.order) for slab in slabs)

    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        with target.open("wb") as file:
            file.writelines(deflate(self.content(slabs), "gzip") if self.is_deflated else self.content(slabs))
