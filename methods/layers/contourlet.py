"""The non-subsampled contourlet transform (da Cunha, Zhou and Do, IEEE TIP 15(10), 2006).

Three pyramid scales with 8, 4 and 2 directions, and the low-pass: 15 bands of the image's size, ordered from
coarse to fine. The filters are the toolbox's `pyr` and `vk`, given by their real, even frequency responses;
u is the angular frequency down the rows and v that along them. Reconstruction is perfect at any size. The
frame is not tight, so synthesis is not the adjoint of analysis.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor

SCALES = 3
BANDS = 15
_B = 2 * math.sqrt(2) - 2


_Polynomial = Callable[[Tensor], Tensor]


class _Plane(NamedTuple):
    """All that a filter's response depends on."""

    rows: int
    columns: int
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, images: Tensor) -> "_Plane":
        return cls(images.shape[-2], images.shape[-1], images.dtype, images.device)

    def frequencies(self) -> tuple[Tensor, Tensor]:
        u = 2 * math.pi * torch.fft.fftfreq(self.rows, dtype=self.dtype, device=self.device)
        v = 2 * math.pi * torch.fft.rfftfreq(self.columns, dtype=self.dtype, device=self.device)
        return u[:, None], v


def _filter(image: Tensor, response: Tensor) -> Tensor:
    filtered: Tensor = torch.fft.irfft2(torch.fft.rfft2(image) * response, s=image.shape[-2:])
    return filtered


def _f(x: Tensor) -> Tensor:
    return 1 + _B * x


def _g(x: Tensor) -> Tensor:
    return 1 + (2 - _B) * x - _B**2 * x**2


@lru_cache(maxsize=12)
def _pyramid_responses(plane: _Plane, scale: int, low: _Polynomial, high: _Polynomial) -> Tensor:
    u, v = plane.frequencies()
    p = torch.cos(2**scale * u / 2) ** 2 * torch.cos(2**scale * v / 2) ** 2
    q = 1 - p
    return torch.stack([p * low(q), q * high(p)])


def _pyramid(images: Tensor, scale: int, low: _Polynomial, high: _Polynomial) -> Tensor:
    """Filter by p·low(q) and by q·high(p), as two channels, with the edge mirrored half a sample out."""
    (rows, columns), reach = images.shape[-2:], 3 * 2**scale  # cubic in p, whose taps lie 2^scale apart
    for axis, side in ((-2, rows), (-1, columns)):
        places = torch.arange(-reach, next_fast_len(side + 2 * reach, real=True) - reach, device=images.device)
        images = images.index_select(axis, torch.minimum(places % (2 * side), (-1 - places) % (2 * side)))
    filtered = _filter(images, _pyramid_responses(_Plane.of(images), scale, low, high))
    return filtered[..., reach : reach + rows, reach : reach + columns]


def _analysis_pair(t: Tensor) -> tuple[Tensor, Tensor]:
    return (1 + t) / (2 * math.sqrt(2)), (1 - t) * (2 + t) / math.sqrt(2)


def _synthesis_pair(t: Tensor) -> tuple[Tensor, Tensor]:
    return (1 + t) * (2 - t) / math.sqrt(2), (1 - t) / (2 * math.sqrt(2))


@lru_cache(maxsize=12)
def _directions(plane: _Plane, depth: int, split: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Tensor:
    """The 2^depth directional responses: products along the paths of a binary tree of two-way splits."""
    u, v = plane.frequencies()
    rising, falling = torch.cos(2 * u - 2 * v), torch.cos(2 * u + 2 * v)
    down, across = torch.cos(2 * u), torch.cos(2 * v)
    arguments = (
        [(torch.cos(u) - torch.cos(v)) / 2],
        [torch.sin(u) * torch.sin(v)] * 2,
        [(rising - down) / 2, (down - falling) / 2, (rising - across) / 2, (across - falling) / 2],
    )
    paths = [u.new_ones(())]
    for level in arguments[:depth]:
        paths = [parent * branch for parent, t in zip(paths, level, strict=True) for branch in split(t)]
    return torch.stack(paths)


def analyse(image: Tensor) -> Tensor:
    """(batch, 1, rows, columns) → (batch, 15, rows, columns)."""
    bands: list[Tensor] = []
    for scale in range(SCALES):
        image, detail = _pyramid(image, scale, _f, _g).split(1, dim=1)
        bands.insert(0, _filter(detail, _directions(_Plane.of(detail), SCALES - scale, _analysis_pair)))
    return torch.cat([image, *bands], dim=1)


def synthesise(bands: Tensor) -> Tensor:
    """(batch, 15, rows, columns) → (batch, 1, rows, columns)."""
    image: Tensor
    image, *scales = bands.split([1, 2, 4, 8], dim=1)
    for depth, directions in enumerate(scales, start=1):
        detail = _filter(directions, _directions(_Plane.of(directions), depth, _synthesis_pair)).sum(
            dim=1, keepdim=True
        )
        image = _pyramid(torch.cat([image, detail], dim=1), SCALES - depth, _g, _f).sum(dim=1, keepdim=True)
    return image
