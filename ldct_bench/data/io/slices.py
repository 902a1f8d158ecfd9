"""Where a slice is stored and what is known about it, whatever its file format."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal, TypeAlias

from ldct_bench.core.errors import UsageError

MIN_SIDE_PX, MAX_SIDE_PX = 8, 4096
MAX_SLICES, MAX_VOXELS = 100_000, 2**34
"""Of one array, volume or multi-frame file."""

PATIENT_NAME = re.compile(
    r"(?<![a-z\d])(?:(?:p|pt|pat|patient|sub|subj|subject|case)[ _-]?\d+|[CLN]\d{3})(?!\d)", re.IGNORECASE
)
"""Such as `p01`, `patient_3` or `L067`: the number counts patients, not slices."""

DOSE_IN_NAME = re.compile(
    r"(?<![\d.])(\d+(?:\.\d+)?)[ _]?(?:%|pct|percent)(?:[ _-]?dose)?"
    r"|(?<![a-z])dose[ _-]?(0\.\d+|(?:100|[1-9]\d|5)(?![\d%]))"
    r"|(?<=\d_)([1-9]\d?)(?=_\d+_img(?![a-z]))",
    re.IGNORECASE,
)
"""`25%`, `dose25`, `dose-0.25`, or CoreDiff's bare percentage in `L067_25_000_img`."""

Format: TypeAlias = Literal["dicom", "nifti", "itk", "tiff", "png", "npy", "npz", "mat", "hdf5"]
"""`itk` is MetaImage and NRRD."""
Side: TypeAlias = Literal["low", "full"]


@dataclass(frozen=True)
class ImageRef:
    """One slice of a file. For arrays, HU = hu_scale[0] · value + hu_scale[1]; DICOM states its own rescale.

    Attributes:
        array: Its array's name, in a file that can hold several.
        as_stored: A volume is cut along `slice_axis`, whatever its header says of its orientation.
    """

    path: str
    format: Format
    frame: int = 0
    hu_scale: tuple[float, float] = (1.0, 0.0)
    slice_axis: int = 0
    array: str = ""
    as_stored: bool = False


@dataclass(frozen=True)
class Slice:
    """A slice found on disk. Its strings are header text, which no report may show.

    Attributes:
        number: Its place in a series that states no positions: the frame, or the number in its file's name.
        corner_mm: The first pixel's place in the patient.
        made_here: It is one of this program's own derived images.
        simulated: It is a low dose that `simulate` made.
        axes: The directions of rows and columns in the patient.
        acquired: DICOM's acquisition and instance number, which order the slices that share a position.
        side: Of a pair, where one file holds both.
    """

    ref: ImageRef
    shape: tuple[int, int]
    series_id: str
    number: int | None = None
    spacing_mm: tuple[float, float] | None = None
    thickness_mm: float | None = None
    position_mm: float | None = None
    corner_mm: tuple[float, ...] | None = None
    axes: tuple[float, ...] | None = None
    location_mm: float | None = None
    patient_name: str = ""
    patient_id: str = ""
    description: str = ""
    kernel: str = ""
    made_here: bool = False
    simulated: bool = False
    acquired: tuple[int, int] = (0, 0)
    instance_uid: str = ""
    side: Side | None = None

    def __post_init__(self) -> None:
        if max(self.shape) > MAX_SIDE_PX:
            raise UsageError(f"{self.path} is {self.shape} pixels: crop it to at most {MAX_SIDE_PX} a side")

    @property
    def path(self) -> Path:
        return Path(self.ref.path)

    def at_most_mm(self, limit_mm: float, pixels: float) -> float:
        """Return a tolerance for a clinical scan, or so many pixels where that is less, as in micro-CT."""
        return min(limit_mm, pixels * min(self.spacing_mm)) if self.spacing_mm and min(self.spacing_mm) else limit_mm

    def __str__(self) -> str:
        return f"{self.path} (frame {self.ref.frame})" if self.ref.frame else str(self.path)


def is_image(shape: Sequence[int]) -> bool:
    """Tell a slice or a stack from the smaller arrays that go with it, such as an affine."""
    return sum(side >= MIN_SIDE_PX for side in shape) >= 2


def stacking_axes(shape: Sequence[int]) -> list[int]:
    """Return the axes of a 3-D shape that look like its slices': beside two equal sides, or under half of both."""
    others = [[*shape[:axis], *shape[axis + 1 :]] for axis in range(3)]
    return [axis for axis, (a, b) in enumerate(others) if a == b != shape[axis] or 2 * shape[axis] < min(a, b)]


def check_declared_size(name: object, count: int, shape: Sequence[int]) -> None:
    """Refuse `count` slices of this shape before any is listed or read: a tiny file can declare any number."""
    if count > MAX_SLICES or count * math.prod(shape) > MAX_VOXELS:
        raise UsageError(
            f"{name} declares {count:,} slices of {'×'.join(map(str, shape))} pixels, and the limit is {MAX_SLICES:,} "
            f"slices or {MAX_VOXELS:,} voxels: split it, or copy it again if it is damaged"
        )


def natural_order(name: str) -> list[tuple[int, str]]:
    """Return a sort key under which `s2` comes before `s10`."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", name)]


def in_order(slices: Sequence[Slice]) -> list[Slice]:
    """Sort slices by rising position, or by number where there are no positions."""
    return sorted(
        slices,
        key=lambda image: (image.position_mm or 0.0, image.number or 0, image.acquired, natural_order(str(image))),
    )


def follows(series: Sequence[Slice]) -> list[bool]:
    """Tell, for each slice of an ordered series, whether it lies directly after the previous one.

    A step is a gap if it is half as long again as the series' shortest, or leaves more than a slice's
    thickness unseen.
    """
    places = [image.number if image.position_mm is None else image.position_mm for image in series]
    steps = [0.0 if a is None or b is None else b - a for a, b in pairwise(places)]
    same_mm = series[0].at_most_mm(1e-3, 0.01) if series else 0.0
    shortest = min((step for step in steps if step > same_mm), default=0.0)
    return [False] + [
        same_mm < step < 1.5 * min(shortest, 1 if image.position_mm is None else image.thickness_mm or shortest)
        and image.shape == previous.shape
        for step, (previous, image) in zip(steps, pairwise(series), strict=True)
    ]
