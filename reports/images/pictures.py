"""The report's images, drawn from the arrays that were scored."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from ldct_bench.core.scan import Image
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Summary
from ldct_bench.imaging.body import body_box
from ldct_bench.metrics.scores import METRICS
from ldct_bench.store.folder import read_array
from ldct_bench.store.records import INPUT

from ..layout.document import Figure
from ..layout.style import WIDTH_IN, panel_letter
from ..prose.provenance import is_averaged_over_folds
from .cases import Case

DIFFERENCE_HU = (-70.0, 70.0)
MOST_ZOOMS = 3
MOST_SIDE_PX = 1024
BOX_COLOURS = ("#E69F00", "#56B4E9", "#F0E442")
_TITLE_IN = 0.14


def window_label(window_hu: tuple[float, float]) -> str:
    return "[{:g}, {:g}] HU".format(*window_hu).replace("-", "−")


def in_greys(hu: Image, window_hu: tuple[float, float]) -> NDArray[np.uint8]:
    """Round HU to the window's 256 greys, so that a PDF holds each pixel once and unresampled."""
    return np.asarray(np.clip((hu - window_hu[0]) / (window_hu[1] - window_hu[0]) * 255, 0, 255).round(), np.uint8)


def mosaic(
    images: Sequence[tuple[str, Image] | None], window_hu: tuple[float, float], columns: int, lines: int
) -> tuple[Drawing, list[Axes]]:
    """Draw titled panels, with room for `lines` of text under each. None leaves a panel empty."""
    shapes = [image[1].shape for image in images if image]
    side_in = WIDTH_IN / max(columns, 3)
    image_in = 0.98 * side_in * min(1.3, max(rows / across for rows, across in shapes))
    row_in, rows = image_in + _TITLE_IN + 0.105 * lines + 0.04, math.ceil(len(images) / columns)
    drawing, panels = Drawing((side_in * columns, rows * row_in)), list[Axes]()
    for place, image in enumerate(images):
        if image:
            row, column = divmod(place, columns)
            bottom = 1 - (row * row_in + _TITLE_IN + image_in) / (rows * row_in)
            axes = drawing.add_axes(((column + 0.01) / columns, bottom, 0.98 / columns, image_in / (rows * row_in)))
            grey = in_greys(image[1], window_hu)
            interpolation = "none" if max(grey.shape) <= MOST_SIDE_PX else "auto"
            axes.imshow(grey, cmap="gray", vmin=0, vmax=255, interpolation=interpolation)
            title = f"{panel_letter(len(panels))} {image[0]}"
            # Without `y`, matplotlib would make and measure the hidden ticks, to place the title above them.
            axes.set_title(title, fontsize=min(6.5, 120 * side_in / len(title)), pad=2, y=1)
            axes.set_axis_off()
            panels.append(axes)
    return drawing, panels


def even_columns(panels: int, most: int) -> int:
    return math.ceil(panels / math.ceil(panels / most))


def _write_under(axes: Axes, text: str, **font: Any) -> None:
    axes.annotate(text, (0.5, 0), (0, -2), "axes fraction", "offset points", ha="center", va="top", **font)


def _scores_under(
    summary: Summary, axes: Axes, case: Case, key: str, region: str, lines: Sequence[Sequence[str]]
) -> None:
    def shown(metric: str) -> str:
        value, card = case.scores.get((key, region, metric), math.nan), summary.primary_block.metrics[metric]
        return f"{card.title} {value:.{min(3, card.decimals)}f}" if math.isfinite(value) else f"{card.title} n/a"

    text = "\n".join("  ".join(map(shown, line)) for line in lines)
    _write_under(axes, text, fontsize=6 if region == "whole" else 5)


def titled(summary: Summary, images: Mapping[str, Image]) -> list[tuple[str, Image]]:
    cards = {key: summary.methods[key].card for key in images}
    return [(cards[key].title + ("*" if cards[key].size == "compact" else ""), hu) for key, hu in images.items()]


def footnote(summary: Summary) -> str:
    seeds = any(method.seeds > 1 for method in summary.methods.values())
    folds = any(map(is_averaged_over_folds, summary.methods.values()))
    return (
        (" Lowest seed." if seeds else "")
        + (" First fold that tests it." if folds else "")
        + (" * compact." if summary.has_compact else "")
    )


