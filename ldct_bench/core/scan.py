"""What a denoiser is given: scans, and pairs of them to learn from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ldct_bench.core.errors import UsageError

Image: TypeAlias = NDArray[np.floating[Any]]

PADDING_HU = -1024.0
"""The value of pixels outside the scan circle, whatever the file stored there."""

BODY_HU = -500.0
"""Pixels above this are tissue; air and lung lie below."""


def check_dose(dose: float | None, what: str = "the dose") -> None:
    """Refuse a stated dose that is no fraction of the normal one."""
    if dose is not None and not (isinstance(dose, Real) and 0 < dose <= 1):
        raise UsageError(f"{what} {dose!r} is no fraction: write 0.25 for a quarter")


@dataclass(frozen=True)
class Projections:
    """Equiangular fan-beam line integrals over a full turn, (slices, views, channels): see `FanBeam`."""

    line_integrals: Image
    pitch_rad: float


@dataclass(frozen=True)
class Scan:
    """Consecutive slices of one series.

    Attributes:
        hu: float32 HU, (slices, rows, columns). A 2-D array is taken as one slice.
        spacing_mm: Between rows and between columns.
        positions_mm: Of each slice, along the slice normal.
        dose: As a fraction of the reference's dose.
        kernel: The reconstruction kernel's name.
        projections: What `hu` was reconstructed from, where the data has it and a method of the run uses it.

    Example:
        >>> Scan(np.zeros((512, 512)), spacing_mm=(0.7, 0.7), dose=0.25).hu.shape
        (1, 512, 512)
    """

    hu: Image
    spacing_mm: tuple[float, float] | None = None
    positions_mm: tuple[float, ...] | None = None
    dose: float | None = None
    kernel: str | None = None
    projections: Projections | None = None

    def __post_init__(self) -> None:
        hu = np.ascontiguousarray(self.hu, dtype=np.float32)
        if hu.ndim not in (2, 3) or hu.size == 0:
            raise ValueError(f"a scan is (slices, rows, columns) of HU, but this array is {hu.shape}")
        if not np.isfinite(hu).all():
            raise ValueError("a scan's HU must be finite, but this array holds NaN or infinity")
        object.__setattr__(self, "hu", hu.reshape(-1, *hu.shape[-2:]))

    def slices(self) -> Iterator["Scan"]:
        """Yield each slice as a scan of its own."""
        for number in range(len(self.hu)):
            span, projections = slice(number, number + 1), self.projections
            yield replace(
                self,
                hu=self.hu[span],
                positions_mm=self.positions_mm and self.positions_mm[span],
                projections=projections and replace(projections, line_integrals=projections.line_integrals[span]),
            )


@dataclass(frozen=True)
class Pair:
    """One low-dose slice and its normal-dose reference.

    Attributes:
        protocol: The name of the scoring protocol that suits this body part.
        around: For a method that declares `neighbours`: the low-dose slice among as many of them as exist.
        centre: Its place in `around`.
        reference_around: For a 3-D network in training: the references of `around`.
    """

    low: Scan
    reference: Scan
    subject: str = ""
    protocol: str = "abdomen"
    around: Scan | None = None
    centre: int = 0
    reference_around: Scan | None = None
