"""MetaImage and NRRD: a header of text, and values that follow it or lie in a second file.

ITK interprets the header. It can only read and write a compressed volume whole, so the values are streamed here.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import SimpleITK

from ldct_bench.data.io.compression import deflate
from ldct_bench.data.io.stored import RawArray, along

_FIELD = re.compile(rb"\s*([A-Za-z ]+?)\s*(?:=|:(?!=))\s*(.*?)\s*")
_OF_THE_VALUES = {
    *("binarydata", "binarydatabyteordermsb", "elementbyteordermsb", "compresseddata", "compresseddatasize"),
    *("headersize", "elementmin", "elementmax", "elementdatafile"),
    *("encoding", "endian", "byteskip", "lineskip", "min", "max", "datafile"),
}
"""The fields that a copy states anew, or drops. They are compared in lower case and without spaces."""


class _Header(NamedTuple):
    fields: dict[str, str]
    kept_lines: list[bytes]
    length: int


class _Storage(NamedTuple):
    """`is_plain`: the values are binary, raw or deflated, and nothing is to be skipped before them."""

    data_file: str
    byte_order: str
    is_compressed: bool
    is_plain: bool


def _is_metaimage(path: Path) -> bool:
    return path.suffix.lower() in (".mha", ".mhd")


def reader(path: Path) -> Any:
    """Return ITK's reader, which has read the header."""
    file_reader = SimpleITK.ImageFileReader()
    file_reader.SetImageIO("MetaImageIO" if _is_metaimage(path) else "NrrdImageIO")
    file_reader.SetFileName(str(path))
    file_reader.ReadImageInformation()
    return file_reader


def _read_header(path: Path) -> _Header:
    fields, kept_lines = dict[str, str](), []
    with path.open("rb") as file:
        for line in file:
            if not line.strip() and not _is_metaimage(path):
                break
            field = _FIELD.fullmatch(line)
            key = field[1].decode().replace(" ", "").lower() if field else ""
            fields[key] = os.fsdecode(field[2]) if field else ""
            if key not in _OF_THE_VALUES:
                kept_lines.append(line.rstrip(b"\r\n") + b"\n")
            if key == "elementdatafile" or (key == "datafile" and fields[key].startswith("LIST")):
                break
        return _Header(fields, kept_lines, file.tell())


def _metaimage_storage(fields: dict[str, str]) -> _Storage:
    def is_true(key: str, default: str) -> bool:
        return fields.get(key, default).startswith(("T", "t", "1"))

    return _Storage(
        "" if fields["elementdatafile"].upper() == "LOCAL" else fields["elementdatafile"],
        ">" if is_true("binarydatabyteordermsb", fields.get("elementbyteordermsb", "False")) else "<",
        is_true("compresseddata", "False"),
        is_true("binarydata", "True") and fields.get("headersize", "0") == "0",
    )


def _nrrd_storage(fields: dict[str, str]) -> _Storage:
    encoding, skips = fields["encoding"].lower(), {fields.get(key, "0") for key in ("byteskip", "lineskip")}
    return _Storage(
        fields.get("datafile", ""),
        ">" if fields.get("endian", "").lower() == "big" else "<",
        encoding in ("gz", "gzip"),
        encoding in ("raw", "gz", "gzip") and skips == {"0"},
    )


class ItkArray(RawArray):
    """Values that are stored in some rarer way, such as text or a file per slice, are left to ITK, and read whole."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self._header_file, self._header = path, _read_header(path)
        self.identity = (path, *self._header.fields.items())
        self._storage = storage = (_metaimage_storage if _is_metaimage(path) else _nrrd_storage)(self._header.fields)
        data_file = path.parent / storage.data_file if storage.data_file else path
        self._is_plain = storage.is_plain and data_file.is_file()
        dtype = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader(path).GetPixelID())).dtype
        super().__init__(
            data_file if self._is_plain else path,
            shape,
            dtype.newbyteorder(storage.byte_order),
            "F",
            start=0 if storage.data_file else self._header.length,
            is_mappable=self._is_plain and not storage.is_compressed,
            is_deflated=storage.is_compressed,
        )

    def slabs(self) -> Iterator[np.ndarray]:
        if self._is_plain:
            yield from super().slabs()
            return
        values = SimpleITK.GetArrayFromImage(reader(self._header_file).Execute()).reshape(self.shape[::-1]).T
        yield from (values[along(2, span)].astype(self.dtype) for span in self.slab_spans())

    def _header_of_copy(self, data_file: str, data_bytes: int) -> bytes:
        """Return a header whose length does not depend on `data_bytes`."""
        is_big_endian, is_compressed = self._storage.byte_order == ">", self.is_deflated
        if _is_metaimage(self._header_file):
            lines = ["BinaryData = True", f"BinaryDataByteOrderMSB = {is_big_endian}"]
            lines += [f"CompressedData = {is_compressed}", *[f"CompressedDataSize = {data_bytes:12}"] * is_compressed]
            lines += [f"ElementDataFile = {data_file or 'LOCAL'}"]
        else:
            lines = [f"endian: {'big' if is_big_endian else 'little'}"]
            lines += [f"encoding: {'gzip' if is_compressed else 'raw'}", f"data file: {data_file}" if data_file else ""]
        return b"".join(self._header.kept_lines) + os.fsencode("\n".join([*lines, ""]))

    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        content: Iterable[bytes] = (slab.tobytes("F") for slab in slabs)
        if self.is_deflated:
            content = deflate(content, "zlib" if _is_metaimage(target) else "gzip")
        data_file = ""
        if compressed_suffix := {".mhd": ".zraw", ".nhdr": ".raw.gz"}.get(target.suffix.lower()):
            # ITK takes a `%` in this name for a pattern.
            data_file = target.stem.replace("%", "pct") + (compressed_suffix if self.is_deflated else ".raw")
        with target.with_name(data_file or target.name).open("wb") as file:
            file.write(b"" if data_file else self._header_of_copy("", 0))
            data_bytes = sum(map(file.write, content))
        with target.open("wb" if data_file else "r+b") as file:
            file.write(self._header_of_copy(data_file, data_bytes))
