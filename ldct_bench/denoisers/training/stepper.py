"""One step of a network's optimisers. It never waits for the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from ldct_bench.core.scan import Pair
from ldct_bench.denoisers.seeding import seed_globals
from ldct_bench.denoisers.tf32 import tf32
from ldct_bench.denoisers.training.patches import Batch
from ldct_bench.denoisers.training.ranks import Ranks
from ldct_bench.denoisers.training.replay import ReplayedStep
from ldct_bench.denoisers.training.trainable import Trainable
from ldct_bench.denoisers.validation import doses_of
from ldct_bench.nn.fast_paths import backward, has_tf32


def _micro_batches(batch: Batch, most: int) -> list[Batch]:
    """Split a batch into parts of at most `most` patches, as equal as can be."""
    size = len(batch.doses)
    count = math.ceil(size / most)
    return [batch.part(start, stop) for start, stop in pairwise(size * n // count for n in range(count + 1))]


def _can_replay(network: Trainable, train: Sequence[Pair]) -> bool:
    """Tell whether every step launches the same kernels on one GPU. A subclass must declare that anew."""
    is_declared = vars(type(network)).get("replayable", False) and network.settings.training.cuda_graph
    on_one_gpu = network.context.device.startswith("cuda") and network.context.ranks == 1
    return bool(is_declared and on_one_gpu and network.settings.training.patch_px and len(set(doses_of(train))) == 1)


class Stepper:
    def __init__(self, network: Trainable, steps: int, train: Sequence[Pair]) -> None:
        self._network, self._steps, self._recipe = network, steps, network.settings.training
        torch.manual_seed(network.context.seed + 1)  # for what only training builds, such as a discriminator
        self.optimizers = network.optimizers()
        self.uses_tf32 = self._recipe.tf32 and has_tf32(network.context.device)
        self._peak_rates = [[group["lr"] for group in optimizer.param_groups] for optimizer in self.optimizers]
        self._weights = [
            [weight for group in optimizer.param_groups for weight in group["params"]] for optimizer in self.optimizers
        ]
        self._ranks = Ranks(network.context.rank, network.context.ranks, self._weights, self._recipe.batch)
        self._replayed: Callable[[Batch], Tensor] | None = None
        if _can_replay(network, train):
            self._replayed = ReplayedStep(self._update, self.optimizers, network.context.device)

    def close(self) -> None:
        """Give a recorded step's memory back."""
        self._replayed = None

    def _optimise(self, number: int, parts: Sequence[Batch], losses: Sequence[Iterator[Tensor]]) -> Tensor:
        """Step one optimiser, and return its loss.

        Each part's loss is weighted, so that the sum over parts and the mean over ranks is the batch's mean.
        """
        optimizer, weights, values = self.optimizers[number], self._weights[number], list[Tensor]()
        trained = [weight for weight in weights if weight.requires_grad]
        for part, part_losses in zip(parts, losses, strict=True):
            kernels = self._network.kernels(self._recipe.precision, set())
            with self._ranks.gathering(number, is_last_part=part is parts[-1]), kernels:
                loss = self._ranks.next_loss(number, part_losses) * (
                    len(part.doses) * self._ranks.count / self._recipe.batch
                )
                if not values:
                    optimizer.zero_grad()
                backward(loss, trained)
            values.append(loss.detach().float().reshape(()))
        if self._recipe.gradient_norm:
            torch.nn.utils.clip_grad_norm_(weights, self._recipe.gradient_norm)
        optimizer.step()
        return torch.stack(values).sum()

    def step(self, step: int, batch: Batch) -> Tensor:
        """Take a step, and return each optimiser's latest loss, on the device."""
        network, recipe = self._network, self._recipe
        seed_globals(network.context.seed, 2, step, *filter(None, [network.context.rank]))
        for optimizer, peak_rates in zip(self.optimizers, self._peak_rates, strict=True):
            for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
                group["lr"] = peak_rate * recipe.rate_factor(step, self._steps)
        network.module.train()
        return (self._replayed or self._update)(batch)

    def _update(self, batch: Batch) -> Tensor:
        network, recipe = self._network, self._recipe
        if network.is_3d:
            batch = replace(batch, low=batch.low[:, None], reference=batch.reference[:, None])
        parts = _micro_batches(self._ranks.share(batch), recipe.patches_at_once)
        with tf32(in_convolutions=self.uses_tf32):
            losses = [iter(network.losses(part)) for part in parts]
            order = network.updates() or range(len(self.optimizers))
            values = {number: self._optimise(number, parts, losses) for number in order}
            if next(losses[-1], None) is not None:  # what follows the last `yield` runs here, once in a step
                raise ValueError("losses() gave more losses than there are updates")
        return self._ranks.mean(torch.stack([values[number] for number in sorted(values)]))
