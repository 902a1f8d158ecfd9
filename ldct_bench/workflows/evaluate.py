"""`ldct-bench evaluate`: score trained models on one or more data sets. It trains and tunes nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest
from ldct_bench.core.held_files import temporary_folder
from ldct_bench.core.names import canonical
from ldct_bench.core.progress import Display
from ldct_bench.evaluation.results import Results
from ldct_bench.execution import torchrun
from ldct_bench.execution.resume import holds_work, refuse_mixing
from ldct_bench.registry.loading import load_plugins
from ldct_bench.registry.models import fitted_settings
from ldct_bench.registry.sources import source_folder, source_hash
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import INPUT, Costs, DataRecord, JobRecord, ModelSpec
from ldct_bench.workflows.configs.config import EvaluationConfig, resolve_evaluation
from ldct_bench.workflows.configs.keywords import FilePath, FilePaths, NameList, config_keys
from ldct_bench.workflows.pipeline.evaluation_data import (
    CheckedSet,
    choose_test_pairs,
    find_patients,
    find_sets,
    joined,
    named_subjects,
    refuse_leaks,
)
from ldct_bench.workflows.pipeline.jobs import ExtraInputs, choose_devices, execute_jobs
from ldct_bench.workflows.pipeline.repeating import Repetition
from ldct_bench.workflows.pipeline.run_folder import Workspace, new_or_existing_run, prepared, working_in
from ldct_bench.workflows.pipeline.sources import Model, default_controls, find_models
from ldct_bench.workflows.weights import live

Source: TypeAlias = FilePath | live.Model


def _out(config: EvaluationConfig) -> RunFolder:
    """Choose the folder to work in. Its default name depends on the data and the sources."""
    same_data = config.model_dump(mode="json", include={"data", "dataset", "test_subjects", "test_slices", "sources"})
    kind = "patients" if config.no_reference else "evaluation"
    run = new_or_existing_run(config.out or Path("runs", f"{kind}-{digest(same_data)[:6]}"))
    if any(source.path and source.path.resolve() == run.path.resolve() for source in config.sources):
        raise UsageError(f"{run.path} is a source, and cannot also take the results: give another --out")
    return run


def _with_controls(models: list[Model], config: EvaluationConfig, run: RunFolder, scratch: Path) -> list[Model]:
    """Add the controls that are missing. A source run's blur that the folder already holds is not replaced."""
    kept = [job.registered_name for job in run.jobs() if job.card.control and job.fitted_on and job.status == "done"]
    among_sources = [model.loaded.name for model in models if model.is_control]
    models = [*default_controls([*kept, *among_sources], scratch), *models]
    if twice := {canonical(name) for name in config.outputs} & {canonical(model.key) for model in models}:
        raise UsageError(f"both --outputs and a model are called {twice.pop()}: rename one")
    return sorted(models, key=lambda model: not model.is_control)


def _jobs(
    model: Model, sets: Sequence[CheckedSet], work: Workspace, config: EvaluationConfig
) -> Iterator[tuple[JobRecord, Path]]:
    """Yield each fit's job and weights. A fold tests the subjects that it has not seen, and has no job if none is."""
    kind, entries = type(model.loaded), work.data.index.entries
    everyone = {(entries[number].dataset, entries[number].subject) for number in work.data.tested}
    seen = [
        (
            fit,
            [
                (checked.name, work.pseudonyms[checked.name].get(name, name))
                for checked in sets
                for name in checked.seen_by(fit)
            ],
        )
        for fit in model.fits
    ]
    testing = [(fit, subjects) for fit, subjects in seen if everyone - set(subjects)]
    folds, fingerprint, code = Counter(fit.seed for fit, _ in testing), model.fingerprint(), source_hash(model.loaded)
    for fit, subjects in testing:
        job = JobRecord(
            method=model.name,
            variant=model.variant,
            train_dose=fit.summary.train_dose,
            fold=fit.fold,
            seed=fit.seed,
            settings=kind.configure(fitted_settings(kind, fit.header)).model_dump(mode="json"),
            source_hash=code,
            data_fingerprint=work.fingerprints.paired,
            model=ModelSpec(
                method=kind.name, variant=fit.header.variant, fingerprint=fingerprint, folds=folds[fit.seed]
            ),
            card=model.card(fit),
            source_folder=source_folder(kind),
            threads=config.job_threads(single_threaded=kind.single_threaded),
            fitted_on=fit.summary.fitted_on,
            facts=fit.summary.facts,
            fit_costs=Costs(steps=fit.summary.steps, precision=fit.header.precision),
            source=model.source.identity,
            seen_subjects=subjects,
        )
        yield job, fit.weights


def _baseline(models: Sequence[Model]) -> tuple[str, str]:
    """Choose the default baseline, and say by which rule.

    Test scores play no part, and validation scores can be compared within one run alone.
    """
    first = next((model for model in models if not model.is_control), models[0])
    if first.validation_psnr is None:
        return first.key, "the first model that was given"
    alike = [model for model in models if model.source is first.source and model.validation_psnr is not None]
    best = max(alike, key=lambda model: model.validation_psnr or 0)
    return best.key, "the best of the first source run on that run's validation slices"


