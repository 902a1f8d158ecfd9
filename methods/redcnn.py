"""RED-CNN: a residual encoder-decoder of unpadded 5×5 layers.

H. Chen et al., "Low-dose CT with a residual encoder-decoder convolutional neural network", IEEE TMI
36(12):2524–2535, 2017. Departures are listed in `REDCNN.departures`.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import relu

from ldct_bench import PLAIN_TRAINING, UNIT_SCALING, Citation, Network, NetworkSettings, Scaling, register
from ldct_bench.nn import crop_like, pad_to


class REDCNNSettings(NetworkSettings):
    """`tied` shares one kernel among layers 2–5 and one among 6–9, as a widely used port once did."""

    channels: PositiveInt = 96
    tied: bool = False
    final_relu: bool = False
    identity_start: bool = True


class EncoderDecoder(nn.Module):
    def __init__(self, settings: REDCNNSettings) -> None:
        super().__init__()
        width, distinct = settings.channels, 1 if settings.tied else 4
        self.final_relu = settings.final_relu
        self.first = nn.Conv2d(1, width, 5)
        self.encoder = nn.ModuleList(nn.Conv2d(width, width, 5) for _ in range(distinct))
        self.decoder = nn.ModuleList(nn.ConvTranspose2d(width, width, 5) for _ in range(distinct))
        self.last = nn.ConvTranspose2d(width, 1, 5)
        # PyTorch's own start gives the last layer weights so large that the final ReLU often begins dead.
        for name, weight in (self.last if settings.identity_start else self).named_parameters():
            nn.init.normal_(weight, std=0.0 if settings.identity_start or name.endswith("bias") else 0.01)

    def forward(self, image: Tensor) -> Tensor:
        x = pad_to(image, at_least=21)
        encoded = [self.first(x).relu_()]
        for n in range(4):
            encoded.append(self.encoder[n % len(self.encoder)](encoded[-1]).relu_())
        z = encoded[4]
        for n, skip in enumerate((encoded[3], None, encoded[1], None)):
            z = self.decoder[n % len(self.decoder)](z)
            z = (z if skip is None else z.add_(skip)).relu_()
        y = crop_like(self.last(z) + x, image)
        return relu(y) if self.final_relu else y


@register("redcnn")
class REDCNN(Network):
    settings: REDCNNSettings
    title = "RED-CNN"
    citation = Citation(
        "chen2017redcnn",
        "H. Chen and Y. Zhang and M. K. Kalra and F. Lin and Y. Chen and P. Liao and J. Zhou and G. Wang",
        "Low-dose CT with a residual encoder-decoder convolutional neural network",
        "IEEE Transactions on Medical Imaging 36(12):2524–2535",
        2017,
        "10.1109/TMI.2017.2715284",
    )
    channels_last = replayable = True
    presets = {
        "quick": {"channels": 16, "training": {"steps": 700, "learning_rate": 1e-3}},
        "published": {
            "final_relu": True,
            "identity_start": False,
            "scaling": UNIT_SCALING,
            "training": PLAIN_TRAINING
            | {
                "steps": 100_000,
                "batch": 160,
                "learning_rate": 1e-5,
                "schedule": "halving",
                "halve_at": (3000,),
            },
        },
    }
    variants = {"tied": {"tied": True}}
    # SSinyu's RED-CNN, which ldct-benchmark follows, and its earlier form with tied kernels.
    checkpoint_keys = {
        "conv1": "first",
        **{f"conv{n + 2}": f"encoder.{n}" for n in range(4)},
        **{f"tconv{n + 1}": f"decoder.{n}" for n in range(4)},
        "tconv5": "last",
        "conv_first": "first",
        "conv": "encoder.0",
        "conv_t": "decoder.0",
        "conv_t_last": "last",
    }
    checkpoint_choices = {"final_relu": "by default only if it sees −1000 HU or less as 0, since it would erase air"}
    final_activation_setting = "final_relu"

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        return {
            "channels": len(tensors["first.weight"]),
            "tied": not any(key.startswith(("encoder.1.", "decoder.1.")) for key in tensors),
            "final_relu": scaling.offset_hu <= -1000 and not scaling.per_slice,
        }

    def build(self) -> nn.Module:
        return EncoderDecoder(self.settings)

    def reach_px(self) -> int:
        return 20

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "The published recipe is a widely used port's (SSinyu/RED-CNN), with the paper's initial weights.": (
                ours.final_relu and self.starts_fresh
            ),
            "No final ReLU, since the data has negative values.": not ours.final_relu,
            "Starts as the identity: the last layer at zero, the others as PyTorch sets them.": (
                ours.identity_start and self.starts_fresh
            ),
            "Layers 2–5 share their weights, and so do layers 6–9.": ours.tied,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
