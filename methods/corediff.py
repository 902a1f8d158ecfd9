"""CoreDiff: a diffusion that runs from the low dose to the normal dose in ten steps, and draws no noise.

Q. Gao, Z. Li, J. Zhang, Y. Zhang, H. Shan, "CoreDiff: contextual error-modulated generalized diffusion model for
low-dose CT denoising and generalization", IEEE TMI 43(2):745–759, 2024. With x the low dose and y the normal dose, the
state at step t is z_t = α_t·y + (1 − α_t)·x. Departures are listed in `CoreDiff.departures`.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ldct_bench import (
    METAL_LIMIT,
    PLAIN_TRAINING,
    UNIT_SCALING,
    Batch,
    Citation,
    Context,
    Network,
    NetworkSettings,
    Recipe,
    Scaling,
    Settings,
    register,
)
from ldct_bench.nn import crop_like, pad_to

TIME_WIDTH = 32


class CoreDiffSettings(NetworkSettings):
    """`depths` are the convolutions of the stages A to E. `three_slices` shows it the neighbours too."""

    channels: int = Field(default=64, ge=2, multiple_of=2)
    depths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (2, 3, 6, 3, 2)
    time_hidden: PositiveInt = 128
    diffusion_steps: int = Field(default=10, ge=2, le=1000)
    three_slices: bool = False
    identity_start: bool = True
    training: Recipe = Recipe(average_decay=0.995, average_every=10, average_from=2000)


def _convolutions(inputs: int, width: int, depth: int) -> nn.Sequential:
    widths = pairwise((inputs, *[width] * depth))
    return nn.Sequential(
        *(layer for a, b in widths for layer in (nn.Conv2d(a, b, 3, padding=1), nn.ReLU(inplace=True)))
    )


class Stage(nn.Module):
    """Injects the time code e into its features f, as f + e or modulated as f + γ·e + β, and convolves them."""

    def __init__(self, inputs: int, width: int, depth: int, modulator_width: int, *, upsamples: bool) -> None:
        super().__init__()
        self.up = nn.ConvTranspose2d(2 * inputs, inputs, 2, 2) if upsamples else nn.AvgPool2d(2)
        self.time = nn.Sequential(nn.GELU(), nn.Linear(TIME_WIDTH, inputs))
        self.modulator = nn.Sequential()
        for a, b in pairwise((2, modulator_width, 2 * modulator_width, 4 * modulator_width)):
            self.modulator.extend([nn.Conv2d(a, b, 3, padding=1), nn.ReLU(inplace=True), nn.AvgPool2d(2)])
        self.modulator.append(nn.Conv2d(4 * modulator_width, 2 * inputs, 1))
        self.body = _convolutions(inputs, width, depth)

    def forward(self, f: Tensor, skip: Tensor | None, code: Tensor, guide: Tensor | None) -> Tensor:
        f, e = self.up(f) if skip is None else self.up(f) + skip, self.time(code)[..., None, None]
        if guide is not None:
            gamma, beta = self.modulator(guide).mean(dim=(2, 3), keepdim=True).chunk(2, dim=1)
            e = gamma * e + beta
        output: Tensor = self.body(f + e)
        return output


class Restorer(nn.Module):
    """R(z, t). `guide` is the latest estimate and x, for a modulated call."""

    alphas: Tensor

    def __init__(self, settings: CoreDiffSettings) -> None:
        super().__init__()
        c, (first, *depths), hidden = settings.channels, settings.depths, settings.time_hidden
        self.time = nn.Sequential(nn.Linear(TIME_WIDTH, hidden), nn.GELU(), nn.Linear(hidden, TIME_WIDTH))
        self.first = _convolutions(3 if settings.three_slices else 1, c, first)
        widths = ((c, 2 * c), (2 * c, 4 * c), (2 * c, 2 * c), (c, c))
        self.stages = nn.ModuleList(Stage(*widths[n], depths[n], c // 2, upsamples=n >= 2) for n in range(4))
        self.head = nn.Conv2d(c, 1, 1)
        self.register_buffer(
            "alphas", torch.linspace(1, 0, settings.diffusion_steps).clamp(max=0.999), persistent=False
        )
        for weight in self.head.parameters() if settings.identity_start else ():
            nn.init.zeros_(weight)

    def forward(self, slices: Tensor, t: int, guide: Tensor | None = None) -> Tensor:
        count = TIME_WIDTH // 2
        angles = t * torch.exp(torch.arange(count, device=slices.device) * (-math.log(10_000) / (count - 1)))
        code = self.time(torch.cat([angles.sin(), angles.cos()])[None])
        a = self.first(slices).contiguous(memory_format=torch.channels_last)
        b = self.stages[0](a, None, code, guide)
        d = self.stages[2](self.stages[1](b, None, code, guide), b, code, guide)
        change: Tensor = self.head(self.stages[3](d, a, code, guide))
        return _middle(slices) + change


def _middle(slices: Tensor) -> Tensor:
    return slices[:, slices.shape[1] // 2, None]


def _between(z: Tensor, low: Tensor) -> Tensor:
    """Return the input stack with the state in the middle slice's place."""
    return z if low.shape[1] == 1 else torch.cat([low[:, :1], z, low[:, 2:]], dim=1)


