"""A run's scores, arranged as every output shows them: in blocks that share a dose and a protocol."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ldct_bench.core.settings import flattened
from ldct_bench.data.index import Entry, distance_from_quarter
from ldct_bench.data.io.slices import natural_order
from ldct_bench.data.slice_names import slice_names
from ldct_bench.evaluation.privacy import without_paths
from ldct_bench.metrics.metric import MetricCard
from ldct_bench.metrics.paired import Comparison, compare, ranked
from ldct_bench.metrics.scores import METRICS
from ldct_bench.store.records import INPUT, JobRecord, MethodCard, method_key
from ldct_bench.store.results import Results

PLACE = ["subject", "series", "slice"]
_Key = TypeVar("_Key")


def keyed(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with a column `key` that names the method and its variant, as `JobRecord.key` does."""
    columns = (table[column].tolist() for column in ("method", "variant", "train_dose"))
    return table.assign(key=list(map(cache(method_key), *columns)))


def at_dose(table: pd.DataFrame, dose: float | None) -> pd.DataFrame:
    return table[table["dose"].isna() if dose is None else np.isclose(table["dose"], dose)]


@dataclass(frozen=True)
class Method:
    """A method with its finished jobs: one per fold and seed. `planned_seeds` counts those that failed or wait too.

    `datasets` are the names of those whose test slices are summarised.
    """

    key: str
    jobs: tuple[JobRecord, ...]
    planned_seeds: int = 1
    datasets: frozenset[str] = frozenset()

    @property
    def card(self) -> MethodCard:
        return self.jobs[0].card

    @property
    def guarded_px(self) -> int:
        """How many of the test pixels are the input's, and not its own answer, in the seed that has the most."""
        by_seed = Counter[int]()
        for job in self.jobs:
            by_seed[job.seed] += sum(job.guarded_px.get(dataset, 0) for dataset in self.datasets)
        return max(by_seed.values())

    @property
    def marks(self) -> list[str]:
        """What every table says beside the name."""
        size = [self.card.size] if self.card.size in ("compact", "enlarged") else []
        marks = [*size, *(["reconstructed"] if self.card.reconstructed else []), *self.card.all_labels]
        if self.brings_weights:
            marks.append("not trained here")
        if self.guarded_px:
            marks.append(f"{self.guarded_px:,} pixel{'s' * (self.guarded_px > 1)} guarded")
        if self.seeds < self.planned_seeds:
            marks.append(f"only {self.seeds} of {self.planned_seeds} seeds")
        return marks

    @property
    def steps(self) -> tuple[int, ...]:
        """The fewest and the most training steps among its folds. Empty if the training loop did not train it."""
        counts = {job.costs.steps for job in self.jobs if job.costs and job.costs.steps}
        return tuple(sorted({min(counts), max(counts)})) if counts else ()

    @property
    def fitted_on(self) -> set[str]:
        """Which of `train` and `validation` its fit read."""
        return set(self.jobs[0].fitted_on)

    @property
    def brings_weights(self) -> bool:
        costs = self.jobs[0].costs
        return bool(costs and costs.parameters and "train" not in self.fitted_on)

    @property
    def label(self) -> str:
        return f"{self.card.title} ({', '.join(self.marks)})" if self.marks else self.card.title

    @property
    def seeds(self) -> int:
        return len({job.seed for job in self.jobs})

    @property
    def has_unknown_training(self) -> bool:
        return self.jobs[0].is_made_elsewhere or self.brings_weights or self.card.subjects_unknown

    @property
    def validation_psnr(self) -> float:
        return float(np.mean([job.validation_psnr.get("output", np.nan) for job in self.jobs]))


def best_on_validation(methods: Mapping[_Key, Method]) -> _Key:
    """Return the key of the method with the best validation PSNR.

    A tie goes to the first, and a method with no validation score comes last.
    """
    return max(methods, key=lambda key: np.nan_to_num(methods[key].validation_psnr, nan=-np.inf))


