"""The one way from a model and a series to checked HU, for jobs, `denoise` and `physics` alike."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ldct_bench.core.scan import Image, Scan
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.outputs import checked_denoise


@dataclass(frozen=True)
class SeriesDenoiser:
    """A method whose dose and strength are settled for one series, so that all its slices are treated alike."""

    method: Denoiser
    dose: float | None

    @classmethod
    def settled(cls, method: Denoiser, dose: float | None, sample: Callable[[], Scan]) -> "SeriesDenoiser":
        """Take the stated dose, or else the fitted one whose noise is most like the series'.

        Args:
            sample: Reads the series' `SAMPLE_SLICES`. It is called only if something has to be measured.
        """
        sample = cache(sample)
        if not dose and method.can_tell_doses():
            dose = method.likely_dose(sample().hu)
        return cls(method.for_series(sample), dose if dose and math.isfinite(dose) else None)

    def denoise(self, scan: Scan, names: Sequence[str] = ()) -> Image:
        """Return checked HU for consecutive slices of the series. `names` say which they are, for messages."""
        return checked_denoise(self.method, replace(scan, dose=self.dose), names)
