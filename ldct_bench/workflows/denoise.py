"""`ldct-bench denoise`: a file, a folder or an array in, the same form out."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_text
from ldct_bench.core.progress import Display
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image, Scan, check_dose
from ldct_bench.data.io.export import SeriesWriter, check_input, saturation_notes
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.output_folder import all_or_nothing, refuse_overwriting
from ldct_bench.data.io.scans import consecutive, read_scan
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.survey import SIMULATED_LABEL, ArrayOptions, array_settings, survey_path
from ldct_bench.denoisers.applying import denoise_array, denoise_to_keep, kept_notes, settle_series, takes_single_slices
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.dose_tables import SAMPLE_SLICES
from ldct_bench.denoisers.series import SeriesDenoiser
from ldct_bench.workflows.configs.config import path_argument
from ldct_bench.workflows.configs.keywords import FilePath, FilePaths, NameList
from ldct_bench.workflows.pipeline.loading import load


def _sample(series: Sequence[Slice], dose: float | None) -> Scan:
    """Read the slices on which a series' noise is measured."""
    alike = [image for image in series if image.shape == series[0].shape]
    return Scan(np.stack([read_hu(image.ref) for image in evenly_spaced(alike, SAMPLE_SLICES)]), dose=dose)


def _denoised(
    denoiser: SeriesDenoiser, series: Sequence[Slice], display: Display, title: str, kept_px: Counter[str]
) -> Iterator[Image]:
    """Yield each slice to write."""
    done = 0
    for part in [[image] for image in series] if takes_single_slices(denoiser.method) else consecutive(series):
        display.step(title, done, len(series))
        yield from denoise_to_keep(denoiser, read_scan(part), list(map(str, part)), kept_px)
        done += len(part)


def denoise_files(
    source: FilePath,
    output: FilePath,
    method: Denoiser | str,
    *,
    dose: float | None = None,
    settings: ArrayOptions = None,
    quiet: bool = False,
) -> list[Path]:
    """Write every scan under `source` into the folder `output`, under the same names. `denoise` does this for a path.

    Args:
        method: What `load` returns, or the name of a method that needs no training.
        dose: The scans' dose, as a fraction. By default it is told from each series' noise.
        settings: A table with the keys `hu_scale`, `slice_axis` and `array`, which `denoise` explains.
        quiet: Show no progress and no notes.

    Returns:
        The files written. Nothing is overwritten.

    Raises:
        OutputError: The method returned impossible HU. No file is written.

    Example:
        >>> files = ldct_bench.denoise_files("low.npy", "blurred", "gaussian")
    """
    check_dose(dose)
    method = method if isinstance(method, Denoiser) else load(method=method)
    source, output = path_argument(source, "source"), path_argument(output, "output")
    saturated_px, kept_px = 0, Counter[str]()
    with Display(quiet) as display, all_or_nothing(output, source) as draft:
        survey = survey_path(source, settings)
        series, names = survey.series(), {image.path: survey.relative(image.path) for image in survey.slices}
        refuse_overwriting((output / name for name in names.values()), output)
        check_input(series, display.step)
        display.warn(survey.warnings())
        drafts = {path: draft / name for path, name in names.items()}
        for count, slices in enumerate(series, start=1):
            denoiser = settle_series(method, _sample(slices, dose), str(slices[0].path.parent), display)
            outputs = _denoised(denoiser, slices, display, f"series {count} of {len(series)}", kept_px)
            writer = SeriesWriter(slices, drafts, f"Denoised with {method.name}")
            for image, hu in zip(slices, outputs, strict=True):
                writer.add(image, hu)
            saturated_px += writer.saturated
        for label in {names[image.path].with_name(SIMULATED_LABEL) for image in survey.slices if image.simulated}:
            if not (output / label).exists():
                write_text(draft / label, "The scans in this folder were denoised from a simulated low dose.\n")
        display.warn(saturation_notes(saturated_px))
        display.warn(kept_notes(kept_px))
    return [output / name for name in names.values()]


def denoise(
    source: FilePath | ArrayLike | Scan,
    output: FilePath | None = None,
    *,
    method: Denoiser | str = "",
    run: FilePath | None = None,
    weights: FilePath | None = None,
    sigma_hu: float | None = None,
    dose: float | None = None,
    fold: int = 0,
    seed: int | None = None,
    device: str = "auto",
    plugins: FilePaths | None = None,
    config: FilePath | None = None,
    hu_scale: tuple[float, float] | None = None,
    slice_axis: int | None = None,
    array: NameList = (),
    quiet: bool = False,
) -> Image | list[Path]:
    """Denoise an array, or the scans in a file or folder, as `ldct-bench denoise` does.

    An array is checked and denoised as one series, just as a .npy file of it would be.

    Args:
        source: HU as (rows, columns) or (slices, rows, columns), a `Scan`, or the path of a file or folder.
        output: For a path: the folder to write into. Nothing in it is overwritten.
        method: A method's name, or what `load` returns.
        run: The run folder in which `method` was fitted. A classical method needs none.
        weights: A weights file or `hub:NAME`, in place of `method` and `run`.
        sigma_hu: The noise level for a classical method. By default it is measured in each series.
        dose: The scans' dose, as a fraction. By default it is told from each series' noise.
        fold: Which fold's fit.
        seed: Which seed's fit. By default, the lowest.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        plugins: The files that define the method, if it is not built in.
        config: A config file. Only its `plugins` and its `[define]` tables are used.
        hu_scale: Slope and intercept for values that are not HU: HU = slope · value + intercept. `(1, 0)` vouches for
            HU that do not look it, such as a crop of liver.
        slice_axis: The axis along which a 3-D array stacks its slices.
        array: Which array of a .mat, .npz or HDF5 file.
        quiet: Show no progress and no notes.

    Returns:
        For an array, float32 HU of the same shape. For a path, the files written, in their sources' format and scale.

    Raises:
        UsageError: The values cannot be HU, or there is no such method.
        OutputError: The method returned impossible HU. No file is written.

    Example:
        >>> denoised_hu = ldct_bench.denoise(low_hu, method="redcnn", run="runs/first")
        >>> files = ldct_bench.denoise("low.npy", "denoised", method="redcnn", run="runs/first")
    """
    if isinstance(source, str | os.PathLike) == (output is None):
        raise UsageError("write denoise(ARRAY, method=...) to get an array back, or denoise(PATH, FOLDER, method=...)")
    if run and weights:
        raise UsageError("a method comes from a run folder or from a weights file: give --run or --weights, not both")
    check_dose(dose)
    settings = array_settings({"hu_scale": hu_scale, "slice_axis": slice_axis, "array": array})
    loading: dict[str, Any] = {"fold": fold, "seed": seed, "sigma_hu": sigma_hu, "plugins": plugins, "config": config}
    if not isinstance(method, Denoiser):
        method = load(weights or run, method, device=device, quiet=quiet, **loading)
    elif run or weights or device != "auto" or seed is not None or any(loading.values()):
        raise UsageError("this method is loaded already: give its run, seed, device and the like to `load` instead")
    if isinstance(source, str | os.PathLike):
        assert output is not None
        return denoise_files(source, output, method, dose=dose, settings=settings, quiet=quiet)
    return denoise_array(method, source, dose=dose, settings=settings, quiet=quiet)