def _authors_keys() -> dict[str, str | None]:
    keys = {"time_mlp.1": "time.0", "time_mlp.3": "time.2", "outc.conv": "head"}
    keys |= {"up1.up": "stages.2.up", "up2.up": "stages.3.up"}
    bodies = {"inc": "first"} | {f"conv{n + 1}": f"stages.{n}.body" for n in range(4)}
    keys |= {f"{theirs}.{n}.conv.0": f"{ours}.{2 * n}" for theirs, ours in bodies.items() for n in range(6)}
    for n in range(4):
        keys |= {f"mlp{n + 1}": f"stages.{n}.time", f"adjust{n + 1}.model": f"stages.{n}.modulator"}
    schedule = {"alphas_cumprod": "alphas", "one_minus_alphas_cumprod": None}
    return {f"{start}unet.{theirs}": ours for theirs, ours in keys.items() for start in ("", "denoise_fn.")} | schedule


@register("corediff")
class CoreDiff(Network):
    settings: CoreDiffSettings
    module: Restorer
    title = "CoreDiff"
    citation = Citation(
        "gao2024corediff",
        "Q. Gao and Z. Li and J. Zhang and Y. Zhang and H. Shan",
        "CoreDiff: contextual error-modulated generalized diffusion model for low-dose CT denoising and generalization",
        "IEEE Transactions on Medical Imaging 43(2):745–759",
        2024,
    )
    in_all, in_extended = False, True
    channels_last = True
    presets = {
        "quick": {
            "channels": 8,
            "depths": (2, 2, 3, 2, 2),
            "time_hidden": 32,
            "scaling": METAL_LIMIT,
            "training": {"steps": 540, "average_decay": 0.0},
        },
        "standard": {"scaling": METAL_LIMIT},
        "published": {
            "identity_start": False,
            "scaling": UNIT_SCALING | {"clip": True},
            "training": PLAIN_TRAINING | {"steps": 150_000, "batch": 8, "micro_batch": 2, "patch_px": 0},
        },
    }
    variants = {"three-slices": {"three_slices": True}}
    checkpoint_keys = _authors_keys()
    checkpoint_choices = {"diffusion_steps": "the length of the stored schedule, or else its authors' ten"}

    def __init__(self, settings: Settings | None = None, context: Context | None = None) -> None:
        super().__init__(settings, context)
        self.neighbours = int(self.settings.three_slices)

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        channels, slices = tensors["first.0.weight"].shape[:2]
        steps = {"diffusion_steps": tensors["alphas"].numel()} if "alphas" in tensors else {}
        return {"channels": channels, "three_slices": slices == 3} | steps

    def build(self) -> nn.Module:
        return Restorer(self.settings)

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        """Run all sampling steps. Each moves the state towards the latest estimate p."""
        padded, alphas = pad_to(low, at_least=8, multiple=4), self.module.alphas
        x = z = _middle(padded)
        p: Tensor = self.module(padded, len(alphas) - 1)
        for t in range(len(alphas) - 1, 0, -1):
            z = torch.lerp(p, z, (1 - alphas[t - 1]) / (1 - alphas[t]))
            p = self.module(_between(z, padded), t - 1, torch.cat([p, x], dim=1))
        return crop_like(p.clamp(*self.settings.scaling.window) if self.settings.scaling.clip else p, low)

    def loss(self, batch: Batch) -> Tensor:
        """Return ½·MSE of a plain call at one random step, plus ½·MSE of the modulated call that follows it."""
        low, y = (pad_to(images, at_least=8, multiple=4) for images in (batch.low, batch.reference))
        x, alphas = _middle(low), self.module.alphas
        t = int(np.random.default_rng([self.context.seed, batch.step]).integers(len(alphas)))
        q = p = self.module(_between(torch.lerp(x, y, alphas[t]), low), t)
        if t:
            q = self.module(_between(torch.lerp(x, p, alphas[t - 1]), low), t - 1, torch.cat([p, x], dim=1))
        return (functional.mse_loss(p, y) + functional.mse_loss(q, y)) / 2

    def labels(self) -> list[str]:
        return ["sees three slices"] if self.settings.three_slices and self.sees_neighbours else []

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "It sees one slice, as the other methods do. Its authors also show it both neighbours.": (
                not ours.three_slices
            ),
            "A scan's first and last slice get a mirrored neighbour; its authors skip them.": ours.three_slices,
            "Trained on patches, so the modulators average over less than they do in the test.": (
                ours.training.patch_px > 0
            ),
            "No moving average of the weights.": not ours.training.average_decay
            or self.context.facts.get("kept_step", math.inf) <= ours.training.average_from,
            "The result is not clamped.": not ours.scaling.clip,
            "The last layer starts at zero.": ours.identity_start and self.starts_fresh,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
