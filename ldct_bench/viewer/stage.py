"""The image viewer that the report and the readers' page share: its script, and how HU are packed for it."""

import base64
import os
import zlib
from pathlib import Path

import numpy as np

from ldct_bench.core.scan import Image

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


def deflated(hu: Image) -> bytes:
    """Return a raw deflate stream that is still open, for `packed` to end.

    It holds whole HU, differenced along both axes and zigzag-coded: first the low bytes, then the high bytes.
    """
    whole = np.clip(np.rint(hu), -32_768, 32_767).astype(np.int16)
    steps = np.diff(np.diff(whole, axis=0, prepend=np.int16(0)), axis=1, prepend=np.int16(0))  # modulo 2¹⁶
    zigzag = np.ascontiguousarray((steps << 1) ^ (steps >> 15), "<i2").view(np.uint8)
    stream = zlib.compressobj(wbits=-15, strategy=zlib.Z_RLE)
    return stream.compress(zigzag.reshape(-1, 2).T.tobytes()) + stream.flush(zlib.Z_FULL_FLUSH)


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
