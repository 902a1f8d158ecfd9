"""A run's scorecard and ranking as the terminal and a notebook show it. Every number is read from a `Summary`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

from ldct_bench.core.names import counted
from ldct_bench.core.text_tables import aligned, number
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.costs import duration
from ldct_bench.evaluation.limits import line_of_limits
from ldct_bench.evaluation.measures import MEASURES
from ldct_bench.evaluation.scorecard import (
    Row,
    Scorecard,
    Standing,
    gains_over_input,
    leaders_by_other_metrics,
    leading_blocks,
    scorecard_of,
)
from ldct_bench.evaluation.slice_measures import (
    BIASES,
    LESION,
    NOISE,
    REMOVED,
    REMOVED_AT_EDGES,
    SOFT_TISSUE_BIAS,
    TEXTURE,
)
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.evaluation.unranked import LESS_IS_NOT_BETTER, Unranked
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.metric import MetricCard
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.metrics.scores import METRICS
from ldct_bench.store.records import INPUT
from ldct_bench.store.results import Results

_SHORT_TITLES = {LESION: "lesion kept", TEXTURE: "texture"}


@dataclass(frozen=True)
class Passage:
    """Lines of plain text, with a table between them if it has a `header`."""

    above: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    below: Sequence[str] = ()

    def text(self) -> str:
        return "\n".join([*self.above, *([aligned(self.header, self.rows)] if self.header else []), *self.below])

    def html(self) -> str:
        above, below = ("<br>".join(map(escape, lines)) for lines in (self.above, self.below))
        if not self.header:
            return f"<p>{above}</p>"
        head, body = _html_row("th", self.header), "".join(_html_row("td", row) for row in self.rows)
        table = f"<p><b>{above}</b></p>" * bool(above) + f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        return f"{table}<p>{below}</p>" if below else table


def _html_row(tag: str, cells: Sequence[str]) -> str:
    name, *numbers = (escape(cell.strip()) for cell in cells)
    others = "".join(f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in numbers)
    return f'<tr><{tag} style="text-align:left">{name}</{tag}>{others}</tr>'


def as_text(passages: Sequence[Passage]) -> str:
    return "\n\n".join(passage.text() for passage in passages)


def as_html(passages: Sequence[Passage]) -> str:
    """Join the passages. The classes keep a notebook from reading dollar signs in a name as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(passage.html() for passage in passages)}</div>'


def _ranks(summary: Summary, block: Block) -> dict[str, int | None]:
    """Give each method's rank by PSNR, from the best. Those without a PSNR come last, and have none."""
    ranks = {key: rank for rank, key in enumerate(block.ranking(), start=1)}
    return {key: ranks.get(key) for key in (*ranks, *summary.methods)}


def ranking_frame(dataset: str, summary: Summary, block: Block) -> pd.DataFrame:
    """Give one block's ranking, unrounded, with a row per method."""
    ranks, gains = _ranks(summary, block), {INPUT: Estimate(0.0)} | gains_over_input(block)
    gain_db, low_db, high_db = zip(*(gains.get(key, Estimate(math.nan)) for key in ranks), strict=True)
    means = block.means().reindex(list(ranks))
    return pd.DataFrame(
        {
            "dataset": dataset,
            "dose": block.dose or math.nan,
            "protocol": block.protocol,
            **({"body_part": block.part} if block.part else {}),
            "rank": pd.array(list(ranks.values()), dtype="Int64"),
            "method": list(ranks),
            **{metric: means[metric].to_numpy() for metric in block.metrics},
            "gain_db": gain_db,
            "gain_low_db": low_db,
            "gain_high_db": high_db,
            "label": [summary.methods[key].label for key in ranks],
        }
    )


def _flagged(value: float, pattern: str, flag: str) -> str:
    """Write a value with room for a flag after it, so that a column's digits stay in line."""
    return f"{format(value, pattern.replace('.', 'z.')) if math.isfinite(value) else '-'} {flag or ' '}"


def _added_metrics(block: Block) -> dict[str, MetricCard]:
    """Return the metrics that the user has asked for. The terminal gives each a column after the scorecard's."""
    return {name: metric for name, metric in block.metrics.items() if name not in METRICS}


def _scorecard_row(card: Scorecard, row: Row) -> list[str]:
    gain, psnr = row.gain_db, card.block.shared["psnr"][row.method.key]
    readings = (row.readings[column.measure] for column in card.columns)
    return [
        f"{row.rank or '-':>2} {row.method.label}",
        number(row.psnr_db, 2),
        *([] if card.block.is_balanced else [f"{number(psnr.mean(), 2)} ± {number(psnr.std(), 2)}"]),
        _flagged(gain.value, "+.2f", "?" * (row.standing == Standing.NOT_TOLD_APART)),
        f"{gain.low:+z.2f} to {gain.high:+z.2f}" if math.isfinite(gain.low) else "",
        *(
            f"{reading.tissue} ".lstrip()
            + _flagged(reading.estimate.value, MEASURES[reading.measure].pattern, "!" * reading.is_worrying)
            for reading in readings
        ),
        duration(row.seconds) if math.isfinite(row.seconds) else "-",
        *(
            number(card.block.by_subject[name][row.method.key].mean(), metric.decimals)
            for name, metric in _added_metrics(card.block).items()
        ),
    ]


