"""Readers' ratings: reading the files that the page saves."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest
from ldct_bench.core.spreadsheet import read_rows
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import ReaderKey
from ldct_bench.store.tables import read_table, write_table

CRITERIA = {
    "noise": "Noise suppression",
    "artefacts": "Artefact suppression",
    "detail": "Detail",
    "overall": "Overall quality",
}
REFERENCE = "(reference)"
_COLUMNS = {name: (name,) for name in ("reader", "image", *CRITERIA)} | {"artefacts": ("artefacts", "artifacts")}


def fingerprint(summary: Summary, method: str, case: str) -> str:
    """Tells whether a rated image is still the one that the run holds."""
    applied = summary.results.applied.fingerprint if case.startswith("applied") else ""
    return digest(summary.first_job(method).spec(), applied) if method in summary.methods else ""


def add_ratings(run: RunFolder, files: Sequence[Path]) -> None:
    """Merge files into ratings.csv. A reader's newer rating of an image replaces the stored one."""
    if not run.has(ReaderKey):
        raise UsageError(f"{run.path} has no reader study: make one with `ldct-bench readers`")
    known, path = run.read(ReaderKey).images, run.path / "ratings.csv"
    given: dict[tuple[str, str], list[float]] = {}
    for row in (row for file in files for row in read_rows(file, _COLUMNS, ("reader", "image"), tuple(CRITERIA))):
        if (code := row["image"].lower()) not in known:
            raise UsageError(f"{row.where}: image {row['image']!r} is not of this run's reader study. Check the run")
        if bad := next((name for name in CRITERIA if not re.fullmatch(r"([1-5]([.,]0{1,2})?)?", row[name])), None):
            raise UsageError(f"{row.where}: {bad} is {row[bad]!r}. Write 1, 2, 3, 4 or 5, or leave it empty")
        values = [float(row[name][:1] or "nan") for name in CRITERIA]
        if not np.array_equal(given.setdefault((row["reader"], code), values), values, equal_nan=True):
            raise UsageError(f"{row.where}: {row['reader']} rates this image twice. Give each reader's last file only")
    new = pd.DataFrame([[*key, *values] for key, values in given.items()], columns=["reader", "image", *CRITERIA])
    merged = pd.concat([read_table(path), new] if path.exists() else [new]).dropna(subset=list(CRITERIA), how="all")
    write_table(path, merged.drop_duplicates(["reader", "image"], keep="last"))


def unblinded(summary: Summary) -> tuple[pd.DataFrame, int]:
    """Ratings with their `method` and `case`, and how many were left out because that method has since changed."""
    folder = summary.results.folder
    images = folder.read(ReaderKey).images
    ratings = read_table(folder.path / "ratings.csv")
    rated = [images[code] for code in ratings["image"]]
    current = np.array([one.source == fingerprint(summary, one.method, one.case) for one in rated], dtype=bool)
    ratings = ratings.assign(method=[one.method for one in rated], case=[one.case for one in rated])
    return ratings.loc[current], int((~current).sum())
