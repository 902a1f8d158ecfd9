"""CNCL: one U-Net predicts the content and one the noise, against a conditional PatchGAN.

M. Geng, X. Meng, J. Yu et al., "Content-noise complementary learning for medical image denoising", IEEE TMI
41(2):407–419, 2022. Departures are listed in `CNCL.departures`.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import interpolate, l1_loss, max_pool2d

from ldct_bench import METAL_LIMIT, PLAIN_TRAINING, Batch, Citation, Network, NetworkSettings, Recipe, Scaling, register
from ldct_bench.nn import crop_like, pad_to

from .layers.norms import FoldingSequential


class CNCLSettings(NetworkSettings):
    """`slice_statistics` normalises by each test slice's own statistics, as its authors' test script does."""

    channels: int = Field(default=64, ge=2)
    levels: int = Field(default=5, ge=2)
    l1_weight: PositiveFloat = 100.0
    slice_statistics: bool = False
    identity_start: bool = True
    training: Recipe = Recipe(betas=(0.5, 0.999))

    def check_patch(self, side_px: int) -> None:
        if 0 < side_px < 32:
            raise ValueError("the discriminator needs training.patch_px of at least 32")


class SliceNorm(nn.BatchNorm2d):
    """Batch norm by the statistics of what it is given, at inference too."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, track_running_stats=False)

    def forward(self, input: Tensor) -> Tensor:
        # Channels-last, a CPU adds a slice's pixels up one by one in float32, which can move the result by 30 HU.
        return super().forward(input.contiguous() if input.is_cpu else input)


