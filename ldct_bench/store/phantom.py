"""What `ldct-bench physics --phantom` keeps in its folder: phantom.json, physics.csv, and a file per row and dose."""

from functools import cached_property
from pathlib import Path
from typing import Literal

import pandas as pd

from ldct_bench.core.files import digest
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.folder import PHANTOM_FILE, read_record
from ldct_bench.store.physics import Estimates, Measurement
from ldct_bench.store.records import Record
from ldct_bench.store.tables import read_table

MEASUREMENTS = "measurements"
NoiseSource = Literal["repeats", "surface", "anatomy", ""]
"""The repeats of uniform slices, single uniform slices less a fitted surface, the repeats of anatomy, or none."""


class DoseRecord(Record):
    """A reconstruction's scans at one dose.

    Attributes:
        fraction: Of the baseline's highest dose.
        repeats: Those that were used.
        misaligned: The repeats that were left out, since the phantom had moved.
    """

    fraction: float
    pixel_mm: float
    repeats: int
    misaligned: int = 0
    noise_source: NoiseSource = ""


class ReconstructionRecord(Record):
    """A row of the tables: the scanner's own reconstruction, the plain blur, or a run's method.

    Attributes:
        key: Its `method` in physics.csv.
        unlike: How its scans differ from the baseline's in more than the reconstruction, so that no dose is matched.
        labels: What a table must say of a method, such as that it is compact.
    """

    key: str
    title: str
    kind: Literal["baseline", "scanner", "blur", "method"]
    doses: list[DoseRecord]
    unlike: str = ""
    labels: list[str] = []


class PhantomRecord(Record):
    """phantom.json.

    Attributes:
        reconstructions: The baseline comes first.
        full_dose: The baseline's highest dose, in `dose_unit`.
        inserts: Their names, faintest first. `edges` are those that are large enough for a TTF.
        observer: The one on which the dose match rests, `cho` or `fourier_cho`; empty if the scans allow neither.
        tasks: The discs that each observer looks for.
        task_edge: The insert whose TTF the Fourier observers take.
        failures: Their causes, by method.
    """

    reconstructions: list[ReconstructionRecord]
    baseline_is_fbp: bool
    full_dose: float
    dose_unit: str
    inserts: list[str]
    edges: list[str]
    faint_inserts: list[str]
    observer: str = ""
    tasks: dict[str, list[str]] = {}
    task_edge: str = ""
    failures: dict[str, str] = {}

    @property
    def baseline(self) -> ReconstructionRecord:
        return self.reconstructions[0]

    def of_kind(self, *kinds: str) -> list[ReconstructionRecord]:
        return [reconstruction for reconstruction in self.reconstructions if reconstruction.kind in kinds]

    def dose_label(self, fraction: float) -> str:
        return f"{float(f'{fraction * self.full_dose:.3g}'):g} {self.dose_unit}".replace(" %", "% dose")


def measurement_file(folder: Path, key: str, fraction: float) -> Path:
    """Name a measurement's file by a hash, since `key` is the user's text."""
    return folder / MEASUREMENTS / f"{digest(key, fraction)}.npz"


class PhantomResults:
    """The folder that `physics` has written for scans of a phantom.

    Attributes:
        physics: physics.csv, with a row per reconstruction, dose, measure and condition.
        physics_record: What was found in the scans, and which methods failed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def __repr__(self) -> str:
        return f"PhantomResults({str(self.path)!r})"

    @cached_property
    def physics_record(self) -> PhantomRecord:
        return read_record(PhantomRecord, self.path / PHANTOM_FILE)

    @cached_property
    def physics(self) -> pd.DataFrame:
        return read_table(self.path / "physics.csv")

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates(self.physics)

    def estimate(self, key: str, fraction: float | None, measure: str, condition: str) -> Estimate:
        """Look up a row of physics.csv. One that speaks of all doses has the fraction None."""
        return self._estimates.get(key, fraction, measure, condition)

    def measurement(self, key: str, fraction: float) -> Measurement:
        return Measurement.read(measurement_file(self.path, key, fraction))
