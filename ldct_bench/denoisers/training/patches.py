"""Training batches, each a function of the seed and the step alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ldct_bench.core.scan import BODY_HU, Pair
from ldct_bench.denoisers.training.pool import SlicePool
from ldct_bench.denoisers.training.recipe import Recipe
from ldct_bench.nn.transfer import free_bytes

WINDOW_BYTES = 1 << 30
STEPS_AHEAD = 4
SHARE_OF_MEMORY = 1 / 3
"""Of what is free on the device, for keeping every slice. The rest is the step's."""


@dataclass(frozen=True)
class Batch:
    """Patches in network units, (patches, channels, rows, columns), and the dose of each. `step` counts from 0."""

    low: Tensor
    reference: Tensor
    doses: tuple[float | None, ...]
    step: int = 0

    def part(self, start: int, stop: int) -> "Batch":
        return Batch(self.low[start:stop], self.reference[start:stop], self.doses[start:stop], self.step)


@dataclass(frozen=True)
class _Slice:
    both: Tensor  # the low dose's channels, then the reference's
    low_channels: int
    centres: NDArray[np.intp]  # (n, 2): row and column of points in tissue
    dose: float | None


class PatchSampler:
    """Draws patches from a window of slices whose size is fixed, so that no batch depends on the machine.

    A larger training set passes through the window in a seeded order, at the rate at which the batches use pixels up,
    and fast enough for every slice to enter once. Where the device has room, slices stay for the next pass.
    """

    def __init__(
        self,
        pairs: Sequence[Pair],
        encode: Callable[[Pair], tuple[Tensor, Tensor]],
        recipe: Recipe,
        steps: int,
        seed: int,
    ) -> None:
        self._encode, self._recipe, self._seed = encode, recipe, seed
        self._order = np.random.default_rng([seed, 0]).permutation(len(pairs))
        self._places = np.argsort(self._order).tolist()
        self._pool = SlicePool(pairs, self._prepare)
        sample = self._pool.get(0).both
        self._window = int(np.clip(WINDOW_BYTES // sample.nbytes, 1, len(pairs)))
        slice_px = sample.shape[-2] * sample.shape[-1]
        used_per_step = recipe.batch * (recipe.patch_px**2 or slice_px) / slice_px
        self._slices_per_step = max(used_per_step, (len(pairs) - self._window) / steps)
        fits = len(pairs) * sample.nbytes <= SHARE_OF_MEMORY * free_bytes(str(sample.device))
        comes_round = steps * self._slices_per_step > len(pairs)
        self._keeps_all = self._window == len(pairs) or (fits and (comes_round or not sample.is_cpu))
        self.bytes_beyond_window = (len(pairs) - self._window) * sample.nbytes if self._keeps_all else 0
        if self._keeps_all and not sample.is_cpu:
            self._pool.load_all()

    def close(self) -> None:
        self._pool.close()

    def _prepare(self, pair: Pair) -> _Slice:
        low, reference = self._encode(pair)
        both = torch.cat([low, reference])
        short_by = [max(0, self._recipe.patch_px - side) for side in both.shape[-2:]]
        if any(short_by):
            both = functional.pad(both, (0, short_by[1], 0, short_by[0]), mode="replicate")
        centres = 4 * np.argwhere(pair.low.hu[0, ::4, ::4] > BODY_HU)
        return _Slice(both, len(low), centres, pair.low.dose)

    def _crop(self, source: _Slice, rng: np.random.Generator) -> Tensor:
        side = self._recipe.patch_px
        if not side:
            return source.both
        last = np.subtract(source.both.shape[-2:], side)
        if self._recipe.inside_body and len(source.centres):
            centre = source.centres[rng.integers(len(source.centres))] + rng.integers(4, size=2)
            top, left = np.clip(centre - side // 2, 0, last)
        else:
            top, left = rng.integers(last + 1)
        return source.both[..., top : top + side, left : left + side]

    def _augment(self, patch: Tensor, rng: np.random.Generator) -> Tensor:
        if self._recipe.augment == "none":
            return patch
        patch = patch.flip([axis for axis in (-2, -1) if rng.random() < 0.5])
        if self._recipe.augment == "dihedral" and patch.shape[-2] == patch.shape[-1] and rng.random() < 0.5:
            return patch.mT
        return patch

    def _draw(self, step: int) -> tuple[list[int], np.random.Generator]:
        """Return the step's slices, and the generator for all its other random choices."""
        rng = np.random.default_rng([self._seed, 1, step])
        places = int(step * self._slices_per_step) + rng.integers(self._window, size=self._recipe.batch)
        return self._order[places % len(self._order)].tolist(), rng

    def batch(self, step: int) -> Batch:
        if not self._keeps_all:
            start, count = int(step * self._slices_per_step), len(self._order)
            self._pool.keep_only(lambda number: (self._places[number] - start) % count < self._window)
        numbers, rng = self._draw(step)
        self._pool.prefetch(numbers)
        sources = [self._pool.get(number) for number in numbers]
        for later in range(step + 1, step + 1 + STEPS_AHEAD):
            self._pool.prefetch(self._draw(later)[0])
        patches = torch.stack([self._augment(self._crop(source, rng), rng) for source in sources])
        low, reference = patches.tensor_split([sources[0].low_channels], dim=1)
        return Batch(low.contiguous(), reference.contiguous(), tuple(source.dose for source in sources), step)
