"""What the manuscript's figure shows of one slice: its panels, its crop and the places of its insets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from ldct_bench.core.scan import BODY_HU, Image
from ldct_bench.data.index import Entry, Region
from ldct_bench.evaluation.manuscript import FigureSlice, Manuscript
from ldct_bench.imaging.body import body_box, enclosing
from ldct_bench.store.records import INPUT

from ..layout.document import number
from .quantity import Column


@dataclass(frozen=True)
class Panel:
    title: str
    hu: Image
    scores: Sequence[str] = ()
    is_input: bool = False


@dataclass(frozen=True)
class Group:
    """One slice's panels. The first is the reference."""

    shown: FigureSlice
    entry: Entry
    panels: Sequence[Panel]

    @cached_property
    def marked(self) -> list[Region]:
        """What an inset must not cover."""
        if not (line := self.shown.profile):
            return list(self.shown.zooms)
        (top, bottom), (left, right) = sorted(line[::2]), sorted(line[1::2])
        return [*self.shown.zooms, Region("", top, left, bottom - top + 1, right - left + 1)]

    @cached_property
    def crop(self) -> tuple[slice, slice]:
        return enclosing(body_box(self.panels[0].hu), *(region.box for region in self.marked))

    @property
    def size_px(self) -> tuple[int, int]:
        rows, columns = self.crop
        return rows.stop - rows.start, columns.stop - columns.start

    @cached_property
    def insets(self) -> list[Region]:
        """For each zoom box, the corner of the crop that covers least of what is marked, and then least of the body."""
        (height, width), (rows, columns), insets = self.size_px, self.crop, list[Region]()
        covered = (self.panels[0].hu > BODY_HU) / (height * width)
        for region in self.marked:
            covered[region.box] += 1
        for zoom in self.shown.zooms:
            scale = (0.48 if len(self.shown.zooms) == 1 else 0.4) * min(height, width) / max(zoom.height, zoom.width)
            down, across = max(1, round(scale * zoom.height)), max(1, round(scale * zoom.width))
            corners = product((rows.stop - down, rows.start), (columns.stop - across, columns.start))
            insets.append(
                min(
                    (Region("", *corner, down, across) for corner in corners),
                    key=lambda inset: covered[inset.box].sum(),
                )
            )
            covered[insets[-1].box] += 100
        return insets


def group_of(manuscript: Manuscript, columns: Sequence[Column], shown: FigureSlice) -> Group:
    """Gather one slice's panels.

    Each score is of the very image shown: that of the first fold that tests the slice, and the lowest seed.
    """
    selection = manuscript.selections[0]
    entry = selection.runs[0].tested[shown.number]
    like = next(block for block in selection.blocks if block.dose == entry.dose)
    metrics = [column.quantity.name for column in columns if column.place.block is like]
    panels = [Panel("Reference", selection.runs[0].results.reference_hu(shown.number))]
    for pick in selection.picks:
        run, pair = selection.runs[pick.run], selection.pairs[pick.run][shown.number]
        job, block = run.first_job(pick.key, pair), selection.block_of(pick.run, like)
        rows = block.rows_at(run.tested[pair].place)
        job_rows = rows[(rows["key"] == pick.key) & (rows["fold"] == job.fold) & (rows["seed"] == job.seed)]
        values, scores = dict(zip(job_rows["metric"], job_rows["value"], strict=True)), []
        for metric, card in ((metric, block.metrics[metric]) for metric in metrics if metric in values):
            digits = number(values[metric], f".{card.decimals}f").text
            scores.append(
                f"{card.title} {digits} {card.unit}".strip() if math.isfinite(values[metric]) else f"{card.title} n/a"
            )
        panels.append(Panel(selection.titles[pick], run.results.output_hu(job, pair), scores, pick.key == INPUT))
    return Group(shown, entry, panels)
