"""`evaluate FILE.zip`: testing exactly a bundle's slices, as they were scored there."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import canonical, counted
from ldct_bench.core.progress import Display
from ldct_bench.data.index import Entry
from ldct_bench.data.splits import Split
from ldct_bench.evaluation import same_slices
from ldct_bench.evaluation.agreement import Agreement, agreement
from ldct_bench.evaluation.same_slices import HashedPair, HashedPairs
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.optional import CNR, SFRC_NAMES
from ldct_bench.metrics.radiomics import RADIOMICS
from ldct_bench.store.bundle import is_bundle
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import INPUT, DataRecord, ScoringRecord
from ldct_bench.store.results import PairHashes, Results
from ldct_bench.store.shared_fields import SIMULATION_NUMBERS
from ldct_bench.workflows.configs.config import EvaluationConfig, NamedSource
from ldct_bench.workflows.pipeline.evaluation_data import SIMULATED, CheckedSet
from ldct_bench.workflows.pipeline.sources import Model

_ON_OTHER_SLICES = "To test on other slices than the bundle's, add --unseen-only or --test-subjects"


def _pairs(entries: Sequence[Entry], pair_hashes: Sequence[str], numbers: Sequence[int]) -> dict[int, HashedPair]:
    return {number: HashedPair(entries[number], PairHashes.of(pair_hashes[number])) for number in numbers}


def _all_pairs(dataset: CheckedSet) -> HashedPairs:
    return _pairs(dataset.index.entries, dataset.inspection.pair_hashes, range(len(dataset.index.entries)))


def _simulation(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key in SIMULATION_NUMBERS}


class Repetition:
    """An evaluation on the test slices of the first bundle among its sources."""

    def __init__(self, source: NamedSource) -> None:
        assert source.path is not None
        self._source, self._bundle = source, Results(source.path)

    @classmethod
    def of(cls, config: EvaluationConfig) -> "Repetition | None":
        """Return None if there is no bundle, or if the user chooses the test slices."""
        source = next((source for source in config.sources if source.path and is_bundle(source.path)), None)
        is_chosen = config.test_subjects or config.test_slices or config.unseen_only or config.no_reference
        return cls(source) if source and not is_chosen else None

    def configured(self, config: EvaluationConfig, display: Display) -> EvaluationConfig:
        """Return the user's settings, with the bundle's for those that the user leaves open. None of them is code."""
        settings, scoring = self._bundle.run.settings, self._bundle.scoring
        known = {RADIOMICS, *(canonical(kind.name) for kind in registry.metrics())}
        lacks_masks = bool(scoring.masks) and not config.masks_folder
        cnr_regions = scoring.cnr_regions or ()
        taken = {
            "preset": settings["preset"],
            "keep_suspect_pairs": bool(settings.get("keep_suspect_pairs")),
            "metrics": tuple(name for name in scoring.metrics if canonical(name) in known),
            "cnr": () if lacks_masks and set(cnr_regions) & set(scoring.masks) else cnr_regions,
            "sfrc_threshold": scoring.sfrc_threshold,
        }
        if lacking := [name for name in scoring.metrics if name not in (*taken["metrics"], CNR, *SFRC_NAMES)]:
            display.warn([f"the scores by {', '.join(lacking)} are not repeated: name their file with --plugin"])
        if lacks_masks:
            display.warn(["the scores within masks are not repeated: give the same masks as --masks"])
        if simulated := [source.name for source in config.data if not source.path and source.what.lower() == SIMULATED]:
            table = settings["dataset"]
            by_name = {name: _simulation(table[name]) for name in simulated if isinstance(table.get(name), dict)}
            config = config.model_copy(update={"dataset": _simulation(table) | by_name | config.dataset})
        return config.model_copy(update={key: taken[key] for key in taken.keys() - config.model_fields_set})

    def _found(self, view: Results, sets: Sequence[CheckedSet]) -> tuple[CheckedSet, dict[int, int]]:
        """Find the data set that holds the test pairs of one of the bundle's, and their numbers in it."""
        wanted = same_slices.tested_pairs(view)
        matches = {dataset: same_slices.matched(wanted, _all_pairs(dataset)) for dataset in sets}
        dataset = max(sets, key=lambda dataset: (len(matches[dataset]), dataset.name == view.data.index.selected))
        if len(numbers := matches[dataset]) < len(wanted):
            raise UsageError(
                f"the data has {len(numbers)} of the {counted(len(wanted), 'test pair')} of {self._source.what}, and "
                f"{same_slices.differences(wanted, _all_pairs(dataset), numbers)}: give the same scans, in the same "
                f"HU. {_ON_OTHER_SLICES}"
            )
        subjects = {(wanted[n].entry.subject, dataset.index.entries[other].subject) for n, other in numbers.items()}
        there, here = (len(set(names)) for names in zip(*subjects, strict=True))
        if not there == here == len(subjects):
            raise UsageError(
                f"the test slices of {self._source.what} belong to {counted(there, 'subject')}, and the data shares "
                f"them out otherwise, among {here}, which would change every mean: give each subject a folder"
            )
        return dataset, numbers

    def _described_alike(self, dataset: CheckedSet, numbers: Mapping[int, int]) -> list[Entry]:
        """Return a data set's entries, with the bundle's dose, protocol and pixel size for each tested series."""
        entries, stated = dataset.index.entries, {}
        for number, other in numbers.items():
            pair, entry = self._bundle.data.index.entries[number], entries[other]
            stated[entry.subject, entry.series, entry.dose] = {
                key: getattr(pair, key) for key in ("dose", "protocol", "spacing_mm")
            }
        return [replace(entry, **stated.get((entry.subject, entry.series, entry.dose), {})) for entry in entries]

    def cut(self, sets: Sequence[CheckedSet]) -> None:
        """Set each data set's `split` to the bundle's test pairs, or say which of those differ."""
        views = list(self._bundle.by_dataset.values())
        if len(views) != len(sets):
            raise UsageError(
                f"{self._source.what} tests on {counted(len(views), 'data set')}: give --data once for each. "
                f"{_ON_OTHER_SLICES}"
            )
        unused = list(sets)
        for view in views:
            dataset, numbers = self._found(view, unused)
            if (entries := tuple(self._described_alike(dataset, numbers))) != dataset.index.entries:
                dataset.check(replace(dataset.index, entries=entries))
                dataset.notes.append(f"the doses, protocols and pixel sizes are taken from {self._source.what}")
                _, numbers = self._found(view, [dataset])
            kind = view.data.splits[0].kind
            dataset.split = Split(
                kind if kind in ("blocks", "leaking") else "subjects", (), (), tuple(sorted(numbers.values()))
            )
            unused.remove(dataset)

    def kept_to_their_folds(self, models: Sequence[Model]) -> list[Model]:
        """Keep each of the bundle's fits from the slices that it did not test there, as if it had seen them."""
        data, hashes = self._bundle.data, self._bundle.test_hashes

        def kept(model: Model) -> Model:
            fits = []
            for fit in model.fits:
                assert fit.job is not None
                tested = set(data.tested_by(fit.job))
                untested = {hashes[n].reference for n in data.tested} - {hashes[n].reference for n in tested}
                header = fit.header.model_copy(update={"seen": [*fit.header.seen, *untested]})
                fits.append(replace(fit, header=header))
            return replace(model, fits=fits)

        return [kept(model) if model.source == self._source else model for model in models]

    def _keys(self, models: Sequence[Model]) -> list[str]:
        """Return the keys that mean the same here as in the bundle."""
        jobs = {model.key: model.fits[0].job for model in models if model.source == self._source}
        return [INPUT, *(key for key, job in jobs.items() if job and job.key == key)]

    def take_over_scoring(self, run: RunFolder, data: DataRecord, models: Sequence[Model]) -> None:
        """Give a new folder the bundle's protocols, regions, lesion sites and baseline."""
        if run.has(ScoringRecord):
            return
        present, scoring = _pairs(data.index.entries, data.pair_hashes, data.tested), self._bundle.scoring
        numbers = same_slices.matched(same_slices.tested_pairs(self._bundle), present)
        taken = ScoringRecord(protocols=scoring.protocols, region_rule=scoring.region_rule)
        taken.regions = {numbers[number]: regions for number, regions in scoring.regions.items()}
        if scoring.lesion_sites is not None:
            taken.lesion_sites = {numbers[number]: sites for number, sites in scoring.lesion_sites.items()}
        if (baseline := Summary(self._bundle).baseline) in self._keys(models):
            taken.baseline, taken.baseline_rule = baseline, "the baseline of the shared results"
        run.write(taken)

    def agreement(self, results: Results, models: Sequence[Model]) -> Agreement:
        return agreement(self._bundle, results, self._keys(models))
