"""A picture of what was found in a phantom, for the user to check."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import patches
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ldct_bench.core.scan import Image
from ldct_bench.imaging.phantom_outline import robust_sd, soft_tissue
from ldct_bench.imaging.phantom_parts import Insert, Layout, SliceGrid, Span, UniformArea

_UNIFORM_COLOUR, _INSERT_COLOUR, _COLUMNS = "#56b4e9", "#e69f00", 3


@dataclass(frozen=True)
class LayoutPanel:
    """The mean of the slices of `span`, with the regions that lie in all of them. Anatomy has none."""

    mean_hu: Image
    span: Span
    regions: tuple[UniformArea | Insert, ...] = ()


def layout_panels(layout: Layout, mean_hu: Image, grid: SliceGrid) -> list[LayoutPanel]:
    """Return as few panels as show every region, or else one of the middle slice."""
    remaining: list[UniformArea | Insert] = [*layout.uniform, *layout.inserts]
    panels = []
    while remaining:
        last = min(grid.slices_in(region.span)[-1] for region in remaining)
        shown = tuple(region for region in remaining if last in grid.slices_in(region.span))
        numbers = range(max(grid.slices_in(region.span)[0] for region in shown), last + 1)
        panels.append(LayoutPanel(mean_hu[numbers].mean(axis=0), grid.span_of(numbers), shown))
        remaining = [region for region in remaining if region not in shown]
    middle = len(mean_hu) // 2
    return panels or [LayoutPanel(mean_hu[middle], grid.span_of(range(middle, middle + 1)))]


def _window_hu(panel: LayoutPanel, grid: SliceGrid) -> tuple[float, float]:
    """Return a window around the background, narrow enough to show the faintest insert."""
    if not panel.regions:
        return -160, 240
    values_hu = panel.mean_hu[np.any([grid.radii_mm(r) < r.diameter_mm / 2 + 12 for r in panel.regions], axis=0)]
    contrasts_hu = [abs(region.contrast_hu) for region in panel.regions if isinstance(region, Insert)]
    half_hu = max(5, 3 * robust_sd(np.diff(values_hu)), 1.5 * min(contrasts_hu, default=0))
    return float(np.median(values_hu) - half_hu), float(np.median(values_hu) + half_hu)


def draw_panel(axes: Axes, panel: LayoutPanel, grid: SliceGrid) -> None:
    """Draw a panel, with its axes in the mm of a regions file."""
    (y_mm, x_mm), half_mm, (low_hu, high_hu) = grid.centres_mm(), grid.pixel_mm / 2, _window_hu(panel, grid)
    extent = (x_mm[0] - half_mm, x_mm[-1] + half_mm, y_mm[-1, 0] + half_mm, y_mm[0, 0] - half_mm)
    axes.imshow(panel.mean_hu, cmap="gray", vmin=low_hu, vmax=high_hu, extent=extent)
    for region in panel.regions:
        radius_mm, colour = region.diameter_mm / 2, _UNIFORM_COLOUR
        if isinstance(region, Insert):
            radius_mm, colour = radius_mm + 1.5, _INSERT_COLOUR  # clear of the edge, which the user wants to see
            box = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1}
            place = (region.x_mm, region.y_mm + radius_mm + 2)
            axes.text(*place, region.name, color="white", size=6, ha="center", va="top", bbox=box, parse_math=False)
        axes.add_patch(patches.Circle((region.x_mm, region.y_mm), radius_mm, fill=False, color=colour, linewidth=1))
    if not panel.regions and (is_soft := soft_tissue(panel.mean_hu, grid)).any():
        axes.contour(x_mm, y_mm[:, 0], is_soft, [0.5], colors=_UNIFORM_COLOUR, linewidths=0.8)
    kinds = dict.fromkeys("inserts" if isinstance(region, Insert) else "uniform" for region in panel.regions)
    title = " and ".join(kinds).capitalize() or "No uniform slices, no inserts"
    where = f"{panel.span.from_mm:.1f} to {panel.span.to_mm:.1f} mm, window {low_hu:.0f} to {high_hu:.0f} HU"
    axes.set_title(f"{title}\n{where}", size=8)
    axes.set(xlabel="x (mm)", ylabel="y (mm)")
    axes.grid(False)


def layout_figure(panels: Sequence[LayoutPanel], grid: SliceGrid) -> Figure:
    columns, rows = min(_COLUMNS, len(panels)), -(-len(panels) // _COLUMNS)
    figure = Figure(figsize=(3.4 * columns, 3.6 * rows), layout="constrained")
    for number, panel in enumerate(panels, start=1):
        draw_panel(figure.add_subplot(rows, columns, number), panel, grid)
    return figure
