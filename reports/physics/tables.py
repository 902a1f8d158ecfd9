"""The tables of the section on lesions and physics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ldct_bench.core.names import counted
from ldct_bench.imaging import observers, phantoms
from ldct_bench.imaging.ttf import LEAST_CNR
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.paired import LEAST_SUBJECTS
from ldct_bench.task_quality import on_anatomy

from ..layout.document import Best, Cell, Table, estimate_cell, number
from .measurements import MeasuredMethod, Physics, printed
from .simulated import SimulatedPhysics

Column = tuple[str, str, str]
"""Measure, condition and format."""


OBSERVERS = {
    "cho": "Best-case observer",
    "npwe": "Observer with a human eye's filter",
    "fourier_cho": "Best-case observer, from TTF and NPS",
    "fourier_npwe": "Observer with a human eye's filter, from TTF and NPS",
}
_BEST: dict[str, Best] = {"noise_sd": "low", "false_positive_rate": "low", "hu_bias": "zero"}


def at_dose(name: str, fraction: float) -> str:
    return f"{name}-dose{100 * fraction:.4g}".replace(".", "p")


def observer_in_words(observer: str) -> str:
    return OBSERVERS[observer][0].lower() + OBSERVERS[observer][1:]


def _cell(physics: Physics, method: MeasuredMethod, column: Column, intervals: bool) -> Cell:
    measure, condition, pattern = column
    estimate = physics.get(method, measure, condition)
    if measure.startswith("ttf_f") and physics.get(method, "ttf_cnr", condition).value < LEAST_CNR:
        return replace(number(estimate.value, pattern), note="low CNR", below=True)
    return estimate_cell(estimate if intervals else Estimate(estimate.value), pattern)


def _table(
    physics: Physics, fraction: float, name: str, caption: str, columns: Mapping[str, Column], intervals: bool = True
) -> list[Table]:
    """Make a table with a row per method, or none if only the normal dose has any of these measures."""
    cells = {
        method: [_cell(physics, method, column, intervals) for column in columns.values()]
        for method in physics.at(fraction)
    }
    shown = [m for m, row in cells.items() if any(cell.value is not None and math.isfinite(cell.value) for cell in row)]
    if all(method.fraction != fraction for method in shown):
        return []
    rows = [
        [physics.name_cell(m.key) if m.fraction == fraction else Cell(physics.normal_dose_title), *cells[m]]
        for m in shown
    ]
    title, _, notes = caption.partition(". ")
    caption = f"{title}, at {physics.dose_label(fraction)}. {notes}"
    if intervals:
        caption += " Small figures are 95% intervals."
    best = {heading: _BEST.get(measure, "high") for heading, (measure, _, _) in columns.items()}
    header, tab = ["Method", *columns], OBSERVERS.get(name, "")
    return [Table(at_dose(f"physics-{name}", fraction), caption, header, rows, tab, best=best)]


def _heading(condition: str) -> str:
    text = printed(condition).replace(", ", "\n")
    return text[0].upper() + text[1:]


def detection(physics: Physics, fraction: float, observer: str) -> list[Table]:
    pooled, sample, is_counted = phantoms.ALL_INSERTS, physics.parts.notes[observer], observer in ("cho", "npwe")
    columns = {f"d′, {_heading(name)}": (f"{observer}_dprime", name, ".2f") for name in physics.parts.tasks[observer]}
    columns["Mean d′"] = (f"{observer}_dprime", pooled, ".2f")
    if is_counted:
        columns["Mean AUC"] = (f"{observer}_auc", pooled, ".3f")
    if observer.endswith("npwe"):
        caption = (
            "How easily faint discs are found by an eye-like observer. "
            f"The NPWE observer, for pixels shown at {observers.DISPLAY_PIXEL_MM:g} mm from "
            f"{observers.VIEWING_DISTANCE_MM:g} mm. {sample} A plain blur can raise its d′, so it shows no dose saving."
        )
        return _table(physics, fraction, observer, caption, columns)
    auc = ", and AUC the share of right choices between a crop with the disc and one without" * is_counted
    caption = (
        f"How easily faint discs are found by the {observer_in_words(observer)}. d′ is 0 for guessing{auc}. The "
        f"Hotelling observer, with {observers.CHANNELS} Laguerre-Gauss channels. {sample}"
    )
    if observer == physics.parts.matching_observer:
        columns["Dose saved"] = ("dose_reduction", pooled, "+.0%")
        caption += (
            " The dose saved is against the dose at which unprocessed scans reach the same mean d′; it is missing "
            "where that lies beyond their curve, and negative where a method loses dose. Up to about 4% is no more "
            "than a blur can give."
        )
    return _table(physics, fraction, observer, caption, columns)


def _lesion_columns(measure: str, pattern: str) -> dict[str, Column]:
    names = [phantoms.size_and_contrast(*lesion) for lesion in on_anatomy.LESIONS]
    return {_heading(name): (measure, name, pattern) for name in names}


def recovery(physics: Physics, fraction: float) -> list[Table]:
    if not (having := physics.having("lesion_counts", fraction)):
        return []
    arrays = physics.measured[having[0]].arrays
    (slices, subjects), lesions = arrays["lesion_hosts"].tolist(), arrays["lesion_counts"].astype(int)
    unit = "subjects" if subjects >= LEAST_SUBJECTS else "slices, and speak of these alone"
    caption = (
        "The share of a lesion's contrast that survives. "
        f"In uniform tissue of {counted(slices, 'test slice')} of "
        f"{counted(subjects, 'subject')}; at least {lesions.min()} lesions of each kind. Each slice is "
        f"denoised with and without them. Intervals are over {unit}."
    )
    return _table(physics, fraction, "recovery", caption, _lesion_columns("contrast_recovery", ".2f"))


def false_positives(physics: Physics, fraction: float) -> list[Table]:
    caption = (
        "False lesions. The share of lesion-free places in the same tissue that are darker than the 3 mm around them "
        "by at least half of that lesion's contrast after the method. The tissue's own texture counts too."
    )
    return _table(physics, fraction, "false", caption, _lesion_columns("false_positive_rate", ".1%"), False)


def noise(physics: Physics, fraction: float) -> list[Table]:
    columns = {
        "SD (HU)": ("noise_sd", "phantom", ".1f"),
        "Peak frequency\n(1/mm)": ("nps_peak_frequency", "phantom", ".3f"),
        "Mean frequency\n(1/mm)": ("nps_mean_frequency", "phantom", ".3f"),
        **{f"CNR, {printed(edge)}": ("cnr", edge, ".2f") for edge in physics.parts.edges[:1]},
    }
    caption = (
        f"Noise in {physics.parts.medium}. A lower frequency is a coarser grain. Any blur raises the contrast-to-noise "
        f"ratio (CNR), so it does not show that a lesion is easier to find. {physics.parts.notes['noise']}"
    )
    if isinstance(physics, SimulatedPhysics):
        columns["In anatomy:\nSD (HU)"] = ("noise_sd", "anatomy", ".1f")
        columns["In anatomy: mean\nfrequency (1/mm)"] = ("nps_mean_frequency", "anatomy", ".3f")
    return _table(physics, fraction, "noise", caption, columns)


def sharpness(physics: Physics, fraction: float) -> list[Table]:
    columns = {
        f"f{kept}\n{_heading(edge)}": (f"ttf_f{kept}", edge, ".3f") for kept in (50, 10) for edge in physics.parts.edges
    }
    caption = (
        "Sharpness of edges. Higher is sharper. f50 and f10 are where the task transfer function falls to 50% and "
        f"10%, in cycles per mm, at the edges of {physics.parts.notes['ttf']}. "
        "It is missing where the curve stays above that up to 1.5 times the Nyquist frequency. “Low CNR” marks "
        f"an averaged image with a CNR under {LEAST_CNR:g}. physics.csv has the intervals."
    )
    return _table(physics, fraction, "ttf", caption, columns, False)


def accuracy(physics: Physics, fraction: float) -> list[Table]:
    columns = {heading: ("hu_bias", name, "+.1f") for name, heading in physics.parts.materials.items()}
    return _table(physics, fraction, "hu", f"Shift of CT numbers. {physics.parts.notes['hu']}", columns)


def ct_numbers(physics: Physics, fraction: float) -> list[Table]:
    columns = {heading: ("ct_number", name, ".1f") for name, heading in physics.parts.materials.items()}
    caption = "CT numbers. In HU, in the middle of each insert and over the uniform slices."
    return [replace(table, tab="CT numbers") for table in _table(physics, fraction, "ct", caption, columns)]


def match(physics: SimulatedPhysics) -> Table:
    noise_match = physics.record.match

    def row(name: str, values: Sequence[float], pattern: str) -> list[Cell]:
        return [Cell(name), *(number(value, pattern) for value in values), number(values[1] / values[0], ".2f")]

    rows = [
        row(f"SD (HU), {physics.dose_label(level.fraction)}", (level.data_hu, level.phantom_hu), ".1f")
        for level in noise_match.levels
    ]
    caption = (
        f"The phantom's noise beside that of the {noise_match.source} slices. Pixels are of "
        f"{noise_match.scanner.pixel_mm:.3g} mm. SD is the median in uniform squares of 16 pixels, and in the data "
        "includes some anatomy. The data's spectrum is that of low dose minus reference in soft tissue."
    )
    rows.append(row("Mean frequency (1/mm)", noise_match.mean_frequencies(), ".3f"))
    return Table("physics-match", caption, ["Measure", "Data", "Phantom", "Ratio"], rows)
