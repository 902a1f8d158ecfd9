"""The section on the reader study: ratings of single images, and forced choices."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from ldct_bench.core.names import counted
from ldct_bench.evaluation.summary import Summary, best_on_validation
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.crossed import LEAST_READERS, LEAST_SUBJECTS, CrossedMean
from ldct_bench.metrics.paired import ALPHA
from ldct_bench.reader_study import analysis
from ldct_bench.store.reader_key import REFERENCE, Criterion
from ldct_bench.store.records import ScoringRecord

from ..layout.document import Cell, Figure, Heading, Item, Table, Text, estimate_cell, number, tabs
from ..layout.style import colours
from ..scores.charts import dots, method_rows
from ..scores.tables import name_cell, p_cell
from . import agreement

_INTERVALS = "Small figures are 95% intervals, with readers and subjects both taken as samples."
_TOO_FEW = (
    f"This describes these readers and slices, and claims nothing: that needs {LEAST_READERS} readers and "
    f"{LEAST_SUBJECTS} subjects."
)
_unblinded = lru_cache(maxsize=1)(analysis.unblinded)


def _within(mean: CrossedMean | None, least: float, most: float) -> Estimate:
    """Return the mean with its interval clipped to the scale."""
    return Estimate(mean.mean, *np.clip([mean.low, mean.high], least, most)) if mean else Estimate(math.nan)


@dataclass(frozen=True)
class Part:
    """The ratings, or the choices, at one dose. Nothing is averaged or tested across parts."""

    summary: Summary
    rows: pd.DataFrame
    criteria: Mapping[str, Criterion]
    count: int

    @property
    def dose(self) -> str:
        return str(self.rows["dose"].iloc[0])

    @property
    def where(self) -> str:
        return f"at {self.dose}" if self.dose else "of scans without a reference"

    @property
    def size(self) -> str:
        readers, slices, subjects = (self.rows[column].nunique() for column in ("reader", "case", "subject"))
        return (
            f"{counted(readers, 'reader')}, {counted(slices, 'slice')} of "
            f"{counted(subjects, 'subject' if self.dose else 'scan')}"
        )

    @property
    def tab(self) -> str:
        return "Test slices" if self.dose else "Scans without a reference"

    def title(self, key: str) -> str:
        return "Reference" if key == REFERENCE else self.summary.methods[key].card.title

    def name_cell(self, key: str) -> Cell:
        return Cell("Reference") if key == REFERENCE else name_cell(self.summary, key)

    def of(self, criterion: str) -> pd.DataFrame:
        return self.rows[self.rows["criterion"] == criterion]


class RatedPart(Part):
    @cached_property
    def keys(self) -> list[str]:
        return [key for key in (REFERENCE, *self.summary.methods) if key in set(self.rows["method"])]

    @cached_property
    def baseline(self) -> str:
        """The method that the others are compared with.

        It is the user's; else the run's, or the best on validation, among those that most readers rated on most slices.
        One that a later page has only begun to add would leave nothing to pair with. Grades play no part.
        """
        counts, scoring = self.rows["method"].value_counts(), self.summary.results.scoring
        covered = [key for key in self.keys if counts[key] >= 0.8 * counts.max()]
        is_named = scoring.baseline and scoring.baseline_rule == ScoringRecord().baseline_rule
        if self.summary.baseline in (self.keys if is_named else covered):
            return self.summary.baseline
        rated = {key: self.summary.methods[key] for key in covered if key != REFERENCE}
        return best_on_validation(rated) if rated else REFERENCE

    @cached_property
    def means(self) -> dict[str, list[Estimate]]:
        """The mean ratings by criterion, one for each of `keys`."""
        means = {}
        for name, criterion in self.criteria.items():
            by_method = {key: analysis.mean_of(rows) for key, rows in self.of(name).groupby("method")}
            means[name] = [_within(by_method.get(key), 1, len(criterion.grades)) for key in self.keys]
        return means

    @cached_property
    def differences(self) -> dict[str, dict[str, tuple[CrossedMean, float]]]:
        return {name: analysis.differences(self.of(name), self.baseline) for name in self.criteria}

    @cached_property
    def is_even(self) -> bool:
        """Whether every mean has the same readers and slices, so that they can be compared."""
        return bool((self.rows.groupby(["reader", "case"]).size() == len(self.keys) * len(self.criteria)).all())

    def finding(self) -> Text:
        name = "overall" if "overall" in self.criteria else next(iter(self.criteria))
        title, base = self.criteria[name].title, self.title(self.baseline)
        means = sorted(
            (
                (estimate.value, key)
                for estimate, key in zip(self.means[name], self.keys, strict=True)
                if math.isfinite(estimate.value)
            ),
            reverse=True,
        )
        text = (
            f"{title}, from 1 to {len(self.criteria[name].grades)}: "
            f"{', '.join(f'{self.title(key)} {mean:.2f}' for mean, key in means)}."
        )
        if not self.is_even:
            text += (
                " Not all were rated by the same readers on the same slices, so compare them by the paired differences."
            )
        if tested := {key: test for key, test in self.differences[name].items() if math.isfinite(test[1])}:
            sure = [
                f"{self.title(key)} is rated {'higher' if mean.mean > 0 else 'lower'}"
                for key, (mean, p) in tested.items()
                if p <= ALPHA
            ]
            verdict = (
                f"{', '.join(sure)}{'; no other difference is established' if len(sure) < len(tested) else ''}"
                if sure
                else "no difference is established"
            )
            text += f" Against {base}, after Holm's correction, {verdict}."
        else:
            text += f" {_TOO_FEW}"
        return Text(text, f"Ratings {self.where}, by {self.size}.")

    def table(self) -> Table:
        lines = []
        for place, key in enumerate(self.keys):
            ratings = self.rows[self.rows["method"] == key]
            counts = sorted({int((ratings["criterion"] == name).sum()) for name in self.criteria})
            images = Cell(" to ".join(dict.fromkeys(map(str, (counts[0], counts[-1])))), counts[0])
            lines.append(
                [
                    self.name_cell(key),
                    number(ratings["reader"].nunique(), "d"),
                    images,
                    *(estimate_cell(means[place], ".2f") for means in self.means.values()),
                ]
            )
        has_intervals = any(math.isfinite(mean.low) for means in self.means.values() for mean in means)
        scales = dict.fromkeys(
            f"1 ({criterion.grades[0]}) to {len(criterion.grades)} ({criterion.grades[-1]})"
            for criterion in self.criteria.values()
        )
        caption = (
            f"Mean ratings {self.where}. {self.size}, blinded and in random order, from {', or '.join(scales)}. "
            f"{_INTERVALS if has_intervals else _TOO_FEW}"
        )
        if not self.is_even:
            caption += " Each mean is over the ratings that there are, which differ between methods or criteria."
        header = [
            "Method",
            "Readers",
            "Images\nrated",
            *(f"{criterion.title} ↑" for criterion in self.criteria.values()),
        ]
        return Table(f"ratings-{self.count}", caption, header, lines, self.tab, self.dose)

    def difference_table(self) -> list[Table]:
        tested = any(math.isfinite(p) for tests in self.differences.values() for _, p in tests.values())
        header, lines = ["Method"], []
        for criterion in self.criteria.values():
            header += [f"{criterion.title}\ndifference ↑", *([f"{criterion.title}\np (Holm)"] if tested else [])]
        for key in (key for key in self.keys if any(key in tests for tests in self.differences.values())):
            line = [self.name_cell(key)]
            for name, tests in self.differences.items():
                (mean, p), reach = tests.get(key, (None, math.nan)), len(self.criteria[name].grades) - 1
                line += [estimate_cell(_within(mean, -reach, reach), "+.2f"), *([p_cell(p)] if tested else [])]
            lines.append(line)
        how = f"{_INTERVALS} They are uncorrected; p has Holm's correction over each column." if tested else _TOO_FEW
        caption = (
            f"Each method's rating minus that of {self.title(self.baseline)}, {self.where}. Paired by reader "
            f"and slice. {how}"
        )
        return [Table(f"rating-differences-{self.count}", caption, header, lines, self.tab, self.dose)] if lines else []

    def figure(self) -> Figure:
        drawing, panels = method_rows([self.title(key) for key in self.keys], len(self.criteria))
        drawing.set_figheight(1.3 * drawing.get_figheight() + 0.3)
        for axes, (name, criterion) in zip(panels, self.criteria.items(), strict=True):
            grades = range(1, len(criterion.grades) + 1)
            counts = pd.crosstab(self.of(name)["method"], self.of(name)["grade"]).reindex(
                index=self.keys, columns=grades, fill_value=0
            )
            shares, shades = (
                counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy(),
                colormaps["RdYlBu"](np.linspace(0.08, 0.92, len(grades))),
            )
            for grade, (share, end) in enumerate(zip(shares.T, shares.cumsum(axis=1).T, strict=True)):
                bars = axes.barh(range(len(self.keys)), share, 0.75, end - share, color=shades[grade], linewidth=0.4)
                ink = "white" if abs(grade / (len(grades) - 1) - 0.5) > 0.35 else "black"
                axes.bar_label(
                    bars, [str(grade + 1) if part >= 0.07 else "" for part in share], label_type="center", color=ink
                )
            axes.set(title=textwrap.fill(criterion.title, 26), xlim=(0, 1), xticks=(0, 0.5, 1))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(visible=False)
        if len({criterion.grades for criterion in self.criteria.values()}) == 1:
            words = [f"{grade} {text}" for grade, text in enumerate(criterion.grades, start=1)]
            columns = max(1, min(len(words), 120 // (8 + max(map(len, words)))))
            drawing.legend([Patch(color=shade) for shade in shades], words, loc="outside lower center", ncols=columns)
        caption = f"The share of each grade among the ratings {self.where}, by {self.size}."
        return Figure(f"ratings-{self.count}", caption, drawing, tab=self.tab, dose=self.dose)


class ForcedChoicePart(Part):
    @cached_property
    def pairs(self) -> dict[str, tuple[str, str]]:
        order = [REFERENCE, *self.summary.methods]
        pairs = sorted(
            set(zip(self.rows["method"], self.rows["other"], strict=True)),
            key=lambda pair: [order.index(key) for key in pair],
        )
        return {f"{method} {other}": (method, other) for method, other in pairs}

    @cached_property
    def shares(self) -> dict[str, dict[str, tuple[CrossedMean, float]]]:
        """By criterion and pair: how often the first was chosen, and Holm's p against a half."""
        return {
            name: analysis.with_holm(
                {f"{a} {b}": analysis.mean_of(rows, 0.5) for (a, b), rows in self.of(name).groupby(["method", "other"])}
            )
            for name in self.criteria
        }

    def _share(self, name: str, pair: str) -> Estimate:
        return _within(self.shares[name][pair][0] if pair in self.shares[name] else None, 0, 1)

    @property
    def is_tested(self) -> bool:
        return any(math.isfinite(p) for tests in self.shares.values() for _, p in tests.values())

    def finding(self) -> Text:
        name, sentences = "overall" if "overall" in self.criteria else next(iter(self.criteria)), []
        for pair, (mean, p) in self.shares[name].items():
            first, second = map(self.title, self.pairs[pair])
            verdict = (
                ""
                if math.isnan(p)
                else ", which differs from chance"
                if p <= ALPHA
                else ", which is not shown to differ from chance"
            )
            sentences.append(
                f"{first} was chosen over {second} in {mean.mean:.0%} of {counted(mean.count, 'choice')}{verdict}."
            )
        text = " ".join([f"{self.criteria[name].title}:", *sentences, *([] if self.is_tested else [_TOO_FEW])])
        return Text(text, f"Forced choices {self.where}, by {self.size}.")

    def table(self) -> Table:
        header, lines = ["Method", "Against", "Choices"], []
        for criterion in self.criteria.values():
            header += [f"{criterion.title}\nchosen ↑", *([f"{criterion.title}\np (Holm)"] if self.is_tested else [])]
        for pair, keys in self.pairs.items():
            line = [
                *map(self.name_cell, keys),
                number(max(tests[pair][0].count for tests in self.shares.values() if pair in tests), "d"),
            ]
            for name, tests in self.shares.items():
                line += [
                    estimate_cell(self._share(name, pair), ".0%"),
                    *([p_cell(tests.get(pair, (None, math.nan))[1])] if self.is_tested else []),
                ]
            lines.append(line)
        how = f"{_INTERVALS} p is against 50%, with Holm's correction over each column." if self.is_tested else _TOO_FEW
        caption = (
            f"How often a method was chosen over another, {self.where}. {self.size}, blinded and with "
            f"random sides. {how}"
        )
        return Table(f"choices-{self.count}", caption, header, lines, self.tab, self.dose)

    def figure(self) -> Figure:
        drawing, panels = method_rows(
            [" over ".join(map(self.title, keys)) for keys in self.pairs.values()], len(self.criteria)
        )
        drawing.set_figheight(drawing.get_figheight() + 0.3)
        for axes, (name, criterion) in zip(panels, self.criteria.items(), strict=True):
            dots(
                axes,
                [self._share(name, pair) for pair in self.pairs],
                [colours(self.summary)[first] for first, _ in self.pairs.values()],
            )
            axes.axvline(0.5, color="#222222", linewidth=0.6, linestyle="--")
            axes.set(title=textwrap.fill(criterion.title, 26), xlim=(-0.04, 1.04), xticks=(0, 0.5, 1))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        caption = (
            f"How often the first was chosen, {self.where}, by {self.size}. "
            f"{'Bars are 95% intervals.' if self.is_tested else _TOO_FEW}"
        )
        return Figure(f"choices-{self.count}", caption, drawing, tab=self.tab, dose=self.dose)


