"""What lies under a path: its slices, and a count of everything else."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import Field, field_validator

from ldct_bench.core.errors import UsageError
from ldct_bench.core.settings import Settings, validated
from ldct_bench.core.windows_paths import refuse_too_long
from ldct_bench.data.io import arrays, dicom, hounsfield
from ldct_bench.data.io.images import decode_side_by_side, reading
from ldct_bench.data.io.output_folder import is_half_moved
from ldct_bench.data.io.slices import PATIENT_NAME, Slice, in_order
from ldct_bench.data.naming import Named, read_names

MAX_FILES = 500_000
SIMULATED_LABEL = "simulated-by-ldct-bench.txt"
"""Lies beside the low doses that `simulate` writes, since an array has no header to say so."""
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar")
_PROJECTION_FOLDER = re.compile(r"dose projections|DICOM-CT-PD", re.IGNORECASE)
_MASK_NAME = re.compile(r"(?<![a-z])(seg|segmentations?|masks?|labelmap)(?![a-z])", re.IGNORECASE)
_REDCNN_NAME = re.compile(r".+_\d+_(input|target)\.npy", re.IGNORECASE)
_REDCNN_SCALE = (4096.0, -1024.0)
_MOST_PADDING_VALUES = 4
"""Scanners store negative padding in unsigned pixels. More values than so many are air and fat."""


class ArraySettings(Settings):
    """What files other than DICOM do not say about themselves.

    Attributes:
        hu_scale: Slope and intercept: HU = slope · value + intercept.
        slice_axis: The axis along which a 3-D array or a volume stacks its slices.
        array: Which to take from a file that holds several: one name, or the low dose's and the reference's.
    """

    hu_scale: tuple[float, float] | None = None
    slice_axis: Literal[0, 1, 2] | None = None
    array: tuple[str, ...] = Field(default=(), max_length=2)

    @field_validator("array", mode="before")
    @classmethod
    def _listed(cls, names: object) -> object:
        return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names

    @field_validator("hu_scale")
    @classmethod
    def _rises(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] <= 0:
            raise ValueError("the slope, which comes first, must be positive")
        return scale


ArrayOptions: TypeAlias = ArraySettings | Mapping[str, Any] | None
"""`ArraySettings`, or its keys in a dictionary."""


@dataclass
class Survey:
    """`root` is the file or folder that the user named; None stands for no `--data`. `notes` are for the terminal."""

    root: Path | None = None
    settings: ArraySettings = field(default_factory=ArraySettings)
    slices: list[Slice] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)

    def relative(self, path: Path) -> Path:
        assert self.root is not None
        return path.relative_to(self.root if self.root.is_dir() else self.root.parent)

    def names(self, slices: Iterable[Slice]) -> dict[Slice, Named]:
        """Return what each slice's path under the root says. The paths are read together, as `read_names` does."""
        paths = {image: self.relative(image.path) for image in slices}
        by_path = read_names(paths.values())
        return {image: by_path[path] for image, path in paths.items()}

    def strays(self) -> str:
        return ", ".join(f"{kind}: {count}" for kind, count in sorted(self.passed_over.items()))

    def warnings(self) -> list[str]:
        return [*([f"passed over {self.strays()}"] if self.passed_over else []), *self.notes]

    def series(self) -> list[list[Slice]]:
        """Return every series in order, with arrays scaled to HU."""
        if not self.slices:
            if self.passed_over["archives"]:
                raise UsageError(f"{self.root} holds archives and no images: unpack this first")
            contents = f"only other files ({self.strays()})" if self.passed_over else "nothing"
            raise UsageError(
                f"{self.root} holds {contents}: name a folder of CT DICOM, or of {', '.join(arrays.SUFFIXES)} files"
            )
        decode_side_by_side(self.slices)
        return [self.in_hu(series) for series in by_series(self.slices)]

    def in_hu(self, series: list[Slice]) -> list[Slice]:
        """Return the series with its scale set: as stated, or else checked to be HU already. Never guessed."""
        judged, stated = series[hounsfield.judged_slices(len(series))], self.settings.hu_scale
        if series[0].ref.format == "dicom":
            _check_dicom_values(judged, vouched_for=stated == hounsfield.AS_HU)
            return series
        samples = []
        for image in judged:
            with reading(image.path):
                samples.append(arrays.read_values(image.path, image.ref).ravel())
        values = np.concatenate(samples)
        if not stated and _REDCNN_NAME.fullmatch(series[0].path.name) and _is_redcnn_scaled(values.astype(np.float64)):
            stated = _REDCNN_SCALE
        scale = hounsfield.scale_to_hu(values, stated, series[0].path)
        if stated not in (None, scale):
            self.notes[f"{series[0].path} is in HU already, so --hu-scale is not applied to its series"] = None
        return [replace(image, ref=replace(image.ref, hu_scale=scale)) for image in series]


