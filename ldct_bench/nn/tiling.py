"""Running a module at any image size, although it takes only some."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

TILES_ON_A_CPU, TILES_ON_A_GPU = 16, 64
"""Few enough for a CPU's cache, and enough to fill a GPU."""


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


def tiled(predict: Callable[[Tensor], Tensor], image: Tensor, tile_px: int, margin_px: int, fill: float) -> Tensor:
    """Predict one (1, channels, rows, columns) image in overlapping tiles, and keep of each all but its margin."""
    kept_px = tile_px - 2 * margin_px
    extra_rows, extra_columns = (-side % kept_px for side in image.shape[-2:])
    borders = (margin_px, margin_px + extra_columns, margin_px, margin_px + extra_rows)
    tiles = functional.pad(image[0], borders, value=fill).unfold(1, tile_px, kept_px).unfold(2, tile_px, kept_px)
    rows, columns, kept = tiles.shape[1], tiles.shape[2], slice(margin_px, margin_px + kept_px)
    groups = tiles.flatten(1, 2).transpose(0, 1).split(TILES_ON_A_CPU if image.is_cpu else TILES_ON_A_GPU)
    centres = torch.cat([predict(group)[..., kept, kept] for group in groups])
    mosaic = centres.unflatten(0, (rows, columns)).permute(2, 0, 3, 1, 4)
    return crop_like(mosaic.reshape(1, -1, rows * kept_px, columns * kept_px), image)


def in_strips(predict: Callable[[Tensor], Tensor], image: Tensor, reach_px: int | None) -> Tensor:
    """Predict the whole image. If the device's memory runs out, predict its halves, each with `reach_px` more rows."""
    half = image.shape[-2] // 2
    try:
        return predict(image)
    except torch.OutOfMemoryError as error:
        if reach_px is None or half <= 2 * reach_px:
            raise MemoryError("a slice does not fit the GPU, and strips would change it: use --device cpu") from error
    top = in_strips(predict, image[..., : half + reach_px, :], reach_px)[..., :half, :]
    return torch.cat([top, in_strips(predict, image[..., half - reach_px :, :], reach_px)[..., reach_px:, :]], dim=-2)
