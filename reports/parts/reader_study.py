"""The section on readers' ratings."""

from itertools import combinations

import pandas as pd

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.reader_study.ratings import CRITERIA, REFERENCE, unblinded
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.agreement import weighted_kappa

from .document import Cell, Item, Table, Text, number
from .tables import mean_and_spread, name_cell


def reader_items(summary: Summary) -> list[Item]:
    if not (summary.results.path / "ratings.csv").exists():
        return []
    ratings, outdated = unblinded(summary)
    data = summary.results.data
    own_cases = {f"test {number}" for number in data.tested}
    is_first = summary.results is summary.results.whole.of_dataset()
    ratings = ratings[ratings["case"].isin(own_cases) | (ratings["case"].str.startswith("applied") & is_first)]
    if ratings.empty and not (outdated and is_first):
        return []
    readers = list(dict.fromkeys(ratings["reader"]))
    intro = (
        f"{counted(len(readers), 'reader')} rated single images, blinded and in random order, from 1 (unacceptable) "
        "to 5 (excellent). The figures describe these cases and readers; no test is made."
    )
    stale = f" {counted(outdated, 'rating')} of methods that were since refitted are left out." if outdated else ""
    items: list[Item] = [Text(intro + stale)]
    entries = summary.results.data.index.entries
    kinds = [
        f"test slices at {dose_label(entries[int(case.split()[1])].dose)}"
        if case.startswith("test")
        else "scans without a reference"
        for case in ratings["case"]
    ]
    for count, (what, some) in enumerate(ratings.groupby(pd.Series(kinds, ratings.index, str), sort=False), start=1):
        # Means over different cases or readers could not be compared.
        shared = some[some.groupby(["reader", "case"])["method"].transform("nunique") == some["method"].nunique()]
        rows = []
        for key in (REFERENCE, *summary.methods):
            if len(own := shared[shared["method"] == key]):
                cells = [mean_and_spread(own[name].mean(), own[name].std(), 2) for name in CRITERIA]
                rows.append(
                    [Cell("Reference") if key == REFERENCE else name_cell(summary, key), number(len(own), "d"), *cells]
                )
        caption = f"Mean ± SD of the ratings of {shared['case'].nunique()} {what}, over all readers."
        if len(shared) < len(some):
            caption += f" {counted(len(some) - len(shared), 'rating')} of incompletely rated cases are left out."
        header = ["Method", "Ratings", *(f"{title} ↑" for title in CRITERIA.values())]
        items.append(Table(f"ratings-{count}", caption, header, rows) if rows else Text(caption))
    rows = []
    for first, second in combinations(readers, 2):
        both = ratings[ratings["reader"] == first].merge(ratings[ratings["reader"] == second], on="image")
        kappas = [weighted_kappa(*both[[f"{name}_x", f"{name}_y"]].dropna().to_numpy().T) for name in CRITERIA]
        rows.append(
            [Cell(f"{first} and {second}"), number(len(both), "d"), *(number(kappa, ".2f") for kappa in kappas)]
        )
    if rows:
        caption = "Agreement between readers: Cohen's κ with quadratic weights, over the images that both rated."
        items.append(Table("agreement", caption, ["Readers", "Images", *CRITERIA.values()], rows))
    return items
