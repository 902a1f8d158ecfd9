"""What an evaluation without a reference has found. The terminal, Python and the reports all show this one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from ldct_bench.core.names import counted
from ldct_bench.evaluation.measures import Measures, measures_of
from ldct_bench.evaluation.slice_measures import BIASES, LESION, NOISE, REMOVED, REMOVED_AT_EDGES, TEXTURE
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.records import INPUT

MEASURED = (NOISE, TEXTURE, *BIASES, REMOVED, REMOVED_AT_EDGES, LESION)
LESS_IS_NOT_BETTER = "Less noise is not better by itself: a plain blur lowers it too, as the Gaussian control shows."


@dataclass(frozen=True)
class Unranked:
    """The methods beside the input, in an order that no measure decides."""

    summary: Summary

    @property
    def measures(self) -> Measures:
        return measures_of(self.summary, self.summary.primary_block)

    @property
    def keys(self) -> list[str]:
        """The methods that are no controls, or else the blur."""
        others = [key for key in self.summary.methods if key != INPUT]
        return [key for key in others if not self.summary.methods[key].card.control] or others

    def _who(self, keys: list[str]) -> str:
        if len(keys) > 2:
            return f"{len(keys)} methods"
        return " and ".join(self.summary.titles[key] for key in keys)

    def _findings(self) -> Iterator[str]:
        measures = self.measures
        noises_hu = {key: hu for key in self.keys if math.isfinite(hu := measures.get(key, NOISE).value)}
        if noises_hu and math.isfinite(input_hu := measures.get(INPUT, NOISE).value):
            span = " to ".join(dict.fromkeys(f"{end(noises_hu.values()):.0f}" for end in (min, max)))
            yield f"the input's {input_hu:.0f} HU of noise becomes {span} HU with {self._who(list(noises_hu))}"
        for names, change in (
            ([TEXTURE], "its texture changes"),
            (BIASES, "CT numbers shift"),
            ([LESION], "faint lesions fade"),
        ):
            if marked := [key for key in self.keys if any(measures.is_worrying(key, name) for name in names)]:
                are_all = len(marked) > 1 and marked == list(noises_hu)
                yield f"{change} with {'all of them' if are_all else self._who(marked)}"

    @property
    def headline(self) -> str:
        """One sentence on what was found, and that nothing is ranked."""
        *most, last = list(self._findings()) or ["no change in noise could be measured"]
        findings = f"{', '.join(most)}, and {last}" if most else last
        patients = counted(self.summary.primary_block.subjects, "patient")
        return f"In {patients}, {findings}; without a reference, nothing can be ranked."

    @property
    def gaps(self) -> list[str]:
        """Say which measures are missing for which methods, and why. A tissue that the scans lack is no gap."""
        titles_by_gap = dict[tuple[str, str], list[str]]()
        for name in (name for name in MEASURED if name not in BIASES):
            for key, title in self.summary.titles.items():
                if reason := self.measures.why_missing(key, name):
                    titles_by_gap.setdefault((name, reason), []).append(title)
        return [
            f"{self.measures.cards[name].title} is not measured"
            f"{(' for ' + ', '.join(titles)) * self.measures.has(name)}: {reason}."
            for (name, reason), titles in titles_by_gap.items()
        ]

    def frame(self) -> pd.DataFrame:
        """Give each method's means over patients, unrounded."""
        methods = self.summary.methods
        means = {name: [self.measures.get(key, name).value for key in methods] for name in MEASURED}
        return pd.DataFrame({"method": list(methods), **means, "label": [method.label for method in methods.values()]})