@dataclass(frozen=True, eq=False)
class Block:
    """All scores of one dose, protocol and region. Nothing is ranked or tested across blocks.

    The subject is the unit of both, and by each metric all methods are averaged over the same slices.
    Where the data mixes body parts, each has its own blocks, and `part` is the protocol that suits it.
    """

    part: str
    dose: float | None
    protocol: str
    region: str
    rows: pd.DataFrame
    metrics: Mapping[str, MetricCard]
    _families: dict[tuple[str, str], list[Comparison]] = field(default_factory=dict, init=False, repr=False)

    @property
    def family(self) -> tuple[str, str]:
        """The body part and protocol, shared by blocks that differ in dose and region alone."""
        return self.part, self.protocol

    def _averaged(self, *levels: str) -> pd.DataFrame:
        """Average the rows that share `levels` and a slice. The mean is missing if any of them is not finite."""
        spoiling = self.rows.assign(value=self.rows["value"].where(np.isfinite(self.rows["value"]), np.inf))
        means = spoiling.groupby([*levels, *PLACE, "metric"])["value"].mean()
        return means.where(np.isfinite(means)).unstack().reindex(columns=list(self.metrics))

    @cached_property
    def per_slice(self) -> pd.DataFrame:
        """The scores, indexed by method and slice, with a column per metric, averaged over seeds.

        The infinite PSNR of an exact match counts as missing, like any undefined score.
        """
        return self._averaged("key")

    @cached_property
    def shared(self) -> dict[str, pd.DataFrame]:
        """By metric, the slices that count: a row for each that no method lacks, and a column per method.

        A method that has no score at all takes none from the others. Its column is NaN.
        """
        tables = {metric: self.per_slice[metric].unstack("key") for metric in self.metrics}
        return {
            metric: table.dropna(axis=1, how="all").dropna().reindex(columns=table.columns)
            for metric, table in tables.items()
        }

    @cached_property
    def by_subject(self) -> dict[str, pd.DataFrame]:
        """By metric, each subject's mean of `shared`."""
        return {metric: table.groupby("subject").mean() for metric, table in self.shared.items()}

    @cached_property
    def is_balanced(self) -> bool:
        """Whether the subjects have equally many slices, so that the mean over them is that over slices."""
        return all(table.groupby("subject").size().nunique() < 2 for table in self.shared.values())

    @cached_property
    def slices(self) -> int:
        return len(self.rows[PLACE].drop_duplicates())

    @cached_property
    def subjects(self) -> int:
        return int(self.rows["subject"].nunique())

    def means(self) -> pd.DataFrame:
        """Average over subjects, as all ranking does: a row per method, a column per metric."""
        return pd.DataFrame({metric: table.mean() for metric, table in self.by_subject.items()})

    def slice_means(self) -> pd.DataFrame:
        """Average over slices, as papers do. Long scans weigh more."""
        return pd.DataFrame({metric: table.mean() for metric, table in self.shared.items()})

    def seed_means(self) -> pd.DataFrame:
        """Give `means` for each seed, indexed by method and seed."""
        scores, means = self._averaged("key", "seed"), {}
        for metric, table in self.shared.items():
            by_seed = scores[metric].unstack(["key", "seed"]).reindex(table.dropna(how="all").index)
            means[metric] = by_seed.groupby("subject").mean().mean()
        return pd.DataFrame(means).sort_index()

    def rows_at(self, place: tuple[str, str, int]) -> pd.DataFrame:
        rows = self.rows[self.rows["slice"] == place[2]]
        return rows[(rows["subject"] == place[0]) & (rows["series"] == place[1])]

    def by_input_psnr(self) -> list[tuple[str, str, int]]:
        """Return the slices' places, from the noisiest input to the cleanest."""
        psnr = self.per_slice["psnr"].unstack("key")
        return list(psnr[INPUT if INPUT in psnr else psnr.columns[0]].sort_values(kind="stable").index)

    def gains(self) -> pd.DataFrame:
        """Return each method's PSNR minus the input's: a row per slice, a column per method."""
        scores: pd.DataFrame = self.per_slice["psnr"].unstack("key")
        return scores.drop(columns=INPUT).sub(scores[INPUT], axis=0) if INPUT in scores else scores.iloc[:, :0]

    def missing(self) -> pd.DataFrame:
        """Count the slices that are not in a mean: a row per method, a column per metric."""
        return pd.DataFrame({metric: self.slices - table.count() for metric, table in self.shared.items()})

    def ranking(self, metric: str = "psnr") -> list[str]:
        """Order the methods from the best. One that has no score is not ranked."""
        return ranked(self.by_subject[metric].mean(), self.metrics[metric].higher_is_better)

    def other_order(self, titles: Mapping[str, str], metrics: Iterable[str]) -> list[str]:
        """Say by which of `metrics` the mean over slices would put others first and second, if by any."""
        orders: dict[str, list[str]] = {}
        for metric in () if self.is_balanced else metrics:
            card = self.metrics[metric]
            leaders = ranked(self.shared[metric].mean(), card.higher_is_better)[:2]
            if card.ranks and leaders != self.ranking(metric)[:2]:
                orders.setdefault(" and then ".join(titles[key] for key in leaders), []).append(card.title)
        cases = "; ".join(f"{leaders} by {', '.join(names)}" for leaders, names in orders.items())
        return [f"Averaged over slices, where long scans weigh more, the first two are {cases}."] if cases else []

    def comparisons(self, baseline: str, metric: str = "psnr") -> list[Comparison]:
        """Test the family of this metric, as `compare` does."""
        if (baseline, metric) not in self._families:
            card = self.metrics[metric]
            family = compare(self.by_subject[metric], baseline, card.higher_is_better, ranks=card.ranks)
            self._families[baseline, metric] = family
        return self._families[baseline, metric]

    def leads(self, baseline: str, metric: str = "psnr") -> list[Comparison]:
        """Give the family's tests of the leader, each as the leader minus the other. The runner-up's is the first."""
        order, family = self.ranking(metric), self.comparisons(baseline, metric)
        both_ways = (*family, *(test.reversed() for test in family))
        return sorted(
            (test for test in both_ways if test.method == order[0]), key=lambda test: order.index(test.against)
        )


