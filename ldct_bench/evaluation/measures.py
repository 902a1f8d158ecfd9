"""The measures beyond PSNR that every run takes: their means, each with its interval or the reason for none."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import pandas as pd

from ldct_bench.evaluation.slice_measures import (
    BIASES,
    FLICKER,
    LESION,
    NOISE,
    REFERENCE_NOISE,
    REMOVED,
    REMOVED_AT_EDGES,
    SOFT_TISSUE_BIAS,
    TEXTURE,
)
from ldct_bench.evaluation.summary import PLACE, Block, Summary, at_dose
from ldct_bench.imaging.lesions import TYPICAL_CONTRAST_HU, TYPICAL_DIAMETER_MM
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.paired import interval_note, mean_over_subjects
from ldct_bench.store.records import INPUT

WEAKENED, OTHER_TEXTURE, SHIFT_HU, FLICKER_HU = 0.8, 0.15, 2.0, 1.0
"""The limits beyond which a value is marked. They are this project's conventions, and no clinical ones."""
_SHIFT_LIMITS_HU = {"lung": 5.0, "fat": SHIFT_HU, "soft tissue": SHIFT_HU, "bone": 5.0}


@dataclass(frozen=True)
class MeasureCard:
    """How a measure is shown and explained.

    Attributes:
        pattern: Its format, such as `.0%`.
        meaning: One sentence on what it means, and what it cannot show.
        needs: What the test slices lack if it has no value.
        worry: Which values are marked.
    """

    title: str
    unit: str
    pattern: str
    meaning: str
    needs: str
    worry: str = ""


_BIAS_MEANING = (
    "HU bias is the output's mean minus the reference's, away from edges, in tissues that are told apart by their HU "
    "alone (so vessels full of contrast count as bone); it cannot show errors that cancel within a tissue."
)
MEASURES = {
    LESION: MeasureCard(
        "Lesion contrast kept",
        "",
        ".0%",
        f"Lesion contrast kept is the share that is left of a faint {TYPICAL_DIAMETER_MM:g} mm lesion of "
        f"−{-TYPICAL_CONTRAST_HU:g} HU, put into solid organs and muscle before denoising; it does not show whether a "
        "reader would find the lesion, since the noise falls too.",
        "solid tissue 14 mm across",
        f"under {WEAKENED:.0%}",
    ),
    NOISE: MeasureCard(
        "Noise level",
        "HU",
        ".1f",
        "The global noise level is the commonest SD in 6 mm squares of soft tissue; any blur lowers it, so less is not "
        "always better.",
        "soft tissue of 0 to 100 HU",
    ),
    TEXTURE: MeasureCard(
        "Texture shift",
        "",
        "+.0%",
        "Texture shift is how far the mean frequency of the grain in calm tissue lies from the reference's, where "
        "below zero looks blotchy or waxy; fine anatomy counts as grain, so even the input lies a little off zero.",
        "16×16 pixels of soft tissue with noise in them",
        f"beyond ±{OTHER_TEXTURE:.0%}",
    ),
    **{
        name: MeasureCard(
            f"HU bias, {tissue}",
            "HU",
            "+.1f",
            _BIAS_MEANING,
            f"{tissue} away from edges",
            f"over {_SHIFT_LIMITS_HU[tissue]:g} HU beyond the input's own bias",
        )
        for name, tissue in BIASES.items()
    },
    FLICKER: MeasureCard(
        "Flicker",
        "HU",
        ".1f",
        "Flicker is how much the error in a patch of 16×16 pixels of soft tissue changes from one slice to the next "
        "(RMS), which shows as bands in coronal views; it cannot show a blur across slices.",
        "consecutive slices with soft tissue",
        f"over {FLICKER_HU:g} HU above the input's",
    ),
}
_REMOVED_MEANING = (
    "What was removed is the input minus the output: its SD in the most uniform soft tissue, and its RMS at the edges "
    "of organs, bone and gas. Far more at edges than in uniform tissue means that edges were blurred or sharpened; "
    "neither shows the loss of a faint lesion."
)
BESIDE_THE_INPUT = {
    LESION: MEASURES[LESION],
    NOISE: MEASURES[NOISE],
    TEXTURE: replace(
        MEASURES[TEXTURE],
        meaning="Texture shift is how far the mean frequency of the grain in calm tissue lies from the input's, where "
        "below zero looks blotchier or waxier; fine anatomy counts as grain.",
    ),
    **{
        name: replace(
            MEASURES[name],
            title=f"HU shift, {tissue}",
            meaning="HU shift is the output's mean minus the input's, away from edges, in tissues that are told apart "
            "by their HU alone; it cannot show which of the two is right.",
            worry=f"beyond ±{_SHIFT_LIMITS_HU[tissue]:g} HU",
        )
        for name, tissue in BIASES.items()
    },
    REMOVED: MeasureCard("Removed in uniform tissue", "HU", ".1f", _REMOVED_MEANING, "uniform soft tissue"),
    REMOVED_AT_EDGES: MeasureCard("Removed at edges", "HU", ".1f", _REMOVED_MEANING, "edges"),
}
"""The measures of scans that have no reference."""


