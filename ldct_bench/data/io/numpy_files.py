"""NumPy's .npy, and the archives of them in .npz. Nothing is unpickled."""

import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np

from ldct_bench.core.array_files import PARSING_A_HEADER, load_npy
from ldct_bench.data.io.stored import RawArray, stack_shape

_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
"""Version 3 is for the names of fields, and so of no image."""


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Literal["C", "F"]
    length: int


def _member_header(archive: zipfile.ZipFile, member: str) -> _Header | None:
    with archive.open(member) as stream:
        if not (read_header := _HEADER_READERS.get(np.lib.format.read_magic(stream))):
            return None
        with PARSING_A_HEADER:
            shape, is_fortran, dtype = read_header(stream)
        return _Header(shape, dtype, "F" if is_fortran else "C", stream.tell())


def npz_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the arrays of real numbers, from their headers alone."""
    with zipfile.ZipFile(path) as archive:
        headers = {name: _member_header(archive, name) for name in archive.namelist() if name.endswith(".npy")}
    return {
        name.removesuffix(".npy"): header.shape
        for name, header in headers.items()
        if header and header.dtype.kind in "iuf"
    }


def npy_array(path: Path) -> RawArray:
    mapped = load_npy(path, mmap_mode="r")
    order: Literal["C", "F"] = "C" if mapped.flags.c_contiguous else "F"
    return RawArray(path, stack_shape(mapped.shape), mapped.dtype, order, mapped.offset, is_mappable=True)


class NpzArray(RawArray):
    def __init__(self, path: Path, name: str) -> None:
        self.identity = self._member = f"{name}.npy"
        with zipfile.ZipFile(path) as archive:
            if not (header := _member_header(archive, self._member)):
                raise ValueError(f"{name} holds no real numbers")
        super().__init__(path, stack_shape(header.shape), header.dtype, header.order, header.length)

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(self.path) as archive, archive.open(self._member) as stream:
            yield stream

    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        with zipfile.ZipFile(self.path) as old, zipfile.ZipFile(target, "w", compresslevel=1) as new:
            for member in old.infolist():
                new.compression = member.compress_type
                with old.open(member) as original, new.open(member.filename, "w", force_zip64=True) as copy:
                    if member.filename == self._member:
                        copy.writelines(self.content(slabs))
                    else:
                        shutil.copyfileobj(original, copy)
