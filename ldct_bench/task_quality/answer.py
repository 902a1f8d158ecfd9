"""Which reconstruction of a scanned phantom is best and what dose it saves, for the terminal and the report."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ldct_bench.imaging.observers import BLUR_GAIN
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.phantom import PhantomResults, ReconstructionRecord

RESEARCH_TOOL = (
    "This is a research tool, and no clinical validation. A model observer on a phantom does not show what a "
    "radiologist would see in a patient, so lower no patient's dose on its word alone."
)
OBSERVER_NAMES = {
    "cho": "the Hotelling observer, on the images themselves",
    "fourier_cho": "the Hotelling observer, computed from TTF and NPS",
}


class Paragraph(NamedTuple):
    lead: str
    text: str


class Standing(NamedTuple):
    """A reconstruction against the baseline.

    Attributes:
        dprime_ratio: Over the doses that both cover.
        matching_dose: The share of the baseline's full dose at which it reaches the same d′.
        noise_ratio: The geometric mean over the doses that both have.
    """

    row: ReconstructionRecord
    dprime_ratio: Estimate
    matching_dose: Estimate
    noise_ratio: float

    @property
    def saving(self) -> Estimate:
        return Estimate(1 - self.matching_dose.value, 1 - self.matching_dose.high, 1 - self.matching_dose.low)


def percent(share: float) -> str:
    return f"{round(100 * share)}%".replace("-", "−")


def ratio(value: float) -> str:
    return f"{value:.2f}"


def range_of(estimate: Estimate, written: Callable[[float], str]) -> str:
    """Write an interval, or the one bound that it has, or nothing."""
    low, high = (math.isfinite(bound) and written(bound) for bound in (estimate.low, estimate.high))
    return f"{low} to {high}" if low and high else f"at least {low}" if low else f"at most {high}" if high else ""


def worded(estimate: Estimate, written: Callable[[float], str]) -> str:
    """Write a value with its interval, or the bound that stands for a value beyond the doses scanned."""
    interval = range_of(estimate, written)
    if not math.isfinite(estimate.value):
        return interval
    return f"{written(estimate.value)} ({interval})" if interval else written(estimate.value)


def standings(results: PhantomResults) -> list[Standing]:
    """Return all rows but the baseline: the highest d′ first, and the plain blur last."""
    record, ranked = results.physics_record, []
    for row in record.reconstructions[1:]:
        noises_hu = np.array(
            [
                [results.estimate(key, dose.fraction, "noise_sd", "phantom").value for dose in row.doses]
                for key in (row.key, record.baseline.key)
            ]
        )
        shares = np.divide(*noises_hu[:, (noises_hu > 0).all(axis=0)])
        ranked.append(
            Standing(
                row,
                results.estimate(row.key, None, "dprime_ratio", record.baseline.key),
                results.estimate(row.key, None, "matching_dose", record.dose_label(1)),
                float(np.exp(np.log(shares).mean())) if len(shares) else math.nan,
            )
        )
    return sorted(ranked, key=lambda s: (s.row.kind == "blur", -np.nan_to_num(s.dprime_ratio.value)))


def _saving(results: PhantomResults, standing: Standing) -> str:
    record, dose = results.physics_record, standing.matching_dose
    target = f"{record.baseline.title} at {record.dose_label(1)}"
    if math.isfinite(dose.value):
        return f"It matches {target} with {worded(dose, record.dose_label)}."
    if math.isfinite(dose.high):
        return (
            f"It is as good as {target} even at the lowest dose that could be measured, so the saving is only known to "
            f"be {worded(standing.saving, percent)}."
        )
    return f"These doses do not show where it matches {target}, so no saving can be given."


def _rivals(results: PhantomResults, leader: Standing, others: list[Standing]) -> tuple[list[str], str]:
    """Return the titles that cannot be told apart from the leader's, and a sentence on the runner-up."""
    leads = {other.row.title: results.estimate(leader.row.key, None, "dprime_ratio", other.row.key) for other in others}
    close = [title for title, lead in leads.items() if not lead.low > 1]
    return close, "".join(
        f", and {worded(lead, ratio)} times that of {title}" for title, lead in list(leads.items())[:1]
    )


