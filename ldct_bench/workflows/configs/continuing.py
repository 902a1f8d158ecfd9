"""`run --continue`: a new run on an earlier one's data and split, in which each job starts from its counterpart."""

from pathlib import Path
from typing import Any

from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import canonical
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.masks import copy_masks
from ldct_bench.store.records import JobRecord, RunRecord, ScoringRecord, method_key

# Never plugins, definitions or lines of shell: nothing that a run folder names is executed.
_TAKEN_OVER = (
    *("data", "dataset", "preset", "folds", "test_subjects", "validation_subjects", "validation_from_training"),
    *("train_pairs", "validation_pairs", "test_slices", "keep_suspect_pairs", "unpaired", "protocols"),
)


def trained_jobs(path: Path) -> list[JobRecord]:
    jobs = [job for job in RunFolder.existing(path).jobs() if job.status == "done" and job.curve and not job.model]
    if not jobs:
        raise UsageError(f"{path} holds no finished training to continue: name a folder in which `run` trained one")
    return jobs


def settings_layer(path: Path) -> dict[str, Any]:
    """Return the earlier run's keys, to go below the user's own."""
    earlier = RunFolder.existing(path).read(RunRecord).settings
    jobs = trained_jobs(path)
    tables = {method_key(job.method, job.variant): job.settings for job in jobs}
    return {key: earlier[key] for key in _TAKEN_OVER if earlier.get(key) is not None} | {
        "methods": list(tables),
        "train_doses": [job.train_dose for job in jobs],
        "settings": tables,
    }


def take_over_regions(path: Path, run: RunFolder) -> None:
    """Give a new run on the same slices the earlier one's stored regions and masks. Their files may be gone."""
    earlier = RunFolder.existing(path)
    if not run.has(ScoringRecord) and earlier.read(RunRecord).data_fingerprint == run.read(RunRecord).data_fingerprint:
        scoring = earlier.read(ScoringRecord)
        copy_masks(earlier, scoring, run)
        run.write(ScoringRecord(**scoring.model_dump(include={"regions", "region_rule", "masks", "mask_hashes"})))


def counterparts(path: Path, key: str) -> dict[tuple[str, int, int], JobRecord]:
    """Return a network's jobs in that run, finished or not, by training dose, fold and seed."""
    jobs = RunFolder.existing(path).jobs()
    if not (network_jobs := [job for job in jobs if canonical(method_key(job.method, job.variant)) == canonical(key)]):
        raise UsageError(f"{path} holds no {key} to continue: leave it out of --methods")
    return {(job.train_dose, job.fold, job.seed): job for job in network_jobs}
