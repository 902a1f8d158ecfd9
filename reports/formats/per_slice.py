"""Every slice's scores, packed for the page."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ldct_bench.core.spreadsheet import as_text
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Summary

from ..layout.style import block_label, colours, tab_label
from ..prose.provenance import is_averaged_over_folds
from .tex import tex

BUDGET_BYTES = 3_000_000


def _packed(values: np.ndarray) -> str:
    """Pack as float64 in eight planes of bytes; raw deflate; base64. Nothing is rounded, since the page subtracts."""
    planes = values.astype("<f8").ravel().view(np.uint8).reshape(-1, 8).T
    return base64.b64encode(zlib.compress(planes.tobytes(), wbits=-15)).decode()


def spellings(text: str) -> list[str]:
    """Return the text in three forms: as it is, escaped for a spreadsheet, and escaped for LaTeX."""
    return [text, as_text(text), tex(text)]


def per_slice_data(summaries: Mapping[str, Summary]) -> dict[str, Any]:
    """Pack the scores metric by metric, as far as the budget goes. PSNR comes first, and scores.csv has the rest."""
    first = next(iter(summaries.values()))
    keys, blocks, tables = list(first.methods), list[dict[str, Any]](), []
    for name, summary in summaries.items():
        for block in sorted(summary.blocks, key=lambda block: block is not summary.primary_block):
            by_method = block.per_slice.unstack("key")
            order = sorted(by_method.index, key=lambda place: summary.pair_numbers[place, block.dose])
            tables.append(by_method.loc[order])
            owners = list(dict.fromkeys(summary.slice_names[place].rpartition(":")[0] for place in order))
            places = {owner: number for number, owner in enumerate(owners)}
            blocks.append(
                {
                    "tab": ", ".join(filter(None, (name if len(summaries) > 1 else "", tab_label(summary, block)))),
                    "dose": dose_label(block.dose),
                    "caption": spellings(f"At {block_label(block)}. Seeds are averaged."),
                    "owners": [spellings(owner) for owner in owners],
                    "owner": [places[summary.slice_names[place].rpartition(":")[0]] for place in order],
                    "slice": [int(place[2]) for place in order],
                    "number": [summary.pair_numbers[place, block.dose] for place in order],
                    "scores": {},
                }
            )
    spent = 0
    for metric in first.primary_block.metrics:
        packed = [_packed(table[metric][keys].to_numpy().T) for table in tables]
        if (spent := spent + sum(map(len, packed))) > BUDGET_BYTES and metric != "psnr":
            break
        for block_data, text in zip(blocks, packed, strict=True):
            block_data["scores"][metric] = text
    return {
        "blocks": blocks,
        "methods": [
            {
                "key": key,
                "label": spellings(method.label),
                "colour": colours(first)[key],
                "averaged": method.seeds > 1 or is_averaged_over_folds(method),
            }
            for key, method in first.methods.items()
        ],
        "metrics": {
            metric: {
                "title": card.title,
                "label": spellings(card.label),
                "higher": card.higher_is_better,
                "decimals": card.decimals,
            }
            for metric, card in first.primary_block.metrics.items()
        },
        "leader": first.leader,
    }
