"""Streams in the gzip and zlib formats."""

import io
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

GZIP, ZLIB, _EITHER = 31, 15, 47
"""As zlib's `wbits`."""
_GZIP_MARK, _READ_BYTES = b"\x1f\x8b", 1 << 18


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
            compressed = self._pending or self._file.read(_READ_BYTES)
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


def deflate(contents: Iterable[bytes], container: int) -> Iterator[bytes]:
    """Yield one stream, in the format `GZIP` or `ZLIB`."""
    compressor = zlib.compressobj(1, wbits=container)
    yield from map(compressor.compress, contents)
    yield compressor.flush()
