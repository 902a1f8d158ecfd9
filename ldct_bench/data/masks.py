"""Laying label maps over the slices of a scan, by where both lie in the patient."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ldct_bench.core.errors import UsageError
from ldct_bench.core.masks import WHOLE, Pixels, SliceMasks
from ldct_bench.data.io.label_maps import LabelMap, is_label_file, label_stem, read_label_map
from ldct_bench.data.io.placement import Placement, placement_of
from ldct_bench.data.io.slices import ImageRef

LEAST_PIXELS, LEAST_SHARE = 32, 0.05
"""A mask counts on a slice where it has so many pixels, and this share of its largest section in the scan. Slices weigh
alike in a mean, so an organ's tip would otherwise weigh as much as its middle."""
TOLERANCE_VOXELS = 0.25
NO_GEOMETRY = (
    "no position in the patient, and masks are never matched by array order: use scans in DICOM, NIfTI, NRRD or "
    "MetaImage that state theirs"
)
_RESAMPLE = "resample it to the scan's grid, by nearest neighbour"
_OTHER_SCAN = "check that it was drawn on this scan, and saved with its origin and directions"


def find_named(folder: Path, name: str) -> Path | None:
    """Find the label file or the folder that is called `name`, in any case."""
    matches = [
        path
        for path in sorted(folder.iterdir())
        if path.name.casefold().startswith(name.casefold())
        and (path.name if path.is_dir() else label_stem(path) if is_label_file(path) else "").casefold()
        == name.casefold()
    ]
    if len(matches) > 1:
        raise UsageError(f"both {matches[0]} and {matches[1]} hold masks of {name}: keep one")
    return matches[0] if matches else None


def _placement(ref: ImageRef, folder: Path) -> Placement:
    if not (path := folder / ref.path).exists():
        raise UsageError(f"{path} is gone, and masks are matched by its header: put the scans back")
    if not (placement := placement_of(path, ref)):
        raise UsageError(f"{path} states {NO_GEOMETRY}")
    return placement


class _Cut(NamedTuple):
    """A slice in a label map's voxels. `axes`, `corner` and `sides` are along its normal, its rows and its columns."""

    axes: list[int]
    corner: np.ndarray
    signs: tuple[int, int]
    sides: list[int]


def _misfit(labels: LabelMap, fault: str, remedy: str) -> UsageError:
    return UsageError(f"the mask {labels.path} does not fit its scan, since {fault}: {remedy}")


def _cut(labels: LabelMap, placement: Placement) -> _Cut:
    """Place a slice in the label map, whose axes may be flipped and in any order."""
    to_voxels = np.linalg.inv(labels.affine)[:3]
    steps = np.array([to_voxels[:, :3] @ placement.down_mm, to_voxels[:, :3] @ placement.across_mm])
    down, across = (int(axis) for axis in np.abs(steps).argmax(axis=1))
    signs = int(np.sign(steps[0, down])), int(np.sign(steps[1, across]))
    drift = np.abs(steps - np.eye(3)[[down, across]] * np.reshape(signs, (2, 1))).T @ placement.shape
    if down == across or drift.max() > TOLERANCE_VOXELS:
        voxel = " × ".join(f"{mm:.4g}" for mm in np.linalg.norm(labels.affine[:3, :3], axis=0))
        pixel = " × ".join(f"{np.linalg.norm(step):.4g}" for step in (placement.down_mm, placement.across_mm))
        fault = f"its voxels ({voxel} mm) differ in size or direction from the scan's pixels ({pixel} mm)"
        raise _misfit(labels, fault, _RESAMPLE)
    axes = [3 - down - across, down, across]
    corner = to_voxels @ [*placement.corner_mm, 1]
    return _Cut(axes, corner[axes], signs, [labels.layers.shape[1 + axis] for axis in axes])


def _refuse_other_slices(labels: LabelMap, ends: Sequence[Placement]) -> None:
    """Refuse a map that misses the scan, or is as long and mostly misses it, as when its direction was lost."""
    cuts = [_cut(labels, placement) for placement in ends]
    first, last = sorted(round(cut.corner[0]) for cut in (cuts[0], cuts[-1]))
    length = cuts[0].sides[0]
    shared = min(last, length - 1) - max(first, 0) + 1
    if shared < 1 or (length == last - first + 1 and 2 * shared < length):
        raise _misfit(labels, "it lies above or below it", _OTHER_SCAN)


