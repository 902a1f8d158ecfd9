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


def _replace_slices(stack: np.ndarray, source: Path, new: dict[ImageRef, Image], scale: tuple[float, float]) -> int:
    """`scale` is a header's own. Padding and unchanged pixels keep their exact value. Returns how many saturated."""
    saturated = 0
    for ref, hu in new.items():
        before, padding = array_hu(arrays.read_values(source, ref), ref)
        stored = ((hu.astype(np.float64) - ref.hu_scale[1]) / ref.hu_scale[0] - scale[1]) / scale[0]
        (values, beyond), changed = quantised(stored, stack.dtype), ~padding & (hu != before)
        stack[ref.frame][changed] = values[changed]
        saturated += int(beyond[changed].sum())
    return saturated


def _write_volume(source: Path, target: Path, new: dict[ImageRef, Image]) -> int:
    volume = volumes.Rewritten(source, next(iter(new)))
    saturated = _replace_slices(volume.stack, source, new, volume.scale)
    volume.save(target)
    return saturated


def write_tiff(target: Path, values: np.ndarray, **options: Any) -> None:
    tifffile.imwrite(content := io.BytesIO(), values, **options)  # on a file, it does not say that a disk is full
    write_bytes(target, content.getvalue())


def _whole_array(source: Path, target: Path, ref: ImageRef) -> tuple[np.ndarray, Callable[[np.ndarray], object]]:
    """The file's values, and what saves others like them."""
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
    first = next(iter(new))
    values, save = _whole_array(source, target, first)
    saturated = _replace_slices(arrays.as_stack(values, first.slice_axis), source, new, (1.0, 0.0))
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
            kind, target = one.ref.format, self._targets[one.path]
            write = (
                self._derived.write if kind == "dicom" else _write_volume if kind in arrays.VOLUMES else _write_array
            )
            target.parent.mkdir(parents=True, exist_ok=True)
            self.saturated += write(one.path, target, self._waiting.pop(one.path))
