"""WGAN-VGG: eight convolutions, trained against a Wasserstein critic and a perceptual loss.

Q. Yang et al., "Low-dose CT image denoising using a generative adversarial network with Wasserstein distance and
perceptual loss", IEEE TMI 37(6):1348–1357, 2018. Departures are listed in `WGANVGG.departures`.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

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
from ldct_bench.nn import gradient_penalty, start_as_identity

from .layers.perceptual import VGGLoss, vgg_weights


class WGANSettings(NetworkSettings):
    """`content = "mse"` is its authors' WGAN-MSE: half the sum of a patch's squared errors."""

    channels: int = Field(default=32, ge=2)
    final_relu: bool = False
    identity_start: bool = True
    content: Literal["vgg", "mse"] = "vgg"
    content_weight: NonNegativeFloat = 0.1
    penalty_weight: NonNegativeFloat = 10.0
    critic_channels: PositiveInt = 64
    critic_steps: PositiveInt = 4
    training: Recipe = Recipe(learning_rate=1e-4, betas=(0.5, 0.9), gradient_norm=0.0)

    def check_patch(self, side_px: int) -> None:
        if side_px < 16:
            raise ValueError("the critic takes patches of one size: training.patch_px must be at least 16")


def critic(channels: int, side_px: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, width in pairwise((1, channels, 2 * channels, 4 * channels)):
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.LeakyReLU(0.2)]
        layers += [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(width, width, 3, stride=2), nn.LeakyReLU(0.2)]
    dense = nn.Linear(4 * channels * (side_px // 8) ** 2, 16 * channels)
    return nn.Sequential(*layers, nn.Flatten(), dense, nn.LeakyReLU(0.2), nn.Linear(16 * channels, 1))


@register("wgan-vgg")
class WGANVGG(Network):
    settings: WGANSettings
    title = "WGAN-VGG"
    citation = Citation(
        "yang2018wgan",
        "Q. Yang and P. Yan and Y. Zhang and others",
        "Low-dose CT image denoising using a generative adversarial network with Wasserstein distance and "
        "perceptual loss",
        "IEEE Transactions on Medical Imaging 37(6):1348–1357",
        2018,
        "10.1109/TMI.2018.2827462",
    )
    in_all, in_extended = False, True
    channels_last = True
    presets = {
        "quick": {
            "channels": 24,
            "content": "mse",
            "critic_channels": 8,
            "critic_steps": 1,
            "scaling": METAL_LIMIT,
            "training": {"steps": 280, "learning_rate": 1e-3},
        },
        "standard": {"scaling": METAL_LIMIT},
        "published": {
            "final_relu": True,
            "identity_start": False,
            "scaling": UNIT_SCALING,
            "training": PLAIN_TRAINING | {"steps": 78_200, "batch": 128, "micro_batch": 64, "learning_rate": 1e-5},
        },
    }
    variants = {"mse": {"content": "mse"}}
    training_only = ("critic", "perceptual")
    recipe_settings = ("content", "content_weight", "penalty_weight", "critic_channels", "critic_steps")
    # SSinyu's port, which ldct-benchmark follows. Its authors' own code is TensorFlow.
    checkpoint_keys = {
        **{f"{start}net.{n}": str(n) for n in range(0, 16, 2) for start in ("", "generator.")},
        "discriminator": None,
        "feature_extractor": None,
    }
    checkpoint_choices = {"final_relu": "by default only if it sees −1000 HU or less as 0, since it would erase air"}
    final_activation_setting = "final_relu"

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        final_relu = scaling.offset_hu <= -1000 and not scaling.per_slice
        return {"channels": len(tensors["0.weight"]), "final_relu": final_relu}

    def build(self) -> nn.Module:
        layers = [nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise((1, *[self.settings.channels] * 7, 1))]
        if self.settings.identity_start:
            start_as_identity(layers)
        chain = nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU(inplace=True))))
        return chain if self.settings.final_relu else chain[:-1]

    def reach_px(self) -> int:
        return 8

    def check(self) -> None:
        if self.settings.content == "vgg":
            vgg_weights()

    @cached_property
    def critic(self) -> nn.Module:
        return self.place(critic(self.settings.critic_channels, self.settings.training.patch_px))

    @cached_property
    def perceptual(self) -> nn.Module:
        return self.place(VGGLoss())

    def optimizers(self) -> list[torch.optim.Optimizer]:
        if self.settings.content == "vgg":
            self.perceptual.eval()  # it is there before the first step, as a checkpoint needs
        return [self.adam(self.module.parameters()), self.adam(self.critic.parameters())]

    def updates(self) -> Sequence[int]:
        return [*[1] * self.settings.critic_steps, 0]

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        ours, y, estimate = self.settings, batch.reference, self.module(batch.low)
        for _ in range(ours.critic_steps):
            distance = self.critic(y).mean() - self.critic(estimate.detach()).mean()
            yield ours.penalty_weight * gradient_penalty(self.critic, y, estimate) - distance
        content = (
            self.perceptual(estimate, y) if ours.content == "vgg" else (estimate - y).square().sum() / (2 * len(y))
        )
        yield ours.content_weight * content - self.critic(estimate).mean()

    def labels(self) -> list[str]:
        return ["MSE for VGG"] if self.settings.content == "mse" else []

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "The generator has biases and padding, as the PyTorch ports do.": True,
            "It starts as PyTorch sets it, not by Glorot's rule.": self.starts_fresh,
            "Patches that are mostly air are kept.": not ours.training.inside_body,
            "The gradient penalty's norm is over a whole patch, where its authors' code takes it per column.": True,
            "All steps of the critic see the generator's batch, where its authors draw one for each.": (
                ours.critic_steps > 1
            ),
            "The perceptual loss is on VGG16 in place of VGG19, as a mean absolute difference before the ReLU, as in "
            "the ports. Its weight does not carry over from its authors' sum of squares.": ours.content == "vgg",
            "Trained as its authors' WGAN-MSE, without the perceptual loss.": ours.content == "mse",
            "No final ReLU, since the data has negative values.": not ours.final_relu,
            "Two channels start by carrying the image through.": ours.identity_start and self.starts_fresh,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
