"""The parts of a scanned phantom, in the patient's coordinates, and the slices and pixels that show them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ldct_bench.core.scan import Image
from ldct_bench.imaging.fanbeam import Grid
from ldct_bench.imaging.phantoms import Disc

MOST_CLEARANCE_MM = 10.0


@dataclass(frozen=True)
class Span:
    """A stretch along the phantom's axis, from the outer face of one slice to that of another."""

    from_mm: float
    to_mm: float

    def overlaps(self, other: "Span") -> bool:
        return self.from_mm < other.to_mm and other.from_mm < self.to_mm


@dataclass(frozen=True)
class Circle:
    """y grows down the image, and x to its right."""

    y_mm: float
    x_mm: float
    diameter_mm: float

    def distance_mm(self, other: "Circle") -> float:
        """Return the distance between the two centres."""
        return float(np.hypot(self.y_mm - other.y_mm, self.x_mm - other.x_mm))


@dataclass(frozen=True)
class UniformArea(Circle):
    """A circle that holds nothing but one material, in every slice of `span`."""

    span: Span


@dataclass(frozen=True)
class Insert(Circle):
    """A round rod, which is whole and constant in every slice of `span`.

    Attributes:
        contrast_hu: Against what surrounds it, in the scans on which it was found.
        clearance_mm: How far beyond its edge there is nothing else, up to `MOST_CLEARANCE_MM`.
        name: No other insert of the layout has it.
    """

    span: Span
    contrast_hu: float
    clearance_mm: float = MOST_CLEARANCE_MM
    name: str = ""


@dataclass(frozen=True)
class Layout:
    """What can be measured in a phantom. Anatomy has no outline, no uniform area and no insert."""

    outline: Circle | None = None
    uniform: tuple[UniformArea, ...] = ()
    inserts: tuple[Insert, ...] = ()

    @property
    def regions(self) -> list[UniformArea | Insert]:
        return [*self.uniform, *self.inserts]


@dataclass(frozen=True)
class SliceGrid:
    """Where a stack's square pixels lie.

    Attributes:
        corner_mm: y and x of the first pixel's centre.
        positions_mm: Of each slice's centre, rising.
    """

    shape: tuple[int, int]
    pixel_mm: float
    corner_mm: tuple[float, float]
    positions_mm: tuple[float, ...]
    thickness_mm: float

    @property
    def centred(self) -> Grid:
        """The same pixels, with the origin in the image's middle, as `disc` has it."""
        return Grid(self.shape, (self.pixel_mm, self.pixel_mm))

    def centres_mm(self) -> tuple[Image, Image]:
        """Return y of each row, as a column, and x of each column."""
        y_mm, x_mm = (
            start + np.arange(side) * self.pixel_mm for start, side in zip(self.corner_mm, self.shape, strict=True)
        )
        return y_mm[:, None], x_mm

    def centre_px(self, circle: Circle) -> tuple[float, float]:
        """Return the row and column of a circle's centre."""
        return (circle.y_mm - self.corner_mm[0]) / self.pixel_mm, (circle.x_mm - self.corner_mm[1]) / self.pixel_mm

    def radii_mm(self, circle: Circle) -> Image:
        """Return each pixel's distance from a circle's centre."""
        y_mm, x_mm = self.centres_mm()
        return np.asarray(np.hypot(y_mm - circle.y_mm, x_mm - circle.x_mm))

    def room_mm(self, circle: Circle) -> float:
        """Return how far a circle's edge lies within the round field of view. It is negative if the circle is cut."""
        off_centre_px = np.hypot(*(np.array(self.centre_px(circle)) - (np.array(self.shape) - 1) / 2))
        return float((min(self.shape) / 2 - 1 - off_centre_px) * self.pixel_mm - circle.diameter_mm / 2)

    def field_of_view(self) -> NDArray[np.bool_]:
        """Mark the largest circle of the image, beyond which scanners store padding."""
        return np.asarray(np.hypot(*self.centred.centres_mm()) <= (min(self.shape) / 2 - 1) * self.pixel_mm)

    def inside(self, circle: Circle) -> NDArray[np.bool_]:
        """Mark a circle's pixels, as far as they lie in the field of view."""
        return np.asarray((self.radii_mm(circle) <= circle.diameter_mm / 2) & self.field_of_view())

    def disc(self, insert: Insert) -> Disc:
        """Return an insert as it lies on the `centred` grid."""
        y_mm, x_mm = (np.array(self.centre_px(insert)) - (np.array(self.shape) - 1) / 2) * self.pixel_mm
        return Disc(float(y_mm), float(x_mm), insert.diameter_mm, insert.contrast_hu)

    def slices_in(self, span: Span) -> list[int]:
        """Return the numbers of the slices that lie within a span with their whole thickness."""
        half_mm = 0.45 * self.thickness_mm  # a regions file has rounded positions
        return [n for n, z_mm in enumerate(self.positions_mm) if span.from_mm + half_mm <= z_mm <= span.to_mm - half_mm]

    def is_same_slice(self, number: int, other: "SliceGrid", other_number: int) -> bool:
        """Tell whether a slice has the position and the thickness of another grid's."""
        offset_mm = abs(self.positions_mm[number] - other.positions_mm[other_number])
        return max(offset_mm, abs(self.thickness_mm - other.thickness_mm)) < 0.05 * self.thickness_mm

    def span_of(self, numbers: range) -> Span:
        half_mm = self.thickness_mm / 2
        return Span(float(self.positions_mm[numbers[0]] - half_mm), float(self.positions_mm[numbers[-1]] + half_mm))
