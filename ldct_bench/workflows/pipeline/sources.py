"""From what `evaluate` is given to named models: run folders, weights files, `hub:NAME` and untrained methods."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.files import digest, file_hash
from ldct_bench.core.names import canonical
from ldct_bench.data.seen import needs_anothers_key
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.denoisers.dose_tables import NOISE_COLUMN
from ldct_bench.registry.choices import Choice, choose
from ldct_bench.registry.models import load_model
from ldct_bench.store import bundle
from ldct_bench.store.cards import method_card, title_of
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.model_state import contents
from ldct_bench.store.records import INPUT, DataRecord, JobRecord, MethodCard, method_key
from ldct_bench.store.weights import FitSummary, WeightsRecord, read_header, write_weights
from ldct_bench.workflows.configs.config import EvaluationConfig, NamedSource
from ldct_bench.workflows.weights import hub


@dataclass(frozen=True)
class Fit:
    """One seed and fold of a model, with its `job` if it comes from a run."""

    weights: Path
    header: WeightsRecord
    summary: FitSummary
    fold: int = 0
    seed: int = 0
    job: JobRecord | None = None


@dataclass(frozen=True)
class Model:
    """What gets one row in a table.

    Attributes:
        name: The `method` of its scores. With `variant` and the training dose, that makes its key.
        loaded: Its first fit, which shows that the weights fit the code.
        source: As the user gave it.
        validation_psnr: In its source run, if it has one.
    """

    name: str
    variant: str
    title: str
    fits: Sequence[Fit]
    loaded: Denoiser
    source: NamedSource
    validation_psnr: float | None = None

    @property
    def key(self) -> str:
        return method_key(self.name, self.variant, self.fits[0].summary.train_dose)

    @property
    def is_control(self) -> bool:
        return self.loaded.control and self.name == self.loaded.name

    def fingerprint(self) -> str:
        return digest([(file_hash(fit.weights), fit.fold, fit.seed) for fit in self.fits], self.card(self.fits[0]))

    def card(self, fit: Fit) -> MethodCard:
        card = fit.summary.card.model_copy(update={"title": self.title, "control": self.is_control}, deep=True)
        card.uses_projections = self.loaded.uses_projections
        card.subjects_unknown |= not fit.header.subjects_are_known
        table = self.loaded.dose_table
        if card.only_tuned and table is not None and np.isfinite(table[:, NOISE_COLUMN]).any():
            card.fitted_noise_hu = (float(np.nanmin(table[:, NOISE_COLUMN])), float(np.nanmax(table[:, NOISE_COLUMN])))
        return card


def _loaded(weights: Path, what: str) -> Denoiser:
    if not registry.find_method(name := read_header(weights).method):
        fix = "name its file with --plugin or --config, or leave it out with --methods"
        missing = f"{what} holds {name}, which is a plugin: {fix}"
        raise UsageError("; ".join([*registry.broken.values(), missing]))
    return load_model(weights, Context())


def _model_from_file(weights: Path, source: NamedSource) -> Model:
    header, method = read_header(weights), _loaded(weights, source.what)
    summary = header.summary
    if summary is None:  # exported before format 3, or taken from a job's folder
        card = method_card(method, title_of(type(method), header.variant, "all"))
        card.provenance = "The weights of {} come from an earlier run."
        summary = FitSummary(card=card, fitted_on=["train"] if method.has_fit() else [])
    fit = Fit(weights, header, summary, seed=header.seed)
    return Model(header.method, header.variant, summary.card.title, [fit], method, source)


def _untrained(choice: Choice, settings: Mapping[str, Any], source: NamedSource, scratch: Path) -> Model:
    kind = choice.kind
    registry.require(kind)
    if kind.needs_fit():
        raise UsageError(
            f"{choice.key} has to be trained: give a run folder or weights that hold it, or `import` a checkpoint"
        )
    method = kind(kind.configure(kind.variant_settings(choice.variant), settings))
    card = method_card(method, title_of(kind, choice.variant, "all"))
    if kind.has_fit():
        card.labels.append("untuned")
        card.provenance = "Nothing of {} was tuned: the strength is the default one for the scan, or the user's."
    summary = FitSummary(card=card)
    header = WeightsRecord(
        method=kind.name,
        variant=choice.variant,
        seed=0,
        settings=method.settings.model_dump(mode="json"),
        is_built_in=registry.is_built_in(kind),
        seen=[],
        summary=summary,
    )
    write_weights(weights := scratch / f"{digest(choice.key)}.safetensors", *contents(method, header))
    return Model(kind.name, choice.variant, card.title, [Fit(weights, header, summary)], method, source)


def _is_picked(key: str, name: str) -> bool:
    kind = registry.find_method(name)
    is_of_its_sweep = kind and kind.definition and canonical(key).partition(":")[0] == canonical(name)
    return bool(is_of_its_sweep) or canonical(name) in ("all", canonical(key), canonical(key).partition("@")[0])


class _SourceRun:
    def __init__(self, source: NamedSource, folder: RunFolder) -> None:
        self._source, self._folder = source, folder
        self._data = self._folder.read(DataRecord)
        self.jobs: dict[str, list[JobRecord]] = defaultdict(list)
        for job in self._folder.jobs():
            self.jobs[job.key].append(job)

    def _usable(self, key: str) -> list[JobRecord]:
        """Return the seeds that are stored in every fold."""
        stored = [job for job in self.jobs[key] if job.status == "done" and not (job.is_made_elsewhere or job.unstored)]
        folds = Counter(job.seed for job in stored)
        whole = [job for job in stored if folds[job.seed] == (job.model.folds if job.model else len(self._data.splits))]
        return sorted(whole, key=lambda job: (job.fold, job.seed))

    def model(self, key: str) -> Model | None:
        if not (jobs := self._usable(key)):
            return None
        seeds, planned = (len({job.seed for job in group}) for group in (jobs, self.jobs[key]))
        fits = []
        for job in jobs:
            weights, summary = self._folder.weights(job), FitSummary.of(job, self._data.index.title)
            if seeds < planned:
                summary.card.labels.append(f"only {seeds} of {planned} seeds")
            fits.append(Fit(weights, read_header(weights), summary, job.fold, job.seed, job))
        first, method = jobs[0], _loaded(fits[0].weights, self._source.what)
        psnr = None if first.model else float(np.mean([job.validation_psnr["output"] for job in jobs]))
        return Model(first.method, first.variant, first.card.title, fits, method, self._source, psnr)

    def models(self, picked: Sequence[str], notes: list[str], *, with_controls: bool) -> list[Model]:
        models = []
        for key, (job, *_) in self.jobs.items():
            is_named = any(_is_picked(key, name) for name in picked if canonical(name) != "all")
            is_wanted = with_controls if job.card.control else any(_is_picked(key, name) for name in picked or ["all"])
            if key == INPUT or not is_wanted:
                continue
            if model := self.model(key):
                models.append(model)
                continue
            lack = f"{self._source.what} has no weights of {key}, which failed, is unfinished or was made elsewhere"
            if is_named:
                raise UsageError(f"{lack}: leave it out of --methods")
            notes.append(f"{lack}, so it is left out")
        return models


def _control_names() -> list[str]:
    return [kind.name for kind in registry.methods() if kind.control]


def _named(models: Sequence[Model], name: str) -> list[Model]:
    """Return one source's models under the name that the user gave it. Of several, it begins the name of each."""
    to_rename = [model for model in models if not model.is_control or len(models) == 1]
    if not name:
        return list(models)
    if not re.fullmatch(r"[^:@,]+", name) or canonical(name) in ("all", "", *_control_names()):
        raise UsageError(f"a model cannot be called {name!r}: choose another name, without ':', '@' or ','")
    if len(to_rename) == 1:
        renamed = [replace(to_rename[0], name=name, variant="", title=name)]
    else:
        renamed = [replace(model, name=f"{name}-{model.name}", title=f"{name} {model.title}") for model in to_rename]
    return [*(model for model in models if all(model is not original for original in to_rename)), *renamed]


