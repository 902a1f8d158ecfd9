"""Streams in the gzip and zlib formats."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, Literal

from ldct_bench.core.threads import in_threads

_BARE, _EITHER = -15, 47
"""As zlib's `wbits`: with no header, and with that of gzip or zlib."""
_GZIP_HEADER, _ZLIB_HEADER = bytes.fromhex("1f8b08000000000004ff"), bytes.fromhex("7801")
"""Of the fastest level, with no name or time (RFC 1952 and 1950)."""
_GZIP_MARK, _PART_BYTES = _GZIP_HEADER[:2], 1 << 19


class _Inflater(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._member, self._pending = file, zlib.decompressobj(_EITHER), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            if self._member.eof:
                self._pending += self._file.read(len(_GZIP_MARK))
                if not self._pending.startswith(_GZIP_MARK):  # a gzip file may be several in a row
                    return 0
                self._member = zlib.decompressobj(_EITHER)
            compressed = self._pending or self._file.read(_PART_BYTES)
            content = self._member.decompress(compressed, len(buffer))
            self._pending = self._member.unused_data or self._member.unconsumed_tail
            if content:
                buffer[: len(content)] = content
                return len(content)
            if not compressed:
                raise EOFError("it ends before its values do")


def inflating(file: IO[bytes]) -> IO[bytes]:
    """Return the content of the stream that begins at the file's present place. Python has no such reader for zlib."""
    return io.BufferedReader(_Inflater(file))


def _deflate_part(part: memoryview) -> bytes:
    """Return blocks that end on a whole byte, so that the next part's can follow."""
    compressor = zlib.compressobj(1, wbits=_BARE)
    return compressor.compress(part) + compressor.flush(zlib.Z_SYNC_FLUSH)


def deflate(contents: Iterable[bytes], container: Literal["gzip", "zlib"]) -> Iterator[bytes]:
    """Yield one stream, whose parts are compressed side by side, as pigz does. It is the same on any machine."""
    add_to_checksum = zlib.crc32 if container == "gzip" else zlib.adler32
    checksum, length = add_to_checksum(b""), 0
    yield _GZIP_HEADER if container == "gzip" else _ZLIB_HEADER
    for content in contents:
        checksum, length = add_to_checksum(content, checksum), length + len(content)
        parts = [memoryview(content)[start : start + _PART_BYTES] for start in range(0, len(content), _PART_BYTES)]
        yield from in_threads(_deflate_part, parts)
    yield zlib.compress(b"", wbits=_BARE)  # the last block
    yield struct.pack("<II", checksum, length % 2**32) if container == "gzip" else struct.pack(">I", checksum)
