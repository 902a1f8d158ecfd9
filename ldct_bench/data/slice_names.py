"""Test slices as users name them: `L506:3`, or `L506:SERIES:3` where a subject has several series."""

import re
from collections.abc import Mapping, Sequence

from ldct_bench.core.errors import UsageError
from ldct_bench.data.index import Entry


def slice_names(entries: Sequence[Entry]) -> dict[tuple[str, str, int], str]:
    """By `Entry.place`: the shortest name that tells it from the other slices."""
    series: dict[str, set[str]] = {}
    for entry in entries:
        series.setdefault(entry.subject, set()).add(entry.series)
    return {
        e.place: f"{e.subject}:{e.series}:{e.slice}" if len(series[e.subject]) > 1 else f"{e.subject}:{e.slice}"
        for e in entries
    }


def own_subject_names(pseudonyms: Mapping[str, Mapping[str, str]]) -> dict[tuple[str, str], str]:
    """By `Entry.dataset` and pseudonym."""
    return {(dataset, ours): theirs for dataset, names in pseudonyms.items() for theirs, ours in names.items()}


def find_slice(name: str, tested: Mapping[int, Entry], pseudonyms: Mapping[str, Mapping[str, str]]) -> list[int]:
    """The numbers of its pairs, at every dose. A subject may have its own name or that of the reports."""
    own_names = own_subject_names(pseudonyms)
    given, found = re.fullmatch(r"\s*(.+?)\s*:\s*(\d+)\s*", name), {}
    for number, entry in tested.items() if given else ():
        subjects = (entry.subject, own_names.get((entry.dataset, entry.subject), entry.subject))
        spellings = [text.casefold() for one in subjects for text in (one, f"{one}:{entry.series}")]
        if given and entry.slice == int(given[2]) and given[1].casefold() in spellings:
            found[number] = entry
    if not found:
        names = list(slice_names(list(tested.values())).values())
        raise UsageError(f"{name!r} is no test slice: write SUBJECT:NUMBER, from {names[0]} to {names[-1]}")
    if len(series := sorted({entry.series for entry in found.values()})) > 1:
        raise UsageError(f"{name!r} is in several series: write SUBJECT:SERIES:NUMBER, with one of {', '.join(series)}")
    return list(found)