def _under_each_name(model: Model) -> Iterator[Model]:
    """Yield a model as `redcnn`, `redcnn-2` and so on."""
    yield model
    yield from (replace(model, name=f"{model.name}-{n}", title=f"{model.title} {n}") for n in count(2))


def _under_earlier_name(model: Model, held_weights: Mapping[str, set[str]], taken: set[str]) -> Model | None:
    """Return a model under the name that its very weights have in the folder, wherever they came from then."""
    weights = {file_hash(fit.weights) for fit in model.fits}
    for named in islice(_under_each_name(model), len(held_weights) + 1):
        if (key := canonical(named.key)) not in taken and key in held_weights and held_weights[key] <= weights:
            return named
    return None


def _distinct(models: Sequence[Model], out: RunFolder, notes: list[str]) -> list[Model]:
    """Give the models distinct names.

    A name that the user chose is kept, or refused. Another that is taken, here or in `out`, gets a number.
    """

    def is_chosen(model: Model) -> bool:
        return bool(model.source.name) and not model.is_control

    chosen = Counter(canonical(model.key) for model in models if is_chosen(model))
    if twice := next((key for key, times in chosen.items() if times > 1), None):
        raise UsageError(f"two models would be called {twice}: give each source a name of its own, as NAME=SOURCE")
    held = [job for job in out.jobs() if job.fitted_on or not job.card.control]  # a default control gives way
    owners, held_weights = {canonical(job.key): job.source for job in held}, defaultdict(set)
    for job in held:
        held_weights[canonical(job.key)].add(file_hash(out.job(job).weights))
    distinct_models, taken, known = [], set(chosen), {}
    for number, model in enumerate(models):
        if not is_chosen(model) and (named := _under_earlier_name(model, held_weights, taken)):
            known[number] = named
            taken.add(canonical(named.key))

    def is_free(model: Model) -> bool:
        key, source = canonical(model.key), model.source.identity
        return key not in taken and owners.get(key, source) == source

    for number, model in enumerate(models):
        named = model if is_chosen(model) else known.get(number) or next(filter(is_free, _under_each_name(model)))
        if named.name != model.name:
            if model.is_control and model.validation_psnr is not None:
                continue  # the folder has an earlier run's
            notes.append(f"{named.key} is the one from {model.source.what}. To choose its name, write NAME=SOURCE")
        distinct_models.append(named)
        taken.add(canonical(named.key))
    return distinct_models


