"""Test slices as users name them: `L506:3`, or `L506:SERIES:3` where a subject has several series."""

import re
from collections.abc import Mapping, Sequence

from ldct_bench.core.errors import UsageError
from ldct_bench.data.index import Entry


def slice_names(entries: Sequence[Entry]) -> dict[tuple[str, str, int], str]:
    """Return, by `Entry.place`, the shortest name that tells a slice from the others."""
    series: dict[str, set[str]] = {}
    for entry in entries:
        series.setdefault(entry.subject, set()).add(entry.series)
    return {
        e.place: f"{e.subject}:{e.series}:{e.slice}" if len(series[e.subject]) > 1 else f"{e.subject}:{e.slice}"
        for e in entries
    }


def original_subject_names(pseudonyms: Mapping[str, Mapping[str, str]]) -> dict[tuple[str, str], str]:
    """Return each subject's name in the user's files, by `Entry.dataset` and pseudonym."""
    return {(dataset, pseudonym): name for dataset, names in pseudonyms.items() for name, pseudonym in names.items()}


def find_slice(name: str, tested: Mapping[int, Entry], pseudonyms: Mapping[str, Mapping[str, str]]) -> list[int]:
    """Return the numbers of a slice's pairs, at every dose. A subject may have its own name or that of the reports."""
    own_names = original_subject_names(pseudonyms)
    parsed, matches = re.fullmatch(r"\s*(.+?)\s*:\s*(\d+)\s*", name), {}
    for number, entry in tested.items() if parsed else ():
        subjects = (entry.subject, own_names.get((entry.dataset, entry.subject), entry.subject))
        spellings = [text.casefold() for subject in subjects for text in (subject, f"{subject}:{entry.series}")]
        if parsed and entry.slice == int(parsed[2]) and parsed[1].casefold() in spellings:
            matches[number] = entry
    if not matches:
        names = list(slice_names(list(tested.values())).values())
        raise UsageError(f"{name!r} is no test slice: write SUBJECT:NUMBER, from {names[0]} to {names[-1]}")
    if len(series := sorted({entry.series for entry in matches.values()})) > 1:
        raise UsageError(f"{name!r} is in several series: write SUBJECT:SERIES:NUMBER, with one of {', '.join(series)}")
    return list(matches)
