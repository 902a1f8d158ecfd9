"""`ldct-bench simulate`: a paired set from normal-dose scans alone."""

import csv
import io
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ldct_bench.data.export import SeriesWriter, refuse_overwriting
from ldct_bench.data.images import read_hu
from ldct_bench.data.index import dose_label
from ldct_bench.data.naming import Named, read_names, subjects_of
from ldct_bench.data.slices import Slice
from ldct_bench.data.spreadsheet import as_text
from ldct_bench.data.survey import ArraySettings, survey_path
from ldct_bench.errors import UsageError
from ldct_bench.progress import Display
from ldct_bench.simulation.insertion import NoiseModel
from ldct_bench.store.files import replacing, write_text
from ldct_bench.training.validation import spread


def _is_low_dose(one: Slice, named: Named) -> bool:
    said = re.search(r"_QD_|low[ _]dose images", f"{one.patient_name} {one.description}", re.IGNORECASE)
    return bool(said) or one.made_here or named.side == "low"


def _model(slices: Sequence[Slice], pixel_mm: float | None, seed: int) -> NoiseModel:
    spacing_mm = (pixel_mm, pixel_mm) if pixel_mm else slices[0].spacing_mm
    if spacing_mm is None:
        raise UsageError(f"{slices[0].path} states no pixel size, which the projections need: add --pixel-mm")
    model = NoiseModel.measure([read_hu(one.ref) for one in spread(slices, 6)], spacing_mm, seed)
    if model is None:
        raise UsageError(f"{slices[0].path} has no uniform soft tissue to take a noise level from: leave it out")
    return model


def simulate_files(
    source: Path | str,
    output: Path | str,
    doses: Sequence[float],
    *,
    seed: int = 0,
    pixel_mm: float | None = None,
    settings: ArraySettings | None = None,
    quiet: bool = False,
) -> Path:
    """Write copies of the scans, each lower dose in the same format, and a manifest that `run` reads.

    Returns:
        The manifest.
    """
    if not doses or not all(0 < dose < 1 for dose in doses):
        raise UsageError("doses are fractions between 0 and 1: write --doses 0.5,0.25")
    if seed < 0 or (pixel_mm is not None and pixel_mm <= 0):
        raise UsageError("--seed cannot be negative, and --pixel-mm must be positive")
    doses, survey = sorted(set(doses), reverse=True), survey_path(Path(source), settings)
    everything, output = survey.series(), Path(output)
    by_path = read_names(survey.relative(slices[0].path) for slices in everything)
    firsts = {slices[0]: by_path[survey.relative(slices[0].path)] for slices in everything}
    # A wrapper folder called LDCT says nothing; beside a normal dose, a low one is left out.
    series = [slices for slices in everything if not _is_low_dose(slices[0], firsts[slices[0]])] or everything
    subjects = subjects_of([(slices[0], firsts[slices[0]]) for slices in series])
    names = ["full", *(f"dose-{dose:g}" for dose in doses)]
    refuse_overwriting([output / name for name in (*names, "pairs.csv")], output)
    table = io.StringIO()
    manifest = csv.writer(table, lineterminator="\n")
    manifest.writerow(["subject", "low", "full", "dose", "split", "origin", "slope", "intercept"])

    with Display(quiet) as display:
        display.warn([f"low-dose series, left out: {s[0].path.parent}" for s in everything if s not in series])
        models = []
        for count, slices in enumerate(series):
            display.step("measuring the scans' noise", count, len(series))
            models.append(_model(slices, pixel_mm, seed))
        for count, (slices, model, subject) in enumerate(zip(series, models, subjects, strict=True), 1):
            folders = [Path(name, f"series-{count:03d}") for name in names]
            files = dict.fromkeys(one.path for one in slices)
            clash = len({path.name for path in files}) < len(files)
            named = {path: f"{n:05d}-{path.name}" if clash else path.name for n, path in enumerate(files)}
            for path, name in named.items():
                with replacing(output / folders[0] / name) as temporary:
                    shutil.copyfile(path, temporary)
            writers = [
                SeriesWriter(
                    slices, {p: output / folder / n for p, n in named.items()}, f"Simulated {dose_label(dose)}"
                )
                for dose, folder in zip(doses, folders[1:], strict=True)
            ]
            for number, one in enumerate(slices):
                display.step(f"series {count} of {len(series)}", number, len(slices))
                lowered = model.lower(read_hu(one.ref), doses, np.random.default_rng([seed, count, number]))
                for writer, hu in zip(writers, lowered, strict=True):
                    writer.add(one, hu)
            role, scale = firsts[slices[0]].role, (settings and settings.hu_scale) or (None, None)
            for dose, folder in zip(doses, folders[1:], strict=True):
                manifest.writerow(
                    [as_text(subject), folder.as_posix(), folders[0].as_posix(), dose, role, "simulated here", *scale]
                )
    write_text(output / "pairs.csv", table.getvalue())
    return output / "pairs.csv"
