"""A table as CSV."""

import csv
import io
import math

from ldct_bench.core.spreadsheet import as_text

from ..layout.document import Table


def _spreadsheet(table: Table) -> list[list[object]]:
    """Return rows of unrounded numbers, with SDs and notes in columns of their own, and the caption in the last."""

    def plain(value: float | None) -> object:
        return "" if value is None or math.isnan(value) else value

    columns: list[list[object]] = []
    for place, title in enumerate(table.header):
        cells, span = [row[place] for row in table.rows], table.spans[place] if table.spans else ""
        name = title.rstrip(" ↑↓").replace("\n", " ").replace("Δ", "Difference in")
        name = as_text(f"{name}, {span}" if span else name)
        columns.append([name, *(as_text(cell.text) if cell.value is None else plain(cell.value) for cell in cells)])
        if any(cell.slice_mean is not None for cell in cells):
            columns.append([f"{name} over slices", *(plain(cell.slice_mean) for cell in cells)])
        if any(cell.spread is not None for cell in cells):
            columns.append([f"{name} SD", *(plain(cell.spread) for cell in cells)])
        if any(cell.starred for cell in cells):
            columns.append([f"{name} significant", *("yes" if cell.starred else "" for cell in cells)])
        if any(cell.note for cell in cells):
            columns.append([f"{name} note", *(as_text(cell.note) for cell in cells)])
    columns.append(["Caption", *(as_text(table.caption) if n == 0 else "" for n in range(len(table.rows)))])
    return [list(row) for row in zip(*columns, strict=True)]


def csv_lines(table: Table) -> list[str]:
    """Return the header's line, and then each row's. A byte-order mark makes Excel read them as UTF-8."""
    lines = []
    for row in _spreadsheet(table):
        csv.writer(line := io.StringIO()).writerow(row)
        lines.append(line.getvalue())
    return ["\ufeff" + lines[0], *lines[1:]]
