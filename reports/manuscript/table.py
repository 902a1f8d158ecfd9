"""The manuscript's table: a row per method, and a column per dose and metric."""

import math
from dataclasses import replace

from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.manuscript import Manuscript
from ldct_bench.metrics.paired import ALPHA, subjects_needed

from ..layout.document import Cell, Table
from ..layout.style import protocol_label
from ..prose import provenance
from ..scores.tables import score_column, score_notes, what_is_averaged


def caveats(manuscript: Manuscript, *, names_are_marked: bool) -> list[str]:
    selection = manuscript.selection
    sentences = provenance.of_methods(
        [selection.method(pick) for pick in selection.picks], names_are_marked=names_are_marked
    )
    return list(
        dict.fromkeys([*sentences, *(text for run in selection.runs.values() for text in provenance.of_data(run))])
    )


def test_sentence(manuscript: Manuscript) -> str:
    selection = manuscript.selection
    if not (others := len(selection.picks) - 1):
        return ""
    counts = {
        f"{card.title} at {dose_label(block.dose)}": len(manuscript.tests(block, metric))
        for block in selection.blocks
        for metric, card in block.metrics.items()
    }
    baseline = manuscript.baseline.name
    families = [block.comparisons(baseline, metric) for block in selection.blocks for metric in block.metrics]
    if not any(math.isfinite(test.p) for family in families for test in family):
        needed = subjects_needed(max(others, *map(len, families)))
        return f"No test of significance is made, since that needs scores of {needed} subjects."
    chosen = any(test.against != baseline for family in families for test in family)
    untested = ", ".join(column for column, count in counts.items() if count < others)
    one_seed = any(method.steps and method.seeds == 1 for method in map(selection.method, selection.picks))
    return (
        f"Each method was compared with {selection.method(manuscript.baseline).card.title}, and the best with the "
        "second best, by a two-sided sign-flip test over subjects, with Holm's correction for each metric and dose."
        + (" Where the scores chose that pair, its p is the best's largest against any method." if chosen else "")
        + (f" Too few subjects have scores to test all in {untested}." if untested else "")
        + (" With one seed, a test speaks of those weights alone." if one_seed else "")
    )


def _lead_sentences(manuscript: Manuscript) -> list[str]:
    """Say in which columns the test bears out the bold type."""
    columns: dict[bool, list[str]] = {True: [], False: []}
    for block in (blocks := manuscript.selection.blocks):
        for metric, card in block.metrics.items():
            if card.ranks and (leads := block.leads(manuscript.baseline.name, metric)) and math.isfinite(leads[0].p):
                dose = f" at {dose_label(block.dose)}" if len(blocks) > 1 else ""
                columns[leads[0].is_significant].append(card.title + dose)
    verdicts = [
        f"{'holds' if holds else 'is not established'} in {', '.join(names)}"
        for holds, names in columns.items()
        if names
    ]
    return [f"The lead of the best over the second best {', and '.join(verdicts)}."] if verdicts else []


def paper_table(manuscript: Manuscript) -> Table:
    selection = manuscript.selection
    blocks, first, names = selection.blocks, selection.runs[0], [pick.name for pick in selection.picks]
    header, spans, columns, notes, tested = ["Method"], [""], [], [], False
    titles = {pick.name: selection.method(pick).card.title for pick in selection.picks}
    is_balanced = all(block.is_balanced for block in blocks)
    for block in blocks:
        for metric, card in block.metrics.items():
            tests = manuscript.tests(block, metric)
            tested |= bool(tests)
            differing = {name for name, test in tests.items() if test.is_significant}
            cells = score_column(block, names, metric, is_balanced=is_balanced, with_sd=manuscript.sd)
            columns.append([replace(cell, starred=name in differing) for cell, name in zip(cells, names, strict=True)])
            header.append(card.label)
            spans.append(dose_label(block.dose))
        dose = f"At {dose_label(block.dose)}: " if len(blocks) > 1 else ""
        notes += [dose + sentence for sentence in block.other_order(titles, block.metrics)]
        notes += score_notes(first, block)
    methods, rows = [selection.method(pick) for pick in selection.picks], []
    for method, *cells in zip(methods, *columns, strict=True):
        marks = tuple(provenance.marks(methods, method))
        rows.append([Cell(method.card.title, note=", ".join(marks), marks=marks), *cells])

    seeds = ", with seeds averaged first" if any(method.seeds > 1 for method in methods) else ""
    part = f", {blocks[0].part} scans" if blocks[0].part else ""
    sentences = [
        f"Image quality {'by dose' if len(blocks) > 1 else f'at {spans[1]}'}.",
        f"{first.results.data.index.title}{part}; {protocol_label(blocks[0].protocol)}.",
        f"{what_is_averaged(blocks, with_sd=manuscript.sd)}{seeds}. Best in bold, second best underlined.",
        f"* Differs from {selection.method(manuscript.baseline).card.title}, p ≤ {ALPHA:g}." if tested else "",
        test_sentence(manuscript),
        *_lead_sentences(manuscript),
        *dict.fromkeys(notes),
        *provenance.left_out(manuscript.left_out),
        *caveats(manuscript, names_are_marked=True),
    ]
    return Table("table", " ".join(filter(None, sentences)), header, rows, spans=spans if len(blocks) > 1 else ())
