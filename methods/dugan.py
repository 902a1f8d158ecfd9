"""DU-GAN: an encoder-decoder against two U-Net discriminators, one for images and one for their edges.

Z. Huang, J. Zhang, Y. Zhang, H. Shan, "DU-GAN: generative adversarial networks with dual-domain U-Net-based
discriminators for low-dose CT denoising", IEEE Trans. Instrum. Meas. 71:1–12, 2022. Departures are listed in
`DUGAN.departures`.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from ldct_bench import METAL_LIMIT, PLAIN_TRAINING, Batch, Citation, Network, NetworkSettings, Recipe, Scaling, register

from .redcnn import REDCNN, EncoderDecoder, REDCNNSettings


class DUGANSettings(NetworkSettings):
    """`generator = "redcnn"` is ldct-benchmark's. The loss weights are its authors' defaults.

    Attributes:
        layers: Of the encoder, and as many of the decoder.
        discriminator_widths: Of the U-Net's levels.
        cutmix_share: Of the steps, once `cutmix_ramp_steps` have passed.
    """

    generator: Literal["own", "redcnn"] = "own"
    channels: PositiveInt = 32
    layers: int = Field(default=11, ge=2)
    redcnn_channels: PositiveInt = 96
    final_relu: bool = False
    identity_start: bool = True
    discriminator_widths: tuple[PositiveInt, ...] = Field(default=(64, 128, 256, 512, 512, 512), min_length=1)
    discriminator_rate: PositiveFloat = 1e-4
    image_weight: NonNegativeFloat = 0.1
    edge_weight: NonNegativeFloat = 0.1
    mse_weight: NonNegativeFloat = 1.0
    sobel_weight: NonNegativeFloat = 20.0
    consistency_weight: NonNegativeFloat = 1.0
    cutmix_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    cutmix_ramp_steps: PositiveInt = 1000
    training: Recipe = Recipe(learning_rate=1e-4)

    def check_patch(self, side_px: int) -> None:
        if side_px % (multiple := 2 ** len(self.discriminator_widths)):
            raise ValueError(f"the discriminators need a training.patch_px that is a multiple of {multiple}")


def _initialise(module: nn.Module) -> None:
    for name, weight in module.named_parameters():
        nn.init.normal_(weight, std=0.0 if name.endswith("bias") else 0.01)


class Generator(nn.Module):
    """Each decoding layer undoes the encoding one of its number, and adds that layer's input."""

    def __init__(self, settings: DUGANSettings) -> None:
        super().__init__()
        self.final_relu, widths = settings.final_relu, list(pairwise((1, *[settings.channels] * settings.layers)))
        self.encoder = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in widths)
        self.decoder = nn.ModuleList(nn.ConvTranspose2d(b, a, 3, padding=1) for a, b in widths)
        if settings.identity_start:
            for weight in self.decoder[0].parameters():
                nn.init.zeros_(weight)
        else:
            _initialise(self)

    def forward(self, z: Tensor) -> Tensor:
        skips = []
        for layer in self.encoder:
            skips.append(z)
            z = layer(z).relu_()
        for layer in reversed(self.decoder):
            z = layer(z).add_(skips.pop())
            z = z.relu_() if skips or self.final_relu else z
        return z


def _pair(inputs: int, outputs: int) -> nn.Sequential:
    first, second = (nn.Conv2d(n, outputs, 3, padding=1) for n in (inputs, outputs))
    return nn.Sequential(first, nn.LeakyReLU(0.2, inplace=True), second, nn.LeakyReLU(0.2, inplace=True))


class Down(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.pair, self.halve = _pair(inputs, outputs), nn.Conv2d(outputs, outputs, 4, 2, 1)
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, z: Tensor, skips: list[Tensor]) -> Tensor:
        skips.append(self.pair(z))
        return torch.add(self.halve(skips[-1]), self.shortcut(z[..., ::2, ::2]))


