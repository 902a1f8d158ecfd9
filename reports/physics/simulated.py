"""A run's measurements on the simulated phantom."""

from functools import cached_property

import numpy as np

from ldct_bench.core.scan import Image
from ldct_bench.data.index import distance_from_quarter, dose_label
from ldct_bench.evaluation.summary import Summary
from ldct_bench.imaging import phantoms
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.physics import Estimates, Measurement, PhysicsRecord
from ldct_bench.store.records import INPUT
from ldct_bench.task_quality.on_phantoms import Counts
from ldct_bench.task_quality.table import stored

from ..layout.document import Cell
from ..layout.style import colours, markers
from ..scores.tables import name_cell
from .measurements import MeasuredMethod, PhantomParts, Physics, printed


def simulated_parts(crops: int) -> PhantomParts:
    scans = Counts(crops).faint
    sample = f"Per insert, {6 * scans:,} crops with it and {8 * scans:,} without, from {scans} scans."
    return PhantomParts(
        edges=[f"{hu} HU" for hu in phantoms.CONTRASTS_HU],
        charted_edges=["50 HU", "120 HU", "990 HU"],
        told_edges={"50 HU": "Faint edges, as between soft tissues,", "990 HU": "Strong edges, as of bone,"},
        materials={name: printed(f"{name.capitalize()}\n{hu} HU") for name, hu in phantoms.MATERIALS_HU.items()},
        charted_materials=["lung", "fat", "liver", "bone"],
        tasks=dict.fromkeys(("cho", "npwe"), phantoms.INSERT_NAMES[:-1]),
        matching_observer="cho",
        medium="water",
        unprocessed="the input",
        notes={
            "cho": sample,
            "npwe": sample,
            "noise": "In anatomy: what is left of the noise that takes a test slice's reference to this dose, in soft "
            "tissue.",
            "ttf": "25 mm inserts in water",
            "hu": "Output minus input in HU, in the middle of 25 mm inserts.",
        },
    )


class SimulatedPhysics(Physics):
    baseline, normal_dose_title = INPUT, "Normal dose"

    def __init__(self, summary: Summary, record: PhysicsRecord) -> None:
        self.summary, self.record, self.parts = summary, record, simulated_parts(record.crops)
        self.titles = summary.titles | summary.left_out
        self.colours, self.markers = colours(summary), markers(summary)
        files = stored(summary.results.folder, record)
        self.measured = {
            MeasuredMethod(key, fraction): Measurement.read(path)
            for key in summary.methods
            for fraction, path in files.get(key, {}).items()
        }
        # The input has more doses than were asked for, to draw its curve.
        self.fractions = sorted({method.fraction for method in self.measured if method.key != INPUT}, reverse=True)
        # The dose with the most methods, and of those the nearest a quarter.
        self.primary_fraction = min(
            self.fractions, key=lambda fraction: (-len(self.at(fraction)), distance_from_quarter(fraction)), default=1
        )

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates(self.summary.results.physics)

    def get(self, method: MeasuredMethod, measure: str, condition: str) -> Estimate:
        return self._estimates.get(method.key, self.record.stated_dose(method.fraction), measure, condition)

    def dose_label(self, fraction: float) -> str:
        return dose_label(self.record.stated_dose(fraction))

    def pixel_mm(self, method: MeasuredMethod) -> float:
        return self.record.match.scanner.pixel_mm

    def name_cell(self, key: str) -> Cell:
        return name_cell(self.summary, key)

    def transfer(self, method: MeasuredMethod, edge: str) -> Image:
        return np.asarray(self.measured[method].arrays["ttf"][self.parts.edges.index(edge)])
