"""Trainable bilateral filters: three in series, each of which learns two spatial widths and one of intensity.

F. Wagner et al., "Ultralow-parameter denoising: trainable bilateral filter layers in computed tomography", Med. Phys.
49(8):5107–5120, 2022. Departures are listed in `Bilateral.departures`.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any, Self

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ldct_bench import Citation, Network, NetworkSettings, Recipe, Scaling, register
from ldct_bench.nn import is_traced

from .layers.peer import RECIPE_DEPARTURE, peer_preset


class BilateralSettings(NetworkSettings):
    """`sigma_px` and `sigma_range`, which is in network units, are where the widths start.

    Attributes:
        range_rate: The learning rate of the widths of intensity; by default, the recipe's.
        training_reach_px: A training's windows end here, so that no step has to read a width back from the device.
    """

    filters: PositiveInt = 3
    sigma_px: PositiveFloat = 1.0
    sigma_range: PositiveFloat = 0.05
    range_rate: PositiveFloat | None = 1e-3
    training_reach_px: PositiveInt = 4
    training: Recipe = Recipe(learning_rate=1e-2)


def _reach_px(sigma: Tensor) -> Tensor:
    """Return the reach of a window of ⌈5σ⌉ pixels, a width that is raised to an odd number and to at least 5."""
    return (torch.ceil(5 * sigma.detach()) / 2).floor().clamp(min=2)


class Filter(nn.Module):
    """A pixel becomes its neighbours' mean, weighted by exp(−Δrow²/2σ_x² − Δcolumn²/2σ_y² − Δv²/2σ_r²)."""

    def __init__(self, settings: BilateralSettings) -> None:
        super().__init__()
        self.training_reach_px = settings.training_reach_px
        self.sigma_x, self.sigma_y, self.sigma_r = (
            nn.Parameter(torch.tensor(start)) for start in (settings.sigma_px, settings.sigma_px, settings.sigma_range)
        )

    def train(self, mode: bool = True) -> Self:
        """Note the windows' reach on leaving training, since an export cannot read a size from a weight."""
        if not mode:
            self.exported_reach_px = int(_reach_px(torch.maximum(self.sigma_x, self.sigma_y)))
        return super().train(mode)

    def _window(self, sigma: Tensor, side_px: int) -> tuple[int, Tensor]:
        """Return the window's reach, and each pixel's weights along that axis, (taps, side).

        Weights outside the image are zero.
        """
        if is_traced(side_px):
            reach = self.exported_reach_px
        else:
            reach = self.training_reach_px if self.training else int(_reach_px(sigma))
        offsets = torch.arange(-reach, reach + 1, device=sigma.device)[:, None]
        places = torch.arange(side_px, device=sigma.device) + offsets
        counts = (places >= 0) & (places < side_px) & (offsets.abs() <= _reach_px(sigma))
        return reach, torch.exp(-offsets.square() / (2 * sigma.square())) * counts

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = x.shape[-2:]
        (down, by_row), (across, by_column) = self._window(self.sigma_x, rows), self._window(self.sigma_y, columns)
        padded, sharpness = functional.pad(x, (across, across, down, down)), -0.5 / self.sigma_r.square()
        total = weights = torch.zeros_like(x)
        for (i, row_weights), (j, column_weights) in product(enumerate(by_row), enumerate(by_column)):
            difference = padded[..., i : i + rows, j : j + columns] - x
            # Below e⁻⁴⁰ a weight is nothing beside the centre's, and a CPU is slow on denormal numbers.
            weight = (sharpness * difference.square()).clamp(min=-40).exp() * torch.outer(row_weights, column_weights)
            total, weights = torch.addcmul(total, weight, difference), weights + weight
        return x + total / weights


@register("bilateral")
class Bilateral(Network):
    settings: BilateralSettings
    title = "Bilateral"
    citation = Citation(
        "wagner2022bilateral",
        "F. Wagner and M. Thies and M. Gu and others",
        "Ultralow-parameter denoising: trainable bilateral filter layers in computed tomography",
        "Medical Physics 49(8):5107–5120",
        2022,
    )
    in_all, in_extended = False, True
    presets = {
        "quick": {"training": {"steps": 450, "learning_rate": 1e-2}},
        "published": {"sigma_px": 0.5, "sigma_range": 0.01, "range_rate": 3.5553e-3}
        | peer_preset(4.0014e-5, 2, 121, 74_981),
    }
    recipe_settings = ("range_rate",)
    checkpoint_keys = {
        **{f"filters.{n}": str(n) for n in range(32)},
        **{f"filters.{n}.color_sigma": f"{n}.sigma_r" for n in range(32)},
        **{f"filters.{n}.sigma_z": None for n in range(32)},
    }

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        return {"filters": sum(key.endswith(".sigma_r") for key in tensors)}

    def build(self) -> nn.Module:
        return nn.Sequential(*(Filter(self.settings) for _ in range(self.settings.filters)))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        spatial, of_range = (
            [weight for name, weight in self.module.named_parameters() if name.endswith("_r") == wanted]
            for wanted in (False, True)
        )
        optimizer = self.adam(spatial)
        optimizer.add_param_group({"params": of_range, "lr": self.settings.range_rate or optimizer.defaults["lr"]})
        return [optimizer]

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "Slices are filtered alone, so each filter's third spatial width is left out.": True,
            f"In training, a window is at most {2 * ours.training_reach_px + 1} pixels wide.": True,
            RECIPE_DEPARTURE: ours.training.schedule == "constant",
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
