"""All that `paper` has decided, for the report that draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ldct_bench.data.index import Region
from ldct_bench.evaluation.selection import Pick, Selection


@dataclass(frozen=True)
class Manuscript:
    """What the table and the text say. Nothing in them needs a pixel.

    Attributes:
        selections: One for each data set. All have the same methods.
        metrics: The columns, as the author named them.
        regions: As the author named them.
        ours: The author's own methods.
        latex: The author's LaTeX for a method's name.
        left_out: The titles of methods that would be shown, had they not failed.
        with_spread: Give SDs and intervals.
        caption: The table's, if the author gave one.
        column_pt: The width up to which the table takes one column. None leaves that to the manuscript's class.
        text_pt: The width beyond which the table is split.
    """

    selections: Sequence[Selection]
    baseline: Pick
    metrics: Sequence[str]
    regions: Sequence[str] = ()
    ours: Sequence[Pick] = ()
    latex: Mapping[Pick, str] = field(default_factory=dict)
    left_out: Sequence[str] = ()
    with_spread: bool = True
    caption: str = ""
    label: str = "main"
    column_pt: float | None = None
    text_pt: float = 512.0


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
class FigurePlan:
    """What the figure shows, of the first data set. `columns` is the number of panels in a row."""

    slices: Sequence[FigureSlice]
    window_hu: tuple[float, float]
    differences: bool
    columns: int | None