def blocks_of(table: pd.DataFrame, metrics: Mapping[str, MetricCard] = METRICS) -> list[Block]:
    """Split a table from `Summary.counted` into blocks. A body part's own protocol comes before added ones."""
    groups = table.groupby(["part", "dose", "protocol", "region"], dropna=False, sort=False)
    blocks = []
    for (part, dose, protocol, region), rows in groups:
        scored = set(rows["metric"].unique())
        cards = {name: card for name, card in metrics.items() if name in scored}
        blocks.append(
            Block(str(part), None if pd.isna(dose) else float(str(dose)), str(protocol), str(region), rows, cards)
        )
    families = list(dict.fromkeys(block.family for block in blocks))
    return sorted(blocks, key=lambda b: (b.part not in ("", b.protocol), families.index(b.family), -(b.dose or 0)))


def first_of_each_dose(blocks: Iterable[Block]) -> list[Block]:
    """Keep the first block of each body part and dose, for measures on which no protocol bears."""
    firsts: dict[tuple[str, float | None], Block] = {}
    for block in blocks:
        firsts.setdefault((block.part, block.dose), block)
    return list(firsts.values())


def nearest_quarter_dose(blocks: Iterable[Block]) -> Block:
    return min(blocks, key=lambda block: distance_from_quarter(block.dose))


def _titled(job: JobRecord, title: str) -> JobRecord:
    return job.model_copy(update={"card": job.card.model_copy(update={"title": title})})


def _by_value(setting: Any) -> list[Any]:
    if isinstance(setting, list):
        return [2, *map(_by_value, setting)]
    return [0, setting] if isinstance(setting, int | float) else [1, natural_order(str(setting))]


def _row_order(job: JobRecord) -> tuple[Any, ...]:
    """Sort controls first, then by year and name, and a sweep by the values of the settings that its variant names."""
    settings = flattened(job.settings)
    places = {key: f"-{job.variant}".find(f"-{key.split('.')[-1]}-") for key in settings}
    swept = sorted((key for key, place in places.items() if place >= 0), key=lambda key: (places[key], key))
    return (
        not job.card.control,
        job.method != INPUT,
        job.card.citation.year if job.card.citation else 9999,
        natural_order(job.method),
        [_by_value(settings[key]) for key in swept],
        natural_order(job.variant),
    )


