"""Restormer: a U-Net of transformer blocks whose attention runs across channels.

S. W. Zamir et al., "Restormer: efficient transformer for high-resolution image restoration", CVPR 2022, with the recipe
that Restore-RWKV (Z. Yang et al., 2024) gives for CT. Departures are listed in `Restormer.departures`.
"""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ldct_bench import (
    METAL_LIMIT,
    PLAIN_TRAINING,
    UNIT_SCALING,
    Batch,
    Citation,
    Network,
    NetworkSettings,
    Scaling,
    register,
)


class RestormerSettings(NetworkSettings):
    """`blocks` are per level, whose width and heads double. For photographs, its authors have no `norm_bias`."""

    channels: int = Field(default=48, ge=2, multiple_of=2)
    blocks: tuple[PositiveInt, ...] = Field(default=(4, 6, 6, 8), min_length=2)
    refinement_blocks: PositiveInt = 4
    norm_bias: bool = True
    identity_start: bool = True


def _conv(inputs: int, outputs: int, side: int, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, padding=side // 2, groups=groups, bias=False)


class Norm(nn.Module):
    """Per pixel, across channels. Without a bias the mean stays, although the variance is taken about it."""

    def __init__(self, c: int, has_bias: bool) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(c)), nn.Parameter(torch.zeros(c)) if has_bias else None

    def forward(self, z: Tensor) -> Tensor:
        pixels = z.permute(0, 2, 3, 1)
        if self.bias is None:
            pixels = self.weight * pixels * torch.rsqrt(pixels.var(dim=-1, keepdim=True, correction=0) + 1e-5)
        else:
            pixels = functional.layer_norm(pixels, self.weight.shape, self.weight, self.bias)
        return pixels.permute(0, 3, 1, 2)


class Attention(nn.Module):
    """softmax(τ·QKᵀ)·V, where each row of Q and K is one channel, scaled to unit length."""

    def __init__(self, c: int, heads: int) -> None:
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.mix, self.depthwise, self.project = _conv(c, 3 * c, 1), _conv(3 * c, 3 * c, 3, 3 * c), _conv(c, c, 1)

    def forward(self, z: Tensor) -> Tensor:
        q, k, v = (
            self.depthwise(self.mix(z)).flatten(2).contiguous().unflatten(1, (3, len(self.temperature), -1)).unbind(1)
        )
        q_lengths, k_lengths = (rows.norm(dim=-1, keepdim=True).clamp(min=1e-12) for rows in (q, k))
        attention = (self.temperature * (q @ k.mT) / (q_lengths * k_lengths.mT)).softmax(dim=-1)
        output: Tensor = self.project((attention @ v).reshape(z.shape).contiguous(memory_format=torch.channels_last))
        return output


