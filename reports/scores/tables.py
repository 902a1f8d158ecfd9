"""The report's tables."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import pandas as pd

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.added_metrics import cnr_of
from ldct_bench.evaluation.costs import cost_means, plain_seconds
from ldct_bench.evaluation.regions import region_pixels
from ldct_bench.evaluation.summary import PLACE, Block, Summary, at_dose, blocks_of
from ldct_bench.metrics.optional import CNR
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.metrics.scores import METRICS

from ..layout.document import MISSING, Best, Cell, Table, number
from ..layout.style import block_label, colours, metric_label, protocol_label, scoring_label, tab_label
from ..prose.provenance import marks


def name_cell(summary: Summary, key: str) -> Cell:
    method = summary.methods[key]
    labels = tuple(marks(summary.methods.values(), method))
    return Cell(method.card.title, note=", ".join(labels), colour=colours(summary)[key], marks=labels)


def mean_and_spread(mean: float, spread: float, decimals: int) -> Cell:
    cell = number(mean, f".{decimals}f")
    text = f"{cell.text} ± {spread:.{decimals}f}" if math.isfinite(spread) else cell.text
    return replace(cell, text=text, spread=spread)


def marked(column: list[Cell], higher_is_better: bool = True) -> list[Cell]:
    """Mark the best and the second best. That is before rounding, since a test may tell equal digits apart."""
    values = [math.nan if cell.value is None else cell.value for cell in column]
    top = sorted({value for value in values if math.isfinite(value)}, reverse=higher_is_better)[:2]
    ranks = dict(zip(top, ("best", "second"), strict=False))
    return [replace(cell, rank=ranks.get(value, "")) for cell, value in zip(column, values, strict=True)]  # type: ignore[arg-type]


def by_columns(summary: Summary, keys: list[str], columns: list[list[Cell]]) -> list[list[Cell]]:
    return [[name_cell(summary, key), *cells] for key, *cells in zip(keys, *columns, strict=True)]


def score_column(
    block: Block, keys: Sequence[str], metric: str, *, is_balanced: bool, with_sd: bool = True
) -> list[Cell]:
    """Give the mean over subjects. Unless the table `is_balanced`, the mean over slices stands beneath it."""
    scores, card, cells = block.shared[metric], block.metrics[metric], []
    means, missing = block.means()[metric], block.missing()[metric]
    for key in keys:
        mean, slice_mean, spread = means[key], scores[key].mean(), scores[key].std() if with_sd else math.nan
        notes = [f"{missing[key]} missing"] if missing[key] else []
        if math.isnan(mean):  # after a dash, the count would read as a negative score
            text = "n/a"
        elif is_balanced:
            text = mean_and_spread(mean, spread, card.decimals).text
        else:
            text = number(mean, f".{card.decimals}f").text
            notes.insert(0, mean_and_spread(slice_mean, spread, card.decimals).text)
        cells.append(Cell(text, mean, spread, slice_mean, note=", ".join(notes), below=True))
    return marked(cells, card.higher_is_better) if card.ranks else cells


def what_is_averaged(blocks: Sequence[Block], *, with_sd: bool = True) -> str:
    """Say what the figures of `score_column` are, without a full stop."""
    sizes = dict.fromkeys(f"{counted(b.slices, 'test slice')} of {counted(b.subjects, 'subject')}" for b in blocks)
    over_slices = f"{' ± SD' if with_sd else ''} over {' or '.join(sizes)}"
    if all(block.is_balanced for block in blocks):
        return f"Mean{over_slices}"
    return f"The first figure is the mean over subjects, which ranks; the second is the mean{over_slices}"


def score_notes(summary: Summary, block: Block) -> list[str]:
    """Say what the block's scores cannot be read without."""
    metrics = block.metrics
    notes = [card.description for card in metrics.values() if card.description]
    scoring = summary.results.scoring
    if CNR in metrics and scoring.cnr_regions and summary.results.has_pixels:
        numbers = [
            summary.pair_numbers[place, block.dose]
            for place in block.rows[PLACE].drop_duplicates().itertuples(index=False, name=None)
        ]
        pixels = ((n, region_pixels(summary.results.folder, scoring, n, summary.tested[n])) for n in numbers)
        values = [cnr_of(summary.results.reference_hu(n), regions, scoring.cnr_regions) for n, regions in pixels]
        notes.append(f"The reference's CNR is {number(pd.Series(values).mean(), '.2f').text}.")
    if block.missing().to_numpy().any():
        lacking = ", a slice without both regions" if CNR in metrics else ""
        notes.append(
            f"A score is missing where it is undefined: too small or flat an image{lacking}, or an exact match. "
            "A slice that one method lacks is left out for all."
        )
    return notes


