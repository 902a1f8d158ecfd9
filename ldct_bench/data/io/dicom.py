"""Reading CT DICOM: which files are slices, where they lie, and their HU."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.pixels.utils import pixel_array
from scipy import ndimage

from ldct_bench.core.scan import PADDING_HU, Image
from ldct_bench.data.io import jpeg_frames
from ldct_bench.data.io.slices import ImageRef, Slice, check_declared_size

PROJECTIONS = "projection files"
_CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_CAPTURE_CLASSES = (uid.SecondaryCaptureImageStorage, uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage)
_HOUNSFIELD = re.compile(r"\W*(HU(?![A-Z])|H\.U\.|HOUND?S?FIELD|HNSF|CT[ _-]?(NUMBER|VALUE))", re.IGNORECASE)
_UNSTATED_UNITS = ("", "US", "UNSPECIFIED", "UNKNOWN", "NONE")
_MAP_DESCRIPTION = re.compile(
    r"iodine[ _-]?(density|map|no water|\(water\))|\bz[ _-]?eff|effective[ _-]?(z\b|atomic)|electron[ _-]?density",
    re.IGNORECASE,
)
_MAP_TYPES = {
    *("PERFUSION", "RCBF", "RCBV", "CBF", "CBV", "MTT", "TTP", "TMAX", "IODINE"),
    *("MAT_SPECIFIC", "MAT_FRACTIONAL", "MAT_VALUE_BASED", "EFF_ATOMIC_NUM", "ELECTRON_DENSITY"),
}
_PROJECTION_GROUP = 0x7031  # DICOM-CT-PD keeps the gantry's place here
_UNDEFINED_LENGTH = 0xFFFFFFFF


def is_dicom(path: Path) -> bool:
    """Recognise DICOM by content: the marker after the preamble, or, without one, a first tag of group 0008."""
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
    """Return a tag from the frame's functional group, the shared one or the top level; None if it is nowhere."""
    if "SharedFunctionalGroupsSequence" in header or "PerFrameFunctionalGroupsSequence" in header:
        per_frame = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
        for groups in (*per_frame, *header.get("SharedFunctionalGroupsSequence", [])):
            for item in groups.get(group, []):
                if item.get(keyword) is not None:
                    return item.get(keyword)
    return header.get(keyword)


def sop_class_of(header: pydicom.FileDataset) -> uid.UID:
    """Return the file's SOP class. Some anonymisers leave it in the file meta alone, and some take it out."""
    stated = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    return uid.UID(stated or (uid.CTImageStorage if "PixelData" in header and header.get("Modality") == "CT" else ""))


def is_capture(header: pydicom.FileDataset) -> bool:
    """Tell whether this is a CT slice saved as Secondary Capture.

    A dose report or a screen has no geometry, or no HU.
    """
    placed = header.get("ImagePositionPatient") or header.get("PixelSpacing")
    in_hu = (
        header.get("RescaleSlope") and header.get("BitsAllocated") == 16 and header.get("BurnedInAnnotation") != "YES"
    )
    return bool(sop_class_of(header) in _CAPTURE_CLASSES and header.get("Modality") == "CT" and placed and in_hu)


def _unit(header: pydicom.Dataset, frame: int) -> str:
    """Return `HU`, the header's word for any other unit, or nothing. Ordinary scans also say `US`, for unspecified."""
    unit = str(frame_value(header, frame, "PixelValueTransformationSequence", "RescaleType") or "").strip()
    if unit.upper() in _UNSTATED_UNITS:
        mapping = (header.get("RealWorldValueMappingSequence") or [header])[0]
        codes = frame_value(mapping, frame, "RealWorldValueMappingSequence", "MeasurementUnitsCodeSequence")
        unit = str(codes[0].get("CodeValue") or "") if codes else ""
    return "HU" if _HOUNSFIELD.match(unit) else unit


def _is_a_map(header: pydicom.Dataset) -> bool:
    """Tell by the unit, or else by what the image is called. The originals of a perfusion study are in HU."""
    if unit := _unit(header, 0):
        return unit != "HU"
    image_type = set(np.atleast_1d(header.get("ImageType") or ()).tolist())
    described = _MAP_DESCRIPTION.search(str(header.get("SeriesDescription") or ""))
    return bool(described or ("DERIVED" in image_type and image_type & _MAP_TYPES))


def why_no_slice(header: pydicom.FileDataset) -> str | None:
    """Return the kind of stray file that this is, or None for a CT image.

    Raises:
        EOFError: The file is cut short.
    """
    sop_class = sop_class_of(header)
    if not sop_class or not (len(header) or sop_class.keyword):
        raise EOFError("it ends within its header")
    described = str(header.get("SeriesDescription") or "").lower()
    if "dose projections" in described or any(tag >> 16 == _PROJECTION_GROUP for tag in header.keys()):  # noqa: SIM118
        return PROJECTIONS
    if sop_class not in _CT_CLASSES and not is_capture(header):
        return "DICOM files that are no CT images"
    image_type = header.get("ImageType") or ()
    if "LOCALIZER" in image_type:
        return "localisers"
    if "SCREEN SAVE" in image_type or "CT_SOM5 PROT" in image_type or header.get("SamplesPerPixel", 1) != 1:
        return "screen captures"
    if _is_a_map(header):
        return "maps that are not in HU (perfusion, iodine and the like)"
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


def whole_number(header: pydicom.Dataset, keyword: str) -> int:
    """Return a tag's value as an integer, or zero if it is missing or is no number."""
    try:
        return int(header.get(keyword) or 0)
    except (ValueError, TypeError):
        return 0


