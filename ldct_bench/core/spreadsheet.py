"""The text files that users write: CSV as spreadsheets save and open it, and TOML."""

import codecs
import csv
import io
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ldct_bench.core.errors import UsageError

_FORMULA_START = re.compile(r"\s*[=+\-@]|['\t\r]")
_ESCAPED_PATH = re.compile(r"""(?m)^[^#'\n]*?("(?:[A-Za-z]:|\.\.?)\\[bfnrt][^"\n]*")""")
"""Such as "D:\\new\\test", which is valid TOML for a line break and a tab."""
_PATH_HINT = "; write paths with / or in 'single quotes'"
_NOT_IN_TEXT = re.compile(rb"[\x00-\x08]|^%PDF-")
MOST_TOML_LEVELS = 32


class MissingHeadingsError(UsageError):
    """The file is not the kind of table that was asked for."""


def as_text(cell: str) -> str:
    """Put an apostrophe before a user's text that a spreadsheet would otherwise run as a formula."""
    return f"'{cell}" if _FORMULA_START.match(cell) else cell


def from_text(cell: str) -> str:
    """Remove the apostrophe that `as_text` added."""
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell[1:]) else cell


def _read_text(path: Path, wanted: str, how_to_save: str) -> str:
    """Return a UTF-8 file's text. `wanted` and `how_to_save` are the advice for a file that is none."""
    try:
        with path.open("rb") as file:
            start = file.peek()  # a scan of gigabytes is refused unread
            if _NOT_IN_TEXT.search(start) and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise UsageError(f"{path} is not a text file that can be read here: give {wanted}")
            return io.TextIOWrapper(file, encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it again as {how_to_save}") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path") from None


def _is_within_limits(value: Any, levels: int = MOST_TOML_LEVELS) -> bool:
    """Tell whether later code can recurse over a TOML value and print it. A quoted key's dots may become levels."""
    if levels < 0:
        return False
    if isinstance(value, dict):
        return all(_is_within_limits(inner, levels - 1 - key.count(".")) for key, inner in value.items())
    if isinstance(value, list | tuple):
        return all(_is_within_limits(inner, levels - 1) for inner in value)
    return not isinstance(value, int) or value.bit_length() <= 64


def _outsized(where: str) -> UsageError:
    return UsageError(
        f"{where} has a value nested over {MOST_TOML_LEVELS} deep, or an integer of over 64 bits: no setting takes one"
    )


def within_limits(tables: dict[str, Any], where: str) -> dict[str, Any]:
    """Return tables of settings, unless they could be neither stored nor shown in a message."""
    if not _is_within_limits(tables):
        raise _outsized(where)
    return tables


def parse_toml(text: str, where: str) -> dict[str, Any]:
    """Return the tables of a TOML text, or raise an error that begins with `where`."""
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = _PATH_HINT if re.search("[Ee]scaped|hex value", str(error)) else ""
        raise UsageError(f"{where} is not valid TOML: {error}{hint}") from None
    except (RecursionError, ValueError):  # Python's own limits on depth and digits
        raise _outsized(where) from None
    if path := _ESCAPED_PATH.search(text):
        raise UsageError(f"{where}: TOML takes the \\ in {path[1]} for an escape{_PATH_HINT}")
    return within_limits(tables, where)


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(_read_text(path, "a TOML file", "UTF-8"), str(path))


