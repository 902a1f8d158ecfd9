"""The CSV files of a run folder."""

import io
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_text
from ldct_bench.core.spreadsheet import as_text, from_text

JOB_COLUMNS = ["method", "variant", "train_dose", "fold", "seed"]
SLICE_COLUMNS = ["subject", "series", "slice", "dose", "region", "protocol", "metric", "value", "dataset"]
_TEXT_COLUMNS = (
    "method",
    "variant",
    "train_dose",
    "subject",
    "series",
    "region",
    "protocol",
    "metric",
    "size",
    "scan",
    "pseudonym",
    "device",
    "precision",
    "fast_paths",
    "measure",
    "condition",
    "dataset",
)


def _converted(column: "pd.Series[str]", convert: Callable[[str], str]) -> "pd.Series[str]":
    """Convert a column's texts, each distinct one once, since a million rows hold a few hundred."""
    changed = {text: convert(text) for text in column.unique() if convert(text) != text}
    return column.replace(changed) if changed else column


def write_table(path: Path, table: pd.DataFrame) -> None:
    text = {column: _converted(table[column], as_text) for column in _TEXT_COLUMNS if column in table}
    write_text(path, table.assign(**text).to_csv(index=False, lineterminator="\n"))


def read_table(path: Path) -> pd.DataFrame:
    """Read a run's CSV file. Names stay text, even `007` or `NA`; an empty number is NaN."""
    if not (content := path.read_bytes() if path.exists() else b"").endswith(b"\n"):
        raise UsageError(f"{path} is missing or cut short: restore it, or give the command that wrote it again")
    columns = pd.read_csv(io.BytesIO(content), nrows=0).columns
    text = columns.intersection(list(_TEXT_COLUMNS))
    empty_is_nan = {column: [""] for column in columns.difference(text)}
    table = pd.read_csv(
        io.BytesIO(content), dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=empty_is_nan
    )
    return table.assign(**{column: _converted(table[column], from_text) for column in text})
