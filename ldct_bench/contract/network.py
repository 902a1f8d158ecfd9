"""The contract for a denoiser that is a trained torch module."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ldct_bench.contract.denoiser import Denoiser, State
from ldct_bench.contract.scan import Image, Pair, Scan
from ldct_bench.contract.settings import Settings
from ldct_bench.training.loop import train_network
from ldct_bench.training.patches import Batch
from ldct_bench.training.recipe import Recipe, Scaling


class NetworkSettings(Settings):
    """Subclasses add the architecture. The defaults are the published size under the `standard` recipe."""

    training: Recipe = Recipe()
    scaling: Scaling = Scaling()

    def check_patch(self, side_px: int) -> None:
        """Raise `ValueError` if the network cannot train on patches of this side."""

    @model_validator(mode="after")
    def _patch_fits(self) -> Self:
        self.check_patch(self.training.patch_px)
        return self


class Network(Denoiser):
    """Supply `build`; the engine owns devices, batches, schedules and the choice of checkpoint.

    The module maps (batch, 1, rows, columns) in network units to the same. The loss is MSE unless `loss`
    says otherwise.
    """

    settings: NetworkSettings
    slicewise: ClassVar[bool] = True

    @abstractmethod
    def build(self) -> nn.Module:
        """A new, untrained module."""

    @cached_property
    def module(self) -> nn.Module:
        """The module that is trained and stored, initialised from the seed."""
        # cuDNN otherwise rounds float32 products to ten bits, and a GPU's scores would drift from a CPU's.
        torch.backends.cudnn.allow_tf32 = False
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.context.seed)
            return self.place(self.build())

    def place(self, module: nn.Module) -> nn.Module:
        """Move a module to the job's device. Use it for those that only training needs."""
        placed: nn.Module = module.to(self.context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return placed

    def transform(self, slices: Tensor) -> Tensor:
        """From whole slices in network units to what the module takes. Patches are cut afterwards."""
        return slices

    def inverse_transform(self, output: Tensor) -> Tensor:
        return output

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        """The module's estimate for transformed slices or patches."""
        estimate: Tensor = self.module(low)
        return estimate

    def loss(self, batch: Batch) -> Tensor:
        return functional.mse_loss(self.predict(batch.low, batch.doses), batch.reference)

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        """One loss per optimiser, in order. Each optimiser steps before the next loss is asked for."""
        yield self.loss(batch)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """Called once, as training starts. The schedule scales each group's own learning rate."""
        return [self.adam(self.module.parameters())]

    def adam(self, weights: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        """The recipe's optimiser: Adam, with decoupled weight decay if there is any."""
        recipe = self.settings.training
        return torch.optim.AdamW(
            weights, recipe.learning_rate, recipe.betas, weight_decay=recipe.weight_decay, fused=True
        )

    def offset_and_scale_hu(self, low_hu: Image) -> tuple[float, float]:
        scaling = self.settings.scaling
        if scaling.per_slice:
            return float(low_hu.mean()), max(float(low_hu.var()), 1.0)
        return scaling.offset_hu, scaling.scale_hu

    def encode(self, hu: Image, low_hu: Image) -> Tensor:
        """Slices in HU as the module takes them, on the scale that goes with the low-dose slice `low_hu`."""
        offset_hu, scale_hu = self.offset_and_scale_hu(low_hu)
        slices = (torch.tensor(hu, device=self.context.device)[:, None] - offset_hu) / scale_hu
        return self.transform(slices.clamp(0, 1) if self.settings.scaling.clip else slices)

    def encode_pair(self, pair: Pair) -> Tensor:
        """Low dose and reference, transformed: (2, channels, rows, columns)."""
        return self.encode(np.concatenate([pair.low.hu, pair.reference.hu]), pair.low.hu)

    def fit(self, train: Sequence[Pair], validation: Sequence[Pair]) -> None:
        train_network(self, train, validation)

    def denoise(self, scan: Scan) -> Image:
        self.module.eval()
        output = np.empty_like(scan.hu)
        with torch.no_grad():
            for number, hu in enumerate(scan.hu):
                offset_hu, scale_hu = self.offset_and_scale_hu(hu)
                estimate = self.inverse_transform(self.predict(self.encode(hu[None], hu), [scan.dose]))
                output[number] = (estimate[0, 0] * scale_hu + offset_hu).cpu().numpy()
        return output

    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.module.parameters() if weight.requires_grad)

    def macs(self, scan: Scan) -> int:
        """Convolutions and matrix products only, as is customary."""
        # The counter cannot see inside fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self.denoise(scan)
        return int(counter.get_total_flops()) // 2

    def state(self) -> State:
        return {key: value.cpu().numpy().copy() for key, value in self.module.state_dict().items()}

    def restore(self, state: State) -> None:
        self.module.load_state_dict({key: torch.tensor(value) for key, value in state.items()})

    def departures(self) -> list[str]:
        """How size, recipe and scaling differ from the `published` preset. Subclasses add their own."""
        if "published" not in self.presets:
            return []
        ours, theirs = self.settings, self.configure(self.presets["published"])
        assert isinstance(theirs, NetworkSettings)
        changes = [
            f"{key} {value} (from {getattr(theirs, key)})"
            for key, value in ours
            if type(value) in (int, float, tuple) and value != getattr(theirs, key)
        ]
        found = [f"Changed from the published preset: {', '.join(changes)}."] if changes else []
        if ours.training != theirs.training:
            found.append("Trained by this run's recipe, not by the published one.")
        else:
            found.append("Each patch comes from a slice drawn at random, not from shuffled passes over all slices.")
        if ours.scaling != theirs.scaling:
            shifted = f"(HU {-ours.scaling.offset_hu:+g})" if ours.scaling.offset_hu else "HU"
            found.append(f"Sees {shifted}/{ours.scaling.scale_hu:g}, not the published preset's scale.")
        return found
