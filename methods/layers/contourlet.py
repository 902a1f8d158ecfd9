"""The non-subsampled contourlet transform (da Cunha, Zhou and Do, IEEE TIP 15(10), 2006).

Three pyramid scales with 8, 4 and 2 directions, and the low-pass: 15 bands of the image's size, ordered from
coarse to fine. The filters are the toolbox's `pyr` and `vk`, given by their real, even frequency responses;
u is the angular frequency down the rows and v that along them. Reconstruction is perfect at any size. The
frame is not tight, so synthesis is not the adjoint of analysis.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ldct_bench.nn import is_traced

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
        """Return those of a real-input DFT, as `fftfreq` and `rfftfreq` would if they could be exported."""
        down, across = (
            torch.arange(n, dtype=self.dtype, device=self.device) for n in (self.rows, self.columns // 2 + 1)
        )
        down = torch.where(2 * down < self.rows, down, down - self.rows)
        return 2 * math.pi * (down * (1 / self.rows))[:, None], 2 * math.pi * (across * (1 / self.columns))


def _per_plane(responses: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Remember the responses of the latest planes. In an export, a plane has no size to remember them by."""
    remembered = lru_cache(maxsize=12)(responses)

    def lookup(plane: _Plane, *arguments: Any) -> Tensor:
        return (responses if is_traced(plane.rows, plane.columns) else remembered)(plane, *arguments)

    return lookup


def _filter(image: Tensor, response: Tensor) -> Tensor:
    """Multiply by a response. An export does so in float64, since ONNX Runtime's float32 DFT is 0.1 HU off."""
    dtype = torch.float64 if is_traced(*image.shape) else image.dtype
    filtered: Tensor = torch.fft.irfft2(torch.fft.rfft2(image.to(dtype)) * response.to(dtype), s=image.shape[-2:])
    return filtered.to(image.dtype)


def _f(x: Tensor) -> Tensor:
    return 1 + _B * x


def _g(x: Tensor) -> Tensor:
    return 1 + (2 - _B) * x - _B**2 * x**2


@_per_plane
def _pyramid_responses(plane: _Plane, scale: int, low: _Polynomial, high: _Polynomial) -> Tensor:
    u, v = plane.frequencies()
    p = torch.cos(2**scale * u / 2) ** 2 * torch.cos(2**scale * v / 2) ** 2
    q = 1 - p
    return torch.stack([p * low(q), q * high(p)])


def _pyramid(images: Tensor, scale: int, low: _Polynomial, high: _Polynomial) -> Tensor:
    """Filter by p·low(q) and by q·high(p), as two channels, with the edge mirrored half a sample out."""
    (rows, columns), reach = images.shape[-2:], 3 * 2**scale  # cubic in p, whose taps lie 2^scale apart
    for axis, side in ((-2, rows), (-1, columns)):
        length = side + 2 * reach if is_traced(side) else next_fast_len(side + 2 * reach, real=True)
        places = torch.arange(-reach, length - reach, device=images.device)
        period = places.new_full((), 2 * side)  # the exporter takes no traced size as a modulus
        images = images.index_select(axis, torch.minimum(places % period, (-1 - places) % period))
    filtered = _filter(images, _pyramid_responses(_Plane.of(images), scale, low, high))
    return filtered[..., reach : reach + rows, reach : reach + columns]


def _analysis_pair(t: Tensor) -> tuple[Tensor, Tensor]:
    return (1 + t) / (2 * math.sqrt(2)), (1 - t) * (2 + t) / math.sqrt(2)


def _synthesis_pair(t: Tensor) -> tuple[Tensor, Tensor]:
    return (1 + t) * (2 - t) / math.sqrt(2), (1 - t) / (2 * math.sqrt(2))


@_per_plane
def _directions(plane: _Plane, depth: int, split: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Tensor:
    """Return the 2^depth directional responses: products along the paths of a binary tree of two-way splits."""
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
    """Split an image into its bands: (batch, 1, rows, columns) → (batch, 15, rows, columns)."""
    bands: list[Tensor] = []
    for scale in range(SCALES):
        image, detail = _pyramid(image, scale, _f, _g).split(1, dim=1)
        bands.insert(0, _filter(detail, _directions(_Plane.of(detail), SCALES - scale, _analysis_pair)))
    return torch.cat([image, *bands], dim=1)


def synthesise(bands: Tensor) -> Tensor:
    """Rebuild an image from its bands: (batch, 15, rows, columns) → (batch, 1, rows, columns)."""
    image: Tensor
    image, *scales = bands.split([1, 2, 4, 8], dim=1)
    for depth, directions in enumerate(scales, start=1):
        detail = _filter(directions, _directions(_Plane.of(directions), depth, _synthesis_pair)).sum(
            dim=1, keepdim=True
        )
        image = _pyramid(torch.cat([image, detail], dim=1), SCALES - depth, _g, _f).sum(dim=1, keepdim=True)
    return image
