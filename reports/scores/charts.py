"""The report's charts."""

import math
import textwrap
from collections.abc import Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.costs import cost_means, plain_seconds
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.metrics.scores import METRICS
from ldct_bench.store.records import INPUT

from ..layout.document import Figure
from ..layout.style import WIDTH_IN, block_label, colours, markers, metric_label, protocol_label, tab_label

MOST_REGIONS = 6
MOST_OUTLIER_SLICES = 200
"""With more slices, the marks of outliers would merge."""


def panels_of(columns: int, height_in: float, rows: int = 1, share_y: bool = False) -> tuple[Drawing, list[Axes]]:
    drawing = Drawing((WIDTH_IN, height_in), layout="constrained")
    return drawing, list(drawing.subplots(rows, columns, squeeze=False, sharey=share_y).ravel())


def method_rows(titles: Sequence[str], count: int) -> tuple[Drawing, list[Axes]]:
    """Make `count` panels with a row for each method, so that no mark hides another."""
    rows = math.ceil(count / 4)
    drawing, panels = panels_of(math.ceil(count / rows), rows * (0.6 + 0.15 * len(titles)), rows, share_y=True)
    for spare in panels[count:]:
        spare.remove()
    panels[0].set_yticks(
        range(len(titles)),
        [textwrap.shorten(title, 44, placeholder="…") if " " in title else title[:44] for title in titles],
    )
    panels[0].set_ylim(len(titles) - 0.4, -0.6)
    for axes in panels[:count]:
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return drawing, panels[:count]


def dots(axes: Axes, estimates: Sequence[Estimate], row_colours: Sequence[str]) -> None:
    """Draw a dot in each of `method_rows`, with its interval as a line."""
    value, low, high = np.reshape(estimates, (-1, 3)).T
    axes.hlines(range(len(value)), low, high, colors=row_colours, linewidth=1.1)
    axes.scatter(value, range(len(value)), s=20, c=row_colours, zorder=3, linewidths=0)
    axes.margins(x=0.1)


def method_legend(drawing: Drawing, summary: Summary, keys: Sequence[str]) -> None:
    colour, marker = colours(summary), markers(summary)
    legend_below(drawing, [(summary.methods[key].card.title, colour[key], marker[key]) for key in keys])


