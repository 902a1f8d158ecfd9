"""The items of the first screen, and of the sections on scores, statistics, protocols and costs."""

from collections.abc import Iterator
from dataclasses import replace

from ldct_bench.evaluation.scorecard import scorecard_of
from ldct_bench.evaluation.summary import Block, Summary

from ..layout.document import Item, Tabs, Text, file_name, of_block, tabs
from . import charts, findings, leads, tables
from .scorecard import opening

MOST_BOXPLOTS = 8


def at_every_dose(summary: Summary) -> list[Block]:
    """Return the primary block, and then the others that differ from it in dose alone."""
    others = [
        block
        for block in summary.blocks
        if block.family == summary.primary_block.family and block is not summary.primary_block
    ]
    return [summary.primary_block, *others]


def _primary_first(summary: Summary) -> list[Block]:
    return sorted(summary.blocks, key=lambda block: block is not summary.primary_block)


def opening_items(summary: Summary, limits: str, suffix: str) -> list[Item]:
    return tabs([opening(scorecard_of(summary, block), limits, suffix) for block in _primary_first(summary)])


def _answers(summary: Summary) -> Iterator[Text]:
    """Say for each block who leads by PSNR, with the tests behind that, and who by the other metrics."""
    for block in _primary_first(summary):
        answer = replace(findings.answer(summary, block), is_finding=block.family == summary.primary_block.family)
        yield replace(answer.of_block(summary, block), printed=True)
        yield from (text.of_block(summary, block) for text in findings.other_metrics(summary, block))


def score_items(summary: Summary) -> list[Item]:
    blocks, first = summary.blocks, summary.blocks.index(summary.primary_block)
    items: list[Item] = [*_answers(summary)]
    items += tabs([tables.score_table(summary, block, file_name("scores", block)) for block in blocks], first)
    items += tabs(
        [charts.boxplots(summary, b, file_name("boxplots", b)) for b in blocks[:MOST_BOXPLOTS]],
        min(first, MOST_BOXPLOTS - 1),
    )
    if any(job.train_dose != "all" for job in summary.results.jobs):
        items.append(tables.transfer_table(summary))
    families = {b.family: [other for other in blocks if other.family == b.family and other.dose] for b in blocks}
    names = {family: "-".join(("dose", *filter(None, family))) for family in families}
    return items + tabs(
        [
            charts.dose_curves(summary, at_doses, names[family])
            for family, at_doses in families.items()
            if len(at_doses) > 1
        ]
    )


def statistics_items(summary: Summary) -> list[Item]:
    scoring, primary_block = summary.results.scoring, summary.primary_block
    chosen = "the first method" if summary.results.data.is_evaluation else "the best on validation slices"
    if scoring.baseline == summary.baseline:
        chosen = scoring.baseline_rule
    seeded = any(method.seeds > 1 for method in summary.methods.values())
    intro = (
        f"The baseline is {summary.methods[summary.baseline].label}, {chosen}. The subject is the unit, since slices "
        "of one patient are not independent. A large p does not show that two methods are equal. "
        + (
            "Seeds are averaged before testing, and their spread is given separately. Where a method has one "
            "seed, a test speaks of those weights alone."
            if seeded
            else "With one seed, a test speaks of these weights, not of the method."
        )
    )
    if len(summary.results.data.splits) > 1:
        intro += " Folds share training data, so their tests are somewhat optimistic."
    comparisons = [
        tables.comparison_table(summary, block, metric, file_name(f"differences-{metric.replace('_', '-')}", block))
        for block in _primary_first(summary)
        for metric in block.metrics
    ]
    items: list[Item] = [leads.statistics_finding(summary, block) for block in _primary_first(summary)]
    items += [Text(intro), *tabs([table for table in comparisons if table.rows])]
    if seeded:
        items += tabs(
            [tables.seed_table(summary, b, file_name("seeds", b)) for b in summary.blocks],
            summary.blocks.index(primary_block),
        )
    return items


def protocol_items(summary: Summary) -> tuple[list[Item], list[Item]]:
    """Return the items of the section on protocols, and the rankings that only the page shows."""
    verdicts, side_by_side, rankings = [], [], []
    for block in at_every_dose(summary):
        table, ranked = tables.protocol_tables(summary, block)
        orders = {name: scored.ranking() for name, scored in tables.protocol_blocks(summary, block).items()}
        verdicts += leads.who_leads(summary, block, orders, "protocol")
        side_by_side.append(of_block(table, block, summary.primary_block))
        rankings += [of_block(ranking, block, summary.primary_block) for ranking in ranked]
    first = [table.tab for table in rankings].index(summary.primary_block.protocol)
    return [*verdicts, *tabs(side_by_side)], [Tabs(rankings, first)]


def cost_items(summary: Summary) -> list[Item]:
    against_cost = [
        of_block(figure, block, summary.primary_block)
        for block in at_every_dose(summary)
        if (figure := charts.quality_against_cost(summary, block))
    ]
    curves = filter(None, [charts.validation_curves(summary)])
    return [*leads.cost_finding(summary), tables.cost_table(summary), *tabs(against_cost), *curves]
