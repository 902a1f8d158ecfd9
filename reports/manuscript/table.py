"""The manuscript's table: a row per method, its columns, and a note that lets it be read alone."""

import math
import textwrap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TypeVar

from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.manuscript import Manuscript
from ldct_bench.evaluation.selection import Pick
from ldct_bench.metrics.paired import ALPHA
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.store.records import INPUT

from ..layout.document import MISSING, Cell, Table
from ..layout.style import joined
from ..prose import provenance
from ..prose.methodology import cite
from ..scores.tables import marked
from . import limits
from .kinds import Score, windowed
from .markup import Markup, name_of
from .quantity import HIGHEST, LOWEST, Column

HEADING_LETTERS = 14
_Value = TypeVar("_Value", bound=Hashable)


def cited_name(manuscript: Manuscript, pick: Pick) -> str:
    """Name a method, with its paper unless it is the author's, or the author's LaTeX for it cites one."""
    if pick in manuscript.ours or r"\cite" in manuscript.latex.get(pick, ""):
        return name_of(pick)
    return name_of(pick) + cite(manuscript.selections[0].method(pick).card.citation)


def _heading(column: Column) -> str:
    quantity = column.quantity
    lines = textwrap.wrap(column.title, HEADING_LETTERS, break_long_words=False, break_on_hyphens=False)
    unit = f" ({quantity.unit})" if quantity.unit else ""
    return "\n".join(lines) + unit + {HIGHEST: " ↑", LOWEST: " ↓"}.get(quantity.ideal or 0, "")


def _cells(column: Column, picks: Sequence[Pick]) -> list[Cell]:
    """Give a column's cells, with the best and the second best marked, and a star where a test finds a difference."""
    quantity, reading = column.quantity, column.reading
    cells = [reading.cells.get(pick, Cell(MISSING, math.nan)) for pick in picks]

    def merit(pick: Pick, value: float | None) -> float:
        if quantity.ideal is None or value is None or not reading.is_ranked:
            return math.nan
        if pick.key == INPUT and not quantity.ranks_input:
            return math.nan
        return math.copysign(1, quantity.ideal) * value if math.isinf(quantity.ideal) else -abs(value - quantity.ideal)

    ranks = marked([Cell("", merit(pick, cell.value)) for pick, cell in zip(picks, cells, strict=True)])
    return [
        replace(cell, rank=ranked.rank, starred=reading.differs.get(pick, False))
        for pick, cell, ranked in zip(picks, cells, ranks, strict=True)
    ]


def scope(subset: Sequence[Column], columns: Sequence[Column]) -> str:
    """Name some of the columns as briefly as can be: by their titles, by their groups, or by both."""
    titles, groups = (list(dict.fromkeys(getattr(column, key) for column in subset)) for key in ("title", "group"))
    if sum(column.title in titles for column in columns) == len(subset):
        return joined(titles)
    if all(groups) and sum(column.group in groups for column in columns) == len(subset):
        return "; ".join(groups)
    by_group = {group: joined(column.title for column in subset if column.group == group) for group in groups}
    return ", ".join(f"{names} ({group})" if group else names for group, names in by_group.items())


def _by(columns: Sequence[Column], value_of: Callable[[Column], _Value]) -> dict[_Value, list[Column]]:
    groups: dict[_Value, list[Column]] = {}
    for column in columns:
        groups.setdefault(value_of(column), []).append(column)
    return groups


def _scoped(subset: Sequence[Column], columns: Sequence[Column], words: str) -> str:
    text = words if len(subset) == len(columns) else f"{scope(subset, columns)}: {words}"
    return f"{text[0].upper() if text.split()[0].islower() else text[0]}{text[1:]}."  # sFRC stays


def _title(manuscript: Manuscript, columns: Sequence[Column]) -> str:
    selections = manuscript.selections
    if all(column.quantity.varies_with == "nothing" for column in columns):
        return "Cost of each method."
    doses = list(dict.fromkeys(block.dose for selection in selections for block in selection.blocks))
    what = "Image quality" + " and cost" * any(column.quantity.varies_with == "nothing" for column in columns)
    if len(selections) > 1:
        data = joined(selection.dataset for selection in selections)
    else:
        part = selections[0].blocks[0].part
        data = limits.in_authors_words(selections[0].runs[0].results.data.index.title) + f", {part} scans" * bool(part)
    dose = " by dose" if len(doses) > 1 else f" at {dose_label(doses[0])}" if doses[0] else ""
    return f"{what}{dose} on {data}."


