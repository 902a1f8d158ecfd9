"""The report's charts."""

from collections.abc import Sequence

import numpy as np
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from ldct_bench.core.names import counted
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.summary import Block, Summary
from ldct_bench.metrics.scores import METRICS
from ldct_bench.store.records import INPUT

from .document import Figure
from .style import WIDTH_IN, block_label, colours, markers, metric_label, protocol_label, tab_label
from .tables import cost_means

MOST_REGIONS = 6


def panels_of(columns: int, height_in: float, rows: int = 1, share_y: bool = False) -> tuple[Drawing, list[Axes]]:
    drawing = Drawing((WIDTH_IN, height_in))
    return drawing, list(drawing.subplots(rows, columns, squeeze=False, sharey=share_y).ravel())


def method_legend(drawing: Drawing, summary: Summary, keys: Sequence[str]) -> None:
    colour, marker = colours(summary), markers(summary)
    handles = [Line2D([], [], color=colour[key], marker=marker[key]) for key in keys]
    titles = [summary.methods[key].card.title for key in keys]
    columns = int(np.clip(115 // (8 + max(map(len, titles))), 1, 6))  # as many as fit the page's width
    drawing.legend(handles, titles, loc="outside lower center", ncols=columns)


def log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def boxplots(summary: Summary, block: Block, name: str) -> Figure:
    keys, scores = list(summary.methods), block.per_slice.reset_index()
    drawing, panels = panels_of(4, 1.0 + 0.3 * len(keys), rows=2, share_y=True)
    panels.pop().remove()
    for axes, metric in zip(panels, METRICS, strict=True):
        values = [scores.loc[scores["key"] == key, metric].dropna().to_numpy() for key in keys]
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
        )
        for box, colour in zip(boxes["boxes"], colours(summary).values(), strict=True):
            box.set_facecolor(colour)
        axes.set_title(metric_label(metric))
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.grid(axis="y", visible=False)
    panels[0].set_yticks(range(len(keys)), [summary.methods[key].card.title for key in keys])
    panels[0].set_ylim(len(keys) - 0.4, -0.6)
    caption = (
        f"Scores of {counted(block.slices, 'test slice')}, {block_label(block)}. Boxes show the median and "
        f"quartiles, and whiskers reach 1.5 interquartile ranges."
    )
    return Figure(name, caption, drawing, tab=tab_label(summary, block))


def dose_curves(summary: Summary, blocks: Sequence[Block], name: str) -> Figure:
    drawing, panels = panels_of(3, 2.9)
    percent, means = [100 * (block.dose or np.nan) for block in blocks], [block.means() for block in blocks]
    for key, colour in colours(summary).items():
        psnr, ssim = ([mean[metric][key] for mean in means] for metric in ("psnr", "ssim"))
        gain = [mean["psnr"][key] - mean["psnr"].get(INPUT, np.nan) for mean in means]
        for axes, values in zip(panels, (psnr, gain, ssim), strict=True):
            axes.plot(percent, values, color=colour, marker=markers(summary)[key])
    for axes, title in zip(
        panels, (metric_label("psnr"), "PSNR over the input (dB) ↑", metric_label("ssim")), strict=True
    ):
        log_x(axes)
        axes.set(title=title, xlabel="Dose (%)", xticks=percent)
    method_legend(drawing, summary, list(summary.methods))
    caption = f"Mean score against dose, {protocol_label(blocks[0].protocol)}."
    return Figure(name, caption, drawing, tab=blocks[0].protocol)


def region_bars(summary: Summary, blocks: Sequence[Block]) -> Figure:
    shown, keys = blocks[:MOST_REGIONS], list(summary.methods)
    drawing, panels = panels_of(2, 2.8)
    for axes, metric in zip(panels, ("psnr", "ssim"), strict=True):
        bars = {
            "place": [place for place in range(len(shown)) for _ in keys],
            "key": keys * len(shown),
            "mean": [value for block in shown for value in block.means()[metric][keys]],
        }
        seaborn.barplot(
            bars,
            x="place",
            y="mean",
            hue="key",
            palette=colours(summary),
            saturation=1,
            linewidth=0.3,
            legend=False,
            ax=axes,
        )
        axes.set(title=metric_label(metric), xlabel="", ylabel="")
        axes.set_xticks(range(len(shown)), [block.region for block in shown])
    method_legend(drawing, summary, keys)
    some = f" The first {len(shown)} of {len(blocks)} regions." if len(blocks) > len(shown) else ""
    return Figure("regions", f"Mean score per region, {block_label(shown[0])}.{some}", drawing)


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
    caption = f"Mean PSNR at {dose_label(block.dose)} against cost, {protocol_label(block.protocol)}."
    return Figure("quality-cost", caption, drawing)
