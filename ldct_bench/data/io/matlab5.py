"""Putting new values into a .mat file before version 7.3. All else is copied as bytes, as SciPy cannot write it all.

After its header, such a file is a row of elements, each with a tag of its type and length. A variable is a matrix
element, which may be compressed. It holds elements for its class, shape and name, and then its values or, in a cell
or struct, one matrix element for each member.
"""

import io
import struct
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from scipy.io import savemat
from scipy.io.matlab import varmats_from_mat

from ldct_bench.core.errors import UsageError

_HEADER_BYTES, _WORKSPACE_POINTER = 128, 116
_TAG = struct.Struct("=II")
_MATRIX, _COMPRESSED = 14, 15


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


def _matrix(name: str, values: np.ndarray) -> bytes:
    savemat(content := io.BytesIO(), {name: values})
    return content.getvalue()[_HEADER_BYTES:]


def _member(values: np.ndarray) -> bytes:
    """Return a matrix with no name, as cells and structs hold them."""
    cell = np.empty(1, object)
    cell[0] = values
    return list(_elements(_matrix("cell", cell)))[-1][1]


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


def _changed(stored: bytes, variable: str, new: Mapping[tuple[int, ...], np.ndarray]) -> bytes:
    if () in new:
        return _matrix(variable, new[()])
    is_compressed = _TAG.unpack_from(stored)[0] == _COMPRESSED
    return _with_members(zlib.decompress(stored[_TAG.size :]) if is_compressed else stored, new)


def write_copy(source: Path, target: Path, variable: str, new: Mapping[tuple[int, ...], np.ndarray]) -> None:
    """Copy a file, with other arrays in one variable.

    Args:
        new: By route: which member to take at each depth, in the stored order. An empty one is the variable itself.
    """
    with source.open("rb") as original, target.open("wb") as copy:
        header = original.read(_HEADER_BYTES)
        if header[-2:] != (b"IM" if sys.byteorder == "little" else b"MI"):
            raise UsageError(f"{source} has another byte order than this machine: save it again in MATLAB")
        copy.write(header)
        for name, content in varmats_from_mat(original):
            stored = content.getvalue()[_HEADER_BYTES:]
            if not name:  # the data of objects and function handles, to which the header points
                place = copy.tell()
                copy.seek(_WORKSPACE_POINTER)
                copy.write(place.to_bytes(8, sys.byteorder))
                copy.seek(place)
            if name == variable:
                stored = _tagged(_COMPRESSED, zlib.compress(_changed(stored, variable, new)))
            copy.write(stored)
