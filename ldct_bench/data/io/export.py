"""Writing new pixels back in the format that they came in."""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image as Picture

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_array, write_bytes
from ldct_bench.core.scan import Image
from ldct_bench.core.threads import in_threads
from ldct_bench.data.io import arrays, containers, volumes
from ldct_bench.data.io.derived import DerivedSeries
from ldct_bench.data.io.images import array_hu, read_hu
from ldct_bench.data.io.quantising import quantised
from ldct_bench.data.io.slices import ImageRef, Slice


def write_tiff(target: Path, values: np.ndarray, **options: Any) -> None:
    tifffile.imwrite(content := io.BytesIO(), values, **options)  # on a file, it does not say that a disk is full
    write_bytes(target, content.getvalue())


def _whole_array(source: Path, target: Path, ref: ImageRef) -> tuple[np.ndarray, Callable[[np.ndarray], object]]:
    """The file's values, and what saves others like them."""
    if ref.format in arrays.VOLUMES:
        return volumes.read_whole(source, ref.format), partial(volumes.write_copy, source, target, ref.format)
    if ref.format in arrays.CONTAINERS:
        values = containers.read_whole(source, ref.format, ref.array)
        return values, partial(containers.write_copy, source, target, ref.format, ref.array)
    if ref.format == "npy":
        return np.load(source), partial(write_array, target)
    if ref.format == "png":
        return arrays.read_values(source, ref), lambda values: Picture.fromarray(values).save(target, "png")
    with tifffile.TiffFile(source) as file:
        values, page = file.asarray(key=slice(None) if len(file.series) > 1 else None), file.pages.first
        options: dict[str, Any] = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
        if file.imagej_metadata:
            options |= {"imagej": True, "metadata": file.imagej_metadata | {"axes": file.series[0].axes}}
    return values, partial(write_tiff, target, photometric="minisblack", **options)


def _write_array(source: Path, target: Path, new: dict[ImageRef, Image]) -> int:
    """Write a copy with new slices, and return how many pixels saturated. Padding and unchanged pixels stay exact."""
    first, saturated = next(iter(new)), 0
    values, save = _whole_array(source, target, first)
    is_volume = first.format in arrays.VOLUMES
    stack = volumes.whole_stack(source, first, values) if is_volume else arrays.as_stack(values, first.slice_axis)
    slope, intercept = volumes.header_scale(source, first.format)
    for ref, hu in new.items():
        before, padding = array_hu(arrays.read_values(source, ref), ref)
        stored = ((hu.astype(np.float64) - ref.hu_scale[1]) / ref.hu_scale[0] - intercept) / slope
        (pixels, beyond), changed = quantised(stored, stack.dtype), ~padding & (hu != before)
        stack[ref.frame][changed] = pixels[changed]
        saturated += int(beyond[changed].sum())
    save(values)
    return saturated


def check_input(series: Sequence[Sequence[Slice]], progress: Callable[[str, int, int], None]) -> None:
    """Read every slice, so that a bad one stops the command before hours of work and not after."""
    slices = [one for some in series for one in some]
    if both := next((one for one in slices if one.side), None):
        raise UsageError(f"--array names two arrays of {both.path}, and one can be written back: name one")
    in_threads(lambda one: read_hu(one.ref).shape, slices, partial(progress, "checking slices"))


def saturation_notes(count: int) -> list[str]:
    return [f"{count:,} pixels lay beyond what their file's type can hold, and were set to its limit"] if count else []


class SeriesWriter:
    """Writes each of a series' files with new pixels, as soon as all of its slices have come.

    Attributes:
        saturated: How many pixels so far lay beyond what their file can hold.
    """

    def __init__(self, series: Sequence[Slice], targets: Mapping[Path, Path], description: str) -> None:
        self._targets, self._derived, self.saturated = targets, DerivedSeries(description), 0
        self._frames = Counter(one.path for one in series)
        self._waiting: dict[Path, dict[ImageRef, Image]] = defaultdict(dict)

    def add(self, one: Slice, hu: Image) -> None:
        self._waiting[one.path][one.ref] = hu
        if len(self._waiting[one.path]) == self._frames[one.path]:
            target = self._targets[one.path]
            write = self._derived.write if one.ref.format == "dicom" else _write_array
            target.parent.mkdir(parents=True, exist_ok=True)
            self.saturated += write(one.path, target, self._waiting.pop(one.path))
