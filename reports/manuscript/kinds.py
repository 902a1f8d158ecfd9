"""The quantities that every run has, or that `report` adds: scores, costs and the measures beyond PSNR."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ldct_bench.core.citation import Citation
from ldct_bench.core.names import counted
from ldct_bench.data.index import USUAL_PIXEL_MM
from ldct_bench.evaluation.costs import cost_means, plain_seconds
from ldct_bench.evaluation.measures import MEASURES, measures_of
from ldct_bench.evaluation.selection import Pick, report_command
from ldct_bench.evaluation.slice_measures import BIASES, FLICKER, LESION, NOISE, TEXTURE
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.metric import MetricCard
from ldct_bench.metrics.optional import CNR, OPTIONAL, SFRC_NAMES
from ldct_bench.metrics.paired import subjects_needed
from ldct_bench.store.records import INPUT

from ..layout.document import Cell, estimate_cell, number
from ..layout.style import joined
from ..prose.methodology import metric_citation
from ..scores.tables import score_column, what_is_averaged
from .markup import name_of, names_of
from .quantity import HIGHEST, LOWEST, Column, Place, Quantity, Reading

_ADDABLE = (*OPTIONAL, *SFRC_NAMES, CNR)
"""The scores that `report` adds without a plugin."""


def value_cell(estimate: Estimate, pattern: str, *, with_spread: bool) -> Cell:
    """Give a value, with its interval if that is wanted and has a width."""
    return estimate_cell(
        estimate
        if with_spread and not math.isclose(estimate.low, estimate.high, abs_tol=1e-4)
        else Estimate(estimate.value),
        pattern,
    )


@dataclass(frozen=True)
class Score(Quantity):
    """A score of each slice against its reference."""

    varies_with, ranks_input = "region", True
    test = "a two-sided sign-flip test on the subjects' mean scores"

    @classmethod
    def offered(cls, run: Summary) -> list["Score"]:
        scored = [
            cls(name, card.title, card.unit, (HIGHEST if card.higher_is_better else LOWEST) if card.ranks else None)
            for name, card in run.primary_block.metrics.items()
        ]
        return [*scored, *(cls(name, name) for name in _ADDABLE if name not in run.primary_block.metrics)]

    def lack(self, run: Summary, block: Block) -> str:
        if self.name in block.metrics:
            return ""
        if self.name in run.primary_block.metrics:
            return f"it is not defined there. That region has {', '.join(block.metrics)}"
        plugin = () if self.name in _ADDABLE else ("--plugin", "FILE")
        flags = ("--cnr", "SIGNAL,BACKGROUND") if self.name == CNR else ("--metrics", self.name, *plugin)
        return f"add it with {report_command(run.results.path, *flags)}"

    def card(self, place: Place) -> MetricCard:
        return place.selection.joined(place.block, self.name).metrics[self.name]

    def read(self, place: Place, baseline: Pick, *, with_spread: bool) -> Reading:
        selection = place.selection
        for n in selection.picks_by_run if self.name == CNR else ():
            selection.check_regions(n)
        block = selection.joined(place.block, self.name)
        picks = {pick.name: pick for pick in selection.picks if pick.name in block.shared[self.name]}
        cells = score_column(block, list(picks), self.name, is_balanced=block.is_balanced, with_sd=with_spread)
        cells = cells if with_spread else [replace(cell, spread=None) for cell in cells]
        notes = [self.card(place).description]
        notes += block.other_order({key: name_of(pick) for key, pick in picks.items()}, [self.name])
        if block.missing().to_numpy().any():
            notes.append("A slice on which one method's score is undefined is left out for all.")
        family = block.comparisons(baseline.name, self.name)
        tested = [test for test in family if math.isfinite(test.p)]
        leads = block.leads(baseline.name, self.name) if tested and self.ideal is not None else []
        basis = what_is_averaged([block], with_sd=with_spread)
        return Reading(
            dict(zip(picks.values(), cells, strict=True)),
            basis[0].lower() + basis[1:],
            notes,
            differs={picks[test.method]: test.is_significant for test in tested if test.against == baseline.name},
            subjects_needed=0 if tested or len(picks) < 2 else subjects_needed(max(len(picks) - 1, len(family))),
            lead_holds=leads[0].is_significant if leads else None,
            is_lead_chosen=any(test.against != baseline.name for test in tested),
        )

    def prose(self, place: Place) -> list[str]:
        return [self.card(place).description]

    def citations(self, place: Place) -> list[Citation]:
        return list(filter(None, [metric_citation(self.name, self.card(place))]))


def windowed(columns: Sequence[Column]) -> list[Column]:
    """Keep the columns that are taken in their protocol's window. All others see unclipped HU."""
    scores = [column for column in columns if isinstance(column.quantity, Score)]
    return [column for column in scores if column.quantity.name not in (CNR, *SFRC_NAMES)]


