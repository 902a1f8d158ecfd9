"""How well each method's radiomic features agree with the reference's.

The reference alone decides which regions and features count, so no method's value depends on another method.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from ldct_bench.core.masks import WHOLE
from ldct_bench.core.names import counted
from ldct_bench.evaluation.summary import PLACE, Block, Summary, at_dose
from ldct_bench.metrics import bootstrap
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.concordance import ccc, varies
from ldct_bench.metrics.paired import LEAST_SUBJECTS
from ldct_bench.metrics.radiomics import CLASSES, FEATURES, LEAST_PIXELS

LEAST_SAMPLES, LEAST_SLICES = 10, 5
_SAMPLE = [*PLACE, "region"]


@dataclass(frozen=True)
class Concordance:
    """Each class's mean CCC, over one set of samples. A sample is one region of one slice.

    Attributes:
        estimates: By method's key and then by class. NaN where there is no value.
        regions: The names of those that are pooled.
        resampled: What the intervals are over. Empty if there are none.
        notes: Sentences that say why a value, an interval or a feature is missing.
    """

    estimates: dict[str, dict[str, Estimate]]
    samples: int
    slices: int
    subjects: int
    regions: tuple[str, ...]
    resampled: Literal["subjects", "slices", ""]
    notes: tuple[str, ...]

    @property
    def has_values(self) -> bool:
        return any(np.isfinite(value) for by_class in self.estimates.values() for value, _, _ in by_class.values())


def reference_samples(summary: Summary, block: Block) -> pd.DataFrame:
    """Return the reference's features on the test slices of a block's body part and dose."""
    pairs = [(*entry.place, entry.dose) for entry in summary.tested.values() if block.part in ("", entry.protocol)]
    places = at_dose(pd.DataFrame(pairs, columns=[*PLACE, "dose"]).astype({"dose": float}), block.dose)[PLACE]
    features = summary.results.radiomic_features
    reference = features[features["image"] == "reference"]
    is_tested = pd.MultiIndex.from_frame(reference[PLACE]).isin(pd.MultiIndex.from_frame(places))
    return reference[is_tested].sort_values(_SAMPLE).reset_index(drop=True)


def regions_with_values(summary: Summary, block: Block) -> list[str]:
    """Name the regions that have enough samples for a concordance of their own, from the most samples down."""
    counts = reference_samples(summary, block).groupby("region").size().sort_values(ascending=False, kind="stable")
    return list(counts.index[counts >= LEAST_SAMPLES])


def _class_estimates(
    reference: pd.DataFrame, outputs: pd.DataFrame, features: list[str], shares: np.ndarray
) -> dict[str, Estimate]:
    """Estimate for one method. Subjects count equally, and a sample's seeds and folds share its weight.

    Both tables have a column `sample`, which is the row of `reference`. That also has `unit`, the column of `shares`.
    """
    samples = outputs["sample"].to_numpy()
    subject_samples = reference.groupby("subject")["sample"].transform("size").to_numpy()
    by_feature = ccc(
        reference[features].to_numpy(float)[samples],
        outputs[features].to_numpy(float),
        1 / (subject_samples * np.bincount(samples))[samples],
        reference["unit"].to_numpy()[samples],
        shares,
    )
    estimates = {}
    for name, feature_class in CLASSES.items():
        if (in_class := np.isin(features, feature_class.features)).any():
            means = by_feature[:, in_class].mean(axis=1)
            estimates[name] = Estimate.of(means) if len(means) > 1 else Estimate(float(means[0]))
    return estimates


def concordance(summary: Summary, block: Block, region: str | None = None) -> Concordance:
    """Estimate each method's concordance with the reference in each class of features, at a block's dose.

    Args:
        region: By default the block's. For a block of whole slices, that pools all regions.

    Raises:
        UsageError: The run has no radiomic features.
    """
    reference, region = reference_samples(summary, block), region or block.region
    if region != WHOLE:
        reference = reference[reference["region"] == region].reset_index(drop=True)
    slices, subjects = len(reference[PLACE].drop_duplicates()), reference["subject"].nunique()
    estimates = {key: dict.fromkeys(CLASSES, Estimate(np.nan)) for key in summary.methods}
    covered = len(reference), slices, subjects, tuple(sorted(set(reference["region"])))
    if len(reference) < LEAST_SAMPLES:
        too_few = (
            f"A concordance needs {LEAST_SAMPLES} samples, each a region of at least {LEAST_PIXELS} pixels on one "
            f"slice, and this has {len(reference)}."
        )
        return Concordance(estimates, *covered, "", (too_few,))

    notes = []
    is_varying = varies(reference[FEATURES].to_numpy(float))
    features = [feature for feature, counts in zip(FEATURES, is_varying, strict=True) if counts]
    if constant := len(FEATURES) - len(features):
        notes.append(f"Left out as constant in the reference: {counted(constant, 'feature')}.")
    resampled: Literal["subjects", "slices", ""] = "subjects" if subjects >= LEAST_SUBJECTS else "slices"
    units = reference.groupby(["subject"] if resampled == "subjects" else PLACE).ngroup()
    shares = bootstrap.shares(units.nunique(), stream=0)
    if slices < LEAST_SLICES:
        resampled, shares = "", shares[:1]
        notes.append(f"An interval needs {LEAST_SLICES} slices.")

    reference = reference.assign(sample=reference.index, unit=units)
    table = summary.results.radiomic_features
    outputs = at_dose(table[(table["image"] == "output") & table["region"].isin(reference["region"])], block.dose)
    outputs = summary.counted(outputs.astype({"seed": int})).merge(reference[[*_SAMPLE, "sample"]], on=_SAMPLE)
    for key, method in summary.methods.items():
        rows = outputs[outputs["key"] == key]
        if rows["sample"].nunique() < len(reference):
            notes.append(f"{method.card.title} has no value, since it was not tested on all of these slices.")
        else:
            estimates[key] |= _class_estimates(reference, rows, features, shares)
    return Concordance(estimates, *covered, resampled, tuple(notes))


def concordance_frame(summary: Summary) -> pd.DataFrame:
    """Return a row per body part, dose, region, method and class. The pooled rows' region is `whole`."""
    rows = []
    for block in summary.dose_blocks:
        for region in (WHOLE, *sorted(set(reference_samples(summary, block)["region"]))):
            result = concordance(summary, block, region)
            basis = result.samples, result.subjects, result.resampled, " ".join(result.notes)
            rows += [
                (block.part, block.dose, region, key, name, *estimate, *basis)
                for key, by_class in result.estimates.items()
                for name, estimate in by_class.items()
            ]
    columns = "body_part dose region method feature_class ccc ccc_low ccc_high samples subjects resampled note"
    return pd.DataFrame(rows, columns=columns.split())
