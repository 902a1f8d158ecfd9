"""Where each method does worst: its slices by their PSNR over the input's."""

from collections.abc import Iterator

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Block, Summary

from ..layout.document import MISSING, Cell, Item, Table, Text, file_name, number, tabs
from ..layout.style import scoring_label, tab_label
from .tables import name_cell

RANKS = ("Worst slice", "Second worst", "Third worst")


def worst_slices(summary: Summary, block: Block) -> Iterator[tuple[str, list[tuple[int, float]]]]:
    """Yield, for each method but the input, the numbers of its worst pairs with their gains in dB."""
    gains = block.gains()
    gains = gains.set_axis([summary.pair_numbers[place, block.dose] for place in gains.index]).sort_index()
    for key in (key for key in summary.methods if key in gains):
        worst = gains[key].dropna().sort_values(kind="stable").iloc[: len(RANKS)]
        yield key, list(zip(worst.index.tolist(), worst, strict=True))


def _table(summary: Summary, block: Block) -> Table:
    gains, rows, ranks = block.gains(), [], RANKS[: block.slices]
    medians = gains.loc[block.shared["psnr"].index].median()
    for key, worst in worst_slices(summary, block):
        cells = [
            Cell(
                number(gain_db, "+.2f").text,
                gain_db,
                note=summary.slice_names[summary.tested[pair].place],
                link=(pair, key),
            )
            for pair, gain_db in worst
        ]
        cells += [Cell(MISSING)] * (len(ranks) - len(cells))
        below = number(int((gains[key] < 0).sum()), "d")
        rows.append([name_cell(summary, key), below, number(medians[key], "+.2f"), *cells])
    caption = (
        f"Each method's worst slices at {dose_label(block.dose)}. PSNR minus the input's, in dB, among "
        f"{counted(block.slices, 'test slice')}; {scoring_label(block)}. Seeds are averaged."
    )
    header = ["Method", "Slices below\nthe input ↓", "Median\ngain (dB) ↑", *(f"{rank} (dB) ↑" for rank in ranks)]
    return Table(file_name("worst", block), caption, header, rows, tab_label(summary, block), dose_label(block.dose))


def _finding(summary: Summary) -> Text:
    failing, keys = [], set[str]()
    for block in summary.blocks:
        below = (block.gains() < 0).sum()
        counts = [f"{summary.methods[key].card.title} on {below[key]}" for key in summary.methods if below.get(key)]
        if counts:
            keys |= set(below.index[below > 0])
            where = tab_label(summary, block, with_dose=True)
            failing.append(f"At {where}, of {counted(block.slices, 'slice')}: {', '.join(counts)}.")
    if not failing:
        who = "No method that finished" if summary.left_out else "No method"
        is_whole = not any(block.gains().isna().to_numpy().any() for block in summary.blocks)
        where = "any test slice" if is_whole else "a test slice where both are finite"
        return Text("", f"{who} has a lower PSNR than the input on {where}.", is_finding=True)
    who = counted(len(keys), "method") + (" has" if len(keys) == 1 else " have")
    return Text(" ".join(failing), f"{who} a lower PSNR than the input on at least one slice.", is_finding=True)


def failure_items(summary: Summary) -> list[Item]:
    if summary.primary_block.gains().empty:
        return []
    tables = [_table(summary, block) for block in summary.blocks]
    return [_finding(summary), *tabs(tables, summary.blocks.index(summary.primary_block))]