class FeedForward(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        m = int(2.66 * c)
        self.mix, self.depthwise, self.project = _conv(c, 2 * m, 1), _conv(2 * m, 2 * m, 3, 2 * m), _conv(m, c, 1)

    def forward(self, z: Tensor) -> Tensor:
        gate, values = self.depthwise(self.mix(z)).chunk(2, dim=1)
        output: Tensor = self.project(functional.gelu(gate) * values)
        return output


class Block(nn.Module):
    def __init__(self, c: int, heads: int, norm_bias: bool) -> None:
        super().__init__()
        self.attention = nn.Sequential(Norm(c, norm_bias), Attention(c, heads))
        self.feed_forward = nn.Sequential(Norm(c, norm_bias), FeedForward(c))

    def forward(self, z: Tensor) -> Tensor:
        z = z + self.attention(z)
        return torch.add(z, self.feed_forward(z))


class Stage(nn.Module):
    """Its entry, then a skip joined on and mixed, if it has one, then its blocks."""

    def __init__(self, entry: nn.Module, join: nn.Module, blocks: nn.Module) -> None:
        super().__init__()
        self.entry, self.join, self.blocks = entry, join, blocks

    def forward(self, z: Tensor, *skip: Tensor) -> Tensor:
        z = self.join(torch.cat([self.entry(z), *skip], dim=1)) if skip else self.entry(z)
        output: Tensor = self.blocks(z.contiguous(memory_format=torch.channels_last))
        return output


class TransformerUNet(nn.Module):
    def __init__(self, settings: RestormerSettings) -> None:
        super().__init__()

        def blocks(c: int, level: int, count: int) -> nn.Sequential:
            return nn.Sequential(*(Block(c, 2**level, settings.norm_bias) for _ in range(count)))

        self.encoder, self.decoder, top = nn.ModuleList(), nn.ModuleList(), settings.channels
        for level, count in enumerate(settings.blocks):
            c = top * 2**level
            entry = nn.Sequential(_conv(c // 2, c // 4, 3), nn.PixelUnshuffle(2)) if level else _conv(1, c, 3)
            self.encoder.append(Stage(entry, nn.Identity(), blocks(c, level, count)))
        for level, count in reversed(list(enumerate(settings.blocks[:-1]))):
            c = top * 2**level
            up = nn.Sequential(_conv(2 * c, 4 * c, 3), nn.PixelShuffle(2))
            join, width = (_conv(2 * c, c, 1), c) if level else (nn.Identity(), 2 * c)
            self.decoder.append(Stage(up, join, blocks(width, level, count)))
        self.refinement, self.head = blocks(2 * top, 0, settings.refinement_blocks), _conv(2 * top, 1, 3)
        if settings.identity_start:
            nn.init.zeros_(self.head.weight)

    def forward(self, x: Tensor) -> Tensor:
        levels = [x]
        for stage in self.encoder:
            levels.append(stage(levels[-1]))
        z = levels.pop()
        for stage in self.decoder:
            z = stage(z, levels.pop())
        return torch.add(x, self.head(self.refinement(z)))


def _authors_keys() -> dict[str, str | None]:
    keys: dict[str, str | None] = {"patch_embed.proj": "encoder.0.entry", "output": "head"}
    stages = {"latent": "encoder.3.blocks", "refinement": "refinement"}
    for n in (1, 2, 3):
        stages |= {f"encoder_level{n}": f"encoder.{n - 1}.blocks", f"decoder_level{n}": f"decoder.{3 - n}.blocks"}
        keys |= {f"down{n}_{n + 1}.body": f"encoder.{n}.entry", f"up{n + 1}_{n}.body": f"decoder.{3 - n}.entry"}
        keys[f"reduce_chan_level{n}"] = f"decoder.{3 - n}.join"
    parts = {"norm1.body": "attention.0", "attn": "attention.1", "attn.qkv": "attention.1.mix"}
    parts |= {"attn.qkv_dwconv": "attention.1.depthwise", "attn.project_out": "attention.1.project"}
    parts |= {"norm2.body": "feed_forward.0", "ffn.project_in": "feed_forward.1.mix"}
    parts |= {"ffn.dwconv": "feed_forward.1.depthwise", "ffn.project_out": "feed_forward.1.project"}
    for theirs, ours in stages.items():
        keys |= {f"{theirs}.{n}.{a}": f"{ours}.{n}.{b}" for n in range(32) for a, b in parts.items()}
    return keys


@register("restormer")
class Restormer(Network):
    settings: RestormerSettings
    title = "Restormer"
    citation = Citation(
        "zamir2022restormer",
        "S. W. Zamir and A. Arora and S. Khan and M. Hayat and F. S. Khan and M.-H. Yang",
        "Restormer: efficient transformer for high-resolution image restoration",
        "IEEE Conference on Computer Vision and Pattern Recognition",
        2022,
    )
    in_all, in_extended = False, True
    channels_last = True
    presets = {
        "quick": {
            "channels": 8,
            "blocks": (1, 1, 1),
            "refinement_blocks": 1,
            "scaling": METAL_LIMIT,
            "training": {"steps": 450, "batch": 4},
        },
        "standard": {"scaling": METAL_LIMIT, "training": {"micro_batch": 8}},
        "published": {
            "identity_start": False,
            "scaling": UNIT_SCALING,
            "training": PLAIN_TRAINING
            | {"steps": 300_000, "batch": 4, "micro_batch": 2, "patch_px": 128, "schedule": "cosine"},
        },
    }
    variants = {"bias-free": {"norm_bias": False}}
    checkpoint_keys = _authors_keys()

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        def count(start: str) -> int:
            return sum(key.startswith(start) and key.endswith("temperature") for key in tensors)

        return {
            "channels": len(tensors["encoder.0.entry.weight"]),
            "blocks": tuple(filter(None, (count(f"encoder.{level}.") for level in range(8)))),
            "refinement_blocks": count("refinement."),
            "norm_bias": "refinement.0.attention.0.bias" in tensors,
        }

    def build(self) -> nn.Module:
        return TransformerUNet(self.settings)

    @property
    def multiple_px(self) -> int:  # type: ignore[override]
        return int(2 ** (len(self.settings.blocks) - 1))

    def loss(self, batch: Batch) -> Tensor:
        return functional.l1_loss(self.predict(batch.low, batch.doses), batch.reference)

    def departures(self) -> list[str]:
        departures = {
            "Made for photographs: here it has one channel, and patches of one size.": True,
            "The published recipe is Restore-RWKV's for CT, with a warm-up, and a cosine that ends at zero.": (
                not self.settings.identity_start
            ),
            "An odd side is padded by repeating its edge, where its authors mirror it.": True,
            "The last layer starts at zero.": self.settings.identity_start and self.starts_fresh,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
