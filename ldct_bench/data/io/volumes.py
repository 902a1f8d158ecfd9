"""NIfTI, MetaImage and NRRD: volumes whose header may say how they lie in the patient."""

import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.orientations import apply_orientation, axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform

from ldct_bench.core.errors import UsageError
from ldct_bench.data.io.decoded import decoded, once_per_file
from ldct_bench.data.io.slices import Format, ImageRef, Slice, check_declared_size, stacking_axes

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


@dataclass(frozen=True)
class Geometry:
    """`affine` leads from the stored axes to mm towards right, anterior and superior."""

    shape: tuple[int, int, int]
    affine: np.ndarray
    stated: bool = True

    @property
    def turn(self) -> np.ndarray:
        """Of the stored axes to left, posterior and superior: the way DICOM shows a slice."""
        turn: np.ndarray = ornt_transform(io_orientation(self.affine), axcodes2ornt("LPS"))
        return turn

    @property
    def axial(self) -> int:
        """The stored axis that runs from foot to head."""
        return int(np.argsort(self.turn[:, 0])[2])

    @property
    def is_unplaced(self) -> bool:
        """It has no origin and no turn, as when a script saves a bare array."""
        turned = (self.affine[:3, :3] - np.diag(np.diag(self.affine)[:3])).any()
        return not (self.stated and (turned or set(np.abs(self.affine[:3, 3])) - {0, 1}))  # MATLAB counts from one


@once_per_file
def _nifti(path: Path) -> Any:
    """Kept open, so that a compressed volume is not unpacked again for every slice."""
    return nibabel.load(path, keep_file_open=True)


def _itk_reader(path: Path) -> Any:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO" if path.suffix.lower() in (".mha", ".mhd") else "NrrdImageIO")
    reader.SetFileName(str(path))
    return reader


def _write_itk(image: Any, target: Path, compressed: bool) -> None:
    """Under a plain name first: ITK takes a `%` in the path of a separate data file for a pattern."""
    import SimpleITK

    with tempfile.TemporaryDirectory() as scratch:
        try:
            SimpleITK.WriteImage(image, str(header := Path(scratch, f"volume{target.suffix.lower()}")), compressed)
            _itk_reader(header).Execute()  # ITK may leave a file cut short without a word
        except RuntimeError as error:
            # It does not say that a disk is full. Writing as much again does.
            Path(scratch, "trial").write_bytes(bytes(SimpleITK.GetArrayViewFromImage(image).nbytes + 2**16))
            raise OSError(f"ITK could not write {target.name}: {error}") from error
        for data in set(Path(scratch).iterdir()) - {header}:
            name = data.name.replace("volume", target.stem.replace("%", "pct"))
            header.write_bytes(header.read_bytes().replace(data.name.encode(), name.encode()))
            shutil.move(data, target.with_name(name))
        shutil.move(header, target)


def _geometry(path: Path, kind: Format) -> Geometry:
    if kind == "nifti":
        image = _nifti(path)
        shape, affine = image.shape, image.affine.copy()
        affine[:3] *= _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
        stated = bool(image.header["sform_code"] or image.header["qform_code"])
    else:
        (reader := _itk_reader(path)).ReadImageInformation()
        if reader.GetNumberOfComponents() > 1:
            raise ValueError("it has several values a voxel")
        shape, lps, count = reader.GetSize(), np.eye(4), min(3, reader.GetDimension())
        steps = np.reshape(reader.GetDirection(), (len(shape), -1)) * reader.GetSpacing()
        lps[:count, :count], lps[:count, 3] = steps[:count, :count], reader.GetOrigin()[:count]
        affine, stated = _LPS_TO_RAS @ lps, True
    first, second, third = (*shape, 1)[:3]
    if np.prod(shape) != first * second * third:
        raise ValueError(f"it has shape {shape}, not one volume")
    return Geometry((first, second, third), affine, stated)


def read_whole(path: Path, kind: Format) -> np.ndarray:
    """Return the volume as it is stored, before `header_scale`."""
    if kind == "nifti":
        return np.array(_nifti(path).dataobj.get_unscaled())
    import SimpleITK

    return np.asarray(SimpleITK.GetArrayFromImage(_itk_reader(path).Execute()).T)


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


def as_stack(stored: np.ndarray, geometry: Geometry, ref: ImageRef) -> np.ndarray:
    """A view of (slices, rows, columns), given all or part of the volume with its three stored axes."""
    if ref.as_stored:
        return np.moveaxis(stored, ref.slice_axis, 0)
    return np.asarray(apply_orientation(stored, geometry.turn).T)


def read_values(path: Path, ref: ImageRef) -> np.ndarray:
    """A NIfTI header's own scaling is applied."""
    geometry = _geometry(path, ref.format)
    stored = _nifti(path).dataobj if ref.format == "nifti" else decoded(path, "", lambda: read_whole(path, "itk"))
    shape, axis = list(geometry.shape), ref.slice_axis if ref.as_stored else geometry.axial
    frame = ref.frame if ref.as_stored or geometry.turn[axis, 1] > 0 else shape[axis] - 1 - ref.frame
    where = tuple(slice(frame, frame + 1) if n == axis else slice(None) for n in range(len(stored.shape)))
    shape[axis] = 1
    return np.array(as_stack(stored[where].reshape(shape), geometry, ref)[0])


def whole_stack(path: Path, ref: ImageRef, values: np.ndarray) -> np.ndarray:
    """Return a view of (slices, rows, columns) into what `read_whole` gives."""
    three_axes = np.atleast_3d(values).squeeze(axis=tuple(range(3, values.ndim)))
    return as_stack(three_axes, _geometry(path, ref.format), ref)


def header_scale(path: Path, kind: Format) -> tuple[float, float]:
    """Return the slope and intercept that `read_values` applies. Only NIfTI has them."""
    return (float(_nifti(path).dataobj.slope), float(_nifti(path).dataobj.inter)) if kind == "nifti" else (1.0, 0.0)


def write_copy(source: Path, target: Path, kind: Format, values: np.ndarray) -> None:
    """Copy a volume with its header, and with `values` in place of what `read_whole` gives."""
    if kind == "nifti":
        image = type(_nifti(source))(values, None, _nifti(source).header)
        image.header.set_slope_inter(*header_scale(source, kind))
        image.to_filename(target)
        return
    import SimpleITK

    original, new = _itk_reader(source).Execute(), SimpleITK.GetImageFromArray(values.T, False)
    new.CopyInformation(original)
    for key in original.GetMetaDataKeys():
        if not key.startswith(("ITK_", "NRRD_")):
            new.SetMetaData(key, original.GetMetaData(key))
    with source.open("rb") as file:
        compressed = re.search(rb"CompressedData = True|encoding: gz", file.read(4096))
    _write_itk(new, target, bool(compressed))
