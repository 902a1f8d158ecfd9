"""The report's part on invented structure, as sFRC sees it."""

import pandas as pd

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Block, Summary, first_of_each_dose
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.optional import SFRC, AddedSFRC
from ldct_bench.metrics.paired import interval_note, mean_over_subjects
from ldct_bench.metrics.sfrc import PATCH_PX
from ldct_bench.store.records import INPUT

from ..layout.document import MISSING, Cell, Item, Table, Text, estimate_cell, file_name, tabs
from ..layout.style import joined
from ..scores.tables import name_cell

_MEANING = (
    f"sFRC [@kc2026sfrc] flags the {PATCH_PX}×{PATCH_PX} patches whose coarse structure no longer agrees with the "
    "reference's, which may be invented structure, but also noise or a strong blur; it cannot see a faint lesion that "
    "was erased."
)


def _is_scored(block: Block) -> bool:
    return SFRC.name in block.metrics and bool(block.shared[SFRC.name].notna().to_numpy().any())


def _finding(summary: Summary, block: Block) -> str:
    means, clauses = block.means(), []
    added = means[AddedSFRC.name].drop(INPUT, errors="ignore")
    if INPUT in means.index:
        clauses.append(f"sFRC flags {means[SFRC.name][INPUT]:.2f} patches per slice in the untouched input")
    if added.any():
        names = joined(summary.titles[key] for key in added.index[added == added.max()])
        most = f"{added.max():.2f}" if added.max() >= 0.01 else "under 0.01"
        clauses.append(f"the most that a method adds to the input's is {most} per slice ({names})")
    elif len(added):
        clauses.append("no method adds a patch to the input's")
    return f"At {dose_label(block.dose)}, {', and '.join(clauses)}."


def _mean_cell(counts: "pd.Series[float]") -> Cell:
    """Give a mean count. Equal counts get no interval, since one of no width would claim certainty."""
    mean, low, high = mean_over_subjects(counts)
    return estimate_cell(Estimate(mean, max(low, 0.0), high) if high > low else Estimate(mean), ".2f")


def _worst_slice_cell(summary: Summary, block: Block, key: str) -> Cell:
    """Name the slice on which a method adds the most patches, with a link to the viewer."""
    added = block.shared[AddedSFRC.name][key]
    if not added.any():
        return Cell(MISSING, 0)
    place = added.index[int(added.argmax())]
    link = summary.pair_numbers[place, block.dose], key
    return Cell(f"{added.max():.3g}", added.max(), note=summary.slice_names[place], link=link)


def _table(summary: Summary, block: Block, threshold_note: str) -> Table:
    flagged, added = block.shared[SFRC.name], block.shared[AddedSFRC.name]
    rows = [
        [
            name_cell(summary, key),
            _mean_cell(flagged[key]),
            Cell(MISSING) if key == INPUT else _mean_cell(added[key]),
            _worst_slice_cell(summary, block, key),
        ]
        for key in summary.methods
    ]
    subjects = len(block.by_subject[SFRC.name])
    part = f"{block.part} scans" if block.part else ""
    caption = (
        f"Patches per slice that sFRC flags at {', '.join(filter(None, (dose_label(block.dose), part)))}. An added "
        "patch is flagged in the method's output and not in its input. Whole slices, unclipped; seeds are averaged. "
        f"Means over subjects, from {counted(len(flagged), 'slice')} of {counted(subjects, 'subject')}; "
        f"{interval_note(len(flagged), subjects)}. Counts that do not vary have no interval. {threshold_note}"
    )
    header = ["Method", "Flagged", "Added", "Most added"]
    return Table(file_name("sfrc", block), caption, header, rows, part, dose_label(block.dose))


def items(summary: Summary) -> list[Item]:
    """Return the finding, what it means, and a table for each dose; nothing unless the run is scored by sFRC."""
    if not (threshold := summary.results.scoring.sfrc_threshold):
        return []
    # No protocol bears on the counts, so each body part's own serves.
    if not (shown := first_of_each_dose(filter(_is_scored, summary.blocks))):
        return [Text(f"The test slices have a side of under {PATCH_PX} pixels.", "sFRC has no finding.")]
    threshold_note = SFRC(threshold).threshold_note
    first = shown.index(summary.primary_block) if summary.primary_block in shown else 0
    return [
        *(Text("", _finding(summary, block)).of_block(summary, block) for block in shown),
        Text(f"{_MEANING} {threshold_note}"),
        *tabs([_table(summary, block, threshold_note) for block in shown], first),
    ]
