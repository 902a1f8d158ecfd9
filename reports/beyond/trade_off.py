"""The chart of each method's gain against the lesion contrast that it keeps."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import Bbox

from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.measures import MEASURES, WEAKENED
from ldct_bench.evaluation.scorecard import Row, Scorecard, scorecard_of
from ldct_bench.evaluation.slice_measures import LESION
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.records import INPUT

from ..layout.document import Figure, Item, Text, file_name, is_leading_dose, number, tabs
from ..layout.style import WIDTH_IN, colours, markers, scoring_label, shortened

MOST_NAMED = 16
"""With more methods, a point is labelled by its rank alone."""
LEAST_ALONE = 5
"""So many methods are drawn without the controls, whose low gains would squeeze them into a corner."""
_LETTER_PT, _LINE_PT, _MARKER_PT, _NEAR_PT = 4.3, 8.5, 6.0, 6.0
_Point = tuple[float, float]


def _candidates(width_pt: float) -> Iterator[tuple[float, float, float]]:
    """Yield offsets of a label's centre from its point, with their distance from it, from the nearest."""
    for distance in (_NEAR_PT, 14, 24, 36, 50):
        for degrees in (0, 180, 90, 270, 45, 135, 315, 225):
            across, up = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            yield distance * across + round(across) * width_pt / 2, distance * up + round(up) * _LINE_PT / 2, distance


def _label_points(
    axes: Axes, labels: Sequence[str], points: Sequence[_Point], spans: Sequence[Sequence[_Point]]
) -> None:
    """Write each label at the nearest place that is free, with a thin line to its point if that is far.

    `spans` are the ends of the intervals. To cross one is better than to go far, or to cover a point or a label.
    """

    def box(x: float, y: float, width: float, height: float) -> Bbox:
        return Bbox.from_bounds(x - width / 2, y - height / 2, width, height)

    to_pt = 72 / axes.figure.dpi
    centres, frame = axes.transData.transform(points) * to_pt, Bbox(axes.bbox.get_points() * to_pt)
    taken = [box(x, y, _MARKER_PT, _MARKER_PT) for x, y in centres]
    lines = [Bbox(axes.transData.transform(span) * to_pt) for span in spans]
    for label, point, (x, y) in zip(labels, points, centres, strict=True):
        width_pt, choices = _LETTER_PT * len(label) + 2, []
        for across, up, distance in _candidates(width_pt):
            room = box(x + across, y + up, width_pt, _LINE_PT)
            is_inside = frame.contains(room.x0, room.y0) and frame.contains(room.x1, room.y1)
            cost_pt = distance + 12 * sum(map(room.overlaps, lines)) + 100 * sum(map(room.overlaps, taken))
            choices.append((cost_pt + 1000 * (not is_inside), across, up, distance, room))
            if choices[-1][0] == distance:  # it is free, and all further places are as far or further
                break
        _, across, up, distance, room = min(choices, key=lambda choice: choice[0])
        taken.append(room)
        line = {"arrowstyle": "-", "color": "0.6", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
        axes.annotate(
            label,
            point,
            (across, up),
            textcoords="offset points",
            ha="center",
            va="center",
            arrowprops=line if distance > _NEAR_PT else None,
        )


def _chart(card: Scorecard, rows: Sequence[Row]) -> Drawing:
    drawing = Drawing((WIDTH_IN, 3.3))
    axes, summary = drawing.add_axes((0.075, 0.13, 0.915, 0.85)), card.summary
    points, colour, marker = [(row.kept, row.gain_db.value) for row in rows], colours(summary), markers(summary)
    spans = []
    for row, (kept, gain_db) in zip(rows, points, strict=True):
        key, span = row.method.key, row.readings[LESION].estimate
        if math.isfinite(span.low):
            spans.append([(span.low, gain_db), (span.high, gain_db)])
            axes.plot([span.low, span.high], [gain_db] * 2, color=colour[key], linewidth=0.7, alpha=0.35)
        axes.plot(kept, gain_db, color=colour[key], marker=marker[key], markersize=5.5, zorder=3)
    axes.axvline(WEAKENED, color="0.45", linewidth=0.7, linestyle="--")
    axes.margins(0.1, 0.12)
    axes.set(xlim=(min(axes.get_xlim()[0], WEAKENED - 0.05), axes.get_xlim()[1]), ylim=axes.get_ylim())
    axes.annotate(
        f"← under {WEAKENED:.0%}",
        (WEAKENED, 0),
        (-4, 4),
        axes.get_xaxis_transform(),
        "offset points",
        ha="right",
        color="0.4",
    )
    axes.set(xlabel="Lesion contrast kept →", ylabel="Gain over the input (dB) →")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    is_named = len(rows) <= MOST_NAMED
    _label_points(
        axes, [shortened(row.method.card.title) if is_named else str(row.rank) for row in rows], points, spans
    )
    return drawing


def _finding(card: Scorecard, rows: Sequence[Row]) -> str:
    """Say what the best of these methods keeps, and what a gentler one gives up for keeping more."""
    best, gentlest = next(row for row in rows if row.method.key != INPUT), card.gentlest
    sentence = f"At {card.where}, {best.method.card.title} gains most and keeps {best.kept:z.0%} of a lesion's contrast"
    if gentlest and best.kept < min(gentlest.kept, WEAKENED):
        less_db = best.psnr_db - gentlest.psnr_db
        return f"{sentence}; {gentlest.method.card.title} keeps {gentlest.kept:z.0%}, for {less_db:.2f} dB less."
    return f"{sentence}."


def trade_off_items(summary: Summary) -> list[Item]:
    """Give a finding and a chart for each dose and body part at which a method has both values."""
    findings, figures = list[Item](), []
    for block in summary.dose_blocks:
        card = scorecard_of(summary, block)
        rows = [row for row in card.rows if np.isfinite([row.kept, row.gain_db.value]).all()]
        if all(row.method.key == INPUT for row in rows):
            continue
        caption = (
            f"Gain against lesion contrast kept, at {card.where}. Up and to the right is better. Gain is PSNR minus "
            f"the input's, under the {scoring_label(block)}. Lines: {card.measures.interval_note(LESION)}. "
            f"{MEASURES[LESION].meaning}"
        )
        if absent := [row.method.card.title for row in card.rows if row not in rows]:
            caption += f" Not measured: {', '.join(absent)}."
        text = "Of the methods measured." * bool(absent)
        findings.append(Text(text, _finding(card, rows), is_finding=True).of_block(summary, block))
        if sum(not row.method.card.control for row in rows) >= LEAST_ALONE:
            controls = (
                f"{row.method.card.title} keeps {row.kept:z.0%} at {number(row.gain_db.value, '+.2f').text} dB"
                for row in rows
                if row.method.card.control
            )
            caption += f" The controls are not drawn: {'; '.join(controls)}."
            rows = [row for row in rows if not row.method.card.control]
        caption += " Numbers are ranks in the scorecard." * (len(rows) > MOST_NAMED)
        figures.append(
            Figure(
                file_name("gain-lesions", block),
                caption,
                _chart(card, rows),
                tab=f"{block.part} scans" * bool(block.part),
                dose=dose_label(block.dose),
                printed=is_leading_dose(summary, block),
            )
        )
    return [*findings, *tabs(figures)]
