"""The manuscript's figure: lettered panels cropped to the body, with insets, differences, scores and a profile."""

import math
import textwrap
from collections.abc import Sequence
from itertools import cycle, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Drawing
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from scipy import ndimage

from ldct_bench.core.errors import UsageError
from ldct_bench.core.scan import Image
from ldct_bench.data.index import dose_label
from ldct_bench.evaluation.manuscript import FigurePlan, Manuscript

from ..images.pictures import BOX_COLOURS, DIFFERENCE_HU, even_columns, in_greys, window_label
from ..layout.document import Cell, Table, number
from ..layout.style import panel_letter, protocol_label
from . import limits
from .kinds import Score
from .panels import Group, Panel, group_of
from .quantity import Column

WIDTH_IN, LIKED_HEIGHT_IN, MOST_HEIGHT_IN = 7.0, 4.8, 7.8
LINE_IN, GAP_IN, PROFILE_IN, LETTER_IN = 0.14, 0.04, 1.9, 0.062
MOST_COLUMNS, MOST_SCORES = 7, 3
_LINE_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255")
_PROFILE_COLOUR = "#00E5A0"


def _lines(parts: Sequence[str], width_in: float) -> list[str]:
    """Join the parts with commas, as many on each line as fit."""
    lines: list[str] = []
    for part in parts:
        if lines and LETTER_IN * (len(lines[-1]) + 2 + len(part)) <= width_in:
            lines[-1] += f", {part}"
        else:
            lines.append(part)
    return lines


def _title(letter: int, panel: Panel, width_in: float) -> list[str]:
    return textwrap.wrap(f"{panel_letter(letter)} {panel.title}", int(width_in / LETTER_IN))


def _profile_hu(hu: Image, line: tuple[int, int, int, int]) -> Image:
    """Sample HU along a line, bilinearly, at steps of a pixel or just under."""
    points = np.linspace(line[:2], line[2:], 1 + math.ceil(math.dist(line[:2], line[2:])))
    return np.asarray(ndimage.map_coordinates(hu.astype(np.float64), points.T, order=1))


