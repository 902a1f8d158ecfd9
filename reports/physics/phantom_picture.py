"""A picture of what was found in a phantom, for the user to check."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import patches, patheffects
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
    remaining, panels = layout.regions, []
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
    inserts = [region for region in panel.regions if isinstance(region, Insert)]
    for region in panel.regions:
        # An insert's ring stands clear of its edge, which the user wants to see.
        colour, gap_mm = (_INSERT_COLOUR, 1.5) if region in inserts else (_UNIFORM_COLOUR, 0)
        centre_mm, radius_mm = (region.x_mm, region.y_mm), region.diameter_mm / 2 + gap_mm
        axes.add_patch(patches.Circle(centre_mm, radius_mm, fill=False, color=colour, linewidth=0.9))
    for number, insert in enumerate(inserts, start=1):
        angle = np.arctan2(y_mm.mean() - insert.y_mm, x_mm.mean() - insert.x_mm)  # towards the middle, which is free
        place_mm = (insert.x_mm, insert.y_mm) + (insert.diameter_mm / 2 + 7) * np.array([np.cos(angle), np.sin(angle)])
        label = axes.text(place_mm[0], place_mm[1], str(number), color="white", size=6.5, ha="center", va="center")
        label.set_path_effects([patheffects.withStroke(linewidth=1.5, foreground="black")])
    names = [f"{number}: {insert.name}" for number, insert in enumerate(inserts, start=1)]
    key = "\n".join("     ".join(names[start : start + 3]) for start in range(0, len(names), 3))
    axes.annotate(
        key, (0.5, 0), (0, -3), axes.xaxis.label, "offset points", size=6, ha="center", va="top", parse_math=False
    )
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
    figure = Figure(figsize=(3.4 * columns, 4.2 * rows), layout="constrained")
    for number, panel in enumerate(panels, start=1):
        draw_panel(figure.add_subplot(rows, columns, number), panel, grid)
    return figure
