"""The one training loop, for plain and adversarial networks alike."""

import math
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ldct_bench.core.scan import Image, Pair, Scan
from ldct_bench.denoisers.seeding import seed_globals
from ldct_bench.denoisers.tf32 import tf32
from ldct_bench.denoisers.training import average, best_step, snapshot
from ldct_bench.denoisers.training.patches import PatchSampler
from ldct_bench.denoisers.training.stepper import Stepper
from ldct_bench.denoisers.training.trainable import Trainable
from ldct_bench.denoisers.validation import central_crop, pairs_by_dose, validate

CHECK_EVERY = 100
"""Steps between two looks at a GPU's losses."""


def _validation_crops(validation: Sequence[Pair], steps: int) -> list[Pair]:
    """Return crops of half a slice's side: as many as keep validation a small share of the training time."""
    chosen = pairs_by_dose(validation, most=32 if steps >= 5000 else 4).values()
    return [central_crop(pair, max(64, min(pair.low.hu.shape[1:]) // 2)) for pairs in chosen for pair in pairs]


def _diverged(step: int) -> FloatingPointError:
    return FloatingPointError(
        f"training diverged at step {step}: lower training.learning_rate, unless the network or its loss makes a NaN"
    )


def _check_losses(unchecked: list[Tensor], train_state: snapshot.TrainState) -> None:
    """Bring the latest steps' losses to the host, which waits for the device. The first optimiser's are kept."""
    if not unchecked:
        return
    for step, losses in enumerate(torch.stack(unchecked).tolist(), start=train_state.step - len(unchecked) + 1):
        if not all(map(math.isfinite, losses)):
            raise _diverged(step)
        train_state.losses.append(losses[0])
    unchecked.clear()


def _validate(network: Trainable, crops: Sequence[Pair], train_state: snapshot.TrainState) -> None:
    outputs: list[Image] = []

    def denoise(scan: Scan) -> Image:
        outputs.append(network.denoise(scan))
        return outputs[-1]

    with tf32(in_convolutions=False):
        scores = validate(denoise, crops, ["psnr", "ssim", "nrmse"])
    network.context.curve.append({"step": train_state.step, "loss": float(np.mean(train_state.losses))} | scores)
    network.context.watch(network.context.curve[-1], outputs[0][crops[0].centre])
    train_state.losses.clear()
    if network.settings.training.keep == "best" and scores["psnr"] > train_state.best_psnr:
        train_state.best_psnr, train_state.kept_step = scores["psnr"], train_state.step
        train_state.kept = best_step.take(network)


def train_network(network: Trainable, train: Sequence[Pair], validation: Sequence[Pair]) -> None:
    """Train `network.module` in place by its recipe, from the context's last checkpoint if it has one.

    Raises:
        FloatingPointError: A loss is not finite.
    """
    recipe, context, checkpoints = network.settings.training, network.context, network.context.checkpoints
    steps, leads = recipe.total_steps(len(train)), context.rank == 0
    sampler = PatchSampler(train, network.encode_pair, recipe, steps, context.seed + (context.earlier_steps << 32))
    crops = _validation_crops(validation, steps) if leads else []
    validate_after = {math.ceil(steps * (n + 1) / recipe.validations) for n in range(recipe.validations)}
    network.module.train()
    stepper, unchecked = Stepper(network, steps, train), list[Tensor]()
    check_every = 1 if context.device == "cpu" else CHECK_EVERY

    context.spare_bytes = sampler.bytes_beyond_window
    phase = checkpoints.phase(partial(snapshot.fits, network)) if checkpoints else nullcontext()
    with closing(sampler), closing(stepper), phase as latest:
        train_state = snapshot.restore(latest, network, stepper.optimizers) if latest else snapshot.TrainState()
        started = time.perf_counter() - train_state.seconds
        for step in range(train_state.step, steps):
            unchecked.append(stepper.step(step, sampler.batch(step)))
            train_state.step = step + 1
            average.update(train_state.average, network.module, recipe, train_state.step)
            if train_state.step in validate_after or len(unchecked) == check_every:
                _check_losses(unchecked, train_state)
            if not crops:
                train_state.losses.clear()
            elif train_state.step in validate_after:
                with average.in_use(train_state.average, network.module):
                    _validate(network, crops, train_state)
            context.progress("training", train_state.step, steps)
            if checkpoints and leads and (checkpoints.due or train_state.step == steps):
                _check_losses(unchecked, train_state)
                if not torch.stack([weight.isfinite().all() for weight in network.module.parameters()]).all():
                    raise _diverged(train_state.step)
                train_state.seconds = time.perf_counter() - started
                checkpoints.save(snapshot.take(network, stepper.optimizers, train_state))

    # What a `fit` does next must not depend on whether the last step was taken here, or read from a checkpoint.
    seed_globals(context.seed, 8)
    network.module.eval()
    average.load(train_state.average, network.module)
    if train_state.kept is not None:
        best_step.roll_back(network, train_state.kept)
    context.facts.update(steps=steps, kept_step=train_state.kept_step or steps)
    if stepper.uses_tf32:
        context.facts["tf32"] = 1
