"""The ranking as a chart: each method's paired gain over the input."""

import io
import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.limits import limits
from ldct_bench.evaluation.lookup import DatasetBlock
from ldct_bench.evaluation.scorecard import gains_over_input
from ldct_bench.evaluation.summary import Block, Method, Summary
from ldct_bench.metrics.paired import LEAST_SUBJECTS
from ldct_bench.store.records import INPUT

from ..layout.style import WIDTH_IN, colours, drawing, scoring_label, shortened
from .charts import dots

SCREEN_DPI = 130
_ROW_IN, _PANEL_FRAME_IN, _CAPTION_LINE_IN = 0.19, 0.85, 0.12
_CAPTION_LETTERS = 130


class _NotebookDrawing(Drawing):
    """A figure that a notebook shows although pyplot has never been used there."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


def _row_label(method: Method) -> str:
    return shortened(method.card.title) + (" (compact)" if method.card.size == "compact" else "")


def draw_gains(axes: Axes, summary: Summary, block: Block, metric: str) -> None:
    """Draw a row per method, from the best: a tick for each subject's gain, and a dot with the mean's interval."""
    gains, card, scores = gains_over_input(block, metric), block.metrics[metric], block.by_subject[metric]
    colour = colours(summary)
    for row, key in enumerate(gains):
        subject_gains = scores[key] - scores[INPUT]
        axes.plot(subject_gains, np.full(len(scores), row), "|", color=colour[key], alpha=0.45, markersize=6, mew=0.6)
    dots(axes, list(gains.values()), [colour[key] for key in gains])
    axes.axvline(0, color="0.15", linewidth=0.7)
    axes.set_yticks(range(len(gains)), [_row_label(summary.methods[key]) for key in gains])
    axes.set_ylim(max(1, len(gains)) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", visible=False)
    unit, direction = f" ({card.unit})" if card.unit else "", "higher" if card.higher_is_better else "lower"
    axes.set_xlabel(f"{card.title} minus the input's{unit}; {direction} is better")
    if not gains:
        axes.text(0.5, 0.5, f"No method has a {card.title} to compare", ha="center", transform=axes.transAxes)


def _title(scores: DatasetBlock, metric: str, *, with_dataset: bool) -> str:
    block = scores.block
    dataset, part = f"{shortened(scores.dataset)}\n" * with_dataset, f", {block.part} scans" * bool(block.part)
    return f"{dataset}{dose_label(block.dose)}{part}, {counted(len(block.by_subject[metric]), 'subject')}"


def _caption(panels: Sequence[DatasetBlock], metric: str) -> str:
    has_interval = {
        math.isfinite(gain.low) for scores in panels for gain in gains_over_input(scores.block, metric).values()
    }
    sentences = ["A tick is one test subject, and a dot the mean over subjects."]
    if True in has_interval:
        sentences.append("A line is the mean's 95% interval, uncorrected.")
        if any(len(scores.block.by_subject[metric]) < LEAST_SUBJECTS for scores in panels):
            sentences.append(f"Under {LEAST_SUBJECTS} subjects it is over slices, and speaks of those subjects alone.")
    if False in has_interval:
        sentences.append("A dot without a line has too few slices for an interval, and supports no claim.")
    protocols = dict.fromkeys(scoring_label(scores.block) for scores in panels)
    run_limits = limits({scores.dataset: scores.summary for scores in panels})
    return " ".join([*sentences, f"Scored under the {'; '.join(protocols)}.", *(limit.full for limit in run_limits)])


def gain_chart(panels: Sequence[DatasetBlock], metric: str) -> Drawing:
    """Draw a panel for each block, two abreast, above a caption that says what limits them."""
    columns = min(2, len(panels))
    rows, methods = math.ceil(len(panels) / columns), max(len(scores.summary.methods) for scores in panels)
    caption = textwrap.wrap(_caption(panels, metric), _CAPTION_LETTERS)
    height_in = rows * (_PANEL_FRAME_IN + _ROW_IN * (methods - 1)) + _CAPTION_LINE_IN * len(caption)
    with drawing():
        chart = _NotebookDrawing((WIDTH_IN, height_in), dpi=SCREEN_DPI, layout=ConstrainedLayoutEngine(hspace=0.06))
        for place, scores in enumerate(panels, start=1):
            axes = chart.add_subplot(rows, columns, place)
            draw_gains(axes, scores.summary, scores.block, metric)
            axes.set_title(_title(scores, metric, with_dataset=scores.summary.results.data.is_evaluation))
        chart.supxlabel("\n".join(caption), x=0.01, ha="left", fontsize=6.5)
        chart.draw_without_rendering()  # ticks are made as it is drawn, and take the style that is then in force
    return chart