@lru_cache(maxsize=8)
def _counted_rows(summary: Summary) -> pd.DataFrame:
    return summary.counted(summary.results.measures).dropna(subset="value")


@dataclass(frozen=True, eq=False)
class Measures:
    """The measures of one block's dose and body part. They are on unclipped HU, so no protocol bears on them."""

    summary: Summary
    block: Block

    @property
    def cards(self) -> dict[str, MeasureCard]:
        return MEASURES if self.summary.has_reference else BESIDE_THE_INPUT

    @cached_property
    def per_slice(self) -> dict[tuple[str, str], "pd.Series[float]"]:
        """By method and measure, the values of the slices that have one, averaged over seeds."""
        rows = at_dose(_counted_rows(self.summary), self.block.dose)
        means = rows[rows["part"] == self.block.part].groupby(["key", "metric", *PLACE])["value"].mean()
        return {
            (str(key), str(name)): values.droplevel(["key", "metric"])
            for (key, name), values in means.groupby(["key", "metric"])
        }

    @cached_property
    def _estimates(self) -> dict[tuple[str, str], Estimate]:
        return {names: mean_over_subjects(values) for names, values in self.per_slice.items()}

    def get(self, key: str, name: str) -> Estimate:
        """Return a method's mean over subjects, with its 95% interval. Either is NaN where there is none."""
        return self._estimates.get((key, name), Estimate(math.nan))

    @property
    def reference_noise(self) -> Estimate:
        return self.get(next(iter(self.summary.methods)), REFERENCE_NOISE)

    def has(self, name: str) -> bool:
        return any((key, name) in self.per_slice for key in self.summary.methods)

    def why_missing(self, key: str, name: str) -> str:
        """Say why a method has no value, without a full stop. It is empty if it has one."""
        if (key, name) in self.per_slice:
            return ""
        if self.summary.results.measures.empty:
            return "this run is older than the measure, which `ldct-bench evaluate` on its folder takes"
        if name == LESION and self.summary.methods[key].jobs[0].is_made_elsewhere:
            return "its images were made elsewhere, so it cannot be given a lesion"
        if name == LESION and not self.summary.methods[key].jobs[0].was_given_lesions:
            return "its job is older than the measure, which `ldct-bench evaluate` on the run's folder takes"
        if self.has(name):
            return f"its outputs have no {self.cards[name].needs}"
        return f"the test slices have no {self.cards[name].needs}"

    def interval_note(self, name: str) -> str:
        """Say what a measure's intervals are over, or why there are none, without a full stop."""
        values = max((self.per_slice.get((key, name), ()) for key in self.summary.methods), key=len)
        if not isinstance(values, pd.Series):
            return "not measured"
        return interval_note(len(values), values.index.get_level_values("subject").nunique())

    def is_worrying(self, key: str, name: str) -> bool:
        """Tell whether a method's value lies beyond the limit that its card's `worry` states."""
        value, of_input = self.get(key, name).value, self.get(INPUT, name).value
        if name in BIASES:  # a method is to blame only for lying outside the span from the reference to the input
            low, high = sorted((0.0, of_input if math.isfinite(of_input) else 0.0))
            return max(low - value, value - high) > _SHIFT_LIMITS_HU[BIASES[name]]
        worries = {
            LESION: value < WEAKENED,
            TEXTURE: abs(value) > OTHER_TEXTURE,
            FLICKER: value > of_input + FLICKER_HU,
        }
        return key != INPUT and worries.get(name, False)

    def worrying(self, name: str) -> list[str]:
        return [key for key in self.summary.methods if self.is_worrying(key, name)]

    def telling_bias(self, key: str) -> str:
        """Name the bias that stands for a method's four: the largest of those that worry, or else soft tissue's."""
        names = [name for name in BIASES if self.is_worrying(key, name)]
        return max(names, key=lambda name: abs(self.get(key, name).value), default=SOFT_TISSUE_BIAS)


@lru_cache(maxsize=64)
def measures_of(summary: Summary, block: Block) -> Measures:
    return Measures(summary, block)
