"""Finding one test set's pairs among another's. Pixels alone decide, since names may differ or deceive."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ldct_bench.core.files import digest
from ldct_bench.data.index import Entry, dose_label
from ldct_bench.data.slice_names import slice_names
from ldct_bench.store.results import PairHashes, Results

MOST_NAMED = 20


class HashedPair(NamedTuple):
    entry: Entry
    hashes: PairHashes


HashedPairs = Mapping[int, HashedPair]
"""By each pair's number."""


def tested_pairs(results: Results) -> dict[int, HashedPair]:
    entries, hashes = results.data.index.entries, results.test_hashes
    return {number: HashedPair(entries[number], hashes[number]) for number in results.data.tested}


def fingerprint_of(pairs: HashedPairs) -> str:
    """Hash the pairs' pixels, whatever their names and order."""
    return digest(sorted(pair.hashes for pair in pairs.values()))


def matched(wanted: HashedPairs, present: HashedPairs) -> dict[int, int]:
    """Return, for each of `wanted` whose pixels are among `present`, its number there.

    Slices of air may all be alike. Each of those is matched once, within its subject and dose where it can be.
    """
    candidates, numbers, subjects = defaultdict(list), dict[int, int](), dict[str, str]()
    for number, pair in present.items():
        candidates[pair.hashes].append(number)
    for number in sorted(wanted, key=lambda number: len(candidates[wanted[number].hashes])):
        entry, hashes = wanted[number]
        unlike = {
            other: (
                present[other].entry.subject != subjects.get(entry.subject),
                present[other].entry.dose != entry.dose,
                present[other].entry.slice != entry.slice,
            )
            for other in candidates[hashes]
        }
        if unlike:
            numbers[number] = min(unlike, key=unlike.__getitem__)
            candidates[hashes].remove(numbers[number])
            subjects.setdefault(entry.subject, present[numbers[number]].entry.subject)
    return dict(sorted(numbers.items()))


def named(numbers: Sequence[int], pairs: HashedPairs) -> str:
    """List some of `pairs` as users name them, with the dose and the data set where there are several."""
    entries = [pair.entry for pair in pairs.values()]
    names, texts = slice_names(entries), []
    has_doses, has_datasets = (len({getattr(entry, key) for entry in entries}) > 1 for key in ("dose", "dataset"))
    for entry in (pairs[number].entry for number in numbers[:MOST_NAMED]):
        dose, dataset = f" at {dose_label(entry.dose)}" * has_doses, f" of {entry.dataset}" * has_datasets
        texts.append(names[entry.place] + dose + dataset)
    return ", ".join(texts) + f" and {len(numbers) - MOST_NAMED} more" * (len(numbers) > MOST_NAMED)


def differences(wanted: HashedPairs, present: HashedPairs, numbers: Mapping[int, int]) -> str:
    """Say how each of `wanted` differs that `matched` has not found, as in `another low dose for L506:3`."""
    taken = set(numbers.values())
    others = [pair.hashes for number, pair in present.items() if number not in taken]
    lows, references = {hashes.low for hashes in others}, {hashes.reference for hashes in others}
    by_kind = defaultdict(list)
    for number, (_, hashes) in wanted.items():
        if number in numbers:
            continue
        if hashes.reference in references:
            by_kind["another low dose for"].append(number)
        else:
            by_kind["another reference for" if hashes.low in lows else "neither image of"].append(number)
    return "; ".join(f"{kind} {named(of_kind, wanted)}" for kind, of_kind in by_kind.items())


def differences_both_ways(wanted: HashedPairs, present: HashedPairs, numbers: Mapping[int, int]) -> str:
    """Give `differences`, and then name the pairs of `present` that have no image of `wanted`, or none to spare."""
    taken = set(numbers.values())
    unmatched = {hashed for number, pair in wanted.items() if number not in numbers for hashed in pair.hashes}
    extra = [number for number, pair in present.items() if number not in taken and unmatched.isdisjoint(pair.hashes)]
    besides = f"also {named(extra, present)}" if extra else ""
    return "; ".join(filter(None, (differences(wanted, present, numbers), besides)))
