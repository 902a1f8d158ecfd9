"""Readers' ratings: the files that the page saves, and ratings.csv, which has their columns.

A row is a reader, an image's code, a grade for each criterion, and for each the time at which it was given. Its
`reader_code` is random, and made by the browser in which the reader began: it tells apart two readers of one name.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import counted
from ldct_bench.core.spreadsheet import MissingHeadingsError, Row, as_text, from_text, heading, read_rows, whole_number
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.reader_key import ReaderKey
from ldct_bench.store.tables import write_table

FILE, TIME, READER_CODE = "ratings.csv", "_time", "reader_code"
OnConflict = Literal["refuse", "keep", "replace", "merge", "separate"]


class Rated(NamedTuple):
    reader: str
    image: str
    criterion: str


class Rating(NamedTuple):
    """A grade, with `time` in UTC or empty where a file has none.

    `where` is empty for a rating that the run has stored.
    """

    grade: int
    time: str = ""
    where: str = ""
    reader_codes: frozenset[str] = frozenset()


def reader_id(name: str) -> str:
    """Return a name in the form in which names are compared: “Anna” and “anna” are one reader."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def stored_ratings(run: RunFolder) -> dict[Rated, Rating]:
    """Return the run's ratings, under each reader's first spelling.

    Two spellings that an earlier format has with different grades stay two.
    """
    if not (run.path / FILE).exists():
        return {}
    table = pd.read_csv(run.path / FILE, dtype=str, keep_default_na=False)
    criteria = [str(name) for name in table.columns[2:] if not name.endswith(TIME) and name != READER_CODE]
    stored = {
        Rated(from_text(row["reader"]), row["image"], name): Rating(
            int(float(row[name])), row.get(name + TIME, ""), reader_codes=frozenset(row.get(READER_CODE, "").split())
        )
        for row in table.to_dict("records")
        for name in criteria
        if row[name]
    }
    grades, spellings = dict[Rated, int](), dict[str, str]()
    apart = {
        reader_id(rated.reader)
        for rated, rating in stored.items()
        if grades.setdefault(rated._replace(reader=reader_id(rated.reader)), rating.grade) != rating.grade
    }
    return {
        rated
        if reader_id(rated.reader) in apart
        else rated._replace(reader=spellings.setdefault(reader_id(rated.reader), rated.reader)): rating
        for rated, rating in stored.items()
    }


def store_ratings(run: RunFolder, ratings: Mapping[Rated, Rating]) -> None:
    criteria, rows = list(dict.fromkeys(rated.criterion for rated in ratings)), dict[tuple[str, str], dict[str, str]]()
    for (reader, image, criterion), rating in ratings.items():
        row = rows.setdefault((reader, image), {"reader": as_text(reader), "image": image})
        row |= {criterion: str(rating.grade), criterion + TIME: rating.time}
        row[READER_CODE] = " ".join(sorted(rating.reader_codes))
    columns = ["reader", "image", *criteria, *(name + TIME for name in criteria), READER_CODE]
    write_table(run.path / FILE, pd.DataFrame(list(rows.values()), columns=columns).fillna(""))


def _time(row: Row, criterion: str) -> str:
    if not (text := row[criterion + TIME]):
        return ""
    try:
        time = datetime.fromisoformat(text.upper())
        time = time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{row.where}: {criterion}{TIME} is {text!r}. Write it as the page did, or leave it empty"
        ) from None
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _rows(file: Path, criteria: Sequence[str]) -> list[Row]:
    names = ("reader", "image", READER_CODE, *criteria, *(name + TIME for name in criteria))
    columns = {name: [heading(name)] for name in names}
    if "artefacts" in columns and "artifacts" not in columns:
        columns["artefacts"].append("artifacts")
    try:
        rows = read_rows(file, columns, ("reader", "image"))
    except MissingHeadingsError:
        raise UsageError(
            f"{file} has no line with the headings reader, image: give the file ratings-NAME.csv, which a reader "
            "gets by pressing 'Save file' on the page"
        ) from None
    for title in rows[0].unread if not set(criteria) <= set(rows[0].cells) else ():
        if (
            heading(title)
            and {row.unread.get(title, "") for row in rows} - {""}
            and all(re.fullmatch(r"\d?", row.unread.get(title, "")) for row in rows)
        ):
            raise UsageError(f"{file}: {unknown('criterion', title, criteria)}")
    return rows


