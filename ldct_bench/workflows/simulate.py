"""`ldct-bench simulate`: a paired set from normal-dose scans alone."""

import math
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import pandas as pd

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_text
from ldct_bench.core.names import listed
from ldct_bench.core.progress import Display
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import Image
from ldct_bench.core.spreadsheet import as_text
from ldct_bench.core.threads import cores, in_threads
from ldct_bench.data.index import dose_label
from ldct_bench.data.io.export import SeriesWriter, check_input, saturation_notes
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.io.output_folder import all_or_nothing, refuse_overwriting
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.naming import Named, names_a_low_dose, subjects_of
from ldct_bench.data.survey import SIMULATED_LABEL, ArrayOptions, Survey, survey_path
from ldct_bench.imaging.noise_insertion import NoiseModel
from ldct_bench.store.tables import write_table
from ldct_bench.workflows.configs.config import path_argument
from ldct_bench.workflows.configs.keywords import DoseList, FilePath, NameList

_MOST_SLICES_AT_ONCE = 8
_MANIFEST_COLUMNS = ["subject", "low", "full", "dose", "split", "origin", "slope", "intercept", "slice axis", "array"]


def _is_low_dose(image: Slice, named: Named, root: Path) -> bool:
    """Tell whether a slice's header or path leaves no doubt that it is a low dose."""
    in_header = re.search(r"_QD_|low[ _]dose images", f"{image.patient_name} {image.description}", re.IGNORECASE)
    in_path = named.side != "full" and any(map(names_a_low_dose, image.path.relative_to(root.parent).parts))
    return bool(in_header or in_path or image.made_here or image.simulated)


def _normal_dose(survey: Survey) -> tuple[list[list[Slice]], dict[Slice, Named]]:
    """Return the series that are no low dose, and the names of their first slices. The survey notes the others."""
    assert survey.root is not None
    series = {slices[0]: slices for slices in survey.series()}
    names = {
        image: named for image, named in survey.names(series).items() if not _is_low_dose(image, named, survey.root)
    }
    if not names:
        raise UsageError(
            f"{survey.root} holds only scans that headers or paths name as low dose: give it normal-dose ones"
        )
    # A wrapper folder called LDCT says nothing; beside a normal dose, a low one is left out.
    names = {image: named for image, named in names.items() if named.side != "low"} or names
    survey.notes |= {f"low-dose series, left out: {image.path.parent}": None for image in series if image not in names}
    return [series[image] for image in names], names


def _model(slices: Sequence[Slice], pixel_mm: float | None, seed: int) -> NoiseModel:
    """Measure a series' noise, to which the inserted noise is matched."""
    spacing_mm = (pixel_mm, pixel_mm) if pixel_mm else slices[0].spacing_mm
    if spacing_mm is None:
        raise UsageError(f"{slices[0].path} states no pixel size, which the projections need: add --pixel-mm")
    try:
        model = NoiseModel.measure([read_hu(image.ref) for image in evenly_spaced(slices, 6)], spacing_mm, seed)
    except ValueError as error:
        raise UsageError(f"{slices[0].path}: {error}. Check its pixel size, or state --pixel-mm") from None
    if model is None:
        raise UsageError(f"{slices[0].path} has no noise to measure in uniform soft tissue: leave it out")
    return model


def _write_series(
    slices: Sequence[Slice], folders: Sequence[Path], doses: Sequence[float], lowered: Iterable[Iterable[Image]]
) -> int:
    """Copy a series into the first folder, write each dose into one of the others, and count saturated pixels."""
    files = dict.fromkeys(image.path for image in slices)
    clash = len({path.name for path in files}) < len(files)
    names = {path: f"{n:05d}-{path.name}" if clash else path.name for n, path in enumerate(files)}
    full, *lows = ({path: folder / name for path, name in names.items()} for folder in folders)
    folders[0].mkdir(parents=True)
    if slices[0].ref.format == "itk":  # its pixels may lie in a second file
        copier = SeriesWriter(slices, full, "")
        for image in slices:
            copier.add(image, read_hu(image.ref))
    else:
        for path, target in full.items():
            shutil.copyfile(path, target)
    writers = [
        SeriesWriter(slices, low, f"Simulated {dose_label(dose)}") for dose, low in zip(doses, lows, strict=True)
    ]
    for image, doses_hu in zip(slices, lowered, strict=True):
        for writer, hu in zip(writers, doses_hu, strict=True):
            writer.add(image, hu)
    for dose, folder in zip(doses, folders[1:], strict=True):
        write_text(folder / SIMULATED_LABEL, f"The scans in this folder are a simulated {dose_label(dose)}.\n")
    return sum(writer.saturated for writer in writers)


