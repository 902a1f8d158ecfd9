"""One reconstruction at one dose, on a real scanner's images of a phantom."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ldct_bench.core.scan import Image
from ldct_bench.imaging import observers
from ldct_bench.imaging.fanbeam import Grid
from ldct_bench.imaging.nps import power, squares_within, without_surface
from ldct_bench.imaging.phantom_parts import Insert, SliceGrid
from ldct_bench.imaging.phantoms import Disc
from ldct_bench.imaging.ttf import LEAST_CNR, Edges
from ldct_bench.metrics.bootstrap import Estimate, draws
from ldct_bench.metrics.noise import soft_tissue
from ldct_bench.store.physics import Measurement
from ldct_bench.task_quality.computed_dprime import Noise, Transfer, from_planted_discs, from_transfers, reach_px
from ldct_bench.task_quality.measures import add, add_contrast, add_noise, add_observer, add_transfer, core_of
from ldct_bench.task_quality.resampling import Resampling, slice_correlations
from ldct_bench.task_quality.scan_sets import MOST_IMAGES, ScanSet, Stack, has_edge, reach_mm

StackReader: TypeAlias = Callable[[Stack], Image]
"""Gives a stack's HU, as (repeats, slices, rows, columns)."""
StackChanger: TypeAlias = Callable[[Stack, Image], Image]
"""Gives the same, after an image was added to every slice."""

NOISE, INSERTS = 1, 2
"""The streams of the bootstrap."""
USELESS_CNR = 5.0
"""In the averaged image. Below it, not even a flagged TTF is given."""
BACKGROUND, UNIFORM = "background", "uniform slices"
BLUR, BLUR_PX = "Plain blur", 1.0
"""The control's name, and its Gaussian's SD."""


def blurred(stack: Stack) -> Image:
    return np.asarray(ndimage.gaussian_filter(stack.read(), (0, 0, BLUR_PX, BLUR_PX)))


def _add_count(measurement: Measurement, condition: str, resampling: Resampling) -> None:
    measurement.rows.append(("independent_images", condition, *Estimate(resampling.independent)))


def _add_ct_number(measurement: Measurement, condition: str, resampled_hu: Image) -> None:
    add(measurement, "ct_number", condition, resampled_hu)
    measurement.arrays[f"ct_number of {condition}"] = resampled_hu


def _side_px(inside: Image, pixel_mm: float) -> int:
    """Choose the squares of the NPS: the largest of which the typical slice has several."""
    sides = [side for side in (64, 48, 32) if side * pixel_mm <= 100]
    counts = {side: np.median([len(squares_within(mask, mask > 0, side)) for mask in inside]) for side in sides}
    return next((side for side in sides if counts[side] >= 9), 16)


