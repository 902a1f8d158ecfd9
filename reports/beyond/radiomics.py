"""The finding and the tables on radiomic features."""

import math
from statistics import fmean

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.radiomic_concordance import Concordance, concordance, regions_with_values
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.radiomics import CLASSES, RADIOMICS
from ldct_bench.store.records import INPUT

from ..layout.document import Item, Table, Text, estimate_cell, file_name, number, tabs
from ..scores.tables import by_columns

MOST_REGIONS = 8
MEANING = (
    "Concordance (CCC) is 1 where a radiomic feature has the reference's value in every region, and 0 where the two "
    "are unrelated; the reference's own noise counts as texture, so a blur that leaves as much noise can score well, "
    "and it cannot show that a model built on these features still predicts rightly."
)
_CLASS_NAMES = (
    "First order describes the HU values. The others describe texture, by pairs of neighbours (GLCM), runs (GLRLM), "
    "zones (GLSZM), differences from the neighbourhood (NGTDM) and dependence on it (NGLDM)."
)


def _overall(result: Concordance) -> dict[str, float]:
    """Return the mean over the classes, for each method that has a value."""
    values = {
        key: [estimate.value for estimate in by_class.values() if math.isfinite(estimate.value)]
        for key, by_class in result.estimates.items()
    }
    return {key: fmean(of_classes) for key, of_classes in values.items() if of_classes}


def _span(summary: Summary, result: Concordance) -> str:
    """Write `0.70 (A) to 0.90 (B), where the input has 0.60`."""
    overall = _overall(result)
    texts = {key: number(value, ".2f").text for key, value in overall.items()}
    keys = sorted((key for key in overall if key != INPUT), key=overall.__getitem__) or [INPUT]
    span = " to ".join(f"{texts[key]} ({summary.titles[key]})" for key in dict.fromkeys((keys[0], keys[-1])))
    return f"{span}, where the input has {texts[INPUT]}" if INPUT in overall and INPUT not in keys else span


def _finding(summary: Summary, block: Block, pooled: Concordance, by_region: dict[str, Concordance]) -> Text:
    if not pooled.has_values:
        return Text(" ".join(pooled.notes), "Radiomics has no finding.")
    verdict = (
        f"At {dose_label(block.dose)}, radiomic features agree with the reference's at a mean concordance of "
        f"{_span(summary, pooled)}."
    )
    if len(pooled.regions) == 1:
        return Text("", verdict)
    details = f"That pools {len(pooled.regions)} regions, whose differences from each other can inflate it."
    if by_region:
        lowest = min(by_region, key=lambda region: fmean(_overall(by_region[region]).values()))
        details += f" Within “{lowest}” alone it is {_span(summary, by_region[lowest])}."
    return Text(details, verdict)


def _table(summary: Summary, block: Block, result: Concordance, name: str) -> Table:
    kind = "mask" if summary.results.scoring.masks else "region"
    is_pooled, part = len(result.regions) > 1, f"{block.part} scans" if block.part else ""
    where = f"{counted(len(result.regions), kind)} pooled" if is_pooled else f"the {kind} “{result.regions[0]}”"
    sentences = [
        f"Concordance of radiomic features with the reference at {dose_label(block.dose)}, in "
        f"{' of '.join(filter(None, (where, part)))}.",
        f"Each class's mean CCC, over {counted(result.samples, 'sample')} on {counted(result.slices, 'slice')} of "
        f"{counted(result.subjects, 'subject')}.",
    ]
    if is_pooled:
        sentences.append(f"Differences between {kind}s can inflate it.")
    if result.resampled:
        scope = ", which speak of these subjects alone" if result.resampled == "slices" else ""
        sentences.append(f"Small figures are 95% intervals over {result.resampled}{scope}.")
    keys = list(summary.methods)
    columns = [[estimate_cell(result.estimates[key][class_name], ".2f") for key in keys] for class_name in CLASSES]
    return Table(
        file_name(name, block),
        " ".join([*sentences, *result.notes]),
        ["Method", *(feature_class.title for feature_class in CLASSES.values())],
        by_columns(summary, keys, columns),
        ", ".join(filter(None, (f"All {kind}s" if is_pooled else result.regions[0], part))),
        dose_label(block.dose),
        printed=block is summary.primary_block or name == RADIOMICS,
        best={feature_class.title: "high" for feature_class in CLASSES.values()},
    )


def items(summary: Summary) -> list[Item]:
    """Give the finding, its meaning, and for each dose a table of all regions and one of each. Empty if not asked."""
    if not summary.results.scoring.has_radiomics:
        return []
    card = summary.results.scoring.metrics[RADIOMICS]
    findings, tables, notes = [], [], []
    for block in summary.dose_blocks:
        pooled = concordance(summary, block)
        regions = regions_with_values(summary, block) if len(pooled.regions) > 1 else []
        by_region = {region: concordance(summary, block, region) for region in regions[:MOST_REGIONS]}
        by_region = {region: result for region, result in by_region.items() if result.has_values}
        if block is summary.primary_block or (pooled.has_values and block.part == summary.primary_block.part):
            findings.append(_finding(summary, block, pooled, by_region).of_block(summary, block))
        if block is summary.primary_block:
            if len(pooled.regions) > 1 and (hidden := len(pooled.regions) - len(by_region)):
                notes.append(
                    f"There is no table of its own for {counted(hidden, 'region')}: the page shows the {MOST_REGIONS} "
                    "on the most slices, if they have enough. Results.radiomic_concordance() lists all."
                )
        elif not pooled.has_values:
            where = ", ".join(filter(None, (dose_label(block.dose), block.part and f"{block.part} scans")))
            notes.append(f"There is no table for {where}. {' '.join(pooled.notes)}")
        if pooled.has_values:
            tables.append(_table(summary, block, pooled, RADIOMICS))
        for place, result in enumerate(by_region.values(), start=1):
            tables.append(_table(summary, block, result, f"{RADIOMICS}-region{place}"))
    if not tables:
        return [*findings]
    return [*findings, Text(MEANING), *tabs(tables), Text(" ".join([card.description, _CLASS_NAMES, *notes]))]
