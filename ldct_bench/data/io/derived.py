"""A derived DICOM series: the original's study and geometry, with new pixels and new identifiers."""

import io
import warnings
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.datadict import keyword_for_tag
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element

from ldct_bench.core.scan import Image
from ldct_bench.core.version import __version__
from ldct_bench.data.io import dicom
from ldct_bench.data.io.quantising import quantised
from ldct_bench.data.io.slices import ImageRef

# They describe the old pixels, or how those were encoded.
_STALE = (
    "PixelData",
    "PixelPaddingValue",
    "PixelPaddingRangeLimit",
    "PlanarConfiguration",
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "IconImageSequence",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
    "DataSetTrailingPadding",
)


def _copied(original: Dataset, encodings: str | list[str] | None) -> Dataset:
    """Copy all of a header but what is stale.

    A value that does not fit its VR, as in some vendors' tags, is kept as bytes, in UN.
    """
    copy, encodings = Dataset(), original.get("SpecificCharacterSet") or encodings
    for tag in list(original.keys()):
        if tag.group < 8 or not tag.element or keyword_for_tag(tag) in _STALE:  # element 0 is a group's length
            continue
        raw = original.get_item(tag)
        try:
            element = original[tag]
            value = [_copied(item, encodings) for item in element.value] if element.VR == "SQ" else element.value
            element = pydicom.DataElement(tag, element.VR, value, already_converted=element.VR != "SQ")
            trial = DicomBytesIO()
            trial.is_little_endian, trial.is_implicit_VR = True, False
            write_data_element(trial, element, encodings)
        except Exception:  # pydicom has a different one for every VR
            if not isinstance(raw.value, bytes):
                continue
            element = pydicom.DataElement(tag, "OB", raw.value + b"\0" * (len(raw.value) % 2))
            element.VR = "UN"
        copy[tag] = element
    return copy


def _set_pixels(header: Dataset, source: Path, original: Dataset, new: dict[ImageRef, Image]) -> int:
    """Keep the rescale, but store signed bits where the original fits: air may come back below its floor.

    Padding and unchanged pixels keep their stored value. Returns how many others saturated.
    """
    frames = range(int(original.get("NumberOfFrames") or 1))
    stored = np.stack([dicom.read_stored(source, original, frame) for frame in frames])
    bits, declared, saturated = max(16, 8 * stored.itemsize), dicom.declared_padding(original), 0
    signed = max([int(stored.max()), *declared.values()]) < 2 ** (bits - 1)
    pixels = stored.astype(f"<{'i' if signed else 'u'}{bits // 8}")
    for ref, hu in new.items():
        slope, intercept = dicom.rescale(original, ref.frame)
        before, padding = dicom.decode(original, ref.frame, stored[ref.frame])
        values, beyond = quantised((hu.astype(np.float64) - intercept) / slope, pixels.dtype)
        changed = ~padding & (hu != before)
        pixels[ref.frame][changed], saturated = values[changed], saturated + int(beyond[changed].sum())
    header.BitsAllocated, header.BitsStored, header.HighBit = bits, bits, bits - 1
    header.PixelRepresentation = int(signed)
    for keyword, value in declared.items():
        if value < 2**15 or not signed:
            header.add_new(keyword, "SS" if signed else "US", value)
    header.add_new("PixelData", "OW", pixels.tobytes())
    return saturated


def _item(**tags: object) -> Dataset:
    item = Dataset()
    for keyword, value in tags.items():
        setattr(item, keyword, value)
    return item


def _coded(value: str, meaning: str, scheme: str = "DCM") -> list[Dataset]:
    return [_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _instance(original: pydicom.FileDataset, **tags: object) -> list[Dataset]:
    """Return a sequence that refers to `original`: an empty one, if an anonymiser took its UID."""
    if not original.get("SOPInstanceUID"):
        return []
    sop_class = dicom.sop_class_of(original)
    return [_item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=original.SOPInstanceUID, **tags)]


def _derive_frames(header: Dataset, original: pydicom.FileDataset, description: str) -> None:
    """Give each frame of an enhanced image its Derivation Image group, which names the frame that it was made from."""
    for shared in header.get("SharedFunctionalGroupsSequence", []):
        shared.pop("DerivationImageSequence", None)  # a group is either shared or per frame
    for number, groups in enumerate(header.PerFrameFunctionalGroupsSequence, start=1):
        purpose = _coded("121322", "Source image for image processing operation")
        source = _instance(
            original,
            ReferencedFrameNumber=number,
            PurposeOfReferenceCodeSequence=purpose,
            SpatialLocationsPreserved="YES",
        )
        # DICOM's derivation codes (CID 7203) have none for taking noise out or putting it in, but may be extended.
        code = _coded("NOISE", "Noise reduction or insertion", "99LDCTBENCH")
        groups.DerivationImageSequence = [
            _item(DerivationDescription=description, DerivationCodeSequence=code, SourceImageSequence=source)
        ]
    header.pop("SourceImageEvidenceSequence", None)
    if instance := _instance(original):
        series = _item(SeriesInstanceUID=original.get("SeriesInstanceUID"), ReferencedSOPSequence=instance)
        study = _item(StudyInstanceUID=original.get("StudyInstanceUID"), ReferencedSeriesSequence=[series])
        header.SourceImageEvidenceSequence = [study]


class DerivedSeries:
    def __init__(self, description: str) -> None:
        self.description, self.series_uid = description, uid.generate_uid(None)

    def _describe(self, header: Dataset, original: pydicom.FileDataset) -> None:
        header.SOPClassUID = dicom.sop_class_of(original)
        header.SOPInstanceUID, header.SeriesInstanceUID = uid.generate_uid(None), self.series_uid
        header.add_new("SeriesNumber", "IS", dicom.whole_number(original, "SeriesNumber") % 1_000_000 + 1000)
        header.SeriesDescription = f"{self.description} {original.get('SeriesDescription') or ''}"[:64].strip()
        earlier = dicom.derivation_of(original, 0)
        derivation = f"{self.description}, by ldct-bench {__version__}; for research only"
        derivation = f"{derivation}. From: {earlier}"[:1024] if "ldct-bench" in earlier else derivation
        kinds = list(np.atleast_1d(original.get("ImageType") or ()).tolist())
        if "PerFrameFunctionalGroupsSequence" in header:  # an enhanced image is PRIMARY, and says per frame what it is
            header.ImageType = ["DERIVED", *kinds[1:]]
            for element in header.iterall():
                if element.keyword == "FrameType":
                    element.value = ["DERIVED", *element.value[1:]]
            _derive_frames(header, original, derivation)
            return
        header.DerivationDescription = derivation
        header.ImageType = ["DERIVED", "SECONDARY", *(kinds[2:] or ["AXIAL"])]
        if source := _instance(original):
            header.SourceImageSequence = source

    def write(self, source: Path, target: Path, new: dict[ImageRef, Image]) -> int:
        """Write a copy of `source` with the `new` pixels, and return how many of them saturated."""
        with warnings.catch_warnings(action="ignore"):  # the original's breaches of the rules are not ours to fix
            original = dicom.read_file(source)
            header = _copied(original, None)
            saturated = _set_pixels(header, source, original, new)
            self._describe(header, original)
            header.file_meta = FileMetaDataset()
            header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            header.save_as(content := io.BytesIO(), enforce_file_format=True)  # it would hide that a disk is full
        target.write_bytes(content.getbuffer())
        return saturated
