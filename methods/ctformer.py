"""CTformer: a convolution-free token-to-token transformer on 64×64 tiles.

D. Wang, F. Fan, Z. Wu, R. Liu, F. Wang, H. Yu, "CTformer: convolution-free Token2Token dilated vision
transformer for low-dose CT denoising", Phys. Med. Biol. 68(6):065012, 2023. Departures are listed in
`CTformer.departures`.
"""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from ldct_bench import PLAIN_TRAINING, UNIT_SCALING, Batch, Citation, Network, NetworkSettings, Scaling, register

TILE_PX = 64


class CTformerSettings(NetworkSettings):
    """With `zero_fill`, tiles hold 0 in network units beyond a slice's edge, as in its authors' code, and not air."""

    width: int = Field(default=64, ge=2, multiple_of=2)
    heads: PositiveInt = 8
    dropout: float = Field(default=0.1, ge=0, lt=1)
    identity_start: bool = True
    zero_fill: bool = False

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


class Performer(nn.Module):
    """Single-headed linear attention with positive random features, then an MLP."""

    features: Tensor

    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.kqv = nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, 3 * outputs))
        self.project = nn.Sequential(nn.Linear(outputs, outputs), nn.Dropout(dropout))
        self.mlp = nn.Sequential(
            nn.LayerNorm(outputs),
            nn.Linear(outputs, outputs),
            nn.GELU(),
            nn.Linear(outputs, outputs),
            nn.Dropout(dropout),
        )
        count = outputs // 2
        self.register_buffer("features", nn.init.orthogonal_(torch.empty(count, outputs), math.sqrt(count)))

    def phi(self, z: Tensor) -> Tensor:
        """Return exp(Wz − ‖z‖²/2) / √m, for m random features W."""
        squares = torch.linalg.vector_norm(z, dim=-1, keepdim=True).square()
        exponent: Tensor = functional.linear(z, self.features) - (squares + math.log(len(self.features))) / 2
        return exponent.exp_()

    def forward(self, tokens: Tensor) -> Tensor:
        # Three products, since k, q and v would each have to be copied out of one.
        weights, biases = (self.kqv.get_parameter(f"1.{name}").chunk(3) for name in ("weight", "bias"))
        k, q, v = map(partial(functional.linear, self.kqv[0](tokens)), weights, biases)
        k, q = self.phi(k), self.phi(q)
        attended = q / (q @ k.sum(dim=1)[..., None] + 1e-8) @ (k.mT @ v)
        u = v + self.project(attended)
        output: Tensor = u + self.mlp(u)
        return output


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.project = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.GELU(),
            nn.Dropout(dropout),
            nn.Linear(2 * width, width),
            nn.Dropout(dropout),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        q, k, v = self.qkv(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.training and self.dropout.p:
            attended = self.dropout((q / math.sqrt(q.shape[-1]) @ k.mT).softmax(dim=-1)) @ v
        else:
            attended = functional.scaled_dot_product_attention(q, k, v)
        tokens = tokens + self.project(attended.transpose(1, 2).flatten(2))
        output: Tensor = tokens + self.mlp(tokens)
        return output


def _neighbours(grid: Tensor, dilation: int) -> Iterator[Tensor]:
    """Yield nine views of a square grid, one for each place in a 3×3 neighbourhood."""
    side = grid.shape[-1] - 2 * dilation
    for top, left in product(range(0, 3 * dilation, dilation), repeat=2):
        yield grid[..., top : top + side, left : left + side]


def _retokenise(tokens: Tensor, side: int, dilation: int) -> Tensor:
    """Roll the token grid by +2, then gather 3×3 neighbourhoods as `unfold` would, but channels-last."""
    grid = tokens.unflatten(1, (side, side)).roll((2, 2), dims=(1, 2)).permute(0, 3, 1, 2)
    return functional.channel_shuffle(torch.cat([*_neighbours(grid, dilation)], dim=1), 9).flatten(2).mT


def _detokenise(tokens: Tensor, side: int, dilation: int) -> Tensor:
    """Sum 3×3 neighbourhoods back onto the grid as `fold` would, but channels-last, then roll it by −2."""
    width, stacked = tokens.shape[-1] // 9, tokens.unflatten(1, (side - 2 * dilation, -1)).permute(0, 3, 1, 2)
    grid = tokens.new_zeros(tokens.shape[0], side, side, width)
    parts = functional.channel_shuffle(stacked, width).chunk(9, dim=1)
    for place, part in zip(_neighbours(grid.permute(0, 3, 1, 2), dilation), parts, strict=True):
        place.add_(part)
    return grid.roll((-2, -2), dims=(1, 2)).flatten(1, 2)


class TokenTransformer(nn.Module):
    """Maps a 64×64 tile x to x − r."""

    positions: Tensor

    def __init__(self, settings: CTformerSettings) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.encode_29 = Performer(49, width, dropout)
        self.encode_25 = Performer(9 * width, width, dropout)
        self.embed = nn.Linear(9 * width, width)
        self.middle = nn.Sequential(
            nn.Dropout(dropout),
            TransformerBlock(width, settings.heads, dropout),
            nn.LayerNorm(width),
            nn.Linear(width, 9 * width),
        )
        self.decode_25 = Performer(width, 9 * width, dropout)
        self.decode_29 = Performer(width, 49, dropout)
        angles = torch.arange(23**2)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        if settings.identity_start:
            nn.init.zeros_(self.decode_29.get_parameter("kqv.1.weight")[2 * 49 :])
            nn.init.zeros_(self.decode_29.get_parameter("mlp.3.weight"))

    def forward(self, x: Tensor) -> Tensor:
        tokens_29 = self.encode_29(x.unfold(2, 7, 2).unfold(3, 7, 2).reshape(x.shape[0], 29**2, 49))
        tokens_25 = self.encode_25(_retokenise(tokens_29, 29, dilation=2))
        z = self.middle(self.embed(_retokenise(tokens_25, 25, dilation=1)) + self.positions)
        z = self.decode_25(_detokenise(z, 25, dilation=1) + tokens_25)
        z = self.decode_29(_detokenise(z, 29, dilation=2) + tokens_29)
        return x - functional.fold(z.mT, TILE_PX, 7, stride=2)


def _authors_keys() -> dict[str, str | None]:
    performers = {
        "tokens_to_token.attention1": "encode_29",
        "tokens_to_token.attention2": "encode_25",
        "dconv1.attention2": "decode_25",
        "dconv1.attention1": "decode_29",
    }
    in_a_performer = {"w": "features", "norm1": "kqv.0", "kqv": "kqv.1", "proj": "project.0", "norm2": "mlp.0"}
    in_a_performer |= {"mlp.0": "mlp.1", "mlp.2": "mlp.3"}
    in_the_block = {"norm1": "qkv.0", "attn.qkv": "qkv.1", "attn.proj": "project.0", "norm2": "mlp.0"}
    in_the_block |= {"mlp.fc1": "mlp.1", "mlp.fc2": "mlp.4"}
    return (
        {"cls_token": None, "head": None, "pos_embed": "positions", "norm": "middle.2"}
        | {"tokens_to_token.project": "embed", "dconv1.project": "middle.3"}
        | {f"blocks.0.{theirs}": f"middle.1.{ours}" for theirs, ours in in_the_block.items()}
        | {f"{a}.{theirs}": f"{b}.{ours}" for a, b in performers.items() for theirs, ours in in_a_performer.items()}
    )


@register("ctformer")
class CTformer(Network):
    settings: CTformerSettings
    title = "CTformer"
    citation = Citation(
        "wang2023ctformer",
        "D. Wang and F. Fan and Z. Wu and R. Liu and F. Wang and H. Yu",
        "CTformer: convolution-free Token2Token dilated vision transformer for low-dose CT denoising",
        "Physics in Medicine and Biology 68(6):065012",
        2023,
    )
    tile_px, margin_px = TILE_PX, 16  # overlapped inference keeps each central 32×32
    replayable = True
    presets = {
        "quick": {
            "width": 12,
            "heads": 1,
            "dropout": 0.0,
            "training": {"steps": 540, "batch": 4},
        },
        "published": {
            "identity_start": False,
            "scaling": UNIT_SCALING,
            "training": PLAIN_TRAINING
            | {
                "epochs": 3999,
                "batch": 64,
                "patches_per_slice": 4,
                "augment": "dihedral",
                "learning_rate": 1e-5,
                "schedule": "halving",
                "halve_at": (8000,),
            },
        },
    }
    recipe_settings = ("dropout",)
    checkpoint_keys = _authors_keys()
    checkpoint_choices = {
        "heads": "by default its authors' number",
        "zero_fill": "tiles hold LOW beyond a slice's edge, as its authors' do",
    }

    @classmethod
    def checkpoint_settings(cls, tensors: Mapping[str, Tensor], scaling: Scaling) -> dict[str, Any]:
        return {"width": len(tensors["embed.weight"]), "heads": 8, "zero_fill": True}

    def build(self) -> nn.Module:
        return TokenTransformer(self.settings)

    def tile_fill(self, dose: float | None) -> float:
        return 0.0 if self.settings.zero_fill else super().tile_fill(dose)

    def loss(self, batch: Batch) -> Tensor:
        return 100 * functional.mse_loss(self.module(batch.low), batch.reference) + 1e-4

    def departures(self) -> list[str]:
        departures = {
            "The class token and classifier that its authors keep but never use (65,064 parameters) are left "
            "out, and dropout is off at inference.": True,
            "Every patch is its own crop; its authors pair each crop with one flipped or rotated copy.": True,
            "The last performer's output starts at zero.": self.settings.identity_start and self.starts_fresh,
        }
        return super().departures() + [text for text, holds in departures.items() if holds]
