"""The manuscript's table: a row per method, and a column per dose and metric."""

from dataclasses import replace

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.manuscript import Manuscript
from ldct_bench.metrics.paired import ALPHA, subjects_needed

from ..parts import provenance
from ..parts.document import Cell, Table
from ..parts.style import protocol_label
from ..parts.tables import score_column, score_notes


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
        f"{about.title} at {dose_label(block.dose)}": len(manuscript.p_holm[block, metric])
        for block in selection.blocks
        for metric, about in block.metrics.items()
    }
    if not any(counts.values()):
        return f"No test of significance is made, since that needs scores of {subjects_needed(others)} subjects."
    untested = ", ".join(column for column, count in counts.items() if count < others)
    one_seed = any(method.steps and method.seeds == 1 for method in map(selection.method, selection.picks))
    return (
        f"Each method was compared with {selection.method(manuscript.baseline).card.title} by a two-sided sign-flip "
        "test over subjects, with Holm's correction for each metric and dose."
        + (f" Too few subjects have scores to test all in {untested}." if untested else "")
        + (" With one seed, a test speaks of those weights alone." if one_seed else "")
    )


def paper_table(manuscript: Manuscript) -> Table:
    selection = manuscript.selection
    blocks, first, names = selection.blocks, selection.runs[0], [pick.name for pick in selection.picks]
    header, spans, columns, notes, tested = ["Method"], [""], [], [], False
    for block in blocks:
        for metric, about in block.metrics.items():
            p_holm = manuscript.p_holm[block, metric]
            tested |= bool(p_holm)
            cells = score_column(block, names, metric, with_sd=manuscript.sd)
            columns.append(
                [replace(cell, starred=p_holm.get(name, 1) <= ALPHA) for cell, name in zip(cells, names, strict=True)]
            )
            header.append(about.label)
            spans.append(dose_label(block.dose))
        notes += score_notes(first, block, list(block.metrics))
    methods, rows = [selection.method(pick) for pick in selection.picks], []
    for method, *cells in zip(methods, *columns, strict=True):
        own = tuple(provenance.marks(methods, method))
        rows.append([Cell(method.card.title, note=", ".join(own), marks=own), *cells])

    sizes = dict.fromkeys(f"{counted(b.slices, 'test slice')} of {counted(b.subjects, 'subject')}" for b in blocks)
    seeds = ", with seeds averaged first" if any(method.seeds > 1 for method in methods) else ""
    part = f", {blocks[0].part} scans" if blocks[0].part else ""
    sentences = [
        f"Image quality {'by dose' if len(blocks) > 1 else f'at {spans[1]}'}.",
        f"{first.results.data.index.title}{part}; {protocol_label(blocks[0].protocol)}.",
        f"Mean{' ± SD' if manuscript.sd else ''} over {' or '.join(sizes)}{seeds}. Best in bold, second "
        "best underlined.",
        f"* Differs from {selection.method(manuscript.baseline).card.title}, p ≤ {ALPHA:g}." if tested else "",
        test_sentence(manuscript),
        *dict.fromkeys(notes),
        *provenance.left_out(manuscript.left_out),
        *caveats(manuscript, names_are_marked=True),
    ]
    return Table("table", " ".join(filter(None, sentences)), header, rows, spans=spans if len(blocks) > 1 else ())
