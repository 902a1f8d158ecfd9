"""Splits by subject, or into separated blocks where there is only one subject."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ldct_bench.core.errors import LeakageError, UsageError, unknown
from ldct_bench.data.index import ROLES, Entry, Index, Role

BLOCK_GAP_MM = 10.0
UNSTATED_STEP_MM = 0.5
"""Slices that state no position are taken to lie this close, so that the gap errs on the wide side."""

# Test and validation blocks lie within the training anatomy where the scan is long enough for the gaps.
_BLOCK_PATTERNS = ("TTETTVTETT", "EETTTTTTVV")
_LETTERS: dict[str, Role] = {"T": "train", "V": "validation", "E": "test"}


Kind = Literal["subjects", "test subjects", "blocks", "leaking", "as given"]
"""Under `test subjects`, only those are apart: validation slices are the training subjects' own. Under
`as given`, folders state the parts and name no subjects."""


@dataclass(frozen=True)
class Split:
    """The pairs for training, validation and testing, as places in `Index.entries`."""

    kind: Kind
    train: tuple[int, ...]
    validation: tuple[int, ...]
    test: tuple[int, ...]

    def subjects(self, index: Index, role: Role) -> list[str]:
        return list(dict.fromkeys(index.entries[number].subject for number in getattr(self, role)))


def _split(kind: Kind, roles: Sequence[Role | None]) -> Split:
    train, validation, test = (tuple(n for n, assigned in enumerate(roles) if assigned == role) for role in ROLES)
    return Split(kind, train, validation, test)


def _blocks(entries: Sequence[Entry]) -> Split:
    at_mm = np.array([e.slice * UNSTATED_STEP_MM if e.position_mm is None else e.position_mm for e in entries])
    places, place_of = np.unique(at_mm, return_inverse=True)
    for pattern, least_kept in zip(_BLOCK_PATTERNS, (0.8, 0.0), strict=True):
        letters = np.array([pattern[(2 * n + 1) * len(pattern) // (2 * len(places))] for n in range(len(places))])
        for keeps, yields in ("EV", "ET", "VT"):
            distance_mm = np.abs(places[:, None] - places[letters == keeps]).min(axis=1, initial=np.inf)
            letters[(letters == yields) & (distance_mm < BLOCK_GAP_MM)] = "-"
        if set(_LETTERS) <= set(letters) and (letters != "-").mean() >= least_kept:
            return _split("blocks", [_LETTERS.get(letter) for letter in letters[place_of]])
    raise UsageError(
        f"the only subject's {len(places)} slices are too few for training, validation and test blocks "
        f"{BLOCK_GAP_MM:g} mm apart: add slices, or give three or more subjects a folder each"
    )


def _named(index: Index, names: Iterable[str], role: Role) -> list[str]:
    """Return the subjects that the user names for a role, or else those that the data set gives it."""
    folded = {subject.casefold(): subject for subject in index.subjects}
    chosen = []
    for name in names:
        if name not in index.subjects and name.casefold() not in folded:
            raise unknown(f"{role} subject", name, index.subjects)
        chosen.append(name if name in index.subjects else folded[name.casefold()])
    return list(dict.fromkeys(chosen or (entry.subject for entry in index.entries if entry.role == role)))


def _by_body_part(index: Index, among: Sequence[str]) -> list[list[str]]:
    protocol_of = {entry.subject: entry.protocol for entry in index.entries}
    groups = defaultdict(list)
    for subject in among:
        groups[protocol_of[subject]].append(subject)
    return list(groups.values())


def _last(index: Index, among: Sequence[str], share: float, leave: int) -> list[str]:
    """Return the last subjects of each body part that can spare them, or else the very last."""
    groups = [group for group in _by_body_part(index, among) if len(group) > leave]
    return [s for group in groups for s in group[-max(1, round(share * len(group))) :]] or list(among[-1:])


def _by_subject(index: Index, test: Sequence[str], validation: Sequence[str]) -> Split:
    if both := sorted(set(test) & set(validation)):
        raise LeakageError(f"subject {both[0]} is in both the test and the validation split: keep it in one")
    rest = [subject for subject in index.subjects if subject not in (*test, *validation)]
    validation = validation or _last(index, rest, 0.1, leave=1)
    if not set(rest) - set(validation):
        raise UsageError(
            f"{len(index.subjects)} subjects, {len(test)} of them for testing, leave none for training beside "
            "validation: add subjects, or test on fewer"
        )
    roles: dict[str, Role] = dict.fromkeys(test, "test") | dict.fromkeys(validation, "validation")  # type: ignore[assignment]
    return _split("subjects", [roles.get(entry.subject, "train") for entry in index.entries])


def _as_stated(index: Index, stated: dict[str, Role]) -> Split | None:
    """Return the split that the data states, if its parts hold one subject each, or name none.

    The last training slices validate, if no part does.
    """
    unnamed = all(subject == role for subject, role in stated.items())
    two_parts = sorted(stated.values()) == ["test", "train"]
    if len(stated) < len(index.subjects) or not (two_parts or (unnamed and len(stated) == 3)):
        return None
    roles: list[Role | None] = [entry.role for entry in index.entries]
    if two_parts:
        places = list(dict.fromkeys(entry.place for entry in index.entries if entry.role == "train"))
        if len(places) < 2:
            return None
        validating = set(places[-max(1, len(places) // 10) :])
        roles = ["validation" if entry.place in validating else entry.role for entry in index.entries]
    return _split("as given" if unnamed else "test subjects", roles)


def make_splits(
    index: Index, test_subjects: Sequence[str] = (), validation_subjects: Sequence[str] = (), folds: int = 1
) -> list[Split]:
    """Return one split per fold. No subject is ever in two parts of a split, unless it is the only one."""
    subjects = index.subjects
    if folds > 1:
        if test_subjects or validation_subjects:
            raise UsageError("--folds tests every subject in turn: drop it, or the named subjects")
        if folds > len(subjects):
            raise UsageError(f"{folds} folds need {folds} subjects, but there are {len(subjects)}: use fewer")
        dealt = [subject for group in _by_body_part(index, subjects) for subject in group]
        return [_by_subject(index, dealt[fold::folds], ()) for fold in range(folds)]
    test, validation = _named(index, test_subjects, "test"), _named(index, validation_subjects, "validation")
    if len(subjects) == 1:
        roles = [entry.role for entry in index.entries]
        if index.leaks:
            return [_split("leaking", roles)]
        if not any(roles):
            return [_blocks(index.entries)]
    stated: dict[str, Role] = {}
    for entry in index.entries:
        if entry.role and stated.setdefault(entry.subject, entry.role) != entry.role:
            raise LeakageError(
                f"subject {entry.subject} is in both the {stated[entry.subject]} and the {entry.role} split: "
                "keep it in one"
            )
    if not (test_subjects or validation_subjects) and (split := _as_stated(index, stated)):
        return [split]
    # What the user names overrides what the data set states.
    if not validation_subjects:
        validation = [subject for subject in validation if subject not in test]
    elif not test_subjects:
        test = [subject for subject in test if subject not in validation]
    free = [subject for subject in subjects if subject not in validation]
    test = test or [s for s in index.test_subjects if s in free] or _last(index, free, 0.2, leave=2)
    return [_by_subject(index, test, validation)]
