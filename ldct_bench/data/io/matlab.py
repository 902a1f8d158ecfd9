"""The images of a .mat file, named as in MATLAB: `img`, `scan.low`, `volumes{2}` or `slices(3).hu`.

Where every member of a cell or struct array holds a slice of one size, these also form a stack: `slices{:}` or
`slices(:).hu`. From version 7.3 on, the file is HDF5, with every array's axes reversed.
"""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from scipy.io import loadmat, whosmat

from ldct_bench.core.errors import UsageError
from ldct_bench.data.io import hdf5, matlab5
from ldct_bench.data.io.decoded import once_per_file
from ldct_bench.data.io.slices import MAX_SLICES, is_image
from ldct_bench.data.io.stored import StoredArray, along, stack_shape

_NUMBERS = ("double", "single", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
_LAST_INDEX = re.compile(r"(?<=[({])\d+(?=[)}][^({]*$)")
_MOST_VERSIONS = 3
"""So few members may be the low dose, the reference and an output of one slice, rather than a stack."""


class _Array(NamedTuple):
    """`place` is an HDF5 reference, or before version 7.3 the variable and the route to the array within it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    place: Any


def is_matlab(path: Path) -> bool:
    """Tell whether a file is MATLAB's. Other programs, such as FSL, save text under the same suffix."""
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
    """Yield the numeric arrays within an HDF5 item, each with its name.

    A struct is a group. A cell is a data set of references, and so is a struct array's field, but with no class.
    """
    if item.id in visited:
        return
    visited.add(item.id)
    if isinstance(item, h5py.Group):
        for key in item:
            if not key.startswith("#") and isinstance(item.get(key, getlink=True), h5py.HardLink):
                yield from _hdf5_arrays(f"{name}.{key}" if name else key, item[key], visited)
    elif hdf5.holds_numbers(item):
        yield name, _Array((item.shape or ())[::-1], item.dtype, item.ref)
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


def _loaded(path: Path, variable: str, *, in_class: bool) -> Iterator[tuple[str, tuple[int, ...], np.ndarray]]:
    """Yield a variable's arrays. Outside their class, whole numbers have the smallest type that holds them."""
    with warnings.catch_warnings(action="ignore"):  # in its class, a complex array loses its imaginary part
        return _members(variable, loadmat(path, variable_names=[variable], mat_dtype=in_class)[variable])


def _version_5_arrays(path: Path) -> Iterator[tuple[str, _Array]]:
    for variable, shape, kind in whosmat(path):
        if kind in _NUMBERS:
            yield variable, _Array(shape, np.dtype(kind), (variable, ()))
        elif kind in ("struct", "cell"):
            _check_members(path, variable, math.prod(shape))
            real = {route for _, route, values in _loaded(path, variable, in_class=False) if np.isrealobj(values)}
            for name, route, values in _loaded(path, variable, in_class=True):
                if values.dtype.kind in "iuf" and route in real:
                    yield name, _Array(values.shape, values.dtype, (variable, route))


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


class _Members(StoredArray):
    """One member of a struct or cell, or a stack with a slice from each."""

    def __init__(self, path: Path, arrays: list[_Array]) -> None:
        self._places, self._shape = [array.place for array in arrays], arrays[0].shape
        shape = stack_shape((*self._shape, len(arrays)))
        super().__init__(path, shape, np.result_type(*{array.dtype for array in arrays}), 2)

    def _stacked(self, slices: Iterable[np.ndarray]) -> np.ndarray:
        return np.stack([values.T for values in slices]).astype(self.dtype, copy=False).T


class _Hdf5Members(_Members):
    has_random_access = True

    def slabs(self) -> Iterator[np.ndarray]:
        with h5py.File(self.path) as file:
            for span in self.slab_spans():
                yield self._stacked(file[reference][()].T for reference in self._places[span])

    def read_plane(self, axis: int, index: int) -> np.ndarray:
        with h5py.File(self.path) as file:
            return np.asarray(file[self._places[index]][()].T, self.dtype)

    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        with hdf5.opened_copy(self.path, target) as file:
            for reference, values in zip(self._places, (values for slab in slabs for values in slab.T), strict=True):
                file[reference][...] = values


class _Version5Members(_Members):
    """SciPy loads their variable whole."""

    def slabs(self) -> Iterator[np.ndarray]:
        by_route = {route: values for _, route, values in _loaded(self.path, self._places[0][0], in_class=False)}
        arrays = [by_route[route] for _, route in self._places]
        if np.iscomplexobj(arrays[0]):
            raise ValueError("it holds complex values, not real numbers")
        for span in self.slab_spans():
            slab = self._stacked(arrays[span]) if len(arrays) > 1 else arrays[0].reshape(self.shape)[along(2, span)]
            yield slab.astype(self.dtype, copy=False)

    def write_copy(self, target: Path, slabs: Iterable[np.ndarray]) -> None:
        values = np.concatenate(list(slabs), axis=2)
        members = np.moveaxis(values, 2, 0) if len(self._places) > 1 else [values.reshape(self._shape)]
        new = {route: member for (_, route), member in zip(self._places, members, strict=True)}
        matlab5.write_members(self.path, target, self._places[0][0], new)


def stored_array(path: Path, name: str) -> StoredArray:
    """Return the array with its axes as MATLAB shows them."""
    arrays = _named(path, name)
    shape, dtype, place = arrays[0]
    if h5py.is_hdf5(path):
        return _Hdf5Members(path, arrays) if is_stack(name) else hdf5.Hdf5Array(path, place, is_reversed=True)
    variable, route = place
    if route or not matlab5.has_our_byte_order(path):
        return _Version5Members(path, arrays)
    return matlab5.NumericVariable(path, variable, stack_shape(shape), dtype)
