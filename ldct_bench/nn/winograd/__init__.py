"""3×3 and 5×5 convolutions on a CPU by Winograd's minimal filtering (Lavin and Gray, CVPR 2016).

An 8×8 tile d gives the 6×6 or 4×4 outputs Aᵀ[(GgGᵀ) ⊙ (BᵀdB)]A, in a fifth or a sixth of the direct sum's products.
The result is float32, with a rounding error of a few millionths of its RMS.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, reduce
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from ldct_bench.core.scan import Image
from ldct_bench.nn.winograd import loops
from ldct_bench.nn.winograd.loops import Layout
from ldct_bench.nn.winograd.transforms import FEWEST_CHANNELS, PLANS

T = TypeVar("T")

KERNELS_AT_ONCE = 160 * 160
"""Input times output channels. Transformed, these stay in the cache. A deeper layer goes in parts."""
SLAB = 48
"""The outputs in such a part. The last takes a rest too, if that is under `FEWEST_CHANNELS`."""


@lru_cache(maxsize=256)
def _tiles(batch: int, rows: int, columns: int, kept: int, dilation: int) -> np.ndarray:
    """Return (image, row, column) of each tile's first output.

    A dilated layer is a plain one on each of its lattices.
    """
    starts = ([at for at in range(side) if at % (kept * dilation) < dilation] for side in (rows, columns))
    return np.stack(np.meshgrid(np.arange(batch), *starts, indexing="ij"), axis=-1).reshape(-1, 3)


def _cost(side: int, tiles: int, inputs: int, outputs: int) -> float:
    """Estimate the cost of the products, the tiles' transforms and the kernels'.

    It is in multiply-accumulates of the direct sum, as measured.
    """
    return side**2 * (tiles * (inputs * outputs + 16 * (inputs + outputs)) + 10 * inputs * outputs) + 1e7


@lru_cache(maxsize=1024)
def _cheapest(size: tuple[int, int, int], weight: torch.Size, pad: int, dilation: int) -> tuple[Layout, np.ndarray]:
    """Return the cheapest layout, and its tiles, for outputs of (batch, rows, columns)."""
    outputs, inputs, taps, _ = weight
    if min(inputs, outputs) < FEWEST_CHANNELS:
        raise ValueError(f"Winograd's loops need {FEWEST_CHANNELS} channels in and out")
    tilings = {side: _tiles(*size, side + 1 - taps, dilation) for side, fitting in PLANS if fitting == taps}
    side = min(tilings, key=lambda side: _cost(side, len(tilings[side]), inputs, outputs))
    tiles, is_deep = tilings[side], inputs * outputs > KERNELS_AT_ONCE
    at_once = (SLAB + FEWEST_CHANNELS, min(inputs, 128)) if is_deep else (outputs, inputs)
    plan, block = PLANS.index((side, taps)), min(len(tiles), 96 if is_deep else 32)
    return Layout(plan, side, taps, pad, dilation, block, *at_once), tiles


@cache
def _workers(process: int, count: int) -> ThreadPoolExecutor:
    """Return a process's thread pool. A forked process needs its own."""
    return ThreadPoolExecutor(count)


def _on_all_cores(work: Callable[[np.ndarray, np.ndarray], T], shares: Sequence[Sequence[np.ndarray]]) -> list[T]:
    later = [_workers(os.getpid(), torch.get_num_threads() - 1).submit(work, *share) for share in shares[1:]]
    return [work(*shares[0]), *(share.result() for share in later)]


