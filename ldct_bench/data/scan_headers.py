"""What a CT series' headers say of how it was scanned and reconstructed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom

from ldct_bench.data.io import dicom
from ldct_bench.data.io.images import reading
from ldct_bench.data.io.slices import Slice

FBP = "FBP"
_HEADERS_READ = 25
"""Of one series, evenly spaced. The tube current may change from slice to slice."""
_LEVEL = r"L|M|H|low|med(?:ium)?|high|mild|std|standard|str|strong|smoother|smooth|sharper|sharp"
_STRENGTH = rf"(?:[ :=(-]*(?:level )?(\d{{1,3}}(?![\d.,]| ?(?:mm|mGy|mAs?|kV))|(?:{_LEVEL})(?![a-z])))?"
_ALGORITHMS = {
    FBP: r"w?FBP|filtered back ?projection|QIR off",
    "ADMIRE": "ADMIRE",
    "SAFIRE": "SAFIRE",
    "IRIS": "IRIS",
    "QIR": "QIR(?! off)",
    "ASiR-V": "ASiR[ -]?V",
    "ASiR": "ASiR(?![ -]?V)",
    "Veo": "Veo",
    "TrueFidelity": "True ?Fidelity|DLIR",
    "iDose": r"iDose(?:4(?=[ (]+(?:level )?\d\b(?![.,])))?",
    "IMR": "IMR(?: [A-Z]{2,3}(?= [1-3]))?",
    "Precise Image": "Precise ?Image",
    "AIDR 3D": "e?AIDR(?: ?3D)?",
    "FIRST": "(?-i:FIRST)",
    "AiCE": "AiCE",
    "PIQE": "PIQE",
    "IR": "IR|MBIR|iterative",
    "DL": "DLR?|deep learning",
}
_UNSPECIFIC = ("IR", "DL")
_GE_CODES = {"SS": "ASiR", "VS": "ASiR", "AR": "ASiR-V"}
_PRIVATE_CREATORS = {"GE": "GEMS_", "PHILIPS": "ELSCINT1", "TOSHIBA": "TOSHIBA_MEC", "CANON": "TOSHIBA_MEC|CANON"}


@dataclass(frozen=True)
class ScanHeader:
    """Whatever the headers do not state is None or empty.

    Attributes:
        algorithm: `FBP`, or another's name with its strength.
        conflict: What the description and the other tags disagree on.
        doses: The dose under each measure that is stated: `CTDIvol`, `description` (both in mGy) and `mAs`.
        events: The UIDs of its irradiation events.
        times: The first and last time of acquisition, as DICOM writes them.
        repeat: The number after a `#` in the description.
    """

    algorithm: str
    kernel: str
    conflict: str
    doses: dict[str, float]
    kvp: float | None
    pitch: float | None
    scanner: str
    events: frozenset[str]
    times: tuple[str, str] | None
    repeat: int | None

    def shares_acquisition(self, other: "ScanHeader") -> bool:
        """Tell whether two series were reconstructed from the same rays, as far as the headers show."""
        if self.repeat is not None and other.repeat is not None and self.repeat != other.repeat:
            return False
        if self.times and other.times:
            return self.times[0] <= other.times[1] and other.times[0] <= self.times[1]
        return bool(self.events & other.events)


def algorithms_in(text: str) -> list[str]:
    """Return the reconstruction algorithms that a text names, each with its strength."""
    names = []
    for name, pattern in _ALGORITHMS.items():
        if match := re.search(rf"(?<![a-z])(?:{pattern}){_STRENGTH}(?![a-z])", text.replace("_", " "), re.IGNORECASE):
            strength = "" if name == FBP else (match[1] or "").upper()
            names.append(FBP if strength in ("0", "00") else f"{name} {strength}".strip())
    specific = [name for name in names if name.split()[0] not in _UNSPECIFIC]
    return list(dict.fromkeys(specific if set(specific) - {FBP} else names))


def _texts(value: Any) -> list[str]:
    """Return a tag's values. A private tag of a file without value representations comes as bytes."""
    if isinstance(value, bytes):
        value = value.decode("latin-1").split("\\")
    values = [] if value is None else np.atleast_1d(value).tolist()
    return [text for part in values if (text := str(part).strip(" \0"))]


def _private(header: pydicom.Dataset, tag: int) -> str:
    return " ".join(_texts(header[tag].value)) if tag in header else ""


def _tagged_algorithm(header: pydicom.Dataset, maker: str, kernel: Sequence[str]) -> str:
    """Return the algorithm other than FBP that the maker's own tags name."""
    if maker == "SIEMENS":
        if len(kernel) > 1 and kernel[1].isdecimal() and int(kernel[1]):
            return f"IR {kernel[1]}"
        return "IR" if kernel and re.fullmatch(r"[IJ]\d\d[a-z]?", kernel[0]) else ""
    if maker == "GE":
        annotation, configuration, level = (_private(header, tag) for tag in (0x00531040, 0x00531042, 0x00531043))
        if code := re.fullmatch(r"(SS|VS|AR)(\d+)", annotation):
            return f"{_GE_CODES[code[1]]} {int(code[2])}" if int(code[2]) else ""
        return next(iter(algorithms_in(f"{configuration} {level}")), annotation or configuration)
    if maker == "PHILIPS":
        labels = [name for name in algorithms_in(" ".join((*kernel, _private(header, 0x00E11040)))) if name != FBP]
        level = _private(header, 0x01F7109B)
        is_idose = level.isdecimal() and int(level) and all(label.startswith("iDose") for label in labels)
        return f"iDose {level}" if is_idose else next(iter(labels), "")
    if maker in ("TOSHIBA", "CANON"):
        image_filter = _private(header, 0x7005100B)
        return next(iter(algorithms_in(image_filter)), "" if image_filter == "ORG" else image_filter)
    return ""