class Summary:
    """A run's methods and blocks of scores, on one data set.

    Controls come first. A method counts only if it has finished in every fold, so that all share their slices.
    """

    def __init__(self, results: Results, titles: Mapping[str, str] | None = None) -> None:
        """Summarise a run, or the first of an evaluation's data sets. `Results.by_dataset` gives the others.

        Args:
            titles: Only the methods of these keys, under these titles.
        """
        self.results = results = results.of_dataset()
        jobs = list(map(without_paths, results.jobs))
        if titles is not None:
            jobs = [_titled(job, titles[job.key]) for job in jobs if job.key in titles]
        done = [job for job in jobs if job.status == "done" and job.name not in results.impossible]
        folds = len(results.data.splits)
        seeds_done = Counter((job.key, job.seed) for job in done)
        whole = [job for job in done if seeds_done[job.key, job.seed] == (job.model.folds if job.model else folds)]
        whole.sort(key=_row_order)
        planned = Counter(key for key, _ in {(job.key, job.seed) for job in results.jobs})
        datasets = frozenset(entry.dataset for entry in self.tested.values())
        self.methods = {
            key: Method(key, tuple(job for job in whole if job.key == key), planned[key], datasets)
            for key in dict.fromkeys(job.key for job in whole)
        }
        self.left_out = {job.key: job.card.title for job in jobs if job.key not in self.methods}
        """The titles of the methods that have no seed finished in every fold."""
        self.has_reference = results.data.index.has_reference
        """If it has none, its one block holds the measures, and no metric."""
        if self.has_reference:
            everything = blocks_of(self.counted(results.scores), METRICS | results.scoring.metrics)
        else:
            everything = blocks_of(
                self.counted(results.measures).assign(protocol=results.data.index.entries[0].protocol), {}
            )
        self.blocks = [block for block in everything if block.region == "whole"]
        self.region_blocks = [block for block in everything if block.region != "whole"]

    def counted(self, table: pd.DataFrame) -> pd.DataFrame:
        """Keep the rows of the jobs in `methods`, and add the columns `key` and `part`."""
        wanted = [(job.key, job.seed) for method in self.methods.values() for job in method.jobs]
        table = keyed(table)
        parts = {entry.subject: entry.protocol for entry in self.results.data.index.selected_entries}
        table["part"] = table["subject"].map(parts) if "subject" in table and len(set(parts.values())) > 1 else ""
        return table[pd.MultiIndex.from_frame(table[["key", "seed"]]).isin(wanted)]

    @property
    def titles(self) -> dict[str, str]:
        return {key: method.card.title for key, method in self.methods.items()}

    @property
    def leader(self) -> str:
        """The first of the primary block's ranking, or the first method if none has a PSNR.

        Without a reference nothing leads, and this is the last method, which the viewer shows first.
        """
        if not self.has_reference:
            return list(self.methods)[-1]
        return [*self.primary_block.ranking(), *self.methods][0]

    @property
    def primary_block(self) -> Block:
        """The block that reports lead with: the first protocol, at the dose nearest a quarter."""
        return nearest_quarter_dose(block for block in self.blocks if block.family == self.blocks[0].family)

    @property
    def dose_blocks(self) -> list[Block]:
        """A block for each body part and dose, the primary one first."""
        return first_of_each_dose((self.primary_block, *self.blocks))

    @cached_property
    def _tested_by(self) -> dict[str, set[int]]:
        return {
            job.name: set(self.results.data.tested_by(job)) for method in self.methods.values() for job in method.jobs
        }

    @cached_property
    def tested(self) -> dict[int, Entry]:
        """The test pairs, by number."""
        return {number: self.results.data.index.entries[number] for number in self.results.data.tested}

    @cached_property
    def pair_numbers(self) -> dict[tuple[tuple[str, str, int], float | None], int]:
        """Each test pair's number, by its place and dose."""
        return {(entry.place, entry.dose): number for number, entry in self.tested.items()}

    @cached_property
    def slice_names(self) -> dict[tuple[str, str, int], str]:
        return slice_names(list(self.tested.values()))

    def typical_pair(self, block: Block) -> tuple[int, str]:
        """Return a typical pair's number, and the rule that chose it from the input's scores alone."""
        order = [self.pair_numbers[place, block.dose] for place in block.by_input_psnr()]
        among = [number for number in order if self.results.scoring.regions.get(number)] or order
        which = "test slice" if len(among) == len(order) else "test slice with regions"
        return among[len(among) // 2], f"the {which} of median input PSNR"

    def first_job(self, key: str, number: int | None = None) -> JobRecord:
        """Return the method's job of the lowest seed, in the first fold that tests the pair `number`, or any pair."""

        def tests(job: JobRecord) -> bool:
            return bool(self._tested_by[job.name]) if number is None else number in self._tested_by[job.name]

        return min(self.methods[key].jobs, key=lambda job: (not tests(job), job.fold, job.seed))

    @property
    def has_compact(self) -> bool:
        return any(method.card.size == "compact" for method in self.methods.values())

    @cached_property
    def baseline(self) -> str:
        """The method that is on record, or else the one that leads on validation. Test scores play no part."""
        if (named := self.results.scoring.baseline) in self.methods:
            return str(named)
        return best_on_validation(self.methods)
