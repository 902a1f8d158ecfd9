"""A study's published figures beside this run's."""

import math
from collections.abc import Sequence

from ldct_bench.core.names import canonical, counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.costs import cost_means
from ldct_bench.evaluation.paper_data import checks_against_paper
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.scores import METRICS
from ldct_bench.store.study import Paper, PublishedRow

from ..layout.document import MISSING, Cell, Item, Table, Text, file_name, number, tabs
from ..layout.style import block_label, metric_label, tab_label
from ..prose.methodology import data_paragraph
from ..prose.provenance import budget
from .tables import name_cell


def _our_key(summary: Summary, method: str) -> str | None:
    """Return the run's key for a method of the paper, whatever dose it was trained at."""
    return next((key for key in summary.methods if canonical(key.partition("@")[0]) == canonical(method)), None)


def _side_by_side(summary: Summary, paper: Paper, block: Block, rows: list[PublishedRow]) -> Table:
    metrics, means = [m for m in METRICS if any(m in row.scores for row in rows)], block.slice_means()
    # As many decimals as the paper prints.
    digits = {m: max(len(f"{row.scores.get(m, 0):g}".partition(".")[2]) for row in rows) for m in metrics} | {"psnr": 2}
    lines = []
    for row in rows:
        key = _our_key(summary, row.method)
        line = [name_cell(summary, key) if key else Cell(row.method, note="not run")]
        for metric in metrics:
            theirs = row.scores.get(metric)
            line += [
                number(theirs, f".{digits[metric]}f"),
                number(means[metric][key] if key else None, f".{METRICS[metric].decimals}f"),
            ]
        lines.append(line)
    header = ["Method", *(f"{METRICS[m].title}\n{whose}" for m in metrics for whose in ("paper", "ours"))]
    caption = (
        f"The paper's means beside ours, {block_label(block)}. Ours are over slices here, as papers give them. The "
        "marks beside a name apply to ours alone."
    )
    return Table(file_name("paper", block), caption, header, lines, tab_label(summary, block), dose_label(block.dose))


def _claims(summary: Summary, paper: Paper, block: Block, rows: list[PublishedRow]) -> Table | None:
    proposed = next((row for row in rows if canonical(row.method) == canonical(paper.proposed)), None)
    if not (proposed and (proposed_key := _our_key(summary, proposed.method))):
        return None
    lines = []
    for metric in (metric for metric in paper.claim_metrics if metric in proposed.scores):
        means, by_seed, pattern = block.means()[metric], block.seed_means()[metric], f"+.{METRICS[metric].decimals}f"
        for row in rows:
            if row is proposed or metric not in row.scores or not (key := _our_key(summary, row.method)):
                continue
            theirs, ours = proposed.scores[metric] - row.scores[metric], means[proposed_key] - means[key]
            # A method that was run once stands against every seed of the other.
            a, b = (
                seeds if len(seeds) > 1 else seeds.iloc[0] for seeds in (by_seed.loc[proposed_key], by_seed.loc[key])
            )
            spread = (a - b).std() if len(by_seed.loc[proposed_key]) + len(by_seed.loc[key]) > 2 else math.nan
            agrees = MISSING if not theirs or math.isnan(ours) else "yes" if theirs * ours > 0 else "no"
            cells = [number(theirs, pattern), number(ours, pattern), number(spread, pattern[1:]), Cell(agrees)]
            lines.append([name_cell(summary, key), Cell(metric_label(metric)), *cells])
    caption = (
        f"The paper's claims: {summary.methods[proposed_key].label} minus each other method, {block_label(block)}. "
        "Ours is the mean over subjects, and the SD is that of the difference from seed to seed."
    )
    header = ["Against", "Metric", "Paper", "Ours", "SD over seeds", "Same sign"]
    return (
        Table(file_name("claims", block), caption, header, lines, tab_label(summary, block), dose_label(block.dose))
        if lines
        else None
    )


def _costs(summary: Summary, paper: Paper) -> list[Item]:
    costs = cost_means(summary)
    rows = [
        [
            name_cell(summary, key),
            number(row.million_parameters, ".2f"),
            number(costs["parameters"][key] / 1e6, ".2f"),
            number(row.seconds, ".3f"),
            number(costs["seconds_per_slice"][key], ".3f"),
        ]
        for row in paper.costs
        if (key := _our_key(summary, row.method))
    ]
    header = ["Method", "Parameters (M)\npaper", "Parameters (M)\nours", "s/slice\npaper", "s/slice\nours"]
    caption = f"The paper's costs beside ours, whose device and fast paths the table of costs names. {paper.cost_note}"
    return [Table("paper-costs", caption, header, rows)] if rows else []


def _differences(summary: Summary, paper: Paper) -> list[Item]:
    results = summary.results
    budgets = "; ".join(f"{m.card.title}, {text}" for m in summary.methods.values() if (text := budget(m)))
    ours = f"{data_paragraph(summary)} Preset {results.run.settings['preset']}" + (f": {budgets}." if budgets else ".")
    items: list[Item] = [Text(f"{paper.source}. {paper.setup}", "The paper."), Text(ours, "This run.")]
    items += [Text(check.sentence, warning=check.is_a_departure) for check in checks_against_paper(summary)]
    limits = []
    if paper.dataset not in ("", results.data.index.dataset):
        limits.append(f"data other than the paper's ({paper.dataset})")
    if summary.primary_block.subjects == 1:
        limits.append("one test subject")
    if summary.has_compact:
        limits.append("compact networks")
    if limits:
        warning = f"With {' and '.join(limits)}, this run can neither confirm nor refute the paper's claims."
        items.append(Text(warning, warning=True))
    return items


def _finding(claims: Sequence[Table]) -> list[Item]:
    """Count the paper's margins whose sign this run repeats."""
    signs = [row[-1].text for table in claims for row in table.rows if row[-1].text != MISSING]
    lead = f"Of {counted(len(signs), 'margin')} that the paper reports, {signs.count('yes')} went the same way here."
    return [Text("That is no test.", lead, is_finding=True)] if signs else []


def published_items(summary: Summary) -> list[Item]:
    if not (study := summary.results.scoring.study) or not (paper := study.paper):
        return []
    figures: list[Table] = []
    claims: list[Table] = []
    # Where the paper scores each body part in its own window, an abdomen in the brain's is not its head.
    of_parts = {check.part.protocol for check in checks_against_paper(summary)}
    for block in summary.blocks:
        if block.protocol in of_parts and block.protocol != (
            block.part or next(iter(summary.tested.values())).protocol
        ):
            continue
        at_its_dose = [row for row in paper.rows if (row.dose or paper.dose or block.dose) == block.dose]
        if rows := [row for row in at_its_dose if (row.protocol or paper.protocol) == block.protocol]:
            figures.append(_side_by_side(summary, paper, block, rows))
            claims += filter(None, [_claims(summary, paper, block, rows)])
    items = [*_finding(claims), *_differences(summary, paper)]
    if not figures:
        items.append(Text("This run has no scores at the paper's doses, so none are set beside its figures."))
    return [*items, *tabs(figures), *tabs(claims), *_costs(summary, paper)]