def _shares(cut: Layout, tiles: np.ndarray, outputs: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each thread's tiles and slabs of outputs (first, end).

    A deep layer with few tiles is split by outputs.
    """
    threads = torch.get_num_threads()
    firsts = np.arange(0, outputs - FEWEST_CHANNELS + 1, outputs if outputs <= cut.outputs else SLAB)
    slabs = np.stack([firsts, np.append(firsts[1:], outputs)], axis=1)
    if len(slabs) > 1 and len(tiles) < threads * cut.tiles:
        return [(tiles, share) for share in np.array_split(slabs, min(threads, len(slabs)))]
    return [(share, slabs) for share in np.array_split(tiles, min(threads, len(tiles)))]


def _pixels(images: Tensor) -> Image:
    return images.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _output_size(images: Tensor, taps: int, pad: int, dilation: int) -> tuple[int, int, int]:
    rows, columns = (side + 2 * pad - dilation * (taps - 1) for side in images.shape[2:])
    return len(images), rows, columns


def _convolve(images: Tensor, weight: Tensor, bias: Tensor | None, pad: int, dilation: int, *, turn: bool) -> Tensor:
    """Convolve the images with the kernels, which `turn` first turns by 180°."""
    outputs, size = len(weight), _output_size(images, weight.shape[2], pad, dilation)
    cut, tiles = _cheapest(size, weight.shape, pad, dilation)
    shift = np.zeros(outputs, np.float32) if bias is None else bias.detach().contiguous().numpy()
    out = torch.empty(size[0], outputs, *size[1:], dtype=torch.float32, memory_format=torch.channels_last)
    source, target = _pixels(images), _pixels(out)
    kernels = weight.detach().flatten(2).mT.numpy()[:, :: -1 if turn else 1]
    _on_all_cores(
        lambda share, slabs: loops.convolve(source, share, cut, kernels, shift, target, slabs),
        _shares(cut, tiles, outputs),
    )
    return out


def _weight_gradient(images: Tensor, errors: Tensor, shape: torch.Size, pad: int, dilation: int) -> Tensor:
    outputs, inputs, taps, _ = shape
    source, spread = _pixels(images), _pixels(errors)
    cut, tiles = _cheapest(spread.shape[:3], shape, pad, dilation)
    shared = np.zeros((outputs, taps**2, inputs), np.float32)

    def over(share: np.ndarray, slabs: np.ndarray) -> Image:
        gradient = shared if len(share) == len(tiles) else np.zeros_like(shared)
        loops.add_weight_gradient(source, share, cut, spread, gradient, slabs)
        return gradient

    parts = _on_all_cores(over, _shares(cut, tiles, outputs))
    gradient = shared if parts[0] is shared else reduce(np.add, parts)
    return torch.from_numpy(gradient).view(outputs, taps, taps, inputs).permute(0, 3, 1, 2)


class Convolution(torch.autograd.Function):
    """`conv2d` with a stride of one. The result is channels-last."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, pad: int, dilation: int) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.pad, ctx.dilation = pad, dilation
        return _convolve(images, weight, bias, pad, dilation, turn=False)

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), pad, dilation, wanted = ctx.saved_tensors, ctx.pad, ctx.dilation, ctx.needs_input_grad
        errors, rest = errors.contiguous(memory_format=torch.channels_last), dilation * (weight.shape[2] - 1) - pad
        of_images = of_weight = None
        if torch.is_grad_enabled():  # a gradient penalty differentiates this again
            if wanted[0]:
                of_images = Convolution.apply(errors, weight.transpose(0, 1).flip(2, 3), None, rest, dilation)
            if wanted[1]:
                of_weight = conv2d_weight(images, weight.shape, errors, 1, pad, dilation)
        else:
            if wanted[0]:
                of_images = _convolve(errors, weight.transpose(0, 1), None, rest, dilation, turn=True)
            if wanted[1]:
                of_weight = _weight_gradient(images, errors, weight.shape, pad, dilation)
        return of_images, of_weight, errors.sum(dim=(0, 2, 3)) if wanted[2] else None, None, None


def pays(images: Tensor, weight: Tensor, pad: int, dilation: int) -> bool:
    """Tell whether Winograd beats the direct sum here. Shapes alone decide, never a clock, so that results repeat."""
    outputs, inputs, taps, across = weight.shape
    size = _output_size(images, taps, pad, dilation)
    if taps != across or taps not in (3, 5) or min(size) < 1 or min(inputs, outputs) < FEWEST_CHANNELS:
        return False
    cut, tiles = _cheapest(size, weight.shape, pad, dilation)
    direct = size[0] * size[1] * size[2] * taps**2 * inputs * outputs
    return _cost(cut.side, len(tiles), inputs, outputs) < direct and images.shape[1] == inputs
