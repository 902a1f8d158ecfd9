"""The items of a report on scans that have no reference. Nothing in them is scored or ranked."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ldct_bench.core.names import counted
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.evaluation.limits import limits, line_of_limits
from ldct_bench.evaluation.slice_measures import (
    BIASES,
    LESION,
    NOISE,
    REMOVED,
    REMOVED_AT_EDGES,
    SOFT_TISSUE_BIAS,
    TEXTURE,
)
from ldct_bench.evaluation.summary import Summary
from ldct_bench.evaluation.unranked import LESS_IS_NOT_BETTER, Unranked
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.store.records import INPUT

from ..images import pictures
from ..images.cases import MOST_CASES, Case
from ..layout.document import Cell, Figure, Item, Table, Text, number, tabs
from ..prose import methodology
from ..scores.tables import by_columns
from .measures import measure_table

TITLE = "CT reconstructions and denoisers, without a reference"


def patient_cases(summary: Summary) -> list[Case]:
    """Choose the middle test slice of each patient, or of a sample of them. Its input stands in for the reference."""
    results, numbers_by_patient = summary.results, dict[str, list[int]]()
    for pair, entry in summary.tested.items():
        numbers_by_patient.setdefault(entry.subject, []).append(pair)
    cases = []
    for numbers in evenly_spaced(list(numbers_by_patient.values()), MOST_CASES) if results.has_pixels else ():
        pair = numbers[len(numbers) // 2]
        entry, regions = summary.tested[pair], results.scoring.regions.get(pair, [])
        outputs = {key: results.output_hu(summary.first_job(key, pair), pair) for key in summary.methods}
        rule, window_hu = "the middle one of its slices", protocol_named(entry.protocol).display_window_hu
        cases.append(Case(pair, entry, rule, window_hu, results.reference_hu(pair), outputs, {}, regions))
    return cases


def _is_exact(cell: Cell) -> bool:
    """Tell whether an interval has no width, as where the input is compared with itself."""
    return bool(cell.bounds and math.isclose(*cell.bounds, abs_tol=1e-4))


def _table(summary: Summary, name: str, title: str, measure_names: Sequence[str]) -> list[Item]:
    if not (table := measure_table(Unranked(summary).measures, name, title, measure_names)):
        return []
    rows = [[replace(cell, note="") if _is_exact(cell) else cell for cell in row] for row in table.rows]
    return [replace(table, name=name, rows=rows, dose="", best={})]


def answer_items(summary: Summary) -> list[Item]:
    unranked = Unranked(summary)
    names = (NOISE, TEXTURE, REMOVED, REMOVED_AT_EDGES, LESION)
    return [
        Text("", unranked.headline, is_finding=True),
        Text(f"{LESS_IS_NOT_BETTER} Limits: {line_of_limits({'': summary})}"),
        *_table(summary, "measures", "Each method beside the input", names),
        *([Text(" ".join(unranked.gaps))] if unranked.gaps else []),
        *_table(summary, "hu-shift", "HU shift from the input, by tissue,", list(BIASES)),
    ]


def _by_patient(summary: Summary) -> list[Item]:
    measures, keys = Unranked(summary).measures, list(summary.methods)
    means = {
        key: values.groupby("subject").mean() for (key, name), values in measures.per_slice.items() if name == NOISE
    }
    patients = list(dict.fromkeys(entry.subject for entry in summary.tested.values()))
    if not means or len(patients) < 2:
        return []
    columns = [[number(means[k].get(patient) if k in means else None, ".1f") for k in keys] for patient in patients]
    caption = "Noise level in each patient, in HU. Means over slices."
    return [Table("noise-by-patient", caption, ["Method", *patients], by_columns(summary, keys, columns))]


def measure_items(summary: Summary) -> list[Item]:
    cards = Unranked(summary).measures.cards
    meanings = [Text(cards[name].meaning) for name in (NOISE, TEXTURE, SOFT_TISSUE_BIAS, REMOVED, LESION)]
    return [
        Text("", "What each measure means, and what it cannot show.", is_finding=True),
        *meanings,
        *_by_patient(summary),
    ]


def _tabs(figures: Sequence[Figure], cases: Sequence[Case]) -> list[Item]:
    """Give a tab for each case. The first is printed."""
    return tabs(
        [
            replace(figure, tab=case.title, printed=case is cases[0])
            for figure, case in zip(figures, cases, strict=False)
        ]
    )


def _where(case: Case) -> str:
    return f"{case.title}: {case.rule}."


def _close_up(summary: Summary, case: Case) -> Figure:
    """Enlarge each region of a case, in a row of its own."""
    regions, whole = case.regions[: pictures.MOST_ZOOMS], pictures.titled(summary, case.outputs)
    columns = pictures.even_columns(len(whole), 5)
    padding = [None] * (-len(whole) % columns)
    panels = [panel for region in regions for panel in (*((title, hu[region.box]) for title, hu in whole), *padding)]
    drawing, _ = pictures.mosaic(panels, case.window_hu, columns, lines=0)
    caption = f"Regions enlarged ({', then '.join(region.name for region in regions)}) for {_where(case)}"
    caption += f" Window {pictures.window_label(case.window_hu)}.{pictures.footnote(summary)}"
    return Figure(f"zooms-{case.number}", caption, drawing, has_images=True)


def image_items(summary: Summary, cases: Sequence[Case]) -> list[Item]:
    if not cases:
        return [Text(summary.results.absent_pictures)]
    figures = [
        pictures.outputs(summary, case.reference, case.outputs, case.window_hu, f"slices-{case.number}", _where(case))
        for case in cases
    ]
    with_regions = [case for case in cases if case.regions]
    return [
        Text("A smooth image is not always a true one.", "Look before you choose.", is_finding=True),
        *_tabs(figures, cases),
        *_tabs([_close_up(summary, case) for case in with_regions], with_regions),
    ]


def removed_items(summary: Summary, cases: Sequence[Case]) -> list[Item]:
    figures = [
        figure
        for case in cases
        for figure in pictures.removed(summary, case.reference, case.outputs, f"removed-{case.number}", _where(case))
    ]
    lead = "Noise alone looks like even grain."
    return [Text("Anatomy that shows here was changed.", lead, is_finding=True), *_tabs(figures, cases)] * bool(figures)


def limit_items(summary: Summary) -> list[Item]:
    lead = "This is a research tool, with no clinical validation."
    return [Text("", lead, is_finding=True), *(Text(limit.full, warning=True) for limit in limits({"": summary}))]


def methods_paragraph(summary: Summary) -> str:
    block, index = summary.primary_block, summary.results.data.index
    methods = [method for key, method in summary.methods.items() if key != INPUT]
    return (
        f"Data: {index.title}; {counted(block.slices, 'slice')} of {counted(block.subjects, 'patient')}. There was no "
        f"normal-dose reference. {methodology.compared(summary, methods)} Each output was measured beside its input, "
        "in regions that were found on the input alone, and averaged within and then over patients. No method was "
        "scored or ranked."
    )
