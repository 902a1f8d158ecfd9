"""EDCNN: learned Sobel edges that feed every block, trained with MSE and a perceptual loss.

T. Liang, Y. Jin, Y. Li, T. Wang, "EDCNN: Edge enhancement-based densely connected network with compound loss
for low-dose CT denoising", IEEE ICSP 2020, 193–198. Departures are listed in `EDCNN.departures`.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, mse_loss

from ldct_bench import (
    METAL_LIMIT,
    PLAIN_TRAINING,
    UNIT_SCALING,
    Batch,
    Citation,
    Network,
    NetworkSettings,
    Recipe,
    Scaling,
    register,
)

from .layers.edges import SOBEL, TemplateConv
from .layers.joins import joined
from .layers.perceptual import PerceptualLoss, resnet_weights


class EDCNNSettings(NetworkSettings):
    channels: PositiveInt = 32
    blocks: int = Field(default=8, ge=2)
    perceptual_weight: NonNegativeFloat = 0.01
    final_activation: bool = False
    identity_start: bool = True
    training: Recipe = Recipe(learning_rate=1e-3)


class EdgeDenseNet(nn.Module):
    """Each block sees the edge stack E and its predecessor's output, and no earlier one."""

    def __init__(self, settings: EDCNNSettings) -> None:
        super().__init__()
        width, last = settings.channels, settings.blocks - 1
        self.final_activation = settings.final_activation
        self.edges = TemplateConv(SOBEL, width)
        self.blocks = nn.ModuleList()
        for n in range(settings.blocks):
            mix = nn.Conv2d(1 + width + (width if n else 0), width, 1)
            spatial = nn.Conv2d(width, 1 if n == last else width, 3, padding=1)
            self.blocks.append(nn.Sequential(mix, nn.LeakyReLU(inplace=True), spatial))
        if settings.identity_start:
            for weight in spatial.parameters():
                nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        edges = joined(x, self.edges(x))
        z = self.blocks[0](edges)
        for block in self.blocks[1:]:
            z = block(joined(edges, leaky_relu(z, inplace=True)))
        return leaky_relu(x + z) if self.final_activation else x + z


@register("edcnn")
class EDCNN(Network):
    settings: EDCNNSettings
    title = "EDCNN"
    citation = Citation(
        "liang2020edcnn",
        "T. Liang and Y. Jin and Y. Li and T. Wang",
        "EDCNN: Edge enhancement-based densely connected network with compound loss for low-dose CT denoising",
        "IEEE International Conference on Signal Processing, 193–198",
        2020,
        "10.1109/ICSP48669.2020.9320928",
    )
    channels_last = replayable = True
    presets = {
        "quick": {"channels": 16, "perceptual_weight": 0.0, "scaling": METAL_LIMIT, "training": {"steps": 650}},
        "standard": {"scaling": METAL_LIMIT},
        "published": {
            "final_activation": True,
            "identity_start": False,
            "scaling": UNIT_SCALING,
            "training": PLAIN_TRAINING | {"epochs": 200, "batch": 128, "patches_per_slice": 4, "weight_decay": 0.01},
        },
    }
    variants = {"mse": {"perceptual_weight": 0.0}}
    training_only = ("perceptual",)
    recipe_settings = ("perceptual_weight",)
    checkpoint_keys = {
        "conv_sobel": "edges",
        "conv_sobel.sobel_factor": "edges.gain",
        "conv_sobel.sobel_weight": "edges.templates",
        **{f"conv_p{n + 1}": f"blocks.{n}.0" for n in range(32)},
        **{f"conv_f{n + 1}": f"blocks.{n}.2" for n in range(32)},
    }
    checkpoint_choices = {"final_activation": "by default its authors' LeakyReLU"}
    final_activation_setting = "final_activation"

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        blocks = {key.split(".")[1] for key in tensors if key.startswith("blocks.")}
        return {"channels": len(tensors["edges.gain"]), "blocks": len(blocks), "final_activation": True}

    def build(self) -> nn.Module:
        return EdgeDenseNet(self.settings)

    def reach_px(self) -> int:
        return 1 + self.settings.blocks

    def check(self) -> None:
        if self.settings.perceptual_weight:
            resnet_weights()

    @cached_property
    def perceptual(self) -> nn.Module:
        """The perceptual loss. Outside `module`, it stays in evaluation mode and is neither stored nor counted."""
        return self.place(PerceptualLoss())

    def loss(self, batch: Batch) -> Tensor:
        estimate = self.module(batch.low)
        loss = mse_loss(estimate, batch.reference)
        if self.settings.perceptual_weight:
            loss = loss + self.settings.perceptual_weight * self.perceptual(estimate, batch.reference)
        return loss

    def labels(self) -> list[str]:
        return [] if self.settings.perceptual_weight else ["MSE only"]

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "Trained with MSE alone, without the perceptual loss.": not ours.perceptual_weight,
            "No final LeakyReLU, since the data has negative values.": not ours.final_activation,
            "The last layer starts at zero.": ours.identity_start and self.starts_fresh,
            "Its authors give no intensity scale, and their training values are unchecked against the paper.": (
                ours.final_activation
            ),
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