@dataclass(frozen=True)
class Row:
    """A CSV row. `where` names the file and line. An absent column reads as empty; `unread` has unknown columns."""

    where: str
    cells: Mapping[str, str]
    unread: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def heading(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def whole_number(cell: str) -> int | None:
    """Return the count in a cell, also if it is written 12.0, 12,00 or 1.2E+01. 12.000 is none: it may be 12000."""
    if not re.fullmatch(r"\+?\d{1,9}([.,]0{1,2})?|\d([.,]\d+)?[eE]\+?0?\d", cell):
        return None
    value = float(cell.replace(",", "."))
    return int(value) if value.is_integer() else None


@dataclass(frozen=True)
class _CsvLines:
    """A CSV file's lines, under one delimiter."""

    path: Path
    lines: Sequence[str]
    delimiter: str

    def record_at(self, start: int) -> tuple[list[str], int]:
        """Return the cells of the record that begins at a line, and the index of the line after it.

        A quoted cell may hold line breaks, so a stray quote would take the rows below it for its text.
        """
        onwards = (self.lines[number] for number in range(start, len(self.lines)))
        reader = csv.reader(onwards, delimiter=self.delimiter, skipinitialspace=True)
        try:
            cells = next(reader)
            first, *later = record_lines = self.lines[start : start + reader.line_num]
            if not any("\n" in cell for cell in cells):
                return cells, start + 1
            next(csv.reader(record_lines, delimiter=self.delimiter, skipinitialspace=True, strict=True))
            # Two stray quotes, such as ditto marks, close each other. The lines between them are whole rows.
            width = first.count(self.delimiter)
            if width != len(cells) - 1 or all(line.count(self.delimiter) != width for line in later):
                return cells, start + len(record_lines)
        except csv.Error:
            if '"' not in self.lines[start]:
                raise UsageError(f"{self.path}, line {start + 1}: a cell is too long to read. Shorten it") from None
        raise UsageError(
            f'{self.path}, line {start + 1}: a quote (") opens a cell and is not closed in its row. Close or delete it'
        )

    def header(self, meaning: Mapping[str, str], needed: set[str]) -> tuple[list[str], int] | None:
        """Return the first record with the needed columns, as `record_at` does. What stands above it is no table."""

        def has_columns(cells: Sequence[str]) -> bool:
            return needed <= {meaning.get(heading(cell)) for cell in cells}

        for start, line in enumerate(self.lines):
            try:
                cells, end = self.record_at(start)
            except UsageError:
                if has_columns(line.split(self.delimiter)):
                    raise
                continue
            if has_columns(cells):
                return cells, end
        return None


def read_rows(
    path: Path, columns: Mapping[str, Collection[str]], required: Collection[str], present: Collection[str] = ()
) -> list[Row]:
    """Return the rows below the first line that has the required headings, under comma, semicolon, tab or bar.

    Args:
        columns: For each column, the headings that stand for it, in lower-case letters alone.
        required: Columns that must exist and be filled in every row.
        present: Columns that must exist, and may be empty.
    """
    needed = ", ".join((*required, *present))
    text = _read_text(path, f"a CSV file with the columns {needed}", "UTF-8 ('CSV UTF-8' in Excel)")
    lines = io.StringIO(f"{text}\n").readlines()  # so that a quote left open in the last line holds a break too
    meaning = {heading: column for column, headings in columns.items() for heading in headings}
    for delimiter in ",;\t|":
        table = _CsvLines(path, lines, delimiter)
        if header_record := table.header(meaning, {*required, *present}):
            break
    else:
        raise MissingHeadingsError(f"{path} has no line with the headings {needed}: give a CSV file that has one")
    titles, end = header_record
    header, rows = [meaning.get(heading(title)) for title in titles], []
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise UsageError(f"{path}, line {end}: two columns mean '{twice}'. Rename one")
    while end < len(lines):
        cells, end = table.record_at(end)
        if not any(cell.strip() for cell in cells) or [meaning.get(heading(cell)) for cell in cells] == header:
            continue
        named = {
            name: from_text(cell.replace("\xa0", " ").strip())
            for name, cell in zip(header, cells, strict=False)
            if name
        }
        unread = {title: cell.strip() for title, name, cell in zip(titles, header, cells, strict=False) if not name}
        row = Row(f"{path}, line {end}", named, unread)
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UsageError(f"{row.where}: more cells than headings. Quote cells that hold '{delimiter}'")
        if empty := next((name for name in required if not row[name]), None):
            raise UsageError(f"{row.where}: '{empty}' is empty. Fill it in or delete the row")
        rows.append(row)
    if not rows:
        raise UsageError(f"{path} has headings and no rows: add at least one")
    return rows