def _grades(row: Row, key: ReaderKey) -> Iterator[tuple[tuple[str, str], Rating]]:
    """Yield a row's ratings, by image and criterion."""
    if not (image := key.images.get(code := row["image"].lower())):
        raise UsageError(f"{row.where}: image {row['image']!r} is not of this run's reader study. Check the run")
    for name in (name for name in key.criteria | key.choice_criteria if row[name]):
        if not (criterion := key.criteria_of(image).get(name)):
            raise UsageError(f"{row.where}: {name} was not asked of this image. Leave it empty")
        most = 2 if image.other else len(criterion.grades)
        if not 1 <= (grade := whole_number(row[name]) or 0) <= most:
            raise UsageError(
                f"{row.where}: {name} is {row[name]!r}. Write a whole number from 1 to {most}, or leave it empty"
            )
        yield (code, name), Rating(grade, _time(row, name), row.where)


@dataclass
class _Reading:
    """One reader's work, as a file or the run has it. `ratings` are by image and criterion."""

    name: str
    where: str
    codes: frozenset[str] = frozenset()
    ratings: dict[tuple[str, str], Rating] = field(default_factory=dict)

    def shared(self, other: "_Reading") -> list[tuple[Rating, Rating]]:
        return [(ours, other.ratings[asked]) for asked, ours in self.ratings.items() if asked in other.ratings]

    def is_namesake(self, name: str) -> bool:
        """Tell whether this reader was called `name` before any number was added."""
        return bool(re.fullmatch(rf"{re.escape(reader_id(name))}( \(\d+\))?", reader_id(self.name)))

    def continues(self, other: "_Reading") -> bool:
        """Tell whether both have one origin: a reader's code, or a grade given in the same millisecond."""
        return bool(self.codes & other.codes) or any(
            ours.time and (ours.grade, ours.time) == (theirs.grade, theirs.time) for ours, theirs in self.shared(other)
        )

    def began_apart(self, other: "_Reading") -> bool:
        """Tell whether two that do not continue each other show signs of two sittings, and so perhaps of two people."""
        return bool(self.codes and other.codes) or any(
            ours.time and (theirs.time or ours.grade != theirs.grade) for ours, theirs in self.shared(other)
        )

    def contradictions(self, other: "_Reading") -> int:
        return sum(ours.grade != theirs.grade for ours, theirs in self.shared(other))


def _read(file: Path, key: ReaderKey) -> list[_Reading]:
    """Return a file's readings. An image's second row begins another, as in files that were pasted together."""
    readings, showings = dict[object, _Reading](), Counter[object]()
    for row in _rows(file, list(key.criteria | key.choice_criteria)):
        name, codes = row["reader"], frozenset(re.findall(r"r-[0-9a-f]{12}", row[READER_CODE].lower()))
        showings[showing := (reader_id(name), codes, row["image"].lower())] += 1
        reading = readings.setdefault((reader_id(name), codes, showings[showing]), _Reading(name, row.where, codes))
        reading.ratings.update(_grades(row, key))
    return [reading for reading in readings.values() if reading.ratings]


