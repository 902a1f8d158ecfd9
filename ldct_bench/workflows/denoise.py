"""`ldct-bench denoise`: a file or folder in, the same format out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_text
from ldct_bench.core.progress import Display
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image, Scan
from ldct_bench.data.io.export import SeriesWriter, check_input, saturation_notes
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.output_folder import all_or_nothing, refuse_overwriting
from ldct_bench.data.io.scans import consecutive, read_scan
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.survey import SIMULATED_LABEL, ArrayOptions, survey_path
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.dose_tables import SAMPLE_SLICES, series_noise_hu
from ldct_bench.denoisers.series import SeriesDenoiser
from ldct_bench.denoisers.tuned import Tuned
from ldct_bench.registry import require
from ldct_bench.registry.choices import choose
from ldct_bench.workflows.weights.models import context_on, load

_KEPT_NOTES = {
    "beyond": "{:,} pixels lie beyond the window that this network can return, and keep the input's excess over it",
    "guarded": "{:,} pixels keep their input, since the network would have moved them impossibly far",
}


def _unfitted(name: str, device: str) -> Denoiser:
    """A method that works without a run."""
    choice = choose(name)
    require(choice.kind)
    if choice.kind.needs_fit():
        raise UsageError(f"{choice.key} has to be trained first: add --run with a run folder that holds it")
    return choice.kind(
        choice.kind.configure(choice.kind.variant_settings(choice.variant)), context_on(device, choice.kind)
    )


def choose_denoiser(
    name: str, fitted_in: Path | None, *, fold: int, seed: int | None, device: str, sigma_hu: float | None
) -> Denoiser:
    """`fitted_in` is a run folder or a weights file."""
    method = load(fitted_in, name, fold=fold, seed=seed, device=device) if fitted_in else _unfitted(name, device)
    if sigma_hu is not None:
        method.settings = method.configure(method.settings.model_dump(), {"sigma_hu": sigma_hu})
    return method


def _settled(method: Denoiser, series: Sequence[Slice], dose: float | None, display: Display) -> SeriesDenoiser:
    """Settle the series' dose and strength, and print the strength of a classical method that was never fitted."""
    alike = [image for image in series if image.shape == series[0].shape]
    sample = Scan(np.stack([read_hu(image.ref) for image in evenly_spaced(alike, SAMPLE_SLICES)]), dose=dose)
    denoiser = SeriesDenoiser.settled(method, dose, lambda: sample)
    if isinstance(denoiser.method, Tuned) and (sigma_hu := denoiser.method.settings.sigma_hu):
        noise_hu = series_noise_hu(sample.hu)
        measured = "" if noise_hu is None else f"noise {noise_hu:.1f} HU in uniform tissue, "
        display.say(f"{series[0].path.parent}: {measured}sigma {sigma_hu:.1f} HU")
    return denoiser


def _denoised(
    denoiser: SeriesDenoiser, series: Sequence[Slice], display: Display, title: str, kept_px: Counter[str]
) -> Iterator[Image]:
    """Yield each slice to write. Pixels that are not the method's own answer are counted in `kept_px`."""
    method, done = denoiser.method, 0
    for part in [[one] for one in series] if method.slicewise and not method.neighbours else consecutive(series):
        display.step(title, done, len(series))
        method.context.guarded_px.clear()
        scan = read_scan(part)
        output_hu, erased_hu = denoiser.denoise(scan, list(map(str, part))), method.erased_hu(scan.hu)
        kept_px.update(beyond=int(np.count_nonzero(erased_hu)), guarded=sum(method.context.guarded_px))
        yield from output_hu + erased_hu
        done += len(part)


def denoise_files(
    source: Path | str,
    output: Path | str,
    method: Denoiser | str,
    *,
    dose: float | None = None,
    settings: ArrayOptions = None,
    quiet: bool = False,
) -> list[Path]:
    """Write every scan under `source` into the folder `output`, under the same names. Nothing is overwritten.

    Args:
        method: What `load` returns, or the name of a method that needs no training.
        dose: The scans' dose, for a method that was fitted per dose. By default it is told from their noise.

    Returns:
        The files written.

    Raises:
        OutputError: The method returned impossible HU. No file is written.
    """
    if dose is not None and not 0 < dose <= 1:
        raise UsageError(f"the dose {dose:g} is no fraction: write 0.25 for a quarter")
    method = _unfitted(method, "auto") if isinstance(method, str) else method
    source, output, saturated, kept_px = Path(source), Path(output), 0, Counter[str]()
    with Display(quiet) as display, all_or_nothing(output, source) as draft:
        survey = survey_path(source, settings)
        series, names = survey.series(), {one.path: survey.relative(one.path) for one in survey.slices}
        refuse_overwriting((output / name for name in names.values()), output)
        check_input(series, display.step)
        display.warn(survey.warnings())
        drafts = {path: draft / name for path, name in names.items()}
        for count, slices in enumerate(series, start=1):
            denoiser = _settled(method, slices, dose, display)
            outputs = _denoised(denoiser, slices, display, f"series {count} of {len(series)}", kept_px)
            writer = SeriesWriter(slices, drafts, f"Denoised with {method.name}")
            for one, hu in zip(slices, outputs, strict=True):
                writer.add(one, hu)
            saturated += writer.saturated
        for label in {names[one.path].with_name(SIMULATED_LABEL) for one in survey.slices if one.simulated}:
            if not (output / label).exists():
                write_text(draft / label, "The scans in this folder were denoised from a simulated low dose.\n")
        display.warn(saturation_notes(saturated))
        display.warn([_KEPT_NOTES[cause].format(count) for cause, count in kept_px.items() if count])
    return [output / name for name in names.values()]
