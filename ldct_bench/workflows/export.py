"""`ldct-bench export`: one fitted method as a weights file."""

import os
from pathlib import Path

from ldct_bench.core.errors import UsageError
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import DataRecord
from ldct_bench.store.weights import FitSummary, read_weights, write_weights
from ldct_bench.workflows.steps.models import fitted_job


def export(
    run: str | os.PathLike[str], method: str, file: str | os.PathLike[str], *, fold: int = 0, seed: int | None = None
) -> Path:
    """Write one fitted method as a safetensors file, for `evaluate`, `load`, `denoise` and `--start-from`."""
    folder, target = RunFolder.existing(Path(run)), Path(file)
    job = fitted_job(folder, method, fold, seed)
    if target.exists():
        raise UsageError(f"{target} exists, and nothing is overwritten: name a new file")
    record, state = read_weights(folder.job(job).weights)
    record.summary = FitSummary.of(job, folder.read(DataRecord).index.title)
    write_weights(target, state, record)
    return target
