"""CNN-10: three convolutions that predict the image itself.

H. Chen et al., "Low-dose CT via convolutional neural network", Biomed. Opt. Express 8(2):679–694, 2017, as
ldct-benchmark has it. Departures are listed in `CNN10.departures`.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import Field
from torch import Tensor, nn

from ldct_bench import METAL_LIMIT, Citation, Network, NetworkSettings, Scaling, register
from ldct_bench.nn import start_as_identity

from .layers.peer import RECIPE_DEPARTURE, peer_preset


class CNN10Settings(NetworkSettings):
    channels: int = Field(default=64, ge=4)
    identity_start: bool = True


@register("cnn10")
class CNN10(Network):
    settings: CNN10Settings
    title = "CNN-10"
    citation = Citation(
        "chen2017cnn",
        "H. Chen and Y. Zhang and W. Zhang and P. Liao and K. Li and J. Zhou and G. Wang",
        "Low-dose CT via convolutional neural network",
        "Biomedical Optics Express 8(2):679–694",
        2017,
    )
    in_all, in_extended = False, True
    channels_last = True
    presets = {
        "quick": {"scaling": METAL_LIMIT, "training": {"steps": 650, "learning_rate": 1e-3}},
        "standard": {"scaling": METAL_LIMIT},
        "published": {"identity_start": False} | peer_preset(1.5837e-4, 68, 92, 86_188),
    }
    checkpoint_keys = {f"layers.{n}": str(n) for n in (0, 2, 4)}

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        return {"channels": len(tensors["0.weight"])}

    def build(self) -> nn.Module:
        widths = (1, self.settings.channels, self.settings.channels // 2, 1)
        layers = [nn.Conv2d(widths[n], widths[n + 1], side, padding=side // 2) for n, side in enumerate((9, 3, 5))]
        if self.settings.identity_start:
            start_as_identity(layers)
        return nn.Sequential(layers[0], nn.ReLU(inplace=True), layers[1], nn.ReLU(inplace=True), layers[2])

    def reach_px(self) -> int:
        return 7

    def departures(self) -> list[str]:
        departures = {
            "Its layers are padded, and trained by Adam, as in ldct-benchmark.": True,
            RECIPE_DEPARTURE: not self.settings.identity_start,
            "Starts as the identity: two channels carry the image through.": (
                self.settings.identity_start and self.starts_fresh
            ),
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