def _other_leaders(card: Scorecard) -> Iterator[str]:
    """Say who leads at the other doses, under other protocols and by the other metrics."""
    summary, places_by_leader = card.summary, dict[str, list[str]]()
    for block in summary.blocks:
        if block is not card.block and block.part == card.block.part and (order := block.ranking()):
            protocol = f" ({block.protocol} protocol)" * (block.protocol != card.block.protocol)
            places_by_leader.setdefault(summary.titles[order[0]], []).append(dose_label(block.dose) + protocol)
    if leads := [f"{title} at {', '.join(places)}" for title, places in places_by_leader.items()]:
        yield f"Best PSNR elsewhere: {'; '.join(leads)}."
    if by_metric := leaders_by_other_metrics(summary, card.block)[0]:
        yield f"Best by the other metrics: {by_metric}."


def _scorecard_passages(card: Scorecard, prefix: str) -> list[Passage]:
    block, window = card.block, protocol_named(card.block.protocol).description
    header = ["   method", "PSNR", *([] if block.is_balanced else ["over slices"]), "gain  ", "interval"]
    header += [*(f"{_SHORT_TITLES.get(column.measure, column.title)}  " for column in card.columns), "time"]
    header += [metric.title for metric in _added_metrics(block).values()]
    notes = [
        f"PSNR is in dB, of {counted(block.slices, 'test slice')} under the {block.protocol} protocol ({window}).",
        f"Gain is over the input; {card.interval_note}.",
    ]
    if not block.is_balanced:
        notes.append("The ranks, and all columns but 'over slices', are means over subjects.")
    if card.test_note:
        notes.append("? " * bool(card.having(Standing.NOT_TOLD_APART)) + card.test_note)
    if card.worry_note:
        notes.append(f"! Beyond a limit: {card.worry_note}.")
    notes += [*card.notes, *filter(None, [card.time_note]), *_other_leaders(card)]
    rows = [_scorecard_row(card, row) for row in card.rows]
    return [Passage(list(filter(None, [prefix + card.headline, card.price]))), Passage([], header, rows, notes)]


def _unranked_passages(summary: Summary) -> list[Passage]:
    unranked = Unranked(summary)
    titles = {NOISE: "noise", TEXTURE: "texture", SOFT_TISSUE_BIAS: "HU shift", REMOVED: "removed"}
    titles |= {REMOVED_AT_EDGES: "at edges", LESION: "lesion kept"}
    measures, marked = unranked.measures, dict[str, str]()

    def cell(key: str, column: str) -> str:
        name = measures.telling_bias(key) if column in BIASES else column
        card, is_worrying = measures.cards[name], measures.is_worrying(key, name)
        if is_worrying:
            marked[card.title] = card.worry
        tissue = f"{BIASES[name]} " if name != column else ""
        return tissue + _flagged(measures.get(key, name).value, card.pattern, "!" * is_worrying)

    rows = [[method.label, *(cell(key, name) for name in titles)] for key, method in summary.methods.items()]
    notes = [
        f"Means over patients, of {counted(summary.primary_block.slices, 'slice')}. Noise, and what was removed in "
        "uniform tissue and at edges, are in HU.",
        "Texture and HU shift are from the input's.",
        *([f"! Beyond a limit: {'; '.join(map(' '.join, marked.items()))}."] if marked else []),
        *unranked.gaps,
        LESS_IS_NOT_BETTER,
    ]
    return [Passage([unranked.headline]), Passage([], ["method", *(f"{t}  " for t in titles.values())], rows, notes)]


def _across_datasets(summaries: Mapping[str, Summary]) -> Passage:
    means = [summary.primary_block.means()["psnr"] for summary in summaries.values()]
    header = ["model", *(f"{name}, {dose_label(summary.primary_block.dose)}" for name, summary in summaries.items())]
    rows = [
        [method.card.title, *(f"{psnr[key]:.2f} ({psnr[key] - psnr.get(INPUT, math.nan):+.2f})" for psnr in means)]
        for key, method in next(iter(summaries.values())).methods.items()
    ]
    return Passage(["The subjects' mean PSNR in dB, and its gain over each data set's input"], header, rows)


def _warnings(results: Results, summaries: Mapping[str, Summary]) -> Iterator[str]:
    yield f"Limits: {line_of_limits(summaries)}"
    yield from filter(None, [results.absent_pictures])
    yield from (f"FAILED {job.name}: {job.cause}" for job in results.failed)
    yield from (f"NOT RANKED {name}: {cause}" for name, cause in results.impossible.items())


def summaries_of(results: Results) -> dict[str, Summary]:
    """Summarise each data set, by its name."""
    return {name: Summary(view) for name, view in results.by_dataset.items()}


def ranking_passages(results: Results, summaries: Mapping[str, Summary]) -> list[Passage]:
    """Give the scorecard of each data set and body part, at the dose nearest a quarter, and then its limits."""
    if not results.data.index.has_reference:
        measured = [
            passage for summary in summaries.values() if summary.blocks for passage in _unranked_passages(summary)
        ]
        return [*measured, Passage(list(_warnings(results, summaries)))]
    several = len(summaries) > 1
    passages = [
        passage
        for name, summary in summaries.items()
        for block in (leading_blocks(summary) if summary.blocks else ())
        for passage in _scorecard_passages(scorecard_of(summary, block), f"{name}: " if several else "")
    ]
    if several and all(summary.blocks for summary in summaries.values()):
        passages.append(_across_datasets(summaries))
    return [*passages, Passage(list(_warnings(results, summaries)))]
