"""The scorecard of one dose: who leads, how sure that is, and what each method costs in lesions and time.

The page, report.tex and the terminal all show this one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.costs import comparable_seconds, duration, plain_seconds
from ldct_bench.evaluation.measures import MEASURES, WEAKENED, Measures, measures_of
from ldct_bench.evaluation.slice_measures import BIASES, LESION, SOFT_TISSUE_BIAS, TEXTURE
from ldct_bench.evaluation.summary import Block, Method, Summary, nearest_quarter_dose
from ldct_bench.imaging.lesions import TYPICAL_DIAMETER_MM
from ldct_bench.metrics.all_pairs import p_among_all_pairs
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.paired import (
    ALPHA,
    interval_note,
    mean_over_subjects,
    subjects_needed,
)
from ldct_bench.store.records import INPUT

MOST_NAMES = 3
"""A sentence counts more methods than this, and does not name them."""


class Standing(StrEnum):
    """What the tests say of a method against the leader. `NOT_TOLD_APART` does not mean that the two are equal."""

    LEADER = "leads"
    NOT_TOLD_APART = "not told apart"
    BEHIND = "behind"
    NOT_TESTED = "not tested"
    NOT_RANKED = "not ranked"


@dataclass(frozen=True)
class Column:
    """A measure's column. `hint` says in a few plain words what it shows."""

    measure: str
    title: str
    hint: str


COLUMNS = (
    Column(LESION, "Lesion contrast kept", f"of a faint {TYPICAL_DIAMETER_MM:g} mm lesion"),
    Column(TEXTURE, "Texture", "below 0 is blotchier"),
    Column(SOFT_TISSUE_BIAS, "HU bias", "shift of CT numbers"),
)


@dataclass(frozen=True)
class Reading:
    """A method's value in a column. In that of HU bias, `measure` is the bias of the tissue that stands for all."""

    measure: str
    estimate: Estimate
    is_worrying: bool
    why_missing: str

    @property
    def tissue(self) -> str:
        """The tissue of a bias, unless it is soft tissue."""
        return "" if self.measure == SOFT_TISSUE_BIAS else BIASES.get(self.measure, "")


@dataclass(frozen=True)
class Row:
    """A method's row. `gain_db` is its PSNR minus the input's, and `readings` are by their column's measure."""

    method: Method
    rank: int | None
    standing: Standing
    psnr_db: float
    gain_db: Estimate
    readings: dict[str, Reading]
    seconds: float

    @property
    def kept(self) -> float:
        """The share of a faint lesion's contrast that it keeps."""
        return self.readings[LESION].estimate.value


def gains_over_input(block: Block, metric: str = "psnr") -> dict[str, Estimate]:
    """Give each method's score minus the input's, from the best, with the interval of `mean_over_subjects`."""
    scores, order = block.shared[metric], block.ranking(metric)
    return {key: mean_over_subjects(scores[key] - scores[INPUT]) for key in order if key != INPUT and INPUT in order}


def standings(block: Block, baseline: str) -> dict[str, Standing]:
    """Say of each ranked method whether it is shown to be behind the leader, from the best down.

    Where the block's family of tests has the pair, that test decides. So does the leader's test against the runner-up
    for all, if it took the largest p of any pair and holds. Any other pair is corrected for all pairs of methods, since
    any of them might have led.
    """
    if not (order := block.ranking()):
        return {}
    (leader, *others), leads = order, block.leads(baseline)
    if not leads or math.isnan(leads[0].p):
        return {leader: Standing.LEADER} | dict.fromkeys(others, Standing.NOT_TESTED)
    tests = {test.against: test for test in leads}
    p_values = p_among_all_pairs(block.by_subject["psnr"][order], leader)
    beats_all = baseline not in order[:2] and leads[0].is_significant

    def is_behind(key: str) -> bool:
        if key in tests:
            return tests[key].is_significant
        return beats_all or p_values[key] <= ALPHA

    verdicts = {key: Standing.BEHIND if is_behind(key) else Standing.NOT_TOLD_APART for key in others}
    return {leader: Standing.LEADER} | verdicts


def _names(rows: Sequence[Row]) -> str:
    if len(rows) > MOST_NAMES:
        return f"{len(rows)} others{', the input among them' * any(row.method.key == INPUT for row in rows)}"
    *most, last = ("the input" if row.method.key == INPUT else row.method.card.title for row in rows)
    return f"{', '.join(most)} or {last}" if most else last


