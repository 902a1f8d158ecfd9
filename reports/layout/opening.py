"""The first screen before it has a format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ldct_bench.evaluation.scorecard import Standing

from .document import Cell, Table


class Axis(NamedTuple):
    """The scale of the gains."""

    low_db: float
    high_db: float
    ticks_db: Sequence[float]

    def percent(self, gain_db: float) -> float:
        """Return how far from the left a gain lies."""
        return round(100 * (gain_db - self.low_db) / (self.high_db - self.low_db), 2)


class OpeningColumn(NamedTuple):
    """A column's title, a few plain words on it, and the name of the table that holds its evidence."""

    title: str
    hint: str
    evidence: str


class OpeningRow(NamedTuple):
    """A method's row. `cells` are those of `Opening.columns`, and `details` say more of each."""

    rank: int | None
    standing: Standing
    name: Cell
    psnr: Cell
    gain: Cell
    cells: Sequence[Cell]
    details: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Opening(Table):
    """The answer and its scorecard. The page and report.tex draw it, and other formats take it as a plain table."""

    headline: str
    price: str
    limits: str
    axis: Axis
    shown_rows: Sequence[OpeningRow]
    psnr_column: OpeningColumn
    gain_column: OpeningColumn
    columns: Sequence[OpeningColumn]
    interval_note: str
    test_note: str
    worry_note: str
    remarks: str

    @property
    def has_rivals(self) -> bool:
        return any(row.standing == Standing.NOT_TOLD_APART for row in self.shown_rows)