def _check_dicom_values(slices: list[Slice], *, vouched_for: bool) -> None:
    """Refuse the grey values, raw counts and HU that scripts put into copies of a scanner's headers.

    Each slice may have a rescale of its own, so only slices whose intercepts are alike are judged together.
    """
    samples_by_intercept = defaultdict(list)
    for image in slices:
        with reading(image.path):
            header, frame = dicom.read_file(image.path, pixels=False), image.ref.frame
            stored = dicom.read_stored(image.path, header, frame)
            hu, (_, intercept) = dicom.decode(header, frame, stored)[0], dicom.rescale(header, frame)
        if len(np.unique(wrapped := hounsfield.wrapped_values(stored))) > _MOST_PADDING_VALUES:
            raise hounsfield.cast_error(image.path, wrapped)
        samples_by_intercept[1000 * round(intercept / 1000)].append(np.stack([stored, hu])[:, ::2, ::2].reshape(2, -1))
    for intercept, samples in samples_by_intercept.items():
        stored, hu = np.concatenate(samples, axis=1)
        if not vouched_for and hounsfield.is_under_a_borrowed_rescale(stored, hu, intercept):
            raise UsageError(
                f"{slices[0].path} cannot be HU: by its own rescale, its values run from {hu.min():.0f} to "
                f"{hu.max():.0f}, which is unlike a scan. Fix its rescale, or vouch for it with --hu-scale 1,0"
            )


def _is_redcnn_scaled(values: np.ndarray) -> bool:
    """Tell whether the values are (HU + 1024)/4096 of whole HU, as RED-CNN's script saves them.

    Other scales do not fill that grid.
    """
    steps = values * _REDCNN_SCALE[0]
    on_grid = np.abs(steps - steps.round()).max() < 1e-3 and (steps.round() % 2).any()
    return bool(on_grid and 0 <= values.min() < 0.05 and values.max() < 2)


def by_series(slices: Iterable[Slice]) -> list[list[Slice]]:
    groups = defaultdict(list)
    for image in slices:
        groups[image.series_id, image.side].append(image)
    return [in_order(group) for group in groups.values()]


def _holds_projections(folder: Path, names: list[str]) -> bool:
    """Tell whether a folder is one projection series, whose tens of thousands of files need not be opened."""
    if _PROJECTION_FOLDER.search(folder.name):
        return True
    first = next((folder / name for name in names if name.endswith(".dcm") and name[0] != "."), None)
    if not (first and re.fullmatch(r"[\d.]{10,}", folder.name) and dicom.is_dicom(first)):
        return False
    with reading(first):
        header = dicom.read_file(first, pixels=False)
        return header.get("SeriesInstanceUID") == folder.name and dicom.why_no_slice(header) == dicom.PROJECTIONS


def _files(root: Path, passed_over: Counter[str]) -> list[Path]:
    def refuse(error: OSError) -> None:
        refuse_too_long(Path(error.filename), len("/*"))
        raise UsageError(f"cannot list {error.filename}: {error.strerror}. Check its permissions")

    files: list[Path] = []
    visited = set()
    for name, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        if is_half_moved(folder, subfolders):
            raise UsageError(f"{folder} is the unfinished output of a command that was killed: run it again")
        subfolders[:] = sorted(sub for sub in subfolders if not sub.startswith("."))
        if folder != root and "run.json" in names and "jobs" in subfolders:
            passed_over["run folders"] += 1
            subfolders.clear()
        elif names and _holds_projections(folder, names):
            passed_over[dicom.PROJECTIONS] += len(names)
        else:
            files += [folder / file for file in sorted(names)]
        if len(files) > MAX_FILES:
            raise UsageError(f"{root} holds over {MAX_FILES:,} files: name the folder with the scans alone")
    return files


def _is_labelled(path: Path) -> bool:
    return (path.parent / SIMULATED_LABEL).exists()


