"""QAE: an autoencoder of quadratic neurons.

F. Fan et al., "Quadratic autoencoder (Q-AE) for low-dose CT denoising", IEEE TMI 39(6):2035–2050, 2020.
Departures are listed in `QAE.departures`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import hardtanh, relu

from ldct_bench import PLAIN_TRAINING, Citation, Network, NetworkSettings, Recipe, Scaling, register
from ldct_bench.nn import crop_like, pad_to

EXPLODED_HU = 600.0
"""No noise is so large. A pixel that the network moves by more has met the polynomial's steep side."""


_PORTED_LAYERS = {f"{half}.{n}": f"{half}.{n}" for half in ("encoder", "decoder") for n in range(5)} | {
    "decoder.4": "last"
}


class QAESettings(NetworkSettings):
    """Ten quadratic layers are a polynomial of degree 1024, which explodes on values larger than those it trained on.

    Attributes:
        limit_hu: The network sees HU from air up to this. The rest of a denser pixel is added back, untouched.
        saturation: A neuron is quadratic in inputs up to this size, in network units, and linear beyond. None is the
            authors' neuron, which needs their `scaling.clip`.
    """

    channels: PositiveInt = 15
    limit_hu: PositiveFloat = 1000.0
    saturation: PositiveFloat | None = 1.0
    final_relu: bool = False
    identity_start: bool = True
    training: Recipe = Recipe(learning_rate=4e-4)


class Quadratic(nn.Module):
    """Q(z) = (W_r ∗ z + b_r) ⊙ (W_g ∗ z + b_g) + W_b ∗ z² + c. It starts as a linear convolution."""

    def __init__(
        self,
        kind: type[nn.Conv2d | nn.ConvTranspose2d],
        inputs: int,
        outputs: int,
        saturation: float | None,
        padding: int = 1,
    ) -> None:
        super().__init__()
        self.saturation = saturation
        self.r, self.g, self.b = (kind(inputs, outputs, 3, padding=padding) for _ in range(3))
        for name, weight in self.named_parameters():
            nn.init.constant_(weight, 1.0 if name == "g.bias" else 0.0)
        nn.init.trunc_normal_(self.r.weight, std=0.1, a=-0.2, b=0.2)

    def forward(self, z: Tensor) -> Tensor:
        held = hardtanh(z, -self.saturation, self.saturation) if self.saturation else z
        return torch.addcmul(self.b(held * held), self.r(z), self.g(held))


class QuadraticAutoencoder(nn.Module):
    def __init__(self, settings: QAESettings) -> None:
        super().__init__()
        c, limit, down, up = settings.channels, settings.saturation, nn.Conv2d, nn.ConvTranspose2d
        self.final_relu = settings.final_relu
        self.encoder = nn.ModuleList(Quadratic(down, c if n else 1, c, limit, padding=int(n < 4)) for n in range(5))
        self.decoder = nn.ModuleList(Quadratic(up, c, c, limit, padding=int(n > 0)) for n in range(4))
        self.last = Quadratic(up, c, 1, limit)
        if settings.identity_start:
            nn.init.zeros_(self.last.r.weight)

    def forward(self, image: Tensor) -> Tensor:
        encoded = [pad_to(image, at_least=3)]
        for layer in self.encoder:
            encoded.append(layer(encoded[-1]).relu_())
        z = encoded[5]
        for layer, skip in zip(self.decoder, (encoded[4], None, encoded[2], None), strict=True):
            z = (layer(z) if skip is None else layer(z).add_(skip)).relu_()
        y = crop_like(self.last(z) + encoded[0], image)
        return relu(y) if self.final_relu else y


@register("qae")
class QAE(Network):
    settings: QAESettings
    title = "QAE"
    citation = Citation(
        "fan2020qae",
        "F. Fan and H. Shan and M. K. Kalra and R. Singh and G. Qian and M. Getzin and Y. Teng and J. Hahn and G. Wang",
        "Quadratic autoencoder (Q-AE) for low-dose CT denoising",
        "IEEE Transactions on Medical Imaging 39(6):2035–2050",
        2020,
        "10.1109/TMI.2019.2963248",
    )
    channels_last = replayable = True
    presets = {
        "quick": {"training": {"steps": 330, "learning_rate": 1e-3}},
        "published": {
            "final_relu": True,
            "saturation": None,
            "identity_start": False,
            "scaling": {"offset_hu": -300.0, "scale_hu": 600.0, "clip": True},
            "training": PLAIN_TRAINING | {"steps": 38_400, "batch": 50, "schedule": "halving", "halve_at": (12_800,)},
        },
    }
    variants = {"wide": {"channels": 32}}
    # ldct-benchmark's port. Its authors' own code is TensorFlow.
    checkpoint_keys = {
        f"{theirs}.{letter}_{part}": f"{ours}.{part}.{tensor}"
        for theirs, ours in _PORTED_LAYERS.items()
        for part in "rgb"
        for letter, tensor in (("W", "weight"), ("b", "bias"))
    }
    checkpoint_choices = {
        "final_relu": "by default none, as in the PyTorch port",
        "saturation": f"a pixel that the network would move by over {EXPLODED_HU:g} HU keeps its input, and is counted",
    }
    final_activation_setting = "final_relu"

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        return {"channels": len(tensors["encoder.0.r.weight"]), "final_relu": False, "saturation": None}

    def build(self) -> nn.Module:
        return QuadraticAutoencoder(self.settings)

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        if self.settings.scaling.clip or (self.guard_hu() and not self.module.training):
            return super().predict(low, doses)
        held = self.scale.held(low, self.settings.limit_hu)
        return super().predict(held, doses) + (low - held)

    def guard_hu(self) -> float | None:
        """Guard weights trained with neither saturation nor a clip: their answer stands unless it explodes."""
        return None if self.settings.saturation or self.settings.scaling.clip else EXPLODED_HU

    def reach_px(self) -> int:
        return 10

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "Kernels are 3×3 and W_g starts at zero, as in its authors' code.": self.starts_fresh,
            f"The network sees HU up to {ours.limit_hu:g}, and the rest of a denser pixel is added back.": (
                not (ours.scaling.clip or self.guard_hu())
            ),
            f"A neuron is quadratic in inputs up to {ours.saturation} and linear beyond, since it would explode on the "
            "bone and air that its authors clip away.": bool(ours.saturation),
            "Patches are drawn at random, not from a fixed set of 64,000.": ours.final_relu,
            "No final ReLU, since the data has negative values.": not ours.final_relu,
            "The last layer starts at zero.": ours.identity_start and self.starts_fresh,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
