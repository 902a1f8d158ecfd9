"""Files that hold named arrays: .npz, HDF5, and MATLAB's .mat, which from version 7.3 on is HDF5. None is unpickled."""

import io
import shutil
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ldct_bench.core.errors import UsageError
from ldct_bench.data.io.decoded import decoded
from ldct_bench.data.io.slices import Format

SMALLEST_SIDE_PX = 8
"""Smaller arrays are not images, but what goes with them, such as an affine."""

_MATLAB_HEADER_BYTES = 128
_MATLAB_NUMBERS = ("double", "single", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))


def is_matlab(path: Path) -> bool:
    """Other programs, such as FSL, save text under the same suffix."""
    with path.open("rb") as file:
        return file.read(6) == b"MATLAB" or _is_hdf5(path, "mat")


def _is_hdf5(path: Path, kind: Format) -> bool:
    if kind == "npz":
        return False
    import h5py

    return kind == "hdf5" or bool(h5py.is_hdf5(path))


def _hdf5_shapes(path: Path, kind: Format) -> dict[str, tuple[int, ...]]:
    import h5py

    shapes = {}

    def note(name: str, item: Any) -> None:
        # One that lies in other files is left out, since writing its copy would change those.
        own = isinstance(item, h5py.Dataset) and not (item.is_virtual or item.external or name.startswith("#"))
        if (
            own
            and item.dtype.kind in "iuf"
            and np.bytes_(item.attrs.get("MATLAB_class", "")) not in (b"char", b"logical")
        ):
            shapes[name] = (item.shape or ())[:: -1 if kind == "mat" else 1]

    with h5py.File(path) as file:
        file.visititems(note)
    return shapes


def _npz_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}
    with np.load(path) as file:
        for name in file.files:
            with suppress(ValueError):  # it is a pickle
                if isinstance(array := file[name], np.ndarray) and array.dtype.kind in "iuf":
                    shapes[name] = array.shape
    return shapes


def image_shapes(path: Path, kind: Format) -> dict[str, tuple[int, ...]]:
    """By name, of the arrays that could be a slice or a stack. MATLAB's have the order of axes that it shows."""
    if _is_hdf5(path, kind):
        shapes = _hdf5_shapes(path, kind)
    elif kind == "npz":
        shapes = _npz_shapes(path)
    else:
        from scipy.io import whosmat

        shapes = {name: shape for name, shape, held in whosmat(path) if held in _MATLAB_NUMBERS}
    return {name: shape for name, shape in shapes.items() if sum(side >= SMALLEST_SIDE_PX for side in shape) >= 2}


def read_whole(path: Path, kind: Format, name: str) -> np.ndarray:
    if _is_hdf5(path, kind):
        import h5py

        with h5py.File(path) as file:
            return np.asarray(file[name][()].T if kind == "mat" else file[name][()])
    if kind == "npz":
        with np.load(path) as arrays:
            return np.asarray(arrays[name])
    from scipy.io import loadmat, whosmat

    # MATLAB stores whole numbers in the smallest type that holds them, whatever their class.
    stored, classes = loadmat(path, variable_names=[name])[name], {one[0]: one[2] for one in whosmat(path)}
    return np.asarray(stored if np.iscomplexobj(stored) else stored.astype(classes[name]))


def read_slice(path: Path, kind: Format, name: str, slice_axis: int, frame: int) -> np.ndarray:
    """`slice_axis` counts the axes that are longer than one."""

    def place(shape: tuple[int, ...]) -> tuple[int | slice, ...]:
        long = [axis for axis, side in enumerate(shape) if side > 1]
        cut = long[slice_axis] if len(long) > 2 else None
        return tuple(frame if axis == cut else slice(None) if axis in long else 0 for axis in range(len(shape)))

    if not _is_hdf5(path, kind):
        array = decoded(path, name, lambda: read_whole(path, kind, name))
        return np.array(array[place(array.shape)])
    import h5py

    with h5py.File(path) as file:
        stored = file[name]
        return np.asarray(stored[place(stored.shape[::-1])[::-1]].T if kind == "mat" else stored[place(stored.shape)])


def _write_matlab(source: Path, target: Path, name: str, values: np.ndarray) -> None:
    """The other variables are copied as bytes, since SciPy cannot write every kind back."""
    from scipy.io import matlab, savemat

    savemat(ours := io.BytesIO(), {name: values}, do_compression=True)
    with source.open("rb") as old, target.open("wb") as new:
        header = old.read(_MATLAB_HEADER_BYTES)
        if header[-2:] != ours.getvalue()[_MATLAB_HEADER_BYTES - 2 : _MATLAB_HEADER_BYTES]:
            raise UsageError(f"{source} has another byte order than this machine: save it again in MATLAB")
        new.write(header)
        for other, content in matlab.varmats_from_mat(old):
            if not other:  # the data of objects and function handles, to which the header points
                place = new.tell()
                new.seek(116)
                new.write(place.to_bytes(8, sys.byteorder))
                new.seek(place)
            new.write((ours if other == name else content).getvalue()[_MATLAB_HEADER_BYTES:])


def write_copy(source: Path, target: Path, kind: Format, name: str, values: np.ndarray) -> None:
    """`source`, with other values in one array. All else that it holds is kept."""
    if _is_hdf5(source, kind):
        import h5py

        shutil.copyfile(source, target)
        with h5py.File(target, "r+") as file:
            file[name][...] = values.T if kind == "mat" else values
    elif kind == "npz":
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
            for member in old.infolist():
                content = old.read(member)
                with new.open(member, "w", force_zip64=True) as written:
                    np.save(written, values) if member.filename == f"{name}.npy" else written.write(content)
    else:
        _write_matlab(source, target, name, values)
