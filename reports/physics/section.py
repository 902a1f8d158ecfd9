"""The section on lesions and physics: for each question a finding in plain words, a figure and a table.

Its parts load numba and much of SciPy, so they are imported only for a run that has been measured.
"""

from functools import lru_cache, partial
from typing import TYPE_CHECKING

from ldct_bench.evaluation.privacy import public_cause
from ldct_bench.evaluation.summary import Summary

from ..layout.document import Heading, Item, Text, tabs

if TYPE_CHECKING:
    from .simulated import SimulatedPhysics


@lru_cache(maxsize=1)
def _physics(summary: Summary) -> "SimulatedPhysics | None":
    record = summary.results.physics_record
    if not record or record.dataset != summary.results.data.index.selected:
        return None
    from .simulated import SimulatedPhysics

    return SimulatedPhysics(summary, record)


def measured_keys(summary: Summary) -> list[str]:
    return physics.keys if (physics := _physics(summary)) else []


def _limits(physics: "SimulatedPhysics") -> list[Item]:
    record, methods, results = physics.record, physics.summary.methods, physics.summary.results
    items: list[Item] = [
        Text(f"could not be measured: {public_cause(cause)}.", methods[key].card.title, True)
        for key, cause in record.failures.items()
        if key in methods
    ]
    for key in dict.fromkeys(
        method.key for method, measurement in physics.measured.items() if "failed_on_dense" in measurement.arrays
    ):
        text = "gave no finite image of the phantom with bone and lung inserts, and is measured without them there."
        items.append(Text(text, methods[key].card.title, True))
    rest = [method.card.title for key, method in methods.items() if key not in (*physics.keys, *record.failures)]
    matched = {level.fraction for level in record.match.levels}
    foreign = [physics.dose_label(fraction) for fraction in physics.fractions if fraction not in matched]
    astray = dict.fromkeys(
        physics.title(method, physics.primary_fraction if method.fraction == 1 else None)
        for method in physics.measured
        if methods[method.key].jobs[0].train_dose not in ("all", f"{method.fraction:g}")
    )
    limits = {
        f"Not measured: {', '.join(rest)}.": rest,
        "Each method is its fit of the first fold and lowest seed; the intervals leave out how fits vary.": True,
        "Methods are given single slices, unless they declare neighbours; those see the inserts and lesions as rods, "
        "and in the phantom independent noise, which flatters them.": True,
        f"The phantom's noise at {', '.join(foreign)} is extrapolated.": foreign,
        "The data's doses were scanned apart, so any motion between them counts as noise in the match.": (
            results.data.index.origin == "scanned"
        ),
        f"Trained at another dose, so that this noise is foreign to them: {', '.join(astray)}.": astray,
    }
    return [*items, Text(" ".join(text for text, holds in limits.items() if holds))]


def physics_items(summary: Summary) -> list[Item]:
    if not (physics := _physics(summary)):
        return []
    if not physics.fractions:
        return _limits(physics) if physics.record.failures else []
    from . import figures, findings, tables
    from .questions import image_quality, per_dose

    observers = ("cho", "npwe")
    questions: dict[str, list[Item]] = {
        "Do faint lesions survive?": [
            findings.lesions(physics),
            *per_dose(physics, figures.contrast_kept),
            *per_dose(physics, figures.lesion_pictures),
            *per_dose(physics, tables.recovery),
        ],
        "Does healthy tissue look like a lesion?": [
            *findings.false_lesions(physics),
            *per_dose(physics, figures.false_lesions),
            *per_dose(physics, tables.false_positives),
        ],
        "Are faint objects easier to find?": [
            *findings.detection(physics),
            *per_dose(physics, *(partial(figures.detection, observer=name) for name in observers)),
            *tabs([figure for name in observers for figure in figures.detection_against_dose(physics, name)]),
            *per_dose(physics, *(partial(tables.detection, observer=name) for name in observers)),
        ],
        **image_quality(physics),
        "How far can this be trusted?": [
            findings.match(physics),
            *_limits(physics),
            figures.match(physics),
            tables.match(physics),
        ],
    }
    opening = Text(
        "These are model observers on simulated phantoms, and simulated lesions of known size and place. They do not "
        "show what a radiologist would see, or that a dose can be lowered. The findings in words are at "
        f"{physics.dose_label(physics.primary_fraction)}.",
        "This is no clinical validation.",
        warning=True,
    )
    leads = [items[0].lead for items in list(questions.values())[:3] if items and isinstance(items[0], Text)]
    finding = Text("", f"At {physics.dose_label(physics.primary_fraction)}: {' '.join(leads)}", is_finding=True)
    return [
        finding,
        opening,
        *(item for title, items in questions.items() if items for item in (Heading(title), *items)),
    ]
