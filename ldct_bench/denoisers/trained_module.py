"""A module that comes with its weights, so that there is nothing to fit: ONNX, TorchScript, .pt2 or a live one."""

from collections.abc import Sequence
from typing import ClassVar, Self

import torch
from pydantic import NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from ldct_bench.denoisers.plain_module import ModuleSettings, PlainModule
from ldct_bench.nn.tiling import tile_shape


class TrainedSettings(ModuleSettings):
    """What a trained module may need besides.

    Attributes:
        neighbours: How many slices on each side it takes, as channels.
        tile_px: It takes only this side, or these rows and columns. A slice of any other size is denoised in tiles.
        margin_px: How much of each tile's edge is thrown away.
    """

    neighbours: NonNegativeInt = 0
    tile_px: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    margin_px: NonNegativeInt = 8

    @model_validator(mode="after")
    def _tiles_keep_a_middle(self) -> Self:
        if self.tile_px and 2 * self.margin_px >= (side_px := min(tile_shape(self.tile_px))):
            raise ValueError(f"a margin of {self.margin_px} leaves nothing of a tile of {side_px}: lower margin_px")
        return self


class TrainedModule(PlainModule):
    """Subclasses supply `build`, which returns the module with its weights. It is given one image at a time."""

    settings: TrainedSettings
    seeded: ClassVar[bool] = False
    _is_engine_base: ClassVar[bool] = True

    @property
    def neighbours(self) -> int:  # type: ignore[override]
        return self.settings.neighbours

    @property
    def tile_px(self) -> int | tuple[int, int] | None:  # type: ignore[override]
        return self.settings.tile_px

    @property
    def margin_px(self) -> int:  # type: ignore[override]
        return self.settings.margin_px

    def _estimate(self, low: Tensor, dose: float | None) -> Tensor:
        """Run a slice of just the tile's size whole, as the module's own program does."""
        if self.tile_px and low.shape[-2:] == tile_shape(self.tile_px):
            return self.predict(low, [dose])
        return super()._estimate(low, dose)

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        images = zip(low.split(1), doses, strict=True)
        return torch.cat([PlainModule.predict(self, image, [dose]) for image, dose in images])

    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.module.parameters())
