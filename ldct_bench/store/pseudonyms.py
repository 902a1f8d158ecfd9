"""What reports call the subjects of data that is not public, and the key in pseudonyms.csv."""

from dataclasses import replace
from typing import TypeAlias

import pandas as pd

from ldct_bench.data.index import Index
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.tables import read_table, write_table

Pseudonyms: TypeAlias = dict[str, dict[str, str]]
"""By `Entry.dataset`, and then by the subject's own name."""


def pseudonyms_of(index: Index) -> dict[str, str]:
    """Return each subject's pseudonym. Public data has none."""
    return (
        {} if index.public else {name: f"subject-{number:02d}" for number, name in enumerate(index.subjects, start=1)}
    )


def pseudonymised(index: Index) -> Index:
    names = pseudonyms_of(index)
    entries = tuple(replace(entry, subject=names.get(entry.subject, entry.subject)) for entry in index.entries)
    return replace(index, entries=entries, warnings=())


def write_pseudonyms(run: RunFolder, pseudonyms: Pseudonyms) -> None:
    rows = [(*pair, dataset) for dataset, names in pseudonyms.items() for pair in names.items()]
    if rows:
        table = pd.DataFrame(rows, columns=["subject", "pseudonym", "dataset"])
        write_table(run.path / "pseudonyms.csv", table if any(pseudonyms) else table.drop(columns="dataset"))


def read_pseudonyms(run: RunFolder) -> Pseudonyms:
    pseudonyms: Pseudonyms = {}
    if (key := run.path / "pseudonyms.csv").exists():
        for row in read_table(key).to_dict("records"):
            pseudonyms.setdefault(row.get("dataset", ""), {})[row["subject"]] = row["pseudonym"]
    return pseudonyms
