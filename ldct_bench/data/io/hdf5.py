"""What plain HDF5 files and MATLAB's, from version 7.3 on, have in common."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np


def holds_numbers(item: Any) -> bool:
    """Tell whether this is a data set of real numbers. One in other files is not: writing a copy would change those."""
    return (
        isinstance(item, h5py.Dataset)
        and not (item.is_virtual or item.external)
        and item.dtype.kind in "iuf"
        and np.bytes_(item.attrs.get("MATLAB_class", "")) not in (b"char", b"logical")
    )


def write_copy(source: Path, target: Path, datasets: Iterable[tuple[Any, np.ndarray]]) -> None:
    """Copy a file, with other values in some data sets, each given by its name or reference.

    It is changed in memory, since HDF5 cannot close a file once a write to a full disk has failed.
    """
    with h5py.File(content := io.BytesIO(source.read_bytes()), "r+") as file:
        for dataset, values in datasets:
            file[dataset][...] = values
    target.write_bytes(content.getbuffer())
