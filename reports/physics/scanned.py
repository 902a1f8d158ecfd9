"""The measurements on a real scanner's images of a phantom."""

from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.phantom import PhantomRecord, PhantomResults
from ldct_bench.task_quality.computed_dprime import FOURIER_OBSERVERS
from ldct_bench.task_quality.on_scans import BACKGROUND

from ..layout.document import Cell
from ..layout.style import colours_by_key, markers_by_key
from .measurements import MeasuredMethod, PhantomParts, Physics, printed

MOST_CHARTED = 8


def _parts(record: PhantomRecord) -> PhantomParts:
    is_anatomy = any(dose.noise_source == "anatomy" for dose in record.baseline.doses)
    materials = [BACKGROUND] * (not is_anatomy) + record.inserts
    edges = record.edges[record.edges.index(record.task_edge) :] if record.task_edge else record.edges
    modelled = (
        "The discs are computed, and not in the phantom: each is known in size and place, and is given the TTF of the "
        f"insert “{printed(record.task_edge)}” and the noise of the uniform slices."
    )
    if record.of_kind("method"):
        modelled += " For a run's methods, such discs are planted in the uniform slices before they are denoised."
    return PhantomParts(
        edges=record.edges,
        charted_edges=list(dict.fromkeys((*edges[:2], *edges[-1:]))),
        told_edges={edge: f"The edges of “{printed(edge)}”" for edge in (*edges[:1], *edges[-1:])},
        materials={name: printed(name[0].upper() + name[1:]) for name in materials},
        charted_materials=evenly_spaced(materials, MOST_CHARTED),
        tasks=record.tasks,
        matching_observer=record.observer,
        medium="soft tissue" if is_anatomy else "the uniform slices",
        unprocessed="the baseline",
        notes={
            "cho": "It looks at the phantom's own faint inserts, and at the same places in the uniform slices.",
            **dict.fromkeys(FOURIER_OBSERVERS, modelled),
            "noise": "The table of scans says how the noise was told from the phantom.",
            "ttf": "the inserts",
            "hu": f"Each minus {record.baseline.title} at the same dose, in HU.",
        },
    )


class ScannedPhysics(Physics):
    def __init__(self, results: PhantomResults) -> None:
        self.results, self.record = results, (record := results.physics_record)
        rows = record.reconstructions
        self.baseline, self.parts = record.baseline.key, _parts(record)
        self.normal_dose_title = f"{record.baseline.title} at {record.dose_label(1)}"
        self.titles = {row.key: row.title for row in rows} | {key: key for key in record.failures}
        self.colours = colours_by_key({row.key: row.kind in ("baseline", "blur") for row in rows})
        self.markers = markers_by_key(self.colours)
        self._pixels_mm = {MeasuredMethod(row.key, dose.fraction): dose.pixel_mm for row in rows for dose in row.doses}
        self.measured = {method: results.measurement(method.key, method.fraction) for method in self._pixels_mm}
        self.fractions = sorted({method.fraction for method in self.measured}, reverse=True)
        self.primary_fraction = max(self.fractions, key=lambda fraction: len(self.at(fraction, normal_dose=False)))

    def get(self, method: MeasuredMethod, measure: str, condition: str) -> Estimate:
        return self.results.estimate(method.key, method.fraction, measure, condition)

    def dose_label(self, fraction: float) -> str:
        return self.record.dose_label(fraction)

    def pixel_mm(self, method: MeasuredMethod) -> float:
        return self._pixels_mm[method]

    def name_cell(self, key: str) -> Cell:
        (row,) = (row for row in self.record.reconstructions if row.key == key)
        marks = ("control",) * (row.kind == "blur") + (f"other {row.unlike}",) * bool(row.unlike) + tuple(row.labels)
        return Cell(row.title, note=", ".join(marks), colour=self.colours[key], marks=marks)

    def transfer(self, method: MeasuredMethod, edge: str) -> Image | None:
        return self.measured[method].arrays.get(f"ttf of {edge}")
