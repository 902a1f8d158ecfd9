"""Noise2Sim: learns to map a low-dose slice to its neighbours wherever their anatomy agrees, with no reference.

C. Niu, M. Li, F. Fan, W. Wu, X. Guo, Q. Lyu, G. Wang, "Noise suppression with similarity-based self-supervised deep
learning", IEEE TMI 42(6):1590–1602, 2023, with the sizes and constants of its authors' configuration for Mayo. It uses
the public plugin interface alone. Departures are listed in `Noise2Sim.departures`.
"""

from collections.abc import Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ldct_bench import Batch, Citation, Network, NetworkSettings, Recipe, register

from .layers.norms import FoldingSequential

REACH = 2
PATCH_PX = 7


class Noise2SimSettings(NetworkSettings):
    """Two slices are dissimilar where their 7×7 means differ by more than `threshold_hu`."""

    channels: PositiveInt = 96
    threshold_hu: PositiveFloat = 30.0
    identity_start: bool = True
    # Choosing the best checkpoint would bring references in through validation.
    training: Recipe = Recipe(learning_rate=5e-4, keep="last")


class ResidualUNet(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()

        def twice(inputs: int, width: int) -> nn.Sequential:
            layers = [(nn.Conv2d(n, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()) for n in (inputs, width)]
            return FoldingSequential(*layers[0], *layers[1])

        self.encoders = nn.ModuleList([twice(1, c), twice(c, 2 * c), twice(2 * c, 4 * c)])
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in (2 * c, c))
        self.decoders = nn.ModuleList(twice(2 * width, width) for width in (2 * c, c))
        self.last = nn.Conv2d(c, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.encoders[0](x)]
        for encoder in self.encoders[1:]:
            levels.append(encoder(functional.max_pool2d(levels[-1], 2)))
        z = levels.pop()
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            z = decoder(torch.cat([levels.pop(), up(z)], dim=1))
        return torch.add(x, self.last(z))


@register("noise2sim")
class Noise2Sim(Network):
    settings: Noise2SimSettings
    title = "Noise2Sim"
    citation = Citation(
        "niu2023noise2sim",
        "C. Niu and M. Li and F. Fan and W. Wu and X. Guo and Q. Lyu and G. Wang",
        "Noise suppression with similarity-based self-supervised deep learning",
        "IEEE Transactions on Medical Imaging 42(6):1590–1602",
        2023,
    )
    in_all = needs_references = False
    in_extended = True
    neighbours = REACH
    multiple_px = 4
    channels_last = True
    presets = {
        "quick": {"channels": 16},
        "published": {
            "identity_start": False,
            "scaling": {"offset_hu": -160.0, "scale_hu": 400.0, "clip": True},
            "training": {
                "epochs": 300,
                "batch": 32,
                "micro_batch": 3,
                "patch_px": 0,
                "betas": (0.1, 0.99),
                "gradient_norm": 0.0,
            },
        },
    }

    def build(self) -> nn.Module:
        net = ResidualUNet(self.settings.channels)
        for weight in net.last.parameters() if self.settings.identity_start else ():
            nn.init.zeros_(weight)
        return net

    def predict(self, low: Tensor, doses: Sequence[float | None]) -> Tensor:
        """Denoise the middle slice. Only training needs the neighbours."""
        return super().predict(low[:, REACH : REACH + 1], doses)

    def loss(self, batch: Batch) -> Tensor:
        """Return mean |m ⊙ (f(xᵢ) − xⱼ)|, for a random neighbour j and the mask m of similar pixels."""
        low, middle = batch.low, batch.low[:, REACH : REACH + 1]
        # At a scan's end the stack is mirrored, and may hold the slice itself, which is no target.
        others = (low != middle).flatten(2).any(dim=2) + 1e-9
        target = low.take_along_dim(torch.multinomial(others, 1)[..., None, None], dim=1)
        mean_gap = functional.avg_pool2d(middle - target, PATCH_PX, 1, PATCH_PX // 2, count_include_pad=False)
        scale_hu = self.settings.scaling.scale_hu * self.scale_factors(low, batch.doses)
        similar = mean_gap.abs() * scale_hu <= self.settings.threshold_hu
        return (similar * (self.predict(low, batch.doses) - target).abs()).mean()

    def labels(self) -> list[str]:
        return ["self-supervised"]

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "The learning rate follows a cosine, where its authors' code ramps it up and down.": (
                ours.training.schedule == "cosine"
            ),
            "Similar pixels are told from unclipped HU, so that lung and bone are learned too. Its authors tell them "
            "within [−160, 240] HU, where any two pixels beyond the same end count as similar.": not ours.scaling.clip,
            "At a patch's border the 7×7 mean is over the pixels inside it; its authors pad with zeros.": True,
            "A side that is no multiple of 4 is padded by repeating its edge, where its authors pad the decoder's "
            "maps with zeros.": True,
            "The last layer starts at zero.": ours.identity_start and self.starts_fresh,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
