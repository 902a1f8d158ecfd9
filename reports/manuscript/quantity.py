"""The model of a column: what is measured, where, and what is read there."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from ldct_bench.core.citation import Citation
from ldct_bench.evaluation.selection import Pick, Selection
from ldct_bench.evaluation.summary import Block, Summary

from ..layout.document import Cell

HIGHEST, LOWEST = math.inf, -math.inf


class Source(NamedTuple):
    """A run that gives methods to the table, with its own block at some place."""

    run: Summary
    block: Block
    picks: Sequence[Pick]


@dataclass(frozen=True)
class Place:
    """A data set, a dose and a region, as one of the first run's blocks."""

    selection: Selection
    block: Block

    def sources(self) -> Iterator[Source]:
        for n, picks in self.selection.picks_by_run.items():
            yield Source(self.selection.runs[n], self.selection.block_of(n, self.block), picks)


@dataclass(frozen=True)
class Reading:
    """A quantity's values at one place.

    Attributes:
        cells: Of the methods that have a value.
        basis: What the figures are, without a full stop: `mean over 3 subjects`.
        notes: Sentences that the figures cannot be read without.
        is_ranked: False if the values were not taken alike, so that none is the best.
        differs: For each method that was tested against the baseline, whether the difference is significant.
        subjects_needed: For a test, if the column would have had one with more subjects.
        lead_holds: Whether the best's lead over the second best is significant, if that was tested.
        is_lead_chosen: That test was of a pair which the scores chose.
    """

    cells: Mapping[Pick, Cell]
    basis: str = ""
    notes: Sequence[str] = ()
    is_ranked: bool = True
    differs: Mapping[Pick, bool] = field(default_factory=dict)
    subjects_needed: int = 0
    lead_holds: bool | None = None
    is_lead_chosen: bool = False


@dataclass(frozen=True)
class Quantity(ABC):
    """What a column measures.

    Attributes:
        name: As the author writes it.
        ideal: The best value is the one nearest to this. None if no value is the best.
        pattern: The format of a value.
        varies_with: `region` if it differs by data set, dose and region; `dose` if by the first two; else `nothing`.
        ranks_input: The untouched input can be the best.
        test: The name of its test of significance, if it has one.
    """

    name: str
    title: str
    unit: str = ""
    ideal: float | None = None
    pattern: str = ".2f"

    varies_with: ClassVar[Literal["nothing", "dose", "region"]] = "dose"
    ranks_input: ClassVar[bool] = False
    test: ClassVar[str] = ""

    @classmethod
    @abstractmethod
    def offered(cls, run: Summary) -> Sequence["Quantity"]:
        """List those of this kind that a run has, or could be given."""

    def lack(self, run: Summary, block: Block) -> str:
        """Say why a run has not measured it at a block's dose and region, or how it can. Empty if it has."""
        return ""

    @abstractmethod
    def read(self, place: Place, baseline: Pick, *, with_spread: bool) -> Reading:
        """Read the report's values for the shown methods."""

    @abstractmethod
    def prose(self, place: Place) -> list[str]:
        """Write the sentences of a Methods section on how it was measured. `[@key]` cites one of `citations`."""

    def citations(self, place: Place) -> list[Citation]:
        return []


@dataclass(frozen=True)
class Column:
    """A quantity at a place.

    Attributes:
        title: The quantity's, with its region unless the group names that.
        group: The heading that it shares with its neighbours, if the table has several.
    """

    quantity: Quantity
    place: Place
    title: str
    group: str
    reading: Reading