def _asked(rows: pd.DataFrame, criteria: Mapping[str, Criterion]) -> dict[str, Criterion]:
    return {name: criterion for name, criterion in criteria.items() if name in set(rows["criterion"])}


def _by_dose(rows: pd.DataFrame) -> Iterator[tuple[int, pd.DataFrame]]:
    ordered = analysis.one_rating_per_image(rows).sort_values("dose", key=lambda dose: dose == "", kind="stable")
    return enumerate((dose_rows for _, dose_rows in ordered.groupby("dose", sort=False)), start=1)


@lru_cache(maxsize=1)
def _parts(summary: Summary) -> tuple[list[RatedPart], list[ForcedChoicePart]]:
    ratings = _unblinded(summary)
    is_choice, key = ratings.rows["other"] != "", ratings.key
    return (
        [RatedPart(summary, rows, _asked(rows, key.criteria), n) for n, rows in _by_dose(ratings.rows[~is_choice])],
        [
            ForcedChoicePart(summary, rows, _asked(rows, key.choice_criteria), n)
            for n, rows in _by_dose(ratings.rows[is_choice])
        ],
    )


def rated_keys(summary: Summary) -> set[str]:
    rows = _unblinded(summary).rows
    return {*rows["method"], *rows["other"]}


def reader_verdict(summary: Summary) -> list[Text]:
    rated, chosen = _parts(summary)
    return [*(part.finding() for part in rated), *(part.finding() for part in chosen)]


