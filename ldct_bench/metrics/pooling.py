"""Scores that sum up a map of local values, and so can be taken within a mask."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ldct_bench.core.masks import Pixels
from ldct_bench.metrics.filters import Plane


@dataclass(frozen=True)
class MapScorer:
    """Scores an image against one reference.

    Attributes:
        maps: Gives the image's maps, which are computed on the whole slice.
        pool: Makes a score of the maps, or of any of their cells.
        margin_px: The maps lack this border, where their window would leave the image.
        step_px: They have a cell for every so many pixels.
    """

    maps: Callable[[Plane], Sequence[Plane]]
    pool: Callable[..., float]
    margin_px: int = 0
    step_px: int = 1

    def __call__(self, y: Plane) -> float:
        return self.pool(*self.maps(y))

    def cells(self, pixels: Pixels, shape: Sequence[int]) -> Pixels:
        """Return the cells of the maps that stand for these pixels of an image."""
        if (self.margin_px, self.step_px) == (0, 1):
            return pixels
        rows, columns = (index - self.margin_px for index in pixels)
        height, width = (side - 2 * self.margin_px for side in shape)
        has_cell = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        if self.step_px > 1:
            has_cell &= (rows % self.step_px == 0) & (columns % self.step_px == 0)
        return rows[has_cell] // self.step_px, columns[has_cell] // self.step_px

    def pooled(self, maps: Sequence[Plane], cells: Pixels) -> float:
        """Return the score of some cells, or NaN if they are fewer than two."""
        return self.pool(*(local[cells] for local in maps)) if len(cells[0]) > 1 else math.nan
