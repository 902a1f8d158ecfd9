"""Whether a run has a bundle's test slices, and gives its scores on them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ldct_bench.core.names import counted
from ldct_bench.core.system import command_line
from ldct_bench.evaluation import same_slices
from ldct_bench.evaluation.summary import keyed
from ldct_bench.metrics.scores import METRICS
from ldct_bench.store.bundle import has_weights
from ldct_bench.store.results import Results
from ldct_bench.store.shared_fields import PLUGIN_FILES

_SCORE = ["key", "seed", "pair", "region", "protocol", "metric"]


def repeat_command(bundle: Results, file_name: str) -> str:
    """Write the command that repeats a bundle's evaluation, with capitals for what its receiver has to name."""
    settings, data = bundle.run.settings, bundle.whole.data
    words = ["ldct-bench", "evaluate", f"./{file_name}" if file_name.startswith("-") else file_name]
    words += [] if has_weights(bundle.folder) else ["YOUR_RUN"]
    kinds = {dataset.name: dataset.kind for dataset in data.datasets} or {"": data.index.dataset}
    for number, (name, kind) in enumerate(kinds.items(), start=1):
        scans = "simulated" if kind == "simulated" else "SCANS" + f"_{number}" * (len(kinds) > 1)
        words += [f"--data={name}={scans}"] if len(kinds) > 1 else ["--data", scans]
    for key, flag in {"thickness_mm": "--thickness", "kernel": "--kernel", "dose": "--dose"}.items():
        words += [flag, str(settings["dataset"][key])] if key in settings["dataset"] else []
    for key, flag in {"plugins": "--plugin", "definitions": "--config"}.items():
        words += [flag, PLUGIN_FILES[key]] if settings[key] and has_weights(bundle.folder) else []
    return command_line(*words, *(["--masks", "MASKS"] if bundle.scoring.masks else []))


@dataclass(frozen=True)
class Agreement:
    """How a run compares with a bundle. It prints as sentences.

    Attributes:
        pairs: How many test pairs the bundle has.
        same_pairs: How many of them the run has tested too.
        other_slices: Which test slices differ, and how. It is empty if the two have the same.
        same_methods: Those whose every score on the same slices is the bundle's, within half of its last printed digit.
        other_methods: For each that has other scores: by how much, and on which slices.
        not_compared: The bundle's methods that the run lacks, or has with other seeds.
    """

    pairs: int
    same_pairs: int
    other_slices: str
    same_methods: list[str]
    other_methods: dict[str, str]
    not_compared: list[str]

    @property
    def holds(self) -> bool:
        """Whether the slices are the same, and all scores that could be compared."""
        return not (self.other_slices or self.other_methods)

    def __str__(self) -> str:
        pairs = counted(self.pairs, "test pair")
        lines = [f"The same slices as the bundle, pixel for pixel: {pairs}."]
        if self.other_slices:
            same = f"{self.same_pairs} of the bundle's {pairs} are the same"
            lines = [f"OTHER SLICES: {same}. The run has {self.other_slices}."]
        if self.same_methods:
            lines.append(f"The same scores on each slice: {', '.join(self.same_methods)}.")
        lines += [f"OTHER SCORES: {key}, {how}." for key, how in self.other_methods.items()]
        if self.not_compared:
            lines.append(f"Not compared: {', '.join(self.not_compared)}.")
        return "\n".join(lines)


def _scores(results: Results, numbers: Mapping[int, int]) -> "pd.Series[float]":
    """Return the finished jobs' scores of the pairs in `numbers`, under the numbers that it gives them."""
    index, table = results.data.index, keyed(results.scores).fillna({"dose": 0})
    entries = {new_number: index.entries[number] for number, new_number in numbers.items()}
    places = {(e.dataset or index.dataset, *e.place, e.dose or 0): number for number, e in entries.items()}
    rows = table[["dataset", "subject", "series", "slice", "dose"]].itertuples(index=False, name=None)
    table["pair"] = [places.get(place, -1) for place in rows]
    is_done = table["key"].isin([job.key for job in results.jobs if job.status == "done"])
    return table[is_done & (table["pair"] >= 0)].groupby(_SCORE)["value"].mean()  # over the folds that test a slice


def agreement(bundle: Results, run: Results, keys: Collection[str] | None = None) -> Agreement:
    """Compare the test slices, and then the scores of the methods that have one name in both, or of those in `keys`."""
    wanted, present = same_slices.tested_pairs(bundle), same_slices.tested_pairs(run)
    numbers, cards = same_slices.matched(wanted, present), METRICS | bundle.scoring.metrics
    shared = _scores(bundle, {number: number for number in numbers}).rename("shared")
    repeated = _scores(run, {other: number for number, other in numbers.items()}).rename("repeated")
    scores = pd.concat([shared, repeated], axis=1, join="inner").reset_index()
    is_equal = (scores["shared"] == scores["repeated"]) | (scores["shared"].isna() & scores["repeated"].isna())
    scores["apart"] = (scores["shared"] - scores["repeated"]).abs().fillna(np.inf).mask(is_equal, 0)
    scores["digits"] = scores["apart"] * scores["metric"].map({name: 10.0**c.decimals for name, c in cards.items()})
    same, other = [], {}
    for key, rows in scores[scores["key"].isin(scores["key"] if keys is None else keys)].groupby("key"):
        if (beyond := rows[rows["digits"] > 0.5]).empty:
            same.append(str(key))
            continue
        of_psnr = beyond[beyond["metric"] == "psnr"]
        worst = (beyond if of_psnr.empty else of_psnr).sort_values("digits").iloc[-1]
        amount = " ".join(filter(None, (f"{worst['apart']:.2g}", cards[worst["metric"]].unit)))
        slices = same_slices.named(sorted(set(beyond["pair"])), wanted)
        other[str(key)] = f"by up to {amount} in {cards[worst['metric']].title}, on {slices}"
    lacking = dict.fromkeys(job.key for job in bundle.jobs if job.status == "done" and job.key not in (*same, *other))
    other_slices = same_slices.differences_both_ways(wanted, present, numbers)
    return Agreement(len(wanted), len(numbers), other_slices, same, other, list(lacking))