@dataclass(frozen=True)
class Cost(Quantity):
    """What a method costs. `field` is its column in costs.csv."""

    field: str = ""
    decimals: int = 0

    varies_with = "nothing"

    @classmethod
    def offered(cls, run: Summary) -> list["Cost"]:
        return [
            cls("parameters", "Parameters", "", LOWEST, field="parameters"),
            cls("gmac", "GMAC", "", LOWEST, field="gmacs", decimals=1),
            cls("time", "Time", "s", LOWEST, field="seconds_per_slice", decimals=3),
            cls("fast_time", "Fast time", "s", LOWEST, field="seconds_per_slice", decimals=3),
            cls("training_time", "Fitting", "s", LOWEST, field="train_seconds"),
            cls("memory", "Peak memory", "MB", LOWEST, field="peak_memory_mb"),
        ]

    def _values(self, run: Summary) -> dict[str, float]:
        """Return each method's value. The input has none, nor has a method without weights any parameters."""
        values = cost_means(run)[self.field]
        if self.name == "time" and (plain := plain_seconds(run)) is not None:
            values = plain
        return {str(key): value for key, value in values.items() if key != INPUT and 0 < value < math.inf}

    def _cell(self, value: float) -> Cell:
        """Give a small value the decimals that show two digits of it, so that no cost reads as zero."""
        decimals = max(self.decimals, 1 - math.floor(math.log10(value)))
        return number(value, f",.{0 if self.name == 'parameters' else decimals}f")

    def _conditions(self, place: Place) -> tuple[list[str], list[str]]:
        """Return the sizes of the slices that costs were taken on, and the devices."""
        sizes, devices = set[str](), set[str]()
        for run, _, picks in place.sources():
            first = run.results.whole.of_dataset().data
            sizes |= {"{}×{}".format(*first.index.entries[number].shape) for number in first.tested}
            jobs = [job for pick in picks if pick.key != INPUT for job in run.methods[pick.key].jobs]
            devices |= {job.costs.device for job in jobs if job.costs and job.costs.device}
        return sorted(sizes), sorted(devices)

    def read(self, place: Place, baseline: Pick, *, with_spread: bool) -> Reading:
        cells, hastened = dict[Pick, Cell](), []
        for run, _, picks in place.sources():
            values = self._values(run)
            cells |= {pick: self._cell(values[pick.key]) for pick in picks if pick.key in values}
            costs = {pick: run.methods[pick.key].jobs[0].costs for pick in picks}
            hastened += [pick for pick, cost in costs.items() if cost and cost.fast_paths not in ("", "none")]
        sizes, devices = self._conditions(place)
        per_slice = [f"per slice of {' or '.join(sizes)} pixels"] * (self.name in ("gmac", "time", "fast_time"))
        devices = [] if self.name in ("parameters", "gmac") else devices
        basis = ", ".join([*per_slice, *([f"on {' or '.join(devices)}"] if devices else [])])
        notes = []
        if self.name == "fast_time" and hastened:
            notes.append(f"The fast times of {names_of(hastened)} are with ldct-bench's faster layers.")
        return Reading(cells, basis, notes, is_ranked=len(devices) < 2)

    def prose(self, place: Place) -> list[str]:
        sizes, devices = self._conditions(place)
        size, device = f"{' or '.join(sizes)} pixels", f" on {joined(devices)}" if devices else ""
        sentences = {
            "parameters": "Parameter counts are of the weights that are used at inference.",
            "gmac": f"Operations are the multiply-accumulates of convolutions and matrix products for a slice of {size}"
            ", in billions (GMAC).",
            "time": f"Inference time is the median per slice{device}, after warm-up and without "
            "ldct-bench's faster layers.",
            "fast_time": f"Fast time is the median per slice{device}, with ldct-bench's faster layers.",
            "training_time": f"Fitting time{device} includes validation and tuning.",
            "memory": "Peak memory is that of the whole process on a CPU, and of the allocated tensors on a GPU.",
        }
        return [sentences[self.name]]


@dataclass(frozen=True)
class Measure(Quantity):
    """One of the measures beyond PSNR that every run takes."""

    @classmethod
    def offered(cls, run: Summary) -> list["Measure"]:
        ideals = {LESION: 1.0, NOISE: None, TEXTURE: 0.0, FLICKER: LOWEST} | dict.fromkeys(BIASES, 0.0)
        return [
            cls(name, card.title.replace(", ", " in "), card.unit, ideals[name], card.pattern)
            for name, card in MEASURES.items()
        ]

    def lack(self, run: Summary, block: Block) -> str:
        measures = measures_of(run, block)
        return "" if measures.has(self.name) else measures.why_missing(next(iter(run.methods)), self.name)

    def read(self, place: Place, baseline: Pick, *, with_spread: bool) -> Reading:
        cells, notes = {}, []
        for run, block, picks in place.sources():
            measures = measures_of(run, block)
            for pick in picks:
                cells[pick] = value_cell(measures.get(pick.key, self.name), self.pattern, with_spread=with_spread)
        basis = "mean over subjects"
        if with_spread:
            basis += f", with {measures.interval_note(self.name)}"
        slices = max(len(measures.per_slice.get((key, LESION), ())) for key in run.methods)
        if self.name == LESION and slices < block.slices:
            notes.append(f"Lesion contrast is measured on {slices} of the {block.slices} slices.")
        if self.name == NOISE and math.isfinite(reference_hu := measures.reference_noise.value):
            notes.append(f"The reference's noise level is {reference_hu:.1f} HU.")
        return Reading(cells, basis, notes)

    def prose(self, place: Place) -> list[str]:
        sentences = [MEASURES[self.name].meaning]
        lacking = sum(not entry.spacing_mm for entry in place.selection.runs[0].tested.values())
        if lacking and self.name in (LESION, NOISE):
            sentences.append(
                f"For {counted(lacking, 'slice')} of unstated pixel size, {USUAL_PIXEL_MM:g} mm was assumed."
            )
        return sentences
