"""physics.csv, rebuilt from the job folders, with what compares a method to the unprocessed scans."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ldct_bench.core.scan import Image
from ldct_bench.imaging.phantoms import INSERT_NAMES
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.physics import Measurement, PhysicsRecord
from ldct_bench.store.records import INPUT
from ldct_bench.store.tables import write_table

COLUMNS = ["method", "dose", "measure", "condition", "value", "low", "high"]


def stored(run: RunFolder, record: PhysicsRecord) -> dict[str, dict[float, Path]]:
    """Return the measurements' files, by method and dose fraction.

    They lie in their job's folder, and so go when a new fit replaces it.
    """
    files_by_method: dict[str, dict[float, Path]] = {}
    for job in sorted(run.jobs(), key=lambda job: (job.method != INPUT, job.key, job.seed)):
        if job.key not in files_by_method and (files := run.job(job).physics_files(record.stamp)):
            files_by_method[job.key] = files
    return files_by_method


def dose_reduction(dose: float, dprime: Image, unprocessed: Mapping[float, Image]) -> Estimate:
    """Return 1 − dose / the dose at which unprocessed scans reach the same d′, read off their curve, never beyond.

    Each d′ is a value and its resamples. Between two doses, d′ is taken to be a power of the dose.
    """
    doses = np.array(sorted(unprocessed))
    reductions = np.full(len(dprime), np.nan)
    for draw, (ours, *curve) in enumerate(zip(dprime, *(unprocessed[curve_dose] for curve_dose in doses), strict=True)):
        if np.isnan(ours) or not (np.diff(curve, prepend=0) > 0).all():
            continue
        equal = np.interp(np.log(max(ours, 1e-9)), np.log(curve), np.log(doses), left=-np.inf, right=np.nan)
        reductions[draw] = np.inf if np.isnan(equal) else 1 - dose * np.exp(-equal)
    if np.isnan(reductions[0]) or np.isnan(reductions).mean() > 0.01:
        return Estimate(np.nan)
    estimate = Estimate.of(reductions[~np.isnan(reductions)])
    return estimate if np.isfinite(estimate).all() else Estimate(np.nan)


def _against_unprocessed(
    ours: Measurement, dose: float, unprocessed: Mapping[float, Measurement], *, dose_is_stated: bool
) -> Iterator[tuple[str, str, float, float, float]]:
    if "cho_dprime" not in ours.arrays or dose not in unprocessed:
        return
    for place, name in enumerate(INSERT_NAMES):
        dprime, curve = (
            ours.arrays["cho_dprime"][place],
            {d: m.arrays["cho_dprime"][place] for d, m in unprocessed.items()},
        )
        yield "cho_dprime_difference", name, *Estimate.of(dprime - curve[dose])
        if dose_is_stated:
            yield "dose_reduction", name, *dose_reduction(dose, dprime, curve)


def rebuild(run: RunFolder) -> None:
    record = run.read(PhysicsRecord)
    files, rows = stored(run, record), []
    unprocessed = {dose: Measurement.read(path) for dose, path in files.get(INPUT, {}).items()}
    for key, by_dose in files.items():
        for fraction, path in by_dose.items():
            measurement, dose = Measurement.read(path), record.stated_dose(fraction)
            if key != INPUT:
                measurement.rows += _against_unprocessed(
                    measurement, fraction, unprocessed, dose_is_stated=dose is not None
                )
            rows += [(key, dose, *row) for row in measurement.rows]
    write_table(run.path / "physics.csv", pd.DataFrame(rows, columns=COLUMNS))
    measured = [path.relative_to(run.path).as_posix() for by_dose in files.values() for path in by_dose.values()]
    run.write(record.model_copy(update={"measured": measured}))
    run.tables_of(run.jobs(), "physics", measured).stamp([run.path / "physics.csv"])
