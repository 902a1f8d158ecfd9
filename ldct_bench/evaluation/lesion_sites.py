"""Choosing the test slices and the sites at which every method is given faint lesions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path

from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.threads import in_threads
from ldct_bench.data.index import Entry
from ldct_bench.imaging.lesions import LesionSites, Site
from ldct_bench.store.folder import RunFolder, read_array
from ldct_bench.store.records import DataRecord

ONE_IN, LEAST_SLICES, MOST_SLICES = 10, 3, 30
"""Each costs every method one more pass. An interval needs three."""
ATTEMPTS = 4
"""A slice without solid tissue is replaced by another, but the search is bounded."""


def _spread(entries: Mapping[int, Entry], count: int) -> list[int]:
    """Choose pairs from as many subjects as can be, and evenly spaced within each."""
    by_subject = defaultdict(list)
    for number, entry in entries.items():
        by_subject[entry.subject].append(number)
    subjects = evenly_spaced(list(by_subject), count)
    picks = [evenly_spaced(by_subject[subject], -(-count // len(subjects))) for subject in subjects]
    return [number for turn in zip_longest(*picks) for number in turn if number is not None][:count]


def choose_lesion_sites(run: RunFolder, data: DataRecord) -> dict[int, list[Site]]:
    """Return the sites by test pair, for each data set, body part and dose. Only the references decide."""

    @cache
    def sites_in(reference: Path, spacing_mm: tuple[float, float]) -> list[Site]:
        return LesionSites.of(read_array(reference), spacing_mm).sites

    def sites_of(entries: Mapping[int, Entry], number: int) -> list[Site]:
        return sites_in(run.reference(entries[number]), entries[number].usual_spacing_mm)

    groups: dict[Sequence[object], dict[int, Entry]] = defaultdict(dict)
    for number in data.tested:
        entry = data.index.entries[number]
        groups[entry.dataset, entry.protocol, entry.dose][number] = entry
    chosen: dict[int, list[Site]] = {}
    for untried in groups.values():
        lacking = min(max(LEAST_SLICES, len(untried) // ONE_IN), MOST_SLICES)
        for _ in range(ATTEMPTS):
            numbers = _spread(untried, lacking)
            for number, sites in zip(numbers, in_threads(partial(sites_of, untried), numbers), strict=True):
                del untried[number]
                if sites:
                    chosen[number], lacking = sites, lacking - 1
    return dict(sorted(chosen.items()))
