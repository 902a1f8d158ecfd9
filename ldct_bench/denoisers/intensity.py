"""The scale on which a network sees HU."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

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
        clip: Clip to `clip_hu`, or else network units to [0, 1], as QAE's authors do.
        per_slice: Take offset and scale from each low-dose slice, after any clip: its mean and variance, as CNCL's
            authors do; with `mean-sd`, its mean and SD; with `min-max`, those that map it onto `min_max_range`.
        by_dose: In a fit on several doses, multiply the scale by √(0.25/dose), so that the network meets noise of
            one size. It has no effect with `clip` or `per_slice`.
        limit_hu: `denoise` shows the network HU up to this, and adds the rest of a denser pixel back.
    """

    offset_hu: float = 0.0
    scale_hu: PositiveFloat = 400.0
    clip: bool = False
    clip_hu: tuple[float, float] | None = None
    per_slice: bool | Literal["mean-sd", "min-max"] = False
    min_max_range: tuple[float, float] = (0.0, 1.0)
    by_dose: bool = True
    limit_hu: PositiveFloat | None = None

    @property
    def air(self) -> float:
        """−1024 HU in network units."""
        return (PADDING_HU - self.offset_hu) / self.scale_hu

    @property
    def window_hu(self) -> tuple[float, float]:
        """What `clip` clips to."""
        return self.clip_hu or (self.offset_hu, self.offset_hu + self.scale_hu)

    @property
    def window(self) -> tuple[float, float]:
        """The same in network units. It has no bounds without `clip`, or where each slice has its own."""
        if not self.clip or (self.per_slice and self.clip_hu):
            return -math.inf, math.inf
        if not self.clip_hu:
            return 0.0, 1.0
        return (self.clip_hu[0] - self.offset_hu) / self.scale_hu, (self.clip_hu[1] - self.offset_hu) / self.scale_hu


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

    def _clipped(self, hu: Any) -> Any:
        return hu.clip(*self.scaling.clip_hu) if self.scaling.clip and self.scaling.clip_hu else hu

    def offset_and_unit_hu(self, low_hu: "Image | Tensor", dose: float | None) -> tuple[Any, Any]:
        """Return the HU that the network sees as zero, and the HU per network unit, for this low-dose slice.

        They are numbers for an array. For a tensor they may be tensors, so that a graph can hold the rule.
        """
        if not (rule := self.scaling.per_slice):
            return self.scaling.offset_hu, self.scaling.scale_hu * self.factor(dose)
        hu = self._clipped(low_hu)
        if rule == "min-max":
            low, high = self.scaling.min_max_range
            unit_hu = (hu.max() - hu.min()).clip(1.0, None) / (high - low)
            return hu.min() - low * unit_hu, unit_hu
        variance = ((hu - hu.mean()) ** 2).mean().clip(1.0, None)
        return hu.mean(), variance**0.5 if rule == "mean-sd" else variance

    def to_network(self, hu: "Tensor", low_hu: "Image | Tensor", dose: float | None) -> "Tensor":
        offset_hu, unit_hu = self.offset_and_unit_hu(low_hu, dose)
        units: Tensor = (self._clipped(hu) - offset_hu) / unit_hu
        return units.clamp(0, 1) if self.scaling.clip and not self.scaling.clip_hu else units

    def to_hu(self, units: "Tensor", low_hu: "Image | Tensor", dose: float | None) -> "Tensor":
        offset_hu, unit_hu = self.offset_and_unit_hu(low_hu, dose)
        hu: Tensor = units * unit_hu + offset_hu
        return hu

    def air(self, dose: float | None) -> float:
        """Return what the network sees of −1024 HU."""
        if self.scaling.per_slice == "min-max":
            return self.scaling.min_max_range[0]
        return max(self.scaling.window[0], self.scaling.air) / self.factor(dose)

    def seen_hu(self, hu: "Image | Tensor") -> Any:
        """Return what `denoise` shows the network. The rest of a denser pixel is added to its output."""
        return hu.clip(None, self.scaling.limit_hu or math.inf)

    def erased_hu(self, hu: Image, output_range: tuple[float, float]) -> Image:
        """Return how far each pixel lies beyond a clip, or beyond the network units that a network can return."""
        scaling, seen_hu = self.scaling, self.seen_hu(hu)
        kept_hu = self._clipped(seen_hu)
        if not scaling.per_slice:
            for bounds in (scaling.window, output_range):
                kept_hu = kept_hu.clip(*(scaling.offset_hu + bound * scaling.scale_hu for bound in bounds))
        erased_hu: Image = seen_hu - kept_hu
        return erased_hu

    def held(self, units: "Tensor", limit_hu: float) -> "Tensor":
        """Hold patches between air and `limit_hu`, for a module that is bounded in training too.

        The bounds are fixed in network units, so they hold at a dose that it never saw. Add the rest back afterwards.
        """
        air = self.scaling.air / min(map(dose_factor, self.fitted_doses), default=1.0)
        return units.clamp(air, (limit_hu - self.scaling.offset_hu) / self.scaling.scale_hu)
