"""Every format but DICOM: files of values that may or may not be HU.

The modules for containers and volumes are imported on use, so that a job that reads neither starts sooner.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ldct_bench.core.array_files import load_npy
from ldct_bench.core.errors import UsageError
from ldct_bench.data.io import decoded, numpy_files
from ldct_bench.data.io.slices import (
    DOSE_IN_NAME,
    PATIENT_NAME,
    Format,
    ImageRef,
    Side,
    Slice,
    check_declared_size,
    is_image,
    stacking_axes,
)
from ldct_bench.data.io.stored import StoredArray

SUFFIXES: dict[str, Format] = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".mha": "itk",
    ".mhd": "itk",
    ".nrrd": "itk",
    ".nhdr": "itk",
    ".tiff": "tiff",
    ".tif": "tiff",
    ".png": "png",
    ".npy": "npy",
    ".npz": "npz",
    ".mat": "mat",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
}
VOLUMES, CONTAINERS = ("nifti", "itk"), ("npz", "mat", "hdf5")


def _suffix(path: Path) -> str:
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), "")


def array_format(path: Path) -> Format | None:
    if (kind := SUFFIXES.get(_suffix(path))) != "mat":
        return kind
    from ldct_bench.data.io import matlab

    return kind if matlab.is_matlab(path) else None


def stem(path: Path) -> str:
    return path.name[: len(path.name) - len(_suffix(path))]


def is_picture(path: Path) -> bool:
    """Tell whether a PNG has 8 bits or colour. It has then been through a window, and no scale brings its HU back."""
    with Image.open(path) as image:
        return not image.mode.startswith("I")


def as_stack(array: np.ndarray, slice_axis: int) -> np.ndarray:
    """Return a view of (slices, rows, columns)."""
    array = array.squeeze() if array.ndim > 2 else array
    return array[None] if array.ndim == 2 else np.moveaxis(array, slice_axis, 0)


def _numbered(ref: ImageRef, shape: tuple[int, ...]) -> Slice:
    """Return a file's one slice, numbered by the file's name.

    Slices whose names differ only in their last number share a series. A patient's or a dose's number is not it.
    """
    path = Path(ref.path)
    name = stem(path)
    taken = [match.span() for pattern in (PATIENT_NAME, DOSE_IN_NAME) for match in pattern.finditer(name)]
    numbers = [n for n in re.finditer(r"\d+(?![\d.]* ?mm)", name) if not any(a <= n.start() < b for a, b in taken)]
    patients_end = max((match.end() for match in PATIENT_NAME.finditer(name)), default=0)
    if not numbers or numbers[-1].start() < patients_end:
        return Slice(ref, (shape[0], shape[1]), str(path.parent / name))
    last = numbers[-1]
    return Slice(
        ref, (shape[0], shape[1]), str(path.parent / f"{name[: last.start()]}#{name[last.end() :]}"), int(last[0])
    )


def _slice_axis(ref: ImageRef, shape: tuple[int, ...], stated: int | None) -> int:
    lie_first, lie_last = (axis in stacking_axes(shape) for axis in (0, 2))
    if ref.format == "tiff":
        if lie_last and 2 * shape[2] < shape[1]:
            raise ValueError(f"its shape is {shape}, so its slices lie last instead of in pages")
        return 0
    if stated is not None:
        return stated
    if ref.format == "mat" and lie_first != lie_last:  # MATLAB's custom is last, and that of Python's writers first
        return 2 if lie_last else 0
    if lie_last or ref.format == "mat":
        raise UsageError(
            f"{ref.path} has shape {shape}, so its slices may lie last: state --slice-axis 2, or 0 "
            "(slice_axis in Python or a config file)"
        )
    return 0


def cut(ref: ImageRef, shape: tuple[int, ...], slice_axis: int | None) -> list[Slice]:
    """Return the slices of an array of this shape: none, if it is no image."""
    shape = tuple(side for side in shape if side > 1) if len(shape) > 2 else shape
    if len(shape) < 2:
        return []
    if len(shape) > 3:
        raise ValueError(f"its shape is {shape}, not a slice or a stack of slices")
    if len(shape) == 2:
        return [_numbered(ref, shape)]
    sides = list(shape)
    count = sides.pop(axis := _slice_axis(ref, shape, slice_axis))
    check_declared_size(ref.path, count, sides)
    return [Slice(replace(ref, frame=n, slice_axis=axis), (sides[0], sides[1]), ref.path, n) for n in range(count)]


def _named_arrays(path: Path, kind: Format, slice_axis: int | None, wanted: Sequence[str]) -> list[Slice]:
    from ldct_bench.data.io import hdf5, matlab

    list_shapes = matlab.shapes if kind == "mat" else numpy_files.npz_shapes if kind == "npz" else hdf5.shapes
    shapes = {name: shape for name, shape in list_shapes(path).items() if is_image(shape)}
    spelling = matlab.plain_name if kind == "mat" else lambda name: name.strip("/")
    chosen = [name for asked in wanted for name in shapes if spelling(name) == spelling(asked)]
    if not chosen and kind == "mat":
        shapes = matlab.without_stacked(shapes)
    if not chosen and (len(shapes) > 1 or (shapes and len(wanted) == 1)):
        listed = ", ".join(f"{name} ({'×'.join(map(str, shape))})" for name, shape in shapes.items())
        raise UsageError(
            f"{path} holds {listed}: choose with --array NAME, or with --array LOW,FULL if it holds a pair "
            "(dataset.array in a config file)"
        )
    sides: list[Side | None] = ["low", "full"] if len(chosen) == 2 else [None]
    return [
        replace(image, side=side)
        for name, side in zip(chosen or shapes, sides, strict=False)
        for image in cut(
            ImageRef(str(path), kind, array=name),
            shapes[name],
            2 if kind == "mat" and matlab.is_stack(name) else slice_axis,
        )
    ]


def slices_of(path: Path, kind: Format, slice_axis: int | None, wanted: Sequence[str] = ()) -> list[Slice]:
    """Return the file's slices. `wanted` names the arrays to take from a file that has several."""
    ref = ImageRef(str(path), kind)
    if kind in CONTAINERS:
        return _named_arrays(path, kind, slice_axis, wanted)
    if kind in VOLUMES:
        from ldct_bench.data.io import volumes

        slices = volumes.slices_of(path, kind, slice_axis)
        return slices if len(slices) > 1 else [_numbered(slices[0].ref, slices[0].shape)]
    if kind == "png":
        with Image.open(path) as image:
            return [_numbered(ref, (image.height, image.width))]
    if kind == "npy":
        return cut(ref, load_npy(path, mmap_mode="r").shape, slice_axis)
    from ldct_bench.data.io import tiff

    return cut(ref, tiff.shape_of(path), 0)