def side_by_side(summary: Summary, case: Case, name: str) -> Figure:
    images = [("Reference", case.reference), *titled(summary, case.outputs)]
    added = [metric for metric in summary.primary_block.metrics if metric not in METRICS]
    lines = [["psnr", "ssim"], ["gmsd", "fsim"], ["vif", "vifs"], *(added[n : n + 2] for n in range(0, len(added), 2))]
    cropped = [(title, hu[case.crop]) for title, hu in images]
    drawing, panels = mosaic(cropped, case.window_hu, even_columns(len(images), 5), len(lines))
    boxes = list(zip(case.regions, BOX_COLOURS, strict=False))
    for axes in panels:
        for region, colour in boxes:
            corner = (region.column - case.crop[1].start - 0.5, region.row - case.crop[0].start - 0.5)
            axes.add_patch(Rectangle(corner, region.width, region.height, fill=False, edgecolor=colour, linewidth=0.5))
    for count, (region, colour) in enumerate(boxes):
        place = (0.02, 0.98 - 0.09 * count)
        panels[0].annotate(
            region.name[:30], place, xycoords="axes fraction", color=colour, fontsize=5.5, va="top"
        ).set_bbox({"fc": "black", "ec": "none", "pad": 0.5})
    for axes, key in zip(panels[1:], case.outputs, strict=True):
        _scores_under(summary, axes, case, key, "whole", lines)
    caption = f"{case.caption} Cropped to the body. Window {window_label(case.window_hu)}.{footnote(summary)}"
    return Figure(name, caption, drawing, has_images=True, tab=case.title, dose=dose_label(case.entry.dose))


def zooms(summary: Summary, case: Case, name: str) -> Figure:
    regions, whole = (case.regions[:MOST_ZOOMS], [("Reference", case.reference), *titled(summary, case.outputs)])
    columns = even_columns(len(whole), 7)
    images: list[tuple[str, Image] | None] = []
    for region in regions:
        images += [(title, hu[region.box]) for title, hu in whole] + [None] * (-len(whole) % columns)
    drawing, panels = mosaic(images, case.window_hu, columns, lines=1)
    for count, (region, colour) in enumerate(zip(regions, BOX_COLOURS, strict=False)):
        first, *others = panels[count * len(whole) : (count + 1) * len(whole)]
        _write_under(first, region.name[:24], fontsize=6, weight="bold")
        for axes in (first, *others):
            axes.add_patch(
                Rectangle((0, 0), 1, 1, transform=axes.transAxes, fill=False, edgecolor=colour, clip_on=False)
            )
        for axes, key in zip(others, case.outputs, strict=True):
            _scores_under(summary, axes, case, key, region.name, (("psnr", "ssim"),))
    caption = "The boxed regions enlarged, with their own scores. "
    caption += f"{case.caption} Window {window_label(case.window_hu)}.{footnote(summary)}"
    return Figure(name, caption, drawing, has_images=True, tab=case.title, dose=dose_label(case.entry.dose))


def differences(summary: Summary, case: Case, name: str) -> Figure:
    images = titled(summary, {key: (hu - case.reference)[case.crop] for key, hu in case.outputs.items()})
    drawing, _ = mosaic(images, DIFFERENCE_HU, even_columns(len(images), 5), lines=0)
    caption = (
        f"Output minus reference, in the window {window_label(DIFFERENCE_HU)}. Anatomy that shows here was "
        f"changed. {case.caption}{footnote(summary)}"
    )
    return Figure(name, caption, drawing, has_images=True, tab=case.title, dose=dose_label(case.entry.dose))


def outputs(
    summary: Summary,
    input_hu: Image,
    images: Mapping[str, Image],
    window_hu: tuple[float, float],
    name: str,
    where: str,
    what: str = "Outputs",
) -> Figure:
    """Draw each method's image of a slice that has no reference, cropped to the body."""
    crop = body_box(input_hu)
    cropped = {key: hu[crop] for key, hu in images.items()}
    drawing, _ = mosaic(titled(summary, cropped), window_hu, even_columns(len(images), 4), lines=0)
    caption = f"{what} for {where} Window {window_label(window_hu)}.{footnote(summary)}"
    return Figure(name, caption, drawing, has_images=True)


def removed(summary: Summary, input_hu: Image, images: Mapping[str, Image], name: str, where: str) -> list[Figure]:
    """Draw what each method but the input has removed from a slice, if there is any such method."""
    taken = {key: input_hu - hu for key, hu in images.items() if key != INPUT}
    return [outputs(summary, input_hu, taken, DIFFERENCE_HU, name, where, "Input minus output")] if taken else []


def applied(summary: Summary, window_hu: tuple[float, float]) -> list[Figure]:
    """Draw the middle slice of the first scan with no reference: each method's output, and what it removed."""
    results = summary.results
    folder, scans = results.folder, results.applied.scans
    parts = [number for number, scan in enumerate(scans) if scan.name == scans[0].name]
    number = parts[len(parts) // 2]
    inputs = read_array(folder.applied_input(number))
    middle = len(inputs) // 2
    jobs = {key: summary.first_job(key) for key in summary.methods}
    images = {
        key: read_array(folder.job(job).applied(number))[middle]
        for key, job in jobs.items()
        if job.applied == results.applied.fingerprint
    }
    where = f"{scans[number].name}, slice {scans[number].first_slice + middle}: the middle of the first scan."
    shown = [outputs(summary, inputs[middle], images, window_hu, "applied", where)] if images else []
    return [*shown, *removed(summary, inputs[middle], images, "removed", where)]
