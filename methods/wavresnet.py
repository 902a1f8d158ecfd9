"""WavResNet: residual learning in the contourlet domain.

E. Kang, J. Min, J. C. Ye, "Wavelet domain residual network (WavResNet) for low-dose X-ray CT
reconstruction", Fully3D 2017, arXiv:1703.01383. With T the contourlet transform, X the low-dose and Y the
normal-dose image, the network N learns X′ = T(X) ↦ Y′ = T(Y) − T(X), and the estimate is

    Ŷ = T†(X′ + N(X′)).

Departures are listed in `WavResNet.departures`.
"""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import conv2d, mse_loss

from ldct_bench import METAL_LIMIT, PLAIN_TRAINING, Batch, Citation, Network, NetworkSettings, Recipe, Scaling, register

from .layers import contourlet
from .layers.norms import FoldingSequential

# s = 19.2·(1 + HU/1000): attenuation per metre.
ATTENUATION = Scaling(offset_hu=-1000, scale_hu=1000 / 19.2)


class WavResNetSettings(NetworkSettings):
    """`residual = "low-pass"` is AAPM-Net, which predicts the 14 directional bands themselves."""

    channels: PositiveInt = 128
    modules: PositiveInt = 6
    residual: Literal["all", "low-pass"] = "all"
    optimizer: Literal["adam", "clipped-sgd"] = "adam"
    clamp_negative: bool = False
    scaling: Scaling = ATTENUATION
    # A flipped band is not a band of the flipped image, so flips teach the wrong directions.
    training: Recipe = Recipe(augment="none")


def _conv_norm_relu(inputs: int, outputs: int) -> nn.Sequential:
    norm = nn.BatchNorm2d(outputs, eps=1e-4, momentum=0.05)
    return FoldingSequential(nn.Conv2d(inputs, outputs, 3, padding=1), norm, nn.ReLU(inplace=True))


class BandNetwork(nn.Module):
    """X′ ↦ X′ + N(X′)."""

    bypass: Tensor

    def __init__(self, settings: WavResNetSettings) -> None:
        super().__init__()
        width = settings.channels

        def three_layers(inputs: int) -> nn.Sequential:
            return nn.Sequential(*(_conv_norm_relu(n, width) for n in (inputs, width, width)))

        self.stem = three_layers(contourlet.BANDS)
        self.blocks = nn.ModuleList(three_layers(width) for _ in range(settings.modules))
        self.fusion = _conv_norm_relu((settings.modules + 1) * width, width)
        self.tail = _conv_norm_relu(width, width)
        self.output = nn.Conv2d(width, contourlet.BANDS, 3, padding=1)
        bypassed = torch.arange(contourlet.BANDS) < (contourlet.BANDS if settings.residual == "all" else 1)
        self.register_buffer("bypass", bypassed.float()[:, None, None], persistent=False)
        # Kernels this small suit steps clipped to 1e-3; Adam's first step would erase the hidden ones.
        for layer in self.modules() if settings.optimizer == "clipped-sgd" else [self.output]:
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.normal_(layer.weight, std=1e-3)
                nn.init.zeros_(layer.bias)

    def forward(self, bands: Tensor) -> Tensor:
        # The fusion convolves the concatenation of F₀, F₁, … as a sum over them, so that only one is held at a time.
        weight, bias = (self.fusion.get_parameter(f"0.{name}") for name in ("weight", "bias"))
        kernels = iter(weight.split(len(weight), dim=1))
        features = self.stem(bands)  # F₀
        fused = conv2d(features, next(kernels), bias, padding=1)
        for block in self.blocks:
            features = (features + block(features)).relu_()  # Fₖ
            fused += conv2d(features, next(kernels), padding=1)
        residual: Tensor = self.output(self.tail(self.fusion[1:](fused)))
        return self.bypass * bands + residual


class ClippedSGD(torch.optim.Optimizer):
    """m ← 0.9·m − ∇ − decay·w, then w ← w + clip(lr·m, ±10⁻³)."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.mul_(0.9).sub_(weight.grad + group["decay"] * weight)
                weight.add_((group["lr"] * momentum).clamp(-1e-3, 1e-3))


@register("wavresnet")
class WavResNet(Network):
    settings: WavResNetSettings
    title = "WavResNet"
    citation = Citation(
        "kang2017wavresnet",
        "E. Kang and J. Min and J. C. Ye",
        "Wavelet domain residual network (WavResNet) for low-dose X-ray CT reconstruction",
        "Fully Three-Dimensional Image Reconstruction in Radiology and Nuclear Medicine, arXiv:1703.01383",
        2017,
    )
    channels_last = True
    presets = {
        "quick": {"channels": 16, "modules": 2, "scaling": METAL_LIMIT, "training": {"steps": 540, "augment": "none"}},
        "standard": {"scaling": METAL_LIMIT},
        "published": {
            "optimizer": "clipped-sgd",
            "clamp_negative": True,
            "training": PLAIN_TRAINING
            | {
                "epochs": 500,
                "batch": 10,
                "patch_px": 55,
                "augment": "flips",
                "learning_rate": 1e-2,
                "schedule": "geometric",
                "final_learning_rate": 1e-5,
                "weight_decay": 1e-4,
            },
        },
    }
    variants = {"aapm-net": {"residual": "low-pass"}}

    def build(self) -> nn.Module:
        return BandNetwork(self.settings)

    def reach_px(self) -> int:
        return 3 * self.settings.modules + 6

    def transform(self, slices: Tensor) -> Tensor:
        return contourlet.analyse(slices)

    def inverse_transform(self, output: Tensor) -> Tensor:
        image = contourlet.synthesise(output)
        return image.clamp(min=0) if self.settings.clamp_negative else image

    def loss(self, batch: Batch) -> Tensor:
        """‖N(X′) − Y′‖², which is ‖X′ + N(X′) − T(Y)‖², with the factor of its authors' code."""
        return mse_loss(self.module(batch.low), batch.reference) / 20

    def optimizers(self) -> list[torch.optim.Optimizer]:
        if self.settings.optimizer == "adam":
            return super().optimizers()
        rate, decay = self.settings.training.learning_rate, self.settings.training.weight_decay
        groups: list[dict[str, Any]] = []
        for layer in self.module.modules():
            if isinstance(layer, nn.Conv2d):
                groups += [{"params": layer.weight, "lr": rate, "decay": decay}]
                groups += [{"params": layer.bias, "lr": 2 * rate}]
            elif isinstance(layer, nn.BatchNorm2d):
                groups += [{"params": layer.weight, "lr": 2 * rate}, {"params": layer.bias, "lr": rate}]
        return [ClippedSGD(groups)]

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "Slices are denoised whole, not as averaged 55×55 tiles, and gradients pass through the "
            "concatenation, where its authors' code loses them.": True,
            "As in its authors' code the update is clipped, not the gradient; patches come from the whole "
            "slice, not from rows 30–407.": ours.optimizer == "clipped-sgd",
            "The learning rate falls to 1e-5, as in the paper; its authors' code stops at 3.2e-4.": (
                ours.training.final_learning_rate == 1e-5
            ),
            "Outputs below −1000 HU are raised to it, as in its authors' code.": ours.clamp_negative,
            "Adam in place of clipped SGD.": ours.optimizer == "adam",
            "The hidden weights start as PyTorch sets them.": ours.optimizer == "adam" and self.starts_fresh,
            "Patches of bands are not flipped.": ours.training.augment == "none",
            "Negative attenuation is kept, not set to zero.": not ours.clamp_negative,
            "AAPM-Net: only the low-pass band is learned as a residual.": ours.residual == "low-pass",
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