def _lowered(
    slices: Sequence[Slice],
    model: NoiseModel,
    doses: Sequence[float],
    seed: Sequence[int],
    progress: Callable[[int], None],
) -> Iterator[list[Image]]:
    """Yield each slice at all doses. Every slice has its own generator, so they can be made side by side."""

    def lower(numbered: tuple[int, Image]) -> list[Image]:
        number, hu = numbered
        return list(model.lower(hu, doses, np.random.default_rng([*seed, number])))

    for first in range(0, len(slices), at_once := min(cores(), _MOST_SLICES_AT_ONCE)):
        progress(first)
        slices_hu = [read_hu(image.ref) for image in slices[first : first + at_once]]
        yield from in_threads(lower, list(enumerate(slices_hu, start=first)))


def _fractions(doses: DoseList) -> list[float]:
    """Return each dose once, from the highest down."""
    try:
        fractions = {float(dose) for dose in listed(doses)}
    except (ValueError, TypeError):
        raise UsageError(f"cannot read the doses {doses!r}: write fractions, as in --doses 0.5,0.25") from None
    if not fractions or not all(0 < dose < 1 for dose in fractions):
        raise UsageError("doses are fractions between 0 and 1: write --doses 0.5,0.25")
    return sorted(fractions, reverse=True)


def simulate_files(
    source: FilePath,
    output: FilePath,
    doses: DoseList = 0.25,
    *,
    seed: int = 0,
    pixel_mm: float | None = None,
    settings: ArrayOptions = None,
    quiet: bool = False,
) -> Path:
    """Do what `simulate` does, with its `hu_scale`, `slice_axis` and `array` as the keys of one table, `settings`.

    Example:
        >>> manifest = ldct_bench.simulate_files("full.npy", "lowered", pixel_mm=4, settings={"slice_axis": 0})
    """
    if not (isinstance(seed, Integral) and seed >= 0):
        raise UsageError(f"the seed {seed!r} must be a whole number, and cannot be negative")
    if pixel_mm is not None and not (isinstance(pixel_mm, Real) and 0 < pixel_mm < math.inf):
        raise UsageError(f"the pixel size {pixel_mm!r} must be positive, in mm")
    source, output = path_argument(source, "source"), path_argument(output, "output")
    fractions, saturated = _fractions(doses), 0
    tops = ["full", *(f"dose-{dose:g}" for dose in fractions)]
    rows = []

    with Display(quiet) as display, all_or_nothing(output, source) as draft:
        refuse_overwriting([output / name for name in (*tops, "pairs.csv")], output)
        series, names = _normal_dose(survey := survey_path(source, settings))
        subjects = subjects_of(list(names.items()))
        check_input(series, display.step)
        models = []
        for count, slices in enumerate(series):
            display.step("measuring the scans' noise", count, len(series))
            models.append(_model(slices, pixel_mm, seed))
        display.warn(survey.warnings())
        arrays = survey.settings
        how_to_read = [*(arrays.hu_scale or (None, None)), arrays.slice_axis, as_text(",".join(arrays.array))]
        for count, (slices, model, subject, named) in enumerate(
            zip(series, models, subjects, names.values(), strict=True), 1
        ):
            folders = [f"{top}/series-{count:03d}" for top in tops]
            progress = partial(display.step, f"series {count} of {len(series)}", total=len(slices))
            lowered = _lowered(slices, model, fractions, (seed, count), progress)
            saturated += _write_series(slices, [draft / folder for folder in folders], fractions, lowered)
            for dose, folder in zip(fractions, folders[1:], strict=True):
                rows.append([subject, folder, folders[0], dose, named.role, "simulated here", *how_to_read])
        write_table(draft / "pairs.csv", pd.DataFrame(rows, columns=_MANIFEST_COLUMNS))
        display.warn(saturation_notes(saturated))
    return output / "pairs.csv"


def simulate(
    source: FilePath,
    output: FilePath,
    doses: DoseList = 0.25,
    *,
    seed: int = 0,
    pixel_mm: float | None = None,
    hu_scale: tuple[float, float] | None = None,
    slice_axis: int | None = None,
    array: NameList = (),
    quiet: bool = False,
) -> Path:
    """Make lower doses from normal-dose scans, as `ldct-bench simulate` does. The result is a paired set for `run`.

    Args:
        source: A file or folder of normal-dose scans.
        output: The folder to write into: a copy of the scans, and each dose in the same format.
        doses: Fractions of the normal dose.
        seed: Seeds the inserted noise.
        pixel_mm: The pixel size, for files that state none.
        hu_scale: Slope and intercept for values that are not HU: HU = slope · value + intercept.
        slice_axis: The axis along which a 3-D array stacks its slices.
        array: Which array of a .mat, .npz or HDF5 file.
        quiet: Show no progress and no notes.

    Returns:
        The manifest of the pairs, which `run` takes as its `data`.

    Example:
        >>> manifest = ldct_bench.simulate("full.npy", "pairs", doses=[0.5, 0.25], pixel_mm=4)
    """
    settings = {"hu_scale": hu_scale, "slice_axis": slice_axis, "array": array}
    return simulate_files(source, output, doses, seed=seed, pixel_mm=pixel_mm, settings=settings, quiet=quiet)
