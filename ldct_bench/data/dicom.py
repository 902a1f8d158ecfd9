"""Reading CT DICOM: which files are slices, where they lie, and their HU."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.pixels.utils import pixel_array

from ldct_bench.contract.scan import PADDING_HU, Image
from ldct_bench.data.slices import ImageRef, Slice

PROJECTIONS = "projection files"
_CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_PROJECTION_GROUP = 0x7031  # DICOM-CT-PD keeps the gantry's place here
_UNDEFINED_LENGTH = 0xFFFFFFFF


def is_dicom(path: Path) -> bool:
    """By content: the marker after the preamble, or, without one, a first tag of group 0008."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (start[:2] == b"\x08\x00" and start[3:4] == b"\x00")


def read_file(path: Path, *, pixels: bool = True) -> pydicom.FileDataset:
    with warnings.catch_warnings(action="ignore"):  # scanners break the rules on text that we never use
        header = pydicom.dcmread(path, force=True, defer_size=None if pixels else 2048)
    if "TransferSyntaxUID" not in header.file_meta:
        implicit = header.original_encoding[0]
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return header


def frame_value(header: pydicom.Dataset, frame: int, group: str, keyword: str) -> Any:
    """A tag from the frame's functional group, the shared one or the top level; None if it is nowhere."""
    if "SharedFunctionalGroupsSequence" in header or "PerFrameFunctionalGroupsSequence" in header:
        per_frame = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
        for groups in (*per_frame, *header.get("SharedFunctionalGroupsSequence", [])):
            for item in groups.get(group, []):
                if item.get(keyword) is not None:
                    return item.get(keyword)
    return header.get(keyword)


def why_no_slice(header: pydicom.FileDataset) -> str | None:
    """The kind of stray file that this is, or None for a CT image.

    Raises:
        EOFError: The file is cut short.
    """
    sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    if not sop_class or not (len(header) or uid.UID(sop_class).keyword):
        raise EOFError("it ends within its header")
    described = str(header.get("SeriesDescription") or "").lower()
    if "dose projections" in described or any(tag >> 16 == _PROJECTION_GROUP for tag in header.keys()):  # noqa: SIM118
        return PROJECTIONS
    if sop_class not in _CT_CLASSES:
        return "DICOM files that are no CT images"
    image_type = header.get("ImageType") or ()
    if "LOCALIZER" in image_type:
        return "localisers"
    if "SCREEN SAVE" in image_type or "CT_SOM5 PROT" in image_type or header.get("SamplesPerPixel", 1) != 1:
        return "screen captures"
    pixels: Any = header.get_item("PixelData", keep_deferred=True)
    if pixels is None:
        raise EOFError("it ends before its pixels do")
    deflated = header.file_meta.TransferSyntaxUID == uid.DeflatedExplicitVRLittleEndian
    sized = isinstance(pixels, RawDataElement) and pixels.length != _UNDEFINED_LENGTH and not deflated
    if sized and pixels.value_tell + pixels.length > Path(str(header.filename)).stat().st_size:
        raise EOFError("it ends before its pixels do")
    return None


def _numbers(values: Any) -> tuple[float, ...] | None:
    return tuple(map(float, values)) if values else None


def slices_of(path: Path, header: pydicom.Dataset) -> list[Slice]:
    return [_slice(path, header, frame) for frame in range(int(header.get("NumberOfFrames") or 1))]


def _slice(path: Path, header: pydicom.Dataset, frame: int) -> Slice:
    corner = _numbers(frame_value(header, frame, "PlanePositionSequence", "ImagePositionPatient"))
    axes = _numbers(frame_value(header, frame, "PlaneOrientationSequence", "ImageOrientationPatient"))
    spacing = _numbers(frame_value(header, frame, "PixelMeasuresSequence", "PixelSpacing"))
    thickness = frame_value(header, frame, "PixelMeasuresSequence", "SliceThickness")
    kernel = frame_value(header, frame, "CTReconstructionSequence", "ConvolutionKernel") or ""
    location = header.get("SliceLocation")
    normal = np.cross(axes[:3], axes[3:]) if axes else (0, 0, 1)
    return Slice(
        ImageRef(str(path), "dicom", frame),
        shape=(header.Rows, header.Columns),
        series_id=str(header.get("SeriesInstanceUID") or path.parent),
        number=None if corner else frame + int(header.get("InstanceNumber") or 0),
        spacing_mm=(spacing[0], spacing[1]) if spacing else None,
        thickness_mm=float(thickness) if thickness else None,
        position_mm=float(np.dot(corner, normal)) if corner else None,
        corner_mm=corner,
        axes=axes,
        location_mm=None if location in (None, "") else float(location),
        patient_name=str(header.get("PatientName") or ""),
        patient_id=str(header.get("PatientID") or ""),
        description=str(header.get("SeriesDescription") or ""),
        kernel=kernel if isinstance(kernel, str) else kernel[0],
        made_here="by ldct-bench" in str(header.get("DerivationDescription") or ""),
    )


def rescale(header: pydicom.Dataset, frame: int) -> tuple[float, float]:
    """Slope and intercept, from stored values to HU."""
    slope, intercept = (
        frame_value(header, frame, "PixelValueTransformationSequence", keyword)
        for keyword in ("RescaleSlope", "RescaleIntercept")
    )
    unit = str(frame_value(header, frame, "PixelValueTransformationSequence", "RescaleType") or "HU").upper()
    if unit in ("MGML", "Z_EFF", "ED", "EDW", "PCT", "OD"):
        raise ValueError(f"its values are in {unit}, not HU")
    if not slope or intercept is None:
        raise ValueError("it has no RescaleSlope and RescaleIntercept, so its HU are unknown")
    return float(slope), float(intercept)


def decode(header: pydicom.Dataset, frame: int, stored: np.ndarray) -> tuple[Image, np.ndarray]:
    """HU, and which pixels are padding.

    Padding is what the header declares, and whatever lies far below the noise of air: scanners store −2000
    outside the scan circle whatever the tag says.
    """
    slope, intercept = rescale(header, frame)
    hu = stored.astype(np.float32) * slope + intercept
    padding = hu <= -2000
    if (value := header.get("PixelPaddingValue")) is not None:
        limit = header.get("PixelPaddingRangeLimit")
        low, high = sorted((value, value if limit is None else limit))
        padding |= (stored >= low) & (stored <= high)
    hu[padding] = PADDING_HU
    return hu, padding


def read_hu(path: Path, frame: int) -> Image:
    header = read_file(path, pixels=False)
    # Given the path, pydicom reads one frame of many; given the header, it copes with every kind of file.
    source = path if int(header.get("NumberOfFrames") or 1) > 1 else header
    return decode(header, frame, pixel_array(source, index=frame))[0]