def score_table(summary: Summary, block: Block, name: str) -> Table:
    keys = list(summary.methods)
    columns = [score_column(block, keys, metric, is_balanced=block.is_balanced) for metric in block.metrics]
    kind = "Mask" if block.region in summary.results.scoring.masks else "Region"
    where = "Whole slices" if block.region == "whole" else f"{kind} “{block.region}”"
    caption = (
        f"{where} at {dose_label(block.dose)}. {summary.results.data.index.title}; "
        f"{scoring_label(block)}. {what_is_averaged([block])}. Best in bold, second best underlined."
    )
    caption = " ".join([caption, *block.other_order(summary.titles, block.metrics), *score_notes(summary, block)])
    header, rows = ["Method", *(card.label for card in block.metrics.values())], by_columns(summary, keys, columns)
    return Table(name, caption, header, rows, tab_label(summary, block), dose_label(block.dose))


def p_cell(p: float) -> Cell:
    return Cell("< 0.001", p) if p < 0.001 else number(p, ".3f")


def comparison_table(summary: Summary, block: Block, metric: str, name: str) -> Table:
    family, card, titles = block.comparisons(summary.baseline, metric), block.metrics[metric], summary.titles
    pattern, tested = f"+.{card.decimals}f", any(math.isfinite(test.p) for test in family)
    rows = []
    for test in sorted(family, key=lambda test: (test.against != summary.baseline, list(titles).index(test.method))):
        pair = Cell(f"{titles[test.method]} minus {titles[test.against]}")
        inference = [number(test.low, pattern), number(test.high, pattern), p_cell(test.p), p_cell(test.p_holm)]
        rows.append(
            [
                name_cell(summary, test.method) if test.against == summary.baseline else pair,
                number(test.subjects, "d"),
                number(test.difference, pattern),
                *(inference if tested else []),
            ]
        )
    header = ["Method", "Subjects", f"Δ {card.label}"]
    if tested:
        header += ["95% CI from", "to", "p", "p (Holm)"]
    how = (
        "Student's interval, uncorrected; two-sided sign-flip test, with Holm's correction over this table."
        if tested
        else "Descriptive only: there are too few subjects for a test."
    )
    if tested and family[-1].against != summary.baseline:
        how += (
            " The scores chose the pair of leader and runner-up, so its p is the largest of the leader's against any "
            "other method."
        )
    caption = (
        f"{card.title} of each method minus that of {summary.methods[summary.baseline].label}. "
        f"At {block_label(block)}. Paired differences are averaged within each subject first. {how}"
    )
    tab = ", ".join(filter(None, (card.title, tab_label(summary, block))))
    is_printed = block is summary.primary_block or metric == "psnr"
    best: dict[str, Best] = dict.fromkeys(("95% CI from", "to"), "high" if card.higher_is_better else "low")
    return Table(name, caption, header, rows, tab, dose_label(block.dose), is_printed, best=best)


def seed_table(summary: Summary, block: Block, name: str) -> Table:
    by_seed = block.seed_means()
    means, spreads, seeds = (by_seed.groupby("key").mean(), by_seed.groupby("key").std(), by_seed.groupby("key").size())
    shown = {m: card for m, card in block.metrics.items() if m in ("psnr", "ssim", "vif") or m not in METRICS}
    rows = [
        [name_cell(summary, key), number(int(seeds[key]), "d")]
        + [mean_and_spread(means[m][key], spreads[m][key], card.decimals + 1) for m, card in shown.items()]
        for key in summary.methods
        if key in seeds
    ]
    caption = f"Mean ± SD between seeds of the mean over test subjects. At {block_label(block)}. "
    caption += "Methods that draw nothing at random run once."
    header = ["Method", "Seeds", *(card.label for card in shown.values())]
    return Table(name, caption, header, rows, tab_label(summary, block), dose_label(block.dose))


@lru_cache(maxsize=1)
def protocol_blocks(summary: Summary, source_block: Block) -> dict[str, Block]:
    """Return the PSNR of one block's slices, by protocol."""
    scores = summary.counted(at_dose(summary.results.protocol_scores, source_block.dose))
    return {block.protocol: block for block in blocks_of(scores[scores["subject"].isin(source_block.rows["subject"])])}


def protocol_tables(summary: Summary, source_block: Block) -> tuple[Table, list[Table]]:
    """Tabulate PSNR on one block's slices under every protocol: side by side, and as one ranking per protocol."""
    blocks = protocol_blocks(summary, source_block)
    keys, before, rankings, columns = list(summary.methods), blocks[source_block.protocol].ranking(), [], []
    for protocol in PROTOCOLS:
        order, psnr = blocks[protocol].ranking(), blocks[protocol].means()["psnr"]
        cells = dict(zip(keys, marked([number(psnr[key], ".2f") for key in keys]), strict=True))
        ranks = {key: f" ({rank})" for rank, key in enumerate(order, start=1)}
        columns.append([replace(cell, text=cell.text + ranks.get(key, "")) for key, cell in cells.items()])
        rows = []
        for rank, key in enumerate(order):
            rise = before.index(key) - rank if key in before else 0
            move = Cell(f"{'▲' if rise > 0 else '▼'} {abs(rise)}" if rise else "=", rise)
            rows.append(
                [name_cell(summary, key), number(rank + 1, "d"), cells[key], move if key in before else Cell(MISSING)]
            )
        caption = f"Ranking by whole-slice PSNR, {dose_label(source_block.dose)}, {protocol_label(protocol)}."
        caption += " Means are over subjects."
        header = ["Method", "Rank", metric_label("psnr"), f"Against {source_block.protocol}"]
        rankings.append(Table(f"ranking-{protocol}", caption, header, rows, protocol, best={header[-1]: "high"}))
    windows = "; ".join(f"{name}: {protocol.description}" for name, protocol in PROTOCOLS.items())
    caption = (
        f"Whole-slice PSNR in dB (and rank) at {dose_label(source_block.dose)}. Means are over subjects. Compare "
        f"within a column only. {windows}."
    )
    return Table("protocols", caption, ["Method", *PROTOCOLS], by_columns(summary, keys, columns)), rankings


