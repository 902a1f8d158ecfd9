"""The one training loop, for plain and adversarial networks alike."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np
import torch

from ldct_bench.contract.scan import Pair
from ldct_bench.training.patches import PatchSampler
from ldct_bench.training.validation import by_dose, central_crop, validate

if TYPE_CHECKING:
    from ldct_bench.contract.network import Network


def _validation_crops(validation: Sequence[Pair], steps: int) -> list[Pair]:
    """Crops of half a slice's side: as many as keep validation a small share of the training time."""
    chosen = by_dose(validation, most=32 if steps >= 5000 else 4).values()
    return [central_crop(pair, max(64, min(pair.low.hu.shape[1:]) // 2)) for some in chosen for pair in some]


def train_network(network: "Network", train: Sequence[Pair], validation: Sequence[Pair]) -> None:
    """Train `network.module` in place by its recipe.

    Raises:
        FloatingPointError: A loss is not finite.
    """
    recipe, context, module = network.settings.training, network.context, network.module
    steps = recipe.total_steps(len(train))
    sampler = PatchSampler(train, network.encode_pair, recipe, steps, context.seed)
    crops = _validation_crops(validation, steps)
    validate_after = {math.ceil(steps * (n + 1) / recipe.validations) for n in range(recipe.validations)}
    torch.manual_seed(context.seed + 1)  # for what only training builds, such as a discriminator
    optimizers = network.optimizers()
    groups = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    best_psnr, kept_step, kept_weights = -math.inf, steps, None
    recent_losses = []

    for step in range(steps):
        torch.manual_seed(int(np.random.SeedSequence([context.seed, 2, step]).generate_state(1)[0]))
        for group, peak_rate in groups:
            group["lr"] = peak_rate * recipe.rate_factor(step, steps)
        module.train()
        for optimizer, loss in zip(optimizers, network.losses(sampler.batch(step)), strict=True):
            if not math.isfinite(value := loss.item()):
                raise FloatingPointError(f"training diverged at step {step + 1}: lower learning_rate")
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            optimizer.zero_grad()
            loss.backward(inputs=[weight for weight in weights if weight.requires_grad])
            if recipe.gradient_norm:
                torch.nn.utils.clip_grad_norm_(weights, recipe.gradient_norm)
            optimizer.step()
            if optimizer is optimizers[0]:
                recent_losses.append(value)
        if step + 1 in validate_after and crops:
            scores = validate(network.denoise, crops, ["psnr", "ssim", "nrmse"])
            context.curve.append({"step": step + 1, "loss": float(np.mean(recent_losses))} | scores)
            recent_losses.clear()
            if recipe.keep == "best" and scores["psnr"] > best_psnr:
                best_psnr, kept_step, kept_weights = scores["psnr"], step + 1, deepcopy(module.state_dict())
        context.progress("training", step + 1, steps)

    if kept_weights is not None:
        module.load_state_dict(kept_weights)
    context.facts.update(steps=steps, kept_step=kept_step)