def derivation_of(header: pydicom.Dataset, frame: int) -> str:
    """Return what the frame, and the file as a whole, say of how they were made."""
    of_frame = frame_value(header, frame, "DerivationImageSequence", "DerivationDescription")
    return ". ".join(dict.fromkeys(str(text) for text in (of_frame, header.get("DerivationDescription")) if text))


def slices_of(path: Path, header: pydicom.Dataset) -> list[Slice]:
    check_declared_size(path, count := int(header.get("NumberOfFrames") or 1), (header.Rows, header.Columns))
    return [_slice(path, header, frame) for frame in range(count)]


def slice_at(path: Path, frame: int) -> Slice:
    return _slice(path, read_file(path, pixels=False), frame)


def _slice(path: Path, header: pydicom.Dataset, frame: int) -> Slice:
    corner = _numbers(frame_value(header, frame, "PlanePositionSequence", "ImagePositionPatient"))
    axes = _numbers(frame_value(header, frame, "PlaneOrientationSequence", "ImageOrientationPatient"))
    spacing = _numbers(frame_value(header, frame, "PixelMeasuresSequence", "PixelSpacing"))
    thickness = frame_value(header, frame, "PixelMeasuresSequence", "SliceThickness")
    kernel = frame_value(header, frame, "CTReconstructionSequence", "ConvolutionKernel") or ""
    location = header.get("SliceLocation")
    instance, derivation = whole_number(header, "InstanceNumber"), derivation_of(header, frame)
    normal = np.cross(axes[:3], axes[3:]) if axes else (0, 0, 1)
    return Slice(
        ImageRef(str(path), "dicom", frame),
        shape=(header.Rows, header.Columns),
        series_id=str(header.get("SeriesInstanceUID") or path.parent),
        number=None if corner else frame + instance,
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
        made_here="by ldct-bench" in derivation,
        simulated="by ldct-bench" in derivation and "Simulated" in derivation,
        acquired=(whole_number(header, "AcquisitionNumber"), instance + frame),
        instance_uid=f"{header.get('SOPInstanceUID') or path}/{frame}",
    )


def rescale(header: pydicom.Dataset, frame: int) -> tuple[float, float]:
    """Return the slope and intercept that lead from stored values to HU."""
    slope, intercept = (
        frame_value(header, frame, "PixelValueTransformationSequence", keyword)
        for keyword in ("RescaleSlope", "RescaleIntercept")
    )
    if (unit := _unit(header, frame)) not in ("", "HU"):
        raise ValueError(f"its values are in {unit}, not HU")
    if not slope or intercept is None or not np.isfinite([float(slope), float(intercept)]).all():
        raise ValueError("it has no RescaleSlope and RescaleIntercept, so its HU are unknown")
    return float(slope), float(intercept)


def declared_padding(header: pydicom.Dataset) -> dict[str, int]:
    """Return the padding tags, with their bits read as the pixels' are.

    −2000 is often stored as the unsigned 63536.
    """
    bits, signed, padding = header.get("BitsStored") or 16, bool(header.get("PixelRepresentation")), {}
    for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"):
        if (raw := header.get_item(keyword)) is None or (value := raw.value) in (None, b""):
            break
        if isinstance(value, bytes):
            value = int.from_bytes(value[:2], "big" if header.original_encoding[1] is False else "little")
        value = int(np.atleast_1d(value)[0]) % 2**16
        if signed and value >= 2**15:
            value -= 2**16
        # In unsigned pixels, a reader drops the bits above the stored ones.
        padding[keyword] = value if signed else value % 2**bits
    return padding


def _at_the_border(candidates: np.ndarray) -> np.ndarray:
    """Return the large connected parts of a mask that touch the image's edge."""
    labels, _ = ndimage.label(candidates)
    touching = np.unique(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]))
    large = np.bincount(labels.ravel())[touching] >= min(labels.shape) // 2
    return np.isin(labels, touching[large & (touching > 0)])


def decode(header: pydicom.Dataset, frame: int, stored: np.ndarray) -> tuple[Image, np.ndarray]:
    """Return the HU, and which pixels are padding.

    Padding is whatever lies far below the noise of air, since scanners store −2000 outside the scan circle whatever the
    tag says, and what the header declares. A declared value that air or tissue could have may be stale, so it counts
    only in large patches at the border.
    """
    slope, intercept = rescale(header, frame)
    hu = stored.astype(np.float32) * slope + intercept
    padding = hu <= -2000
    if values := declared_padding(header).values():
        declared = (stored >= min(values)) & (stored <= max(values))
        could_be_tissue = declared & (hu > PADDING_HU) & (hu <= 3071)
        padding |= declared & ~could_be_tissue
        if could_be_tissue.any():
            padding |= _at_the_border(could_be_tissue)
    if stored.dtype == np.uint16 and slope == 1 and stored.max() > 60_000:  # negative padding in unsigned pixels
        padding |= _at_the_border(stored > 60_000)
    hu[padding] = PADDING_HU
    return hu, padding


def read_stored(path: Path, header: pydicom.Dataset, frame: int) -> np.ndarray:
    # Given the path, pydicom reads one frame of many; given the header, it copes with every kind of file.
    by_frame = int(header.get("NumberOfFrames") or 1) > 1 and getattr(header, "preamble", None)
    syntax = header.file_meta.TransferSyntaxUID
    source = path if by_frame and syntax != uid.DeflatedExplicitVRLittleEndian else header
    try:
        return pixel_array(source, index=frame, decoding_plugin=jpeg_frames.plugin_for(syntax))
    except (RuntimeError, NotImplementedError) as error:
        raise ValueError(
            f"its pixels, stored as {syntax.name}, are damaged or of a kind that no decoder here takes"
        ) from error


def read_hu(path: Path, frame: int) -> Image:
    header = read_file(path, pixels=False)
    return decode(header, frame, read_stored(path, header, frame))[0]
