"""The one training loop, for plain and adversarial networks alike."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from ldct_bench.core.scan import Pair
from ldct_bench.denoisers.attributes import attributes_read
from ldct_bench.denoisers.seeding import seed_globals
from ldct_bench.denoisers.training import best_step, snapshot
from ldct_bench.denoisers.training.patches import Batch, PatchSampler
from ldct_bench.denoisers.training.ranks import Ranks
from ldct_bench.denoisers.validation import central_crop, pairs_by_dose, validate
from ldct_bench.nn.acceleration import accelerated

if TYPE_CHECKING:
    from ldct_bench.denoisers.network import Network


def _validation_crops(validation: Sequence[Pair], steps: int) -> list[Pair]:
    """Crops of half a slice's side: as many as keep validation a small share of the training time."""
    chosen = pairs_by_dose(validation, most=32 if steps >= 5000 else 4).values()
    return [central_crop(pair, max(64, min(pair.low.hu.shape[1:]) // 2)) for some in chosen for pair in some]


class _Stepper:
    """A network's optimisers, and one step of them all."""

    def __init__(self, network: "Network", steps: int) -> None:
        self._network, self._steps, self._recipe = network, steps, network.settings.training
        torch.manual_seed(network.context.seed + 1)  # for what only training builds, such as a discriminator
        self.optimizers = network.optimizers()
        self._peak_rates = [[group["lr"] for group in one.param_groups] for one in self.optimizers]
        self._weights = [
            [weight for group in one.param_groups for weight in group["params"]] for one in self.optimizers
        ]
        self._ranks = Ranks(network.context.rank, network.context.ranks, self._weights, self._recipe.batch)

    def step(self, step: int, batch: Batch) -> float:
        """The first optimiser's loss."""
        network, recipe, values = self._network, self._recipe, []
        seed_globals(network.context.seed, 2, step, *filter(None, [network.context.rank]))
        for optimizer, peak_rates in zip(self.optimizers, self._peak_rates, strict=True):
            for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
                group["lr"] = peak_rate * recipe.rate_factor(step, self._steps)
        network.module.train()
        with accelerated([] if network.as_written else network.all_modules(), recipe.precision, fold_norms=False):
            losses = self._ranks.losses(network.losses(self._ranks.share(batch)))
            for optimizer, weights, loss in zip(self.optimizers, self._weights, losses, strict=True):
                values.append(self._ranks.mean(loss))
                if not math.isfinite(values[-1]):
                    raise FloatingPointError(f"training diverged at step {step + 1}: lower learning_rate")
                optimizer.zero_grad()
                loss.backward(inputs=[weight for weight in weights if weight.requires_grad])
                if recipe.gradient_norm:
                    torch.nn.utils.clip_grad_norm_(weights, recipe.gradient_norm, foreach=True)
                optimizer.step()
        return values[0]


def _validate(network: "Network", crops: Sequence[Pair], train_state: snapshot.TrainState) -> None:
    with attributes_read(network) as used:
        scores = validate(network.denoise, crops, ["psnr", "ssim", "nrmse"])
    network.context.curve.append({"step": train_state.step, "loss": float(np.mean(train_state.losses))} | scores)
    train_state.losses.clear()
    if network.settings.training.keep == "best" and scores["psnr"] > train_state.best_psnr:
        train_state.best_psnr, train_state.kept_step = scores["psnr"], train_state.step
        train_state.kept = best_step.take(network, used)


def train_network(network: "Network", train: Sequence[Pair], validation: Sequence[Pair]) -> None:
    """Train `network.module` in place by its recipe, from the context's last checkpoint if it has one.

    Raises:
        FloatingPointError: A loss is not finite.
    """
    recipe, context, checkpoints = network.settings.training, network.context, network.context.checkpoints
    steps, leads = recipe.total_steps(len(train)), context.rank == 0
    sampler = PatchSampler(train, network.encode_pair, recipe, steps, context.seed)
    crops = _validation_crops(validation, steps) if leads else []
    validate_after = {math.ceil(steps * (n + 1) / recipe.validations) for n in range(recipe.validations)}
    network.module.train()
    stepper = _Stepper(network, steps)

    with checkpoints.phase(partial(snapshot.fits, network)) if checkpoints else nullcontext() as latest:
        train_state = snapshot.restore(latest, network, stepper.optimizers) if latest else snapshot.TrainState()
        started = time.perf_counter() - train_state.seconds
        for step in range(train_state.step, steps):
            loss = stepper.step(step, sampler.batch(step))
            train_state.step = step + 1
            if crops:
                train_state.losses.append(loss)
                if train_state.step in validate_after:
                    _validate(network, crops, train_state)
            context.progress("training", train_state.step, steps)
            if checkpoints and leads and (checkpoints.due or train_state.step == steps):
                if not all(weight.isfinite().all() for weight in network.module.parameters()):
                    raise FloatingPointError(f"training diverged at step {train_state.step}: lower learning_rate")
                train_state.seconds = time.perf_counter() - started
                checkpoints.save(snapshot.take(network, stepper.optimizers, train_state))

    # What a `fit` does next must not depend on whether the last step was taken here, or read from a checkpoint.
    seed_globals(context.seed, 8)
    network.module.eval()
    if train_state.kept is not None:
        best_step.roll_back(network, train_state.kept)
    context.facts.update(steps=steps, kept_step=train_state.kept_step or steps)
