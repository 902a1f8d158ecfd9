"""Every table as Markdown and as CSV."""

import csv
import math
import re
from pathlib import Path

from ldct_bench import Report, register
from ldct_bench.core.spreadsheet import as_text
from ldct_bench.store.results import Results

from .parts.content import content
from .parts.document import Cell, Table


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


def markdown(table: Table) -> str:
    def shown(cell: Cell) -> str:
        text = {"best": "**{}**", "second": "<u>{}</u>", "": "{}"}[cell.rank].format(_markdown(cell.text))
        return f"{text} ({_markdown(cell.note)})" if cell.note else text

    rule = ["---", *["---:"] * (len(table.header) - 1)]
    rows = [list(map(_markdown, table.header)), rule, *(list(map(shown, row)) for row in table.rows)]
    return _markdown(table.caption) + "\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def spreadsheet(table: Table) -> list[list[object]]:
    """Unrounded numbers, with SDs and notes in columns of their own, and the caption in the last."""

    def plain(value: float | None) -> object:
        return "" if value is None or math.isnan(value) else value

    columns: list[list[object]] = []
    for place, title in enumerate(table.header):
        cells, name = (
            [row[place] for row in table.rows],
            title.rstrip(" ↑↓").replace("\n", " ").replace("Δ", "Difference in"),
        )
        columns.append([name, *(as_text(cell.text) if cell.value is None else plain(cell.value) for cell in cells)])
        if any(cell.spread is not None for cell in cells):
            columns.append([f"{name} SD", *(plain(cell.spread) for cell in cells)])
        if any(cell.note for cell in cells):
            columns.append([f"{name} note", *(as_text(cell.note) for cell in cells)])
    columns.append(["Caption", *(as_text(table.caption) if n == 0 else "" for n in range(len(table.rows)))])
    return [list(row) for row in zip(*columns, strict=True)]


@register("tables")
class PlainTables(Report):
    def write(self, results: Results, folder: Path) -> None:
        (folder / "tables").mkdir(exist_ok=True)
        for table in content(results).document.all(Table):
            (folder / "tables" / f"{table.name}.md").write_text(markdown(table), encoding="utf-8")
            # The byte-order mark makes Excel read the file as UTF-8.
            with (folder / "tables" / f"{table.name}.csv").open("w", encoding="utf-8-sig", newline="") as file:
                csv.writer(file).writerows(spreadsheet(table))
