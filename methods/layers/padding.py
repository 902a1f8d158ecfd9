"""Padding for networks that need a least size or a multiple of one."""

from typing import Annotated

import torch
from pydantic import AfterValidator
from torch import Tensor


def _odd(side_px: int) -> int:
    if side_px < 3 or side_px % 2 == 0:
        raise ValueError("must be odd and at least 3")
    return side_px


OddSide = Annotated[int, AfterValidator(_odd)]
"""A kernel's side, such that equal padding on both sides keeps the image's size."""


def pad_to(image: Tensor, *, at_least: int = 1, multiple: int = 1, circular: bool = False) -> Tensor:
    """Extend the bottom and right by repeating the edge, or by wrapping round. Crop the result afterwards."""
    for axis in (-2, -1):
        side = image.shape[axis]
        wanted = -(-max(side, at_least) // multiple) * multiple
        if wanted > side:
            places = torch.arange(wanted, device=image.device)
            image = image.index_select(axis, places % side if circular else places.clamp(max=side - 1))
    return image


def crop_like(image: Tensor, original: Tensor) -> Tensor:
    return image[..., : original.shape[-2], : original.shape[-1]]
