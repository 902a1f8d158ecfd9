"""Finding a phantom, its uniform slices and its round inserts in a stack of slices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ldct_bench.core.scan import Image
from ldct_bench.imaging.phantom_outline import coarsened, find_outline, robust_sd, smoothed
from ldct_bench.imaging.phantom_parts import Circle, Insert, Layout, SliceGrid, UniformArea
from ldct_bench.imaging.round_inserts import SIGNIFICANT, find_inserts, noise_profile, runs, windows

_LEAST_STRUCTURE_HU = {0.7: 10.0, 1.5: 4.0, 3.0: 2.0, 6.0: 2.0}
"""After smoothing by so many mm. A scanner's own rings and shading are fainter."""
_MOST_SHADING_HU, _LEAST_STEP_HU, _FAINT_HU = 30.0, 4.0, 30.0
_END_MM = 2.0
_LEAST_WIDTH = 0.55
"""Of a uniform area, as a share of the phantom's."""


def _core(image_hu: Image, grid: SliceGrid, outline: Circle) -> Circle:
    """Return the circle within the first step that runs all round: a shell, a gap, or the phantom's edge."""
    in_view, reach = grid.field_of_view(), max(1, round(2 / grid.pixel_mm))
    rings = (grid.radii_mm(outline)[in_view] / grid.pixel_mm).astype(int)
    first, last = (int(share * outline.diameter_mm / 2 / grid.pixel_mm) for share in (0.4, 1))
    last, values_hu = min(last, rings.max()), image_hu[in_view]
    profile_hu = np.array([np.median(values_hu[rings == ring]) for ring in range(first, last + 1)])
    steps_hu = profile_hu[2 * reach :] - profile_hu[: -2 * reach]
    is_step = np.abs(steps_hu) > max(_LEAST_STEP_HU, SIGNIFICANT * robust_sd(steps_hu))
    edge = first + 2 * reach + int(np.append(is_step, True).argmax())
    return replace(outline, diameter_mm=2 * (edge * grid.pixel_mm - 4))


def _structure(image_hu: Image, grid: SliceGrid, area: Circle) -> Image | None:
    """Return weights that pick out the plainest thing in an area that is not noise, or None if there is no such."""
    inside = grid.inside(area)
    y, x = (np.nonzero(inside) - np.mean(np.nonzero(inside), axis=1, keepdims=True)) / len(inside)
    terms = np.column_stack([np.ones_like(y), y, x, y * y, y * x, x * x])

    def unshaded(image: Image) -> Image:
        rest = np.zeros(grid.shape)
        rest[inside] = image[inside] - terms @ np.linalg.solve(terms.T @ terms, terms.T @ image[inside])
        return rest

    rest_hu, profile = unshaded(image_hu), noise_profile(image_hu, grid, area)
    for scale_mm, least_hu in _LEAST_STRUCTURE_HU.items():
        smooth_hu = smoothed(rest_hu, grid, scale_mm)
        noise_hu = robust_sd(smooth_hu[inside])
        excess = np.abs(smooth_hu) / np.maximum(SIGNIFICANT * noise_hu * profile, least_hu)
        if excess.max() > 1:
            return unshaded(smoothed(np.where(excess == excess.max(), np.sign(smooth_hu), 0), grid, scale_mm))
    if noise_hu > max(1, 0.25 * robust_sd(rest_hu[inside])):  # a texture: noise has little that is so coarse
        return unshaded(smooth_hu)
    shading_hu = (image_hu - rest_hu)[inside]
    if np.ptp(shading_hu) > _MOST_SHADING_HU:
        return np.where(inside, image_hu - rest_hu - shading_hu.mean(), 0)
    return None


def _slices_with(structure: Image, hu: Image, run: range, window: range) -> range:
    """Return the stretch of a run that holds a structure which shows in `window`, and a slice more at each end.

    It shows first where noise adds to it, so a third as much of it counts elsewhere.
    """
    amounts = (hu[run] * structure).sum(axis=(1, 2))
    in_window = np.flatnonzero(np.isin(run, window))
    sums, top = np.append(0, np.cumsum(amounts - amounts[in_window].mean() / 3)), in_window[amounts[in_window].argmax()]
    first, last = int(sums[: top + 1].argmin()), int(top + sums[top + 1 :].argmax())
    return range(run.start + first - 1, run.start + last + 2)