def _silence_means_fbp(header: pydicom.Dataset, maker: str, kernel: Sequence[str]) -> bool:
    """Tell whether another algorithm would have shown. Anonymisers remove the private tags that name it."""
    if "DERIVED" in _texts(header.get("ImageType")):
        return False
    if maker == "SIEMENS":
        return bool(kernel)
    if maker not in _PRIVATE_CREATORS or header.get("PatientIdentityRemoved") == "YES":
        return False
    creators = [" ".join(_texts(header[tag].value)) for tag in header.keys() if tag.is_private_creator]  # noqa: SIM118
    return any(re.match(_PRIVATE_CREATORS[maker], creator) for creator in creators)


def _algorithm(header: pydicom.Dataset, kernel: Sequence[str]) -> tuple[str, str]:
    """Return the algorithm's name, or else what is in conflict about it."""
    maker = re.split(r"[^A-Z]", str(header.get("Manufacturer") or "").upper())[0]
    tagged, described = _tagged_algorithm(header, maker, kernel), algorithms_in(str(header.get("SeriesDescription")))
    if len(described) > 1:
        return "", f"its description names both {' and '.join(described)}"
    if not described:
        return tagged or (FBP if _silence_means_fbp(header, maker, kernel) else ""), ""
    if not tagged or tagged == described[0]:
        return described[0], ""
    tagged_strength, described_strength = (re.findall(r" (\d+)$", name) for name in (tagged, described[0]))
    if FBP in (tagged, described[0]) or len({*tagged_strength, *described_strength}) > 1:
        return "", f"its description says {described[0]}, and its other tags say {tagged}"
    if tagged.split()[0] == "IR":  # the kernel has the strength, and only the description has the name
        return " ".join([re.sub(r" \d+$", "", described[0]), *(tagged_strength or described_strength)]), ""
    return (described[0] if described[0].startswith(tagged) else tagged), ""


def _mean(frames: Sequence[tuple[pydicom.Dataset, int]], group: str, keyword: str) -> float | None:
    """Return a tag's mean over the frames, if each has a positive number there."""
    try:
        values = [float(dicom.frame_value(header, frame, group, keyword)) for header, frame in frames]
    except (TypeError, ValueError):
        return None
    return float(np.mean(values)) if all(0 < value < np.inf for value in values) else None


def _doses(frames: Sequence[tuple[pydicom.Dataset, int]], description: str) -> dict[str, float]:
    def mean(keyword: str) -> float | None:
        return _mean(frames, "CTExposureSequence", keyword)

    current_ma, time_ms = mean("XRayTubeCurrent"), mean("ExposureTime")
    described = re.search(r"(\d+(?:[.,p]\d+)?)[ _]?mGy(?![ *·.]?cm)", description, re.IGNORECASE)
    doses = {
        "CTDIvol": mean("CTDIvol"),
        "description": float(re.sub("[,pP]", ".", described[1])) if described else None,
        # Exposure is a whole number, and too coarse at a low dose.
        "mAs": current_ma * time_ms / 1000 if current_ma and time_ms else mean("ExposureInmAs") or mean("Exposure"),
    }
    return {measure: dose for measure, dose in doses.items() if dose}


def _time(header: pydicom.Dataset, frame: int) -> str:
    if time := header.get("AcquisitionTime"):
        return f"{header.get('AcquisitionDate') or ''}{time}"
    of_frame = dicom.frame_value(header, frame, "FrameContentSequence", "FrameAcquisitionDateTime")
    return str(of_frame or header.get("AcquisitionDateTime") or "")


def read_scan_header(slices: Sequence[Slice]) -> ScanHeader:
    """Read the headers of one pass of a DICOM series."""
    chosen = [slices[n] for n in np.unique(np.linspace(0, len(slices) - 1, _HEADERS_READ).round().astype(int))]
    with reading(slices[0].path):
        headers = {path: dicom.read_file(path, pixels=False) for path in {image.path for image in chosen}}
        frames = [(headers[image.path], image.ref.frame) for image in chosen]
        header, frame = frames[0]
        kernel = _texts(dicom.frame_value(header, frame, "CTReconstructionSequence", "ConvolutionKernel"))
        algorithm, conflict = _algorithm(header, kernel)
        times = sorted(filter(None, (_time(*place) for place in frames)))
        event = ("IrradiationEventIdentificationSequence", "IrradiationEventUID")
        repeat = re.search(r"# ?(\d+)", slices[0].description)
        return ScanHeader(
            algorithm,
            kernel[0] if kernel else "",
            conflict,
            _doses(frames, slices[0].description),
            kvp=_mean(frames, "CTXRayDetailsSequence", "KVP"),
            pitch=_mean(frames, "CTTableDynamicsSequence", "SpiralPitchFactor"),
            scanner=str(header.get("ManufacturerModelName") or ""),
            events=frozenset(uid for place in frames for uid in _texts(dicom.frame_value(*place, *event))),
            times=(times[0], times[-1]) if times else None,
            repeat=int(repeat[1]) if repeat else None,
        )
