"""What the training loop asks of a network: its losses, optimisers and patches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from ldct_bench.core.scan import Pair
from ldct_bench.denoisers.predictor import Predictor, PredictorSettings
from ldct_bench.denoisers.training.patches import Batch
from ldct_bench.denoisers.training.recipe import Recipe


class NetworkSettings(PredictorSettings):
    """Subclasses add the architecture. The defaults are the published size under the `standard` recipe."""

    training: Recipe = Recipe()

    def check_patch(self, side_px: int) -> None:
        """Raise `ValueError` if the network cannot train on patches of this side."""

    @model_validator(mode="after")
    def _patch_fits(self) -> Self:
        self.check_patch(self.training.patch_px)
        return self


class Trainable(Predictor):
    """A network that the loop can train.

    The loss is MSE unless `loss` says otherwise. A 3-D network's covers the whole depth.
    Attributes:
        replayable: Its training step can be a CUDA graph: the losses follow from the weights, the batch's pixels and
            doses and torch's random numbers, with no wait for the device. It is not inherited.
    """

    settings: NetworkSettings
    replayable: ClassVar[bool] = False
    uses_training_loop: ClassVar[bool] = True
    _is_engine_base: ClassVar[bool] = True

    def loss(self, batch: Batch) -> Tensor:
        return functional.mse_loss(self.predict(batch.low, batch.doses), batch.reference)

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        """Yield one loss per optimiser, in order or as `updates` says. Each steps before the next loss is asked for."""
        yield self.loss(batch)

    def updates(self) -> Sequence[int] | None:
        """Say which optimiser each of `losses` is for, such as (1, 1, 0) for two critic steps. None is each in turn."""
        return None

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """Make the optimisers, once, as training starts. The schedule scales each group's own learning rate."""
        return [self.adam(self.module.parameters())]

    def adam(self, weights: Iterable[nn.Parameter] | Iterable[dict[str, Any]]) -> torch.optim.Optimizer:
        """Make the recipe's optimiser: Adam, with decoupled weight decay if there is any. It takes groups too."""
        recipe = self.settings.training
        return torch.optim.AdamW(
            weights, recipe.learning_rate, recipe.betas, weight_decay=recipe.weight_decay, fused=True
        )

    def encode_pair(self, pair: Pair) -> tuple[Tensor, Tensor]:
        """Return low dose and reference, transformed: each (channels, rows, columns)."""
        low_hu, dose = pair.low.hu, pair.low.dose
        low = self._with_neighbours((pair.around or pair.low).hu, pair.centre, low_hu, dose)
        if self.is_3d:
            return low, self._with_neighbours((pair.reference_around or pair.reference).hu, pair.centre, low_hu, dose)
        return low, self.encode(pair.reference.hu, low_hu, dose)[0]
