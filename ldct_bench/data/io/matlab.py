"""The images of a .mat file, named as in MATLAB: `img`, `scan.low`, `volumes{2}` or `slices(3).hu`.

Where every member of a cell or struct array holds a slice of one size, these also form a stack: `slices{:}` or
`slices(:).hu`. From version 7.3 on, the file is HDF5, with every array's axes reversed.
"""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from scipy.io import loadmat, whosmat

from ldct_bench.core.errors import UsageError
from ldct_bench.data.io import hdf5, matlab5
from ldct_bench.data.io.decoded import once_per_file
from ldct_bench.data.io.slices import MAX_SLICES, is_image

_NUMBERS = ("double", "single", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
_LAST_INDEX = re.compile(r"(?<=[({])\d+(?=[)}][^({]*$)")
_MOST_VERSIONS = 3
"""So few members may be the low dose, the reference and an output of one slice, rather than a stack."""


class _Array(NamedTuple):
    """`place` is an HDF5 reference, or before version 7.3 the variable and the route to the array within it."""

    shape: tuple[int, ...]
    place: Any


def is_matlab(path: Path) -> bool:
    """Other programs, such as FSL, save text under the same suffix."""
    with path.open("rb") as file:
        return file.read(6) == b"MATLAB" or h5py.is_hdf5(path)


def plain_name(name: str) -> str:
    """Return the form in which names are compared: `(:)` and `{:}` may be left out, and `/` stands for a dot."""
    return re.sub(r"[({]:[)}]", "", name.strip("/").replace("/", "."))


def is_stack(name: str) -> bool:
    return ":" in name


def _check_members(path: object, name: str, count: int) -> None:
    if count > MAX_SLICES:
        raise UsageError(f"{path} declares {count:,} members of {name}, and the limit is {MAX_SLICES:,}: split it")


def _hdf5_arrays(name: str, item: Any, visited: set[Any]) -> Iterator[tuple[str, _Array]]:
    """A struct is a group. A cell is a data set of references, and so is a struct array's field, but with no class."""
    if item.id in visited:
        return
    visited.add(item.id)
    if isinstance(item, h5py.Group):
        for key in item:
            if not key.startswith("#") and isinstance(item.get(key, getlink=True), h5py.HardLink):
                yield from _hdf5_arrays(f"{name}.{key}" if name else key, item[key], visited)
    elif hdf5.holds_numbers(item):
        yield name, _Array((item.shape or ())[::-1], item.ref)
    elif isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype):
        _check_members(item.file.filename, name, item.size)
        struct, _, field = name.rpartition(".")
        is_cell, file = "MATLAB_class" in item.attrs or not struct, item.file
        for number, reference in enumerate(np.ravel(item[()]), start=1):
            if reference:
                member = f"{name}{{{number}}}" if is_cell else f"{struct}({number}).{field}"
                yield from _hdf5_arrays(member, file[reference], visited)


def _members(name: str, value: Any, route: tuple[int, ...] = ()) -> Iterator[tuple[str, tuple[int, ...], np.ndarray]]:
    """Yield the name, route and values of every array in a variable that SciPy has loaded."""
    if type(value) is not np.ndarray:  # a sparse matrix, an object or a function handle
        return
    if fields := value.dtype.names:
        for number, record in enumerate(value.ravel("F")):
            struct = f"{name}({number + 1})" if value.size > 1 else name
            for place, field in enumerate(fields, start=number * len(fields)):
                yield from _members(f"{struct}.{field}", record[field], (*route, place))
    elif value.dtype == object:
        for number, member in enumerate(value.ravel("F")):
            yield from _members(f"{name}{{{number + 1}}}", member, (*route, number))
    else:
        yield name, route, value


def _loaded(path: Path, variable: str) -> Iterator[tuple[str, tuple[int, ...], np.ndarray]]:
    """Yield a variable's arrays in their class. MATLAB stores whole numbers in the smallest type that holds them."""
    with warnings.catch_warnings(action="ignore"):  # in its class, a complex array loses its imaginary part
        stored, in_class = (
            _members(variable, loadmat(path, variable_names=[variable], mat_dtype=cast)[variable])
            for cast in (False, True)
        )
    return (raw if np.iscomplexobj(raw[2]) else cast for raw, cast in zip(stored, in_class, strict=True))


def _version_5_arrays(path: Path) -> Iterator[tuple[str, _Array]]:
    for variable, shape, kind in whosmat(path):
        if kind in _NUMBERS:
            yield variable, _Array(shape, (variable, ()))
        elif kind in ("struct", "cell"):
            _check_members(path, variable, math.prod(shape))
            for name, route, values in _loaded(path, variable):
                if values.dtype.kind in "iuf":
                    yield name, _Array(values.shape, (variable, route))


@once_per_file
def _arrays(path: Path) -> dict[str, list[_Array]]:
    """Return the arrays that each name stands for: one, or a stack's."""
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            arrays = dict(_hdf5_arrays("", file["/"], set()))
    else:
        arrays = dict(_version_5_arrays(path))
    stacks = defaultdict(list)
    for name, array in arrays.items():
        stacks[_LAST_INDEX.sub(":", name)].append(array)
    return {
        name: slices
        for name, slices in stacks.items()
        if len(slices) > 1 and len(slices[0].shape) == 2 and len({array.shape for array in slices}) == 1
    } | {name: [array] for name, array in arrays.items()}


def _named(path: Path, name: str) -> list[_Array]:
    return _arrays(path)[name.replace("/", ".")]


def shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the images by name. A stack's slices lie last."""
    return {
        name: (*arrays[0].shape, len(arrays)) if is_stack(name) else arrays[0].shape
        for name, arrays in _arrays(path).items()
        if is_image(arrays[0].shape)
    }


def without_stacked(image_shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """Return the shapes less the members of what is clearly a stack, which need not be offered one by one."""
    stacks = {name for name, shape in image_shapes.items() if is_stack(name) and shape[2] > _MOST_VERSIONS}
    return {
        name: shape
        for name, shape in image_shapes.items()
        if is_stack(name) or _LAST_INDEX.sub(":", name) not in stacks
    }


def dataset_of(path: Path, name: str) -> Any:
    """Return the HDF5 reference of an array that can be read slice by slice, or else None."""
    return _named(path, name)[0].place if h5py.is_hdf5(path) and not is_stack(name) else None


def read(path: Path, name: str) -> np.ndarray:
    places = [array.place for array in _named(path, name)]
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            arrays = [np.asarray(file[reference][()].T) for reference in places]
    else:
        by_route = {route: values for _, route, values in _loaded(path, places[0][0])}
        arrays = [by_route[route] for _, route in places]
    return np.stack(arrays, axis=2) if is_stack(name) else arrays[0]


def write_copy(source: Path, target: Path, name: str, values: np.ndarray) -> None:
    """Copy a file, with other values under one name. All else that it holds is kept."""
    places = [array.place for array in _named(source, name)]
    new = list(zip(places, np.moveaxis(values, 2, 0) if is_stack(name) else [values], strict=True))
    if h5py.is_hdf5(source):
        hdf5.write_copy(source, target, [(reference, array.T) for reference, array in new])
    else:
        matlab5.write_copy(source, target, places[0][0], {route: array for (_, route), array in new})
