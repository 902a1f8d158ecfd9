"""Milliseconds to decode each compressed DICOM slice of a folder: `dicom_decoding.py FOLDER`.

Its peers are the plugins of pydicom that are installed: python-gdcm, pyjpegls, or pylibjpeg with its decoders.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from common import print_head, print_row, side_by_side
from pydicom.pixels import get_decoder, pixel_array

from ldct_bench.data.io.jpeg_frames import plugin_for

PEERS = ("gdcm", "pylibjpeg", "pyjpegls")

if __name__ == "__main__":
    print_head(["File", "Compression", "ldct-bench", *PEERS])
    for path in sorted(Path(sys.argv[1]).iterdir()):
        image = pydicom.dcmread(path)
        if not (ours := plugin_for(syntax := image.file_meta.TransferSyntaxUID)):
            continue
        plugins = [plugin for plugin in (ours, *PEERS) if plugin in get_decoder(syntax).available_plugins]
        decoders = {plugin: partial(pixel_array, image, decoding_plugin=plugin) for plugin in plugins}
        for decode in decoders.values():
            np.testing.assert_array_equal(decode(), decoders[ours]())
        seconds = side_by_side(decoders, repeats=50)
        print_row([path.name, syntax.name, *(1000 * seconds[p] if p in seconds else "" for p in (ours, *PEERS))])
