"""A report before it has a format. Every string is plain text; each format escapes it in its own way."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self, TypeAlias, TypeVar

from matplotlib.figure import Figure as Drawing

from ldct_bench.core.citation import Citation
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Block, Summary, nearest_quarter_dose
from ldct_bench.metrics.bootstrap import Estimate

MISSING = "–"
T = TypeVar("T")
Best: TypeAlias = Literal["high", "low", "zero"]


@dataclass(frozen=True)
class Cell:
    """A table's cell.

    `value` sorts the column and goes into CSV files, where `slice_mean`, `spread` and `bounds` get their own columns.

    A note may go `below`. `marks` are what a table must say of a method, and `link` a test pair's number and a method
    to view it with. A `worrying` value lies beyond a limit that the caption states. `latex` is typeset in place of
    `text`, unescaped.
    """

    text: str
    value: float | None = None
    spread: float | None = None
    slice_mean: float | None = None
    note: str = ""
    rank: Literal["best", "second", ""] = ""
    colour: str = ""
    latex: str = ""
    below: bool = False
    marks: tuple[str, ...] = ()
    starred: bool = False
    worrying: bool = False
    link: tuple[int, str] | None = None
    bounds: tuple[float, float] | None = None


def number(value: float | None, pattern: str) -> Cell:
    if value is None or not math.isfinite(value):
        return Cell(MISSING, math.nan)
    text = format(value, pattern)
    if not text.strip("-+0.%"):  # a zero has no minus sign
        text = format(0 * abs(value), pattern)
    return Cell(text.replace("-", "−"), value)


def interval(estimate: Estimate, pattern: str) -> str:
    """Write an estimate's interval, or nothing if it lacks a bound."""
    low, high = (number(bound, pattern).text for bound in (estimate.low, estimate.high))
    return f"{low} to {high}" if MISSING not in (low, high) else ""


def estimate_cell(estimate: Estimate, pattern: str) -> Cell:
    """Give the value, with its interval beneath."""
    note = interval(estimate, pattern)
    bounds = (estimate.low, estimate.high) if note else None
    return replace(number(estimate.value, pattern), note=note, below=True, bounds=bounds)


def is_leading_dose(summary: Summary, block: Block) -> bool:
    """Tell whether a block's dose is the nearest to a quarter among those of its body part."""
    return block.dose == nearest_quarter_dose(other for other in summary.blocks if other.part == block.part).dose


def title_and_notes(caption: str) -> tuple[str, str]:
    title, *notes = re.split(r"(?<=\.) (?=\S)", caption, maxsplit=1)
    return title, "".join(notes)


@dataclass(frozen=True)
class Table:
    """A table. Its caption's first sentence is its title.

    Attributes:
        name: A file's, so it never holds a user's text.
        tab: Names it among its neighbours, but for its `dose`, which one selector chooses for the whole page.
        printed: It goes into print too, where all that goes is shown at once.
        spans: For each column, the heading that it shares with its neighbours.
        best: By heading, which values are best in a column that has neither an arrow nor a best cell. The page sorts
            those first, and in any other such column the lowest.
    """

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    tab: str = ""
    dose: str = ""
    printed: bool = True
    spans: Sequence[str] = ()
    best: Mapping[str, Best] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """The caption's first sentence, with the dose if that does not name it."""
        title = title_and_notes(self.caption)[0]
        return title if self.dose in title else f"{title.removesuffix('.')}, at {self.dose}."

    @property
    def notes(self) -> str:
        return title_and_notes(self.caption)[1]

    def best_in(self, column: int) -> Best:
        heading, cells = self.header[column], [row[column] for row in self.rows]
        if "↑" in heading or "↓" in heading:
            return "high" if "↑" in heading else "low"
        values = [cell.value for cell in cells if cell.value is not None and math.isfinite(cell.value)]
        if any(cell.rank == "best" and cell.value == max(values) for cell in cells):
            return "high"
        return self.best.get(heading, "low")

    def ends_interval(self, column: int) -> bool:
        """Tell whether a column holds upper bounds, and so must stay beside the one before it."""
        return self.header[column] == "to"


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    drawing: Drawing | Path  # or a PDF that a job stored, with a PNG beside it
    has_images: bool = False
    tab: str = ""
    dose: str = ""
    printed: bool = True


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    """A paragraph, in which `[@key]` cites a reference.

    Attributes:
        is_finding: Its lead is what a folded section shows of itself.
        dose: The page shows it at this dose alone.
    """

    text: str
    lead: str = ""
    warning: bool = False
    is_finding: bool = False
    dose: str = ""
    printed: bool = True

    def of_block(self, summary: Summary, block: Block) -> Self:
        """Tie it to its block's dose, if that body part has others. Only that of the leading dose is printed."""
        if all(other.dose == block.dose for other in summary.blocks if other.part == block.part):
            return self
        return replace(self, dose=dose_label(block.dose), printed=is_leading_dose(summary, block))


@dataclass(frozen=True)
class Tabs:
    """Alternatives of one kind, such as a table per dose. A page shows one at a time."""

    items: Sequence[Table | Figure]
    first: int = 0

    @property
    def not_printed(self) -> str:
        """Say what print leaves out, and where that is. It is empty if all is printed."""
        if not (rest := [item for item in self.items if not item.printed]):
            return ""
        doses = ", ".join(dict.fromkeys(item.dose for item in rest if item.dose))
        kinds = dict.fromkeys("table" if isinstance(item, Table) else "figure" for item in rest)
        what = f"{len(rest)} more {' and '.join(kind + 's' * (len(rest) > 1) for kind in kinds)} of this kind"
        folders = " and ".join(f"{kind}s/" for kind in kinds)
        return f"Not printed: {what}{f', at {doses}' * bool(doses)}. See index.html, or the folder {folders}."


Shown = TypeVar("Shown", Table, Figure)
Item: TypeAlias = Heading | Text | Table | Figure | Tabs


def tabs(items: Sequence[Table | Figure], first: int = 0) -> list[Item]:
    return [Tabs(items, first)] if len(items) > 1 else list(items)


def of_block(item: Shown, block: Block, primary_block: Block) -> Shown:
    """Label an item with its block's dose. Only that of the primary dose is printed, and keeps its plain name."""
    if block.dose == primary_block.dose:
        return replace(item, dose=dose_label(block.dose))
    return replace(item, name=file_name(item.name, block), dose=dose_label(block.dose), printed=False)


def file_name(kind: str, block: Block) -> str:
    part = "" if block.part in ("", block.protocol) else f"-on-{block.part}"
    return f"{kind}-{block.protocol}{part}" + (f"-dose{100 * block.dose:g}".replace(".", "p") if block.dose else "")


@dataclass(frozen=True)
class Section:
    """A section. The page shows one that `is_folded` as its title and its findings, until it is opened."""

    name: str
    title: str
    items: Sequence[Item]
    is_folded: bool = True

    @property
    def findings(self) -> list[Text]:
        return [text for text in self.all(Text) if text.is_finding]

    def all(self, kind: type[T]) -> Iterator[T]:
        for item in self.items:
            yield from (
                shown for shown in (item.items if isinstance(item, Tabs) else [item]) if isinstance(shown, kind)
            )


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    sections: Sequence[Section]
    methods_paragraph: str
    references: Sequence[Citation] = field(default_factory=list)

    def all(self, kind: type[T]) -> Iterator[T]:
        return (item for section in self.sections for item in section.all(kind))
