"""DICOM's JPEG, JPEG-LS and JPEG 2000 frames, which imagecodecs decodes as a plugin of pydicom.

pydicom's own plugins would take four more packages, one of them under the GPL. GDCM reads no 12-bit lossy JPEG.
"""

from collections.abc import Callable

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

_PLUGIN = "ldct-bench"
_END_OF_IMAGE = b"\xff\xd9"
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_CODECS: dict[str, Callable[[bytes], np.ndarray]] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg8_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(_JPEG_2000, imagecodecs.jpeg2k_decode),
}


def plugin_for(syntax: str) -> str:
    """Name the plugin that pydicom is to use, so that the HU do not depend on what else is installed."""
    return _PLUGIN if syntax in _CODECS else ""


def is_available(syntax: str) -> bool:
    """Answer pydicom, which asks this of every plugin."""
    return syntax in _CODECS


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytearray:
    if _END_OF_IMAGE not in codestream:  # libjpeg would make up the missing rows
        raise EOFError("the frame is cut short")
    stored = _CODECS[runner.transfer_syntax](codestream)
    if stored.shape != (runner.rows, runner.columns):
        raise ValueError("the frame is in colour, or not of the size that its header states")
    runner.set_option("bits_allocated", 8 * stored.itemsize)
    return bytearray(stored.data)


for _syntax in _CODECS:
    get_decoder(_syntax).add_plugin(_PLUGIN, (__name__, decode_frame.__name__))
