"""What `ldct-bench physics` keeps in a run folder: physics.json, and a file per method and dose."""

import io
import json
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from ldct_bench.core.array_files import load_npz
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest, write_bytes
from ldct_bench.core.scan import Image
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.records import Record


class ScannerRecord(Record):
    """A simulated scanner.

    Attributes:
        kernel: The coefficients of the logarithm of its kernel.
        quantum: A line integral's variance from photons, at the normal dose.
        electronic: The same, from the detector.
        floor_hu: Where it clips, if the data is clipped.
    """

    pixel_mm: float
    kernel: list[float] = [0.0, 0.0, 0.0]
    quantum: float = 1.0
    electronic: float = 0.0
    floor_hu: float | None = None
    kernel_name: str | None = None

    def variance(self, dose: float) -> float:
        return self.quantum / dose + self.electronic / dose**2


class NoiseLevel(Record):
    """The median SD in uniform squares of 16 pixels. `fraction` is `dose`, or is inferred where that is unstated."""

    dose: float | None
    fraction: float
    data_hu: float
    phantom_hu: float


class Match(Record):
    """How like the data the phantom's noise is.

    Attributes:
        source: `training` or `test`: the pairs that it was matched to.
        data_texture: A radial spectrum with a sum of one, from zero to the Nyquist frequency.
    """

    scanner: ScannerRecord
    source: str
    levels: list[NoiseLevel]
    data_texture: list[float]
    phantom_texture: list[float]

    def mean_frequencies(self) -> list[float]:
        """Return the data's and the phantom's mean frequency, in cycles per mm."""
        frequencies = np.linspace(0, 0.5 / self.scanner.pixel_mm, len(self.data_texture))
        return [float(frequencies @ texture) for texture in (self.data_texture, self.phantom_texture)]

    def shortfall(self) -> str:
        """Say how the phantom's noise differs from the data's. It is empty if they are alike."""
        normal_off, *low_off = (abs(level.phantom_hu / level.data_hu - 1) for level in self.levels)
        unlike = float(np.abs(np.subtract(self.data_texture, self.phantom_texture)).sum() / 2)
        faults = {
            f"by up to {max(low_off):.0%} in SD": max(low_off) > 0.15,
            # The reference's SD holds the most anatomy.
            f"by {normal_off:.0%} in SD at the normal dose": normal_off > 0.25,
            f"by {unlike:.0%} of its spectrum's area": unlike > 0.08,
            "in how it grows as the dose falls": not self.scanner.quantum,
        }
        differences = " and ".join(fault for fault, holds in faults.items() if holds)
        return differences and f"the phantom's noise differs from the data's {differences}"


class PhysicsRecord(Record):
    """physics.json.

    Attributes:
        revision: Of the way of measuring.
        dataset: Which of an evaluation's was matched.
        crops: Per class and insert, at least.
        failures: Their causes, by method.
        measured: The files that physics.csv was made from.
    """

    revision: int
    match: Match
    crops: int
    dataset: str = ""
    failures: dict[str, str] = {}
    measured: list[str] = []

    @property
    def stamp(self) -> str:
        """Shared by measurements that belong together."""
        return digest(self.revision, self.match.scanner, self.crops, *filter(None, [self.dataset]))[:8]

    @property
    def phantom(self) -> str:
        """Shared by runs that measured on the same scans. It leaves out names, which a bundle may have withheld."""
        return digest(self.revision, self.match.scanner.model_dump(exclude={"kernel_name"}), self.crops)

    def stated_dose(self, fraction: float) -> float | None:
        """Return the dose of a fraction, or None where the fraction only stands in for a dose that nothing states."""
        return next((level.dose for level in self.match.levels if level.fraction == fraction), fraction)


@dataclass
class Measurement:
    """One method at one dose. A row is (measure, condition, value, low, high); `arrays` are for figures and ratios."""

    rows: list[tuple[str, str, float, float, float]] = field(default_factory=list)
    arrays: dict[str, Image] = field(default_factory=dict)

    def write(self, path: Path) -> None:
        np.savez_compressed(content := io.BytesIO(), rows=json.dumps(self.rows), **self.arrays)  # type: ignore[arg-type]
        write_bytes(path, content.getvalue())

    @classmethod
    def read(cls, path: Path) -> "Measurement":
        try:
            arrays = load_npz(path)
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise UsageError(f"{path} is damaged: delete it, and run `ldct-bench physics` again") from error
        return cls(list(map(tuple, json.loads(arrays.pop("rows").item()))), arrays)


class Estimates:
    """physics.csv, for looking up one figure. One that it lacks is NaN."""

    def __init__(self, table: pd.DataFrame) -> None:
        rows = table.fillna({"dose": 0}).to_numpy()
        self._by_row = {(key, round(dose, 9), measure, name): values for key, dose, measure, name, *values in rows}

    def get(self, key: str, dose: float | None, measure: str, condition: str) -> Estimate:
        return Estimate(*self._by_row.get((key, round(dose or 0, 9), measure, condition), [np.nan]))
