"""Readers' ratings: the files that the page saves, and ratings.csv, which has their columns.

A row is a reader, an image's code, a grade for each criterion, and for each the time at which it was given.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import counted
from ldct_bench.core.spreadsheet import Row, as_text, from_text, heading, read_rows
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.reader_key import ReaderKey
from ldct_bench.store.tables import write_table

FILE, TIME = "ratings.csv", "_time"
OnConflict = Literal["refuse", "keep", "replace"]


class Rated(NamedTuple):
    reader: str
    image: str
    criterion: str


class Rating(NamedTuple):
    """`time` is in UTC, and empty where a file has none."""

    grade: int
    time: str = ""
    where: str = ""


def reader_id(name: str) -> str:
    """“Anna” and “anna” are one reader."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def stored_ratings(run: RunFolder) -> dict[Rated, Rating]:
    """Under each reader's first spelling. Two spellings that an earlier format has with different grades stay two."""
    if not (run.path / FILE).exists():
        return {}
    table = pd.read_csv(run.path / FILE, dtype=str, keep_default_na=False)
    criteria = [str(name) for name in table.columns[2:] if not name.endswith(TIME)]
    found = {
        Rated(from_text(row["reader"]), row["image"], name): Rating(int(float(row[name])), row.get(name + TIME, ""))
        for row in table.to_dict("records")
        for name in criteria
        if row[name]
    }
    grades, spellings = dict[Rated, int](), dict[str, str]()
    apart = {
        reader_id(rated.reader)
        for rated, rating in found.items()
        if grades.setdefault(rated._replace(reader=reader_id(rated.reader)), rating.grade) != rating.grade
    }
    return {
        rated
        if reader_id(rated.reader) in apart
        else rated._replace(reader=spellings.setdefault(reader_id(rated.reader), rated.reader)): rating
        for rated, rating in found.items()
    }


def store_ratings(run: RunFolder, ratings: Mapping[Rated, Rating]) -> None:
    criteria, rows = list(dict.fromkeys(rated.criterion for rated in ratings)), dict[tuple[str, str], dict[str, str]]()
    for (reader, image, criterion), rating in ratings.items():
        row = rows.setdefault((reader, image), {"reader": as_text(reader), "image": image})
        row |= {criterion: str(rating.grade), criterion + TIME: rating.time}
    columns = ["reader", "image", *criteria, *(name + TIME for name in criteria)]
    write_table(run.path / FILE, pd.DataFrame(list(rows.values()), columns=columns).fillna(""))


def _time(row: Row, criterion: str) -> str:
    if not (text := row[criterion + TIME]):
        return ""
    try:
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        raise UsageError(
            f"{row.where}: {criterion}{TIME} is {text!r}. Write it as the page did, or leave it empty"
        ) from None
    return (
        time.replace(tzinfo=time.tzinfo or UTC)
        .astimezone(UTC)
        .isoformat(timespec="milliseconds")
        .replace("+00:00", "Z")
    )


def _read(file: Path, key: ReaderKey) -> Iterator[tuple[Rated, Rating]]:
    criteria = list(key.criteria | key.choice_criteria)
    columns = {name: [heading(name)] for name in ("reader", "image", *criteria, *(name + TIME for name in criteria))}
    if "artefacts" in columns and "artifacts" not in columns:
        columns["artefacts"].append("artifacts")
    rows = read_rows(file, columns, ("reader", "image"))
    for title in rows[0].unread if not set(criteria) <= set(rows[0].cells) else ():
        if (
            heading(title)
            and {row.unread.get(title, "") for row in rows} - {""}
            and all(re.fullmatch(r"\d?", row.unread.get(title, "")) for row in rows)
        ):
            raise UsageError(f"{file}: {unknown('criterion', title, criteria)}")
    for row in rows:
        if not (image := key.images.get(code := row["image"].lower())):
            raise UsageError(f"{row.where}: image {row['image']!r} is not of this run's reader study. Check the run")
        for name in (name for name in criteria if row[name]):
            if not (criterion := key.criteria_of(image).get(name)):
                raise UsageError(f"{row.where}: {name} was not asked of this image. Leave it empty")
            most = 2 if image.other else len(criterion.grades)
            if not re.fullmatch(rf"[1-{most}]([.,]0{{1,2}})?", row[name]):
                raise UsageError(
                    f"{row.where}: {name} is {row[name]!r}. Write a whole number from 1 to {most}, or leave it empty"
                )
            yield Rated(row["reader"], code, name), Rating(int(row[name][0]), _time(row, name), row.where)


def _latest(rated: Rated, given: Sequence[Rating]) -> Rating:
    """A rating without a time is from an earlier page than one with."""
    first, *others = sorted(given, key=lambda rating: rating.time, reverse=True)
    if rival := next((one for one in others if one.time == first.time and one.grade != first.grade), None):
        raise UsageError(
            f"{rival.where}: {rated.reader} rates this image twice, here and at {first.where}, and no time "
            "tells which is "
            "the later. Give each reader's last file only"
        )
    return first


@dataclass(frozen=True)
class Merged:
    ratings: dict[Rated, Rating]
    summary: str


def merged_ratings(run: RunFolder, files: Sequence[Path], on_conflict: OnConflict = "refuse") -> Merged:
    """The stored ratings with those of the files. Of two grades the later stays, and a blank changes nothing."""
    if not run.has(ReaderKey):
        raise UsageError(
            f"{run.path} has no readers.json, the key to its images: restore it, or name the run that the "
            "page was made of"
        )
    if on_conflict not in ("refuse", "keep", "replace"):
        raise unknown("on_conflict", on_conflict, ("refuse", "keep", "replace"))
    key, ratings, given = run.read(ReaderKey), stored_ratings(run), dict[Rated, list[Rating]]()
    known = {rated.reader for rated in ratings}
    spellings = {reader_id(rated.reader): rated.reader for rated in reversed(ratings)}
    for rated, rating in (one for file in files for one in _read(file, key)):
        name = rated.reader if rated.reader in known else spellings.setdefault(reader_id(rated.reader), rated.reader)
        given.setdefault(rated._replace(reader=name), []).append(rating)

    outcomes = Counter[str]()
    for rated, candidates in given.items():
        new, old = _latest(rated, candidates), ratings.get(rated)
        is_later = not old or new.time > old.time
        if old and old.grade != new.grade and new.time in ("", old.time):
            if on_conflict == "refuse":
                raise UsageError(
                    f"{new.where}: {rated.reader}'s {rated.criterion} is {new.grade}, the run has {old.grade}, and "
                    "no time tells "
                    "which is the later. Nothing was added: give --on-conflict replace if this file is the "
                    "newer, or else keep"
                )
            is_later, new = on_conflict == "replace", new._replace(time=old.time)
        if is_later:
            ratings[rated] = new
        outcomes["new" if not old else "known" if old.grade == new.grade else "corrected" if is_later else "older"] += 1
    summary = (
        f"{counted(len(given), 'rating')} of {counted(len({rated.reader for rated in given}), 'reader')}: "
        f"{outcomes['new']} new, "
        f"{outcomes['corrected']} corrected, {outcomes['known']} already known, {outcomes['older']} passed over for "
        "the run's later ones"
    )
    return Merged(ratings, summary)
