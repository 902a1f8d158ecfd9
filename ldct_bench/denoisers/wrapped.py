"""The methods that a `[define]` table makes of a user's module: one to train, or one that is saved with its weights."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ldct_bench.core.errors import UsageError, first_line
from ldct_bench.core.scan import Pair, Scan
from ldct_bench.denoisers.dose_tables import dose_table_row
from ldct_bench.denoisers.module_trials import advice, run_on_zeros
from ldct_bench.denoisers.network import Network
from ldct_bench.denoisers.plain_module import ModuleSettings, PlainModule
from ldct_bench.denoisers.trained_module import TrainedModule, TrainedSettings
from ldct_bench.denoisers.training.patches import Batch
from ldct_bench.denoisers.training.trainable import NetworkSettings
from ldct_bench.denoisers.validation import pairs_by_dose

_ODD_SHAPE = (2, 1, 67, 90)


class WrappedSettings(ModuleSettings, NetworkSettings):
    module: str = ""
    arguments: dict[str, Any] = {}
    loss: Literal["mse", "l1"] = "mse"


class Wrapped(PlainModule, Network):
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

    def fit(self, train: Sequence[Pair], validation: Sequence[Pair]) -> None:
        """Train the module. One that is told the dose or the noise first gets a table of the noise at each dose."""
        if isinstance(self.settings.second_input, str):
            rows = np.array([dose_table_row(pairs, np.nan) for pairs in pairs_by_dose(train, most=8).values()])
            self.dose_table = rows[:, [0, 1, 1]]
        super().fit(train, validation)

    def loss(self, batch: Batch) -> Tensor:
        distance = functional.l1_loss if self.settings.loss == "l1" else functional.mse_loss
        return distance(self.predict(batch.low, batch.doses), batch.reference)

    def check(self) -> None:
        side_px, doing, shape = self.settings.training.patch_px or 128, "cannot be made", None
        try:
            if not self.parameters():
                raise ValueError("it has no weights to train")
            for shape in ((2, 1, side_px, side_px), _ODD_SHAPE):
                doing = f"fails on an input of {shape}"
                run_on_zeros(self, shape)
        except Exception as error:
            cause, hint = " ".join(str(error).split()), advice(self, shape) if shape else ""
            call = f"{self.settings.module}({', '.join(f'{k}={v!r}' for k, v in self.settings.arguments.items())})"
            raise UsageError(
                ". ".join(filter(None, [f"[define.{self.name}]: {call} {doing}: {cause}", hint]))
            ) from error


class UsersTrained(TrainedModule):
    """A trained module of the user's own. It may compute where torch cannot count, and then has no cost of zero."""

    _is_engine_base: ClassVar[bool] = True

    def parameters(self) -> int | None:  # type: ignore[override]
        return super().parameters() or None

    def macs(self, scan: Scan) -> int | None:  # type: ignore[override]
        return super().macs(scan) or None


class _Exported(nn.Module):
    """Holds a .pt2 program, whose mode was fixed when it was exported, and which refuses to be switched."""

    def __init__(self, program: nn.Module) -> None:
        super().__init__()
        self.program = program

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, *inputs: Any) -> Any:
        return self.program(*inputs)


class SavedSettings(TrainedSettings):
    module: str = ""


class SavedModule(UsersTrained):
    """A TorchScript or .pt2 file. Loading one can run code, so only a config file may name it, as it may a plugin."""

    settings: SavedSettings
    file: ClassVar[Path]

    def build(self) -> nn.Module:
        try:
            if self.file.suffix.lower() == ".pt2":
                from torch.export.passes import move_to_device_pass

                return _Exported(move_to_device_pass(torch.export.load(self.file), self.context.device).module())
            script: nn.Module = torch.jit.load(self.file, map_location=self.context.device)
        except Exception as error:  # each loader has errors of its own
            raise UsageError(
                f"[define.{self.name}]: {self.file} is no TorchScript or .pt2 file that this torch can load "
                f'({first_line(error)}). For a state dict, write module = "model.py:Net" and `import` it'
            ) from error
        return script

    def files_read(self) -> Sequence[Path]:
        return [self.file]

    def check(self) -> None:
        _ = self.module
