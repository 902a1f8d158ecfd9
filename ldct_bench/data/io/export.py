"""Writing new pixels back in the format that they came in."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ldct_bench.core.errors import UsageError
from ldct_bench.core.scan import Image
from ldct_bench.core.threads import in_threads
from ldct_bench.data.io import arrays, decoded
from ldct_bench.data.io.derived import DerivedSeries
from ldct_bench.data.io.images import array_hu, read_hu
from ldct_bench.data.io.quantising import quantised
from ldct_bench.data.io.slices import ImageRef, Slice


class _ArrayCopy:
    """A file's array, which takes new slices one at a time. Padding and unchanged pixels stay exact."""

    def __init__(self, image: Slice) -> None:
        stored = arrays.StoredSlice(image.path, image.ref)
        self._stack, self._saturated = decoded.writable_copy(stored.array, stored.axis), 0

    def add(self, ref: ImageRef, hu: Image) -> None:
        stored = arrays.StoredSlice(Path(ref.path), ref)
        plane, (slope, intercept) = self._stack.read_plane(stored.index), stored.header_scale
        before, padding = array_hu(stored.values(plane), ref)
        values = ((hu.astype(np.float64) - ref.hu_scale[1]) / ref.hu_scale[0] - intercept) / slope
        (pixels, beyond), changed = quantised(values, plane.dtype), ~padding & (hu != before)
        np.copyto(stored.as_shown(plane), pixels, where=changed)
        self._stack.write_plane(stored.index, plane)
        self._saturated += int(np.count_nonzero(beyond & changed))

    def write(self, target: Path) -> int:
        """Write the file, and return how many pixels saturated."""
        self._stack.array.write_copy(target, self._stack.slabs())
        return self._saturated


class _DicomCopy:
    def __init__(self, image: Slice, series: DerivedSeries) -> None:
        self._source, self._series, self._frames = image.path, series, dict[ImageRef, Image]()

    def add(self, ref: ImageRef, hu: Image) -> None:
        self._frames[ref] = hu

    def write(self, target: Path) -> int:
        return self._series.write(self._source, target, self._frames)


def check_input(series: Sequence[Sequence[Slice]], progress: Callable[[str, int, int], None]) -> None:
    """Read every slice, so that a bad one stops the command before hours of work and not after."""
    slices = [image for scan in series for image in scan]
    if both := next((image for image in slices if image.side), None):
        raise UsageError(f"--array names two arrays of {both.path}, and one can be written back: name one")
    in_threads(lambda image: read_hu(image.ref).shape, slices, partial(progress, "checking slices"))


def saturation_notes(count: int) -> list[str]:
    return [f"{count:,} pixels lay beyond what their file's type can hold, and were set to its limit"] if count else []


class SeriesWriter:
    """Writes each of a series' files with new pixels, as soon as all of its slices have come.

    Attributes:
        saturated: How many pixels so far lay beyond what their file can hold.
    """

    def __init__(self, series: Sequence[Slice], targets: Mapping[Path, Path], description: str) -> None:
        self._targets, self._derived, self.saturated = targets, DerivedSeries(description), 0
        self._missing = Counter(image.path for image in series)
        self._copies: dict[Path, _ArrayCopy | _DicomCopy] = {}

    def add(self, image: Slice, hu: Image) -> None:
        if (path := image.path) not in self._copies:
            self._copies[path] = _DicomCopy(image, self._derived) if image.ref.format == "dicom" else _ArrayCopy(image)
        self._copies[path].add(image.ref, hu)
        self._missing[path] -= 1
        if not self._missing[path]:
            self._targets[path].parent.mkdir(parents=True, exist_ok=True)
            self.saturated += self._copies.pop(path).write(self._targets[path])
