"""physics.csv, rebuilt from the job folders, with what compares a method to the unprocessed scans."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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


def equal_dose(dprime: Image, curve: Mapping[float, Image]) -> Image:
    """Return the least dose from which on a curve reaches `dprime`: 0 if below its doses, and ∞ if above them.

    Each d′ is a value and its resamples. Between two doses, d′ is taken to be a power of the dose.
    """
    doses = sorted(curve)
    # A curve that dips, by chance or not, counts as no better at a lower dose than in the dip.
    rising = np.minimum.accumulate([curve[dose] for dose in reversed(doses)])[::-1]
    levels, curves = np.log(np.maximum(dprime, 1e-9)), np.log(np.maximum(rising, 1e-9)).T
    return np.exp(
        [
            np.interp(level, steps, np.log(doses), -np.inf, np.inf) if np.isfinite(level + steps.sum()) else np.nan
            for level, steps in zip(levels, curves, strict=True)
        ]
    )


def dose_reduction(dose: float, dprime: Image, unprocessed: Mapping[float, Image]) -> Estimate:
    """Return 1 − dose / the dose at which unprocessed scans reach the same d′, read off their curve, never beyond."""
    equal, curve = equal_dose(dprime, unprocessed), [unprocessed[curve_dose] for curve_dose in sorted(unprocessed)]
    with np.errstate(divide="ignore"):
        reductions = np.where(np.isinf(equal), np.inf, 1 - dose / equal)
    reductions[~(np.diff(curve, axis=0, prepend=0) > 0).all(axis=0)] = np.nan
    if np.isnan(reductions[0]) or np.isnan(reductions).mean() > 0.01:
        return Estimate(np.nan)
    estimate = Estimate.of(reductions[~np.isnan(reductions)])
    return estimate if np.isfinite(estimate).all() else Estimate(np.nan)


def against_unprocessed(
    ours: Measurement,
    dose: float,
    unprocessed: Mapping[float, Measurement],
    observer: str = "cho",
    tasks: Sequence[str] = INSERT_NAMES,
    *,
    dose_is_stated: bool,
) -> Iterator[tuple[str, str, float, float, float]]:
    """Yield the rows that compare an observer's d′ with that in the unprocessed scans."""
    measure = f"{observer}_dprime"
    curves = {curve_dose: m.arrays[measure] for curve_dose, m in unprocessed.items() if measure in m.arrays}
    if measure not in ours.arrays or dose not in curves:
        return
    for place, name in enumerate(tasks):
        dprime, curve = ours.arrays[measure][place], {curve_dose: d[place] for curve_dose, d in curves.items()}
        yield f"{measure}_difference", name, *Estimate.of(dprime - curve[dose])
        if dose_is_stated:
            yield "dose_reduction", name, *dose_reduction(dose, dprime, curve)


def write_physics(folder: Path, measured: Iterable[tuple[str, float | None, Measurement]]) -> None:
    """Write physics.csv from each method's measurement at each dose."""
    rows = [(key, dose, *row) for key, dose, measurement in measured for row in measurement.rows]
    write_table(folder / "physics.csv", pd.DataFrame(rows, columns=COLUMNS))


def rebuild(run: RunFolder) -> None:
    record = run.read(PhysicsRecord)
    files, rows = stored(run, record), []
    unprocessed = {dose: Measurement.read(path) for dose, path in files.get(INPUT, {}).items()}
    for key, by_dose in files.items():
        for fraction, path in by_dose.items():
            measurement, dose = Measurement.read(path), record.stated_dose(fraction)
            if key != INPUT:
                measurement.rows += against_unprocessed(
                    measurement, fraction, unprocessed, dose_is_stated=dose is not None
                )
            rows.append((key, dose, measurement))
    write_physics(run.path, rows)
    measured = [path.relative_to(run.path).as_posix() for by_dose in files.values() for path in by_dose.values()]
    run.write(record.model_copy(update={"measured": measured}))
    run.tables_of(run.jobs(), "physics", measured).stamp([run.path / "physics.csv"])