def _join_lone_slices(survey: Survey) -> None:
    """Join lone slices of one folder that are alike into a series. Some exports give each its own series UID."""
    sizes, alike = Counter(image.series_id for image in survey.slices), defaultdict(list)
    lone = [image for image in survey.slices if image.ref.format == "dicom" and sizes[image.series_id] == 1]
    names = read_names(Path(image.path.name) for image in lone)
    for image in lone:
        patient = (image.patient_id, image.patient_name, *PATIENT_NAME.findall(image.path.name))
        grid = (image.shape, image.spacing_mm, image.axes, image.thickness_mm, image.kernel, image.description)
        alike[image.path.parent, names[Path(image.path.name)], patient, grid].append(image)
    joined: dict[Slice, Slice] = {}
    for slices in alike.values():
        if 2 * len({(image.position_mm, image.number) for image in slices}) > len(slices) > 1:  # a seam may repeat one
            joined |= {image: replace(image, series_id=slices[0].series_id) for image in slices}
            survey.notes["some slices have a series UID each: those alike in one folder are taken as one series"] = None
    survey.slices = [joined.get(image, image) for image in survey.slices] if joined else survey.slices


def _add(survey: Survey, path: Path) -> str | None:
    """Add the file's slices, or say what kind of stray it is."""
    if path.name.startswith("."):
        return "hidden files"
    if path.name == SIMULATED_LABEL:
        return None
    if path.name.lower().endswith(_ARCHIVES):
        return "archives"
    if path.exists() and not path.is_file():
        return "other files"
    if dicom.is_dicom(path):
        header = dicom.read_file(path, pixels=False)
        if stray := dicom.why_no_slice(header):
            return stray
        if dicom.is_capture(header):
            survey.notes["some slices are Secondary Capture images: their HU rest on the rescale that they state"] = (
                None
            )
        survey.slices += dicom.slices_of(path, header)
    elif kind := arrays.array_format(path):
        if kind == "png" and arrays.is_picture(path):
            return "PNG pictures of 8 bits or in colour, which hold no HU"
        slices = arrays.slices_of(path, kind, survey.settings.slice_axis, survey.settings.array)
        survey.slices += [replace(image, simulated=True) for image in slices] if _is_labelled(path) else slices
        if slices and slices[0].ref.as_stored:
            survey.notes[f"{path} is cut along its axis {slices[0].ref.slice_axis}, not its header's axial one"] = None
        return None if slices else "arrays that are no images"
    elif path.suffix.lower() in (".dcm", ".ima") or (
        re.fullmatch(r"[A-Z]*\d+", path.name) and path.stat().st_size < 132
    ):
        raise EOFError("it does not begin as a DICOM file does")
    else:
        return "other files"
    return None


def survey_path(
    path: Path,
    settings: ArrayOptions = None,
    subfolders: Sequence[Path] = (),
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> Survey:
    """Read the headers of a file, or of every file under a folder, or under these `subfolders` of it."""
    refuse_too_long(path)
    if not path.exists():
        raise UsageError(f"{path} does not exist: check the path")
    if path.is_file() and path.name.lower().endswith(_ARCHIVES):
        raise UsageError(f"{path} is an archive: unpack this first")
    root = Path(os.path.abspath(path))  # noqa: PTH100 (links keep their names, which may state a role)
    survey = Survey(root, validated(ArraySettings, dict(settings or {}), "data"))
    doubtful: dict[Path, UsageError] = {}
    tops = [root / folder for folder in subfolders] or [root]
    files = [file for top in tops for file in _files(top, survey.passed_over)] if root.is_dir() else [root]
    for done, file in enumerate(files):
        progress("reading headers", done, len(files))
        refuse_too_long(file)
        also_for_other_things = arrays.SUFFIXES.get(file.suffix.lower()) in (*arrays.CONTAINERS, "itk", "png")
        if also_for_other_things and file != root and _MASK_NAME.search(file.name):
            survey.passed_over["masks and segmentations"] += 1
            continue
        try:
            with reading(file):
                if stray := _add(survey, file):
                    survey.passed_over[stray] += 1
        except UsageError as error:
            if not also_for_other_things:
                raise
            doubtful[file] = error
    # Beside scans in another format, such a file is more likely a model's weights or a set of patches than a scan.
    formats = {image.ref.format for image in survey.slices}
    for file, refusal in doubtful.items():
        if not formats or arrays.SUFFIXES[file.suffix.lower()] in formats:
            raise refusal
        survey.passed_over[f"{file.suffix.lower()} files that are not one scan"] += 1
    _join_lone_slices(survey)
    return survey


def array_settings(values: Mapping[str, Any]) -> ArraySettings:
    array_values = {key: value for key, value in values.items() if key in ArraySettings.model_fields}
    return validated(ArraySettings, array_values, "data")
