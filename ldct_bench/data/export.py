"""Writing new pixels back in the format that they came in."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from nibabel import orientations

from ldct_bench.contract.scan import Image
from ldct_bench.data import arrays
from ldct_bench.data.derived import DerivedSeries, quantised
from ldct_bench.data.images import array_hu
from ldct_bench.data.slices import ImageRef, Slice
from ldct_bench.errors import UsageError
from ldct_bench.store.files import replacing


def _stored_like(hu: Image, values: np.ndarray, ref: ImageRef) -> np.ndarray:
    """`hu` on the scale and in the type of `values`. Padding and unchanged pixels keep their exact value."""
    before, padding = array_hu(values, ref)
    scaled = (hu.astype(np.float64) - ref.hu_scale[1]) / ref.hu_scale[0]
    return np.where(padding | (hu == before), values, quantised(scaled, values.dtype))


def _write_nifti(source: Path, target: Path, new: dict[ImageRef, Image]) -> None:
    image, turn = arrays.nifti(source)
    raw = np.array(image.dataobj.get_unscaled())
    slope, intercept = float(image.dataobj.slope), float(image.dataobj.inter)
    view = orientations.apply_orientation(raw if raw.ndim > 2 else raw[..., None], turn)
    view = view[(..., *[0] * (view.ndim - 3))]
    for ref, hu in new.items():
        through_header = (slope * ref.hu_scale[0], intercept * ref.hu_scale[0] + ref.hu_scale[1])
        view[..., ref.frame] = _stored_like(hu.T, view[..., ref.frame], ImageRef(ref.path, "nifti", 0, through_header))
    result = type(image)(raw, image.affine, image.header)
    result.header.set_slope_inter(slope, intercept)
    result.to_filename(target)


def _write_array(source: Path, target: Path, new: dict[ImageRef, Image]) -> None:
    first = next(iter(new))
    options: dict[str, Any] = {"photometric": "minisblack"}
    if first.format == "npy":
        values = np.load(source)
    else:
        with tifffile.TiffFile(source) as file:
            values, page = file.asarray(key=slice(None) if len(file.series) > 1 else None), file.pages.first
            options |= {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
            if file.imagej_metadata:
                options |= {"imagej": True, "metadata": file.imagej_metadata | {"axes": file.series[0].axes}}
    stack = arrays.as_stack(values, first.slice_axis)
    for ref, hu in new.items():
        stack[ref.frame] = _stored_like(hu, stack[ref.frame], ref)
    if first.format == "npy":
        with target.open("wb") as out:
            np.save(out, values)
    else:
        tifffile.imwrite(target, values, **options)


def refuse_overwriting(targets: Iterable[Path], output: Path) -> None:
    if output.exists() and not output.is_dir():
        raise UsageError(f"{output} is a file: name a folder for the output")
    for target in targets:
        if target.exists():
            raise UsageError(f"{target} exists, and nothing is overwritten: name a new or empty output folder")


@contextmanager
def all_or_nothing(output: Path) -> Iterator[Path]:
    """A hidden folder to write into. Its files move into `output` only if the block succeeds."""
    created = [folder for folder in (output, *output.parents) if not folder.exists()]
    output.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=output) as draft:
            yield Path(draft)
            for file in [path for path in Path(draft).rglob("*") if path.is_file()]:
                (target := output / file.relative_to(draft)).parent.mkdir(parents=True, exist_ok=True)
                file.rename(target)
    finally:
        with suppress(OSError):  # one that is not empty stays
            for folder in created:
                folder.rmdir()


class SeriesWriter:
    """Writes each of a series' files with new pixels, as soon as all of its slices have come."""

    def __init__(self, series: Sequence[Slice], targets: Mapping[Path, Path], description: str) -> None:
        self._targets, self._derived = targets, DerivedSeries(description)
        self._frames = Counter(one.path for one in series)
        self._waiting: dict[Path, dict[ImageRef, Image]] = defaultdict(dict)

    def add(self, one: Slice, hu: Image) -> None:
        self._waiting[one.path][one.ref] = hu
        if len(self._waiting[one.path]) == self._frames[one.path]:
            write = {"dicom": self._derived.write, "nifti": _write_nifti}.get(one.ref.format, _write_array)
            with replacing(self._targets[one.path]) as temporary:
                write(one.path, temporary, self._waiting.pop(one.path))
