"""An evaluation's data sets: found, checked, cut to their test subjects, and joined into one index."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ldct_bench.core.errors import LeakageError, UsageError, unknown
from ldct_bench.core.files import digest
from ldct_bench.core.progress import Display
from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.system import quoted
from ldct_bench.data.dataset import Dataset
from ldct_bench.data.index import Entry, Index
from ldct_bench.data.inspection import Inspection, inspect
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.leakage import Identities
from ldct_bench.data.open_data.catalogue import OPEN_SETS, names_an_open_set, patients_to_test
from ldct_bench.data.patient_scans import PatientScans, Reconstruction
from ldct_bench.data.sampling import limited
from ldct_bench.data.splits import Split, make_splits
from ldct_bench.data.survey import ArraySettings, Survey, array_settings, survey_path
from ldct_bench.metrics.noise import uniform_noise_hu
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.store.pseudonyms import pseudonymised, pseudonyms_of
from ldct_bench.store.records import DataRecord, DatasetRecord
from ldct_bench.workflows.configs.config import EvaluationConfig, NamedSource
from ldct_bench.workflows.pipeline.run_folder import CheckedData, Fingerprints
from ldct_bench.workflows.pipeline.scoring import refuse_scoring
from ldct_bench.workflows.pipeline.sources import Fit, Model
from ldct_bench.workflows.pipeline.staging import refuse_suspect_pairs

SIMULATED = "simulated"
"""As `--data`, the scans that a run makes when it is given none."""


@dataclass(frozen=True)
class IndexedSet:
    """A data set that is indexed, with no pixel read."""

    name: str
    dataset: Dataset
    index: Index
    survey: Survey


def _default_names(sets: Sequence[IndexedSet]) -> list[IndexedSet]:
    """Name each unnamed data set by its kind; or its title, or a number, if need be.

    No folder's name reaches a report.
    """
    kinds = Counter(dataset.name or dataset.index.dataset for dataset in sets)
    titles = Counter(dataset.index.title.partition(" (")[0] for dataset in sets)
    named = []
    for number, dataset in enumerate(sets, start=1):
        kind, title = dataset.index.dataset, dataset.index.title.partition(" (")[0]
        name = (
            kind if kinds[kind] == 1 else title if dataset.index.public and titles[title] == 1 else f"{kind}-{number}"
        )
        named.append(replace(dataset, name=dataset.name or name))
    if twice := next(
        (name for name, n in Counter(dataset.name.casefold() for dataset in named).items() if n > 1), None
    ):
        raise UsageError(f"two data sets are called {twice}: give each its own name, as --data NAME=PATH")
    return named


def find_sets(
    data: Sequence[NamedSource],
    preset: str,
    table: Mapping[str, Any],
    test_subjects: Sequence[str] = (),
    display: Display | None = None,
) -> list[IndexedSet]:
    """Index each data set. Of an open set, only the patients to be tested are downloaded and read.

    Args:
        table: `[dataset]`. A key of it holds for each data set that knows it, and `[dataset.NAME]` for that one.
    """
    tables = {source.name: table[source.name] for source in data if isinstance(table.get(source.name), Mapping)}
    shared, sets = {key: value for key, value in table.items() if key not in tables}, []
    for source in data:
        name, path, patients = source.name, source.path, list[str]()
        if not path and names_an_open_set(source.what):
            name, path, patients = name or source.what, Path(source.what), patients_to_test(source.what, test_subjects)
        elif not path and source.what.lower() != SIMULATED:
            names = ", ".join(OPEN_SETS)
            raise UsageError(f"{source.what} does not exist: check the path, or write --data {SIMULATED}, {names}")
        opened = open_dataset(path, preset, tables.get(source.name, {}), shared, patients=patients, display=display)
        sets.append(IndexedSet(name, *opened))
    known = [
        *ArraySettings.model_fields,
        *(key for indexed in sets for key in type(indexed.dataset.settings).model_fields),
    ]
    if stray := next((key for key in shared if key not in known), None):
        raise unknown("setting of these data sets", stray, dict.fromkeys(known))
    return _default_names(sets)


def find_patients(config: EvaluationConfig, display: Display) -> tuple[IndexedSet, dict[str, Reconstruction]]:
    """Index the scans of `--no-reference`, and return them with their other reconstructions."""
    refuse_scoring(config)
    if len(config.data) > 1 or config.apply_to:
        raise UsageError("--no-reference takes one folder, as --data, and no --apply-to: put all patients under it")
    if not (path := (source := config.data[0]).path):
        raise UsageError(f"{source.what} does not exist: give --no-reference a folder of scans as --data")
    values = {key: value for key, value in config.dataset.items() if key not in ArraySettings.model_fields}
    scans = PatientScans(values, config.series, config.test_subjects, keep_suspects=config.keep_suspect_pairs)
    survey = survey_path(path, array_settings(config.dataset), progress=display.step)
    index = scans.index(survey)
    display.say(scans.table())
    return IndexedSet(source.name or scans.name, scans, index, survey), dict(scans.reconstructions)


def named_subjects(sets: Sequence[IndexedSet], names: Sequence[str]) -> dict[str, list[str]]:
    """Return, by data set, its subjects among `names`; or all of them, if it has none of these."""
    everyone, wanted = (
        [subject for dataset in sets for subject in dataset.index.subjects],
        set(map(str.casefold, names)),
    )
    if stray := next((name for name in names if name.casefold() not in map(str.casefold, everyone)), None):
        raise unknown("test subject", stray, dict.fromkeys(everyone))
    return {
        dataset.name: [subject for subject in dataset.index.subjects if subject.casefold() in wanted]
        or dataset.index.subjects
        for dataset in sets
    }


class CheckedSet:
    """A data set whose pixels have been read, and what is tested of it. Generated scans go into `folder`."""

    def __init__(self, indexed: IndexedSet, folder: Path, projections: bool, display: Display) -> None:
        self.name, self._folder, self._indexed, self._display = indexed.name, folder, indexed, display
        self.check(indexed.dataset.generate(indexed.index, folder, display.step, projections))

    def check(self, index: Index) -> None:
        """Read the pixels of these pairs, and take all of them to be tested."""
        self.index, indexed = index, self._indexed
        self.inspection: Inspection = inspect(index.entries, self._folder, self._display.step)
        if not self.index.has_reference:  # each input is its own reference
            self.inspection = replace(self.inspection, faults=[None] * len(self.index.entries))
        self.identities = Identities(indexed.dataset, indexed.survey, self.index, self.inspection)
        self.notes = [*indexed.survey.warnings(), *self.index.warnings, *self.inspection.warnings(self.index.entries)]
        self.split = self.of_subjects(self.index.subjects)
        self.most_slices: int | None = None

    @property
    def drawn(self) -> Split:
        """What is drawn of `split`. Leakage is judged on all of it, since any slice may tell who its subject is."""
        return limited(self.index, self.split, None, None, self.most_slices)

    def of_subjects(self, subjects: Sequence[str]) -> Split:
        return Split("subjects", (), (), tuple(n for n, e in enumerate(self.index.entries) if e.subject in subjects))

    @property
    def subjects(self) -> list[str]:
        return self.split.subjects(self.index, "test")

    def seen_by(self, fit: Fit, split: Split | None = None) -> dict[str, str]:
        return self.identities.seen_subjects(set(fit.header.seen), split or self.split)

    def leaks(self, models: Sequence[Model], split: Split | None = None) -> dict[str, tuple[Model, str]]:
        """Return the subjects that some seed of a model has seen in all its folds.

        Each comes with that model and its own name.
        """
        leaks: dict[str, tuple[Model, str]] = {}
        for model in models:
            for seed in {fit.seed for fit in model.fits}:
                first, *others = (self.seen_by(fit, split) for fit in model.fits if fit.seed == seed)
                leaking = {
                    subject: (model, name) for subject, name in first.items() if all(subject in o for o in others)
                }
                leaks = leaking | leaks
        return leaks

    def keep_to_held_out_slices(self, models: Sequence[Model], *, did_before: bool) -> None:
        """Keep to the blocks that a run held out, if it had only this subject and so cut it into blocks."""
        if len(self.index.subjects) > 1 or not (did_before or self.leaks(models)):
            return
        try:
            (blocks,) = make_splits(self.index)
        except UsageError:
            return
        for most in (None, self.most_slices):  # the run may have drawn some of them
            held_out = replace(limited(self.index, blocks, None, None, most), train=(), validation=())
            if not self.leaks(models, held_out):
                self.split = held_out
                return

    def record(self) -> DatasetRecord:
        index, tested, noises = self.index, self.drawn.test, []
        for dose in index.doses:
            sample = evenly_spaced([index.entries[n] for n in tested if index.entries[n].dose == dose], 16)
            if measured := [hu for entry in sample if (hu := uniform_noise_hu(read_hu(entry.low, self._folder)[None]))]:
                noises.append((dose, float(np.median(measured))))
        description = {key: getattr(index, key) for key in ("title", "origin", "public", "citation", "attribution")}
        return DatasetRecord(name=self.name, kind=index.dataset, split=self.split.kind, noise_hu=noises, **description)


def _refusal(sets: Sequence[CheckedSet], models: Sequence[Model]) -> LeakageError:
    leaking = [dataset for dataset in sets if dataset.leaks(models)]
    seen = {dataset.name: dataset.leaks(models, dataset.of_subjects(dataset.index.subjects)) for dataset in sets}
    unseen = {
        dataset.name: [s for s in dataset.subjects if s not in seen[dataset.name] or dataset not in leaking]
        or [s for s in dataset.index.subjects if s not in seen[dataset.name]]
        for dataset in sets
    }
    first = next((dataset for dataset in leaking if not unseen[dataset.name]), leaking[0])
    model, _ = next(iter((leaks := first.leaks(models)).values()))
    names = ", ".join(name for other, name in leaks.values() if other is model)
    fault = f"{model.key} from {model.source.what} has seen {names} of {first.name}, in training, validation or tuning"
    if not unseen[first.name]:
        return LeakageError(f"{fault}, and no subject there is unseen: leave that data set or that model out")
    narrowed = [dataset for dataset in sets if dataset in leaking or dataset.subjects != dataset.index.subjects]
    listed = {subject for dataset in narrowed for subject in unseen[dataset.name]}
    listed |= {subject for dataset in sets if listed & set(dataset.index.subjects) for subject in unseen[dataset.name]}
    if any(
        listed & set(seen[dataset.name]) for dataset in leaking
    ):  # another data set has an unseen subject of that name
        return LeakageError(f"{fault}. To test only the unseen: --unseen-only, without --test-subjects")
    flag = quoted(",".join(dict.fromkeys(s for dataset in sets for s in unseen[dataset.name] if s in listed)))
    return LeakageError(f"{fault}. To test only the unseen: --test-subjects {flag} (or --unseen-only alone)")


def choose_test_pairs(
    sets: Sequence[CheckedSet],
    subjects: Mapping[str, Sequence[str]],
    models: Sequence[Model],
    earlier: DataRecord | None,
    *,
    unseen_only: bool,
    most_slices: int | None,
) -> None:
    """Set each data set's `split`, or raise `LeakageError`. What a folder's `earlier` models left out stays out."""
    before = {record.name: earlier.only(record) for record in earlier.datasets} if earlier else {}
    for dataset in sets:
        chosen, earlier_data = subjects[dataset.name], before.get(dataset.name)
        if earlier_data and unseen_only and most_slices is None:
            tested, names = earlier_data.splits[0].subjects(earlier_data.index, "test"), pseudonyms_of(dataset.index)
            chosen = [subject for subject in chosen if names.get(subject, subject) in tested] or chosen
        dataset.split, dataset.most_slices = dataset.of_subjects(chosen), most_slices
        dataset.keep_to_held_out_slices(
            models, did_before=bool(earlier_data and earlier_data.splits[0].kind != "subjects")
        )
    refuse_leaks(sets, models, unseen_only=unseen_only)


def refuse_leaks(sets: Sequence[CheckedSet], models: Sequence[Model], *, unseen_only: bool) -> None:
    """Raise `LeakageError` if a model has seen a test subject, unless such subjects may be left out."""
    models = sorted(models, key=lambda model: model.is_control)  # a refusal names the model that the user asked for
    leaks = {dataset.name: dataset.leaks(models) for dataset in sets}
    if any(leaks.values()) and not (
        unseen_only and all(set(dataset.subjects) - set(leaks[dataset.name]) for dataset in sets)
    ):
        raise _refusal(sets, models)
    for dataset in sets:
        if leaks[dataset.name]:
            dataset.notes.append(
                f"left out of {dataset.name}, since a model has seen them: {', '.join(leaks[dataset.name])}"
            )
            dataset.split = dataset.of_subjects(
                [subject for subject in dataset.subjects if subject not in leaks[dataset.name]]
            )
        dataset.identities.refuse_one_subject_twice([dataset.split])


def joined(sets: Sequence[CheckedSet], *, keep_suspect_pairs: bool) -> CheckedData:
    entries, tested, digests, faults = list[Entry](), list[int](), [], []
    for dataset in sets:
        if not keep_suspect_pairs:
            refuse_suspect_pairs(dataset.index, dataset.inspection, dataset.drawn.test)
        tested += [len(entries) + number for number in dataset.drawn.test]
        entries += [replace(entry, dataset=dataset.name) for entry in pseudonymised(dataset.index).entries]
        digests += dataset.inspection.digests
        faults += [fault for number in dataset.drawn.test if (fault := dataset.inspection.faults[number])]
    records = [dataset.record() for dataset in sets]
    title = "; ".join(dict.fromkeys(record.title for record in records))
    index = Index("several", title, "of unstated origin", tuple(entries), has_reference=sets[0].index.has_reference)
    data = DataRecord(index=index, splits=[Split("subjects", (), (), tuple(tested))], digests=digests, datasets=records)
    data.pair_hashes = [hashes for dataset in sets for hashes in dataset.inspection.pair_hashes]
    return CheckedData(
        data if len(sets) > 1 else data.only(records[0]),
        {dataset.name: pseudonyms_of(dataset.index) for dataset in sets},
        Fingerprints(digest([(dataset.name, dataset.inspection.fingerprint, dataset.drawn) for dataset in sets]), ""),
        faults,
        [note for dataset in sets for note in dataset.notes],
    )
