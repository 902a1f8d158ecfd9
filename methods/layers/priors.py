"""TLD-CDL's learned priors: a residual U-Net on the coefficient maps, and a DenseNet on the atoms."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def _conv(inputs: int, outputs: int, side: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv(width, width), nn.ReLU(inplace=True), _conv(width, width))

    def forward(self, z: Tensor) -> Tensor:
        output: Tensor = self.body(z).add_(z)
        return output


class MapPrior(nn.Module):
    """NetX. Its input is the maps with one more plane, the prior's strength."""

    def __init__(self, channels: int, levels: int, blocks: int) -> None:
        super().__init__()

        def residual(width: int) -> list[nn.Module]:
            return [ResidualBlock(width) for _ in range(blocks)]

        widths = [channels * 2**level for level in range(levels)]
        self.down = nn.ModuleList(
            nn.Sequential(*residual(fine), nn.Conv2d(fine, coarse, 2, 2, bias=False))
            for fine, coarse in pairwise([channels + 1, *widths[1:]])
        )
        self.middle = nn.Sequential(*residual(widths[-1]))
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(coarse, fine, 2, 2, bias=False), *residual(fine))
            for coarse, fine in pairwise(widths[::-1])
        )
        self.last = _conv(channels, channels)

    def forward(self, z: Tensor) -> Tensor:
        maps, skips = z[:, :-1], []
        for level in self.down:
            z = level(z)
            skips.append(z)
        z = self.middle(z)
        for level in self.up:
            z = level(z + skips.pop())
        output: Tensor = self.last(z + maps)
        return output


class StageNorm(nn.Module):
    """Batch norm, then ReLU. Stages share gain and shift, but each keeps its own running statistics."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int, stages: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.empty(width).uniform_(0.1, 1))
        self.shift = nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(stages, width))
        self.register_buffer("variance", torch.ones(stages, width))

    def forward(self, z: Tensor, stage: int) -> Tensor:
        mean, variance = self.mean[stage], self.variance[stage]
        return functional.batch_norm(z, mean, variance, self.gain, self.shift, self.training).relu()


class NormConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, side: int, stages: int) -> None:
        super().__init__()
        self.norm, self.conv = StageNorm(inputs, stages), _conv(inputs, outputs, side)

    def forward(self, z: Tensor, stage: int) -> Tensor:
        output: Tensor = self.conv(self.norm(z, stage))
        return output


class DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int, stages: int) -> None:
        super().__init__()
        self.squeeze = NormConv(inputs, 4 * growth, 1, stages)
        self.grow = NormConv(4 * growth, growth, 3, stages)

    def forward(self, z: Tensor, stage: int) -> Tensor:
        return torch.cat([z, self.grow(self.squeeze(z, stage), stage)], dim=1)


class AtomPrior(nn.Module):
    """NetD: DenseNet without pooling, on the atoms as a k×k image with one more plane, the strength."""

    def __init__(self, channels: int, blocks: Sequence[int], stages: int) -> None:
        super().__init__()
        self.stem, self.stem_norm = (nn.Conv2d(channels + 1, channels, 3, padding=1), StageNorm(channels, stages))
        self.layers = nn.ModuleList()
        width, growth = channels, channels // 2
        for number, depth in enumerate(blocks, start=1):
            self.layers.extend(DenseLayer(width + n * growth, growth, stages) for n in range(depth))
            grown = width + depth * growth
            width = channels if number == len(blocks) else grown // 2
            self.layers.append(NormConv(grown, width, 1, stages))

    def forward(self, atoms_and_strength: Tensor, stage: int) -> Tensor:
        z: Tensor = self.stem_norm(self.stem(atoms_and_strength), stage)
        for layer in self.layers:
            z = layer(z, stage)
        return atoms_and_strength[:, :-1] + z
