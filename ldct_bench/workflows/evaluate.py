"""`ldct-bench evaluate`: score trained models on one or more data sets. It trains and tunes nothing."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest
from ldct_bench.core.names import canonical
from ldct_bench.core.progress import Display
from ldct_bench.execution import torchrun
from ldct_bench.execution.resume import holds_work, refuse_mixing
from ldct_bench.registry.loading import load_plugins
from ldct_bench.registry.models import fitted_settings
from ldct_bench.registry.sources import source_folder, source_hash
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import Costs, DataRecord, JobRecord, ModelSpec
from ldct_bench.store.results import Results
from ldct_bench.workflows.configs.config import EvaluationConfig, resolve_evaluation
from ldct_bench.workflows.pipeline.evaluation_data import (
    CheckedSet,
    choose_test_pairs,
    find_sets,
    joined,
    named_subjects,
)
from ldct_bench.workflows.pipeline.jobs import Extras, carry_out, choose_devices
from ldct_bench.workflows.pipeline.run_folder import Workspace, claimable, prepared, working_in
from ldct_bench.workflows.pipeline.sources import Model, default_controls, find_models

_OneOrMore = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Mapping[str, str | os.PathLike[str]]


def _out(config: EvaluationConfig) -> RunFolder:
    same_data = config.model_dump(mode="json", include={"data", "dataset", "test_subjects", "test_slices", "sources"})
    run = claimable(config.out or Path("runs", f"evaluation-{digest(same_data)[:6]}"))
    if any(given.path and given.path.resolve() == run.path.resolve() for given in config.sources):
        raise UsageError(f"{run.path} is a source: give another --out")
    return run


def _with_controls(models: list[Model], config: EvaluationConfig, run: RunFolder, scratch: Path) -> list[Model]:
    """A source run's blur that the folder already holds is not replaced by the default one."""
    kept = [job.registered_name for job in run.jobs() if job.card.control and job.fitted_on and job.status == "done"]
    given = [model.loaded.name for model in models if model.is_control]
    models = [*default_controls([*kept, *given], scratch), *models]
    if twice := {canonical(name) for name in config.outputs} & {canonical(model.key) for model in models}:
        raise UsageError(f"both --outputs and a model are called {twice.pop()}: rename one")
    return sorted(models, key=lambda model: not model.is_control)


def _jobs(
    model: Model, sets: Sequence[CheckedSet], work: Workspace, config: EvaluationConfig
) -> Iterator[tuple[JobRecord, Path]]:
    """A fold tests the subjects that it has not seen, and has no job if there are none."""
    kind, entries = type(model.loaded), work.data.index.entries
    everyone = {(entries[number].dataset, entries[number].subject) for number in work.data.tested}
    seen = [
        (fit, [(one.name, work.pseudonyms[one.name].get(name, name)) for one in sets for name in one.seen_by(fit)])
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
    """Test scores play no part. Only the validation scores of one run can be compared."""
    first = next((model for model in models if not model.is_control), models[0])
    if first.validation_psnr is None:
        return first.key, "the first model that was given"
    alike = [model for model in models if model.source is first.source and model.validation_psnr is not None]
    best = max(alike, key=lambda model: model.validation_psnr or 0)
    return best.key, "the best of the first source run on that run's validation slices"


def evaluate(
    *sources: _OneOrMore,
    data: _OneOrMore | None = None,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Results:
    """Score trained models, as `ldct-bench evaluate` does. The same call again resumes it.

    Args:
        sources: Run folders, weights files, `hub:NAME`, or methods that need no training; also as one list. To name
            them, write `NAME=SOURCE`, or give a dictionary.
        data: A path, `"simulated"`, or several, named in the same way.
        config: A TOML file, which the other arguments override.
        **settings: Any key of that file, such as `out`, `methods`, `test_subjects` or `unseen_only`.

    Returns:
        An ordinary run folder's contents. A job that failed is in `.failed`; it raises nothing.

    Raises:
        UsageError: Bad settings or data, or a test subject that a model has seen.
    """
    given = {"sources": sources[0] if len(sources) == 1 else list(sources) or None, "data": data}
    resolved = resolve_evaluation(config, settings | {key: value for key, value in given.items() if value is not None})
    if torchrun.ranks() > 1:
        raise UsageError("`evaluate` trains nothing, so it has no use for torchrun: it takes every GPU without it")
    load_plugins(resolved.code_files)
    with Display(quiet) as display, tempfile.TemporaryDirectory() as scratch:
        out = _out(resolved)
        models, notes = find_models(resolved, out, Path(scratch), methods_are_stated=bool(settings.get("methods")))
        baseline = _baseline(models) if models else None
        models = _with_controls(models, resolved, out, Path(scratch))
        devices = choose_devices(resolved, [type(model.loaded) for model in models], display)
        extras = Extras.of(resolved, [model.key for model in models])
        found = find_sets(resolved.data, resolved.preset, resolved.dataset)
        subjects = named_subjects(found, resolved.test_subjects)

        with working_in(out.path, resolved.executor) as (run, submitted):
            refuse_mixing(run, in_use=bool(submitted), evaluating=True)
            earlier = run.read(DataRecord) if any(holds_work(run, job) for job in run.jobs()) else None
            projections = any(m.loaded.uses_projections for m in models)
            projections |= bool(earlier and any(entry.projections for entry in earlier.index.entries))
            sets = [CheckedSet(one, run.path, projections, display) for one in found]
            choose_test_pairs(
                sets, subjects, models, earlier, unseen_only=resolved.unseen_only, most_slices=resolved.test_slices
            )
            checked = joined(sets, keep_suspect_pairs=resolved.keep_suspect_pairs)
            refuse_mixing(run, in_use=bool(submitted), evaluating=True, data=checked.fingerprints.paired)
            work = prepared(run, submitted, checked, resolved.model_dump(mode="json"), next(iter(devices), "cpu"))

            jobs = [job for model in models for job in _jobs(model, sets, work, resolved)]
            warnings = [*registry.broken.values(), *notes]
            return carry_out(
                work, jobs, extras, resolved, devices, display, warnings=warnings, default_baseline=baseline
            )
