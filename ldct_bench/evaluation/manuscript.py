"""All that `paper` has decided, for the report that draws it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ldct_bench.data.index import Region
from ldct_bench.evaluation.selection import Pick, Selection
from ldct_bench.evaluation.summary import Block
from ldct_bench.metrics.paired import Comparison


@dataclass(frozen=True)
class FigureSlice:
    """A slice that the figure shows.

    `number` is its pair's number in the first run, and `profile` a line's ends as row, column, row and column.
    """

    number: int
    rule: str
    zooms: Sequence[Region]
    profile: tuple[int, int, int, int] | None


@dataclass(frozen=True)
class Manuscript:
    """What the table and the figure show, and how.

    `left_out` are the titles of methods that would be shown, had they not failed.
    """

    selection: Selection
    left_out: Sequence[str]
    baseline: Pick
    slices: Sequence[FigureSlice]
    window_hu: tuple[float, float]
    differences: bool
    columns: int | None
    sd: bool
    label: str
    column_pt: float
    text_pt: float

    def tests(self, block: Block, metric: str) -> dict[str, Comparison]:
        """Give the tests against the baseline, of the methods that could be tested."""
        family = block.comparisons(self.baseline.name, metric)
        return {test.method: test for test in family if test.against == self.baseline.name and math.isfinite(test.p)}
