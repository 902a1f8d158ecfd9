"""The section on masks: every mask's PSNR at a glance, and all the scores of the largest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.data.io.slices import natural_order
from ldct_bench.data.masks import LEAST_PIXELS, LEAST_SHARE
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.optional import CNR

from ..layout.document import Item, Table, Text, file_name, number, of_block, tabs
from ..layout.style import block_label, tab_label
from .charts import region_means
from .leads import who_leads
from .tables import by_columns, marked, score_table

MASKS_PER_TABLE, MOST_LISTED, MOST_IN_FULL, MOST_FULL_TABLES = 7, 140, 8, 32


def _explanation(summary: Summary, blocks: Sequence[Block]) -> list[Item]:
    count, scored = len({block.region for block in blocks}), {name for block in blocks for name in block.metrics}
    missing = [card.title for name, card in summary.primary_block.metrics.items() if name not in (*scored, CNR)]
    what = (
        f"The user gave {counted(count, 'mask')}. Each counts on the slices where it has "
        f"at least {LEAST_PIXELS} pixels and {LEAST_SHARE:.0%} of its largest section. PSNR is of the mask's own "
        "pixels. SSIM, GMSD and FSIM are computed on the whole slice and pooled in the mask, so near its edge they "
        f"also see its surroundings. Not defined in a mask, and so missing: {', '.join(missing)}."
    )
    limits = (
        "Compare methods within a mask, and not one mask with another. The protocol's window hides errors in tissue "
        "that lies outside it, as lung and bone do in the abdomen's: score those under the lung or full-range protocol."
    )
    if count > MOST_IN_FULL:
        listed = "All" if count <= MOST_LISTED else f"The {MOST_LISTED} largest"
        limits += f" {listed} have their PSNR here, and the largest have full tables. scores.csv has every score."
    return [Text(what), Text(limits)]


@lru_cache(maxsize=MOST_LISTED)
def _psnr_only(block: Block) -> Block:
    return replace(block, metrics={"psnr": block.metrics["psnr"]})


def _psnr_table(summary: Summary, blocks: Sequence[Block], name: str) -> Table:
    keys, header, columns = list(summary.methods), ["Method"], []
    for block in blocks:
        psnr = _psnr_only(block)
        means = psnr.means()["psnr"]
        header.append(f"{block.region} ({len(psnr.shared['psnr'])})")
        columns.append(marked([number(means.get(key), ".2f") for key in keys]))
    caption = (
        f"PSNR in each mask, in dB. At {block_label(blocks[0])}. Means are over the subjects that have the mask, and "
        "its number of slices is in brackets. A slice on which any method matches the reference exactly is left out. "
        "Best in bold, second best underlined."
    )
    return Table(name, caption, header, by_columns(summary, keys, columns), dose=dose_label(blocks[0].dose))


def _psnr_tables(summary: Summary, whole: Block, blocks: Sequence[Block]) -> list[Table]:
    """Tabulate the masks of one dose and protocol by name, in parts that fit a page."""
    by_name, parts = (
        sorted(blocks[:MOST_LISTED], key=lambda block: natural_order(block.region.casefold())),
        list[Table](),
    )
    for first in range(0, len(by_name), MASKS_PER_TABLE):
        part = by_name[first : first + MASKS_PER_TABLE]
        span = " to ".join(dict.fromkeys(block.region[:16] for block in (part[0], part[-1])))
        tab = ", ".join(filter(None, (span, tab_label(summary, whole))))
        table = _psnr_table(summary, part, file_name(f"masks-psnr{len(parts) + 1}", whole))
        parts.append(replace(table, tab=tab, printed=whole.dose == summary.primary_block.dose))
    return parts


def mask_items(summary: Summary) -> list[Item]:
    ranks = {name: rank for rank, name in enumerate(summary.results.scoring.masks, start=1)}
    blocks = sorted((b for b in summary.region_blocks if b.region in ranks), key=lambda block: ranks[block.region])
    if not blocks:
        return []
    primary_block = summary.primary_block
    findings, overviews, figures, largest = list[Text](), list[Table](), [], list[Block]()
    for whole in sorted(summary.blocks, key=lambda block: block is not primary_block):
        alike = [block for block in blocks if (block.dose, block.family) == (whole.dose, whole.family)]
        overviews += _psnr_tables(summary, whole, alike)
        largest += alike[:MOST_IN_FULL]
        if alike and whole.family == primary_block.family:
            figures.append(of_block(replace(region_means(summary, alike), name="masks"), whole, primary_block))
            findings += who_leads(
                summary, whole, {b.region: _psnr_only(b).ranking() for b in alike[:MOST_LISTED]}, "mask"
            )
    in_full = [
        replace(score_table(summary, b, file_name(f"mask{ranks[b.region]}", b)), printed=b.dose == primary_block.dose)
        for b in largest[:MOST_FULL_TABLES]
    ]
    return [*findings, *_explanation(summary, blocks), *tabs(overviews), *tabs(figures), *tabs(in_full)]
