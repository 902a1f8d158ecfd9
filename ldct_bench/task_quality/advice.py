"""What the scans of a phantom cannot support, and what to scan so that they can."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ldct_bench.imaging.observers import LEAST_CROPS
from ldct_bench.imaging.ttf import LEAST_CNR
from ldct_bench.store.phantom import DoseRecord, PhantomResults
from ldct_bench.task_quality.answer import Paragraph, standings
from ldct_bench.task_quality.on_scans import BLUR, UNIFORM
from ldct_bench.task_quality.resampling import LEAST_INDEPENDENT
from ldct_bench.task_quality.scan_sets import MOST_SHIFT_PX

MOST_ADDED_CORRELATION = 0.15
_NOISE = ("noise_sd", "phantom")


def _where(results: PhantomResults, holds: Callable[[str, DoseRecord], bool]) -> str:
    """Name the scanner's reconstructions and doses of which something holds."""
    record = results.physics_record
    rows = record.of_kind("baseline", "scanner")
    doses = {row.title: [dose.fraction for dose in row.doses if holds(row.key, dose)] for row in rows}
    if all(len(doses[row.title]) == len(row.doses) for row in rows):
        return "these scans"
    return "; ".join(f"{title} at {', '.join(map(record.dose_label, at))}" for title, at in doses.items() if at)


def _on_noise(results: PhantomResults) -> Iterator[Paragraph]:
    if where := _where(results, lambda _, dose: dose.misaligned > 0):
        yield Paragraph(
            f"Repeats were left out of {where}.",
            f"The phantom lies over {MOST_SHIFT_PX:g} pixels away in them. Repeat a scan without moving the phantom or "
            "changing the range.",
        )
    if where := _where(results, lambda key, dose: math.isnan(results.estimate(key, dose.fraction, *_NOISE).value)):
        yield Paragraph(
            f"The noise of {where} could not be measured.",
            "That takes uniform slices, or aligned repeats. Scan a water phantom, or repeat each scan at least twice.",
        )
    if where := _where(results, lambda _, dose: dose.noise_source == "surface"):
        yield Paragraph(
            f"There are no repeats of {where}.",
            "Their noise is what a fitted surface leaves of the uniform slices, so rings and other fixed patterns "
            "count as noise. Repeat each scan to remove them.",
        )
    if where := _where(results, lambda _, dose: dose.noise_source == "anatomy"):
        yield Paragraph(
            f"No uniform slices were found in {where}.",
            "Their noise is the difference between repeats, in the soft tissue of the phantom's anatomy. A d′ needs "
            "uniform slices: scan a phantom that has some, or name them with --regions.",
        )


def _on_edges(results: PhantomResults) -> Iterator[Paragraph]:
    record = results.physics_record

    def is_noisy(key: str, dose: DoseRecord) -> bool:
        edges = [record.task_edge] if record.task_edge else record.edges
        return not any(results.estimate(key, dose.fraction, "ttf_cnr", edge).value >= LEAST_CNR for edge in edges)

    if not record.edges:
        yield Paragraph(
            "Sharpness (TTF) was not measured, and so no d′ was computed from it.",
            "No round insert of 9 mm or more, with 4 mm of room around it, was found. Scan a phantom that has such "
            "inserts and a uniform section, such as the ACR's or a Catphan.",
        )
    elif where := _where(results, is_noisy):
        yield Paragraph(
            f"The TTF of {where} is too noisy for a d′.",
            f"The averaged insert needs a CNR of {LEAST_CNR:g}. Four times the repeats double it. If the inserts are "
            "all faint, add a phantom with one of about 100 HU.",
        )
    elif not record.task_edge and any(dose.noise_source in ("repeats", "surface") for dose in record.baseline.doses):
        yield Paragraph(
            "The uniform area is too small for a d′.", "Scan a phantom with a uniform section at least 50 mm wide."
        )
    if "cho" not in record.tasks:
        counts = [
            results.estimate(record.baseline.key, 1, "independent_images", part).value
            for part in (UNIFORM, *record.faint_inserts)
        ]
        has = f"These scans count as {min(counts):.0f}." if record.faint_inserts and min(counts) > 0 else ""
        yield Paragraph(
            "No observer looked for faint inserts in the images themselves.",
            f"That is the surer test. It takes a low-contrast phantom, such as the MITA's, and {LEAST_CROPS} "
            f"independent images with the inserts and as many without, at each dose. {has}".strip(),
        )


def _on_intervals(results: PhantomResults) -> Iterator[Paragraph]:
    def is_few(key: str, dose: DoseRecord) -> bool:
        parts = (UNIFORM, *results.physics_record.inserts)
        counts = (results.estimate(key, dose.fraction, "independent_images", part).value for part in parts)
        return any(count < LEAST_INDEPENDENT for count in counts)

    if where := _where(results, is_few):
        yield Paragraph(
            f"Some figures of {where} have no interval.",
            f"They rest on fewer than {LEAST_INDEPENDENT:g} independent images. Repeat each scan at least four times.",
        )


def _on_the_comparison(results: PhantomResults) -> Iterator[Paragraph]:
    record, baseline = results.physics_record, results.physics_record.baseline
    if not record.baseline_is_fbp:
        yield Paragraph(
            f"The others are compared with {baseline.title}, which is not known to be FBP.",
            "For a saving against FBP, reconstruct the same scans by it.",
        )
    if len(baseline.doses) < 2:
        yield Paragraph(
            f"{baseline.title} was scanned at one dose.",
            "A dose is matched only between doses that were scanned. Scan at your usual dose, and at a half and a "
            "quarter of it, and reconstruct each scan in every way.",
        )

    def correlation(key: str) -> float:
        return results.estimate(key, 1, "slice_correlation", UNIFORM).value

    lowest = min(dose.fraction for dose in baseline.doses)
    for standing in standings(results):
        row = standing.row
        if row.unlike:
            yield Paragraph(
                f"{row.title} is not ranked.",
                f"It differs from {baseline.title} in {row.unlike}, which changes d′ too. Reconstruct both alike.",
            )
        elif not any(lowest <= dose.fraction <= 1 for dose in row.doses):
            yield Paragraph(
                f"{row.title} is not ranked.",
                f"None of its doses lies within those of {baseline.title}. Reconstruct each scan in both ways.",
            )
        elif (
            math.isfinite(standing.matching_dose.high) and math.isnan(standing.matching_dose.low) and row.kind != "blur"
        ):
            yield Paragraph(f"{row.title} may save more than these doses can show.", "Scan at a lower dose too.")
        ours, theirs = correlation(row.key), np.fmax(correlation(baseline.key), correlation(BLUR))
        if ours > theirs + MOST_ADDED_CORRELATION and not row.unlike:
            yield Paragraph(
                f"{row.title} smooths across slices, which flatters it.",
                f"The noise of its neighbouring slices has a correlation of {ours:.2f}, against {theirs:.2f}. Rods "
                "lose nothing by that, but a small lesion would. Measure the slice profile too.",
            )


def advice(results: PhantomResults) -> list[Paragraph]:
    return [*_on_the_comparison(results), *_on_noise(results), *_on_edges(results), *_on_intervals(results)]
