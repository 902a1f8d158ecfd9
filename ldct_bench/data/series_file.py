"""The series file: a CSV table that says what each series of a phantom is."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.files import write_text
from ldct_bench.core.spreadsheet import Row, as_text, read_rows

POSITIONS, REPEATS, TRUTH = "positions", "repeats", "truth"
_UNITS = {"mgy": "mGy", "mas": "mAs", "%": "%"}
_NUMBER = r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d{1,2})?"
_COLUMNS = {
    "series": ("series",),
    "reconstruction": ("reconstruction",),
    "dose": ("dose",),
    "unit": ("unit", "doseunit"),
    "baseline": ("baseline",),
    "slices": ("slices",),
    "inserts": ("inserts",),
    "pixel_mm": ("pixelmm",),
    "hu_offset": ("huoffset",),
    "note": ("note", "notes", "comment", "comments"),
}
_ANSWERS = dict.fromkeys(("yes", "y", "true", "1", "x"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


@dataclass(frozen=True)
class SeriesRow:
    """What one series is. In a file that has yet to be filled in, the reconstruction or the dose may be missing.

    Attributes:
        series: Its folder or first file, under the folder of scans.
        slices: What its slices are: `POSITIONS` along the phantom, `REPEATS` of one position, or a noise-free `TRUTH`.
        hu_offset: What to add to the stored values of a file that is not DICOM.
    """

    series: str
    reconstruction: str = ""
    dose: float | None = None
    unit: str = ""
    is_baseline: bool = False
    slices: str = POSITIONS
    has_inserts: bool = True
    pixel_mm: float | None = None
    hu_offset: float | None = None
    note: str = ""


def number_in(row: Row, column: str, *, positive: bool = False) -> float | None:
    """Return a cell's number, with a decimal point or comma, or None if the cell is empty."""
    if not (cell := row[column].replace("−", "-")):
        return None
    if re.fullmatch(r"[+-]?[1-9][.,]\d{3}" if "hu" in column else r"[+-]?[1-9]\d{0,2},000", cell):
        raise UsageError(f"{row.where}: {column} is {cell!r}, which can be read in two ways. Drop any thousands mark")
    value = float(cell.replace(",", ".")) if re.fullmatch(_NUMBER, cell) else None
    if value is None or abs(value) > 1e6 or (positive and value <= 0):
        raise UsageError(f"{row.where}: {column} is {row[column]!r}. Write a {'positive ' * positive}number alone")
    return value


def choice_in(row: Row, column: str, choices: Collection[str], default: str) -> str:
    if (choice := row[column].lower() or default) not in choices:
        raise UsageError(f"{row.where}: {unknown(f'value of {column}', row[column], choices)}")
    return choice


def refuse_misspelt_columns(row: Row, columns: Collection[str]) -> None:
    """Refuse a filled column that is not read, if its heading is nearly that of one that is."""
    for title, cell in row.unread.items():
        if cell and get_close_matches(title.lower(), columns):
            raise UsageError(f"{row.where}: {unknown('column', title, columns)}")


def write_new_table(path: Path, rows: Iterable[Sequence[object]]) -> Path:
    """Write a CSV file at `path` or, if another is there, under the next free name. Return where it is."""
    content = io.StringIO()
    csv.writer(content).writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    text = f"\ufeff{content.getvalue()}"  # without the mark, Excel does not read UTF-8
    others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    names = itertools.chain([path], others)
    target = next(
        name for name in names if not name.exists() or (name.is_file() and name.read_bytes() == text.encode())
    )
    write_text(target, text)
    return target


def write_series_file(path: Path, rows: Iterable[SeriesRow]) -> Path:
    """Write the rows without overwriting a file, and return where they are."""
    cells = [
        (
            *(row.series, row.reconstruction, row.dose, row.unit, "yes" if row.is_baseline else "", row.slices),
            *("" if row.has_inserts else "no", row.pixel_mm, row.hu_offset, row.note),
        )
        for row in rows
    ]
    return write_new_table(path, [list(_COLUMNS), *cells])


def _series_row(row: Row, names: Collection[str], required: Sequence[str]) -> SeriesRow:
    refuse_misspelt_columns(row, _COLUMNS)
    if (name := row["series"].replace("\\", "/").removeprefix("./").rstrip("/")) not in names:
        raise UsageError(f"{row.where}: {unknown('series', name, names)}")
    slices = choice_in(row, "slices", (POSITIONS, REPEATS, TRUTH), POSITIONS)
    if slices != TRUTH and (empty := next((key for key in required if not row[key]), None)):
        raise UsageError(f"{row.where}: '{empty}' is empty. Fill it in, or delete the row to leave that series out")
    return SeriesRow(
        name,
        " ".join(row["reconstruction"].split()),
        number_in(row, "dose", positive=True),
        _UNITS[choice_in(row, "unit", _UNITS, "%")],
        _ANSWERS[choice_in(row, "baseline", _ANSWERS, "no")],
        slices,
        _ANSWERS[choice_in(row, "inserts", _ANSWERS, "yes")],
        number_in(row, "pixel_mm", positive=True),
        number_in(row, "hu_offset"),
    )


def read_series_file(
    path: Path, names: Collection[str], required: Sequence[str] = ("reconstruction", "dose", "unit")
) -> list[SeriesRow]:
    """Read a series file, whose series must be among `names`, and whose `required` columns must be filled in."""
    rows: dict[str, SeriesRow] = {}
    spellings: dict[str, str] = {}
    for line in read_rows(path, _COLUMNS, ["series"], required):
        row = _series_row(line, names, required)
        if row.series in rows:
            raise UsageError(f"{line.where}: {row.series} has a row already. Delete one")
        if (first := spellings.setdefault(row.reconstruction.casefold(), row.reconstruction)) != row.reconstruction:
            raise UsageError(f"{line.where}: '{row.reconstruction}' is '{first}' further up. Spell them alike")
        rows[row.series] = row
    if len(units := {row.unit for row in rows.values() if row.slices != TRUTH}) != 1:
        raise UsageError(f"{path} has doses in {' and '.join(sorted(units)) or 'no row'}: give all scans' in one unit")
    return list(rows.values())
