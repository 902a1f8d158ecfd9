"""What `ldct-bench physics` measured, arranged for the report's text, tables and figures."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ldct_bench.data.index import distance_from_quarter, dose_label
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.physics import Measurement, PhysicsRecord
from ldct_bench.store.records import INPUT
from ldct_bench.task_quality.table import stored


@dataclass(frozen=True)
class MeasuredMethod:
    """A method at a dose fraction. The normal dose is the input at 1."""

    key: str
    fraction: float

    @property
    def is_normal_dose(self) -> bool:
        return self.fraction == 1


class Physics:
    def __init__(self, summary: Summary, record: PhysicsRecord) -> None:
        self.summary, self.record = summary, record
        files = stored(summary.results.folder, record)
        self.measured = {
            MeasuredMethod(key, fraction): Measurement.read(path)
            for key in summary.methods
            for fraction, path in files.get(key, {}).items()
        }
        self.keys = list(dict.fromkeys(method.key for method in self.measured))
        # The input has more doses than were asked for, to draw its curve.
        self.fractions = sorted({method.fraction for method in self.measured if method.key != INPUT}, reverse=True)

    @cached_property
    def primary_fraction(self) -> float:
        """The dose that the section leads with: that with the most methods, and of those the nearest a quarter."""
        return min(self.fractions, key=lambda fraction: (-len(self.at(fraction)), distance_from_quarter(fraction)))

    @cached_property
    def _estimates(self) -> dict[tuple[str, float, str, str], Estimate]:
        rows = self.summary.results.physics.fillna({"dose": 0}).to_numpy()
        return {(key, round(dose, 9), measure, name): Estimate(*values) for key, dose, measure, name, *values in rows}

    def get(self, method: MeasuredMethod, measure: str, condition: str) -> Estimate:
        dose = round(self.record.stated_dose(method.fraction) or 0, 9)
        return self._estimates.get((method.key, dose, measure, condition), Estimate(np.nan))

    def at(self, fraction: float, *, normal_dose: bool = True) -> list[MeasuredMethod]:
        wanted = [MeasuredMethod(INPUT, 1)] if normal_dose else []
        wanted += [MeasuredMethod(key, fraction) for key in self.keys]
        return [method for method in wanted if method in self.measured]

    @property
    def processed(self) -> list[MeasuredMethod]:
        """The methods at the leading dose, without the input."""
        return [method for method in self.at(self.primary_fraction) if method.key != INPUT]

    def having(self, array: str, fraction: float) -> list[MeasuredMethod]:
        """Return the methods at this dose that have stored `array`, or none if only the normal dose has."""
        methods = [method for method in self.at(fraction) if array in self.measured[method].arrays]
        return [] if all(method.is_normal_dose for method in methods) else methods

    def title(self, method: MeasuredMethod) -> str:
        return "Normal dose" if method.is_normal_dose else self.summary.methods[method.key].card.title

    def dose_label(self, fraction: float) -> str:
        return dose_label(self.record.stated_dose(fraction))


def printed(condition: str) -> str:
    """Write `6 mm -20 HU` as `6 mm, −20 HU`."""
    return condition.replace(" mm ", " mm, ").replace("-", "−")
