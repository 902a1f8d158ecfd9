"""A run folder made ready for jobs: the data found, split, checked and staged."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ldct_bench.data.discovery import array_settings, open_dataset
from ldct_bench.data.inspection import inspect
from ldct_bench.data.survey import survey_path
from ldct_bench.errors import UsageError
from ldct_bench.jobs import hardware, staging
from ldct_bench.jobs.config import RunConfig, splits_of
from ldct_bench.jobs.fairness import refuse_seen_test_data, unpaired_entries
from ldct_bench.progress import Display
from ldct_bench.scoring import regions
from ldct_bench.store.files import digest
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import DataRecord, RunRecord

if TYPE_CHECKING:
    from ldct_bench.jobs.plan import Method

_NAMING_A_FOLDER = {"data", "dataset", "preset", "steps", "study"}


@dataclass(frozen=True)
class Workspace:
    """`names` maps subjects to what reports call them. `notes` are for the terminal alone."""

    run: RunFolder
    data: DataRecord
    fingerprint: str
    unpaired_fingerprint: str
    names: dict[str, str]
    notes: list[str]

    @property
    def fitted_subjects(self) -> list[str]:
        """Those that methods learn from, by their own names; none if the only subject is cut into blocks."""
        index, split = self.data.index, self.data.splits[0]
        fitted = {*split.subjects(index, "train"), *split.subjects(index, "validation")}
        return [name for name, ours in self.names.items() if ours in fitted and len(self.names) > 1]


def _needs_neighbours(methods: Sequence["Method"], data: DataRecord) -> None:
    for kind in (m.choice.kind for m in methods if m.choice.kind.neighbours and not m.choice.kind.needs_references):
        in_training = all(any(data.index.entries[n].follows for n in split.train) for split in data.splits)
        if not (in_training or any(entry.follows for entry in data.unpaired)):
            raise UsageError(
                f"{kind.name} learns from neighbouring slices, and the training data has none: add --unpaired with "
                "a folder of consecutive low-dose slices"
            )


@contextmanager
def workspace(
    config: RunConfig, methods: Sequence["Method"], device: str, display: Display, *, tuning: bool = False
) -> Iterator[Workspace]:
    """Holds the folder's lock. For `tuning`, the splits have no test part, so no job can be scored on one."""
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
    run = staging.claim(config.out or Path("runs", f"{name}-{config.preset}-{identity}"))

    with run.locked():
        staging.refuse_mixing(run, preset=config.preset, steps=config.steps)
        index = dataset.generate(index, run.path, display.step, any(m.choice.kind.uses_projections for m in methods))
        inspection = inspect(index.entries, run.path, display.step)
        if not config.keep_suspect_pairs:
            staging.refuse_suspect_pairs(index, inspection)
        checked = DataRecord(index=index, splits=splits, digests=inspection.digests)
        refuse_seen_test_data(config, checked, unpaired, survey, run.path)

        names, splits = staging.pseudonyms(index), [replace(s, test=()) for s in splits] if tuning else splits
        data = DataRecord(
            index=staging.renamed(index, names), splits=splits, digests=inspection.digests, unpaired=extra
        )
        fingerprint, described = digest(inspection.fingerprint, splits), staging.describe_splits(data.index, splits)
        staging.refuse_mixing(run, split=described, data=fingerprint)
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
        yield Workspace(
            run,
            data,
            fingerprint,
            extra_fingerprint,
            names,
            [*strays, *index.warnings, *inspection.warnings(index.entries)],
        )
