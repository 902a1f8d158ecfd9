"""The quantities that a further study adds to a run: those of `physics`, and readers' ratings and choices."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.selection import Pick, command_on, report_command
from ldct_bench.evaluation.summary import Block, Summary, at_dose
from ldct_bench.imaging.ttf import LEAST_CNR
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.crossed import CrossedMean
from ldct_bench.metrics.paired import ALPHA
from ldct_bench.reader_study import analysis
from ldct_bench.store.reader_key import CHOICE_CRITERIA, CRITERIA, REFERENCE, Criterion
from ldct_bench.store.records import INPUT

from .kinds import value_cell
from .markup import name_of
from .quantity import HIGHEST, LOWEST, Place, Quantity, Reading, Source

_CHO = (
    "Low-contrast detectability was measured in simulated scans of a phantom with faint inserts, by a channelised "
    "Hotelling observer (CHO) with Laguerre-Gauss channels."
)
_NPWE = (
    "The detectability of faint inserts in simulated phantom scans was measured by a non-prewhitening observer with an "
    "eye filter (NPWE), whose result a plain blur can raise."
)
_SAVED = "The dose saved is against the dose at which unprocessed scans reach the same d′ of the CHO."
_NOISE = (
    "The noise's SD and power spectrum (NPS) were measured in simulated scans of a water phantom or, for anatomy, in "
    "what is left of noise that was added to test references."
)
_TTF = (
    "Sharpness is the frequency at which the task transfer function (TTF) falls to 50% (f50) or 10% (f10), at the "
    "edges of 25 mm inserts in simulated phantom scans."
)
_RECOVERY = "Contrast recovery is the share of an inserted lesion's contrast that survives denoising in a test slice."
_FALSE = (
    "False lesions are the share of lesion-free places that are darker than their surroundings by at least half of an "
    "inserted lesion's remaining contrast."
)
_CNR = "The phantom's contrast-to-noise ratio (CNR) was measured in simulated scans; any blur raises it."
_SHIFT = "The HU shift is the output minus the input, in the middle of 25 mm inserts in simulated phantom scans."
_PLAIN_CONDITIONS = ("all inserts", "phantom")
"""Those that a name and a title leave out."""


@dataclass(frozen=True)
class PhysicsResult(Quantity):
    """A row of physics.csv. Its name is `physics:MEASURE`, or `physics:MEASURE:CONDITION`."""

    meaning: str = ""
    condition: str = _PLAIN_CONDITIONS[0]

    @property
    def measure(self) -> str:
        return self.name.split(":")[1]

    @staticmethod
    def _table(run: Summary) -> pd.DataFrame | None:
        record = run.results.physics_record
        return run.results.physics if record and record.dataset == run.results.data.index.selected else None

    @classmethod
    def offered(cls, run: Summary) -> list["PhysicsResult"]:
        measures = [
            cls("physics:cho_dprime", "CHO d′", "", HIGHEST, ".2f", _CHO),
            cls("physics:cho_auc", "CHO AUC", "", HIGHEST, ".3f", _CHO),
            cls("physics:npwe_dprime", "NPWE d′", "", HIGHEST, ".2f", _NPWE),
            cls("physics:npwe_auc", "NPWE AUC", "", HIGHEST, ".3f", _NPWE),
            cls("physics:dose_reduction", "Dose saved", "", HIGHEST, "+.0%", _SAVED),
            cls("physics:contrast_recovery", "Contrast recovery", "", 1.0, ".2f", _RECOVERY),
            cls("physics:false_positive_rate", "False lesions", "", LOWEST, ".1%", _FALSE),
            cls("physics:noise_sd", "Noise SD", "HU", None, ".1f", _NOISE),
            cls("physics:nps_peak_frequency", "NPS peak", "1/mm", None, ".3f", _NOISE),
            cls("physics:nps_mean_frequency", "NPS mean", "1/mm", None, ".3f", _NOISE),
            cls("physics:cnr", "Phantom CNR", "", None, ".2f", _CNR),
            cls("physics:ttf_f50", "TTF f50", "1/mm", HIGHEST, ".3f", _TTF),
            cls("physics:ttf_f10", "TTF f10", "1/mm", HIGHEST, ".3f", _TTF),
            cls("physics:hu_bias", "HU shift", "HU", 0.0, "+.1f", _SHIFT),
        ]
        if (table := cls._table(run)) is None:
            return measures
        return [
            result._under(condition)
            for result in measures
            for condition in table.loc[table["measure"] == result.measure, "condition"].unique()
        ]

    def _under(self, condition: str) -> "PhysicsResult":
        if condition in _PLAIN_CONDITIONS:
            return replace(self, condition=condition)
        name, words = condition.replace(" ", "").lower(), condition.replace(" mm ", " mm/").replace("-", "−")
        title = f"{self.title} {'at' if condition[0].isdigit() else 'in'} {words}"
        return replace(self, name=f"{self.name}:{name}", title=title, condition=condition)

    def _estimates(self, run: Summary, block: Block, measure: str) -> dict[str, Estimate]:
        if (table := self._table(run)) is None:
            return {}
        rows = at_dose(table[(table["measure"] == measure) & (table["condition"] == self.condition)], block.dose)
        return {key: Estimate(*values) for key, *values in rows[["method", "value", "low", "high"]].to_numpy()}

    def lack(self, run: Summary, block: Block) -> str:
        if self._estimates(run, block, self.measure).keys() - {INPUT}:  # which is measured at further doses
            return ""
        dataset = ["--dataset", run.results.data.index.selected] * (run.results.whole is not run.results)
        dose = ["--doses", f"{block.dose:g}"] if block.dose else []
        return f"measure it with {command_on('physics', run.results.path, *dataset, *dose)}"

    def read(self, place: Place, baseline: Pick, *, with_spread: bool) -> Reading:
        records = [source.run.results.physics_record for source in place.sources()]
        if len({record.phantom for record in records if record}) > 1:
            raise UsageError(
                f"the runs measured {self.name} on different phantoms: bring the methods into one folder with "
                "`ldct-bench evaluate`, and run `ldct-bench physics` on that"
            )
        cells, notes = {}, [f"Here {lack}." for record in records[:1] if record and (lack := record.match.shortfall())]
        for run, block, picks in place.sources():
            estimates, cnrs = self._estimates(run, block, self.measure), self._estimates(run, block, "ttf_cnr")
            for pick in (pick for pick in picks if pick.key in estimates):
                cells[pick] = value_cell(estimates[pick.key], self.pattern, with_spread=with_spread)
                if self.measure.startswith("ttf") and pick.key in cnrs and cnrs[pick.key].value < LEAST_CNR:
                    cells[pick] = replace(cells[pick], note="low CNR")
                    notes.append(f"“Low CNR” marks a TTF from an averaged image with a CNR under {LEAST_CNR:g}.")
        has_intervals = any(cell.note not in ("", "low CNR") for cell in cells.values())
        return Reading(cells, "simulated" + ", with 95% intervals" * has_intervals, notes)

    def prose(self, place: Place) -> list[str]:
        record = next(place.sources()).run.results.physics_record
        assert record is not None
        matched = f"The noise of a simulated scanner was matched to that of the {record.match.source} slices."
        return [matched, *[_CHO] * (self.meaning == _SAVED), self.meaning]


_unblinded = lru_cache(maxsize=4)(analysis.unblinded)


def _within(mean: CrossedMean, least: float, most: float) -> Estimate:
    return Estimate(mean.mean, *np.clip([mean.low, mean.high], least, most))


@dataclass(frozen=True)
class Rating(Quantity):
    """The readers' mean grade by one criterion, as `rating:CRITERION`."""

    criterion: Criterion = CRITERIA["overall"]

    ranks_input = True
    test = "a paired test that takes both readers and subjects as samples"

    @classmethod
    def offered(cls, run: Summary) -> list["Rating"]:
        criteria = _unblinded(run).key.criteria or CRITERIA
        return [cls(f"rating:{name}", asked.title, "", HIGHEST, ".2f", asked) for name, asked in criteria.items()]

    def _rows(self, run: Summary, block: Block) -> pd.DataFrame:
        kind, _, criterion = self.name.partition(":")
        rows = analysis.one_rating_per_image(_unblinded(run).rows)
        is_asked = (rows["criterion"] == criterion) & ((rows["other"] == "") == (kind == "rating"))
        return rows[is_asked & (rows["dose"] == dose_label(block.dose))]

    def lack(self, run: Summary, block: Block) -> str:
        if len(self._rows(run, block)):
            return ""
        flags = ["--dataset", run.results.data.index.selected] * (run.results.whole is not run.results)
        flags += ["--dose", f"{block.dose:g}"] if block.dose else []
        flags += ["--compare", "A,B"] * isinstance(self, Preference)
        return (
            f"make the readers' page with {command_on('readers', run.results.path, *flags)}, and add what they save "
            f"with {report_command(run.results.path, '--ratings', 'FILE.csv')}"
        )

    def _source(self, place: Place) -> Source:
        source, *others = place.sources()
        if others:
            raise UsageError(f"{self.name} would come from different reader studies: show the methods of one run")
        return source

    @staticmethod
    def _size(rows: pd.DataFrame) -> tuple[str, str]:
        readers, slices, subjects = (rows[column].nunique() for column in ("reader", "case", "subject"))
        return counted(readers, "reader"), f"{counted(slices, 'slice')} of {counted(subjects, 'subject')}"

    def read(self, place: Place, baseline: Pick, *, with_spread: bool) -> Reading:
        run, block, shown = self._source(place)
        picks, rows, grades = {pick.key: pick for pick in shown}, self._rows(run, block), len(self.criterion.grades)
        of_reference, rows = rows[rows["method"] == REFERENCE], rows[rows["method"].isin(picks)]
        means = {
            picks[str(key)]: _within(analysis.mean_of(method_rows), 1, grades)
            for key, method_rows in rows.groupby("method")
        }
        cells = {pick: value_cell(mean, self.pattern, with_spread=with_spread) for pick, mean in means.items()}
        tests = analysis.differences(rows, baseline.key)
        is_even = bool((rows.groupby(["reader", "case"]).size() == len(means)).all())
        notes = [] if is_even else ["Not all methods were rated by the same readers on the same slices."]
        if len(of_reference):
            notes.append(f"The reference's {self.title.lower()} is {analysis.mean_of(of_reference).mean:.2f}.")
        return Reading(
            cells,
            "mean grade from 1 to {}, by {} on {}".format(grades, *self._size(rows))
            + ", with 95% intervals" * any(cell.note for cell in cells.values()),
            notes,
            is_ranked=is_even,
            differs={picks[key]: p <= ALPHA for key, (_, p) in tests.items() if math.isfinite(p)},
        )

    def prose(self, place: Place) -> list[str]:
        readers, slices = self._size(self._rows(*self._source(place)[:2]))
        grades = self.criterion.grades
        return [
            f"In a blinded study at {dose_label(place.block.dose)}, {readers} graded {slices} in random order.",
            f"{self.criterion.title} was graded from 1 ({grades[0]}) to {len(grades)} ({grades[-1]}).",
        ]


