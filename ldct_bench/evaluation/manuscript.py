"""All that `paper` has decided, for the report that draws it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ldct_bench.data.index import Region
from ldct_bench.evaluation.selection import Pick, Selection
from ldct_bench.evaluation.summary import Block


@dataclass(frozen=True)
class FigureSlice:
    """`number` is the first run's, and `profile` a line's ends as row, column, row and column."""

    number: int
    rule: str
    zooms: Sequence[Region]
    profile: tuple[int, int, int, int] | None


@dataclass(frozen=True)
class Manuscript:
    """`left_out` are the titles of methods that would be shown, had they not failed."""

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

    @cached_property
    def p_holm(self) -> dict[tuple[Block, str], dict[str, float]]:
        """By block and metric: Holm's p against the baseline, of the methods that could be tested."""
        return {
            (block, metric): {
                one.method: one.p_holm
                for one in block.comparisons(self.baseline.name, metric)
                if math.isfinite(one.p_holm)
            }
            for block in self.selection.blocks
            for metric in block.metrics
        }
