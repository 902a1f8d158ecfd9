"""The slices that a report shows, each chosen by a stated rule from the input's scores alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ldct_bench.core.scan import Image
from ldct_bench.data.index import Entry, Region, dose_label
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.imaging.body import body_box, enclosing
from ldct_bench.metrics.protocols import protocol_named

MOST_CASES = 6


@dataclass(frozen=True)
class Case:
    """A test slice that the report shows.

    `outputs` and `scores` are those of each method's first fold that tests it, and lowest seed.
    """

    number: int
    entry: Entry
    rule: str
    window_hu: tuple[float, float]
    reference: Image
    outputs: dict[str, Image]
    scores: dict[tuple[str, str, str], float]  # by method, region and metric
    regions: Sequence[Region]

    @property
    def title(self) -> str:
        return f"{self.entry.subject}, slice {self.entry.slice}"

    @cached_property
    def crop(self) -> tuple[slice, slice]:
        """The body, and every region."""
        return enclosing(body_box(self.reference), *(region.box for region in self.regions))

    @property
    def caption(self) -> str:
        subject, series, number = self.entry.place
        return f"Subject {subject}, series {series}, slice {number}, {dose_label(self.entry.dose)}: {self.rule}."


def _case_at(summary: Summary, block: Block, place: tuple[str, str, int], rule: str) -> Case | None:
    results = summary.results
    entries = results.data.index.entries
    if (number := summary.pair_numbers.get((place, block.dose))) is None:
        return None
    jobs, scores = {key: summary.first_job(key, number) for key in summary.methods}, {}
    for other in (block, *summary.region_blocks):
        if (other.dose, other.family) == (block.dose, block.family):
            rows = other.rows_at(place)
            for key, fold, seed, metric, value in rows[["key", "fold", "seed", "metric", "value"]].to_numpy():
                if (fold, seed) == (jobs[key].fold, jobs[key].seed):
                    scores[key, other.region, metric] = value
    outputs = {key: results.output_hu(job, number) for key, job in jobs.items()}
    window_hu = protocol_named(block.protocol).display_window_hu
    regions = results.scoring.regions.get(number, [])
    return Case(number, entries[number], rule, window_hu, results.reference_hu(number), outputs, scores, regions)


def choose_cases(summary: Summary, most: int = MOST_CASES) -> list[Case]:
    """Choose the primary block's typical and noisiest slice, the typical one at other doses, then other body parts."""
    primary_block = summary.primary_block
    number, rule = summary.typical_pair(primary_block)
    typical = summary.tested[number].place
    wanted = [
        (primary_block, typical, rule),
        (primary_block, primary_block.by_input_psnr()[0], "the test slice of lowest input PSNR"),
    ]
    for block in summary.blocks:
        if block.family == primary_block.family:
            wanted.append((block, typical, f"{rule} at {dose_label(primary_block.dose)}"))
        elif block.part == block.protocol:
            others = block.by_input_psnr()
            wanted.append((block, others[len(others) // 2], "the test slice of median input PSNR for this body part"))
    distinct = {(block.dose, place): (block, place, rule) for block, place, rule in reversed(wanted)}
    first_mentions = [choice for choice in wanted if distinct[choice[0].dose, choice[1]][2] == choice[2]]
    return [case for choice in first_mentions[:most] if (case := _case_at(summary, *choice))]