@dataclass(frozen=True)
class Preference(Rating):
    """How often readers chose a method over the baseline, as `preference:CRITERION`."""

    @classmethod
    def offered(cls, run: Summary) -> list["Rating"]:
        criteria = _unblinded(run).key.choice_criteria or CHOICE_CRITERIA
        return [
            cls(f"preference:{name}", f"Chosen for {asked.title.lower()}", "", None, ".0%", asked)
            for name, asked in criteria.items()
        ]

    def read(self, place: Place, baseline: Pick, *, with_spread: bool) -> Reading:
        run, block, picks = self._source(place)
        rows, choices = self._rows(run, block), {}
        for pick in picks:
            first = rows[(rows["method"] == pick.key) & (rows["other"] == baseline.key)]
            second = rows[(rows["method"] == baseline.key) & (rows["other"] == pick.key)]
            if len(first) or len(second):
                choices[pick] = first if len(first) else second.assign(grade=1 - second["grade"])
        if not choices:
            pairs = "; ".join(sorted(set(rows["method"] + " and " + rows["other"])))
            raise UsageError(f"readers chose between {pairs}: show such a pair, and make one of the two the --baseline")
        shares = analysis.with_holm(
            {pick.key: analysis.mean_of(method_rows, 0.5) for pick, method_rows in choices.items()}
        )
        cells = {
            pick: value_cell(_within(shares[pick.key][0], 0, 1), self.pattern, with_spread=with_spread)
            for pick in choices
        }
        return Reading(
            cells,
            "share of choices over {}, by {} on {}".format(name_of(baseline), *self._size(pd.concat(choices.values())))
            + ", with 95% intervals" * any(cell.note for cell in cells.values()),
            differs={pick: shares[pick.key][1] <= ALPHA for pick in choices if math.isfinite(shares[pick.key][1])},
        )

    def prose(self, place: Place) -> list[str]:
        readers, slices = self._size(self._rows(*self._source(place)[:2]))
        return [
            f"In a blinded forced choice at {dose_label(place.block.dose)}, {readers} chose between two methods' "
            f"images of {slices}, shown on random sides."
        ]