def _measure_noise(
    measurement: Measurement, scans: ScanSet, stack_hu: Image, inside: NDArray[np.bool_]
) -> Noise | None:
    """Measure the noise of (repeats, slices, rows, columns), within each slice's `inside`, if that is large enough."""
    stack_hu, pixel_mm = stack_hu[:MOST_IMAGES], scans.grid.pixel_mm
    repeats, from_repeats = len(stack_hu), scans.record.noise_source != "surface"
    side_px = _side_px(inside.astype(np.float32), pixel_mm)
    usable = [z for z, mask in enumerate(inside) if len(squares_within(stack_hu[0, z], mask, side_px))]
    if not (usable := usable[: MOST_IMAGES // repeats]):
        return None
    stack_hu, inside = stack_hu[:, usable], inside[usable]
    noise_hu = stack_hu.copy()
    if from_repeats:
        noise_hu = (stack_hu - stack_hu.mean(axis=0)) * (repeats / (repeats - 1)) ** 0.5
    for z, mask in enumerate(inside):  # between repeats, a drift of the whole image is no noise
        noise_hu[:, z] = without_surface(noise_hu[:, z], mask, 0 if from_repeats else 2)
    pixels_hu = noise_hu[..., inside.any(axis=0)]
    resampling = Resampling.of(pixels_hu, mean_is_removed=from_repeats)
    noise = Noise(np.concatenate(noise_hu), np.concatenate([inside] * repeats), resampling.weights(NOISE), pixel_mm)

    def spectrum(image_hu: Image, mask: NDArray[np.bool_]) -> Image:
        squares_hu = squares_within(image_hu, mask, side_px)
        if not from_repeats:
            squares_hu = without_surface(squares_hu, np.ones((side_px, side_px), bool))
        return np.asarray(power(squares_hu, pixel_mm).mean(axis=0))

    spectra = np.tensordot(noise.weights, np.array(list(map(spectrum, noise.hu, noise.inside))), 1)
    levels_hu = np.array(
        [hu[mask].mean(dtype=float) for hu, mask in zip(np.concatenate(stack_hu), noise.inside, strict=True)]
    )
    middle = len(usable) // 2
    add_noise(measurement, np.maximum(spectra, 0), pixel_mm, stack_hu[0, middle] - np.float32(levels_hu[middle]))
    _add_count(measurement, UNIFORM, resampling)
    if scans.area:
        _add_ct_number(measurement, BACKGROUND, noise.weights @ levels_hu)
        if from_repeats and len(usable) > 1:  # without repeats, fixed patterns would count too
            measurement.rows.append(("slice_correlation", UNIFORM, *Estimate([*slice_correlations(pixels_hu), 0][0])))
    return noise


def _around(stack_hu: Image, grid: SliceGrid, insert: Insert, crop_reach_px: int) -> tuple[Image, Grid, Disc]:
    """Cut out the pixels around an insert, and give their own grid and the insert's place on it."""
    centre_px = np.array(grid.centre_px(insert))
    rows, columns = (
        np.clip(np.arange(-crop_reach_px, crop_reach_px + 1) + round(at), 0, side - 1)
        for at, side in zip(centre_px, grid.shape, strict=True)
    )
    y_mm, x_mm = (centre_px - centre_px.round()) * grid.pixel_mm
    crop_grid = Grid((len(rows), len(columns)), grid.centred.spacing_mm)
    disc = Disc(y_mm, x_mm, insert.diameter_mm, insert.contrast_hu)
    return stack_hu[..., rows[:, None], columns].astype(float), crop_grid, disc


def _measure_insert(measurement: Measurement, stack_hu: Image, scan_grid: SliceGrid, insert: Insert) -> Transfer | None:
    """Measure an insert's CT number, and its TTF if it is large enough. Return the TTF if it can be trusted."""
    edge_mm, around_mm = insert.diameter_mm / 2, max(reach_mm(insert), 2 * scan_grid.pixel_mm)
    crops_hu, grid, disc = _around(stack_hu, scan_grid, insert, 5 + int((edge_mm + around_mm) / scan_grid.pixel_mm))
    ring_hu = crops_hu[..., np.abs(disc.radii_mm(grid) - edge_mm - 0.75 * around_mm) < 0.25 * around_mm]
    repeats = len(ring_hu)
    scatter_hu = ring_hu - (ring_hu.mean(axis=0) if repeats > 1 else ring_hu.mean(axis=-1, keepdims=True))
    resampling = Resampling.of(scatter_hu)
    weights, means_hu = resampling.weights(INSERTS), crops_hu[..., core_of(disc, grid)].mean(axis=-1).ravel()
    _add_ct_number(measurement, insert.name, weights @ means_hu)
    _add_count(measurement, insert.name, resampling)
    if not has_edge(insert):
        return None
    contrasts_hu = np.abs(weights @ (means_hu - ring_hu.mean(axis=-1).ravel()))
    add(measurement, "contrast", insert.name, contrasts_hu)
    variances = np.maximum(weights @ ring_hu.var(axis=-1).ravel(), 0)
    cnr = add_contrast(measurement, insert.name, contrasts_hu, variances, ring_hu.mean(axis=(0, 1)).std())
    if not cnr >= USELESS_CNR:
        return None
    edges = Edges.of_rod(crops_hu, grid, disc, around_mm)
    add_transfer(measurement, insert.name, edges.frequencies, transfers := edges.transfer(weights))
    measurement.arrays |= {f"ttf of {insert.name}": transfers[0], "ttf_frequencies": edges.frequencies}
    return Transfer(edges.frequencies, transfers * contrasts_hu[:, None]) if cnr >= LEAST_CNR else None


def _observe(present_hu: Image, absent_hu: Image, grid: SliceGrid, insert: Insert) -> Image | None:
    """Return the Hotelling observer's d′ and AUC for a faint insert in each draw, if there are enough images."""
    classes, resamplings = [], []
    for stack_hu in (present_hu, absent_hu):
        crops_hu, crop_grid, centred = _around(stack_hu, grid, insert, reach_px(insert.diameter_mm, grid.pixel_mm))
        mean_hu, outside = crops_hu.mean(axis=(0, 1)), centred.radii_mm(crop_grid) > insert.diameter_mm / 2 + 2
        resamplings.append(Resampling.of((crops_hu - mean_hu).reshape(*crops_hu.shape[:2], -1)))
        # The two classes may lie in different materials, whose CT number must not give them away.
        classes.append(np.concatenate(crops_hu - np.median(mean_hu[outside]))[:, None])
    if min(resampling.independent for resampling in resamplings) < observers.LEAST_CROPS:
        return None
    observe = observers.hotelling(classes[0], classes[1], None, insert.diameter_mm / grid.pixel_mm)
    chosen = [draws(len(crops), stream, halves=True) for crops, stream in zip(classes, (INSERTS, NOISE), strict=True)]
    most_correlated = max(resamplings, key=lambda resampling: resampling.images / resampling.independent)
    return most_correlated.widened(np.array(list(map(observe, *chosen))))


def _method_gains(scans: ScanSet, noise: Noise, outputs_hu: Image, with_added: StackChanger) -> dict[str, Image]:
    """Plant faint discs in the uniform slices whose noise was measured, as sharp as the strongest insert is."""
    assert scans.noise and scans.area
    unprocessed = {
        abs(insert.contrast_hu): transfer
        for stack, inserts in scans.modules
        for stack_hu in [stack.read()]
        for insert in inserts
        if (transfer := _measure_insert(Measurement(), stack_hu, scans.grid, insert))
    }
    repeats = min(len(outputs_hu), MOST_IMAGES)
    stack = Stack(scans.noise.scans[:repeats], scans.noise.slices[: len(noise.hu) // repeats])
    before = _measure_noise(Measurement(), scans, stack.read(), noise.inside[: len(stack.slices)])
    if not (unprocessed and before):
        return {}

    def respond(added_hu: Image) -> Image:
        return np.concatenate(with_added(stack, added_hu) - outputs_hu[:repeats, : len(stack.slices)])

    return from_planted_discs(before, noise, unprocessed[max(unprocessed)], scans.grid, scans.area, respond)


def measure_scans(scans: ScanSet, processed: StackReader, with_added: StackChanger | None = None) -> Measurement:
    """Measure all that these scans allow, in the images that `processed` makes of them.

    Args:
        with_added: For a method that can be run again, and so can be shown faint discs.
    """
    measurement, grid, noise, uniform_hu = Measurement(), scans.grid, None, None
    if scans.noise and scans.area:
        uniform_hu, inside = processed(scans.noise), grid.inside(scans.area)
        noise = _measure_noise(measurement, scans, uniform_hu, np.array([inside] * uniform_hu.shape[1]))
    elif scans.noise:
        tissue = np.array([soft_tissue(mean_hu) for mean_hu in scans.noise.read().mean(axis=0)])
        _measure_noise(measurement, scans, processed(scans.noise), tissue)

    transfers, scores = dict[str, Transfer](), dict[str, Image | None]()
    for stack, inserts in scans.modules:
        stack_hu = processed(stack)
        for insert in inserts:
            if transfer := _measure_insert(measurement, stack_hu, grid, insert):
                transfers[insert.name] = transfer
            if insert.name in scans.observed and uniform_hu is not None:
                scores[insert.name] = _observe(stack_hu, uniform_hu, grid, insert)
    if noise and with_added and uniform_hu is not None:
        measurement.arrays |= _method_gains(scans, noise, uniform_hu, with_added)
    elif noise and transfers:
        measurement.arrays |= from_transfers(noise, transfers)
    if scans.observed and all(scores.get(name) is not None for name in scans.observed):
        dprimes, aucs = np.array([scores[name] for name in scans.observed]).transpose(2, 0, 1)
        add_observer(measurement, "cho", scans.observed, dprimes, np.clip(aucs, 0, 1))
    return measurement
