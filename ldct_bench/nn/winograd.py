"""3×3 and 5×5 convolutions on a CPU by Winograd's minimal filtering (Lavin and Gray, CVPR 2016).

An 8×8 tile d gives the 6×6 or 4×4 outputs Aᵀ[(GgGᵀ) ⊙ (BᵀdB)]A, in a fifth or a sixth of the direct sum's products.
The result is float32, with a rounding error of a few millionths of its RMS.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn.grad import conv2d_weight

from ldct_bench.core.scan import Image
from ldct_bench.nn.matmul import LANES, ROWS, product

A = TypeVar("A")
B = TypeVar("B")

SIDE = 8
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity
TILES_AT_ONCE = 32
KERNELS_AT_ONCE = 512 * 64
"""Input times output channels. Transformed, these stay in the cache; a deeper layer goes in slabs of outputs."""


class Transforms(NamedTuple):
    """Bᵀ, Aᵀ and A, filled up to 8×8 with zeros, and G ⊗ G. All are flat."""

    data: Image
    inverse: Image
    gradient: Image
    kernel: Image


@cache
def _transforms(taps: int) -> Transforms:
    def powers(count: int) -> Image:
        return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])

    a, g = np.pad(powers(SIDE + 1 - taps), ((0, 0), (0, taps - 1))), powers(taps)
    found = (np.linalg.inv(powers(SIDE)).T, a.T, a, np.kron(g, g))
    return Transforms(*(matrix.astype(np.float32).ravel() for matrix in found))


@njit(nogil=True, cache=True, inline="always")
def _up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@njit(nogil=True, cache=True, inline="always")
def _spectra(channels: int) -> tuple[Image, int]:
    """Room for (64 points, tiles, channels), and the step between points, which is no power of two for the cache."""
    step = TILES_AT_ONCE * _up(channels, LANES) + LANES
    return np.zeros(SIDE * SIDE * step, np.float32), step


@njit(nogil=True, cache=True)
def _analyse(images: Image, tiles: np.ndarray, pad: int, dilation: int, matrix: Image, out: Image, step: int) -> None:
    """matrix·d·matrixᵀ of each tile, with zeros outside the image."""
    _, rows, columns, channels = images.shape
    width, flat = _up(channels, LANES), images.ravel()
    copy, half = np.zeros(SIDE * SIDE * width, np.float32), np.empty(SIDE * SIDE * width, np.float32)
    line, square = SIDE * width, (0, SIDE, 1)
    for tile in range(len(tiles)):
        top, left = tiles[tile, 1] - pad, tiles[tile, 2] - pad
        first = ((tiles[tile, 0] * rows + top) * columns + left) * channels
        across, down, reach = dilation * channels, dilation * columns * channels, (SIDE - 1) * dilation
        # Lanes past the last channel read the next pixel's, which no later sum uses.
        if top >= 0 and left >= 0 and top + reach < rows and left + reach + (width - 1) // channels < columns:
            for j in range(SIDE):
                pixels = (first + j * across, down, LANES)
                product((SIDE, SIDE, width), half, (j * width, line), matrix, square, flat, pixels, False)
        else:
            copy[:] = 0
            for i in range(SIDE):
                for j in range(SIDE):
                    if 0 <= top + i * dilation < rows and 0 <= left + j * dilation < columns:
                        source, target = np.uint64(first + i * down + j * across), np.uint64(i * line + j * width)
                        for channel in range(np.uint64(channels)):
                            copy[target + channel] = flat[source + channel]
            product((SIDE, SIDE, line), half, (0, line), matrix, square, copy, (0, line, LANES), False)
        for i in range(SIDE):
            at = (i * SIDE * step + tile * width, step)
            product((SIDE, SIDE, width), out, at, matrix, square, half, (i * line, width, LANES), False)


@njit(nogil=True, cache=True)
def _forward(
    images: Image,
    tiles: np.ndarray,
    pad: int,
    dilation: int,
    by: Transforms,
    kernels: Image,
    bias: Image,
    out: Image,
    skipped: int,
) -> None:
    """Fills as many channels of `out` as there are biases, after the `skipped` ones."""
    inputs, outputs, (_, rows, columns, channels), flat = images.shape[3], len(bias), out.shape, out.ravel()
    kept = SIDE + 1 - int(np.sqrt(len(by.kernel) // SIDE**2))
    (data, data_step), (sums, step), width = _spectra(inputs), _spectra(outputs), _up(outputs, LANES)
    half, line, square = np.empty(SIDE * SIDE * width, np.float32), np.empty(SIDE * width, np.float32), (0, SIDE, 1)
    for start in range(0, len(tiles), TILES_AT_ONCE):
        some = tiles[start : start + TILES_AT_ONCE]
        _analyse(images, some, pad, dilation, by.data, data, data_step)
        for point in range(SIDE * SIDE):
            left, right = (point * data_step, _up(inputs, LANES), 1), (point * inputs * width, LANES, inputs * LANES)
            product((len(some), inputs, width), sums, (point * step, width), data, left, kernels, right, False)
        for tile in range(len(some)):
            for j in range(SIDE):
                column, at = (j * step + tile * width, SIDE * step, LANES), (j * width, SIDE * width)
                product((kept, SIDE, width), half, at, by.inverse, square, sums, column, False)
            for i in range(min(kept, -((some[tile, 1] - rows) // dilation))):
                row = (i * SIDE * width, width, LANES)
                product((kept, SIDE, width), line, (0, width), by.inverse, square, half, row, False)
                first = (some[tile, 0] * rows + some[tile, 1] + i * dilation) * columns + some[tile, 2]
                for j in range(min(kept, -((some[tile, 2] - columns) // dilation))):
                    source, target = np.uint64(j * width), np.uint64((first + j * dilation) * channels + skipped)
                    for channel in range(np.uint64(outputs)):
                        flat[target + channel] = line[source + channel] + bias[channel]


@njit(nogil=True, cache=True)
def _kernel_gradient(images: Image, tiles: np.ndarray, pad: int, dilation: int, by: Transforms, errors: Image) -> Image:
    """Gᵀ[Σ over tiles of (BᵀdB) ⊙ (AeAᵀ)]G, as (taps², inputs, outputs), each rounded up."""
    inputs, width, taps = _up(images.shape[3], LANES), _up(errors.shape[3], LANES), len(by.kernel) // SIDE**2
    (data, data_step), (spread, step), size = _spectra(inputs), _spectra(width), inputs * width
    sums = np.empty(SIDE * SIDE * (size + LANES), np.float32)
    for start in range(0, len(tiles), TILES_AT_ONCE):
        some = tiles[start : start + TILES_AT_ONCE]
        _analyse(images, some, pad, dilation, by.data, data, data_step)
        _analyse(errors, some, 0, dilation, by.gradient, spread, step)
        for point in range(SIDE * SIDE):
            at, left = (point * (size + LANES), width), (point * data_step, 1, inputs)
            product((inputs, len(some), width), sums, at, data, left, spread, (point * step, width, LANES), start > 0)
    out, matrix = np.empty(_up(taps, ROWS) * size, np.float32), np.append(by.kernel, np.zeros(ROWS, np.float32))
    product((taps, SIDE * SIDE, size), out, (0, size), matrix, (0, 1, taps), sums, (0, size + LANES, LANES), False)
    return out.reshape(-1, inputs, width)[:taps]


@njit(nogil=True, cache=True)
def _kernel_spectra(weight: Image, matrix: Image, out: Image) -> None:
    outputs, inputs, side, _ = weight.shape
    count, size, span = side**2, inputs * _up(outputs, LANES), 32 * LANES
    taps = np.empty(count * span, np.float32)
    for group in range(0, outputs, LANES):
        lanes = min(LANES, outputs - group)
        if lanes < LANES:
            taps[:] = 0
        for first in range(0, inputs, 32):
            some = min(32, inputs - first)
            for tap in range(count):
                source, target = weight[group:, first:, tap // side, tap % side], taps[tap * span :]
                for channel in range(np.uint64(some)):
                    for lane in range(np.uint64(lanes)):
                        target[channel * np.uint64(LANES) + lane] = source[lane, channel]
            for row in range(0, SIDE * SIDE, 2 * ROWS):
                shape, at = (2 * ROWS, count, some * LANES), (row * size + group * inputs + first * LANES, size)
                product(shape, out, at, matrix, (row * count, count, 1), taps, (0, span, LANES), False)


@lru_cache(maxsize=64)
def _tiles(batch: int, rows: int, columns: int, taps: int, dilation: int) -> np.ndarray:
    """(image, row, column) of each tile's first output. A dilated layer is a plain one on each of its lattices."""
    kept = SIDE + 1 - taps
    starts = ([at for at in range(side) if at % (kept * dilation) < dilation] for side in (rows, columns))
    return np.stack(np.meshgrid(np.arange(batch), *starts, indexing="ij"), axis=-1).reshape(-1, 3)