def _what_the_figures_are(manuscript: Manuscript, columns: Sequence[Column]) -> list[str]:
    first = manuscript.selections[0]
    sentences = [
        _scoped(subset, columns, basis) for basis, subset in _by(columns, lambda c: c.reading.basis).items() if basis
    ]
    scores = [column for column in columns if isinstance(column.quantity, Score)]
    for (protocol, part), subset in _by(
        windowed(scores), lambda c: (c.place.block.protocol, c.place.block.part)
    ).items():
        scans = f"{part} scans" if part else "images"
        sentences.append(_scoped(subset, scores, f"scores are of {scans} {protocol_named(protocol).description}"))
    if scores and any(first.method(pick).seeds > 1 for pick in first.picks):
        sentences.append("Seeds are averaged first.")
    return sentences


def _ideal_in_words(column: Column) -> str:
    """Name the value that is best, unless an arrow tells."""
    if (ideal := column.quantity.ideal) is None or math.isinf(ideal):
        return ""
    return format(ideal, ".0%" if "%" in column.quantity.pattern else "g") if ideal else "zero"


def _what_bold_means(columns: Sequence[Column], cells: Sequence[Sequence[Cell]]) -> list[str]:
    ranked = [
        column for column, column_cells in zip(columns, cells, strict=True) if any(cell.rank for cell in column_cells)
    ]
    if not ranked:
        return []
    sentences = ["Best in bold, second best underlined."]
    for ideal, subset in _by(ranked, _ideal_in_words).items():
        sentences += [f"In {scope(subset, columns)}, the best is nearest {ideal}."] if ideal else []
    if unranked := [column for column in columns if not any(column is other for other in ranked)]:
        sentences.append(f"No best is marked in {scope(unranked, columns)}.")
    return sentences


def _what_stars_mean(manuscript: Manuscript, columns: Sequence[Column]) -> list[str]:
    tested, sentences = [column for column in columns if column.reading.differs], []
    too_few = [column for column in columns if column.reading.subjects_needed]
    needed = max((column.reading.subjects_needed for column in too_few), default=0)
    if tested:
        where = f" Tests were made in {scope(tested, columns)} alone." * (len(tested) < len(columns))
        sentences.append(f"* Differs from {name_of(manuscript.baseline)}, p ≤ {ALPHA:g} with Holm's correction.{where}")
    if too_few and tested:
        sentences.append(f"A test in {scope(too_few, columns)} would need {needed} subjects.")
    elif too_few:
        sentences.append(f"No test of significance is made, since that needs {needed} subjects.")
    verdicts = [
        f"{'holds' if holds else 'is not established'} in {scope(subset, columns)}"
        for holds, subset in _by(columns, lambda column: column.reading.lead_holds).items()
        if holds is not None
    ]
    return sentences + [f"The lead of the best over the second best {', and '.join(verdicts)}."] * bool(verdicts)


def _column_notes(columns: Sequence[Column]) -> list[str]:
    """Give each note once. One that does not hold in all of a quantity's groups names those that it holds in."""
    sentences = []
    for note in dict.fromkeys(note for column in columns for note in column.reading.notes if note):
        subset = [column for column in columns if note in column.reading.notes]
        alike = [column for column in columns if column.title in {other.title for other in subset}]
        groups = "; ".join(dict.fromkeys(column.group for column in subset))
        sentences.append(note if len(subset) == len(alike) else f"{groups}: {limits.lower_first(note)}")
    return sentences


def paper_table(manuscript: Manuscript, columns: Sequence[Column]) -> Table:
    """Arrange the columns. The names and the caption are sentences for `Markup`."""
    first = manuscript.selections[0]
    cells = [_cells(column, first.picks) for column in columns]
    sentences = [
        manuscript.caption or _title(manuscript, columns),
        *([_title(manuscript, columns)] if manuscript.caption else []),
        *_what_the_figures_are(manuscript, columns),
        *_what_bold_means(columns, cells),
        *_what_stars_mean(manuscript, columns),
        *_column_notes(columns),
        *["A dash marks what does not apply or was not measured."]
        * any(c.text == MISSING for column_cells in cells for c in column_cells),
        *limits.of_methods(manuscript, limits.seen_hu(columns)),
        *limits.of_budgets(first),
        *limits.of_data(manuscript),
        *provenance.left_out(manuscript.left_out),
    ]
    rows = [[Cell(cited_name(manuscript, pick)), *row] for pick, *row in zip(first.picks, *cells, strict=True)]
    groups = ["", *(column.group for column in columns)]
    return Table("table", "\n".join(sentences), ["Method", *map(_heading, columns)], rows, spans=groups * any(groups))


def written_out(table: Table, markup: Markup) -> Table:
    """Give the names as text, with their LaTeX beside it, and the caption as text."""
    rows = [[Cell(markup.plain(name.text), latex=markup.latex(name.text)), *cells] for name, *cells in table.rows]
    return replace(table, rows=rows, caption=markup.plain(table.caption).replace("\n", " "))
