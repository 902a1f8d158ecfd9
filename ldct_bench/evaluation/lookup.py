"""Finding a run's scores and images by the names and numbers that its report prints."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Integral, Real
from typing import NamedTuple, TypeVar

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.data.index import Entry
from ldct_bench.data.slice_names import original_subject_names
from ldct_bench.evaluation.summary import Block, Method, Summary
from ldct_bench.store.pseudonyms import read_pseudonyms
from ldct_bench.store.records import JobRecord

_Item = TypeVar("_Item")
_MOST_LISTED = 12


class DatasetBlock(NamedTuple):
    """The scores of one dose and protocol, with the data set that they are of."""

    dataset: str
    summary: Summary
    block: Block


class ScoredPair(NamedTuple):
    """A test pair. `number` is its place in the run's index."""

    dataset: str
    summary: Summary
    number: int
    entry: Entry


def _matches(value: object, wanted: object) -> bool:
    if isinstance(value, float) and isinstance(wanted, Real):
        return math.isclose(value, wanted, rel_tol=1e-5)  # as it is printed
    return str(value).casefold() == str(wanted).casefold()


def _choices(values: Sequence[object]) -> str:
    """List each value once, as it would be typed."""
    texts = list(dict.fromkeys(f"{value:g}" if isinstance(value, float) else repr(value) for value in values))
    return ", ".join(texts if len(texts) <= _MOST_LISTED else [*texts[:3], "…", *texts[-3:]])


def _having(
    items: Sequence[_Item], keyword: str, value_of: Callable[[_Item], object], wanted: object, owner: str
) -> list[_Item]:
    """Keep the items whose `keyword` is as wanted. None wants all."""
    if matching := [item for item in items if wanted is None or _matches(value_of(item), wanted)]:
        return matching
    values = [value for item in items if (value := value_of(item)) is not None]
    advice = f"choose from {_choices(values)}" if values else "the data states none, so leave it out"
    raise UsageError(f"{owner} has no {keyword} {wanted!r}: {advice}")


def _having_one(
    items: Sequence[_Item], keyword: str, value_of: Callable[[_Item], Hashable], wanted: object, owner: str
) -> list[_Item]:
    """Narrow as `_having` does, and refuse to guess where more than one value is left."""
    matching = _having(items, keyword, value_of, wanted, owner)
    if len(values := list(dict.fromkeys(map(value_of, matching)))) > 1:
        raise UsageError(f"{owner} has more than one {keyword}: add {keyword}=, with one of {_choices(values)}")
    return matching


def find_blocks(
    summaries: Mapping[str, Summary], dataset: str | None, dose: float | None, protocol: str | None
) -> list[DatasetBlock]:
    """Find whole-slice scores: by default of every data set and dose, under each body part's own protocol."""
    blocks = [DatasetBlock(name, summary, block) for name, summary in summaries.items() for block in summary.blocks]
    if not blocks:
        raise UsageError("no method of this run has been scored: see `failed`, or let the run finish")
    blocks = _having(blocks, "dataset", lambda scores: scores.dataset, dataset, "this run")
    blocks = _having(blocks, "dose", lambda scores: scores.block.dose, dose, "this run")
    if protocol is not None:
        return _having(blocks, "protocol", lambda scores: scores.block.protocol, protocol, "this run")
    return [
        scores
        for scores in blocks
        if scores.block.family == scores.summary.primary_block.family or scores.block.part == scores.block.protocol
    ]


def _of_subject(pairs: Sequence[ScoredPair], subject: str) -> list[ScoredPair]:
    """Keep a subject's pairs. It is known by its name in the reports, or else by its name in the data."""
    if matching := [pair for pair in pairs if _matches(pair.entry.subject, subject)]:
        return matching
    own_names = original_subject_names(read_pseudonyms(pairs[0].summary.results.folder))
    if matching := [pair for pair in pairs if _matches(own_names.get(pair.entry.reference_id[:2], ""), subject)]:
        return matching
    raise unknown("test subject", str(subject), dict.fromkeys(pair.entry.subject for pair in pairs))


def find_slice_pairs(
    summaries: Mapping[str, Summary], subject: str, slice_number: int, series: str | None, dataset: str | None
) -> list[ScoredPair]:
    """Find one test slice, as its pair at each dose."""
    if not isinstance(slice_number, Integral):
        raise UsageError(f"slice = {slice_number!r}: give the whole number that the report prints")
    pairs = [ScoredPair(name, summary, *pair) for name, summary in summaries.items() for pair in summary.tested.items()]
    pairs = _of_subject(_having(pairs, "dataset", lambda pair: pair.dataset, dataset, "this run"), subject)
    pairs = _having_one(pairs, "dataset", lambda pair: pair.dataset, None, f"the name {subject}")
    pairs = _having(pairs, "series", lambda pair: pair.entry.series, series, subject)
    pairs = _having(pairs, "test slice", lambda pair: pair.entry.slice, slice_number, subject)
    return _having_one(pairs, "series", lambda pair: pair.entry.series, None, f"slice {slice_number} of {subject}")


def pair_at_dose(pairs: Sequence[ScoredPair], dose: float | None) -> ScoredPair:
    """Choose among one slice's pairs."""
    owner = f"slice {pairs[0].entry.slice} of {pairs[0].entry.subject}"
    return _having_one(pairs, "dose", lambda pair: pair.entry.dose, dose, owner)[0]


def find_job(method: Method, pair: ScoredPair, seed: int | None, fold: int | None) -> JobRecord:
    """Find the job that denoised a pair. A control is not repeated, so it stands for every seed."""
    jobs = [job for job in method.jobs if pair.number in pair.summary.results.data.tested_by(job)]
    owner = f"{method.key} on {pair.entry.subject}"
    jobs = _having_one(jobs, "seed", lambda job: job.seed, None if method.card.control else seed, owner)
    return _having_one(jobs, "fold", lambda job: job.fold, fold, owner)[0]
