"""The image viewer that the report and the readers' page share: its script, and how HU are packed for it."""

import base64
import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ldct_bench.core.scan import Image
from ldct_bench.viewer.prediction import WholeHu, residuals

WINDOWS_HU = {
    "Abdomen": (-160, 240),
    "Liver": (-25, 175),
    "Lung": (-1350, 150),
    "Brain": (0, 80),
    "Bone": (-450, 1050),
    "Wide": (-1000, 1000),
    "Full range": (-1024, 3072),
}
_SCRIPTS = ("unpacking.js", "drawing.js", "gestures.js", "stage.js")
_BLOCK_BYTES = 0xFFFF


def script() -> str:
    return "\n".join((Path(__file__).parent / name).read_text(encoding="utf-8") for name in _SCRIPTS)


def _whole(hu: Image) -> WholeHu:
    return np.clip(np.rint(hu), -32_768, 32_767).astype(np.int16)


def deflated(hu: Image, bases: Sequence[Image] = ()) -> bytes:
    """Return whole HU as a raw deflate stream that is still open, for `packed` to end.

    `bases` are other images of the slice, which make it smaller and which `unpackHu` then needs too. The stream holds
    the counts, weights and codes of `Residuals`, the last two as low bytes and then high bytes.
    """
    weights, counts, codes = residuals(_whole(hu), [_whole(base) for base in bases])
    low, high = codes.astype("<u2").view(np.uint8).reshape(-1, 2).T
    header = counts.astype("<u4").tobytes() + weights.astype("<i2").view(np.uint8).reshape(-1, 2).T.tobytes()
    stream = zlib.compressobj(wbits=-15, memLevel=9, strategy=zlib.Z_RLE)
    blocks = (header, *(part.tobytes() for part in np.split(low, counts.cumsum()) if part.size), high.tobytes())
    # Each block gets a Huffman code of its own.
    parts = [stream.compress(block) + stream.flush(zlib.Z_BLOCK) for block in blocks]
    return b"".join(parts) + stream.flush(zlib.Z_FULL_FLUSH)


def packed_mask(pixels: NDArray[np.bool_]) -> str:
    """Pack a mask as one bit a pixel, set where it differs from the pixel above; then raw deflate and base64."""
    changes = np.packbits(np.diff(pixels, axis=0, prepend=False))
    return base64.b64encode(zlib.compress(changes.tobytes(), level=9, wbits=-15)).decode()


def packed(stream: bytes, like_bytes: int = 0) -> str:
    """End a stream, and return it as base64.

    A smooth image packs smaller, so `like_bytes` fills it with random bytes to another's length.
    """
    blocks = 1 + like_bytes // _BLOCK_BYTES
    spare, ending = max(0, like_bytes - len(stream)), b""
    for block in range(blocks):
        size = min(spare, _BLOCK_BYTES)
        header = bytes([block == blocks - 1]) + size.to_bytes(2, "little") + (size ^ 0xFFFF).to_bytes(2, "little")
        spare, ending = spare - size, ending + header + os.urandom(size)
    return base64.b64encode(stream + ending).decode()


def box_data(box: tuple[slice, slice]) -> dict[str, int]:
    rows, columns = box
    return {
        "top": rows.start,
        "left": columns.start,
        "rows": rows.stop - rows.start,
        "columns": columns.stop - columns.start,
    }
