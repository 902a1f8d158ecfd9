"""The two controls in every run: no denoising, and the simplest possible."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import PositiveFloat
from scipy import ndimage, optimize

from ldct_bench import (
    Denoiser,
    Image,
    Pair,
    Scan,
    Settings,
    dose_table_row,
    mean_psnr,
    register,
    tuning_pairs_by_dose,
    value_at_dose,
)

UNTUNED_WIDTH_PX = 0.7


@register("input")
class Input(Denoiser):
    """The low-dose scan as it is."""

    title = "Input"
    control = slicewise = single_threaded = True
    seeded = False

    def denoise(self, scan: Scan) -> Image:
        return scan.hu.copy()

    def parameters(self) -> int:
        return 0


class GaussianSettings(Settings):
    """`sigma_px` fixes the blur's width, so that nothing is tuned."""

    sigma_px: PositiveFloat | None = None


def blur(sigma_px: float, scan: Scan) -> Image:
    blurred: Image = ndimage.gaussian_filter(scan.hu, (0, sigma_px, sigma_px))
    return blurred


def _loss(pairs: Sequence[Pair], sigma_px: float) -> float:
    return -mean_psnr(partial(blur, sigma_px), pairs)


@register("gaussian")
class Gaussian(Denoiser):
    """An in-plane blur, whose width per dose gives the best PSNR on training and validation slices."""

    settings: GaussianSettings
    title = "Gaussian"
    control = slicewise = single_threaded = True
    seeded = False
    fit_optional = fit_only_tunes = True

    def fit(self, train: Sequence[Pair], validation: Sequence[Pair]) -> None:
        if self.settings.sigma_px:
            return
        rows = []
        for dose, pairs in tuning_pairs_by_dose(train, validation).items():
            search = optimize.minimize_scalar(partial(_loss, pairs), bounds=(0.1, 3), options={"xatol": 0.01})
            sigma_px = float(search.x)
            rows.append(dose_table_row(pairs, sigma_px))
            self.context.facts[f"sigma_px at dose {dose}"] = round(sigma_px, 2)
        self.dose_table = np.array(rows)

    def parameters(self) -> int:
        return 0

    def denoise(self, scan: Scan) -> Image:
        if self.dose_table is None:
            return blur(self.settings.sigma_px or UNTUNED_WIDTH_PX, scan)
        return blur(value_at_dose(self.dose_table, scan.dose, scan.hu), scan)
