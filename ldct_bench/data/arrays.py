"""NIfTI, TIFF and .npy: files of values that may or may not be HU."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import tifffile
from nibabel import orientations

from ldct_bench.data.slices import PATIENT_NAME, Format, ImageRef, Slice
from ldct_bench.errors import UsageError

_SUFFIXES: dict[str, Format] = {".nii.gz": "nifti", ".nii": "nifti", ".tiff": "tiff", ".tif": "tiff", ".npy": "npy"}
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def array_format(path: Path) -> Format | None:
    return next((kind for suffix, kind in _SUFFIXES.items() if path.name.lower().endswith(suffix)), None)


def stem(path: Path) -> str:
    return re.sub(r"\.(nii\.gz|nii|tiff?|npy)$", "", path.name, flags=re.IGNORECASE)


@lru_cache(maxsize=64)
def _opened_nifti(path: Path, _modified_ns: int) -> Any:
    """Kept open, so that a compressed volume is not unpacked again for every slice."""
    return nibabel.load(path, keep_file_open=True)


def nifti(path: Path) -> tuple[Any, np.ndarray]:
    """The image, and the turn of its axes to left, posterior and superior: the way DICOM shows a slice."""
    image = _opened_nifti(path, path.stat().st_mtime_ns)
    stored = orientations.io_orientation(image.affine)
    return image, orientations.ornt_transform(stored, orientations.axcodes2ornt("LPS"))


def _nifti_slices(path: Path) -> list[Slice]:
    image, turn = nifti(path)
    shape = (*image.shape, 1)[:3]
    if np.prod(image.shape) != np.prod(shape):
        raise ValueError(f"it has shape {image.shape}, not one volume")
    affine = image.affine @ orientations.inv_ornt_aff(turn, shape)
    affine[:3] *= _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    across, down, step = np.linalg.norm(affine[:3, :3], axis=0).tolist()
    columns, rows, count = (int(shape[axis]) for axis in np.argsort(turn[:, 0]))
    if 4 * min(rows, columns) < min(count, max(rows, columns)):
        raise ValueError(f"its axial slices are {rows}×{columns}, so it is no axial scan or its affine is wrong")
    corners = [(affine @ (0, 0, frame, 1))[:3] * (-1, -1, 1) for frame in range(count)]
    return [
        Slice(
            ImageRef(str(path), "nifti", frame),
            (rows, columns),
            series_id=str(path),
            spacing_mm=(down, across),
            thickness_mm=step,
            position_mm=float(corner @ (affine[:3, 2] * (-1, -1, 1)) / step),
            corner_mm=tuple(corner.tolist()),
        )
        for frame, corner in enumerate(corners)
    ]


def as_stack(array: Any, slice_axis: int) -> Any:
    """A view of (slices, rows, columns)."""
    array = array.squeeze() if array.ndim > 2 else array
    return array[None] if array.ndim == 2 else np.moveaxis(array, slice_axis, 0)


def slices_of(path: Path, kind: Format, slice_axis: int | None) -> list[Slice]:
    """The file's slices. Single slices whose names differ only in a final number share a series."""
    if kind == "nifti":
        found = _nifti_slices(path)
        if len(found) > 1:
            return found
        shape: tuple[int, ...] = found[0].shape
    elif kind == "tiff":
        with tifffile.TiffFile(path) as file:
            if file.pages.first.samplesperpixel > 1:
                raise ValueError("it is a colour image, or a stack stored as one")
            shape, slice_axis = file.series[0].shape, 0
            shape = (len(file.pages), *shape[-2:]) if len(file.series) > 1 else shape
    else:
        shape = np.load(path, mmap_mode="r").shape
    shape = tuple(side for side in shape if side > 1) if len(shape) > 2 else shape
    if len(shape) < 2:
        return []
    if len(shape) > 3:
        raise ValueError(f"its shape is {shape}, not a slice or a stack of slices")
    if len(shape) == 2:
        numbered = re.fullmatch(r"(.*?)(\d+)(\D*)", stem(path))
        if numbered and numbered.end(2) in [patient.end() for patient in PATIENT_NAME.finditer(stem(path))]:
            numbered = None
        name, number = (f"{numbered[1]}#{numbered[3]}", int(numbered[2])) if numbered else (stem(path), None)
        return [Slice(ImageRef(str(path), kind), (shape[0], shape[1]), str(path.parent / name), number)]
    lie_last = shape[0] == shape[1] != shape[2] or 2 * shape[2] < min(shape[:2])
    if lie_last and kind == "tiff" and 2 * shape[2] < shape[1]:
        raise ValueError(f"its shape is {shape}, so its slices lie last instead of in pages")
    if lie_last and slice_axis is None:
        raise UsageError(f"{path} has shape {shape}, so its slices may lie last: state --slice-axis 2, or 0")
    sides = list(shape)
    count = sides.pop(axis := slice_axis or 0)
    refs = [ImageRef(str(path), kind, frame, slice_axis=axis) for frame in range(count)]
    return [Slice(ref, (sides[0], sides[1]), str(path), ref.frame) for ref in refs]


def read_values(path: Path, ref: ImageRef) -> np.ndarray:
    """One slice as stored, (rows, columns). A NIfTI header's own scaling is applied."""
    if ref.format == "npy":
        return np.array(as_stack(np.load(path, mmap_mode="r"), ref.slice_axis)[ref.frame])
    if ref.format == "tiff":
        with tifffile.TiffFile(path) as file:
            if file.series[0].is_truncated:  # ImageJ describes only the first page of a large stack
                return np.array(as_stack(file.asarray(out="memmap"), 0)[ref.frame])
            return np.asarray(file.asarray(key=ref.frame))
    image, turn = nifti(path)
    shape, axis = [*image.shape, 1][:3], int(np.argsort(turn[:, 0])[2])
    frame = ref.frame if turn[axis, 1] > 0 else shape[axis] - 1 - ref.frame
    where = tuple(slice(frame, frame + 1) if n == axis else slice(None) for n in range(len(image.shape)))
    shape[axis] = 1
    return np.array(orientations.apply_orientation(image.dataobj[where].reshape(shape), turn)[..., 0].T)


def shows_air(values: np.ndarray) -> bool:
    """Whether, read as HU, a good part of the values is air."""
    return bool(((values > -1100) & (values < -900)).mean() > 0.05)


def why_not_hu(values: np.ndarray) -> str | None:
    """Why these values cannot be HU, if they cannot."""
    low, high = float(values.min()), float(values.max())
    seen = values[values > -1500]  # without padding
    normalised, dense = max(-low, high) <= 30 or values.itemsize == 1, seen[seen > 300]
    offset = dense.size > 0.01 * seen.size and seen.min() > -300 and 850 < np.median(dense) < 1200  # tissue near 1000
    if low >= 0 or normalised or offset or not seen.size:
        return f"its values run from {low:.4g} to {high:.4g}, while air is −1000 HU"
    return None
