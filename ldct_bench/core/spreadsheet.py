"""The text files that users write: CSV as spreadsheets save and open it, and TOML."""

import csv
import io
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ldct_bench.core.errors import UsageError

_FORMULA_START = re.compile(r"\s*[=+\-@]|['\t\r]")


class MissingHeadingsError(UsageError):
    """The file is not the kind of table that was asked for."""


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a user's text as a formula."""
    return f"'{cell}" if _FORMULA_START.match(cell) else cell


def from_text(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell[1:]) else cell


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it again as UTF-8 ('CSV UTF-8' in Excel)") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = "; write paths with / or in 'single quotes'" if re.search(r'"[^"\n]*\\', text) else ""
        raise UsageError(f"{path} is not valid TOML: {error}{hint}") from None


@dataclass(frozen=True)
class Row:
    """`where` names the file and line, for messages. An absent column reads as empty; `unread` has the others."""

    where: str
    cells: Mapping[str, str]
    unread: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def heading(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def read_rows(
    path: Path, columns: Mapping[str, Collection[str]], required: Collection[str], present: Collection[str] = ()
) -> list[Row]:
    """The rows below the first line that has the required headings, under comma, semicolon or tab.

    Args:
        columns: For each column, the headings that stand for it, in lower-case letters alone.
        required: Columns that must exist and be filled in every row.
        present: Columns that must exist, and may be empty.
    """
    text = read_text(path)
    meaning = {heading: column for column, headings in columns.items() for heading in headings}
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            header = [meaning.get(heading(cell)) for cell in cells]
            if {*required, *present} <= set(header):
                break
        else:
            continue
        if twice := next((name for name in header if name and header.count(name) > 1), None):
            raise UsageError(f"{path}, line {reader.line_num}: two columns mean '{twice}'. Rename one")
        rows, titles = [], cells
        for cells in reader:
            if not any(cell.strip() for cell in cells) or [meaning.get(heading(c)) for c in cells] == header:
                continue
            named = {
                name: from_text(cell.replace("\xa0", " ").strip())
                for name, cell in zip(header, cells, strict=False)
                if name
            }
            unread = {title: cell.strip() for title, name, cell in zip(titles, header, cells, strict=False) if not name}
            row = Row(f"{path}, line {reader.line_num}", named, unread)
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UsageError(f"{row.where}: more cells than headings. Quote cells that hold '{delimiter}'")
            if empty := next((name for name in required if not row[name]), None):
                raise UsageError(f"{row.where}: '{empty}' is empty. Fill it in or delete the row")
            rows.append(row)
        if not rows:
            raise UsageError(f"{path} has headings and no rows: add at least one")
        return rows
    raise MissingHeadingsError(f"{path} has no line with the headings {', '.join((*required, *present))}: add one")
