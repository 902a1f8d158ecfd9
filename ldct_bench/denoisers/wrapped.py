"""The network around a user's plain torch module, for a `[define]` table."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ldct_bench.core.errors import UsageError
from ldct_bench.denoisers.network import Network
from ldct_bench.denoisers.training.patches import Batch
from ldct_bench.denoisers.training.trainable import NetworkSettings

_ODD_SHAPE = (2, 1, 67, 90)


class WrappedSettings(NetworkSettings):
    """With `residual`, the module's output is added to its input. Images are padded to multiples of `multiple_px`."""

    module: str = ""
    arguments: dict[str, Any] = {}
    residual: bool = False
    multiple_px: PositiveInt = 1
    loss: Literal["mse", "l1"] = "mse"


class Wrapped(Network):
    """`module_class` comes from the config file. `settings.module` only records it, since weights name no code."""

    settings: WrappedSettings
    module_class: ClassVar[Callable[[], Any]]
    recipe_settings = ("loss",)

    def build(self) -> nn.Module:
        defined = next(iter(self.definition.values()))["module"]
        if self.settings.module.rpartition(":")[2] != defined.rpartition(":")[2]:
            raise UsageError(
                f"these weights of {self.name} are of {self.settings.module}, but [define.{self.name}] names {defined}"
            )
        built = type(self).module_class()(**self.settings.arguments)
        if not isinstance(built, nn.Module):
            raise TypeError(f"it makes a {type(built).__name__}, which is no torch module")
        return built

    @property
    def multiple_px(self) -> int:  # type: ignore[override]
        return self.settings.multiple_px

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        output = self.module(low)
        if not isinstance(output, Tensor) or output.shape != low.shape:
            found = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise ValueError(f"it returns {found}, where one tensor of its input's shape is needed")
        return output + low if self.settings.residual else output

    def loss(self, batch: Batch) -> Tensor:
        distance = functional.l1_loss if self.settings.loss == "l1" else functional.mse_loss
        return distance(self.predict(batch.low, batch.doses), batch.reference)

    def check(self) -> None:
        side_px, doing, hint = self.settings.training.patch_px or 128, "cannot be made", ""
        try:
            if not self.parameters():
                raise ValueError("it has no weights to train")
            for shape in ((2, 1, side_px, side_px), _ODD_SHAPE):
                doing = f"fails on an input of {shape}"
                with self._evaluating():
                    self.predict(torch.zeros(shape), [None] * 2)
                hint = ". If it takes only multiples of 16, say, set multiple_px = 16"
        except Exception as error:
            cause = " ".join(str(error).split())
            given = f"{self.settings.module}({', '.join(f'{k}={v!r}' for k, v in self.settings.arguments.items())})"
            raise UsageError(f"[define.{self.name}]: {given} {doing}: {cause}{hint}") from error