@cache
def _workers(process: int, count: int) -> ThreadPoolExecutor:
    """A forked process needs its own."""
    return ThreadPoolExecutor(count)


def _on_all_cores(work: Callable[[A], B], items: Sequence[A]) -> list[B]:
    threads = torch.get_num_threads()
    shares = [items[len(items) * n // threads : len(items) * (n + 1) // threads] for n in range(threads)]
    later = [_workers(os.getpid(), threads - 1).submit(list, map(work, share)) for share in shares[1:] if share]
    return [*map(work, shares[0]), *(result for share in later for result in share.result())]


def _shares(tiles: np.ndarray) -> list[np.ndarray]:
    return np.array_split(tiles, min(torch.get_num_threads(), len(tiles)))


def _slabs(inputs: int, outputs: int) -> list[slice]:
    width = max(4 * LANES, KERNELS_AT_ONCE // inputs // LANES * LANES)
    return [slice(first, min(first + width, outputs)) for first in range(0, outputs, width)]


def _pixels(images: Tensor) -> Image:
    return images.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _transformed(weight: Tensor, by: Transforms) -> Image:
    """(64 points, groups of outputs, inputs, `LANES` outputs), flat."""
    kernels = np.empty(SIDE**2 * weight.shape[1] * -(-len(weight) // LANES) * LANES, np.float32)
    _kernel_spectra(weight.detach().numpy(), by.kernel, kernels)
    return kernels


def _convolve(images: Tensor, weight: Tensor, bias: Tensor | None, pad: int, dilation: int) -> Tensor:
    outputs, inputs, taps, _ = weight.shape
    rows, columns = (side + 2 * pad - dilation * (taps - 1) for side in images.shape[2:])
    shift = np.zeros(outputs, np.float32) if bias is None else bias.detach().contiguous().numpy()
    out = torch.empty(len(images), outputs, rows, columns, dtype=torch.float32, memory_format=torch.channels_last)
    given, target, by = _pixels(images), _pixels(out), _transforms(taps)
    tiles = _tiles(len(images), rows, columns, taps, dilation)

    def fill(slab: slice, kernels: Image, some: np.ndarray) -> None:
        _forward(given, some, pad, dilation, by, kernels, shift[slab], target, slab.start)

    slabs = _slabs(inputs, outputs)
    if len(slabs) % torch.get_num_threads():
        for slab in slabs:
            _on_all_cores(partial(fill, slab, _transformed(weight[slab], by)), _shares(tiles))
    else:
        _on_all_cores(lambda slab: fill(slab, _transformed(weight[slab], by), tiles), slabs)
    return out


def _weight_gradient(images: Tensor, errors: Tensor, taps: int, pad: int, dilation: int) -> Tensor:
    given, spread, by = _pixels(images), _pixels(errors), _transforms(taps)
    inputs, outputs, tiles = given.shape[3], spread.shape[3], _tiles(*spread.shape[:3], taps, dilation)
    gradient = np.empty((outputs, taps**2, inputs), np.float32)

    def over(slab: slice, some: np.ndarray) -> Image:
        found = _kernel_gradient(given, some, pad, dilation, by, np.ascontiguousarray(spread[..., slab]))
        return found[:, :inputs, : slab.stop - slab.start]

    def fill(slab: slice, sums: Sequence[Image]) -> None:
        gradient[slab] = reduce(np.add, sums).transpose(2, 0, 1)

    slabs = _slabs(inputs, outputs)
    if len(slabs) % torch.get_num_threads():
        for slab in slabs:
            fill(slab, _on_all_cores(partial(over, slab), _shares(tiles)))
    else:
        _on_all_cores(lambda slab: fill(slab, [over(slab, tiles)]), slabs)
    return torch.from_numpy(gradient).view(outputs, taps, taps, inputs).permute(0, 3, 1, 2)


class Convolution(torch.autograd.Function):
    """`conv2d` with a stride of one. The result is channels-last."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, pad: int, dilation: int) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.pad, ctx.dilation = pad, dilation
        return _convolve(images, weight, bias, pad, dilation)

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), pad, dilation, wanted = ctx.saved_tensors, ctx.pad, ctx.dilation, ctx.needs_input_grad
        taps, errors = weight.shape[2], errors.contiguous(memory_format=torch.channels_last)
        of_images = of_weight = None
        if wanted[0]:
            turned = weight.transpose(0, 1).flip(2, 3)
            of_images = Convolution.apply(errors, turned, None, dilation * (taps - 1) - pad, dilation)
        if wanted[1] and torch.is_grad_enabled():  # a gradient penalty differentiates this again
            of_weight = conv2d_weight(images, weight.shape, errors, 1, pad, dilation)
        elif wanted[1]:
            of_weight = _weight_gradient(images, errors, taps, pad, dilation)
        return of_images, of_weight, errors.sum(dim=(0, 2, 3)) if wanted[2] else None, None, None


def pays(images: Tensor, weight: Tensor, pad: int, dilation: int) -> bool:
    """Whether it beats the direct sum here. Shapes alone decide, never a clock, so that results repeat."""
    outputs, inputs, taps, across = weight.shape
    rows, columns = (side + 2 * pad - dilation * (taps - 1) for side in images.shape[2:])
    if taps != across or taps not in (3, 5) or min(rows, columns) < 1:
        return False
    tiles, width = len(_tiles(len(images), rows, columns, taps, dilation)), _up(outputs, LANES)
    # In multiply-accumulates of the direct sum, as measured: the products, the tiles' transforms, the kernels'.
    cost = SIDE**2 * (tiles * (1.2 * inputs * width + 26 * (_up(inputs, LANES) + width)) + 55 * inputs * width) + 4e7
    return bool(cost < len(images) * rows * columns * taps**2 * inputs * width) and images.shape[1] == inputs
