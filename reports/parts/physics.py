"""The section on lesions and physics: first what each method does to faint lesions, in words."""

import math
from collections.abc import Callable
from functools import partial

from ldct_bench.evaluation.physics import on_anatomy
from ldct_bench.evaluation.summary import Summary
from ldct_bench.imaging.observers import BLUR_GAIN, LEAST_CROPS
from ldct_bench.imaging.phantoms import ALL_INSERTS, size_and_contrast
from ldct_bench.store.records import INPUT

from . import physics_figures as figures
from . import physics_tables as tables
from .document import Item, Table, Text, number, tabs
from .findings import without_paths
from .physics_data import MeasuredMethod, Physics

TYPICAL_HU = -20.0


def _survival(physics: Physics, one: MeasuredMethod) -> str:
    kept = {
        mm: physics.get(one, "contrast_recovery", size_and_contrast(mm, TYPICAL_HU)).value
        for mm in on_anatomy.DIAMETERS_MM
    }
    shares = [f"{number(share, '.0%').text} at {mm:g} mm" for mm, share in kept.items() if math.isfinite(share)]
    return f"Of a −20 HU lesion's contrast in the test slices, it keeps {', '.join(shares)}." if shares else ""


def _detection(physics: Physics, one: MeasuredMethod) -> str:
    change, saved = (physics.get(one, measure, ALL_INSERTS) for measure in ("cho_dprime_difference", "dose_reduction"))
    if not math.isfinite(change.value):
        return ""
    margin = BLUR_GAIN * physics.get(MeasuredMethod(INPUT, one.fraction), "cho_dprime", ALL_INSERTS).value
    if change.low > margin:
        finding = "It makes the phantom's faint inserts easier to find"
    elif change.high < 0:
        finding = "It makes the phantom's faint inserts harder to find"
    else:
        finding = "It is not shown to help in finding the phantom's faint inserts"
        saved = saved._replace(value=math.nan)
    worth = f", worth {number(saved.value, '+.0%').text} of dose ({tables.interval(saved, '+.0%')})"
    amount = f"{number(change.value, '+.3f').text} ({tables.interval(change, '+.3f')})"
    return f"{finding}: d′ changes by {amount}{worth * math.isfinite(saved.value)}."


def _opening(physics: Physics) -> list[Item]:
    record, methods, low = physics.record, physics.summary.methods, MeasuredMethod(INPUT, physics.home)
    given, normal = (physics.get(one, "cho_dprime", ALL_INSERTS).value for one in (low, MeasuredMethod(INPUT, 1)))
    scene = f"All of this is at {physics.dose_label(physics.home)}, with 95% intervals in brackets."
    if math.isfinite(given) and math.isfinite(normal):
        scene += (
            f" Unprocessed, the Hotelling observer finds the faint inserts with a mean d′ of {given:.2f}, against "
            f"{normal:.2f} at the normal dose. It already averages noise away, so a method can add little. A gain of "
            f"under {BLUR_GAIN:.0%} counts as none, since a plain blur can give this observer as much."
        )
    elif record.crops < LEAST_CROPS:
        scene += f" With {record.crops} crops, fewer than {LEAST_CROPS}, no d′ is reported."
    items: list[Item] = [
        Text(
            "These are model observers on simulated phantoms, and simulated lesions of known size and place. They "
            "do not show what a radiologist would see, or that a dose can be lowered.",
            "This is no clinical validation.",
            warning=True,
        ),
        Text(scene),
    ]
    for key in (key for key in physics.keys if key != INPUT):
        one = min((e for e in physics.measured if e.key == key), key=lambda e: abs(e.fraction - physics.home))
        elsewhere = "" if one.fraction == physics.home else f"Measured at {physics.dose_label(one.fraction)}."
        if methods[key].jobs[0].train_dose not in ("all", f"{one.fraction:g}"):
            elsewhere += " It was trained at another dose, so this noise is foreign to it."
        if text := " ".join(filter(None, (elsewhere, _survival(physics, one), _detection(physics, one)))):
            items.append(Text(text, f"{methods[key].label}."))
    return items


def _limits(physics: Physics) -> list[Item]:
    record, methods, results = physics.record, physics.summary.methods, physics.summary.results
    items: list[Item] = [
        Text(f"could not be measured: {without_paths(cause)}.", methods[key].card.title, True)
        for key, cause in record.failures.items()
        if key in methods
    ]
    for key in dict.fromkeys(one.key for one, found in physics.measured.items() if "failed_on_dense" in found.arrays):
        text = "gave no finite image of the phantom with bone and lung inserts, and is measured without them there."
        items.append(Text(text, methods[key].card.title, True))
    if shortfall := record.match.shortfall():
        items.append(Text(f"{shortfall}. The phantom's figures may not hold for this data.", "A poor match:", True))
    rest = [method.card.title for key, method in methods.items() if key not in (*physics.keys, *record.failures)]
    own = {level.fraction for level in record.match.levels}
    foreign = [physics.dose_label(fraction) for fraction in physics.fractions if fraction not in own]
    limits = {
        f"Not measured: {', '.join(rest)}.": rest,
        "Each method is its fit of the first fold and lowest seed; the intervals leave out how fits vary.": True,
        "Methods are given single slices, unless they declare neighbours; those see the inserts and lesions as rods, "
        "and in the phantom independent noise, which flatters them.": True,
        f"The phantom's noise at {', '.join(foreign)} is extrapolated.": foreign,
        "The data's doses were scanned apart, so any motion between them counts as noise in the match.": (
            results.data.index.origin == "scanned"
        ),
        "The test slices have no uniform tissue to put lesions into.": physics.fractions
        and physics.home in own
        and not physics.having("lesions", physics.home),
    }
    return [*items, Text(" ".join(text for text, holds in limits.items() if holds))]


def physics_items(summary: Summary) -> list[Item]:
    record = summary.results.physics_record
    if not record or record.dataset != summary.results.data.index.selected:
        return []
    physics = Physics(summary, record)
    if not physics.fractions:
        return _limits(physics) if record.failures else []

    def per_dose(table_at: Callable[[Physics, float], list[Table]]) -> list[Item]:
        found = [table for fraction in physics.fractions for table in table_at(physics, fraction)]
        return tabs(
            found, next((n for n, table in enumerate(found) if table.tab == physics.dose_label(physics.home)), 0)
        )

    curves = [
        figures.detection_against_dose(physics, *observer) for observer in (("cho", "Hotelling"), ("npwe", "NPWE"))
    ]
    return [
        *_opening(physics),
        *_limits(physics),
        *figures.lesion_pictures(physics),
        *per_dose(tables.recovery),
        *per_dose(tables.false_positives),
        *tabs([*curves[0], *curves[1]]),
        *per_dose(partial(tables.detection, observer="cho")),
        *per_dose(partial(tables.detection, observer="npwe")),
        *tabs([figures.radial_spectra(physics), *figures.noise_pictures(physics)]),
        *per_dose(tables.noise),
        figures.transfer_curves(physics),
        *per_dose(tables.sharpness),
        *per_dose(tables.accuracy),
        tables.match(physics),
    ]
