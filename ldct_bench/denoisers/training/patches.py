"""Training batches, each a function of the seed and the step alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ldct_bench.core.scan import BODY_HU, Pair
from ldct_bench.denoisers.training.recipe import Recipe

POOL_BYTES = 1 << 30


@dataclass(frozen=True)
class Batch:
    """Patches in network units, (patches, channels, rows, columns), and the dose of each."""

    low: Tensor
    reference: Tensor
    doses: tuple[float | None, ...]


@dataclass(frozen=True)
class _Slice:
    both: Tensor  # the low dose's channels, then the reference's
    low_channels: int
    centres: NDArray[np.intp]  # (n, 2): row and column of points in tissue
    dose: float | None


class PatchSampler:
    """Draws patches from a pool of slices whose memory is bounded, however many pairs there are.

    A training set that does not fit passes through the pool in a seeded order, at the rate at which the
    batches use pixels up, and fast enough for every slice to enter once.
    """

    def __init__(
        self,
        pairs: Sequence[Pair],
        encode: Callable[[Pair], tuple[Tensor, Tensor]],
        recipe: Recipe,
        steps: int,
        seed: int,
    ) -> None:
        self._pairs, self._encode, self._recipe, self._seed = pairs, encode, recipe, seed
        self._order = np.random.default_rng([seed, 0]).permutation(len(pairs))
        sample = self._read(0).both
        self._pool = int(np.clip(POOL_BYTES // sample.nbytes, 1, len(pairs)))
        slice_px = sample.shape[-2] * sample.shape[-1]
        used_per_step = recipe.batch * (recipe.patch_px**2 or slice_px) / slice_px
        self._slices_per_step = max(used_per_step, (len(pairs) - self._pool) / steps)
        self._cached = lru_cache(self._pool)(self._read)

    def _read(self, number: int) -> _Slice:
        pair = self._pairs[number]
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

    def batch(self, step: int) -> Batch:
        rng = np.random.default_rng([self._seed, 1, step])
        places = int(step * self._slices_per_step) + rng.integers(self._pool, size=self._recipe.batch)
        sources = [self._cached(int(number)) for number in self._order[places % len(self._order)]]
        patches = torch.stack([self._augment(self._crop(source, rng), rng) for source in sources])
        low, reference = patches.tensor_split([sources[0].low_channels], dim=1)
        return Batch(low.contiguous(), reference.contiguous(), tuple(source.dose for source in sources))
