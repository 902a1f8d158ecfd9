"""The scale on which a network sees HU."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveFloat

from ldct_bench.core.scan import PADDING_HU, Image
from ldct_bench.core.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

UNSCALED_DOSE = 0.25

UNIT_SCALING = {"offset_hu": -1024.0, "scale_hu": 4096.0}
"""The 12-bit range mapped to [0, 1], which most published recipes use."""

METAL_LIMIT = {"limit_hu": 800.0}
"""For a network that smears an edge steeper than any it has trained on, by up to a third of its height."""


class Scaling(Settings):
    """Network units are (HU − offset_hu) / scale_hu.

    Attributes:
        clip: Clip network units to [0, 1], as QAE's authors do.
        per_slice: Take each low-dose slice's mean as offset and its variance as scale, as CNCL's authors do.
        by_dose: In a fit on several doses, multiply the scale by √(0.25/dose), so that the network meets noise of
            one size. It has no effect with `clip` or `per_slice`.
        limit_hu: `denoise` shows the network HU up to this, and adds the rest of a denser pixel back.
    """

    offset_hu: float = 0.0
    scale_hu: PositiveFloat = 400.0
    clip: bool = False
    per_slice: bool = False
    by_dose: bool = True
    limit_hu: PositiveFloat | None = None

    @property
    def air(self) -> float:
        """−1024 HU in network units."""
        return (PADDING_HU - self.offset_hu) / self.scale_hu


def dose_factor(dose: float) -> float:
    """Return how many times stronger the quantum noise is at this dose than at a quarter."""
    return math.sqrt(UNSCALED_DOSE / dose)


@dataclass(frozen=True)
class IntensityScale:
    """Maps HU to a fitted network's units and back.

    Attributes:
        fitted_doses: Those of a fit that scaled by dose. Without any, the dose plays no part.
    """

    scaling: Scaling
    fitted_doses: tuple[float, ...] = ()

    @property
    def usual_dose(self) -> float:
        """The fitted dose that stands in for one that cannot be told."""
        return min(self.fitted_doses, key=lambda dose: abs(dose - UNSCALED_DOSE))

    def factor(self, dose: float | None) -> float:
        """Return what the HU per network unit are multiplied by at this dose."""
        return dose_factor(dose or self.usual_dose) if self.fitted_doses else 1.0

    def offset_and_unit_hu(self, low_hu: Image, dose: float | None) -> tuple[float, float]:
        """Return the HU that the network sees as zero, and the HU per network unit, for this low-dose slice."""
        if self.scaling.per_slice:
            return float(low_hu.mean()), max(float(low_hu.var()), 1.0)
        return self.scaling.offset_hu, self.scaling.scale_hu * self.factor(dose)

    def to_network(self, hu: "Tensor", low_hu: Image, dose: float | None) -> "Tensor":
        offset_hu, unit_hu = self.offset_and_unit_hu(low_hu, dose)
        units = (hu - offset_hu) / unit_hu
        return units.clamp(0, 1) if self.scaling.clip else units

    def to_hu(self, units: "Tensor", low_hu: Image, dose: float | None) -> Image:
        offset_hu, unit_hu = self.offset_and_unit_hu(low_hu, dose)
        return (units * unit_hu + offset_hu).cpu().numpy()

    def air(self, dose: float | None) -> float:
        """Return what the network sees of −1024 HU."""
        return (max(0.0, self.scaling.air) if self.scaling.clip else self.scaling.air) / self.factor(dose)

    def seen_hu(self, hu: Image) -> Image:
        """Return what `denoise` shows the network. The rest of a denser pixel is added to its output."""
        return np.minimum(hu, self.scaling.limit_hu or math.inf)

    def erased_hu(self, hu: Image) -> Image:
        """Return how far each pixel lies below zero units, or above a clip, where a network cannot return it."""
        seen_hu, lowest_hu = self.seen_hu(hu), self.scaling.offset_hu
        highest_hu = lowest_hu + self.scaling.scale_hu if self.scaling.clip else math.inf
        erased_hu: Image = seen_hu - seen_hu.clip(lowest_hu, highest_hu)
        return erased_hu

    def held(self, units: "Tensor", limit_hu: float) -> "Tensor":
        """Hold patches between air and `limit_hu`, for a module that is bounded in training too.

        The bounds are fixed in network units, so they hold at a dose that it never saw. Add the rest back afterwards.
        """
        air = self.scaling.air / min(map(dose_factor, self.fitted_doses), default=1.0)
        return units.clamp(air, (limit_hu - self.scaling.offset_hu) / self.scaling.scale_hu)
