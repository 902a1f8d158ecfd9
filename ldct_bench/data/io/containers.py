"""Files that hold named arrays: .npz, HDF5, and MATLAB's .mat. None is unpickled."""

import zipfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ldct_bench.data.io import hdf5, matlab
from ldct_bench.data.io.decoded import decoded
from ldct_bench.data.io.slices import Format, is_image


def _hdf5_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}

    def note(name: str, item: Any) -> None:
        if hdf5.holds_numbers(item) and not name.startswith("#"):
            shapes[name] = item.shape or ()

    with h5py.File(path) as file:
        file.visititems(note)
    return shapes


def _npz_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Read the arrays' headers alone. Those of version 3 name fields, and so are of no image."""
    readers = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as member:
                if read_header := readers.get(np.lib.format.read_magic(member)):
                    shape, _, dtype = read_header(member)
                    if dtype.kind in "iuf":
                        shapes[name.removesuffix(".npy")] = shape
    return shapes


def image_shapes(path: Path, kind: Format) -> dict[str, tuple[int, ...]]:
    """By name, of the arrays that could be a slice or a stack. MATLAB's have the order of axes that it shows."""
    shapes = matlab.shapes(path) if kind == "mat" else _npz_shapes(path) if kind == "npz" else _hdf5_shapes(path)
    return {name: shape for name, shape in shapes.items() if is_image(shape)}


def read_whole(path: Path, kind: Format, name: str) -> np.ndarray:
    if kind == "mat":
        return matlab.read(path, name)
    if kind == "npz":
        with np.load(path) as arrays:
            return np.asarray(arrays[name])
    with h5py.File(path) as file:
        return np.asarray(file[name][()])


def read_slice(path: Path, kind: Format, name: str, slice_axis: int, frame: int) -> np.ndarray:
    """`slice_axis` counts the axes that are longer than one."""

    def place(shape: tuple[int, ...]) -> tuple[int | slice, ...]:
        long = [axis for axis, side in enumerate(shape) if side > 1]
        cut = long[slice_axis] if len(long) > 2 else None
        return tuple(frame if axis == cut else slice(None) if axis in long else 0 for axis in range(len(shape)))

    dataset = matlab.dataset_of(path, name) if kind == "mat" else name if kind == "hdf5" else None
    if dataset is None:
        array = decoded(path, name, lambda: read_whole(path, kind, name))
        return np.array(array[place(array.shape)])
    with h5py.File(path) as file:
        stored = file[dataset]
        return np.asarray(stored[place(stored.shape[::-1])[::-1]].T if kind == "mat" else stored[place(stored.shape)])


def write_copy(source: Path, target: Path, kind: Format, name: str, values: np.ndarray) -> None:
    """`source`, with other values in one array. All else that it holds is kept."""
    if kind == "mat":
        matlab.write_copy(source, target, name, values)
    elif kind == "hdf5":
        hdf5.write_copy(source, target, [(name, values)])
    else:
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
            for member in old.infolist():
                content = old.read(member)
                with new.open(member, "w", force_zip64=True) as written:
                    np.save(written, values) if member.filename == f"{name}.npy" else written.write(content)
