"""physics.csv of a scanned phantom: one observer for all rows, and how each compares with the baseline."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ldct_bench.core.files import write_text
from ldct_bench.core.scan import Image
from ldct_bench.imaging.phantoms import ALL_INSERTS, INSERT_NAMES
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.folder import PHANTOM_FILE
from ldct_bench.store.phantom import PhantomRecord, measurement_file
from ldct_bench.store.physics import Measurement
from ldct_bench.task_quality.computed_dprime import FOURIER_OBSERVERS, by_edge, gain_of
from ldct_bench.task_quality.measures import add, add_observer
from ldct_bench.task_quality.on_scans import BACKGROUND
from ldct_bench.task_quality.table import against_unprocessed, equal_dose, write_physics

Measured: TypeAlias = Mapping[str, Mapping[float, Measurement]]
"""By reconstruction and dose fraction."""
Curve: TypeAlias = Mapping[float, Image]
"""The mean d′ and its resamples, by dose fraction."""


def matching_dose(target: Image, curve: Curve) -> Estimate:
    """Return the dose at which a curve reaches the target's d′. Beyond the doses scanned, only a bound is given."""
    doses = equal_dose(target, curve)
    if np.isnan(doses).any():
        return Estimate(np.nan)
    low, high = np.quantile(doses[1:], [0.025, 0.975], method="nearest")
    low, high = (min(low, max(curve)) if low else np.nan), (max(high, min(curve)) if high < np.inf else np.nan)
    is_within = 0 < doses[0] < np.inf and not np.isnan([low, high]).all()
    return Estimate(float(doses[0]) if is_within else np.nan, float(low), float(high))


def dprime_ratio(curve: Curve, baseline: Curve) -> Image | None:
    """Return the geometric mean of d′ over the baseline's, at the doses that the baseline's curve spans."""
    known = sorted(baseline)
    logs, known_logs = [], np.log(np.maximum([baseline[dose] for dose in known], 1e-9))
    for dose in (dose for dose in curve if known[0] <= dose <= known[-1]):
        mix = np.array([np.interp(np.log(dose), np.log(known), hat) for hat in np.eye(len(known))])
        logs.append(np.log(np.maximum(curve[dose], 1e-9)) - mix[mix > 0] @ known_logs[mix > 0])
    return np.exp(np.mean(logs, axis=0)) if logs else None


def _add_fourier_observers(record: PhantomRecord, measured: Measured) -> None:
    """Give every row its d′ by the same insert: the faintest of those trusted at most of the baseline's doses."""
    baseline = measured[record.baseline.key]

    def trusted_at(insert: str) -> list[float]:
        return [dose for dose, m in baseline.items() if by_edge(FOURIER_OBSERVERS[0], insert) in m.arrays]

    insert = max(record.edges, key=lambda edge: len(trusted_at(edge)), default="")
    if not trusted_at(insert):
        return
    contrast_hu = next(row[2] for row in baseline[max(trusted_at(insert))].rows if row[:2] == ("contrast", insert))
    record.task_edge = insert
    for observer in FOURIER_OBSERVERS:
        record.tasks[observer] = INSERT_NAMES[:-1]
        for dose, measurement in (item for by_dose in measured.values() for item in by_dose.items()):
            gain = measurement.arrays.get(gain_of(observer))
            source = measurement if gain is None else baseline[dose]
            if (dprimes := source.arrays.get(by_edge(observer, insert))) is not None:
                scaled = dprimes / contrast_hu * (1 if gain is None else gain)
                add_observer(measurement, observer, record.tasks[observer], scaled)


def _choose_observer(record: PhantomRecord, measured: Measured) -> None:
    """Take the Hotelling observer on the images themselves, unless the one from TTF and NPS covers more rows."""
    covered = {
        observer: sum(f"{observer}_dprime" in m.arrays for by_dose in measured.values() for m in by_dose.values())
        for observer in ("cho", "fourier_cho")
        if any(f"{observer}_dprime" in m.arrays for m in measured[record.baseline.key].values())
    }
    if "cho" in covered:
        record.tasks["cho"] = record.faint_inserts
    record.observer = max(covered, key=covered.__getitem__, default="")


def _add_hu_biases(record: PhantomRecord, ours: Measurement, baseline: Measurement) -> None:
    for material in (BACKGROUND, *record.inserts):
        if (name := f"ct_number of {material}") in ours.arrays and name in baseline.arrays:
            add(ours, "hu_bias", material, ours.arrays[name] - baseline.arrays[name])


def _add_dose_matches(record: PhantomRecord, measured: Measured) -> dict[str, Measurement]:
    """Compare each like reconstruction's d′ with the baseline's. Return the rows that speak of all its doses."""
    measure, tasks = f"{record.observer}_dprime", [*record.tasks[record.observer], ALL_INSERTS]
    curves = {
        key: {dose: m.arrays[measure][-1] for dose, m in by_dose.items() if measure in m.arrays}
        for key, by_dose in measured.items()
    }
    baseline, overall, ratios = curves[record.baseline.key], dict[str, Measurement](), dict[str, Image]()
    for row in (row for row in record.reconstructions[1:] if curves[row.key] and not row.unlike):
        for dose, ours in measured[row.key].items():
            ours.rows += against_unprocessed(
                ours, dose, measured[record.baseline.key], record.observer, tasks, dose_is_stated=True
            )
        overall[row.key] = Measurement()
        for dose, target in baseline.items() if len({*baseline, *curves[row.key]}) > 1 else ():
            overall[row.key].rows.append(
                ("matching_dose", record.dose_label(dose), *matching_dose(target, curves[row.key]))
            )
        if (ratio := dprime_ratio(curves[row.key], baseline)) is not None and math.isfinite(ratio[0]):
            add(overall[row.key], "dprime_ratio", record.baseline.key, ratio)
            ratios |= {row.key: ratio} if row.kind != "blur" and np.isfinite(ratio).all() else {}
    if ratios:
        leader = max(ratios, key=lambda key: ratios[key][0])
        for key in (key for key in ratios if key != leader):
            add(overall[leader], "dprime_ratio", key, ratios[leader] / ratios[key])
    return overall


def write_results(folder: Path, record: PhantomRecord) -> None:
    """Complete the folder's measurements with what compares them, and write physics.csv and phantom.json."""
    files = {
        row.key: {dose.fraction: measurement_file(folder, row.key, dose.fraction) for dose in row.doses}
        for row in record.reconstructions
    }
    measured = {key: {dose: Measurement.read(path) for dose, path in paths.items()} for key, paths in files.items()}
    _add_fourier_observers(record, measured)
    _choose_observer(record, measured)
    for row in record.reconstructions:
        for dose, ours in measured[row.key].items():
            _add_hu_biases(record, ours, measured[record.baseline.key].get(dose, Measurement()))
    overall = _add_dose_matches(record, measured) if record.observer else {}
    rows: list[tuple[str, float | None, Measurement]] = [(key, None, m) for key, m in overall.items()]
    write_physics(folder, rows + [(key, dose, m) for key, by_dose in measured.items() for dose, m in by_dose.items()])
    write_text(folder / PHANTOM_FILE, record.model_dump_json(indent=2))
