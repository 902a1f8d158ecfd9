"""NIfTI, MetaImage and NRRD: volumes whose header may say how they lie in the patient."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.orientations import apply_orientation, axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform

from ldct_bench.core.errors import UsageError
from ldct_bench.data.io.decoded import once_per_file
from ldct_bench.data.io.slices import Format, ImageRef, Slice, check_declared_size, stacking_axes
from ldct_bench.data.io.stored import RawArray, StoredArray, along

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


@dataclass(frozen=True)
class Geometry:
    """`affine` leads from the stored axes to mm towards right, anterior and superior."""

    shape: tuple[int, int, int]
    affine: np.ndarray
    stated: bool = True
    values_per_voxel: int = 1

    @cached_property
    def turn(self) -> np.ndarray:
        """The turn of the stored axes to left, posterior and superior: the way DICOM shows a slice."""
        turn: np.ndarray = ornt_transform(io_orientation(self.affine), axcodes2ornt("LPS"))
        return turn

    @property
    def lps_affine(self) -> np.ndarray:
        """`affine`, but towards left, posterior and superior, as in DICOM."""
        affine: np.ndarray = _LPS_TO_RAS @ self.affine
        return affine

    @property
    def axial(self) -> int:
        """The stored axis that runs from foot to head."""
        return int(np.argsort(self.turn[:, 0])[2])

    @property
    def is_unplaced(self) -> bool:
        """Whether it has no origin and no turn, as when a script saves a bare array."""
        turned = (self.affine[:3, :3] - np.diag(np.diag(self.affine)[:3])).any()
        return not (self.stated and (turned or set(np.abs(self.affine[:3, 3])) - {0, 1}))  # MATLAB counts from one


@once_per_file
def _nifti(path: Path) -> Any:
    return nibabel.load(path)


class _NiftiArray(RawArray):
    """The values before the header's scaling."""

    has_random_access = True

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        stored, is_gzip = _nifti(path).dataobj, path.suffix.lower() == ".gz"
        super().__init__(path, shape, stored.dtype, "F", stored.offset, is_mappable=not is_gzip, is_deflated=is_gzip)
        # It stays open once it is used, and so keeps its index of the compressed stream.
        self._indexed = ArrayProxy(str(path), (shape, stored.dtype, stored.offset), keep_file_open=True)

    def read_plane(self, axis: int, index: int) -> np.ndarray:
        if self.is_deflated and self.shape[axis] > 1:
            return np.array(self._indexed[along(axis, index)])
        return super().read_plane(axis, index)


@once_per_file
def header_geometry(path: Path, kind: Format) -> Geometry:
    values_per_voxel = 1
    if kind == "nifti":
        image = _nifti(path)
        shape, affine = image.shape, image.affine.copy()
        affine[:3] *= _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
        stated = bool(image.header["sform_code"] or image.header["qform_code"])
    else:
        from ldct_bench.data.io import itk_files

        values_per_voxel = (reader := itk_files.reader(path)).GetNumberOfComponents()
        shape, lps, count = reader.GetSize(), np.eye(4), min(3, reader.GetDimension())
        steps = np.reshape(reader.GetDirection(), (len(shape), -1)) * reader.GetSpacing()
        lps[:count, :count], lps[:count, 3] = steps[:count, :count], reader.GetOrigin()[:count]
        affine, stated = _LPS_TO_RAS @ lps, True
    first, second, third = (*shape, 1)[:3]
    if np.prod(shape) != first * second * third:
        raise ValueError(f"it has shape {shape}, not one volume")
    return Geometry((first, second, third), affine, stated, values_per_voxel)


def _geometry(path: Path, kind: Format) -> Geometry:
    """Return the geometry of a scan."""
    if (geometry := header_geometry(path, kind)).values_per_voxel > 1:
        raise ValueError("it has several values a voxel")
    return geometry


