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
from ldct_bench.data.naming import read_names, series_name, subject_of
from ldct_bench.data.slices import Slice
from ldct_bench.data.spreadsheet import as_text
from ldct_bench.data.survey import ArraySettings, Survey, survey_path
from ldct_bench.errors import UsageError
from ldct_bench.progress import Display
from ldct_bench.simulation.insertion import NoiseModel
from ldct_bench.store.files import replacing, write_text
from ldct_bench.training.validation import spread


def _subjects(survey: Survey, series: Sequence[Sequence[Slice]]) -> list[str]:
    """By the patient that DICOM names, so that two scans of one patient never fall into two splits."""
    found = []
    for first in (slices[0] for slices in series):
        patient = first.patient_id if first.patient_id.lower() not in ("", "anonymous") else first.patient_name
        patient = re.sub(r"^(L\d{3})_FD_.*", r"\1", patient)  # Mayo appends dose, thickness and kernel
        folders = read_names(survey.relative(first.path)).folders
        found.append(subject_of(folders, series_name(first)) if patient.lower() in ("", "anonymous") else patient)
    return [subject or "scan" for subject in found]


def _model(slices: Sequence[Slice], pixel_mm: float | None, seed: int) -> NoiseModel:
    spacing_mm = (pixel_mm, pixel_mm) if pixel_mm else slices[0].spacing_mm
    if spacing_mm is None:
        raise UsageError(f"{slices[0].path} states no pixel size, which the projections need: add --pixel-mm")
    model = NoiseModel.measure([read_hu(one.ref) for one in spread(slices, 6)], spacing_mm, seed)
    if model is None:
        raise UsageError(f"{slices[0].path} has no uniform soft tissue to take a noise level from: leave it out")
    return model


def simulate_files(
    source: Path,
    output: Path,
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
    doses, survey = sorted(set(doses), reverse=True), survey_path(source, settings)
    series = survey.series()
    names = ["full", *(f"dose-{dose:g}" for dose in doses)]
    refuse_overwriting([output / name for name in (*names, "pairs.csv")], output)
    table = io.StringIO()
    manifest = csv.writer(table, lineterminator="\n")
    manifest.writerow(["subject", "low", "full", "dose", "origin"])

    with Display(quiet) as display:
        models = []
        for count, slices in enumerate(series):
            display.step("measuring the scans' noise", count, len(series))
            models.append(_model(slices, pixel_mm, seed))
        for count, (slices, model, subject) in enumerate(
            zip(series, models, _subjects(survey, series), strict=True), 1
        ):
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
            for dose, folder in zip(doses, folders[1:], strict=True):
                manifest.writerow([as_text(subject), folder.as_posix(), folders[0].as_posix(), dose, "simulated here"])
    write_text(output / "pairs.csv", table.getvalue())
    return output / "pairs.csv"