@dataclass(frozen=True, eq=False)
class Scorecard:
    """The scorecard of one block."""

    summary: Summary
    block: Block

    @property
    def measures(self) -> Measures:
        return measures_of(self.summary, self.block)

    def _reading(self, key: str, column: Column) -> Reading:
        measures = self.measures
        name = measures.telling_bias(key) if column.measure in BIASES else column.measure
        return Reading(name, measures.get(key, name), measures.is_worrying(key, name), measures.why_missing(key, name))

    @cached_property
    def rows(self) -> list[Row]:
        """A row per method, from the best PSNR down. Those that have none come last."""
        ranked, seconds = standings(self.block, self.summary.baseline), comparable_seconds(self.summary)
        psnr_db, gains_db = self.block.by_subject["psnr"].mean(), gains_over_input(self.block)
        gains_db |= {INPUT: Estimate(0.0)} if INPUT in ranked else {}
        return [
            Row(
                self.summary.methods[key],
                rank if key in ranked else None,
                ranked.get(key, Standing.NOT_RANKED),
                float(psnr_db[key]),
                gains_db.get(key, Estimate(math.nan)),
                {column.measure: self._reading(key, column) for column in COLUMNS},
                math.nan if key == INPUT else float(seconds.get(key, math.nan)),
            )
            for rank, key in enumerate(dict.fromkeys([*ranked, *self.summary.methods]), start=1)
        ]

    @property
    def columns(self) -> list[Column]:
        """The columns in which any method has a value."""
        return [column for column in COLUMNS if not all(row.readings[column.measure].why_missing for row in self.rows)]

    def having(self, standing: Standing) -> list[Row]:
        return [row for row in self.rows if row.standing == standing]

    @property
    def subjects(self) -> int:
        return len(self.block.by_subject["psnr"])

    @property
    def where(self) -> str:
        return dose_label(self.block.dose) + f" on {self.block.part} scans" * bool(self.block.part)

    @property
    def headline(self) -> str:
        """One sentence on who leads, how sure that is, and whether the leader weakens lesions."""
        if not (leaders := self.having(Standing.LEADER)):
            return f"Nothing is ranked at {self.where}."
        (leader,), rivals = leaders, self.having(Standing.NOT_TOLD_APART)
        name = "The untouched input" if leader.method.key == INPUT else leader.method.label
        gain = f", {leader.gain_db.value:.2f} dB above the input" * (leader.gain_db.value > 0)
        sentence, doubts = f"{name} leads at {self.where}{gain}", []
        if rivals:
            doubts.append(f"it cannot be told apart from {_names(rivals)}")
        elif self.having(Standing.NOT_TESTED):
            verb = "is" if self.subjects == 1 else "are"
            doubts.append(f"{counted(self.subjects, 'subject')} {verb} too few to test that lead")
        elif self.having(Standing.BEHIND):
            sentence += ", and its lead holds against every other method"
        if leader.readings[LESION].is_worrying:
            doubts.append("it weakens faint lesions")
        return sentence + (f", but {', and '.join(doubts)}." if doubts else ".")

    @property
    def gentlest(self) -> Row | None:
        """The best-ranked method that spares lesions, or else the one that keeps most. The controls are no choice."""
        rows = [row for row in self.rows if row.rank and not row.method.card.control and math.isfinite(row.kept)]
        return max(rows, key=lambda row: min(row.kept, WEAKENED), default=None)

    def _instead_of(self, leader: Row) -> str:
        if (row := self.gentlest) is None:
            return ""
        if row is leader:
            others = (other for other in self.rows if other is not leader and not other.method.card.control)
            return "Controls aside, no method keeps more." * any(math.isfinite(other.kept) for other in others)
        cost = f"{row.kept:z.0%}, for {leader.psnr_db - row.psnr_db:.2f} dB less"
        return f"{row.method.card.title} keeps {cost}." if row.kept > leader.kept else ""

    @property
    def price(self) -> str:
        """What the leader costs in lesions and time, and which method to take if it weakens lesions."""
        if not (leaders := self.having(Standing.LEADER)) or leaders[0].method.key == INPUT:
            return ""
        (leader,), lesion, costs = leaders, leaders[0].readings[LESION], []
        if not lesion.why_missing:
            costs.append(f"keeps {lesion.estimate.value:z.0%} of a faint lesion's contrast")
        if math.isfinite(leader.seconds):
            costs.append(f"takes {duration(leader.seconds)} per slice")
        sentences = [f"It {' and '.join(costs)}."] if costs else []
        if lesion.why_missing:
            sentences.append("What it does to lesions is not measured.")
        elif lesion.is_worrying:
            sentences.append(self._instead_of(leader))
        return " ".join(sentences).strip()

    @property
    def interval_note(self) -> str:
        """What the gains' intervals are over, or why there are none, without a full stop."""
        return interval_note(len(self.block.shared["psnr"]), self.subjects, "interval")

    @property
    def test_note(self) -> str:
        """What the standings mean, or why nothing is tested."""
        if self.having(Standing.NOT_TESTED):
            needed = subjects_needed(len(self.block.comparisons(self.summary.baseline)))
            return f"This describes these slices and supports no claim: a test would need {needed} subjects."
        if self.having(Standing.NOT_TOLD_APART):
            return "“Not told apart” from the leader, by a corrected test, does not mean equal to it."
        return ""

    @property
    def worry_note(self) -> str:
        """The limits that any marked value lies beyond. It is empty if none is marked."""
        marked = {reading.measure for row in self.rows for reading in row.readings.values() if reading.is_worrying}
        subjects = {name: f"{BIASES[name]} shifted" if name in BIASES else MEASURES[name].title for name in marked}
        return "; ".join(f"{subjects[name].lower()} {card.worry}" for name, card in MEASURES.items() if name in marked)

    @property
    def notes(self) -> list[str]:
        """What else the numbers cannot be read without: values that are missing, and another way to average."""
        block, titles_by_gap = self.block, dict[tuple[str, str], list[str]]()
        notes = block.other_order(self.summary.titles, ["psnr"])
        if missing := block.slices - len(block.shared["psnr"]):
            notes.append(
                f"PSNR leaves out {counted(missing, 'slice')} for all methods, since one has no finite score there."
            )
        if (slices := len(self.measures.per_slice.get((self.rows[0].method.key, LESION), ()))) not in (0, block.slices):
            notes.append(f"Lesion contrast is measured on {slices} of the {block.slices} slices.")
        columns_by_reason: dict[str, list[str]] = {}
        for column in COLUMNS:
            reasons = {row.method.card.title: row.readings[column.measure].why_missing for row in self.rows}
            if column not in self.columns:
                columns_by_reason.setdefault(next(iter(reasons.values())), []).append(column.title)
                continue
            for title in filter(reasons.get, reasons):
                titles_by_gap.setdefault((column.title, reasons[title]), []).append(title)
        notes += [f"Not measured ({', '.join(titles)}): {reason}." for reason, titles in columns_by_reason.items()]
        return notes + [
            f"{column} is not measured for {', '.join(titles)}: {reason}."
            for (column, reason), titles in titles_by_gap.items()
        ]

    @property
    def time_note(self) -> str:
        """What the times leave out. It is empty if no method took a fast path."""
        if plain_seconds(self.summary) is None:
            return ""
        return "Times are without ldct-bench's fast paths, which help some networks more than others."


