"""A run's ranking as the terminal and a notebook show it. Every number is read from a `Summary`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

from ldct_bench.core.names import counted
from ldct_bench.core.text_tables import aligned, number
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.store.records import INPUT
from ldct_bench.store.results import Results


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
        table = f"<p><b>{above}</b></p><table><thead>{head}</thead><tbody>{body}</tbody></table>"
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


def gains_over_input(block: Block, metric: str = "psnr") -> dict[str, Estimate]:
    """Give each method's score minus the input's, from the best, with the interval of the report's paired tests."""
    tests = {test.method: test for test in block.comparisons(INPUT, metric) if test.against == INPUT}
    in_order = (tests[key] for key in block.ranking(metric) if key in tests)
    return {test.method: Estimate(test.difference, test.low, test.high) for test in in_order}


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


def _block_passage(summary: Summary, block: Block, prefix: str) -> Passage:
    means, window, psnr = block.means(), protocol_named(block.protocol).description, block.shared["psnr"]
    part = "" if block.part in ("", block.protocol) else f", {block.part} scans"
    heading = f"{prefix}{dose_label(block.dose)}, {block.protocol} protocol ({window}){part}"
    header = ["   method", *(metric.title for metric in block.metrics.values())]
    rows = {
        key: [
            f"{rank or '-':>2} {summary.methods[key].label}",
            *(number(means[metric][key], card.decimals) for metric, card in block.metrics.items()),
        ]
        for key, rank in _ranks(summary, block).items()
    }
    notes = block.other_order(summary.titles, ["psnr"])
    if not block.is_balanced:
        header.append("PSNR over slices")
        for key, row in rows.items():
            row.append(f"{number(psnr[key].mean(), 2)} ± {number(psnr[key].std(), 2)}")
        notes.insert(0, "The ranks, and all columns but 'PSNR over slices', are means over subjects.")
    if missing := block.slices - len(psnr):
        notes.append(
            f"PSNR leaves out {counted(missing, 'slice')} for all methods, since one has no finite score there."
        )
    if (leads := block.leads(summary.baseline)) and math.isfinite(leads[0].p):
        verdict = "holds" if leads[0].is_significant else "is not established"
        notes.append(f"The lead of 1 over 2 {verdict} (p = {leads[0].p_holm:.2g} after Holm's correction).")
    elif leads:
        notes.append(f"With {counted(leads[0].subjects, 'test subject')}, no lead can be tested.")
    return Passage([f"{heading}; test slices: {block.slices}"], header, list(rows.values()), notes)


def _across_datasets(summaries: Mapping[str, Summary]) -> Passage:
    means = [summary.primary_block.means()["psnr"] for summary in summaries.values()]
    header = ["model", *(f"{name}, {dose_label(summary.primary_block.dose)}" for name, summary in summaries.items())]
    rows = [
        [method.card.title, *(f"{psnr[key]:.2f} ({psnr[key] - psnr.get(INPUT, math.nan):+.2f})" for psnr in means)]
        for key, method in next(iter(summaries.values())).methods.items()
    ]
    return Passage(["The subjects' mean PSNR in dB, and its gain over each data set's input"], header, rows)


def _warnings(results: Results, summary: Summary) -> Iterator[str]:
    if summary.has_compact:
        yield "Compact networks are shrunken for a CPU: their ranking is not that of the published networks."
    yield from (f"FAILED {job.name}: {job.cause}" for job in results.failed)
    yield from (f"NOT RANKED {name}: {cause}" for name, cause in results.impossible.items())


def summaries_of(results: Results) -> dict[str, Summary]:
    """Summarise each data set, by its name."""
    return {name: Summary(view) for name, view in results.by_dataset.items()}


def ranking_passages(results: Results, summaries: Mapping[str, Summary]) -> list[Passage]:
    """Give a table for each data set, dose and protocol, and then what they must be read with."""
    several, first = len(summaries) > 1, next(iter(summaries.values()))
    passages = [
        _block_passage(summary, block, f"{name}: " if several else "")
        for name, summary in summaries.items()
        for block in summary.blocks
    ]
    if several and all(summary.blocks for summary in summaries.values()):
        passages.append(_across_datasets(summaries))
    if warnings := list(_warnings(results, first)):
        passages.append(Passage(warnings))
    return passages
