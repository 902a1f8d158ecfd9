"""A derived DICOM series: the original's study and geometry, with new pixels and new identifiers."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from ldct_bench import __version__
from ldct_bench.contract.scan import Image
from ldct_bench.data import dicom
from ldct_bench.data.slices import ImageRef

# They describe the old pixels, or how those were encoded.
_STALE = (
    "PixelData",
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "IconImageSequence",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "DataSetTrailingPadding",
)


def quantised(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Rounded and clipped if `dtype` holds whole numbers."""
    if dtype.kind in "iu":
        values = np.clip(values.round(), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)


def _set_pixels(header: Dataset, original: Dataset, new: dict[ImageRef, Image]) -> None:
    """Keep the rescale, but store 16 signed bits where the original fits: air may come back below its floor."""
    stored = original.pixel_array.reshape(-1, original.Rows, original.Columns)
    declared = [key for key in ("PixelPaddingValue", "PixelPaddingRangeLimit") if original.get(key) is not None]
    signed = max([int(stored.max()), *(original.get(key) for key in declared)]) < 2**15
    pixels = stored.astype("<i2" if signed else "<u2")
    for ref, hu in new.items():
        slope, intercept = dicom.rescale(original, ref.frame)
        _, padding = dicom.decode(original, ref.frame, stored[ref.frame])
        values = quantised((hu.astype(np.float64) - intercept) / slope, pixels.dtype)
        pixels[ref.frame] = np.where(padding, pixels[ref.frame], values)
    header.BitsAllocated, header.BitsStored, header.HighBit = 16, 16, 15
    header.PixelRepresentation = int(signed)
    for key in declared:
        header.add_new(key, "SS" if signed else "US", original.get(key))
    header.add_new("PixelData", "OW", pixels.tobytes())


class DerivedSeries:
    def __init__(self, description: str) -> None:
        self.description, self.series_uid = description, uid.generate_uid(None)

    def write(self, source: Path, target: Path, new: dict[ImageRef, Image]) -> None:
        original, header = dicom.read_file(source), Dataset()
        for element in original:
            if element.keyword not in _STALE and element.tag.element:  # element 0 is a group's length
                header.add(pydicom.DataElement(element.tag, element.VR, element.value, already_converted=True))
        _set_pixels(header, original, new)

        header.SOPInstanceUID, header.SeriesInstanceUID = uid.generate_uid(None), self.series_uid
        header.SeriesNumber = int(original.get("SeriesNumber") or 0) % 1_000_000 + 1000
        header.SeriesDescription = f"{self.description} {original.get('SeriesDescription') or ''}"[:64].strip()
        kinds = list(np.atleast_1d(original.get("ImageType") or ()).tolist())
        if original.SOPClassUID == uid.CTImageStorage:
            header.ImageType = ["DERIVED", "SECONDARY", *(kinds[2:] or ["AXIAL"])]
            header.DerivationDescription = f"{self.description}, by ldct-bench {__version__}; for research only"
            origin = Dataset()
            origin.ReferencedSOPClassUID = original.SOPClassUID
            origin.ReferencedSOPInstanceUID = original.get("SOPInstanceUID")
            header.SourceImageSequence = [origin]
        else:  # an enhanced image is always PRIMARY, and says once more per frame what it is
            header.ImageType = ["DERIVED", *kinds[1:]]
            for element in header.iterall():
                if element.keyword == "FrameType":
                    element.value = ["DERIVED", *element.value[1:]]

        header.file_meta = FileMetaDataset()
        header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        header.save_as(target, enforce_file_format=True)