class _PngArray(StoredArray):
    def __init__(self, path: Path) -> None:
        with Image.open(path) as image:
            super().__init__(path, (1, image.height, image.width), np.dtype(np.uint16), 0)

    def slabs(self) -> Iterator[np.ndarray]:
        with Image.open(self.path) as image:
            yield np.array(image, dtype=self.dtype)[None]

    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        (slab,) = slabs
        Image.fromarray(slab[0]).save(target, "png")


@decoded.once_per_file
def _stored_array(path: Path, kind: Format, name: str) -> StoredArray:
    if kind in VOLUMES:
        from ldct_bench.data.io import volumes

        return volumes.stored_array(path, kind)
    if kind in ("mat", "hdf5"):
        from ldct_bench.data.io import hdf5, matlab

        array = matlab.stored_array(path, name) if kind == "mat" else hdf5.Hdf5Array(path, name)
        array.identity = name
        return array
    if kind == "tiff":
        from ldct_bench.data.io import tiff

        return tiff.TiffArray(path)
    if kind == "png":
        return _PngArray(path)
    return numpy_files.NpzArray(path, name) if kind == "npz" else numpy_files.npy_array(path)


class StoredSlice:
    """A slice as the plane `index` across `axis` of its file's `array`. Volumes may turn it, and NIfTI scale it."""

    def __init__(self, path: Path, ref: ImageRef) -> None:
        self._path, self._ref, self.array = path, ref, _stored_array(path, ref.format, ref.array)
        self.axis, self.index, self.header_scale = ref.slice_axis, ref.frame, (1.0, 0.0)
        if ref.format in VOLUMES:
            from ldct_bench.data.io import volumes

            self.axis, self.index = volumes.place_of(path, ref)
            self.header_scale = volumes.header_scale(path, ref.format)
        if not 0 <= self.index < self.array.shape[self.axis]:
            raise IndexError(f"it has no slice {ref.frame}")

    def as_shown(self, plane: np.ndarray) -> np.ndarray:
        """Return a view of (rows, columns)."""
        if self._ref.format not in VOLUMES:
            return plane
        from ldct_bench.data.io import volumes

        return volumes.as_shown(self._path, self._ref, plane)

    def values(self, plane: np.ndarray) -> np.ndarray:
        """Return the plane as it is shown, under the header's scale."""
        slope, intercept = self.header_scale
        shown = self.as_shown(plane)
        return np.ascontiguousarray(shown if (slope, intercept) == (1, 0) else shown * np.float64(slope) + intercept)


def read_values(path: Path, ref: ImageRef) -> np.ndarray:
    """Read one slice as stored, (rows, columns). A NIfTI header's own scaling is applied."""
    stored = StoredSlice(path, ref)
    return stored.values(decoded.read_plane(stored.array, stored.axis, stored.index))
