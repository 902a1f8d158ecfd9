"""A table as CSV, and as text to paste."""

import csv
import io
import math

from ldct_bench.core.spreadsheet import as_text

from ..layout.document import Table


def _spreadsheet(table: Table) -> list[list[object]]:
    """Return rows of unrounded numbers, with SDs, bounds and notes in their own columns, and the caption last."""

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
        if any(cell.bounds for cell in cells):
            for end, word in enumerate(("from", "to")):
                bounds = (plain(cell.bounds[end]) if cell.bounds else "" for cell in cells)
                columns.append([f"{name} 95% CI {word}", *bounds])
        if any(cell.worrying for cell in cells):
            columns.append([f"{name} marked", *("yes" if cell.worrying else "" for cell in cells)])
        if any(notes := ["" if cell.bounds else as_text(cell.note) for cell in cells]):
            columns.append([f"{name} note", *notes])
    columns.append(["Caption", *(as_text(table.caption) if n == 0 else "" for n in range(len(table.rows)))])
    return [list(row) for row in zip(*columns, strict=True)]


def pasted_rows(table: Table) -> list[list[str]]:
    """Return the header, the rows as they are shown, and the caption. Intervals and notes get columns of their own."""
    columns = []
    for place, title in enumerate(table.header):
        cells, name = [row[place] for row in table.rows], title.replace("\n", " ")
        texts = (cell.text + "*" * cell.starred for cell in cells)
        columns.append([name, *texts])
        if any(cell.note for cell in cells):
            kind = "95% CI" if any(cell.bounds for cell in cells) else "note"
            columns.append([f"{name.rstrip(' ↑↓')} {kind}", *(cell.note for cell in cells)])
        if any(cell.worrying for cell in cells):
            columns.append([f"{name} marked", *("!" * cell.worrying for cell in cells)])
    return [[" ".join(text.split()) for text in row] for row in (*zip(*columns, strict=True), [table.caption])]


def csv_lines(table: Table) -> list[str]:
    """Return the header's line, and then each row's. A byte-order mark makes Excel read them as UTF-8."""
    lines = []
    for row in _spreadsheet(table):
        csv.writer(line := io.StringIO()).writerow(row)
        lines.append(line.getvalue())
    return ["\ufeff" + lines[0], *lines[1:]]