def _left_out(ratings: analysis.Unblinded) -> list[Item]:
    causes = {
        "of images that have since changed, as they do in a new fit": ratings.outdated,
        "whose codes are not in readers.json. Restore that file, which is the key to the images": ratings.unknown,
    }
    return [
        Text(f"{counted(count, 'rating')} {cause}. ratings.csv keeps them.", "Left out:", True)
        for cause, count in causes.items()
        if count
    ]


def reader_items(summary: Summary) -> list[Item]:
    ratings, (rated, chosen) = _unblinded(summary), _parts(summary)
    items, rows = _left_out(ratings), ratings.rows
    if rows.empty:
        return items
    if rated:
        items += [Heading("Ratings"), *(part.finding() for part in rated), *tabs([part.figure() for part in rated])]
        items += [
            *tabs([part.table() for part in rated]),
            *tabs([table for part in rated for table in part.difference_table()]),
        ]
    if chosen:
        items += [Heading("Forced choices"), *(part.finding() for part in chosen)]
        items += [*tabs([part.figure() for part in chosen]), *tabs([part.table() for part in chosen])]
    between, within = list[Table](), list[Table]()
    for answers, criteria, prefix, tab in (
        (rows[rows["other"] == ""], ratings.key.criteria, "", "Ratings"),
        (rows[rows["other"] != ""], ratings.key.choice_criteria, "choice-", "Forced choices"),
    ):
        if len(answers):
            between += agreement.between_readers(answers, _asked(answers, criteria), f"{prefix}agreement", tab)
            within += agreement.within_readers(answers, _asked(answers, criteria), f"{prefix}consistency", tab)
    return [*items, Heading("The readers"), agreement.participation(ratings), *tabs(between), *tabs(within)]
