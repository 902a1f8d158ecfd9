"""A reader study's ratings with their methods, and the statistics of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.crossed import CrossedMean, crossed_mean
from ldct_bench.metrics.paired import holm
from ldct_bench.reader_study.images import belongs_to, case_number, is_current, is_test
from ldct_bench.reader_study.ratings import stored_ratings
from ldct_bench.store.reader_key import REFERENCE, ReaderKey

_COLUMNS = ["reader", "image", "criterion", "grade", "method", "other", "case", "subject", "dose", "is_repeat", "code"]


@dataclass(frozen=True)
class Unblinded:
    """A row per rating.

    In a forced choice, `method` is the later of the two in the report, and `grade` is 1 if it was chosen, or else 0.
    `image` is the code of the first showing, and `dose` is empty for a scan without a reference.

    Attributes:
        outdated: How many ratings are of images that the run no longer has.
        asked: By code, the criteria of every image that is on the latest page or that anyone has rated.
        unknown: How many have a code that readers.json lacks.
    """

    rows: pd.DataFrame
    key: ReaderKey
    outdated: int
    unknown: int
    asked: Mapping[str, set[str]]


def unblinded(summary: Summary) -> Unblinded:
    results = summary.results
    ratings = stored_ratings(results.folder)
    key = results.folder.read(ReaderKey) if ratings and results.folder.has(ReaderKey) else ReaderKey()
    dataset_images = {
        code: image
        for code in {rated.image for rated in ratings}
        if (image := key.images.get(code)) and belongs_to(summary, image.case)
    }
    current, order, rows = (
        {code for code, image in dataset_images.items() if is_current(summary, image)},
        [REFERENCE, *summary.methods],
        [],
    )
    for (reader, code, criterion), rating in (
        (rated, rating) for rated, rating in ratings.items() if rated.image in current
    ):
        image, grade, number = dataset_images[code], rating.grade, case_number(dataset_images[code].case)
        method, *other = sorted(image.methods, key=order.index, reverse=True)
        if other:
            grade = int(image.methods[grade - 1] == method)
        if is_test(image.case):
            subject, dose = summary.tested[number].subject, dose_label(summary.tested[number].dose)
        else:
            subject, dose = results.applied.scans[number].name, ""
        rows.append(
            (
                reader,
                image.repeat_of or code,
                criterion,
                grade,
                method,
                "".join(other),
                image.case,
                subject,
                dose,
                bool(image.repeat_of),
                code,
            )
        )
    outdated = sum(rated.image in dataset_images and rated.image not in current for rated in ratings)
    unknown = sum(rated.image not in key.images for rated in ratings) if results.is_first_dataset else 0
    table = pd.DataFrame(rows, columns=_COLUMNS)
    asked = {str(code): set(names) for code, names in table.groupby("code")["criterion"]}
    if not key.latest:  # format 1 asked the same of every image
        asked = {code: set(key.criteria) for code in asked}
    for page in key.latest.values():
        designs = {bool(key.images[code].other) for code in page.codes} & set(table["other"] != "")
        asked |= {
            code: set(page.criteria) for code in page.codes if designs and belongs_to(summary, key.images[code].case)
        }
    return Unblinded(table, key, outdated, unknown, asked)


def one_rating_per_image(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep one rating per reader, image and criterion. A second showing counts only where the first has no rating."""
    return rows.sort_values("is_repeat", kind="stable").drop_duplicates(
        ["reader", "case", "method", "other", "criterion"]
    )


def mean_of(rows: pd.DataFrame, null: float = 0.0) -> CrossedMean:
    return crossed_mean(rows["grade"], rows["reader"].tolist(), rows["subject"].tolist(), null)


def with_holm(family: Mapping[str, CrossedMean]) -> dict[str, tuple[CrossedMean, float]]:
    """Return each mean with Holm's p. One that cannot be tested still counts towards the correction."""
    adjusted = holm([mean.p for mean in family.values()])
    return {name: (mean, p) for (name, mean), p in zip(family.items(), adjusted, strict=True)}


def differences(rows: pd.DataFrame, baseline: str) -> dict[str, tuple[CrossedMean, float]]:
    """Return each method minus the baseline, and Holm's p.

    The rows are of one criterion, and count where one reader rated both on one case.
    """
    base = rows.loc[rows["method"] == baseline, ["reader", "case", "grade"]]
    paired = rows[rows["method"] != baseline].merge(base, on=["reader", "case"], suffixes=("", "_of_baseline"))
    paired["grade"] -= paired["grade_of_baseline"]
    return with_holm(
        {str(method): mean_of(method_rows) for method, method_rows in paired.groupby("method", sort=False)}
    )


def by_reader(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one criterion's grades at one showing as (readers, images), with NaN where there is no rating."""
    return rows.pivot_table(index="reader", columns="image", values="grade")


def reader_pairs(readers: Sequence[str], grades: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each two readers' grades of the images that both rated."""
    for pair in combinations(readers, 2):
        yield " and ".join(pair), grades.reindex(list(pair)).dropna(axis=1)


def both_showings(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one reader's grades for one criterion as (first and second grade, images)."""
    return rows.pivot_table(index="is_repeat", columns="image", values="grade").reindex([False, True]).dropna(axis=1)