def legend_below(drawing: Drawing, lines: Sequence[tuple[str, str, str]]) -> None:
    """Add a legend, from each line's title, colour and marker."""
    handles = [Line2D([], [], color=colour, marker=marker) for _, colour, marker in lines]
    titles = [title for title, *_ in lines]
    columns = int(np.clip(115 // (8 + max(map(len, titles))), 1, 6))  # as many as fit the page's width
    drawing.legend(handles, titles, loc="outside lower center", ncols=columns)


def log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def boxplots(summary: Summary, block: Block, name: str) -> Figure:
    keys = list(summary.methods)
    drawing, panels = method_rows([summary.methods[key].card.title for key in keys], len(block.metrics))
    for axes, (metric, card) in zip(panels, block.metrics.items(), strict=True):
        values = [block.shared[metric][key].dropna().to_numpy() for key in keys]
        thin = {"linewidth": 0.6}
        boxes = axes.boxplot(
            values,
            positions=range(len(keys)),
            orientation="horizontal",
            widths=0.68,
            patch_artist=True,
            manage_ticks=False,
            boxprops=thin,
            whiskerprops=thin,
            capprops=thin,
            medianprops={"color": "white", "linewidth": 1.0},
            flierprops={"markersize": 1.5, "markeredgewidth": 0.4},
            showfliers=block.slices <= MOST_OUTLIER_SLICES,
            whis=1.5 if block.slices <= MOST_OUTLIER_SLICES else (0, 100),
        )
        for box, colour in zip(boxes["boxes"], colours(summary).values(), strict=True):
            box.set_facecolor(colour)
        axes.set_title(card.label)
        axes.grid(axis="y", visible=False)
    reach = "1.5 interquartile ranges" if block.slices <= MOST_OUTLIER_SLICES else "the least and the most"
    caption = (
        f"Scores of {counted(block.slices, 'test slice')}, {block_label(block)}. Boxes show the median and "
        f"quartiles, and whiskers reach {reach}."
    )
    return Figure(name, caption, drawing, tab=tab_label(summary, block), dose=dose_label(block.dose))


def dose_curves(summary: Summary, blocks: Sequence[Block], name: str) -> Figure:
    shown = {name: card for name, card in blocks[0].metrics.items() if name == "ssim" or name not in METRICS}
    rows = math.ceil((2 + len(shown)) / 3)
    drawing, panels = panels_of(3, 0.7 + 2.2 * rows, rows)
    while len(panels) > 2 + len(shown):
        panels.pop().remove()
    percent, means = [100 * (block.dose or np.nan) for block in blocks], [block.means() for block in blocks]
    for key, colour in colours(summary).items():
        psnr, *others = ([mean[metric][key] for mean in means] for metric in ("psnr", *shown))
        gain = [mean["psnr"][key] - mean["psnr"].get(INPUT, np.nan) for mean in means]
        for axes, values in zip(panels, (psnr, gain, *others), strict=True):
            axes.plot(percent, values, color=colour, marker=markers(summary)[key])
    titles = (metric_label("psnr"), "PSNR over the input (dB) ↑", *(card.label for card in shown.values()))
    for axes, title in zip(panels, titles, strict=True):
        log_x(axes)
        axes.set(title=title, xlabel="Dose (%)", xticks=percent)
    method_legend(drawing, summary, list(summary.methods))
    caption = f"Mean score against dose, {protocol_label(blocks[0].protocol)}. Means are over subjects."
    return Figure(name, caption, drawing, tab=blocks[0].protocol)


def region_means(summary: Summary, blocks: Sequence[Block]) -> Figure:
    """Draw each region's mean scores as dots, since bars from zero would all look alike."""
    shown, keys = blocks[:MOST_REGIONS], list(summary.methods)
    drawing, panels = method_rows([summary.methods[key].card.title for key in keys], 2 * len(shown))
    for axes, (block, metric) in zip(panels, product(shown, ("psnr", "ssim")), strict=True):
        dots(axes, [Estimate(value) for value in block.means()[metric][keys]], list(colours(summary).values()))
        axes.set_title(f"{block.region[:24]}\n{metric_label(metric)}")
    limit_note = f" The first {len(shown)} of {len(blocks)} regions." if len(blocks) > len(shown) else ""
    return Figure(
        "regions", f"Mean score per region, {block_label(shown[0])}. Means are over subjects.{limit_note}", drawing
    )


def validation_curves(summary: Summary) -> Figure | None:
    trained = {key: method.jobs for key, method in summary.methods.items() if method.jobs[0].curve}
    if not trained:
        return None
    drawing, panels = panels_of(3, 2.7)
    for axes, metric in zip(panels, ("psnr", "ssim", "nrmse"), strict=True):
        for key, jobs in trained.items():
            for job in jobs:
                steps, values = ([row.get(column, np.nan) for row in job.curve] for column in ("step", metric))
                axes.plot(steps, values, color=colours(summary)[key], marker=markers(summary)[key], markersize=3)
        axes.set(title=metric_label(metric), xlabel="Step", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    method_legend(drawing, summary, list(trained))
    protocols = dict.fromkeys(entry.protocol for entry in summary.results.data.index.entries)
    caption = (
        f"Scores during training, on central crops of validation slices at all doses, "
        f"{'; '.join(map(protocol_label, protocols))}. "
        f"One line per seed and fold. No test slice is used."
    )
    return Figure("validation", caption, drawing)


def quality_against_cost(summary: Summary, block: Block) -> Figure | None:
    costs, psnr = cost_means(summary), block.means()["psnr"]
    keys = [key for key, method in summary.methods.items() if not method.card.control] or list(summary.methods)
    if (seconds := plain_seconds(summary)) is not None:
        costs["seconds_per_slice"] = seconds
    columns = {"seconds_per_slice": "Seconds per slice", "gmacs": "GMAC per slice", "parameters": "Parameters"}
    columns = {column: title for column, title in columns.items() if (costs[column][keys] > 0).any()}
    if not columns:
        return None
    drawing, panels = panels_of(len(columns), 2.6, share_y=True)
    for axes, (column, title) in zip(panels, columns.items(), strict=True):
        for key in (key for key in keys if costs[column][key] > 0):
            axes.plot(
                costs[column][key], psnr[key], color=colours(summary)[key], marker=markers(summary)[key], markersize=6
            )
        log_x(axes)
        low, high = np.log10(axes.get_xlim())
        axes.set(xlabel=title, xlim=(10 ** np.floor(low), 10 ** np.ceil(high)))
    panels[0].set_ylabel(metric_label("psnr"))
    method_legend(drawing, summary, keys)
    caption = f"The subjects' mean PSNR at {dose_label(block.dose)} against cost, {protocol_label(block.protocol)}."
    if seconds is not None:
        caption += " Times are without ldct-bench's fast paths, which help some networks more than others."
    return Figure("quality-cost", caption, drawing)