def _planes(labels: LabelMap, placement: Placement) -> np.ndarray | None:
    """Return the labels at a slice's pixels, as (layer, rows, columns); or None, if the map ends before that slice."""
    cut = _cut(labels, placement)
    depth, *corner = (round(index) for index in cut.corner)
    if not 0 <= depth < cut.sides[0]:
        return None
    stored = labels.layers.transpose(0, *(1 + axis for axis in cut.axes))[:, depth, :: cut.signs[0], :: cut.signs[1]]
    in_slice, in_map = [], []
    for index, sign, map_side, side in zip(corner, cut.signs, cut.sides[1:], placement.shape, strict=True):
        offset = index if sign > 0 else map_side - 1 - index
        start, stop = max(0, -offset), min(side, map_side - offset)
        if 2 * (stop - start) < min(side, map_side):
            raise _misfit(labels, "it lies beside it", _OTHER_SCAN)
        in_slice.append(slice(start, stop))
        in_map.append(slice(start + offset, stop + offset))
    if (off_grid := np.abs(cut.corner - [depth, *corner]).max()) > TOLERANCE_VOXELS:
        raise _misfit(labels, f"the scan's pixels lie {off_grid:.2g} of a voxel off its own", _RESAMPLE)
    planes = np.zeros((len(stored), *placement.shape), stored.dtype)
    planes[:, *in_slice] = stored[:, *in_map]
    return planes


def _public_name(name: str, subject_names: Iterable[str]) -> str:
    """Take the subject's name out of a mask's. A short one counts only in front, since `rib_left_1` may be of `1`."""
    for subject in filter(None, subject_names):
        before = r"(?:^|[\W_]+)" if len(subject) > 3 else "^"
        name = re.sub(rf"(?i){before}{re.escape(subject)}(?![^\W_])", "", name).strip(" _-.")
    return " ".join(name.split()) or "label"


def _joined(parts: Sequence[Pixels], shape: tuple[int, int]) -> Pixels:
    """Join the labels of one name, which may overlap."""
    if len(parts) == 1:
        return parts[0]
    is_marked = np.zeros(shape, bool)
    for pixels in parts:
        is_marked[pixels] = True
    rows, columns = np.nonzero(is_marked)
    return rows.astype(np.int16), columns.astype(np.int16)


@dataclass(frozen=True)
class ScanMasks:
    """The masks of each slice that was asked for, and the names of those that are too small on all of them."""

    slices: list[SliceMasks]
    too_small: list[str]


def _without_slivers(slices: Sequence[SliceMasks]) -> ScanMasks:
    largest = defaultdict[str, int](int)
    for masks in slices:
        for name, (rows, _) in masks.items():
            largest[name] = max(largest[name], len(rows))
    least = {name: max(LEAST_PIXELS, LEAST_SHARE * area) for name, area in largest.items()}
    kept = [{name: masks[name] for name in sorted(masks) if len(masks[name][0]) >= least[name]} for masks in slices]
    return ScanMasks(kept, [name for name, area in largest.items() if area < LEAST_PIXELS])


def masks_of_scan(
    source: Path,
    slices: Sequence[ImageRef],
    ends: Sequence[ImageRef],
    *,
    folder: Path = Path(),
    subject_names: Sequence[str] = (),
    is_named_by_file: bool = False,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> ScanMasks:
    """Lay a label file, or a folder of them, over slices of one scan.

    Args:
        ends: The scan's first and last slice.
        folder: Where the slices' relative paths start.
        subject_names: What must not be part of a mask's name.
        is_named_by_file: A single file names its mask, as those of a folder do.

    Raises:
        UsageError: The scan has no geometry, or a file is no label map or does not fit.
    """
    files = sorted(filter(is_label_file, source.iterdir() if source.is_dir() else [source]))
    if not files:
        raise UsageError(f"{source} holds no masks: give label maps in NIfTI, NRRD or MetaImage")
    placements, end_placements = ([_placement(ref, folder) for ref in refs] for refs in (slices, ends))
    parts = [defaultdict[str, list[Pixels]](list) for _ in slices]
    for done, file in enumerate(files, start=1):
        if labels := read_label_map(file, is_named_by_file=is_named_by_file or source.is_dir()):
            _refuse_other_slices(labels, end_placements)
            for placement, by_name in zip(placements, parts, strict=True):
                planes = _planes(labels, placement)
                for stated_name, pixels in () if planes is None else labels.masks_in(planes):
                    if (name := _public_name(stated_name, subject_names)).casefold() == WHOLE:
                        raise UsageError(f"{file}: {WHOLE!r} is the whole slice. Give the mask another name")
                    by_name[name].append(pixels)
        progress(done, len(files))
    return _without_slivers(
        [
            {name: _joined(of_name, placement.shape) for name, of_name in by_name.items()}
            for placement, by_name in zip(placements, parts, strict=True)
        ]
    )


def too_small_note(names: Iterable[str]) -> list[str]:
    """Say which masks are scored nowhere, if any."""
    listing = sorted(set(names))
    more = f", and {len(listing) - 5} more" if len(listing) > 5 else ""
    note = f"masks left out, with under {LEAST_PIXELS} pixels on every slice: {', '.join(listing[:5])}{more}"
    return [note] if listing else []
