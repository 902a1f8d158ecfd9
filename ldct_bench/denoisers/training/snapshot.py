"""All that a step of training can change, as the tensors and plain values of a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from ldct_bench.denoisers.packing import holds_module, packed, packed_attributes, unpack_attributes, unpacked
from ldct_bench.denoisers.training.checkpoints import Checkpoint
from ldct_bench.denoisers.training.trainable import Trainable


@dataclass
class TrainState:
    """The loop's state. `losses` are those since the last validation, and `kept` is what `best_step.take` gave."""

    step: int = 0
    seconds: float = 0.0
    best_psnr: float = -np.inf
    kept_step: int = 0
    kept: dict[str, Any] | None = None
    losses: list[float] = field(default_factory=list)
    average: list[Tensor] = field(default_factory=list)


def _weights(optimizers: Sequence[Optimizer]) -> list[Tensor]:
    return [weight for optimizer in optimizers for group in optimizer.param_groups for weight in group["params"]]


def take(network: Trainable, optimizers: Sequence[Optimizer], train_state: TrainState) -> Checkpoint | None:
    """Return a checkpoint, with the network's attributes that can be packed. None if its trained weights cannot."""
    attributes, tensors = packed_attributes(vars(network))
    covered = {tensor.data_ptr() for tensor in tensors.values()}
    rest = {
        "optimizers": [optimizer.state_dict() for optimizer in optimizers],
        "weights": {n: weight for n, weight in enumerate(_weights(optimizers)) if weight.data_ptr() not in covered},
        "train_state": vars(train_state),
        "curve": network.context.curve,
        "facts": network.context.facts,
    }
    try:
        values = {"attributes": attributes, "rest": packed(rest, tensors), "seconds": train_state.seconds}
    except TypeError:  # complex or sparse ones
        return None
    return Checkpoint(train_state.step, tensors, values)


def fits(network: Trainable, checkpoint: Checkpoint) -> bool:
    """Tell whether the network has every module whose state the checkpoint holds.

    One that has taken no step may not yet have them.
    """
    modules = [name for name, form in checkpoint.values["attributes"].items() if holds_module(form)]
    return all(getattr(network, name, None) not in (None, [], {}) for name in modules)


@torch.no_grad()
def restore(checkpoint: Checkpoint, network: Trainable, optimizers: Sequence[Optimizer]) -> TrainState:
    context = network.context
    unpack_attributes(network, checkpoint.values["attributes"], checkpoint.tensors, context.device)
    rest = unpacked(checkpoint.values["rest"], checkpoint.tensors, context.device)
    for place, stored in rest["weights"].items():
        _weights(optimizers)[place].copy_(stored)
    for optimizer, state in zip(optimizers, rest["optimizers"], strict=True):
        optimizer.load_state_dict(state)
        # Fused Adam walks a weight and its moments in memory order, so they need one layout.
        for weight, moments in optimizer.state.items():
            for key, moment in moments.items():
                if isinstance(moment, Tensor) and moment.ndim and moment.shape == weight.shape:
                    moments[key] = torch.empty_like(weight, dtype=moment.dtype).copy_(moment)
    context.curve[:] = rest["curve"]
    context.facts.update(rest["facts"])
    return TrainState(**rest["train_state"])