def transfer_table(summary: Summary) -> Table:
    """Tabulate PSNR by training dose and test dose."""
    blocks, keys = (
        [block for block in summary.blocks if block.family == summary.primary_block.family],
        list(summary.methods),
    )
    doses = [summary.first_job(key).train_dose for key in keys]
    trained = [
        Cell(dose_label(float(dose)) if dose != "all" else "all doses" if summary.methods[key].fitted_on else MISSING)
        for key, dose in zip(keys, doses, strict=True)
    ]
    columns = [marked([number(block.means()["psnr"][key], ".2f") for key in keys]) for block in blocks]
    caption = "PSNR in dB by training dose and test dose. "
    caption += f"Means over subjects, under the {protocol_label(summary.primary_block.protocol)}."
    header = ["Method", "Trained at", *(f"Tested at\n{dose_label(block.dose)} ↑" for block in blocks)]
    return Table("train-by-test-dose", caption, header, by_columns(summary, keys, [trained, *columns]))


def cost_table(summary: Summary) -> Table:
    costs, means = summary.counted(summary.results.costs), cost_means(summary)
    patterns = {
        "parameters": ",.0f",
        "gmacs": ",.1f",
        "steps": ",.0f",
        "train_seconds": ",.0f",
        "seconds_per_slice": ".3f",
        "peak_memory_mb": ",.0f",
    }
    devices = costs[costs["device"] != ""].groupby("key")[["device", "precision"]].first().agg(", ".join, axis=1)
    several = devices.nunique() != 1
    fast_paths = costs.groupby("key")["fast_paths"].first()
    seconds = plain_seconds(summary)
    rows = [
        [
            name_cell(summary, key),
            *(number(means[c][key], p) for c, p in patterns.items()),
            *([Cell(fast_paths[key]), number(seconds[key], ".3f")] if seconds is not None else []),
            *([Cell(devices.get(key, ""))] if several else []),
        ]
        for key in summary.methods
    ]
    data = summary.results.data
    sizes = ", ".join(sorted({"{}×{}".format(*data.index.entries[n].shape) for n in data.tested}))
    caption = (
        f"Cost on slices of {sizes}. {'' if several else f'Device: {devices.iloc[0]}. '}Parameters are those used at "
        "inference, and what could not be counted is blank. GMAC counts convolutions and matrix multiplications. "
        "Fitting includes validation and tuning; the "
        "time per slice is a median after warm-up, in one process whose cores or GPU no other job of the run shared. "
        "Peak memory is the whole job's: on a CPU the process with its "
        "libraries, on a GPU the allocated tensors."
    )
    threads = sorted({method.jobs[0].threads for method in summary.methods.values()} - {0})
    if threads:
        caption += f" Threads per job: {' or '.join(map(str, threads))}."
    if seconds is not None:
        caption += (
            " A fast path is ldct-bench's own way to run some kinds of layer, and helps some networks more than "
            "others. To compare architectures, take the time without it, by torch's own kernels in float32."
        )
    if not all(fast_paths[key] or method.jobs[0].is_made_elsewhere for key, method in summary.methods.items()):
        caption += " Times from before version 0.5 may include fast paths that were not recorded."
    if data.is_evaluation:
        caption += " Nothing was fitted here, so that time is blank."
    header = [
        "Method",
        "Parameters",
        "GMAC/slice",
        "Steps",
        "Fitting (s)",
        "s/slice",
        "Peak memory (MB)",
        *(["Fast path", "s/slice without it"] if seconds is not None else []),
        *(["Device"] if several else []),
    ]
    return Table("costs", caption, header, rows)


def applied_table(summary: Summary) -> Table:
    means = summary.counted(summary.results.applied_scores).groupby("key").mean(numeric_only=True)
    patterns = {"noise_hu": ".1f", "shift_hu": "+.2f", "removed_hu": ".1f"}
    rows = [
        [name_cell(summary, k), *(number(means[c][k], p) for c, p in patterns.items())]
        for k in summary.methods
        if k in means.index
    ]
    caption = (
        "Scans with no reference. Measured in the 16×16 blocks that are the input's most uniform soft tissue: the "
        "noise SD that remains, the mean HU minus the input's, and the SD of what was removed. Less noise is not "
        "better by itself, since a blur lowers it too."
    )
    return Table(
        "applied", caption, ["Method", "Noise (HU)", "Shift (HU)", "Removed (HU)"], rows, best={"Shift (HU)": "zero"}
    )