def _cannot_tell(results: PhantomResults, rivals: list[Standing]) -> Paragraph:
    record = results.physics_record
    if not rivals:
        cause = f"They hold no reconstruction but {record.baseline.title}."
    elif not record.observer:
        cause = "That takes a d′, which says how well faint objects are found, and they allow none."
    elif all(standing.row.unlike for standing in rivals):
        cause = f"The others differ from {record.baseline.title} in more than the reconstruction."
    else:
        cause = f"They allow no d′ with an interval at a dose that {record.baseline.title} shares with another."
    return Paragraph("These scans cannot show which reconstruction is best, or how much dose it saves.", cause)


def _verdict(results: PhantomResults, rivals: list[Standing], blur: Standing) -> Paragraph:
    baseline = results.physics_record.baseline.title
    if not (ranked := [standing for standing in rivals if math.isfinite(standing.dprime_ratio.low)]):
        return _cannot_tell(results, rivals)
    leader, *others = ranked
    if not leader.dprime_ratio.low > np.fmax(1 + BLUR_GAIN, blur.dprime_ratio.value):
        return Paragraph(
            f"No reconstruction is shown to be better than {baseline}, or to save dose.",
            f"The highest d′ is that of {leader.row.title}, at {worded(leader.dprime_ratio, ratio)} times that of "
            f"{baseline}. A gain counts only if its interval lies above what a plain blur can give. That does not "
            "show that they are equal.",
        )
    close, runner_up = _rivals(results, leader, others)
    is_partial = len(ranked) < len(rivals) or bool(results.physics_record.failures)
    lead = f"{leader.row.title} is best" + " of those that could be ranked" * is_partial
    if close:
        lead = f"{leader.row.title} leads, but cannot be told apart from {' or '.join(close)}"
    if saving := worded(leader.saving, percent) * math.isfinite(leader.matching_dose.high):
        lead += f"{'. It' if close else ', and'} saves {saving} of the dose"
    if results.physics_record.observer == "fourier_cho" and leader.row.kind == "scanner":
        lead += ", if it treats faint objects as it does the phantom's insert"
    return Paragraph(
        f"{lead}.",
        f"Its d′, which says how well faint discs are found, is {worded(leader.dprime_ratio, ratio)} times that of "
        f"{baseline}{runner_up}. {_saving(results, leader)}",
    )


def _smoothing(blur: Standing) -> list[Paragraph]:
    if not math.isfinite(blur.noise_ratio):
        return []
    text = f"A plain blur takes away {percent(1 - blur.noise_ratio)} of the noise, and adds no information."
    if math.isfinite(blur.dprime_ratio.value):
        saved = worded(blur.saving, percent)
        text += (
            f" Its d′ is {worded(blur.dprime_ratio, ratio)} times as high"
            + f", and it saves {saved} of the dose" * bool(saved)
        )
        text += "."
    return [Paragraph("Less noise is no saving in itself.", text)]


def _basis(results: PhantomResults) -> list[Paragraph]:
    record = results.physics_record
    if not record.observer:
        return []
    text = "Ranges are 95% intervals, for the noise of these scans alone. "
    text += f"d′ is that of {OBSERVER_NAMES[record.observer]}."
    if record.observer == "fourier_cho":
        text += (
            f" It takes discs of 3 to 14 HU to keep their contrast and sharpness as the insert “{record.task_edge}” "
            "does. Iterative and deep-learning reconstructions often fade faint objects with the noise, which this "
            "cannot see. Their true saving may then be far smaller, or none."
        )
        if record.of_kind("method"):
            text += " The run's methods were shown the discs themselves, so they are not flattered in this way."
    return [Paragraph("How sure is this?", text)]


def answer(results: PhantomResults) -> list[Paragraph]:
    """Return the verdict, what a plain blur gives, and what the figures rest on."""
    *rivals, blur = standings(results)
    return [_verdict(results, rivals, blur), *_smoothing(blur), *_basis(results)]
