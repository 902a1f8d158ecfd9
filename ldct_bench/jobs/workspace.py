"""A run folder made ready for jobs: the data found, split, checked and staged."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ldct_bench.contract.dataset import Dataset
from ldct_bench.data.discovery import array_settings, open_dataset
from ldct_bench.data.inspection import inspect
from ldct_bench.data.slices import Slice
from ldct_bench.data.survey import Survey, survey_path
from ldct_bench.errors import UsageError
from ldct_bench.jobs import hardware, slurm, staging
from ldct_bench.jobs.config import RunConfig, splits_of
from ldct_bench.jobs.fairness import refuse_seen_test_data, unpaired_entries
from ldct_bench.jobs.plan import Fingerprints, Method
from ldct_bench.progress import Display
from ldct_bench.scoring import regions
from ldct_bench.store.files import digest, remove_leftovers
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import DataRecord, RunRecord

_NAMING_A_FOLDER = {"data", "dataset", "preset", "steps", "study"}


@dataclass(frozen=True)
class Workspace:
    """`names` maps subjects to what reports call them. `notes` are for the terminal alone.

    `submitted` are the jobs that an earlier command left at work in SLURM.
    """

    run: RunFolder
    data: DataRecord
    fingerprints: Fingerprints
    names: dict[str, str]
    notes: list[str]
    submitted: dict[str, slurm.Queued]

    @property
    def fitted_subjects(self) -> list[str]:
        """Those that methods learn from, by their own names; none if the only subject is cut into blocks."""
        index, split = self.data.index, self.data.splits[0]
        fitted = {*split.subjects(index, "train"), *split.subjects(index, "validation")}
        return [name for name, ours in self.names.items() if ours in fitted and len(self.names) > 1]


def _needs_neighbours(methods: Sequence[Method], data: DataRecord) -> None:
    for kind in (m.choice.kind for m in methods if m.choice.kind.neighbours and not m.choice.kind.needs_references):
        in_training = all(any(data.index.entries[n].follows for n in split.train) for split in data.splits)
        if not (in_training or any(entry.follows for entry in data.unpaired)):
            raise UsageError(
                f"{kind.name} learns from neighbouring slices, and the training data has none: add --unpaired with "
                "a folder of consecutive low-dose slices"
            )


@dataclass(frozen=True)
class FoundData:
    """Indexed and split, with no pixel checked and nothing written. `path` is the run folder's."""

    dataset: Dataset
    survey: Survey
    data: DataRecord
    unpaired: Sequence[Sequence[Slice]]
    fingerprints: Fingerprints
    path: Path


def find_data(config: RunConfig, methods: Sequence[Method], *, tuning: bool = False) -> FoundData:
    dataset, index, survey = open_dataset(config.data, config.preset, config.dataset)
    splits = splits_of(index, config)
    unpaired = survey_path(config.unpaired, array_settings(config.dataset)).series() if config.unpaired else []
    extra, extra_fingerprint = unpaired_entries(unpaired)
    planned = DataRecord(index=index, splits=splits, unpaired=extra)
    _needs_neighbours(methods, planned)
    if config.rois:
        regions.users_regions(config.rois, planned, {subject: subject for subject in index.subjects})
    identity = digest(config.model_dump(mode="json", include=_NAMING_A_FOLDER), splits)[:6]
    name = "tune-" * tuning + (Path(config.study).stem if config.study else index.dataset)
    path = config.out or Path("runs", f"{name}-{config.preset}-{identity}")
    return FoundData(dataset, survey, planned, unpaired, Fingerprints("", extra_fingerprint), path)


def _still_at_work(run: RunFolder, config: RunConfig) -> dict[str, slurm.Queued]:
    """The jobs in SLURM, if this run is to wait for them. Any other process at work on a job is refused."""
    submitted = slurm.live(run)
    if submitted and config.executor != "slurm":
        fix = slurm.how_to_cancel(submitted)
        raise UsageError(f"{run.path} has jobs in SLURM: wait for them with --executor slurm, or run `{fix}`")
    for job in run.jobs():  # that of a run which was killed just now needs a moment to notice
        if job.status == "pending" and job.name not in submitted and run.job(job).is_running(wait_seconds=5):
            raise UsageError(f"another process is working in {run.job(job).path}: wait for it, or use another --out")
    return submitted


@contextmanager
def workspace(
    config: RunConfig, methods: Sequence[Method], device: str, display: Display, *, tuning: bool = False
) -> Iterator[Workspace]:
    """Holds the folder's lock. For `tuning`, the splits have no test part, so no job can be scored on one."""
    found = find_data(config, methods, tuning=tuning)
    dataset, survey, index, splits = found.dataset, found.survey, found.data.index, found.data.splits
    run = staging.claim(found.path)

    with run.locked():
        if not (submitted := _still_at_work(run, config)):
            remove_leftovers(run.path)
        staging.refuse_mixing(run, in_use=bool(submitted), preset=config.preset, steps=config.steps)
        index = dataset.generate(index, run.path, display.step, any(m.choice.kind.uses_projections for m in methods))
        inspection = inspect(index.entries, run.path, display.step)
        if not config.keep_suspect_pairs:
            staging.refuse_suspect_pairs(index, inspection)
        checked = DataRecord(index=index, splits=splits, digests=inspection.digests)
        refuse_seen_test_data(config, checked, found.unpaired, survey, run.path)

        names, splits = staging.pseudonyms(index), [replace(s, test=()) for s in splits] if tuning else splits
        data = DataRecord(
            index=staging.renamed(index, names), splits=splits, digests=inspection.digests, unpaired=found.data.unpaired
        )
        fingerprint, described = digest(inspection.fingerprint, splits), staging.describe_splits(data.index, splits)
        staging.refuse_mixing(run, in_use=bool(submitted), split=described, data=fingerprint)
        if run.has(RunRecord) and run.read(RunRecord).data_fingerprint != fingerprint:  # nothing is finished
            for stale in ("images", "jobs"):
                shutil.rmtree(run.path / stale, ignore_errors=True)
            (run.path / "scoring.json").unlink(missing_ok=True)
        settings = config.model_dump(mode="json")
        run.write(
            RunRecord(
                settings=settings | {"dataset": dataset.settings.model_dump(mode="json") | config.dataset},
                versions=hardware.versions(),
                hardware=hardware.describe(device),
                split=described,
                data_fingerprint=fingerprint,
                suspect_pairs=staging.count_faults(inspection),
            )
        )
        staging.stage_pairs(run, data, names)
        strays = [f"passed over {survey.strays()}"] if survey.passed_over else []
        notes = [*strays, *index.warnings, *inspection.warnings(index.entries)]
        yield Workspace(run, data, replace(found.fingerprints, paired=fingerprint), names, notes, submitted)