def stored_array(path: Path, kind: Format) -> StoredArray:
    if kind == "nifti":
        return _NiftiArray(path, _geometry(path, kind).shape)
    from ldct_bench.data.io import itk_files

    return itk_files.ItkArray(path, _geometry(path, kind).shape)


def _slice_axis(path: Path, geometry: Geometry, stated: int | None) -> int:
    """Return the stated axis or the axial one. Where the header is a script's default, the shape has a say."""
    shape, axial, odd = geometry.shape, geometry.axial, stacking_axes(geometry.shape)
    if shape[2] == 1 and axial == 2:  # a single slice
        return axial
    if stated is not None:
        return stated
    others = [[side for other, side in enumerate(shape) if other != axis] for axis in range(3)]
    silent = geometry.is_unplaced and np.allclose(np.abs(np.diag(geometry.affine)), 1)
    if silent and len(odd) == 1 and (odd[0] == axial or 2 * shape[odd[0]] < min(others[odd[0]])):
        return odd[0]
    rows, columns = others[axial]
    against = geometry.is_unplaced and odd and axial not in odd and rows != columns
    if silent or against or 4 * min(rows, columns) < min(shape[axial], max(rows, columns)):
        raise UsageError(
            f"{path} has shape {shape}, and its header does not tell along which axis its slices lie: state "
            "--slice-axis 0, 1 or 2"
        )
    return axial


def slices_of(path: Path, kind: Format, slice_axis: int | None) -> list[Slice]:
    geometry = _geometry(path, kind)
    axis = _slice_axis(path, geometry, slice_axis)
    check_declared_size(path, geometry.shape[axis], geometry.shape[:axis] + geometry.shape[axis + 1 :])
    if axis != geometry.axial:
        rows, columns = (side for other, side in enumerate(geometry.shape) if other != axis)
        down, across = np.delete(np.linalg.norm(geometry.affine[:3, :3], axis=0), axis).tolist()
        spacing_mm = None if geometry.is_unplaced else (down, across)
        refs = [ImageRef(str(path), kind, n, slice_axis=axis, as_stored=True) for n in range(geometry.shape[axis])]
        return [Slice(ref, (rows, columns), str(path), ref.frame, spacing_mm) for ref in refs]
    affine = geometry.affine @ inv_ornt_aff(geometry.turn, geometry.shape)
    across, down, step = np.linalg.norm(affine[:3, :3], axis=0).tolist()
    columns, rows, count = (geometry.shape[stored] for stored in np.argsort(geometry.turn[:, 0]))
    corners = [(affine @ (0, 0, frame, 1))[:3] * (-1, -1, 1) for frame in range(count)]
    return [
        Slice(
            ImageRef(str(path), kind, frame),
            (rows, columns),
            series_id=str(path),
            spacing_mm=(down, across),
            thickness_mm=step,
            position_mm=float(corner @ (affine[:3, 2] * (-1, -1, 1)) / step),
            corner_mm=tuple(corner.tolist()),
        )
        for frame, corner in enumerate(corners)
    ]


def place_of(path: Path, ref: ImageRef) -> tuple[int, int]:
    """Return the stored axis that a slice lies across, and its index there."""
    if ref.as_stored:
        return ref.slice_axis, ref.frame
    axis = (geometry := _geometry(path, ref.format)).axial
    return axis, ref.frame if geometry.turn[axis, 1] > 0 else geometry.shape[axis] - 1 - ref.frame


def as_shown(path: Path, ref: ImageRef, plane: np.ndarray) -> np.ndarray:
    """Return a view of a stored plane as (rows, columns)."""
    if ref.as_stored:
        return plane
    geometry = _geometry(path, ref.format)
    return np.asarray(apply_orientation(np.expand_dims(plane, geometry.axial), geometry.turn).T[0])


def header_scale(path: Path, kind: Format) -> tuple[float, float]:
    """Return the slope and intercept of the stored values. Only NIfTI has them."""
    return (float(_nifti(path).dataobj.slope), float(_nifti(path).dataobj.inter)) if kind == "nifti" else (1.0, 0.0)