class Up(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.pair, self.shortcut = _pair(2 * inputs, outputs), nn.Conv2d(inputs, outputs, 1)

    def forward(self, z: Tensor, skip: Tensor) -> Tensor:
        u = functional.interpolate(z, scale_factor=2, mode="bilinear")
        return torch.add(self.pair(torch.cat([u, skip], dim=1)), self.shortcut(u))


class Discriminator(nn.Module):
    """A U-Net that scores the whole patch from its bottom, and each pixel from its end."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        steps, bottom = list(pairwise((1, *widths))), widths[-1]
        self.downs = nn.ModuleList(Down(a, b) for a, b in steps)
        self.level, self.shortcut, self.bottom = (
            _pair(bottom, bottom),
            nn.Conv2d(bottom, bottom, 1),
            _pair(bottom, bottom),
        )
        self.ups = nn.ModuleList(Up(b, a) for a, b in reversed(steps))
        self.whole, self.pixels = nn.Linear(bottom, 1), nn.Conv2d(1, 1, 1)
        _initialise(self)
        for layer in list(self.modules()):
            if isinstance(layer, nn.Conv2d) and layer.in_channels > 4 and layer.out_channels > 1:
                spectral_norm(layer)

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        skips: list[Tensor] = []
        for down in self.downs:
            z = down(z, skips)
        z = self.level(z) + self.shortcut(z)
        z = self.bottom(z) + z
        whole = self.whole(functional.leaky_relu(z, 0.2).mean(dim=(2, 3)))
        for up in self.ups:
            z = up(z, skips.pop())
        return whole, self.pixels(z)


def edge_map(image: Tensor) -> Tensor:
    """Return S = √(g_x² + g_y² + 10⁻⁴), with g a quarter of Sobel's responses and zeros outside."""
    v = functional.pad(image, (1, 1, 1, 1))
    down, across = v[..., 2:, :] - v[..., :-2, :], v[..., 2:] - v[..., :-2]
    g_y = (down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]) / 4
    g_x = (across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]) / 4
    return torch.sqrt(g_x.square() + g_y.square() + 1e-4)


def _distance(scores: Sequence[Tensor], label: float) -> Tensor:
    """Return A(v, t): the mean squared distance of both scores from the label, summed."""
    return (scores[0] - label).square().mean() + (scores[1] - label).square().mean()


def _cutmix_mask(like: Tensor, rng: np.random.Generator) -> Tensor:
    """Return a mask that is zero within one random box, and one outside."""
    sides, mask = np.array(like.shape[-2:]), torch.ones_like(like)
    centre, half = rng.random(2) * sides, np.sqrt(rng.random()) * sides / 2
    (top, left), (bottom, right) = np.clip(np.round([centre - half, centre + half]), 0, sides).astype(int).tolist()
    mask[..., top:bottom, left:right].zero_()
    return mask


