"""What `physics` found, in words for a reader who is no physicist. All is at the section's leading dose."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from ldct_bench.evaluation.measures import SHIFT_HU, WEAKENED
from ldct_bench.imaging.lesions import TYPICAL_CONTRAST_HU, TYPICAL_DIAMETER_MM
from ldct_bench.imaging.observers import BLUR_GAIN, LEAST_CROPS
from ldct_bench.imaging.phantoms import ALL_INSERTS, size_and_contrast
from ldct_bench.imaging.ttf import LEAST_CNR
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.records import INPUT

from ..layout.document import Text, interval, number
from ..layout.style import joined, span_label
from .measurements import MeasuredMethod, Physics, printed
from .simulated import SimulatedPhysics

TYPICAL_LESION = size_and_contrast(TYPICAL_DIAMETER_MM, TYPICAL_CONTRAST_HU)
ERASED = 0.5
"""The share of a lesion's contrast below which a method is said to erase it."""
SOFTER = 0.8
"""An edge counts as blurred if its f50 is under this share of the input's."""


def _values(physics: Physics, measure: str, condition: str) -> dict[MeasuredMethod, float]:
    """Return each method's finite value at the leading dose, lowest first."""
    values = {method: physics.get(method, measure, condition).value for method in physics.processed}
    return dict(
        sorted(((method, value) for method, value in values.items() if math.isfinite(value)), key=lambda item: item[1])
    )


def _of_input(physics: Physics, measure: str, condition: str) -> float:
    return physics.get(MeasuredMethod(physics.baseline, physics.primary_fraction), measure, condition).value


def _each(physics: Physics, values: Mapping[MeasuredMethod, float], pattern: str, unit: str = "") -> str:
    return ", ".join(f"{physics.title(method)} {number(value, pattern).text}{unit}" for method, value in values.items())


def _names(physics: Physics, methods: Mapping[MeasuredMethod, object]) -> str:
    return joined(map(physics.title, methods))


def _unmeasured(physics: Physics, measured: Collection[MeasuredMethod]) -> list[str]:
    """Name the run's methods that a finding does not cover."""
    covered = {physics.baseline, *(method.key for method in measured)}
    return [title for key, title in physics.titles.items() if key not in covered]


def _finding(physics: Physics, measured: Collection[MeasuredMethod], text: str, lead: str) -> Text:
    """End a finding with the methods that it says nothing about."""
    rest = ", ".join(_unmeasured(physics, measured))
    return Text(f"{text} Not measured: {rest}.".strip() if rest else text, lead)


def _no_method(physics: Physics, measured: Collection[MeasuredMethod]) -> str:
    """Begin a sentence that denies something of `measured`, and of no others."""
    if not (rest := _unmeasured(physics, measured)):
        return "No method"
    return f"Of the {len(measured)} of {len(measured) + len(rest)} methods measured, none"


def contrast_kept(physics: Physics) -> dict[MeasuredMethod, float]:
    """Return each method's share of the typical lesion's contrast, at its measured dose nearest the leading one."""
    kept = {}
    for key in (key for key in physics.keys if key != INPUT):
        by_dose = {
            method: physics.get(method, "contrast_recovery", TYPICAL_LESION).value
            for method in physics.measured
            if method.key == key
        }
        if finite := [method for method, share in by_dose.items() if math.isfinite(share)]:
            nearest = min(finite, key=lambda method: abs(method.fraction - physics.primary_fraction))
            kept[nearest] = by_dose[nearest]
    return dict(sorted(kept.items(), key=lambda item: item[1]))


def shares(physics: Physics, kept: Mapping[MeasuredMethod, float]) -> str:
    return ", ".join(
        f"{physics.title(method)} keeps {number(share, '.0%').text}"
        + ("" if method.fraction == physics.primary_fraction else f" at {physics.dose_label(method.fraction)}")
        for method, share in kept.items()
    )