def _uniform_areas(hu: Image, grid: SliceGrid, outline: Circle, numbers: Sequence[int]) -> list[UniformArea]:
    """Return the stretches in which neither a slice nor the mean of several shows anything but noise.

    They are all of one material: that of the longest.
    """
    cores = {number: _core(hu[number], grid, outline) for number in numbers}
    least_mm, levels_hu = _LEAST_WIDTH * outline.diameter_mm, np.zeros(len(hu))
    plain = [n for n in numbers if cores[n].diameter_mm >= least_mm and _structure(hu[n], grid, cores[n]) is None]
    levels_hu[plain] = [hu[number][grid.inside(cores[number])].mean() for number in plain]
    pending, cores_of_runs = runs(plain), dict[range, Circle]()
    while pending:
        if len(run := pending.pop()) < min(2, len(hu)):
            continue
        if np.ptp(levels_hu[run]) > _LEAST_STEP_HU:  # two materials, or a slice that holds some of each
            cut = int(np.abs(np.diff(levels_hu[run])).argmax()) + 1
            pending += [run[:cut], run[cut:]]
            continue
        candidates = [_core(hu[run].mean(axis=0), grid, outline), *(cores[number] for number in run)]
        if (core := min(candidates, key=lambda circle: circle.diameter_mm)).diameter_mm < least_mm:
            continue
        for window in windows(run, 2):
            if (structure := _structure(hu[window].mean(axis=0), grid, core)) is not None:
                disturbed = _slices_with(structure, hu, run, window)
                pending += runs([number for number in run if number not in disturbed])
                break
        else:
            # The next module reaches into the end slices, by less than noise shows.
            margin = round(_END_MM / float(np.median(np.diff(grid.positions_mm)))) if len(hu) > 1 else 0
            kept = run[margin * (run.start > 0) : max(0, len(run) - margin * (run.stop < len(hu)))]
            if len(kept) >= min(2, len(hu)):
                cores_of_runs[kept] = core
    level_hu = levels_hu[max(cores_of_runs, key=len, default=range(1))].mean()
    return [
        UniformArea(core.y_mm, core.x_mm, core.diameter_mm, grid.span_of(run))
        for run, core in sorted(cores_of_runs.items(), key=lambda entry: entry[0].start)
        if abs(levels_hu[run].mean() - level_hu) <= _LEAST_STEP_HU
    ]


def _slices_touched(hu: Image, grid: SliceGrid, insert: Insert) -> range:
    """Return an insert's slices, with those beside them that hold some of it. Alone, these may look uniform."""
    beyond_mm, whole = grid.radii_mm(insert) - insert.diameter_mm / 2, grid.slices_in(insert.span)
    inside, around = beyond_mm <= 0, (beyond_mm > 0) & (beyond_mm < 6)
    is_absent = (hu[:, inside].mean(axis=1) - hu[:, around].mean(axis=1)) / insert.contrast_hu < 0.2
    first = max((number + 1 for number in range(whole[0]) if is_absent[number]), default=0)
    stop = min((number for number in range(whole[-1] + 1, len(hu)) if is_absent[number]), default=len(hu))
    margin = int(abs(insert.contrast_hu) < _FAINT_HU)
    return range(first - margin, stop + margin)


def find_layout(hu: Image, grid: SliceGrid) -> Layout:
    """Return the layout of a stack, (slices, rows, columns). The less noise it has, the fainter the inserts found."""
    coarse_hu, coarse = coarsened(hu, grid)
    outline, numbers = find_outline(coarse_hu, coarse)
    if not outline:
        return Layout()
    inserts = find_inserts(hu, grid, coarse_hu, coarse, outline, numbers)
    taken = {number for insert in inserts for number in _slices_touched(coarse_hu, coarse, insert)}
    areas = _uniform_areas(coarse_hu, coarse, outline, [number for number in numbers if number not in taken])
    fills_view = (
        abs(coarse.room_mm(outline)) < coarse.pixel_mm
        and outline.diameter_mm > (min(coarse.shape) - 5) * coarse.pixel_mm
    )
    # A view that is all phantom may as well be the inside of a liver, whose vessels are round.
    if not areas and (fills_view or not inserts):
        return Layout()
    return Layout(outline, tuple(areas), tuple(inserts))
