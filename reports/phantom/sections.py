"""The sections on a scanned phantom: the answer, what was found, and then the questions asked of every phantom."""

import math
from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure as Drawing
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from ldct_bench.evaluation.privacy import public_cause
from ldct_bench.imaging import observers
from ldct_bench.imaging.phantoms import ALL_INSERTS
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.phantom import PhantomRecord
from ldct_bench.task_quality.advice import advice
from ldct_bench.task_quality.answer import OBSERVER_NAMES, RESEARCH_TOOL, answer, percent, range_of, ratio, standings
from ldct_bench.task_quality.on_scans import BLUR_PX, UNIFORM

from ..layout.document import MISSING, Cell, Figure, Item, Section, Table, Text, number, tabs
from ..physics import figures, tables
from ..physics.measurements import MeasuredMethod
from ..physics.questions import image_quality, per_dose
from ..physics.scanned import ScannedPhysics
from ..scores.charts import panels_of

_NOISE_SOURCES = {"repeats": "repeats", "surface": "a fitted surface", "anatomy": "repeats of anatomy", "": MISSING}
_NOTE = "From a phantom, by a research tool."


def _bounded_cell(estimate: Estimate, written: Callable[[float], str], scale: float = 1) -> Cell:
    """Give a value with its interval beneath, or the bound that stands for it. `scale` turns it into the CSV's unit."""
    interval, bounds = range_of(estimate, written), (scale * estimate.low, scale * estimate.high)
    if math.isnan(estimate.value):
        return Cell(interval or MISSING, math.nan, bounds=bounds if interval else None)
    return Cell(
        written(estimate.value), scale * estimate.value, note=interval, below=True, bounds=bounds if interval else None
    )


def _standings(physics: ScannedPhysics) -> list[Table]:
    record, ranked = physics.record, standings(physics.results)
    columns = {"Noise left": [number(standing.noise_ratio, ".0%") for standing in ranked]}
    caption = f"Against the baseline, {record.baseline.title}. Noise is a mean over the doses that both have."
    if record.observer:
        columns["d′ ratio ↑"] = [_bounded_cell(standing.dprime_ratio, ratio) for standing in ranked]
        columns["Matching dose ↓"] = [
            _bounded_cell(standing.matching_dose, record.dose_label, record.full_dose) for standing in ranked
        ]
        columns["Dose saved ↑"] = [_bounded_cell(standing.saving, percent) for standing in ranked]
        caption += (
            f" So is the ratio of d′, by {OBSERVER_NAMES[record.observer]}. At the matching dose, d′ equals that of "
            f"{physics.normal_dose_title}. Where that lies beyond the doses scanned, only a bound is given. Small "
            "figures are 95% intervals."
        )
    if all(cell.text == MISSING for cells in columns.values() for cell in cells):
        return []
    rows = [[physics.name_cell(s.row.key), *cells] for s, *cells in zip(ranked, *columns.values(), strict=True)]
    return [Table("phantom-answer", f"{caption} {_NOTE}", ["Reconstruction", *columns], rows)]


def _dose_chart(physics: ScannedPhysics, observer: str) -> list[Figure]:
    record, measure = physics.record, f"{observer}_dprime"
    shown = [method for method in physics.measured if math.isfinite(physics.get(method, measure, ALL_INSERTS).value)]
    if len({method.fraction for method in shown}) < 2:
        return []
    drawing, (axes,) = panels_of(1, 3.0)
    figures.draw_dose_curves(axes, physics, observer, ALL_INSERTS, record.full_dose, 1)
    ticks = [float(f"{record.full_dose * fraction:.3g}") for fraction in physics.fractions]
    axes.set(xlabel=f"Dose ({record.dose_unit})", ylabel="Ease of finding, mean d′ ↑", xticks=ticks)
    axes.set_yscale("log")  # so that the lines are those on which the doses are matched
    axes.yaxis.set(
        major_locator=MaxNLocator(6), major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator()
    )
    figures.add_legend(drawing, physics, shown)
    caption = f"How easily faint discs are found at each dose by the {tables.observer_in_words(observer)}. "
    caption += "Bars and the band are 95% intervals."
    target = physics.get(MeasuredMethod(physics.baseline, 1), measure, ALL_INSERTS).value
    if observer == record.observer and math.isfinite(target):
        axes.axhline(target, color="#222222", linewidth=0.6, linestyle="--")
        caption += f" The dashed line is {physics.normal_dose_title}: a curve crosses it at its matching dose."
    return [Figure(f"phantom-{observer}-by-dose", caption, drawing, tab=tables.OBSERVERS[observer])]


def _answer(physics: ScannedPhysics) -> list[Item]:
    record, (verdict, *rest) = physics.record, answer(physics.results)
    return [
        Text(verdict.text, verdict.lead, is_finding=True),
        *_standings(physics),
        Text(RESEARCH_TOOL, warning=True),
        *(Text(f"could not be measured: {public_cause(cause)}.", key, True) for key, cause in record.failures.items()),
        *(Text(paragraph.text, paragraph.lead) for paragraph in rest),
        *(_dose_chart(physics, record.observer) if record.observer else []),
    ]


