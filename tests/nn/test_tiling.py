"""Tiles against the whole image."""

import pytest
import torch
from torch import nn

from ldct_bench.nn.tiling import tiled


@pytest.mark.parametrize("shape", [(70, 45), (8, 8)])
def test_tiles_equal_the_whole_image_where_the_margin_covers_the_receptive_field(shape):
    torch.manual_seed(0)
    layer, image = nn.Conv2d(3, 2, 5, padding=2), torch.randn(1, 3, *shape)
    torch.testing.assert_close(tiled(layer, image, tile_px=16, margin_px=2, fill=0), layer(image))
