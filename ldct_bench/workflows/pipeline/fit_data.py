"""The data of a fit: found, split, checked, and staged in its run folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest
from ldct_bench.core.progress import Display
from ldct_bench.data.dataset import Dataset
from ldct_bench.data.identity import marked
from ldct_bench.data.inspection import inspect
from ldct_bench.data.leakage import Identities, Unpaired, seen_in_tuning
from ldct_bench.data.splits import Split
from ldct_bench.data.survey import Survey, array_settings, survey_path
from ldct_bench.evaluation import regions
from ldct_bench.execution import resume
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.pseudonyms import pseudonymised, pseudonyms_of
from ldct_bench.store.records import DataRecord
from ldct_bench.store.weights import read_header
from ldct_bench.workflows.configs.config import RunConfig, splits_of
from ldct_bench.workflows.pipeline import staging
from ldct_bench.workflows.pipeline.methods import Method
from ldct_bench.workflows.pipeline.run_folder import CheckedData, Fingerprints, Workspace, prepared, working_in

_NAMING_A_FOLDER = {"data", "dataset", "preset", "steps", "study"}
_OF_UNPAIRED_SCANS = ("unpaired", "unpaired_fingerprint", "seen_unpaired")


def _unsuited(method: Method, data: DataRecord, config: RunConfig) -> str:
    """Say why the data does not allow the method, if it does not."""
    kind = method.choice.kind
    in_training = all(any(data.index.entries[n].follows for n in split.train) for split in data.splits)
    if kind.neighbours and not kind.needs_references and not (in_training or any(e.follows for e in data.unpaired)):
        return (
            f"{kind.name} learns from neighbouring slices, and the training data has none: add --unpaired with "
            "a folder of consecutive low-dose slices"
        )
    if method.is_optional and kind.uses_projections and config.data:
        return f"{kind.name} needs projections, which only simulated scans have: name it to run it without"
    return ""


@dataclass(frozen=True)
class IndexedData:
    """A run's data, indexed and split. No pixel is checked yet, and nothing is written to the run folder at `path`.

    `methods` are those that the data allows, and `notes` say which it does not.
    """

    dataset: Dataset
    survey: Survey
    data: DataRecord
    unpaired: Unpaired
    path: Path
    methods: list[Method]
    notes: list[str]


def find_data(
    config: RunConfig, methods: Sequence[Method], display: Display | None = None, *, tuning: bool = False
) -> IndexedData:
    dataset, index, survey = open_dataset(config.data, config.preset, config.dataset, display=display)
    splits, unpaired = splits_of(index, config), Unpaired()
    if config.unpaired:
        root = Path(os.path.normpath(config.unpaired))
        unpaired = Unpaired(root, survey_path(root, array_settings(config.dataset)).series())
    planned = DataRecord(index=index, splits=splits, unpaired=unpaired.entries)
    reasons = [(method, _unsuited(method, planned, config)) for method in methods]
    if refusal := next((reason for method, reason in reasons if reason and not method.is_optional), ""):
        raise UsageError(refusal)
    if config.rois_file:
        regions.users_regions(config.rois_file, planned, {})
    identity = digest(config.model_dump(mode="json", include=_NAMING_A_FOLDER), splits)[:6]
    prefix = "tune-" if tuning else ""
    if config.continue_from:
        identity = digest(identity, str(config.continue_from))[:6]
    name = Path(config.study).stem if config.study else index.dataset
    path = config.out or Path("runs", f"{prefix}{name}-{config.preset}-{identity}")
    allowed = [method for method, reason in reasons if not reason]
    return IndexedData(
        dataset, survey, planned, unpaired, path, allowed, [f"left out: {why}" for _, why in reasons if why]
    )


def _refuse_leakage(
    identities: Identities, config: RunConfig, methods: Sequence[Method], splits: Sequence[Split], unpaired: Unpaired
) -> None:
    identities.refuse_one_subject_twice(splits)
    for key, tuning in config.tuned.items():
        identities.refuse_tuned_on(key, seen_in_tuning(tuning.seen, tuning.subjects), splits)
    for method in methods:
        if method.start_from:
            seen = set(read_header(method.start_from).seen)
            identities.refuse_fitted_on(f"the --start-from of {method.choice.key}", seen, splits)
    identities.refuse_unpaired(unpaired, splits)


def check_data(
    indexed: IndexedData,
    config: RunConfig,
    run: RunFolder,
    folder: Path,
    display: Display,
    *,
    tuning: bool = False,
    in_use: bool = False,
) -> CheckedData:
    """Make every check that needs the pixels, for a run and a dry run alike. Generated scans go into `folder`.

    For `tuning`, the splits lose their test part, so no job can be scored on one.
    """
    resume.refuse_mixing(run, in_use=in_use, preset=config.preset, steps=config.steps)
    earlier = run.read(DataRecord) if run.has(DataRecord) else None
    # Jobs that this command does not name stay in the folder, and keep the data that they had.
    projections = any(method.choice.kind.uses_projections for method in indexed.methods)
    projections |= bool(earlier and any(entry.projections for entry in earlier.index.entries))
    index, splits = indexed.dataset.generate(indexed.data.index, folder, display.step, projections), indexed.data.splits
    inspection = inspect(index.entries, folder, display.step)
    if not config.keep_suspect_pairs:
        staging.refuse_suspect_pairs(index, inspection, range(len(index.entries)))
    identities = Identities(indexed.dataset, indexed.survey, index, inspection)
    _refuse_leakage(identities, config, indexed.methods, splits, indexed.unpaired)

    seen = [identities.seen_in(split) for split in splits]
    splits = [replace(split, test=()) for split in splits] if tuning else splits
    in_tuning = {entry for tuning in config.tuned.values() for entry in seen_in_tuning(tuning.seen, tuning.subjects)}
    data = DataRecord(
        index=pseudonymised(index),
        splits=splits,
        digests=inspection.digests,
        pair_hashes=inspection.pair_hashes,
        unpaired=indexed.unpaired.entries,
        unpaired_fingerprint=indexed.unpaired.fingerprint,
        seen=seen,
        seen_unpaired=identities.seen_unpaired(indexed.unpaired),
        seen_in_tuning=sorted(in_tuning | marked(earlier.seen_in_tuning if earlier else ())),
    )
    if earlier and not data.unpaired:
        data = data.model_copy(update={key: getattr(earlier, key) for key in _OF_UNPAIRED_SCANS})
        data.seen_unpaired = sorted(marked(data.seen_unpaired))
    fingerprints = Fingerprints(digest(inspection.fingerprint, splits), indexed.unpaired.fingerprint)
    described = staging.describe_splits(data.index, splits)
    resume.refuse_mixing(run, in_use=in_use, split=described, data=fingerprints.paired)
    notes = [*indexed.notes, *indexed.survey.warnings(), *index.warnings, *inspection.warnings(index.entries)]
    faults = [fault for fault in inspection.faults if fault]
    return CheckedData(data, {"": pseudonyms_of(index)}, fingerprints, faults, notes)


@contextmanager
def workspace(
    indexed: IndexedData, config: RunConfig, device: str, display: Display, *, tuning: bool = False
) -> Iterator[Workspace]:
    """Check the data and yield the prepared workspace, holding the folder's lock."""
    with working_in(indexed.path, config.executor) as (run, submitted):
        checked = check_data(indexed, config, run, run.path, display, tuning=tuning, in_use=bool(submitted))
        dataset = indexed.dataset.settings.model_dump(mode="json") | config.dataset
        yield prepared(run, submitted, checked, config.model_dump(mode="json") | {"dataset": dataset}, device, display)
