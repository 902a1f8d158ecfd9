"""The bytes of a .mat file before version 7.3. SciPy can neither read a part of an array, nor write all that it reads.

After its header, such a file is a row of elements, each with a tag of its type and length. A variable is a matrix
element, which may be compressed. It holds elements for its class, shape and name, and then its values or, in a cell
or struct, one matrix element for each member.
"""

import io
import shutil
import struct
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import savemat, whosmat

from ldct_bench.core.errors import UsageError
from ldct_bench.data.io.compression import deflate, inflating
from ldct_bench.data.io.stored import RawArray

_HEADER_BYTES, _WORKSPACE_POINTER = 128, 116
_TAG = struct.Struct("=II")
_MATRIX, _COMPRESSED, _COMPLEX_FLAG = 14, 15, 0x800
_KINDS = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 9, "i8": 12, "u8": 13}
_DTYPES = {kind: np.dtype(name) for name, kind in _KINDS.items()}


class _Element(NamedTuple):
    """Where a variable lies in its file, from its tag on."""

    start: int
    end: int
    is_compressed: bool

    @property
    def matrix_start(self) -> int:
        return self.start + _TAG.size * self.is_compressed


def _tagged(kind: int, content: bytes) -> bytes:
    return _TAG.pack(kind, len(content)) + content


def _elements(matrix: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the bytes of each element within a matrix."""
    start = _TAG.size
    while start < len(matrix):
        kind, length = _TAG.unpack_from(matrix, start)
        lies_in_its_tag = kind >> 16
        end = start + _TAG.size + (0 if lies_in_its_tag else length + -length % 8)
        yield kind, matrix[start:end]
        start = end


def _member(values: np.ndarray) -> bytes:
    """Return a matrix with no name, as cells and structs hold them."""
    cell = np.empty(1, object)
    cell[0] = values
    savemat(content := io.BytesIO(), {"cell": cell})
    return list(_elements(content.getvalue()[_HEADER_BYTES:]))[-1][1]


def _with_members(matrix: bytes, new: Mapping[tuple[int, ...], np.ndarray]) -> bytes:
    if () in new:
        return _member(new[()])
    by_member: dict[int, dict[tuple[int, ...], np.ndarray]] = defaultdict(dict)
    for route, values in new.items():
        by_member[route[0]][route[1:]] = values
    elements, member = [], -1
    for kind, element in _elements(matrix):
        member += kind == _MATRIX
        elements.append(_with_members(element, by_member[member]) if member in by_member else element)
    return _tagged(_MATRIX, b"".join(elements))


def has_our_byte_order(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)[-2:] == (b"IM" if sys.byteorder == "little" else b"MI")


def _find(path: Path, variable: str) -> _Element:
    end = _HEADER_BYTES
    with path.open("rb") as file:
        for name, _, _ in whosmat(path):
            start = file.seek(end)
            kind, length = _TAG.unpack(file.read(_TAG.size))
            end = start + _TAG.size + length
            if name == variable:
                return _Element(start, end, kind == _COMPRESSED)
    raise ValueError(f"it holds no {variable}")


def _read_matrix(path: Path, element: _Element, most_bytes: int = 2**32) -> bytes:
    with path.open("rb") as file:
        file.seek(element.matrix_start)
        stream = inflating(file) if element.is_compressed else file
        tag = stream.read(_TAG.size)
        return tag + stream.read(min(most_bytes, _TAG.unpack(tag)[1]))


def _write_copy(source: Path, target: Path, element: _Element, matrix: Iterable[bytes]) -> None:
    """Copy a file, with another matrix in place of one variable's."""
    shutil.copyfile(source, target)
    with source.open("rb") as original, target.open("r+b") as copy:
        copy.seek(element.matrix_start)
        length = sum(map(copy.write, deflate(matrix, "zlib") if element.is_compressed else matrix))
        shift = copy.tell() - original.seek(element.end)
        shutil.copyfileobj(original, copy)
        copy.truncate()
        if element.is_compressed:
            copy.seek(element.start)
            copy.write(_TAG.pack(_COMPRESSED, length))
        # The header may point to the data of objects and function handles.
        original.seek(copy.seek(_WORKSPACE_POINTER))
        if element.end <= (workspace := int.from_bytes(original.read(8), sys.byteorder)) < source.stat().st_size:
            copy.write((workspace + shift).to_bytes(8, sys.byteorder))


def write_members(source: Path, target: Path, variable: str, new: Mapping[tuple[int, ...], np.ndarray]) -> None:
    """Copy a file, with other arrays in one cell or struct.

    Args:
        new: By route: which member to take at each depth, in the stored order.
    """
    if not has_our_byte_order(source):
        raise UsageError(f"{source} has another byte order than this machine: save it again in MATLAB")
    element = _find(source, variable)
    _write_copy(source, target, element, [_with_members(_read_matrix(source, element), new)])


class NumericVariable(RawArray):
    """A variable that is one array, of the class `dtype`. Its whole numbers may be stored in a smaller type."""

    def __init__(self, path: Path, variable: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._element = element = _find(path, variable)
        (_, flags), (_, sides), (_, name), (kind, _) = islice(_elements(_read_matrix(path, element, 4096)), 4)
        if _TAG.unpack_from(flags, _TAG.size)[0] & _COMPLEX_FLAG:
            raise ValueError("it holds complex values, not real numbers")
        self._description = flags + sides + name
        super().__init__(
            path,
            shape,
            dtype,
            "F",
            len(self._description) + 2 * _TAG.size,
            start=element.matrix_start,
            is_mappable=not element.is_compressed,
            is_deflated=element.is_compressed,
        )
        self.stored_dtype = _DTYPES[kind]

    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        head, padding = self._description + _TAG.pack(_KINDS[self.dtype.str[1:]], self.nbytes), bytes(-self.nbytes % 8)
        tag = _TAG.pack(_MATRIX, len(head) + self.nbytes + len(padding))
        values = (slab.tobytes("F") for slab in slabs)
        _write_copy(self.path, target, self._element, chain([tag + head], values, [padding]))