@lru_cache(maxsize=64)
def scorecard_of(summary: Summary, block: Block) -> Scorecard:
    return Scorecard(summary, block)


def leading_blocks(summary: Summary) -> list[Block]:
    """Return a block for each body part: under its own protocol, at the dose nearest a quarter."""
    blocks = [
        block
        for block in summary.blocks
        if block.family == summary.primary_block.family or block.part == block.protocol
    ]
    families = dict.fromkeys(block.family for block in blocks)
    return [nearest_quarter_dose(block for block in blocks if block.family == family) for family in families]


def leaders_by_other_metrics(summary: Summary, block: Block) -> tuple[str, list[str]]:
    """Return `A by SSIM; B by GMSD, VIF`, and the metrics that it covers: all but PSNR that every method has."""
    means, titles_by_leader = block.means(), dict[str, list[str]]()
    ranking = (metric for metric, card in block.metrics.items() if card.ranks and metric != "psnr")
    metrics = [metric for metric in ranking if means[metric].notna().all()]
    for metric in metrics if len(summary.methods) > 1 else ():
        titles_by_leader.setdefault(block.ranking(metric)[0], []).append(block.metrics[metric].title)
    leads = (f"{summary.titles[key]} by {', '.join(titles)}" for key, titles in titles_by_leader.items())
    return "; ".join(leads), metrics
