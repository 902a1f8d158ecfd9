"""The compiled loops over tiles. Images are (batch, rows, columns, channels), and kernels (outputs, taps², inputs).

numba's cache watches this file alone: touch it after a change to `matmul.py` or `transforms.py`.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from ldct_bench.core.scan import Image
from ldct_bench.nn.winograd.matmul import LANES, ROWS, product
from ldct_bench.nn.winograd.transforms import (
    LARGEST_SIDE,
    OUTSIDE,
    errors_to_points,
    pixels_to_points,
    points_to_outputs,
    points_to_taps,
    taps_to_points,
)


class Layout(NamedTuple):
    """How a layer is cut up.

    Attributes:
        plan: The number of (`side`, `taps`) in `PLANS`.
        tiles: How many are transformed at once.
        outputs: With `inputs`, the part of the kernels that is transformed at once. If it is not all of them, each part
            is transformed again for every block of tiles, which costs less than fetching it from memory.
    """

    plan: int
    side: int
    taps: int
    pad: int
    dilation: int
    tiles: int
    outputs: int
    inputs: int


@njit(nogil=True, cache=True)
def _matrices(cut: Layout, rows: int, columns: int) -> tuple[Image, np.ndarray, int]:
    """Return room for a matrix at each point, where each begins, and the step between rows.

    Neither step is a large power of two, which would crowd a few lines of the cache. No vector straddles two lines.
    """
    width = -(-columns // LANES) * LANES
    width += 16 * (width % 128 == 0)
    step = -(-rows // ROWS) * ROWS * width + 16
    room = np.zeros(cut.side**2 * step + 16, np.float32)
    return room[-np.int64(room.ctypes.data) % 64 // 4 :], np.arange(cut.side**2) * step, width


@njit(nogil=True, cache=True)
def _locate(places: np.ndarray, images: Image, tile: np.ndarray, side: int, pad: int, dilation: int) -> None:
    _, rows, columns, channels = images.shape
    image, top, left = tile[0], tile[1] - pad, tile[2] - pad
    for i in range(side):
        row = top + i * dilation
        width = np.uint64(columns if 0 <= row < rows else 0)
        for j in range(LARGEST_SIDE):  # a fixed count makes it one vector; the next row overwrites what is too much
            column = left + j * dilation
            place = ((image * rows + row) * columns + column) * channels
            places[np.uint64(i * side + j)] = place if np.uint64(column) < width else OUTSIDE


@njit(nogil=True, cache=True)
def _analyse(images: Image, tiles: np.ndarray, cut: Layout, data: Image, points: np.ndarray, width: int) -> None:
    places, flat = np.empty(LARGEST_SIDE**2, np.intp), images.ravel()
    for tile in range(len(tiles)):
        _locate(places, images, tiles[tile], cut.side, cut.pad, cut.dilation)
        pixels_to_points(cut.plan, images.shape[3], data, tile * width, points, flat, 0, places)


@njit(nogil=True, cache=True)
def _gather(weight: Image, taps: Image, places: np.ndarray) -> None:
    """Copy each tap as (groups of outputs, inputs, `LANES` outputs), reading the weights in the order they lie."""
    outputs, inputs = weight.shape[0], np.uint64(weight.shape[2])
    for tap in range(weight.shape[1]):
        for group in range(0, outputs, LANES):
            source, target = weight[group : group + LANES, tap], taps[places[tap] + group * weight.shape[2] :]
            if len(source) == LANES:
                for channel in range(inputs):
                    for lane in range(LANES):
                        target[channel * np.uint64(LANES) + np.uint64(lane)] = source[lane, channel]
            else:
                for lane in range(np.uint64(len(source))):
                    for channel in range(inputs):
                        target[channel * np.uint64(LANES) + lane] = source[lane, channel]


@njit(nogil=True, cache=True)
def convolve(
    images: Image, tiles: np.ndarray, cut: Layout, weight: Image, bias: Image, out: Image, slabs: np.ndarray
) -> None:
    """Write Aᵀ[Σ over inputs of (GgGᵀ) ⊙ (BᵀdB)]A into these tiles of `out`, for the channels in `slabs`."""
    inputs, flat, kept = images.shape[3], out.ravel(), cut.side + 1 - cut.taps
    data, data_at, data_width = _matrices(cut, cut.tiles, inputs)
    sums, sums_at, width = _matrices(cut, cut.tiles, cut.outputs)
    kernels, kernels_at, _ = _matrices(cut, cut.inputs, cut.outputs)
    taps, places = np.zeros(kernels_at[cut.taps**2], np.float32), np.empty(LARGEST_SIDE**2, np.intp)
    is_whole = len(slabs) == 1 and cut.inputs == inputs
    for start in range(0, len(tiles), cut.tiles):
        block = tiles[start : start + cut.tiles]
        _analyse(images, block, cut, data, data_at, data_width)
        for slab in slabs:
            for first in range(0, inputs, cut.inputs):
                part = weight[slab[0] : slab[1], :, first : first + cut.inputs]
                outputs, _, depth = part.shape
                if start == 0 or not is_whole:
                    _gather(part, taps, kernels_at)
                    size = -(-outputs // LANES) * LANES * depth
                    taps_to_points(cut.plan, size, kernels, 0, kernels_at, taps, 0, kernels_at)
                for point in range(cut.side**2):
                    left, right = (data_at[point] + first, data_width, 1), (kernels_at[point], LANES, depth * LANES)
                    at = (sums_at[point], width)
                    product((len(block), depth, outputs), sums, at, data, left, kernels, right, first > 0)
            shift = bias[slab[0] : slab[1]]
            for tile in range(len(block)):
                at_one = sums[sums_at[cut.side + 1] + tile * width :]  # the point (1, 1) reaches all outputs alike
                for channel in range(len(shift)):
                    at_one[channel] += shift[channel]
                _locate(places, out, block[tile], kept, 0, cut.dilation)
                points_to_outputs(cut.plan, len(shift), flat, slab[0], places, sums, tile * width, sums_at)


@njit(nogil=True, cache=True)
def add_weight_gradient(
    images: Image, tiles: np.ndarray, cut: Layout, errors: Image, gradient: Image, slabs: np.ndarray
) -> None:
    """Add Gᵀ[Σ over tiles of (AeAᵀ) ⊙ (BᵀdB)]G to `gradient`, for the outputs in `slabs`."""
    inputs, flat, kept, skipped = images.shape[3], errors.ravel(), cut.side + 1 - cut.taps, slabs[0, 0]
    outputs = slabs[-1, 1] - skipped
    data, data_at, data_width = _matrices(cut, cut.tiles, inputs)
    spread, spread_at, spread_width = _matrices(cut, cut.tiles, outputs + ROWS)
    sums, sums_at, width = _matrices(cut, cut.outputs, cut.inputs)
    taps, places = np.empty(cut.taps**2 * width, np.float32), np.empty(LARGEST_SIDE**2, np.intp)
    taps_at, is_whole = np.arange(cut.taps**2) * width, len(slabs) == 1 and cut.inputs == inputs
    for start in range(0, len(tiles), cut.tiles):
        block = tiles[start : start + cut.tiles]
        _analyse(images, block, cut, data, data_at, data_width)
        for tile in range(len(block)):
            _locate(places, errors, block[tile], kept, 0, cut.dilation)
            errors_to_points(cut.plan, outputs, spread, tile * spread_width, spread_at, flat, skipped, places)
        for slab in slabs:
            for first in range(0, inputs, cut.inputs):
                shape = (slab[1] - slab[0], len(block), min(cut.inputs, inputs - first))
                for point in range(cut.side**2):
                    left = (spread_at[point] + slab[0] - skipped, 1, spread_width)
                    at, right = (sums_at[point], width), (data_at[point] + first, data_width, LANES)
                    product(shape, sums, at, spread, left, data, right, is_whole and start > 0)
                if is_whole and start + cut.tiles < len(tiles):
                    continue
                for output in range(shape[0]):
                    points_to_taps(cut.plan, max(LANES, shape[2]), taps, 0, taps_at, sums, output * width, sums_at)
                    for tap in range(cut.taps**2):
                        target, source = gradient[slab[0] + output, tap, first:], taps[taps_at[tap] :]
                        for channel in range(shape[2]):
                            target[channel] += source[channel]