def lesions(physics: Physics) -> Text:
    if not (kept := contrast_kept(physics)):
        return Text(
            "The test slices have no uniform tissue to put lesions into, or not at this dose.",
            "Lesions were not measured.",
        )
    if erasing := {method: share for method, share in kept.items() if share < ERASED}:
        lead = (
            f"{_names(physics, erasing)} {'erases' if len(erasing) == 1 else 'erase'} most of a faint "
            "lesion's contrast."
        )
    elif weakening := {method: share for method, share in kept.items() if share < WEAKENED}:
        lead = f"{_names(physics, weakening)} {'weakens' if len(weakening) == 1 else 'weaken'} faint lesions."
    else:
        who = _names(physics, kept) if _unmeasured(physics, kept) else "every method"
        lead = f"Faint lesions survive {who}."
    text = (
        "Of a simulated lesion that is 6 mm wide and 20 HU darker than its tissue, at "
        f"{physics.dose_label(physics.primary_fraction)}: "
        f"{shares(physics, kept)}."
    )
    small = {method: physics.get(method, "contrast_recovery", size_and_contrast(3.0, -20.0)).value for method in kept}
    if small := {method: share for method, share in small.items() if share < WEAKENED}:
        text += f" Of one of 3 mm: {shares(physics, small)}."
    return replace(_finding(physics, kept, text, lead), warning=min(kept.values()) < WEAKENED)


def false_lesions(physics: Physics) -> list[Text]:
    rates, input_rate = (
        _values(physics, "false_positive_rate", TYPICAL_LESION),
        _of_input(physics, "false_positive_rate", TYPICAL_LESION),
    )
    if not rates or not math.isfinite(input_rate):
        return []
    more = {method: rate for method, rate in reversed(rates.items()) if round(rate, 3) > round(input_rate, 3)}
    lead = (
        f"After {_names(physics, more)}, more healthy places look like a lesion."
        if more
        else f"{_no_method(physics, rates)} makes more healthy places look like a lesion."
    )
    text = (
        f"In the input, {input_rate:.1%} of lesion-free places are at least half as dark as that 6 mm lesion. After "
        f"each method, against the lesion as it leaves it: {_each(physics, rates, '.1%')}. This is no test."
    )
    return [_finding(physics, rates, text, lead)]


def detection(physics: SimulatedPhysics) -> list[Text]:
    input_dprime, normal_dose_dprime = (
        physics.get(MeasuredMethod(INPUT, dose), "cho_dprime", ALL_INSERTS).value
        for dose in (physics.primary_fraction, 1)
    )
    if not math.isfinite(input_dprime):
        return (
            [Text(f"With {physics.record.crops} crops, fewer than {LEAST_CROPS}, no d′ is reported.")]
            if physics.record.crops < LEAST_CROPS
            else []
        )
    changes = {method: physics.get(method, "cho_dprime_difference", ALL_INSERTS) for method in physics.processed}
    if not (changes := {method: change for method, change in changes.items() if math.isfinite(change.value)}):
        return []
    easier = {method: change for method, change in changes.items() if change.low > BLUR_GAIN * input_dprime}
    harder = {method: change for method, change in changes.items() if change.high < 0}
    lead = (
        f"Faint objects are easier to find after {_names(physics, easier)}."
        if easier
        else f"{_no_method(physics, changes)} is shown to make faint objects easier to find."
    )
    if harder:
        lead += f" They are harder to find after {_names(physics, harder)}."
    sentences = [
        "A model observer, which stands in for a radiologist, looks for faint discs in a simulated water phantom. Its "
        f"score d′ is {input_dprime:.2f} in the input, and {number(normal_dose_dprime, '.2f').text} at the normal "
        "dose. It already averages noise away, so a method can add little. A gain of under "
        f"{BLUR_GAIN:.0%} counts as none, since a plain blur can give as much."
    ]
    for method, change in (easier | harder).items():
        saved = physics.get(method, "dose_reduction", ALL_INSERTS)
        worth = (
            f", worth {number(saved.value, '+.0%').text} of dose ({interval(saved, '+.0%')})"
            if math.isfinite(saved.value)
            else ""
        )
        sentences.append(
            f"{physics.title(method)} changes d′ by {number(change.value, '+.3f').text} (95% CI "
            f"{interval(change, '+.3f')}){worth}."
        )
    return [_finding(physics, changes, " ".join(sentences), lead)]


