"""A module that comes with its weights, so that there is nothing to fit: ONNX, TorchScript, .pt2 or a live one."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from ldct_bench.denoisers.plain_module import ModuleSettings, PlainModule


class TrainedSettings(ModuleSettings):
    """What a trained module may need besides.

    Attributes:
        neighbours: How many slices on each side it takes, as channels.
        tile_px: It takes only this side, and denoises larger slices in tiles.
        margin_px: How much of each tile's edge is thrown away.
    """

    neighbours: NonNegativeInt = 0
    tile_px: PositiveInt | None = None
    margin_px: NonNegativeInt = 8


class TrainedModule(PlainModule):
    """Subclasses supply `build`, which returns the module with its weights. It is given one image at a time."""

    settings: TrainedSettings
    seeded: ClassVar[bool] = False
    _is_engine_base: ClassVar[bool] = True

    @property
    def neighbours(self) -> int:  # type: ignore[override]
        return self.settings.neighbours

    @property
    def tile_px(self) -> int | None:  # type: ignore[override]
        return self.settings.tile_px

    @property
    def margin_px(self) -> int:  # type: ignore[override]
        return self.settings.margin_px

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        images = zip(low.split(1), doses, strict=True)
        return torch.cat([PlainModule.predict(self, image, [dose]) for image, dose in images])

    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.module.parameters())
