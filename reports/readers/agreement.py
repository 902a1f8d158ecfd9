"""The reader study's tables of who rated how much, and of how far they agree with each other and themselves."""

from collections.abc import Mapping, Sequence

import pandas as pd

from ldct_bench.metrics.agreement import ordinal_alpha, weighted_kappa
from ldct_bench.reader_study import analysis
from ldct_bench.store.reader_key import Criterion

from ..layout.document import Cell, Table, number


def readers_of(rows: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(rows["reader"]))


def participation(ratings: analysis.Unblinded) -> Table:
    lines = []
    for reader, reader_rows in ratings.rows.groupby("reader", sort=False):
        whole = [ratings.asked[str(code)] <= set(names) for code, names in reader_rows.groupby("code")["criterion"]]
        counts = (
            sum(whole),
            len(whole) - sum(whole),
            len(ratings.asked) - len(whole),
            reader_rows["case"].nunique(),
            len(reader_rows),
        )
        lines.append([Cell(str(reader)), *(number(count, "d") for count in counts)])
    caption = (
        f"Who rated how much. Of the {len(ratings.asked)} images or pairs that are on the latest page or that anyone "
        "rated, repeats included. A blank is no rating."
    )
    return Table("readers", caption, ["Reader", "Images\nrated", "In part", "Not rated", "Slices", "Ratings"], lines)


def _kappa(grades: pd.DataFrame) -> Cell:
    return number(weighted_kappa(*grades.to_numpy()) if grades.size else None, ".2f")


def between_readers(rows: pd.DataFrame, criteria: Mapping[str, Criterion], name: str, tab: str) -> list[Table]:
    readers, first = readers_of(rows), analysis.one_rating_per_image(rows)
    grades = [analysis.by_reader(first[first["criterion"] == criterion]) for criterion in criteria]
    lines: list[Sequence[Cell]] = []
    for shared in zip(*(analysis.reader_pairs(readers, table) for table in grades), strict=True):
        if count := max(both.shape[1] for _, both in shared):
            lines.append([Cell(shared[0][0]), number(count, "d"), *(_kappa(both) for _, both in shared)])
    if not lines:
        return []
    rated_twice = max(int((table.count() > 1).sum()) for table in grades)
    lines.append(
        [Cell("All (α)"), number(rated_twice, "d"), *(number(ordinal_alpha(table), ".2f") for table in grades)]
    )
    caption = (
        "Agreement between readers. For two, Cohen's κ with quadratic weights over the images that both "
        "rated; for all, "
        "Krippendorff's ordinal α. 1 is full agreement, and 0 that of chance. Neither is defined where all "
        "grades are equal."
    )
    header = ["Readers", "Images", *(criterion.title for criterion in criteria.values())]
    return [Table(name, caption, header, lines, tab, best=dict.fromkeys(header[1:], "high"))]


def within_readers(rows: pd.DataFrame, criteria: Mapping[str, Criterion], name: str, tab: str) -> list[Table]:
    lines = []
    for reader, reader_rows in rows.groupby("reader", sort=False):
        showings = [
            analysis.both_showings(reader_rows[reader_rows["criterion"] == criterion]) for criterion in criteria
        ]
        if count := max(both.shape[1] for both in showings):
            cells = []
            for both in showings:
                same = (both.iloc[0] == both.iloc[1]).mean() if both.size else None
                cells += [_kappa(both), number(same, ".0%")]
            lines.append([Cell(str(reader)), number(count, "d"), *cells])
    caption = (
        "Each reader's consistency. Over the images that were shown twice, unannounced: Cohen's κ with "
        "quadratic weights "
        "between the two showings, and the share that got the same grade. All other tables take the first showing."
    )
    header = [
        "Reader",
        "Repeats",
        *(f"{criterion.title}\n{what}" for criterion in criteria.values() for what in ("κ", "same")),
    ]
    return [Table(name, caption, header, lines, tab, best=dict.fromkeys(header[1:], "high"))] if lines else []