class _Study:
    """The run's readers, as files are added to them.

    Attributes:
        outcomes: What became of each rating in the files.
        doubts: The readings that may be one person's or two people's.
    """

    def __init__(self, stored: Mapping[Rated, Rating], on_conflict: OnConflict) -> None:
        self.readers: dict[str, _Reading] = {}
        self.on_conflict, self.outcomes, self.doubts = on_conflict, Counter[str](), list[str]()
        for (name, image, criterion), rating in stored.items():
            reader = self.readers.setdefault(name, _Reading(name, "the run"))
            reader.codes |= rating.reader_codes
            reader.ratings[image, criterion] = rating

    def _new_reader(self, reading: _Reading) -> _Reading:
        taken = set(map(reader_id, self.readers))
        names = (f"{reading.name} ({number})" if number > 1 else reading.name for number in count(1))
        name = next(name for name in names if reader_id(name) not in taken)
        return self.readers.setdefault(name, _Reading(name, reading.where))

    def _author(self, reading: _Reading) -> _Reading:
        """Return the reader whose work this is. A name alone decides only where nothing speaks against it."""
        namesakes = [reader for reader in self.readers.values() if reader.is_namesake(reading.name)]
        continued = [reader for reader in namesakes if reading.continues(reader)]
        if len(continued) > 1:
            raise UsageError(
                f"{reading.where} holds the work of both {continued[0].name} and {continued[1].name}, who are two "
                f"readers of this study. If they are one, move {FILE} away and import every file with "
                "--on-conflict merge"
            )
        if continued:
            return continued[0]
        renamed = [reader for reader in self.readers.values() if reader.codes & reading.codes]
        agreeing = [
            reader
            for reader in namesakes
            if reading.shared(reader) and not reading.contradictions(reader) and not reading.began_apart(reader)
        ]
        spelled = [reader for reader in namesakes if reader.name == reading.name]
        if not (candidates := [*renamed, *agreeing, *spelled, *namesakes]):
            return self._new_reader(reading)
        reader = candidates[0]
        differing = reading.contradictions(reader)
        if not (reading.began_apart(reader) or (differing and self.on_conflict == "separate")):
            return reader
        author = reader if self.on_conflict == "merge" else self._new_reader(reading)
        sign = "has the reader_code of" if renamed else "did not go on from the file of"
        self.doubts.append(
            f"{reading.name} ({reading.where}) {sign} {reader.name} ({reader.where}), and they differ in {differing} "
            f"of {counted(len(reading.shared(reader)), 'shared rating')}"
            + (f": counted as {author.name}" if self.on_conflict in ("merge", "separate") else "")
        )
        return author

    def _replaces(self, name: str, criterion: str, new: Rating, old: Rating) -> bool:
        """Decide between two grades of one reader where no time tells the later."""
        apart = "If they are two people, give --on-conflict separate"
        if old.where:
            raise UsageError(
                f"{new.where}: {name} rates this image twice, here and at {old.where}, and no time tells which is the "
                f"later. Give each reader's last file only. {apart}"
            )
        if self.on_conflict in ("refuse", "separate"):
            raise UsageError(
                f"{new.where}: {name}'s {criterion} is {new.grade}, the run has {old.grade}, and no time tells which "
                f"is the later. Nothing was added: give --on-conflict replace if this file is the newer, or else keep. "
                f"{apart}"
            )
        return self.on_conflict != "keep"

    def add(self, reading: _Reading) -> str:
        """Add a file's reading, and return the name of its reader."""
        reader = self._author(reading)
        reader.codes |= reading.codes
        for (image, criterion), new in reading.ratings.items():
            old = reader.ratings.get((image, criterion))
            if old and old.grade != new.grade and new.time in ("", old.time):
                is_later = self._replaces(reader.name, criterion, new, old)
            else:
                is_later = not old or new.time > old.time
            if is_later:
                reader.ratings[image, criterion] = new._replace(time=max(new.time, old.time if old else ""))
            self.outcomes[
                "new" if not old else "known" if old.grade == new.grade else "corrected" if is_later else "older"
            ] += 1
        return reader.name


@dataclass(frozen=True)
class Merged:
    ratings: dict[Rated, Rating]
    summary: str


def merged_ratings(run: RunFolder, files: Sequence[Path], on_conflict: OnConflict = "refuse") -> Merged:
    """Return the stored ratings with those of the files. Of one reader's two grades the later stays."""
    if not run.has(ReaderKey):
        raise UsageError(
            f"{run.path} has no readers.json, the key to its images: restore it, or name the run that the "
            "page was made of"
        )
    key, study = run.read(ReaderKey), _Study(stored_ratings(run), on_conflict)
    readings = [reading for file in files for reading in _read(file, key)]
    # One with several codes shows that earlier files, each with one of them, are one reader's. So it goes first.
    names = {study.add(reading) for reading in sorted(readings, key=lambda reading: -max(1, len(reading.codes)))}
    if study.doubts and on_conflict not in ("merge", "separate"):
        raise UsageError(
            f"one reader or two? {'; '.join(study.doubts)}. Nothing was added: give --on-conflict separate for two "
            "people, or merge for one, whose later grades then stay"
        )
    outcomes = study.outcomes
    counts = (
        f"{counted(outcomes.total(), 'rating')} of {counted(len(names), 'reader')}: {outcomes['new']} new, "
        f"{outcomes['corrected']} corrected, {outcomes['known']} already known, {outcomes['older']} passed over for "
        "the same reader's later ones"
    )
    ratings = {
        Rated(reader.name, *asked): rating._replace(reader_codes=reader.codes)
        for reader in study.readers.values()
        for asked, rating in reader.ratings.items()
    }
    return Merged(ratings, "\n".join([*study.doubts, counts]))
