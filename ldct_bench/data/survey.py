"""What lies under a path: its slices, and a count of everything else."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import field_validator

from ldct_bench.contract.settings import Settings
from ldct_bench.data import arrays, dicom
from ldct_bench.data.images import reading
from ldct_bench.data.slices import Slice, in_order
from ldct_bench.errors import UsageError

MAX_FILES = 500_000
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar")
_PROJECTION_FOLDER = re.compile(r"dose projections|DICOM-CT-PD", re.IGNORECASE)
_REDCNN_NAME = re.compile(r".+_\d+_(input|target)\.npy", re.IGNORECASE)
_REDCNN_SCALE = (4096.0, -1024.0)


class ArraySettings(Settings):
    """What NIfTI, TIFF and .npy files do not say about themselves.

    Attributes:
        hu_scale: Slope and intercept: HU = slope · value + intercept.
        slice_axis: The axis along which a 3-D .npy file stacks its slices.
    """

    hu_scale: tuple[float, float] | None = None
    slice_axis: Literal[0, 1, 2] | None = None

    @field_validator("hu_scale")
    @classmethod
    def _rises(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] <= 0:
            raise ValueError("the slope, which comes first, must be positive")
        return scale


@dataclass
class Survey:
    """`root` is the file or folder that the user named; None stands for no `--data`."""

    root: Path | None = None
    settings: ArraySettings = field(default_factory=ArraySettings)
    slices: list[Slice] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)

    def relative(self, path: Path) -> Path:
        assert self.root is not None
        return path.relative_to(self.root if self.root.is_dir() else self.root.parent)

    def strays(self) -> str:
        return ", ".join(f"{kind}: {count}" for kind, count in sorted(self.passed_over.items()))

    def series(self) -> list[list[Slice]]:
        """Every series in order, with arrays scaled to HU."""
        if not self.slices:
            if self.passed_over["archives"]:
                raise UsageError(f"{self.root} holds archives and no images: unpack this first")
            found = f"only other files ({self.strays()})" if self.passed_over else "nothing"
            raise UsageError(f"{self.root} holds {found}: name a folder of CT DICOM, NIfTI, TIFF or .npy files")
        return [self.in_hu(one) for one in by_series(self.slices)]

    def in_hu(self, series: list[Slice]) -> list[Slice]:
        """The series with its scale set: as stated, or else checked to be HU already. Never guessed."""
        if series[0].ref.format == "dicom":
            return series
        samples = []
        for one in series[len(series) // 8 :: max(1, len(series) // 4)]:
            with reading(one.path):
                samples.append(arrays.read_values(one.path, one.ref).ravel())
        values, scale = np.nan_to_num(np.concatenate(samples)), self.settings.hu_scale
        if scale not in (None, (1, 0)) and arrays.shows_air(values):
            raise UsageError(f"{series[0].path} is in HU already: drop --hu-scale, or bring all files to one scale")
        if scale is None:
            if not (cause := arrays.why_not_hu(values)):
                return series
            if not (_REDCNN_NAME.fullmatch(series[0].path.name) and _is_redcnn_scaled(values.astype(np.float64))):
                raise UsageError(
                    f"{series[0].path} cannot be HU: {cause}. State its scale with --hu-scale SLOPE,INTERCEPT "
                    "(hu_scale in a config file), where HU = SLOPE · value + INTERCEPT"
                )
            scale = _REDCNN_SCALE
        return [replace(one, ref=replace(one.ref, hu_scale=scale)) for one in series]


def _is_redcnn_scaled(values: np.ndarray) -> bool:
    """RED-CNN's script saves (HU + 1024)/4096 of whole HU: a grid that other scales do not fill."""
    steps = values * _REDCNN_SCALE[0]
    on_grid = np.abs(steps - steps.round()).max() < 1e-3 and (steps.round() % 2).any()
    return bool(on_grid and 0 <= values.min() < 0.05 and values.max() < 2)


def by_series(slices: Iterable[Slice]) -> list[list[Slice]]:
    groups = defaultdict(list)
    for one in slices:
        groups[one.series_id].append(one)
    return [in_order(group) for group in groups.values()]


def _holds_projections(folder: Path, names: list[str]) -> bool:
    """Whether a folder is one projection series, whose tens of thousands of files need not be opened."""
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
        raise UsageError(f"cannot list {error.filename}: {error.strerror}. Check its permissions")

    files: list[Path] = []
    visited = set()
    for name, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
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


def _add(survey: Survey, path: Path) -> str | None:
    """Add the file's slices, or say what kind of stray it is."""
    if path.name.startswith("."):
        return "hidden files"
    if path.name.lower().endswith(_ARCHIVES):
        return "archives"
    if path.exists() and not path.is_file():
        return "other files"
    if dicom.is_dicom(path):
        header = dicom.read_file(path, pixels=False)
        if stray := dicom.why_no_slice(header):
            return stray
        survey.slices += dicom.slices_of(path, header)
    elif kind := arrays.array_format(path):
        survey.slices += (found := arrays.slices_of(path, kind, survey.settings.slice_axis))
        return None if found else "arrays that are no images"
    elif path.suffix.lower() in (".dcm", ".ima") or (
        re.fullmatch(r"[A-Z]*\d+", path.name) and path.stat().st_size < 132
    ):
        raise EOFError("it does not begin as a DICOM file does")
    else:
        return "other files"
    return None


def survey_path(path: Path, settings: ArraySettings | None = None) -> Survey:
    """Read the headers of a file, or of every file under a folder."""
    if not path.exists():
        raise UsageError(f"{path} does not exist: check the path")
    if path.is_file() and path.name.lower().endswith(_ARCHIVES):
        raise UsageError(f"{path} is an archive: unpack this first")
    root = Path(os.path.abspath(path))  # noqa: PTH100 (links keep their names, which may state a role)
    survey = Survey(root, settings or ArraySettings())
    for file in _files(root, survey.passed_over) if root.is_dir() else [root]:
        with reading(file):
            if stray := _add(survey, file):
                survey.passed_over[stray] += 1
    return survey
