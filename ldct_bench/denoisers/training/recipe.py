"""How a network is trained."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from ldct_bench.core.settings import Settings

MOST_PATCHES, MOST_PATCH_PX = 8192, 2048
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Recipe(Settings):
    """The defaults are the `standard` preset.

    Attributes:
        steps: Optimiser steps. Ignored where `epochs` is given.
        epochs: Sets the steps instead: an epoch draws `patches_per_slice` times as many patches as there are slices.
        micro_batch: To save memory, take a batch in parts of at most so many patches, and add their gradients.
        patch_px: The side of a patch; 0 trains on whole slices.
        inside_body: Centre every patch on tissue.
        schedule: `cosine` warms up over 5% of the steps and decays to zero. `geometric` falls to
            `final_learning_rate`. `halving` halves at each of `halve_at`: a step, or below 1 a share of all
            steps.
        gradient_norm: Clip the gradient to this norm; 0 does not clip.
        average_decay: Above zero, a moving average of the weights is validated and kept in their place. It is updated
            every `average_every` steps, and is a plain copy until step `average_from`.
        keep: The weights of the best validation, or of the last step.
        precision: Of the matrix multiplications in wide layers. Weights, optimisers and losses are always float32.
        tf32: On a GPU that has it, train convolutions in TF32.
        cuda_graph: On a GPU, record the step of a `replayable` network once, and replay it.
    """

    steps: PositiveInt = 20_000
    epochs: PositiveInt | None = None
    patches_per_slice: PositiveInt = 1
    batch: int = Field(default=16, gt=0, le=MOST_PATCHES)
    micro_batch: PositiveInt | None = None
    patch_px: int = Field(default=64, ge=0, le=MOST_PATCH_PX)
    inside_body: bool = True
    augment: Literal["none", "flips", "dihedral"] = "dihedral"
    learning_rate: PositiveFloat = 2e-4
    schedule: Literal["cosine", "constant", "geometric", "halving"] = "cosine"
    final_learning_rate: PositiveFloat | None = None
    halve_at: tuple[PositiveFloat, ...] = ()
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0.0
    gradient_norm: NonNegativeFloat = 1.0
    average_decay: Fraction = 0.0
    average_every: PositiveInt = 1
    average_from: PositiveInt = 1
    validations: PositiveInt = 20
    keep: Literal["best", "last"] = "best"
    precision: Literal["float32", "bfloat16"] = "float32"
    tf32: bool = True
    cuda_graph: bool = True

    @model_validator(mode="after")
    def _geometric_has_an_end(self) -> Self:
        if self.schedule == "geometric" and self.final_learning_rate is None:
            raise ValueError("a geometric schedule needs final_learning_rate")
        return self

    @property
    def patches_at_once(self) -> int:
        return min(self.batch, self.micro_batch or self.batch)

    def total_steps(self, slices: int) -> int:
        if self.epochs is None:
            return self.steps
        return self.epochs * math.ceil(slices * self.patches_per_slice / self.batch)

    def rate_factor(self, step: int, steps: int) -> float:
        """Return the learning rate at `step` (from 0) of `steps`, as a multiple of `learning_rate`."""
        if self.schedule == "cosine":
            warm_up = min(1.0, (step + 1) / (0.05 * steps))
            return warm_up * (1 + math.cos(math.pi * step / steps)) / 2
        if self.schedule == "geometric" and self.final_learning_rate:
            return math.pow(self.final_learning_rate / self.learning_rate, step / max(1, steps - 1))
        if self.schedule == "halving":
            return 0.5 ** sum(step >= (at if at >= 1 else at * steps) for at in self.halve_at)
        return 1.0


PLAIN_TRAINING = {"inside_body": False, "augment": "none", "schedule": "constant", "gradient_norm": 0.0, "keep": "last"}
"""Switches off this project's training aids. Each network adds its authors' recipe."""