class PaperFigure:
    """The figure and its caption. Sizes are in inches from the top left, so that type keeps its size in print."""

    def __init__(self, manuscript: Manuscript, table_columns: Sequence[Column], plan: FigurePlan) -> None:
        self._manuscript, self._plan = manuscript, plan
        scores = [
            column
            for column in table_columns
            if isinstance(column.quantity, Score) and column.place.block in manuscript.selections[0].blocks
        ]
        names = list(dict.fromkeys(column.quantity.name for column in scores))[:MOST_SCORES]
        self._scores = [column for column in scores if column.quantity.name in names]
        self._groups = [group_of(manuscript, self._scores, shown) for shown in plan.slices]
        self.profiles = [group for group in self._groups if group.shown.profile]
        count = len(self._groups[0].panels)
        options = (
            [plan.columns]
            if plan.columns
            else sorted({even_columns(count, most) for most in range(3, MOST_COLUMNS + 1)})
        )
        columns = next(
            (option for option in options if self._height_in(option) <= LIKED_HEIGHT_IN),
            min(options, key=self._height_in),
        )
        if (height_in := self._height_in(columns)) > MOST_HEIGHT_IN:
            raise UsageError(
                f"the figure would be {25.4 * height_in:.0f} mm high, and a page takes "
                f"{25.4 * MOST_HEIGHT_IN:.0f}: choose "
                "fewer methods, slices or metrics, more --columns, no --differences, or --no-figure"
            )
        self.drawing = Drawing((columns * self._cell_in(columns), height_in))
        top_in = 0.0
        for place, group in enumerate(self._groups):
            top_in = self._draw_group(group, place * count, columns, top_in)
        for place, group in enumerate(self.profiles):
            self._draw_profile(group, len(self._groups) * count + place, top_in + place * PROFILE_IN)

    def _first_letter(self, group: Group) -> int:
        return len(group.panels) * next(place for place, other in enumerate(self._groups) if other is group)

    def _cell_in(self, columns: int) -> float:
        return WIDTH_IN / max(columns, 3)

    def _row_in(self, group: Group, columns: int) -> tuple[float, float, float]:
        """Return the heights of an image, of its titles, and of a whole row."""
        width_in = self._cell_in(columns) - GAP_IN
        image_in = width_in * min(1.25, group.size_px[0] / group.size_px[1])
        titles_in = LINE_IN * max(len(_title(26, panel, width_in)) for panel in group.panels)
        scores_in = LINE_IN * max(len(_lines(panel.scores, width_in)) for panel in group.panels)
        return (
            image_in,
            titles_in,
            (image_in + GAP_IN) * (2 if self._plan.differences else 1) + titles_in + scores_in + GAP_IN,
        )

    def _height_in(self, columns: int) -> float:
        rows_in = sum(
            math.ceil(len(group.panels) / columns) * self._row_in(group, columns)[2] for group in self._groups
        )
        return rows_in + PROFILE_IN * len(self.profiles)

    def _axes(self, left_in: float, top_in: float, width_in: float, height_in: float) -> Axes:
        across, down = self.drawing.get_size_inches()
        return self.drawing.add_axes(
            (left_in / across, 1 - (top_in + height_in) / down, width_in / across, height_in / down)
        )

    def _text(self, centre_in: float, top_in: float, lines: Sequence[str], **look: str) -> None:
        across, down = self.drawing.get_size_inches()
        for place, line in enumerate(lines):
            self.drawing.text(
                centre_in / across, 1 - (top_in + LINE_IN * (place + 0.7)) / down, line, look, ha="center"
            )

    def _draw_image(self, axes: Axes, group: Group, hu: Image, window_hu: tuple[float, float]) -> None:
        def put(target: tuple[slice, slice], source: tuple[slice, slice], order: int) -> None:
            extent = (target[1].start, target[1].stop, target[0].stop, target[0].start)
            axes.imshow(
                in_greys(hu[source], window_hu),
                cmap="gray",
                vmin=0,
                vmax=255,
                interpolation="none",
                extent=extent,
                zorder=order,
            )

        put(group.crop, group.crop, 0)
        for zoom, inset, colour in zip(group.shown.zooms, group.insets, BOX_COLOURS, strict=False):
            put(inset.box, zoom.box, 3)
            for box, order in ((zoom, 1), (inset, 4)):
                axes.add_patch(
                    Rectangle(
                        (box.column, box.row),
                        box.width,
                        box.height,
                        fill=False,
                        edgecolor=colour,
                        linewidth=0.7,
                        zorder=order,
                        clip_on=False,
                    )
                )
        axes.set(xlim=(group.crop[1].start, group.crop[1].stop), ylim=(group.crop[0].stop, group.crop[0].start))
        axes.set_axis_off()

    def _draw_group(self, group: Group, first_letter: int, columns: int, top_in: float) -> float:
        """Draw one slice's panels from `top_in` down, and return where they end."""
        cell_in, (image_in, titles_in, row_in) = self._cell_in(columns), self._row_in(group, columns)
        for place, panel in enumerate(group.panels):
            row, column = divmod(place, columns)
            left_in, at_in = column * cell_in + GAP_IN / 2, top_in + row * row_in + GAP_IN / 2
            self._draw_image(
                axes := self._axes(left_in, at_in, cell_in - GAP_IN, image_in),
                group,
                panel.hu,
                self._plan.window_hu,
            )
            if not place and (line := group.shown.profile):
                outline = [withStroke(linewidth=1.8, foreground="black")]
                axes.plot(
                    np.add(line[1::2], 0.5),
                    np.add(line[::2], 0.5),
                    color=_PROFILE_COLOUR,
                    linewidth=0.9,
                    marker="o",
                    markevery=[0],
                    markersize=2.5,
                    path_effects=outline,
                    zorder=5,
                )
            at_in += image_in + GAP_IN
            if self._plan.differences:
                axes = self._axes(left_in, at_in, cell_in - GAP_IN, image_in)
                if place:
                    self._draw_image(axes, group, panel.hu - group.panels[0].hu, DIFFERENCE_HU)
                else:
                    self._draw_scale(axes)
                at_in += image_in + GAP_IN
            centre_in, at_in = (column + 0.5) * cell_in, at_in - GAP_IN / 2
            self._text(centre_in, at_in, _title(first_letter + place, panel, cell_in - GAP_IN), weight="bold")
            self._text(centre_in, at_in + titles_in, _lines(panel.scores, cell_in - GAP_IN))
        return top_in + math.ceil(len(group.panels) / columns) * row_in

    def _draw_scale(self, axes: Axes) -> None:
        """Draw the grey scale of the differences, in the place of the reference's difference from itself."""
        axes.set_axis_off()
        bar = axes.inset_axes((0.14, 0.36, 0.72, 0.12))
        bar.imshow([np.arange(256)], cmap="gray", aspect="auto", extent=(*DIFFERENCE_HU, 0, 1))
        bar.set(xticks=(DIFFERENCE_HU[0], 0, DIFFERENCE_HU[1]), yticks=())
        bar.tick_params(pad=1, length=2)
        bar.set_title("Minus the\nreference (HU)", pad=3)

    @staticmethod
    def _distances(group: Group) -> tuple[Image, str]:
        assert group.shown.profile is not None
        line, spacing = group.shown.profile, group.entry.spacing_mm
        length = math.hypot(*(np.subtract(line[2:], line[:2]) * (spacing or 1)))
        return np.linspace(0, length, len(_profile_hu(group.panels[0].hu, line))), "mm" if spacing else "pixels"

    def _draw_profile(self, group: Group, letter: int, top_in: float) -> None:
        assert group.shown.profile is not None
        width_in, legend_columns = self.drawing.get_figwidth(), math.ceil(len(group.panels) / 10)
        legend_in = legend_columns * (0.75 + 0.9 * LETTER_IN * min(24, max(len(panel.title) for panel in group.panels)))
        axes = self._axes(0.62, top_in + 0.08, max(1.0, width_in - 0.67 - legend_in), PROFILE_IN - 0.48)
        (distances, unit), looks = self._distances(group), cycle(product(("-", "--", ":"), _LINE_COLOURS))
        for place, panel in enumerate(group.panels):
            style, colour = ("-", "black") if not place else ("-", "#b5b5b5") if panel.is_input else next(looks)
            axes.plot(
                distances,
                _profile_hu(panel.hu, group.shown.profile),
                linestyle=style,
                color=colour,
                linewidth=0.8 if place else 1.3,
                zorder=1 if panel.is_input else 2,
            )
        axes.set(ylabel="HU", xlim=(0, distances[-1]))
        axes.set_xlabel(f"{panel_letter(letter)} Distance along the line ({unit})", weight="bold", labelpad=2)
        first = self._first_letter(group)
        titles = (
            panel.title if len(panel.title) <= 24 else f"{panel.title[:11]}…{panel.title[-12:]}"
            for panel in group.panels
        )
        axes.legend(
            axes.lines,
            [f"{panel_letter(first + place)} {title}" for place, title in enumerate(titles)],
            loc="center left",
            bbox_to_anchor=(1, 0.45),
            ncols=legend_columns,
            labelspacing=0.2,
            handlelength=1.6,
            columnspacing=0.8,
        )

    def profile_table(self) -> Table:
        rows = []
        for group in self.profiles:
            assert group.shown.profile is not None
            distances, unit = self._distances(group)
            for distance, *values in zip(
                distances, *(_profile_hu(panel.hu, group.shown.profile) for panel in group.panels), strict=True
            ):
                rows.append(
                    [Cell(group.entry.label), number(distance, "g"), Cell(unit), *(number(hu, "g") for hu in values)]
                )
        header = ["Slice", "Distance", "Unit", *(panel.title for panel in self.profiles[0].panels)]
        return Table("profile", "HU along the line, unclipped and interpolated bilinearly.", header, rows)

    def _score_sentences(self) -> list[str]:
        if not self._scores:
            return []
        selection = self._manuscript.selections[0]
        seed = ", for the lowest seed" * any(selection.method(pick).seeds > 1 for pick in selection.picks)
        protocol = protocol_label(selection.blocks[0].protocol)
        descriptions = (sentence for column in self._scores for sentence in column.quantity.prose(column.place))
        return [
            f"Scores are of the whole slice{seed}, under the {protocol}.",
            *filter(None, dict.fromkeys(descriptions)),
        ]

    @property
    def caption(self) -> str:
        """Sentences for `Markup`."""
        plan, count, sentences = self._plan, len(self._groups[0].panels), []
        selection = self._manuscript.selections[0]
        results = selection.runs[0].results
        dataset = f" of {selection.dataset}" * (results.whole is not results)
        for place, group in enumerate(self._groups):
            entry, letters = group.entry, f"{panel_letter(place * count)}–{panel_letter((place + 1) * count - 1)}"
            sentences.append(
                f"{letters} Subject {entry.subject}{dataset}, slice {entry.slice}, at {dose_label(entry.dose)}: "
                f"{group.shown.rule}."
            )
        sentences.append(f"Cropped to the body, in the window {window_label(plan.window_hu)}.")
        if zooms := [zoom for group in self._groups for zoom in group.shown.zooms]:
            sentences.append(
                f"Insets enlarge the boxes{'' if all(zoom.name for zoom in zooms) else ', which were placed by hand'}."
            )
        if plan.differences:
            sentences.append(
                f"Beneath each image is its difference from the reference, in {window_label(DIFFERENCE_HU)}."
            )
        sentences += self._score_sentences()
        for place, group in enumerate(self.profiles):
            reference = panel_letter(self._first_letter(group))
            sentences.append(
                f"{panel_letter(len(self._groups) * count + place)} HU along the line in {reference}, from its dot."
            )
        seen_hu = limits.seen_hu(self._scores, plan.window_hu) if not self.profiles else None
        return " ".join([*sentences, *limits.of_methods(self._manuscript, seen_hu), *limits.of_data(self._manuscript)])
