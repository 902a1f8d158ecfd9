"""NAFNet: a U-Net of blocks with no activation function, only gates that multiply.

L. Chen, X. Chu, X. Zhang, J. Sun, "Simple baselines for image restoration", ECCV 2022, at the size and with the recipe
of its authors' width-32 model for SIDD. It uses the public plugin interface alone. Departures are listed in
`NAFNet.departures`.
"""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ldct_bench import Batch, Citation, Network, NetworkSettings, Recipe, register


class NAFNetSettings(NetworkSettings):
    channels: PositiveInt = 32
    encoder_blocks: tuple[PositiveInt, ...] = Field(default=(2, 2, 4, 8), max_length=4)
    middle_blocks: PositiveInt = 12
    decoder_blocks: PositiveInt = 2
    identity_start: bool = True
    training: Recipe = Recipe(learning_rate=1e-3, betas=(0.9, 0.9))


class ChannelNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class SimpleGate(nn.Module):
    def forward(self, z: Tensor) -> Tensor:
        return torch.mul(*z.chunk(2, dim=1))


class Block(nn.Module):
    """A spatial branch with simplified channel attention, then a pointwise one. Both start switched off."""

    def __init__(self, c: int) -> None:
        super().__init__()
        depthwise = nn.Conv2d(2 * c, 2 * c, 3, padding=1, groups=2 * c)
        self.spatial = nn.Sequential(ChannelNorm(c, eps=1e-6), nn.Conv2d(c, 2 * c, 1), depthwise, SimpleGate())
        self.attention, self.project = nn.Conv2d(c, c, 1), nn.Conv2d(c, c, 1)
        self.pointwise = nn.Sequential(
            ChannelNorm(c, eps=1e-6), nn.Conv2d(c, 2 * c, 1), SimpleGate(), nn.Conv2d(c, c, 1)
        )
        self.beta, self.gamma = nn.Parameter(torch.zeros(c, 1, 1)), nn.Parameter(torch.zeros(c, 1, 1))

    def forward(self, z: Tensor) -> Tensor:
        gated = self.spatial(z)
        z = z + self.beta * self.project(gated * self.attention(gated.mean(dim=(2, 3), keepdim=True)))
        return torch.addcmul(z, self.gamma, self.pointwise(z))


class Level(nn.Module):
    """One resolution, and within it all coarser ones."""

    def __init__(self, c: int, depths: tuple[int, ...], settings: NAFNetSettings) -> None:
        super().__init__()

        def blocks(width: int, count: int) -> nn.Sequential:
            return nn.Sequential(*(Block(width) for _ in range(count)))

        inner = Level(2 * c, depths[1:], settings) if depths[1:] else blocks(2 * c, settings.middle_blocks)
        self.encoder, self.decoder = blocks(c, depths[0]), blocks(c, settings.decoder_blocks)
        self.coarser = nn.Sequential(
            nn.Conv2d(c, 2 * c, 2, 2), inner, nn.Conv2d(2 * c, 4 * c, 1, bias=False), nn.PixelShuffle(2)
        )

    def forward(self, z: Tensor) -> Tensor:
        encoded = self.encoder(z)
        decoded: Tensor = self.decoder(encoded + self.coarser(encoded))
        return decoded


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return torch.add(input, super().forward(input))  # type: ignore[no-untyped-call]


@register("nafnet")
class NAFNet(Network):
    settings: NAFNetSettings
    title = "NAFNet"
    citation = Citation(
        "chen2022nafnet",
        "L. Chen and X. Chu and X. Zhang and J. Sun",
        "Simple baselines for image restoration",
        "European Conference on Computer Vision",
        2022,
    )
    in_all = False
    in_extended = True
    multiple_px = 16
    channels_last = True
    presets = {
        "quick": {"channels": 16, "encoder_blocks": (1, 1), "middle_blocks": 1, "decoder_blocks": 1},
        "published": {
            "identity_start": False,
            "scaling": {"offset_hu": -1024.0, "scale_hu": 4096.0},
            "training": {
                "steps": 200_000,
                "batch": 32,
                "micro_batch": 4,
                "patch_px": 256,
                "inside_body": False,
                "augment": "none",
                "gradient_norm": 0.01,
                "keep": "last",
            },
        },
    }

    def build(self) -> nn.Module:
        c = self.settings.channels
        last = nn.Conv2d(c, 1, 3, padding=1)
        for weight in last.parameters() if self.settings.identity_start else ():
            nn.init.zeros_(weight)
        return Residual(nn.Conv2d(1, c, 3, padding=1), Level(c, self.settings.encoder_blocks, self.settings), last)

    def loss(self, batch: Batch) -> Tensor:
        """Return minus the mean PSNR, for a peak of one."""
        squared_error = (self.predict(batch.low, batch.doses) - batch.reference).square().mean(dim=(1, 2, 3))
        return 10 * torch.log10(squared_error + 1e-8).mean()

    def departures(self) -> list[str]:
        ours = self.settings
        departures = {
            "Made for photographs: here it has one channel, and our intensity scale.": True,
            "The cosine schedule has a warm-up, and ends at zero in place of 1e-7.": ours.training.schedule == "cosine",
            f"The gradient's norm is clipped to {ours.training.gradient_norm:g}, where its authors' code clips it to "
            "0.01.": ours.training.gradient_norm not in (0, 0.01),
            "The gradient is not clipped, where its authors' code clips its norm to 0.01.": (
                not ours.training.gradient_norm
            ),
            "A side that is no multiple of 16 is padded by repeating its edge, where its authors pad with zeros.": True,
            "The last layer starts at zero.": ours.identity_start and self.starts_fresh,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
