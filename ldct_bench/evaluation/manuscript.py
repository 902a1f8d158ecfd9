"""All that `paper` has decided, for the report that draws it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ldct_bench.data.index import Region
from ldct_bench.evaluation.selection import Pick, Selection


@dataclass(frozen=True)
class FigureSlice:
    """`number` is the first run's, and `profile` a line's ends as row, column, row and column."""

    number: int
    rule: str
    zooms: Sequence[Region]
    profile: tuple[int, int, int, int] | None


@dataclass(frozen=True)
class Manuscript:
    """`left_out` are sentences on methods that would be shown, had they not failed."""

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