@register("dugan")
class DUGAN(Network):
    settings: DUGANSettings
    title = "DU-GAN"
    citation = Citation(
        "huang2022dugan",
        "Z. Huang and J. Zhang and Y. Zhang and H. Shan",
        "DU-GAN: generative adversarial networks with dual-domain U-Net-based discriminators for low-dose CT denoising",
        "IEEE Transactions on Instrumentation and Measurement 71:1–12",
        2022,
    )
    in_all, in_extended = False, True
    channels_last = True
    presets = {
        "quick": {
            "channels": 16,
            "layers": 5,
            "redcnn_channels": 16,
            "discriminator_widths": (8, 16),
            "discriminator_rate": 1e-3,
            "cutmix_ramp_steps": 20,
            "scaling": METAL_LIMIT,
            "training": {"steps": 280, "batch": 4, "patch_px": 32, "learning_rate": 3e-3},
        },
        "standard": {"scaling": METAL_LIMIT},
        "published": {
            "final_relu": True,
            "identity_start": False,
            "discriminator_rate": 7.123e-5,
            "image_weight": 0.1418,
            "edge_weight": 0.1196,
            "mse_weight": 5.034,
            "sobel_weight": 35.31,
            "consistency_weight": 5.087,
            "cutmix_share": 0.7616,
            "scaling": {"offset_hu": -300.0, "scale_hu": 600.0, "clip": True},
            "training": PLAIN_TRAINING | {"steps": 100_000, "batch": 64, "micro_batch": 16, "learning_rate": 1.808e-4},
        },
    }
    variants = {"redcnn": {"generator": "redcnn"}}
    training_only = ("discriminators",)
    recipe_settings = (
        *("discriminator_widths", "discriminator_rate", "cutmix_share", "cutmix_ramp_steps"),
        *("image_weight", "edge_weight", "mse_weight", "sobel_weight", "consistency_weight"),
    )
    checkpoint_keys = REDCNN.checkpoint_keys  # its authors' own are ours
    checkpoint_choices = {"final_relu": "by default only if it is clipped at 0, or sees −1000 HU or less as 0"}
    final_activation_setting = "final_relu"

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        ending = {"final_relu": scaling.window[0] == 0 or (scaling.offset_hu <= -1000 and not scaling.per_slice)}
        if "first.weight" in tensors:
            return ending | {"generator": "redcnn", "redcnn_channels": len(tensors["first.weight"])}
        layers = {key.split(".")[1] for key in tensors if key.startswith("encoder.")}
        return ending | {"channels": len(tensors["encoder.0.weight"]), "layers": len(layers)}

    def build(self) -> nn.Module:
        ours = self.settings
        if ours.generator == "own":
            return Generator(ours)
        alike = ours.model_dump(include={"final_relu", "identity_start"})
        return EncoderDecoder(REDCNNSettings(channels=ours.redcnn_channels, **alike))

    def reach_px(self) -> int:
        return 2 * self.settings.layers if self.settings.generator == "own" else 20

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        estimate: Tensor = self.module(low)
        return estimate.clamp(*self.settings.scaling.window) if self.settings.scaling.clip else estimate

    @cached_property
    def discriminators(self) -> nn.Module:
        """The discriminators of images and of edges. They start alike."""
        first = Discriminator(self.settings.discriminator_widths)
        return self.place(nn.ModuleList([first, deepcopy(first)]))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        discriminator_optimizers = [self.adam(network.parameters()) for network in self.discriminators.children()]
        for optimizer in discriminator_optimizers:
            optimizer.param_groups[0]["lr"] = self.settings.discriminator_rate
        return [self.adam(self.module.parameters()), *discriminator_optimizers]

    def updates(self) -> Sequence[int]:
        return 1, 2, 0

    def _discriminator_loss(self, number: int, x: Tensor, y: Tensor, estimate: Tensor, step: int) -> Tensor:
        ours, discriminator = self.settings, list(self.discriminators.children())[number]
        of_y, of_estimate = discriminator(y), discriminator(estimate)
        loss = _distance(of_y, 1) + _distance(of_estimate, 0) + _distance(discriminator(x), 0)
        rng = np.random.default_rng([self.context.seed, step, number])  # one box for all parts of a batch
        if rng.random() >= ours.cutmix_share * min(1, step / ours.cutmix_ramp_steps):
            return loss
        mask = _cutmix_mask(y, rng)
        whole, pixels = discriminator(torch.lerp(estimate, y, mask))
        consistency = functional.mse_loss(pixels, torch.lerp(of_estimate[1], of_y[1], mask))
        mixed: Tensor = (
            whole.square().mean() + functional.mse_loss(pixels, mask) + ours.consistency_weight * consistency
        )
        return loss + mixed

    def losses(self, batch: Batch) -> Iterator[Tensor]:
        ours, x, y, estimate = self.settings, batch.low, batch.reference, self.module(batch.low)
        edges, true_edges = edge_map(estimate), edge_map(y)
        yield self._discriminator_loss(0, x, y, estimate.detach(), batch.step)
        yield self._discriminator_loss(1, edge_map(x), true_edges, edges.detach(), batch.step)
        of_images, of_edges = self.discriminators.children()
        yield (
            ours.image_weight * _distance(of_images(estimate), 1)
            + ours.edge_weight * _distance(of_edges(edges), 1)
            + ours.mse_weight * functional.mse_loss(estimate, y)
            + ours.sobel_weight * functional.l1_loss(edges, true_edges)
        )

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "The trained weights are scored; its authors score a moving average too.": not ours.training.average_decay,
            "Patches that are mostly air are kept.": not ours.training.inside_body,
            "The loss weights are its authors' for 600 HU a unit.": ours.scaling.scale_hu != 600
            and ours.sobel_weight in (20, 35.31),
            "The generator is RED-CNN, as in ldct-benchmark.": ours.generator == "redcnn",
            "No final ReLU, since the data has negative values.": not ours.final_relu,
            "The last layer starts at zero, and the others as PyTorch sets them.": (
                ours.identity_start and self.starts_fresh
            ),
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
