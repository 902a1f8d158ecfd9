"""A report before it has a format. Every string is plain text; each format escapes it in its own way."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

from matplotlib.figure import Figure as Drawing

from ldct_bench.core.citation import Citation
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Block
from ldct_bench.metrics.bootstrap import Estimate

MISSING = "–"
T = TypeVar("T")


@dataclass(frozen=True)
class Cell:
    """A table's cell.

    `value` sorts the column and goes into CSV files, where `slice_mean` and `spread` get columns of their own.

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
    return replace(number(estimate.value, pattern), note=interval(estimate, pattern), below=True)


@dataclass(frozen=True)
class Table:
    """A table. Its caption's first sentence is its title.

    Attributes:
        name: A file's, so it never holds a user's text.
        tab: Names it among its neighbours, but for its `dose`, which one selector chooses for the whole page.
        printed: It goes into print too, where all that goes is shown at once.
        spans: For each column, the heading that it shares with its neighbours.
    """

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    tab: str = ""
    dose: str = ""
    printed: bool = True
    spans: Sequence[str] = ()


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
    """A paragraph, in which `[@key]` cites a reference."""

    text: str
    lead: str = ""
    warning: bool = False


@dataclass(frozen=True)
class Tabs:
    """Alternatives of one kind, such as a table per dose. A page shows one at a time."""

    items: Sequence[Table | Figure]
    first: int = 0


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
    name: str
    title: str
    items: Sequence[Item]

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