def noise(physics: Physics) -> list[Text]:
    left, input_hu = _values(physics, "noise_sd", "phantom"), _of_input(physics, "noise_sd", "phantom")
    if not left or not math.isfinite(input_hu):
        return []
    span = span_label((min(left.values()), max(left.values())))
    grain, input_frequency = (
        _values(physics, "nps_mean_frequency", "phantom"),
        _of_input(physics, "nps_mean_frequency", "phantom"),
    )
    coarser = {method: frequency for method, frequency in grain.items() if frequency < SOFTER * input_frequency}
    text = f"{physics.title(next(iter(left)))} leaves the least of those measured. " if len(left) > 1 else ""
    text += (
        f"What is left is coarser and blotchier than a scanner's noise after {_names(physics, coarser)}."
        if coarser
        else f"{_no_method(physics, grain)} makes it much coarser."
    )
    lead = f"Of {physics.parts.unprocessed}'s {input_hu:.0f} HU of noise in {physics.parts.medium}, {span} HU are left."
    return [_finding(physics, left, text, lead)]


def sharpness(physics: Physics) -> list[Text]:
    sentences, measured = [], set[MeasuredMethod]()
    for condition, edges in physics.parts.told_edges.items():
        f50s, input_f50 = _values(physics, "ttf_f50", condition), _of_input(physics, "ttf_f50", condition)
        sure = {
            method: f50 / input_f50
            for method, f50 in f50s.items()
            if physics.get(method, "ttf_cnr", condition).value >= LEAST_CNR
        }
        if sure and math.isfinite(input_f50) and _of_input(physics, "ttf_cnr", condition) >= LEAST_CNR:
            measured.update(sure)
            blurred = {method: share for method, share in sure.items() if share < SOFTER}
            verdict = (
                f"are blurred by {_names(physics, blurred)}" if blurred else f"stay sharp after {_names(physics, sure)}"
            )
            sentences.append(f"{edges} {verdict}.")
    rule = (
        f"Blurred means that the finest detail which keeps half its contrast is under {SOFTER:.0%} as fine "
        f"as in {physics.parts.unprocessed}."
    )
    return (
        [_finding(physics, measured, " ".join([*sentences[1:], rule]), sentences[0])]
        if sentences
        else [Text("The edges were too noisy to tell.")]
    )


def _is_telling(shift: Estimate) -> bool:
    """Tell whether a shift was measured well enough to hold it against the limit."""
    is_noisy = shift.high - shift.low > 2 * SHIFT_HU and shift.low < SHIFT_HU and shift.high > -SHIFT_HU
    return math.isfinite(shift.value) and not is_noisy


def accuracy(physics: Physics) -> list[Text]:
    largest, is_complete = {}, True
    for method in physics.processed:
        shifts = {name: physics.get(method, "hu_bias", name) for name in physics.parts.materials}
        if finite := [(shift.value, name) for name, shift in shifts.items() if _is_telling(shift)]:
            is_complete &= len(finite) == len(shifts)
            largest[method] = max(finite, key=lambda shift: abs(shift[0]))
    if not (off := {method: shift for method, shift in largest.items() if abs(shift[0]) > SHIFT_HU}):
        what = "any material" if is_complete else "a material that it was measured on"
        lead = f"{_no_method(physics, largest)} moves {what} by over {SHIFT_HU:g} HU."
        return [_finding(physics, largest, "", lead)] if largest else []
    each = "; ".join(
        f"{physics.title(method)}, {printed(name)} by {number(hu, '+.1f').text} HU"
        for method, (hu, name) in off.items()
    )
    return [
        _finding(
            physics,
            largest,
            f"The largest shift of each: {each}.",
            f"Some material moves by over {SHIFT_HU:g} HU after {_names(physics, off)}.",
        )
    ]


def match(physics: SimulatedPhysics) -> Text:
    if shortfall := physics.record.match.shortfall():
        return Text(f"{shortfall}. The phantom's figures may not hold for this data.", "A poor match:", True)
    return Text(
        "A method is only tested fairly on noise like that which it knows.", "The phantom's noise is like this data's."
    )
