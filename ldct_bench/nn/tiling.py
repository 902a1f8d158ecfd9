"""Running a module at any image size, although it takes only some."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

TILES_ON_A_CPU, TILES_ON_A_GPU = 16, 64
"""Few enough for a CPU's cache, and enough to fill a GPU."""


def is_traced(*sides: int) -> bool:
    """Tell whether any of these sizes is a symbol, as in an export. Code must then not branch on its value."""
    return any(isinstance(side, torch.SymInt) for side in sides)


def pad_to(image: Tensor, *, at_least: int = 1, multiple: int = 1, circular: bool = False) -> Tensor:
    """Extend the bottom and right by repeating the edge, or by wrapping round. Crop the result afterwards."""
    for axis in (-2, -1) if max(at_least, multiple) > 1 else ():
        side = image.shape[axis]
        wanted = (torch.sym_max(side, at_least) + multiple - 1) // multiple * multiple
        if is_traced(side) or wanted > side:
            places = torch.arange(wanted, device=image.device)
            places = places % places.new_full((), side) if circular else places.clamp(max=side - 1)
            image = image.index_select(axis, places)
    return image


def crop_like(image: Tensor, original: Tensor) -> Tensor:
    rows, columns = original.shape[-2:]
    if is_traced(rows, columns):  # a slice that cuts nothing off at the traced size would be left out of the graph
        return image.index_select(-2, torch.arange(rows)).index_select(-1, torch.arange(columns))
    return image[..., :rows, :columns]


def tile_shape(tile_px: int | tuple[int, int]) -> tuple[int, int]:
    """Return the rows and columns of a tile, which one number makes square."""
    return (tile_px, tile_px) if isinstance(tile_px, int) else tile_px


def tiled(
    predict: Callable[[Tensor], Tensor], image: Tensor, tile_px: int | tuple[int, int], margin_px: int, fill: float
) -> Tensor:
    """Predict one (1, channels, rows, columns) image in overlapping tiles, and keep of each all but its margin."""
    (rows, columns), (tile_rows, tile_columns) = image.shape[-2:], tile_shape(tile_px)
    kept_rows, kept_columns = tile_rows - 2 * margin_px, tile_columns - 2 * margin_px
    down, across = (rows + kept_rows - 1) // kept_rows, (columns + kept_columns - 1) // kept_columns
    borders = (margin_px, margin_px + across * kept_columns - columns, margin_px, margin_px + down * kept_rows - rows)
    padded = functional.pad(image[0], borders, value=fill)
    tiles = padded.unfold(1, tile_rows, kept_rows).unfold(2, tile_columns, kept_columns).flatten(1, 2).transpose(0, 1)
    groups = [tiles] if is_traced(rows, columns) else tiles.split(TILES_ON_A_CPU if image.is_cpu else TILES_ON_A_GPU)
    kept = (..., slice(margin_px, margin_px + kept_rows), slice(margin_px, margin_px + kept_columns))
    centres = torch.cat([predict(group)[kept] for group in groups])
    mosaic = centres.unflatten(0, (down, across)).permute(2, 0, 3, 1, 4)
    return crop_like(mosaic.reshape(1, centres.shape[1], down * kept_rows, across * kept_columns), image)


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
