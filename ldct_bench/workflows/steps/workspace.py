"""A run folder made ready for jobs: the data found, split, checked and staged."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ldct_bench.core.errors import BusyError, UsageError
from ldct_bench.core.files import digest, remove_leftovers
from ldct_bench.core.progress import Display
from ldct_bench.data.dataset import Dataset
from ldct_bench.data.inspection import Inspection, inspect
from ldct_bench.data.leakage import Identities, Unpaired
from ldct_bench.data.splits import Split
from ldct_bench.data.survey import Survey, array_settings, survey_path
from ldct_bench.evaluation import regions
from ldct_bench.execution import devices, resume, slurm
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import DataRecord, RunRecord
from ldct_bench.store.weights import read_weights
from ldct_bench.workflows.steps import staging
from ldct_bench.workflows.steps.config import RunConfig, splits_of
from ldct_bench.workflows.steps.methods import Fingerprints, Method

_NAMING_A_FOLDER = {"data", "dataset", "preset", "steps", "study"}
_OF_UNPAIRED_SCANS = ("unpaired", "unpaired_fingerprint", "seen_unpaired")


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
    unpaired: Unpaired
    path: Path


def find_data(config: RunConfig, methods: Sequence[Method], *, tuning: bool = False) -> FoundData:
    dataset, index, survey = open_dataset(config.data, config.preset, config.dataset)
    splits, unpaired = splits_of(index, config), Unpaired()
    if config.unpaired:
        root = Path(os.path.normpath(config.unpaired))
        unpaired = Unpaired(root, survey_path(root, array_settings(config.dataset)).series())
    planned = DataRecord(index=index, splits=splits, unpaired=unpaired.entries)
    _needs_neighbours(methods, planned)
    if config.rois:
        regions.users_regions(config.rois, planned, {subject: subject for subject in index.subjects})
    identity = digest(config.model_dump(mode="json", include=_NAMING_A_FOLDER), splits)[:6]
    prefix = "tune-" if tuning else ""
    name = Path(config.study).stem if config.study else index.dataset
    path = config.out or Path("runs", f"{prefix}{name}-{config.preset}-{identity}")
    return FoundData(dataset, survey, planned, unpaired, path)


@dataclass(frozen=True)
class CheckedData:
    """What a run may use, under the names that reports use. `names` maps the subjects' own to those."""

    data: DataRecord
    names: dict[str, str]
    inspection: Inspection
    fingerprints: Fingerprints
    notes: list[str]


def _refuse_leakage(identities: Identities, config: RunConfig, splits: Sequence[Split], unpaired: Unpaired) -> None:
    identities.refuse_one_subject_twice(splits)
    for key, tuning in config.tuned.items():
        identities.refuse_tuned_on(key, set(tuning.seen.split()), tuning.subjects, splits)
    for path in config.start_from:
        identities.refuse_fitted_on(path, set(read_weights(path)[0].seen), splits)
    identities.refuse_unpaired(unpaired, splits)


def check_data(
    found: FoundData,
    config: RunConfig,
    methods: Sequence[Method],
    run: RunFolder,
    folder: Path,
    display: Display,
    *,
    tuning: bool = False,
    in_use: bool = False,
) -> CheckedData:
    """Every refusal that takes the pixels, for a run and a dry run alike. Generated scans go into `folder`.

    For `tuning`, the splits lose their test part, so no job can be scored on one.
    """
    resume.refuse_mixing(run, in_use=in_use, preset=config.preset, steps=config.steps)
    earlier = run.read(DataRecord) if run.has(DataRecord) else None
    # Jobs that this command does not name stay in the folder, and keep the data that they had.
    projections = any(method.choice.kind.uses_projections for method in methods)
    projections |= bool(earlier and any(entry.projections for entry in earlier.index.entries))
    index, splits = found.dataset.generate(found.data.index, folder, display.step, projections), found.data.splits
    inspection = inspect(index.entries, folder, display.step)
    if not config.keep_suspect_pairs:
        staging.refuse_suspect_pairs(index, inspection)
    identities = Identities(found.dataset, found.survey, index, inspection)
    _refuse_leakage(identities, config, splits, found.unpaired)

    names, seen = staging.pseudonyms(index), [identities.seen_in(split) for split in splits]
    splits = [replace(split, test=()) for split in splits] if tuning else splits
    in_tuning = {hashed for record in config.tuned.values() for hashed in record.seen.split()}
    data = DataRecord(
        index=staging.renamed(index, names),
        splits=splits,
        digests=inspection.digests,
        unpaired=found.unpaired.entries,
        unpaired_fingerprint=found.unpaired.fingerprint,
        seen=seen,
        seen_unpaired=identities.seen_unpaired(found.unpaired),
        seen_in_tuning=sorted(in_tuning.union(earlier.seen_in_tuning if earlier else ())),
    )
    if earlier and not data.unpaired:
        data = data.model_copy(update={key: getattr(earlier, key) for key in _OF_UNPAIRED_SCANS})
    fingerprints = Fingerprints(digest(inspection.fingerprint, splits), found.unpaired.fingerprint)
    described = staging.describe_splits(data.index, splits)
    resume.refuse_mixing(run, in_use=in_use, split=described, data=fingerprints.paired)
    notes = [*found.survey.warnings(), *index.warnings, *inspection.warnings(index.entries)]
    return CheckedData(data, names, inspection, fingerprints, notes)


def _still_at_work(run: RunFolder, config: RunConfig) -> dict[str, slurm.Queued]:
    """The jobs in SLURM, if this run is to wait for them. Any other process at work on a job is refused."""
    submitted = slurm.live(run)
    if submitted and config.executor != "slurm":
        fix = slurm.how_to_cancel(submitted)
        raise UsageError(f"{run.path} has jobs in SLURM: wait for them with --executor slurm, or run `{fix}`")
    for job in run.jobs():  # that of a run which was killed just now needs a moment to notice
        if job.status == "pending" and job.name not in submitted and run.job(job).is_running(wait_seconds=5):
            raise BusyError(run.job(job).path)
    return submitted


@contextmanager
def workspace(
    config: RunConfig, methods: Sequence[Method], device: str, display: Display, *, tuning: bool = False
) -> Iterator[Workspace]:
    """Holds the folder's lock."""
    found = find_data(config, methods, tuning=tuning)
    run = staging.claim(found.path)

    with run.locked():
        if not (submitted := _still_at_work(run, config)):
            remove_leftovers(run.path)
        checked = check_data(found, config, methods, run, run.path, display, tuning=tuning, in_use=bool(submitted))
        data, fingerprint = checked.data, checked.fingerprints.paired
        resume.discard_other_data(run, fingerprint)
        settings = config.model_dump(mode="json")
        run.write(
            RunRecord(
                settings=settings | {"dataset": found.dataset.settings.model_dump(mode="json") | config.dataset},
                versions=devices.versions(),
                hardware=devices.describe(device),
                split=staging.describe_splits(data.index, data.splits),
                data_fingerprint=fingerprint,
                suspect_pairs=staging.count_faults(checked.inspection),
            )
        )
        staging.stage_pairs(run, data, checked.names)
        yield Workspace(run, data, checked.fingerprints, checked.names, checked.notes, submitted)
