"""Every table as Markdown and as CSV."""

import re
from pathlib import Path

from ldct_bench import Report, register
from ldct_bench.store.results import Results

from .content import Content, content
from .formats.csv_table import csv_lines
from .layout.document import Cell, Table


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


def markdown(table: Table) -> str:
    def shown(cell: Cell) -> str:
        text = {"best": "**{}**", "second": "<u>{}</u>", "": "{}"}[cell.rank].format(_markdown(cell.text))
        text += " **!**" * cell.worrying
        return f"{text} ({_markdown(cell.note)})" if cell.note else text

    rule = ["---", *["---:"] * (len(table.header) - 1)]
    rows = [list(map(_markdown, table.header)), rule, *(list(map(shown, row)) for row in table.rows)]
    return _markdown(table.caption) + "\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def write_plain_tables(report: Content, folder: Path) -> None:
    (folder / "tables").mkdir(exist_ok=True)
    for table in report.document.all(Table):
        (folder / "tables" / f"{table.name}.md").write_text(markdown(table), encoding="utf-8")
        (folder / "tables" / f"{table.name}.csv").write_bytes("".join(csv_lines(table)).encode())


@register("tables")
class PlainTables(Report):
    def write(self, results: Results, folder: Path) -> None:
        write_plain_tables(content(results), folder)
