"""The findings and tables of the measures that every run takes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ldct_bench.core.names import counted
from ldct_bench.data.index import USUAL_PIXEL_MM, dose_label
from ldct_bench.evaluation.measures import MEASURES, SHIFT_HU, WEAKENED, Measures, measures_of
from ldct_bench.evaluation.slice_measures import BIASES, FLICKER, LESION, NOISE, SOFT_TISSUE_BIAS, TEXTURE
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.records import INPUT

from ..layout.document import Best, Cell, Table, Text, estimate_cell, file_name, number
from ..layout.style import joined, tab_label
from ..scores.tables import by_columns

_BEST: dict[str, Best] = {LESION: "high", NOISE: "low", FLICKER: "low"}


def measure_cell(measures: Measures, key: str, name: str) -> Cell:
    cell = estimate_cell(measures.get(key, name), measures.cards[name].pattern)
    return replace(cell, worrying=measures.is_worrying(key, name))


def _value(measures: Measures, key: str, name: str) -> str:
    card = MEASURES[name]
    return f"{number(measures.get(key, name).value, card.pattern).text} {card.unit}".strip()


def _each(measures: Measures, keys: Iterable[str], name: str) -> str:
    return ", ".join(f"{measures.summary.titles[key]} {_value(measures, key, name)}" for key in keys)


def _measured(measures: Measures, name: str) -> list[str]:
    """Return the methods that have a value, from the lowest. The input is no method."""
    keys = [key for key in measures.summary.methods if key != INPUT and not measures.why_missing(key, name)]
    return sorted(keys, key=lambda key: measures.get(key, name).value)


def _reasons(measures: Measures, name: str) -> list[str]:
    """Say who has no value, and why."""
    titles_by_reason: dict[str, list[str]] = {}
    for key, title in measures.summary.titles.items():
        if reason := measures.why_missing(key, name):
            titles_by_reason.setdefault(reason, []).append(title)
    return [
        f"{MEASURES[name].title} is not measured{f' for {joined(titles)}' * measures.has(name)}: {reason}."
        for reason, titles in titles_by_reason.items()
    ]


def _where(measures: Measures) -> str:
    return dose_label(measures.block.dose) + f" on {measures.block.part} scans" * bool(measures.block.part)


def _finding(measures: Measures, name: str, verdict: str, details: str = "") -> Text:
    """Open with the verdict on the methods that are measured, or say why none is."""
    reasons = _reasons(measures, name)
    if not _measured(measures, name):
        return Text(" ".join(reasons), f"{MEASURES[name].title} has no finding.")
    return Text(" ".join([details, *reasons]).strip(), f"At {_where(measures)}, {verdict}.")


def _how_many(measures: Measures, name: str, singular: str, plural: str) -> str:
    """Write `2 of 5 methods keep` for the methods whose value worries."""
    worrying, measured = measures.worrying(name), _measured(measures, name)
    if len(measured) == 1:
        return f"{measures.summary.titles[measured[0]]} {singular}" if worrying else f"no method measured {singular}"
    if not worrying:
        return f"none of the {len(measured)} methods measured {singular}"
    return f"{len(worrying)} of {counted(len(measured), 'method')} {singular if len(worrying) == 1 else plural}"


def _worst_first(measures: Measures, name: str) -> str:
    keys = [key for key in _measured(measures, name) if measures.is_worrying(key, name)]
    return f"{_each(measures, keys, name)}." if keys else ""


def lesion_finding(measures: Measures) -> Text:
    verdict = f"{_how_many(measures, LESION, 'keeps', 'keep')} under {WEAKENED:.0%} of a faint lesion's contrast"
    return _finding(measures, LESION, verdict, _worst_first(measures, LESION))


def noise_finding(measures: Measures) -> Text:
    if not (keys := _measured(measures, NOISE)):
        return _finding(measures, NOISE, "")
    ends = " to ".join(dict.fromkeys(f"{measures.get(key, NOISE).value:.0f}" for key in (keys[0], keys[-1])))
    others = {"the input has": measures.get(INPUT, NOISE), "the reference has": measures.reference_noise}
    known = [f"{who} {noise.value:.0f} HU" for who, noise in others.items() if math.isfinite(noise.value)]
    return _finding(measures, NOISE, f"{ends} HU of noise is left" + (f", where {joined(known)}" if known else ""))


def texture_finding(measures: Measures) -> Text:
    verdict = f"{_how_many(measures, TEXTURE, 'moves', 'move')} the noise's texture {MEASURES[TEXTURE].worry}"
    return _finding(measures, TEXTURE, verdict, _worst_first(measures, TEXTURE))


def flicker_finding(measures: Measures) -> Text:
    verdict = f"{_how_many(measures, FLICKER, 'flickers', 'flicker')} by {MEASURES[FLICKER].worry}"
    return _finding(measures, FLICKER, verdict, _worst_first(measures, FLICKER))


def _shifted(measures: Measures) -> list[str]:
    """Name each method that shifts a tissue too far, with the largest such shift."""
    names = {key: measures.telling_bias(key) for key in measures.summary.methods}
    return [
        f"{measures.summary.titles[key]} shifts {BIASES[name]} by {_value(measures, key, name)}"
        for key, name in names.items()
        if measures.is_worrying(key, name)
    ]


def bias_finding(measures: Measures) -> Text:
    if not (tissues := [tissue for name, tissue in BIASES.items() if _measured(measures, name)]):
        return _finding(measures, SOFT_TISSUE_BIAS, "")
    shifted = _shifted(measures)
    who = f"{counted(len(shifted), 'method')} shift{'s' * (len(shifted) == 1)}" if shifted else "no method shifts"
    lead = f"At {_where(measures)}, {who} a tissue's HU beyond the limit."
    return Text(f"{'; '.join(shifted)}{'. ' * bool(shifted)}Measured in {joined(tissues)}.", lead)


def bias_notices(summary: Summary) -> list[Text]:
    """Point out shifted HU at every dose, and an input that is shifted already."""
    shifted, of_input = [], []
    for block in summary.dose_blocks:
        measures, where = measures_of(summary, block), tab_label(summary, block, with_dose=True)
        shifted += [f"{case} at {where}" for case in _shifted(measures)]
        if abs(measures.get(INPUT, SOFT_TISSUE_BIAS).value) > SHIFT_HU:
            of_input.append(f"by {_value(measures, INPUT, SOFT_TISSUE_BIAS)} at {where}")
    signs = {
        "The input's own soft tissue differs from the reference's:": of_input,
        "Shifts HU, beyond any bias of the input:": shifted,
    }
    return [Text(f"{'; '.join(cases)}.", lead) for lead, cases in signs.items() if cases]


def _per_group(notes: dict[str, str]) -> list[str]:
    """Write `A and B: note.` for the titles that share a note."""
    titles_by_note: dict[str, list[str]] = {}
    for title, note in notes.items():
        titles_by_note.setdefault(note, []).append(title)
    return [f"{joined(titles)}: {note}." for note, titles in titles_by_note.items()]


def measure_table(measures: Measures, kind: str, title: str, names: Sequence[str]) -> Table | None:
    """Give a column for each of these measures that any method has."""
    summary, block = measures.summary, measures.block
    if not (names := [name for name in names if measures.has(name)]):
        return None
    keys, cards = list(summary.methods), [measures.cards[name] for name in names]
    short = {name: BIASES[name].capitalize() if name in BIASES else measures.cards[name].title for name in names}
    header = [short[name] + (f" ({card.unit})" if card.unit else "") for name, card in zip(names, cards, strict=True)]
    sentences = [f"{title} at {dose_label(block.dose)}{f', {block.part} scans' * bool(block.part)}."]
    sentences += ["Means over subjects.", *_per_group({short[name]: measures.interval_note(name) for name in names})]
    if NOISE in names and math.isfinite(reference_hu := measures.reference_noise.value):
        sentences.append(f"The reference's noise level is {reference_hu:.1f} HU.")
    sentences += _per_group(
        {short[name]: f"marked “!” if {card.worry}" for name, card in zip(names, cards, strict=True) if card.worry}
    )
    if {LESION, NOISE} & set(names) and any(not entry.spacing_mm for entry in summary.tested.values()):
        sentences.append(f"Where the scans state no pixel size, {USUAL_PIXEL_MM:g} mm is assumed.")
    rows = by_columns(summary, keys, [[measure_cell(measures, key, name) for key in keys] for name in names])
    tab = f"{block.part} scans" if block.part else ""
    best = {heading: _BEST.get(name, "zero") for heading, name in zip(header, names, strict=True)}
    caption, dose = " ".join(sentences), dose_label(block.dose)
    return Table(file_name(kind, block), caption, ["Method", *header], rows, tab, dose, best=best)
