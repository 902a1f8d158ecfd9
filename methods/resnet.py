"""ResNet: residual blocks with grouped convolutions, which predict the noise.

A. D. Missert, S. Leng, L. Yu, C. H. McCollough, "Noise subtraction for low-dose CT images using a deep convolutional
neural network", CT Meeting 2018, 399–402, as ldct-benchmark has it. Departures are listed in `ResNet.departures`.
"""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from ldct_bench import METAL_LIMIT, Citation, Network, NetworkSettings, Scaling, register

from .layers.norms import FoldingSequential
from .layers.peer import RECIPE_DEPARTURE, peer_preset


class ResNetSettings(NetworkSettings):
    channels: PositiveInt = 128
    blocks: PositiveInt = 10
    groups: PositiveInt = 8
    identity_start: bool = True

    @model_validator(mode="after")
    def _groups_divide_channels(self) -> Self:
        if self.channels % self.groups:
            raise ValueError(f"channels ({self.channels}) must be a multiple of groups ({self.groups})")
        return self


class Block(nn.Module):
    def __init__(self, c: int, groups: int) -> None:
        super().__init__()
        plain, grouped = (
            (nn.Conv2d(c, c, 3, padding=1, groups=n), nn.BatchNorm2d(c), nn.ReLU(inplace=True)) for n in (1, groups)
        )
        self.layers = FoldingSequential(*plain, *grouped, nn.Conv2d(c, c, 1))

    def forward(self, z: Tensor) -> Tensor:
        output: Tensor = self.layers(z).add_(z)
        return output


class NoiseSubtraction(nn.Module):
    def __init__(self, settings: ResNetSettings) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, settings.channels, 9, padding=4)
        self.blocks = nn.Sequential(*(Block(settings.channels, settings.groups) for _ in range(settings.blocks)))
        self.last = nn.Conv2d(settings.channels, 1, 3, padding=1)
        for weight in self.last.parameters() if settings.identity_start else ():
            nn.init.zeros_(weight)

    def forward(self, x: Tensor) -> Tensor:
        noise: Tensor = self.last(self.blocks(self.first(x)))
        return x - noise


@register("resnet")
class ResNet(Network):
    settings: ResNetSettings
    title = "ResNet"
    citation = Citation(
        "missert2018resnet",
        "A. D. Missert and S. Leng and L. Yu and C. H. McCollough",
        "Noise subtraction for low-dose CT images using a deep convolutional neural network",
        "Fifth International Conference on Image Formation in X-Ray Computed Tomography, 399–402",
        2018,
    )
    in_all, in_extended = False, True
    channels_last = True
    presets = {
        "quick": {"channels": 16, "blocks": 4, "groups": 2, "scaling": METAL_LIMIT, "training": {"steps": 450}},
        "standard": {"scaling": METAL_LIMIT},
        "published": {"identity_start": False} | peer_preset(1e-4, 64, 64, 20_000),
    }
    checkpoint_keys = {"in_conv": "first", "out_conv": "last"}

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        channels, per_group = tensors["blocks.0.layers.3.weight"].shape[:2]
        blocks = {key.split(".")[1] for key in tensors if key.startswith("blocks.")}
        return {"channels": channels, "blocks": len(blocks), "groups": channels // per_group}

    def build(self) -> nn.Module:
        return NoiseSubtraction(self.settings)

    def reach_px(self) -> int:
        return 5 + 2 * self.settings.blocks

    def departures(self) -> list[str]:
        departures = {
            "The network follows ldct-benchmark's port, and is unchecked against the paper.": True,
            RECIPE_DEPARTURE: not self.settings.identity_start,
            "The last layer starts at zero.": self.settings.identity_start and self.starts_fresh,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
