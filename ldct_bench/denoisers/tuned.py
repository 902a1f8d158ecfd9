"""The base of classical methods, whose fit tunes one strength."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import PositiveFloat

from ldct_bench.core.errors import UsageError
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image, Pair, Scan
from ldct_bench.core.settings import Settings
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.dose_tables import added_noise_hu, dose_table_row, series_noise_hu, value_at_dose
from ldct_bench.denoisers.validation import mean_psnr, tuning_pairs_by_dose
from ldct_bench.metrics.noise import tissue_noise_hu


def _noise_ratio(hu: Image, typical_hu: float) -> float:
    """Return how much noisier than typical these slices are; one, if that cannot be told."""
    measured = [noise_hu for slice_hu in evenly_spaced(list(hu), 16) if (noise_hu := tissue_noise_hu(slice_hu))]
    return float(np.median(measured) / typical_hu) if measured and np.isfinite(typical_hu) else 1.0


class _Tuning(NamedTuple):
    """Of one dose: its typical noise, the best σ at that noise, and that σ over the added noise."""

    typical_hu: float
    sigma_hu: float
    factor: float


class TunedSettings(Settings):
    """`sigma_hu` fixes the noise level, so that nothing is tuned or measured."""

    sigma_hu: PositiveFloat | None = None


class Tuned(Denoiser):
    """A classical method with one strength σ, tuned per dose.

    σ is k times the noise of the slice at hand, since one dose is twice as noisy in one patient as in another. k
    climbs `factors` for as long as PSNR rises, on slices from training and validation alike. Without a fit, σ is
    `start_factor` times the noise measured in the scan's uniform regions.

    Attributes:
        noise_table: Rows of dose and the typical `tissue_noise_hu`, at which σ is that of `dose_table`. A fit of
            format 1 has none, and takes one σ per dose.
    """

    settings: TunedSettings
    slicewise: ClassVar[bool] = True
    factors: ClassVar[tuple[float, ...]] = (0.5, 0.65, 0.8, 1.0, 1.15, 1.3, 1.5, 1.8, 2.2, 2.7, 3.3, 4.0)
    start_factor: ClassVar[float] = 1.15
    fit_optional: ClassVar[bool] = True
    fit_only_tunes: ClassVar[bool] = True
    noise_table: Image | None = None

    @abstractmethod
    def denoise_slice(self, scan: Scan, sigma_hu: float) -> Image:
        """Denoise a scan of one slice into (rows, columns)."""

    def tuning_pairs(self, pairs: Sequence[Pair]) -> Sequence[Pair]:
        """Return what σ is tuned on, given up to eight pairs of one dose."""
        return pairs

    def _denoise_at(self, sigma_hu: float, scan: Scan) -> Image:
        return np.stack([self.denoise_slice(single_slice, sigma_hu) for single_slice in scan.slices()]).astype(
            np.float32
        )

    def _best_factor(self, pairs: Sequence[Pair], units_hu: Sequence[float], start: float) -> float:
        """Return the factor with the best PSNR, where each pair is denoised with σ = factor × its unit."""
        unit_of = {id(pair.around or pair.low): unit_hu for pair, unit_hu in zip(pairs, units_hu, strict=True)}

        @cache
        def psnr(place: int) -> float:
            return mean_psnr(lambda scan: self._denoise_at(self.factors[place] * unit_of[id(scan)], scan), pairs)

        place = int(np.argmin(np.abs(np.log(np.divide(self.factors, start)))))
        for direction in (1, -1):
            while 0 <= place + direction < len(self.factors) and psnr(place + direction) > psnr(place):
                place += direction
        near = [place - 1, place, place + 1]
        if place in (0, len(self.factors) - 1) or not psnr(place) > min(map(psnr, near)):
            return self.factors[place]
        curvature, slope, _ = np.polyfit(np.log([self.factors[n] for n in near]), list(map(psnr, near)), 2)
        return float(np.exp(-slope / (2 * curvature)))  # the top of the parabola through the best three

    def _tune_one_dose(self, pairs: Sequence[Pair], most: int, start: float) -> _Tuning:
        added_hu = max(added_noise_hu(pairs), 0.01)
        measured = [noise_hu for pair in pairs if (noise_hu := tissue_noise_hu(pair.low.hu[0]))]
        typical_hu = float(np.sqrt(np.mean(np.square(measured)))) if measured else np.nan
        chosen = self.tuning_pairs(evenly_spaced(pairs, most))
        units_hu = [added_hu * _noise_ratio(pair.low.hu, typical_hu) for pair in chosen]
        factor = self._best_factor(chosen, units_hu, start)
        return _Tuning(typical_hu, added_hu * factor, factor)

    def fit(self, train: Sequence[Pair], validation: Sequence[Pair]) -> None:
        if self.settings.sigma_hu:
            return
        pooled, rows, noises = tuning_pairs_by_dose(train, validation), [], []
        factor = self.start_factor  # each dose starts from the last one's
        for done, (dose, pairs) in enumerate(pooled.items()):
            self.context.progress("tuning", done, len(pooled))
            typical_hu, sigma_hu, factor = self._tune_one_dose(pairs, max(2, 8 // len(pooled)), factor)
            rows.append(dose_table_row(pairs, sigma_hu))
            noises.append([dose or np.nan, typical_hu])
            self.context.facts[f"sigma_hu at dose {dose}"] = round(sigma_hu, 2)
        self.dose_table, self.noise_table = np.array(rows), np.array(noises)

    def sigma_hu(self, scan: Scan) -> float:
        """Return the σ with which `scan` is denoised, or for several slices, the σ that is typical of them."""
        if self.settings.sigma_hu:
            return self.settings.sigma_hu
        if self.dose_table is None:
            if (noise_hu := series_noise_hu(scan.hu)) is None:
                raise UsageError("the scan has no uniform tissue to measure its noise in: state --sigma-hu")
            return self.start_factor * noise_hu
        sigma_hu, dose = value_at_dose(self.dose_table, scan.dose, scan.hu), scan.dose or self.likely_dose(scan.hu)
        if self.noise_table is None:
            return sigma_hu
        doses, typical_hu = self.noise_table.T
        same = np.isclose(doses, dose or np.nan, equal_nan=True)
        if len(doses) == 1 and not (dose and np.isfinite(doses[0])):  # either dose is unstated, and may be the other
            same[0] = True
        return sigma_hu * _noise_ratio(scan.hu, typical_hu[same][0]) if same.any() else sigma_hu

    def for_series(self, sample: Callable[[], Scan]) -> Self:
        """Return the method as it denoises one series. Without a fit, σ is settled once for the whole series."""
        if self.dose_table is not None or self.settings.sigma_hu:
            return self
        return type(self)(self.settings.model_copy(update={"sigma_hu": self.sigma_hu(sample())}), self.context)

    def parameters(self) -> int:
        return 0

    def changes(self) -> list[str]:
        """Return a sentence on the settings that are not at their defaults, if there are any."""
        changed = self.settings.model_dump(exclude_defaults=True, exclude={"sigma_hu"})
        if not changed:
            return []
        return [f"Changed from the default: {', '.join(f'{key} {value}' for key, value in changed.items())}."]

    def strength_rule(self) -> str:
        """Say how σ is chosen, for `departures`."""
        if self.settings.sigma_hu:
            return f"fixed at {self.settings.sigma_hu:g} HU"
        if self.dose_table is None:
            return f"{self.start_factor:g} times the noise measured in each series, and not tuned"
        return "a multiple of each slice's noise, tuned per dose"

    def departures(self) -> list[str]:
        return [f"It assumes white noise, which CT noise is not; σ is {self.strength_rule()}.", *self.changes()]

    def denoise(self, scan: Scan) -> Image:
        if self.noise_table is None:
            return self._denoise_at(self.sigma_hu(scan), scan)
        scan = replace(scan, dose=scan.dose or self.likely_dose(scan.hu))
        return np.concatenate(
            [self._denoise_at(self.sigma_hu(single_slice), single_slice) for single_slice in scan.slices()]
        )