def _key_notes(models: Sequence[Model]) -> list[str]:
    return [
        f"{model.key} was exported with a private key that this machine lacks, so its private training subjects can "
        "be told by their exact pixels alone. Tables say that they are unknown"
        for model in models
        if any(needs_anothers_key(fit.header.seen) for fit in model.fits)
    ]


def find_models(
    config: EvaluationConfig, out: RunFolder, scratch: Path, *, methods_are_stated: bool
) -> tuple[list[Model], list[str]]:
    """Return the sources' models in their order, and notes for the user. The first run folder also gives its controls.

    A config file that defines methods is a run's. Its `methods` and `settings` may name what no source holds.

    Args:
        out: The evaluation's folder, which may hold models from earlier commands.
        scratch: For the weights files of untrained methods.
        methods_are_stated: `config.methods` are the command's own, and not its config file's.
    """
    models, notes, run_keys, picked = list[Model](), list[str](), list[str](), config.methods
    tables, named_alone = {choose(name): values for name, values in config.settings.items()}, set()
    for source in config.sources:
        if source.live:
            from ldct_bench.workflows.weights.live_weights import write_live_weights

            weights, warnings = write_live_weights(source.live, scratch)
            source_models = [replace(_model_from_file(weights, source), name=re.sub(r"[:@,]", "-", source.what))]
            notes += warnings
        elif source.path and (bundle.is_bundle(source.path) or (source.path / "run.json").exists()):
            if not bundle.is_bundle(source.path):
                folder = RunFolder.existing(source.path)
            elif not bundle.has_weights(folder := bundle.opened(source.path, scratch, with_weights=True)):
                notes.append(f"{source.what} holds no weights, so none of its methods is tested here")
                continue
            run = _SourceRun(source, folder)
            source_models = run.models(picked, notes, with_controls=not run_keys)
            run_keys += run.jobs
        elif source.path and source.path.is_file():
            source_models = [_model_from_file(source.path, source)]
        elif hub.names_a_model(source.what):
            model = _model_from_file(hub.weights_of(source.what), source)
            source_models = [replace(model, name=hub.PREFIX + hub.name_in(source.what), title=f"{model.title} (hub)")]
            notes.append(hub.LICENCE_NOTE)
        elif registry.find_method(source.what.partition(":")[0]):
            choice = choose(source.what)
            named_alone |= {choice, Choice(choice.kind)}
            settings = {**tables.get(Choice(choice.kind), {}), **tables.get(choice, {})}
            source_models = [_untrained(choice, settings, source, scratch)]
        else:
            untrained = [kind.name for kind in registry.methods() if not kind.needs_fit()]
            what = "is not a run folder" if source.path else "is no file or folder"
            raise UsageError(
                "; ".join([*registry.broken.values(), f"{source.what} {what}"])
                + f": give a run folder, a weights file, hub:NAME, or one of {', '.join(untrained)}"
            )
        models += _named(source_models, source.name)
    unmatched = [name for name in picked if not any(_is_picked(key, name) for key in run_keys)]
    if unmatched and not run_keys and methods_are_stated:
        raise UsageError(f"unknown method of the run folders {unmatched[0]!r}: none is given, so drop --methods")
    if unmatched and run_keys and (methods_are_stated or not config.definitions or len(unmatched) == len(picked)):
        raise unknown("method of the run folders", unmatched[0], dict.fromkeys(run_keys))
    if not config.definitions and (fixed := next((c.key for c in tables if c not in named_alone), None)):
        raise UsageError(f"[settings.{fixed}] changes nothing: a trained model keeps its own, so remove the table")
    models = _distinct(models, out, notes)
    return models, list(dict.fromkeys([*notes, *_key_notes(models)]))


def default_controls(present: Sequence[str], scratch: Path) -> list[Model]:
    """Return the controls whose registered names are not `present`, at their default settings."""
    kinds = [kind for kind in registry.methods() if kind.control and kind.name not in present]
    return [_untrained(Choice(kind), {}, NamedSource(name="", what=kind.name, path=None), scratch) for kind in kinds]