def _scans(physics: ScannedPhysics, picture: Drawing) -> list[Item]:
    record = physics.record
    rows = [
        [
            physics.name_cell(row.key),
            Cell(record.dose_label(dose.fraction), dose.fraction * record.full_dose),
            number(dose.repeats, "d"),
            number(dose.pixel_mm, ".3f"),
            Cell(_NOISE_SOURCES[dose.noise_source]),
            number(physics.get(MeasuredMethod(row.key, dose.fraction), "independent_images", UNIFORM).value, ".1f"),
        ]
        for row in record.of_kind("baseline", "scanner")
        for dose in row.doses
    ]
    header = ["Reconstruction", "Dose", "Scans", "Pixel (mm)", "Noise from", "Independent\nimages of noise"]
    caption = "The scans. Neighbouring slices share noise, and so count as fewer images. The intervals allow for that."
    advised = "If a circle is misplaced, correct the regions file that the command names, and give it as --regions."
    return [
        Text(advised, "Check that the phantom was read rightly.", is_finding=True),
        Figure("phantom-layout", "What was found in the phantom.", picture, has_images=True),
        Table("phantom-scans", caption, header, rows),
    ]


def _detection(physics: ScannedPhysics) -> list[Item]:
    record = physics.record
    if not record.observer:
        return []
    names = sorted(record.tasks, key=lambda observer: observer != record.observer)
    text = (
        "It weighs each frequency by its noise, so a blur gains it next to nothing. The observer with an eye's filter "
        "does not: a plain blur can raise its d′, and so no dose saving is taken from it."
    )
    return [
        Text(text, f"The dose saved rests on {OBSERVER_NAMES[record.observer]}.", is_finding=True),
        *per_dose(physics, *(partial(figures.detection, observer=name) for name in names)),
        *per_dose(physics, *(partial(tables.detection, observer=name) for name in names)),
        *tabs([figure for name in names[1:] for figure in _dose_chart(physics, name)]),
    ]


def methods_paragraph(record: PhantomRecord) -> str:
    baseline = record.baseline
    sentences = {
        f"A phantom was scanned at {', '.join(record.dose_label(dose.fraction) for dose in baseline.doses)}.": True,
        f"As a control, the images by {baseline.title} were blurred by a Gaussian with an SD of {BLUR_PX:g} "
        "pixel.": True,
        f"The same images were denoised by {', '.join(row.title for row in record.of_kind('method'))}, each by its fit "
        "of the first fold and lowest seed, which was not made for this scanner or phantom.": record.of_kind("method"),
        "The noise power spectrum (NPS) was taken after subtracting the mean of repeated scans or, without repeats, a "
        "second-order surface.": any(dose.noise_source for dose in baseline.doses),
        "The task transfer function (TTF) was taken from the radial edge profile of each round insert.": record.edges,
        f"Detectability was that of {OBSERVER_NAMES.get(record.observer)}, with {observers.CHANNELS} Laguerre-Gauss "
        f"channels, averaged over {', '.join(record.tasks.get(record.observer, ()))}. Between two doses, d′ was taken "
        "to be a power of the dose.": record.observer,
        "For the denoisers, the discs were planted in the uniform slices, which were then denoised again.": (
            record.task_edge and record.of_kind("method")
        ),
        "Intervals are from a bootstrap over images, widened for their number and for the correlation between "
        "neighbouring slices.": True,
    }
    return " ".join(sentence for sentence, holds in sentences.items() if holds)


def sections(physics: ScannedPhysics, picture: Drawing) -> list[Section]:
    def led_by_its_finding(items: list[Item]) -> list[Item]:
        if not (items and isinstance(first := items[0], Text)):
            return items
        lead = f"At {physics.dose_label(physics.primary_fraction)}: {first.lead or first.text}"
        return [Text(first.text if first.lead else "", lead, is_finding=True), *items[1:]]

    shortfalls: list[Item] = [Text(paragraph.text, paragraph.lead) for paragraph in advice(physics.results)]
    questions = zip(("noise", "sharpness", "ct-numbers"), image_quality(physics).items(), strict=True)
    how = Text(methods_paragraph(physics.record), "How it was measured.", is_finding=True)
    return [
        Section("answer", "Result", _answer(physics), is_folded=False),
        Section("advice", "What these scans cannot show", shortfalls, is_folded=False),
        Section("found", "What was found", _scans(physics, picture), is_folded=False),
        Section("detection", "Are faint objects easier to find?", _detection(physics)),
        *(Section(name, title, led_by_its_finding(items)) for name, (title, items) in questions),
        Section("methods", "Methods", [how]),
    ]