def evaluate(
    sources: Source | Sequence[Source] | Mapping[str, Source] | None = None,
    *more_sources: Source,
    data: FilePaths | Mapping[str, FilePath] | None = None,
    out: FilePath | None = None,
    config: FilePath | None = None,
    methods: NameList | None = None,
    test_subjects: NameList | None = None,
    unseen_only: bool | None = None,
    no_reference: bool | None = None,
    series: FilePath | None = None,
    test_slices: int | None = None,
    keep_suspect_pairs: bool | None = None,
    preset: str | None = None,
    dataset: Mapping[str, Any] | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    plugins: FilePaths | None = None,
    definitions: FilePaths | None = None,
    outputs: Mapping[str, FilePath] | None = None,
    apply_to: FilePath | None = None,
    rois: FilePath | None = None,
    masks: FilePath | None = None,
    protocols: NameList | None = None,
    metrics: NameList | None = None,
    cnr: NameList | None = None,
    sfrc_threshold: float | None = None,
    baseline: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    cores: int | None = None,
    executor: str | None = None,
    slurm: Mapping[str, Any] | None = None,
    checkpoint_seconds: float | None = None,
    quiet: bool = False,
) -> Results:
    """Score trained models on any data, as `ldct-bench evaluate` does. The same call again resumes it.

    Each keyword but `config` and `quiet` is a key of a config file. None leaves it to that file, or to its default.
    Those that are not listed here mean what they do in `run`.

    Args:
        sources: Run folders, weights files, `hub:NAME`, or methods that need no training; one by one, or as a list. To
            name them, write `NAME=SOURCE`, or give a dictionary. With a bundle from `share` among them, exactly its
            test slices are tested, unless `test_subjects`, `test_slices` or `unseen_only` is given.
        data: A folder or CSV manifest of paired scans, or `"simulated"`; or several, named in the same way.
        out: The folder to work in. By default, one under runs/.
        config: A TOML file, which the other arguments override.
        methods: Which of the run folders' methods. By default, all.
        test_subjects: The subjects to test on. A data set that has none of them is tested whole.
        unseen_only: Leave out the subjects that any model has seen.
        no_reference: `data` is one folder of patients' scans that have no normal dose. Each FBP series is an input,
            and the scanner's other reconstructions of it are methods. They are measured, and not scored or ranked.
        series: With `no_reference`, a CSV file that names each series' reconstruction, in place of its headers.
        test_slices: Test on at most so many slices of each data set, drawn at random.
        preset: Decides the size of the simulated scans.
        settings: By its name, those of a method that needs no training, such as `{"nlm": {"sigma_hu": 20}}`.
        baseline: The model that all are tested against. By default, if the first source is a run, its best model on
            validation slices; and otherwise the first model.

    Returns:
        The results, in an ordinary run folder. A job that failed is in `.failed`, and raises nothing.

    Raises:
        UsageError: The settings or the data are bad, or a model has seen a test subject.

    Example:
        >>> results = ldct_bench.evaluate("runs/first", "nlm", data={"Mayo": "scans"}, unseen_only=True)
        >>> ranking = results.table()
    """
    keys = config_keys(locals(), without=["more_sources"])
    resolved = resolve_evaluation(config, keys | ({"sources": [sources, *more_sources]} if more_sources else {}))
    if torchrun.ranks() > 1:
        raise UsageError("`evaluate` trains nothing, so it has no use for torchrun: it takes every GPU without it")
    load_plugins(resolved.code_files)
    with Display(quiet) as display, temporary_folder() as scratch:
        folder = _out(resolved)
        models, notes = find_models(resolved, folder, scratch, methods_are_stated=bool(methods))
        if repetition := Repetition.of(resolved):
            resolved, models = repetition.configured(resolved, display), repetition.kept_to_their_folds(models)
        default_baseline = _baseline(models) if models else None
        patients, reconstructions = find_patients(resolved, display) if resolved.no_reference else (None, {})
        if patients:
            default_baseline = INPUT, "the input"
        models = _with_controls(models, resolved, folder, scratch)
        devices = choose_devices(resolved, [type(model.loaded) for model in models], display)
        extras = ExtraInputs.of(resolved, [model.key for model in models], reconstructions)
        datasets = (
            [patients]
            if patients
            else find_sets(resolved.data, resolved.preset, resolved.dataset, resolved.test_subjects, display)
        )
        subjects = named_subjects(datasets, resolved.test_subjects)

        with working_in(folder.path, resolved.executor) as (run, submitted):
            refuse_mixing(run, in_use=bool(submitted), evaluating=True)
            earlier = run.read(DataRecord) if any(holds_work(run, job) for job in run.jobs()) else None
            projections = any(model.loaded.uses_projections for model in models)
            projections |= bool(earlier and any(entry.projections for entry in earlier.index.entries))
            sets = [CheckedSet(opened, run.path, projections, display) for opened in datasets]
            if repetition:
                repetition.cut(sets)
                refuse_leaks(sets, models, unseen_only=False)
            else:
                choose_test_pairs(
                    sets, subjects, models, earlier, unseen_only=resolved.unseen_only, most_slices=resolved.test_slices
                )
            checked = joined(sets, keep_suspect_pairs=resolved.keep_suspect_pairs)
            refuse_mixing(run, in_use=bool(submitted), evaluating=True, data=checked.fingerprints.paired)
            settings = resolved.model_dump(mode="json")
            work = prepared(run, submitted, checked, settings, next(iter(devices), "cpu"), display)
            if repetition:
                repetition.take_over_scoring(run, work.data, models)

            jobs = [job for model in models for job in _jobs(model, sets, work, resolved)]
            warnings = [*registry.broken.values(), *notes]
            results = execute_jobs(
                work, jobs, extras, resolved, devices, display, warnings=warnings, default_baseline=default_baseline
            )
            evaluation = Results(results)
            evaluation.agreement = repetition.agreement(evaluation, models) if repetition else None
            return evaluation
