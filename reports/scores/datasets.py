"""An evaluation on several data sets: the table of model by data set, and each section's items side by side."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.scorecard import leading_blocks
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.records import INPUT

from ..layout.document import Figure, Heading, Item, Table, Tabs, Text, number, tabs
from ..layout.style import protocol_label
from ..prose.provenance import outside_fitted_noise
from .tables import by_columns, marked


def _overview(summaries: Mapping[str, Summary], metric: str) -> Table:
    first = next(iter(summaries.values()))
    card = first.primary_block.metrics[metric]
    keys, header, columns, details = list(first.methods), ["Model"], [], []
    other_orders = list[str]()
    for name, summary in summaries.items():
        for block in leading_blocks(summary):
            means, cells = block.means()[metric], []
            for key in keys:
                cell = number(means[key], f".{card.decimals}f")
                gain = number(means[key] - means.get(INPUT, math.nan), f"+.{card.decimals}f").text
                foreign = block.dose in dict(outside_fitted_noise(summary, summary.methods[key]))
                cells.append(cell if key == INPUT else replace(cell, note=f"({gain}){' †' if foreign else ''}"))
            columns.append(marked(cells, card.higher_is_better) if card.ranks else cells)
            label = f"{name}, {block.part}" if block.part else name
            header.append(f"{label}\n{dose_label(block.dose)}")
            size = f"{counted(block.slices, 'slice')} of {counted(block.subjects, 'subject')}"
            simulated = ", simulated" if summary.results.data.index.origin == "simulated here" else ""
            details.append(f"{label}: {size}{simulated}, {protocol_label(block.protocol)}")
            other_orders += [f" {label}: {sentence}" for sentence in block.other_order(summary.titles, [metric])]
    reading = "; best in bold, second best underlined." if card.ranks else f". {card.description}"
    caption = (
        f"{card.label} by model and data set. Means are over subjects, and in brackets is the change from that data "
        f"set's input. Compare within a column only{reading} {'; '.join(details)}."
    )
    caption += "".join(other_orders)
    if any("†" in cell.note for column in columns for cell in column):
        caption += " † The noise lies outside what its strength was tuned on."
    return Table(f"by-dataset-{metric}", caption, header, by_columns(first, keys, columns), card.title)


def _who_generalises(summaries: Mapping[str, Summary]) -> Text:
    methods = next(iter(summaries.values())).methods
    models = [key for key, method in methods.items() if not method.card.control]
    losses: dict[str, list[str]] = {key: [] for key in models}
    for name, summary in summaries.items():
        for block in leading_blocks(summary):
            psnr = block.means()["psnr"]
            control = max((key for key in methods if key not in models), key=lambda key: psnr[key], default=None)
            for key in models:
                if control and not psnr[key] > psnr[control]:
                    losses[key].append(name)
    sentences = []
    if everywhere := [methods[key].card.title for key in models if not losses[key]]:
        sentences.append(f"Above the input and the blur on every data set: {', '.join(everywhere)}.")
    if short := [
        f"{methods[key].card.title} on {' and '.join(dict.fromkeys(losses[key]))}" for key in models if losses[key]
    ]:
        sentences.append(f"Not above both the input and the blur: {'; '.join(short)}.")
    return Text(
        " ".join([*sentences, "That is by the subjects' mean PSNR, at the doses of this table alone, and is no test."]),
        "Across data sets.",
    )


def overview(summaries: Mapping[str, Summary]) -> list[Item]:
    metrics = next(iter(summaries.values())).primary_block.metrics
    return [_who_generalises(summaries), Tabs([_overview(summaries, metric) for metric in metrics])]


def file_suffixes(names: Sequence[str]) -> dict[str, str]:
    """Return what ends the names of each data set's tables and figures. A single data set needs nothing."""
    if len(names) == 1:
        return {names[0]: ""}
    slugs = [re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40] for name in names]
    distinct = all(slugs) and len(set(slugs)) == len(slugs)
    return {name: f"-on-{slug if distinct else n}" for n, (name, slug) in enumerate(zip(names, slugs, strict=True), 1)}


def in_turn(items: Mapping[str, Sequence[Item]]) -> list[Item]:
    """List each data set's items under its name, for a section whose texts, figures and tables keep their order."""
    if len(items) == 1:
        return list(*items.values())
    suffixes, merged = file_suffixes(list(items)), list[Item]()
    for name, dataset_items in items.items():
        for item in dataset_items:
            if isinstance(item, Heading):
                item = Heading(f"{name}: {item.text}")
            elif isinstance(item, Tabs):
                item = replace(item, items=[replace(tab, name=tab.name + suffixes[name]) for tab in item.items])
            elif not isinstance(item, Text):
                item = replace(item, name=item.name + suffixes[name])
            elif item.is_finding:
                item = replace(item, lead=f"{name}: {item.lead}")
            merged.append(item)
    return merged


def side_by_side(items: Mapping[str, Sequence[Item]]) -> list[Item]:
    """Merge the data sets' items of one section. Like tables and figures share tabs, and equal texts stand once."""
    if len(items) == 1:
        return list(*items.values())
    suffixes = file_suffixes(list(items))
    texts: dict[Text, list[str]] = {}
    groups: dict[tuple[str, int], list[Table | Figure]] = {}
    first_tabs: dict[tuple[str, int], int] = {}
    for name, dataset_items in items.items():
        seen = Counter[str]()
        for item in dataset_items:
            if isinstance(item, Text):
                texts.setdefault(item, []).append(name)
                continue
            assert not isinstance(item, Heading), "a section with headings goes through in_turn"
            inner = item.items if isinstance(item, Tabs) else [item]
            kind = re.split(r"[^a-z]", inner[0].name)[0]
            seen[kind] += 1
            first_tabs.setdefault((kind, seen[kind]), item.first if isinstance(item, Tabs) else 0)
            groups.setdefault((kind, seen[kind]), []).extend(
                replace(shown, name=shown.name + suffixes[name], tab=f"{name}: {shown.tab}" if shown.tab else name)
                for shown in inner
            )
    merged: list[Item] = [
        text if len(names) == len(items) else replace(text, lead=f"{', '.join(names)}: {text.lead}".strip())
        for text, names in texts.items()
    ]
    return merged + [item for key, group in groups.items() for item in tabs(group, first_tabs[key])]
