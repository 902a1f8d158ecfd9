"""Values that depend on dose: noise levels, and the strength of a classical method."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from ldct_bench.contract.denoiser import Denoiser
from ldct_bench.contract.scan import BODY_HU, Image, Pair, Scan
from ldct_bench.contract.settings import Settings
from ldct_bench.errors import UsageError
from ldct_bench.scoring.noise import uniform_noise_hu
from ldct_bench.training.validation import by_dose, central_crop, mean_psnr


def added_noise_hu(pairs: Sequence[Pair]) -> float:
    """The standard deviation of low dose minus reference, inside the body where there is one."""
    difference = np.concatenate([(pair.low.hu - pair.reference.hu).ravel() for pair in pairs])
    body = np.concatenate([pair.reference.hu.ravel() > BODY_HU for pair in pairs])
    return float((difference[body] if body.any() else difference).std(dtype=np.float64))


def dose_row(pairs: Sequence[Pair], value: float) -> list[float]:
    """One row of a dose table: the pairs' dose, the noise seen in their uniform regions, and `value`."""
    seen = [noise for pair in pairs if (noise := uniform_noise_hu(pair.low.hu)) is not None]
    return [pairs[0].low.dose or np.nan, float(np.median(seen)) if seen else np.nan, value]


def likely_dose(table: Image | None, hu: Image) -> float | None:
    """The dose in a table of `dose_row`s whose noise is most like that in `hu`, if that can be told."""
    if table is None or len(table) == 1 or np.isnan(table[:, 1]).all() or not (noise_hu := uniform_noise_hu(hu)):
        return None
    return float(table[np.nanargmin(np.abs(np.log(table[:, 1] / noise_hu))), 0])


def value_at(table: Image, dose: float | None, hu: Image) -> float:
    """Look a noise-like value up in a table of `dose_row`s.

    An unseen dose takes the nearest row's value times √(that dose / this dose), as quantum noise scales.
    An unknown dose is the `likely_dose`, or the median one.
    """
    doses, _, values = table.T
    dose = dose or likely_dose(table, hu)
    if dose and np.isfinite(dose) and not np.isnan(doses).all():
        nearest = np.nanargmin(np.abs(np.log(doses / dose)))
        return float(values[nearest] * np.sqrt(doses[nearest] / dose))
    return float(np.median(values))


class TunedSettings(Settings):
    """`sigma_hu` fixes the noise level, so that nothing is tuned or measured."""

    sigma_hu: PositiveFloat | None = None


class Tuned(Denoiser):
    """A classical method with one strength σ, tuned per dose.

    σ = k·σ₀. σ₀ is the noise added to the training pairs. k climbs `factors` from `start_factor` for as long
    as PSNR on validation crops rises. Without a fit, σ is `start_factor` times the noise measured in the
    scan's uniform regions.
    """

    settings: TunedSettings
    slicewise: ClassVar[bool] = True
    factors: ClassVar[tuple[float, ...]] = (0.5, 0.65, 0.8, 1.0, 1.15, 1.3, 1.5, 1.8, 2.2, 2.7, 3.3, 4.0)
    start_factor: ClassVar[float] = 1.15
    fit_optional: ClassVar[bool] = True

    @abstractmethod
    def denoise_slice(self, scan: Scan, sigma_hu: float) -> Image:
        """Denoise a scan of one slice into (rows, columns)."""

    def tuning_pairs(self, validation: Sequence[Pair]) -> Sequence[Pair]:
        """What σ is tuned on, given up to three validation pairs of one dose."""
        return [central_crop(pair, max(64, min(pair.low.hu.shape[1:]) * 3 // 8)) for pair in validation]

    def _denoise_at(self, sigma_hu: float, scan: Scan) -> Image:
        return np.stack([self.denoise_slice(one, sigma_hu) for one in scan.slices()]).astype(np.float32)

    def _best_factor(self, crops: Sequence[Pair], noise_hu: float) -> float:
        @cache
        def psnr(place: int) -> float:
            return mean_psnr(partial(self._denoise_at, self.factors[place] * noise_hu), crops)

        place = self.factors.index(self.start_factor)
        for direction in (1, -1):
            while 0 <= place + direction < len(self.factors) and psnr(place + direction) > psnr(place):
                place += direction
        return self.factors[place]

    def fit(self, train: Sequence[Pair], validation: Sequence[Pair]) -> None:
        if self.settings.sigma_hu:
            return
        training, validating, rows = by_dose(train, most=16), by_dose(validation, most=3), []
        for done, (dose, pairs) in enumerate(training.items()):
            self.context.progress("tuning", done, len(training))
            noise_hu = max(added_noise_hu(pairs), 0.01)
            sigma_hu = noise_hu * self._best_factor(self.tuning_pairs(validating.get(dose, [])), noise_hu)
            rows.append(dose_row(pairs, sigma_hu))
            self.context.facts[f"sigma_hu at dose {dose}"] = round(sigma_hu, 2)
        self.dose_table = np.array(rows)

    def sigma_hu(self, scan: Scan) -> float:
        """The σ with which `scan` is denoised."""
        if self.settings.sigma_hu:
            return self.settings.sigma_hu
        if self.dose_table is not None:
            return value_at(self.dose_table, scan.dose, scan.hu)
        if (noise_hu := uniform_noise_hu(scan.hu)) is None:
            raise UsageError("the scan has no uniform tissue to measure its noise in: state --sigma-hu")
        return self.start_factor * noise_hu

    def changes(self) -> list[str]:
        """A sentence on the settings that are not at their defaults, if there are any."""
        changed = self.settings.model_dump(exclude_defaults=True, exclude={"sigma_hu"})
        return [f"Changed from the default: {', '.join(f'{key} {value}' for key, value in changed.items())}."] * bool(
            changed
        )

    def departures(self) -> list[str]:
        sigma_hu = self.settings.sigma_hu
        how = f"fixed at {sigma_hu:g} HU" if sigma_hu else "tuned per dose, whatever the kernel, on validation crops"
        return [f"It assumes white noise, which CT noise is not; σ is {how}.", *self.changes()]

    def denoise(self, scan: Scan) -> Image:
        return self._denoise_at(self.sigma_hu(scan), scan)
