"""Denoising a user's own scans for them to keep. Files and arrays take the same steps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ldct_bench.core.progress import Display
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image, Scan
from ldct_bench.data.io.in_memory import read_stack
from ldct_bench.data.survey import ArraySettings
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.dose_tables import SAMPLE_SLICES, series_noise_hu
from ldct_bench.denoisers.series import SeriesDenoiser
from ldct_bench.denoisers.tuned import Tuned

_KEPT_NOTES = {
    "beyond": "{:,} pixels lie beyond the window that this network can return, and keep the input's excess over it",
    "guarded": "{:,} pixels keep their input, since the network would have moved them impossibly far",
}


def takes_single_slices(method: Denoiser) -> bool:
    return method.slicewise and not method.neighbours


def settle_series(method: Denoiser, sample: Scan, name: str, display: Display) -> SeriesDenoiser:
    """Settle a series' dose and strength on its sample, and print the strength of a method that was never fitted."""
    denoiser = SeriesDenoiser.settled(method, sample.dose, lambda: sample)
    if isinstance(denoiser.method, Tuned) and (sigma_hu := denoiser.method.settings.sigma_hu):
        noise_hu = series_noise_hu(sample.hu)
        measured = "" if noise_hu is None else f"noise {noise_hu:.1f} HU in uniform tissue, "
        display.say(f"{name}: {measured}sigma {sigma_hu:.1f} HU")
    return denoiser


def denoise_to_keep(denoiser: SeriesDenoiser, scan: Scan, names: Sequence[str], kept_px: Counter[str]) -> Image:
    """Denoise consecutive slices, and put back what the method's window cuts off.

    Pixels that are not the method's own answer are counted in `kept_px`.
    """
    method = denoiser.method
    method.context.guarded_px.clear()
    output_hu, erased_hu = denoiser.denoise(scan, names), method.erased_hu(scan.hu)
    kept_px.update(beyond=int(np.count_nonzero(erased_hu)), guarded=sum(method.context.guarded_px))
    return output_hu + erased_hu


def kept_notes(kept_px: Counter[str]) -> list[str]:
    return [_KEPT_NOTES[cause].format(count) for cause, count in kept_px.items() if count]


def denoise_array(
    method: Denoiser,
    array: ArrayLike | Scan,
    *,
    dose: float | None = None,
    settings: ArraySettings | None = None,
    quiet: bool = False,
) -> Image:
    """Denoise an array as one series, and return float32 HU in its shape."""
    stack = read_stack(array, "the array", settings or ArraySettings())
    scan = replace(array, hu=stack.hu) if isinstance(array, Scan) else Scan(stack.hu)
    sample = Scan(scan.hu[evenly_spaced(range(len(scan.hu)), SAMPLE_SLICES)], dose=dose or scan.dose)
    outputs_hu, kept_px = list[Image](), Counter[str]()
    with Display(quiet) as display:
        denoiser = settle_series(method, sample, "the array", display)
        for part in scan.slices() if takes_single_slices(method) else [scan]:
            display.step("denoising", len(outputs_hu), len(scan.hu))
            names = [f"slice {len(outputs_hu) + number}" for number in range(len(part.hu))]
            outputs_hu.extend(denoise_to_keep(denoiser, part, names, kept_px))
        display.warn(kept_notes(kept_px))
    return stack.like_the_array(np.stack(outputs_hu))