class UNet(nn.Module):
    def __init__(self, settings: CNCLSettings) -> None:
        super().__init__()

        def pair(*widths: int) -> nn.Sequential:
            layers: list[nn.Module] = []
            for inputs, outputs in pairwise(widths):
                norm = SliceNorm(outputs) if settings.slice_statistics else nn.BatchNorm2d(outputs)
                layers += [nn.Conv2d(inputs, outputs, 3, padding=1), norm, nn.ReLU(inplace=True)]
            return FoldingSequential(*layers)

        widths = [settings.channels * 2**level for level in range(settings.levels - 1)]
        top, bottom = widths[0], widths[-1]
        self.encoder = nn.ModuleList(pair(below, width, width) for below, width in pairwise([1, *widths]))
        self.bridge = pair(bottom, 2 * bottom, bottom)
        self.decoder = nn.ModuleList(pair(2 * width, width, width // 2) for width in widths[:0:-1])
        self.head = nn.Sequential(nn.Conv2d(2 * top, top // 2, 3, padding=1), nn.Conv2d(top // 2, 1, 3, 1, 1))

    def forward(self, z: Tensor) -> Tensor:
        skips = []
        for stage in self.encoder:
            skips.append(stage(z).contiguous(memory_format=torch.channels_last))
            z = max_pool2d(skips[-1], 2)
        z = self.bridge(z)

        def joined(coarse: Tensor) -> Tensor:
            up = interpolate(coarse, scale_factor=2, mode="bilinear", align_corners=True)
            return torch.cat([up, skips.pop()], dim=1)

        for stage in self.decoder:
            z = stage(joined(z))
        output: Tensor = self.head(joined(z))
        return output


def _initialise(module: nn.Module, zero_biases: bool) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
            nn.init.normal_(layer.weight, float(isinstance(layer, nn.BatchNorm2d)), 0.02)
            if zero_biases and layer.bias is not None:
                nn.init.zeros_(layer.bias)


class Generator(nn.Module):
    """ŷ = w₁·c + w₂·(x − n) + b."""

    def __init__(self, settings: CNCLSettings) -> None:
        super().__init__()
        self.multiple_px = 2 ** (settings.levels - 1)
        self.content, self.noise, self.fusion = UNet(settings), UNet(settings), nn.Conv2d(2, 1, 1)
        _initialise(self, zero_biases=True)
        if settings.identity_start:
            nn.init.ones_(self.fusion.weight)
            for net in (self.content, self.noise):
                nn.init.zeros_(net.head.get_parameter("1.weight"))

    def content_and_noise(self, image: Tensor) -> Tensor:
        """Return G = (ŷ, n), as two channels."""
        x = pad_to(image, at_least=2 * self.multiple_px, multiple=self.multiple_px)
        noise = self.noise(x)
        fused = self.fusion(torch.cat([self.content(x), x - noise], dim=1))
        return crop_like(torch.cat([fused, noise], dim=1), image)

    def forward(self, image: Tensor) -> Tensor:
        return self.content_and_noise(image)[:, :1]


def patch_discriminator(channels: int) -> nn.Sequential:
    """Build the discriminator, which scores (content, noise, x) at a sixteenth of their resolution."""
    layers: list[nn.Module] = [nn.Conv2d(3, channels, 4, 2, 1), nn.LeakyReLU(0.2)]
    for width in (channels, 2 * channels, 4 * channels):
        layers += [nn.Conv2d(width, 2 * width, 4, 2, 1), nn.InstanceNorm2d(2 * width), nn.LeakyReLU(0.2)]
    net = nn.Sequential(*layers, nn.ZeroPad2d((1, 0, 1, 0)), nn.Conv2d(8 * channels, 1, 4, 1, 1, bias=False))
    _initialise(net, zero_biases=False)
    return net


def _authors_keys() -> dict[str, str | None]:
    keys: dict[str, str | None] = {"final_conv": "fusion"}
    down = {1: "encoder.0", 2: "encoder.1", 3: "encoder.2", 4: "encoder.3", 5: "bridge"}
    for number, net in (("01", "content"), ("02", "noise")):
        for half in (1, 2):
            for path, levels in (("", down), ("up", {4: "decoder.0", 3: "decoder.1", 2: "decoder.2"})):
                for level, stage in levels.items():
                    keys[f"{path}conv{level}_{half}_{number}"] = f"{net}.{stage}.{3 * half - 3}"
                    keys[f"{path}bn{level}_{half}_{number}"] = f"{net}.{stage}.{3 * half - 2}"
            keys |= {f"upconv1_{half}_{number}": f"{net}.head.{half - 1}", f"upbn1_{half}_{number}": None}
    return keys


@register("cncl")
class CNCL(Network):
    settings: CNCLSettings
    module: Generator
    title = "CNCL"
    citation = Citation(
        "geng2022cncl",
        "M. Geng and X. Meng and J. Yu and others",
        "Content-noise complementary learning for medical image denoising",
        "IEEE Transactions on Medical Imaging 41(2):407–419",
        2022,
    )
    channels_last = replayable = True
    presets = {
        "quick": {"channels": 8, "levels": 3, "scaling": METAL_LIMIT, "training": {"steps": 600}},
        "standard": {"scaling": METAL_LIMIT},
        "published": {
            "slice_statistics": True,
            "identity_start": False,
            "scaling": {"per_slice": True},
            "training": PLAIN_TRAINING | {"epochs": 300, "batch": 2, "patch_px": 0, "learning_rate": 2e-5},
        },
    }
    training_only = ("discriminator",)
    recipe_settings = ("l1_weight",)
    checkpoint_keys = _authors_keys()
    checkpoint_choices = {
        "slice_statistics": "batch norm takes each slice's own, as its authors' test script does, only under their "
        "scale, which is --hu-range=per-slice"
    }

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        levels = 1 + len({key.split(".")[2] for key in tensors if key.startswith("content.encoder.")})
        channels = len(tensors["content.encoder.0.0.weight"])
        return {"channels": channels, "levels": levels, "slice_statistics": scaling.per_slice is True}

    def build(self) -> nn.Module:
        return Generator(self.settings)

    @cached_property
    def discriminator(self) -> nn.Module:
        return self.place(patch_discriminator(self.settings.channels))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.adam(self.module.parameters()), self.adam(self.discriminator.parameters())]

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        """Return the least-squares GAN losses: the generator's, then the discriminator's on the same, detached G."""
        x = batch.low
        generated = self.module.content_and_noise(x)
        true = torch.cat([batch.reference, x - batch.reference], dim=1)

        def distance(content_and_noise: Tensor, label: float) -> Tensor:
            verdict: Tensor = self.discriminator(torch.cat([content_and_noise, x], dim=1))
            return (verdict - label).square().mean()

        yield distance(generated, 1) + self.settings.l1_weight * l1_loss(generated, true)
        yield (distance(true, 1) + distance(generated.detach(), 0)) / 2

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "The 384 batch-norm parameters that its authors declare but never apply are left out.": True,
            "Batch norm uses running statistics at inference, not each slice's own.": not ours.slice_statistics,
            "Starts as the identity: both heads at zero, both fusion weights at one.": ours.identity_start
            and self.starts_fresh,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
