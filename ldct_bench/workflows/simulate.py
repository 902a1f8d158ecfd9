"""`ldct-bench simulate`: a paired set from normal-dose scans alone."""

import math
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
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
    spacing_mm = (pixel_mm, pixel_mm) if pixel_mm else slices[0].spacing_mm
    if spacing_mm is None:
        raise UsageError(f"{slices[0].path} states no pixel size, which the projections need: add --pixel-mm")
    try:
        model = NoiseModel.measure([read_hu(one.ref) for one in evenly_spaced(slices, 6)], spacing_mm, seed)
    except ValueError as error:
        raise UsageError(f"{slices[0].path}: {error}. Check its pixel size, or state --pixel-mm") from None
    if model is None:
        raise UsageError(f"{slices[0].path} has no noise to measure in uniform soft tissue: leave it out")
    return model


def _write_series(
    slices: Sequence[Slice], folders: Sequence[Path], doses: Sequence[float], lowered: Iterable[Iterable[Image]]
) -> int:
    """A copy into the first folder, and each dose into one of the others. Returns how many pixels saturated."""
    files = dict.fromkeys(one.path for one in slices)
    clash = len({path.name for path in files}) < len(files)
    named = {path: f"{n:05d}-{path.name}" if clash else path.name for n, path in enumerate(files)}
    full, *lows = ({path: folder / name for path, name in named.items()} for folder in folders)
    folders[0].mkdir(parents=True)
    if slices[0].ref.format == "itk":  # its pixels may lie in a second file
        copier = SeriesWriter(slices, full, "")
        for one in slices:
            copier.add(one, read_hu(one.ref))
    else:
        for path, target in full.items():
            shutil.copyfile(path, target)
    writers = [SeriesWriter(slices, low, f"Simulated {dose_label(d)}") for d, low in zip(doses, lows, strict=True)]
    for one, images in zip(slices, lowered, strict=True):
        for writer, hu in zip(writers, images, strict=True):
            writer.add(one, hu)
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
        yield from in_threads(lower, list(enumerate(slices_hu, start=first)), lambda *_: None)


def _fractions(doses: str | float | Iterable[float]) -> list[float]:
    """Return each dose once, from the highest down."""
    try:
        fractions = {float(dose) for dose in listed(doses)}
    except ValueError:
        raise UsageError(f"cannot read the doses {doses!r}: write fractions, as in --doses 0.5,0.25") from None
    if not fractions or not all(0 < dose < 1 for dose in fractions):
        raise UsageError("doses are fractions between 0 and 1: write --doses 0.5,0.25")
    return sorted(fractions, reverse=True)


def simulate_files(
    source: Path | str,
    output: Path | str,
    doses: str | float | Sequence[float] = 0.25,
    *,
    seed: int = 0,
    pixel_mm: float | None = None,
    settings: ArrayOptions = None,
    quiet: bool = False,
) -> Path:
    """Write copies of the scans, each lower dose in the same format, and a manifest that `run` reads.

    Returns:
        The manifest.
    """
    if seed < 0 or (pixel_mm is not None and not 0 < pixel_mm < math.inf):
        raise UsageError("--seed cannot be negative, and --pixel-mm must be positive")
    doses, source, output, saturated = _fractions(doses), Path(source), Path(output), 0
    tops = ["full", *(f"dose-{dose:g}" for dose in doses)]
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
        stated = survey.settings
        how_to_read = [*(stated.hu_scale or (None, None)), stated.slice_axis, as_text(",".join(stated.array))]
        for count, (slices, model, subject, named) in enumerate(
            zip(series, models, subjects, names.values(), strict=True), 1
        ):
            folders = [f"{top}/series-{count:03d}" for top in tops]
            progress = partial(display.step, f"series {count} of {len(series)}", total=len(slices))
            lowered = _lowered(slices, model, doses, (seed, count), progress)
            saturated += _write_series(slices, [draft / folder for folder in folders], doses, lowered)
            for dose, folder in zip(doses, folders[1:], strict=True):
                rows.append([subject, folder, folders[0], dose, named.role, "simulated here", *how_to_read])
        write_table(draft / "pairs.csv", pd.DataFrame(rows, columns=_MANIFEST_COLUMNS))
        display.warn(saturation_notes(saturated))
    return output / "pairs.csv"
