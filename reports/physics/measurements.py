"""What `ldct-bench physics` measured, arranged for the report's text, tables and figures.

They ask a `Physics` for all that they show, and so serve the simulated phantom and a scanned one alike.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ldct_bench.core.scan import Image
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.physics import Measurement

from ..layout.document import Cell


@dataclass(frozen=True)
class MeasuredMethod:
    """A method at a dose fraction."""

    key: str
    fraction: float


@dataclass(frozen=True, kw_only=True)
class PhantomParts:
    """What a phantom holds, by its `condition` in physics.csv, and the words for it.

    Attributes:
        edges: The inserts that have a TTF. `charted_edges` are those of the chart of f50.
        told_edges: Those of which the finding speaks, with the subject of its sentence.
        materials: Those that have a CT number, with their headings. `charted_materials` are those of the chart.
        tasks: What each observer looks for. A dose saved rests on `matching_observer`.
        medium: What the noise is measured in.
        unprocessed: What the methods are compared with, as a sentence names it.
        notes: By table, what its caption says of this phantom.
    """

    edges: Sequence[str]
    charted_edges: Sequence[str]
    told_edges: Mapping[str, str]
    materials: Mapping[str, str]
    charted_materials: Sequence[str]
    tasks: Mapping[str, Sequence[str]]
    matching_observer: str
    medium: str
    unprocessed: str
    notes: Mapping[str, str]


class Physics(ABC):
    """Measurements of methods at doses.

    Attributes:
        baseline: The key of the unprocessed scans. At the fraction 1 they are the normal dose.
        titles: By key, of the methods that were not measured too.
        fractions: The doses at which methods are compared, highest first.
        primary_fraction: The one that the section leads with.
    """

    baseline: str
    titles: Mapping[str, str]
    colours: Mapping[str, str]
    markers: Mapping[str, str]
    measured: Mapping[MeasuredMethod, Measurement]
    fractions: Sequence[float]
    primary_fraction: float
    parts: PhantomParts
    normal_dose_title: str

    @abstractmethod
    def get(self, method: MeasuredMethod, measure: str, condition: str) -> Estimate: ...

    @abstractmethod
    def dose_label(self, fraction: float) -> str: ...

    @abstractmethod
    def pixel_mm(self, method: MeasuredMethod) -> float: ...

    @abstractmethod
    def name_cell(self, key: str) -> Cell: ...

    @abstractmethod
    def transfer(self, method: MeasuredMethod, edge: str) -> Image | None:
        """Return an edge's TTF, at the measurement's `ttf_frequencies`."""

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(method.key for method in self.measured))

    def at(self, fraction: float, *, normal_dose: bool = True) -> list[MeasuredMethod]:
        wanted = [MeasuredMethod(self.baseline, 1)] if normal_dose else []
        wanted += [MeasuredMethod(key, fraction) for key in self.keys]
        return [method for method in dict.fromkeys(wanted) if method in self.measured]

    @property
    def processed(self) -> list[MeasuredMethod]:
        """The methods at the leading dose, without the unprocessed scans."""
        return [method for method in self.at(self.primary_fraction) if method.key != self.baseline]

    def having(self, array: str, fraction: float) -> list[MeasuredMethod]:
        """Return the methods at this dose that have stored `array`, or none if only the normal dose has."""
        methods = [method for method in self.at(fraction) if array in self.measured[method].arrays]
        return methods if any(method.fraction == fraction for method in methods) else []

    def title(self, method: MeasuredMethod, fraction: float | None = None) -> str:
        """Name a method, among those at `fraction` if one is given."""
        is_beside = fraction is not None and method.fraction != fraction
        return self.normal_dose_title if is_beside else self.titles[method.key]


def printed(condition: str) -> str:
    """Write `6 mm -20 HU` as `6 mm, −20 HU`."""
    return re.sub(r"-(?=\d)", "−", condition.replace(" mm ", " mm, "))
