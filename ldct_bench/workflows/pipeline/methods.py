"""From a run's settings to its jobs. Everything that can be refused is refused here, before any training."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest, file_hash
from ldct_bench.core.names import canonical
from ldct_bench.core.settings import Settings, flattened, overlay, without
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.execution import torchrun
from ldct_bench.registry.choices import Choice, choose
from ldct_bench.registry.loading import load_plugins
from ldct_bench.registry.models import fitted_settings
from ldct_bench.registry.sources import source_folder, source_hash
from ldct_bench.store import model_state
from ldct_bench.store.cards import method_card, title_of
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import JobRecord, JobSpec, method_key
from ldct_bench.store.weights import read_weights
from ldct_bench.workflows.configs import continuing
from ldct_bench.workflows.configs.config import RunConfig
from ldct_bench.workflows.pipeline.run_folder import Fingerprints
from ldct_bench.workflows.weights.models import weights_file


def _all_of(kind: type[Denoiser]) -> list[Choice]:
    return [Choice(kind, variant) for variant in kind.definition or [""]]


def chosen_methods(names: Sequence[str]) -> tuple[dict[Choice, bool], list[str]]:
    """Return the controls and the named methods, and a warning for each that `all` has to leave out.

    Each comes with whether `extended` alone has brought it in, so that the data may rule it out.
    """
    known = registry.methods()
    choices, warnings = {Choice(kind): False for kind in known if kind.control}, []
    for name in names:
        if canonical(name) not in registry.GROUPS:
            choice = choose(name)
            registry.require(choice.kind)
            choices |= dict.fromkeys([choice] if choice.variant else _all_of(choice.kind), False)
            continue
        for kind in (kind for kind in known if kind.in_all or (kind.in_extended and canonical(name) == "extended")):
            if fix := registry.missing_requirement(kind):
                warnings.append(f"{kind.name} is left out: {fix}")
            else:
                choices |= {group_choice: choices.get(group_choice, not kind.in_all) for group_choice in _all_of(kind)}
    return choices, warnings


def _user_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a user's settings, in which a stated number of steps replaces a preset's epochs."""
    training = values.get("training")
    if isinstance(training, Mapping) and "steps" in training:
        return {**values, "training": {"epochs": None, **training}}
    return dict(values)


def swept_settings(choice: Choice) -> dict[str, Any]:
    """Return the settings in which a choice differs from others of its sweep, by their dotted keys."""
    variant_values, others = (
        flattened(choice.kind.definition.get(choice.variant, {})),
        list(map(flattened, choice.kind.definition.values())),
    )
    return {key: value for key, value in variant_values.items() if any(other.get(key) != value for other in others)}


def settings_of(choice: Choice, config: RunConfig, stored: Mapping[str, Any] | None = None) -> Settings:
    """Return a method's settings, from layers in which the later wins.

    These are defaults, preset, variant, `steps`, its `[define]` table, the method's table and the variant's table.
    The method's table leaves what a variant is made of as it is. `stored` are the settings of weights to start from.
    All but their recipe go in below the user's tables.
    """
    kind = choice.kind
    tables = {choose(name): _user_settings(values) for name, values in config.settings.items()}
    variant = kind.variants.get(choice.variant, {})
    layers = [
        kind.preset(config.preset),
        variant,
        without(stored or {}, dict.fromkeys(("training", *getattr(kind, "recipe_settings", ())))),
    ]
    defined = _user_settings(kind.definition.get(choice.variant, {}))
    user_layers = [
        defined,
        without(tables.get(Choice(kind), {}), overlay(variant, defined) if choice.variant else {}),
        tables.get(choice, {}),
    ]
    if config.steps and hasattr(kind.configure(*layers, *user_layers), "training"):
        (user_layers if config.continue_from else layers).append(_user_settings({"training": {"steps": config.steps}}))
    swept = swept_settings(choice)
    if changed := [key for key, value in flattened(tables.get(choice, {})).items() if swept.get(key, value) != value]:
        raise UsageError(f"{choice.key} is named after its {changed[0]}: change that in the sweep, not in [settings]")
    return kind.configure(*layers, *user_layers)


@dataclass(frozen=True)
class Method:
    """A choice with its resolved settings. One that `is_optional` runs only if the data suits it."""

    choice: Choice
    settings: Settings
    start_from: Path | None = None
    is_optional: bool = False

    @property
    def ranks(self) -> int:
        """How many processes share its training."""
        kind = self.choice.kind
        return torchrun.ranks() if kind.uses_training_loop and kind.uses_device else 1

    def train_doses(self, config: RunConfig) -> Sequence[str]:
        return config.train_doses if self.choice.kind.has_fit() else ["all"]

    def keys(self, config: RunConfig) -> list[str]:
        return [method_key(self.choice.kind.name, self.choice.variant, dose) for dose in self.train_doses(config)]

    def jobs(self, config: RunConfig, data: Fingerprints) -> Iterator[tuple[JobRecord, Path | None]]:
        """Yield the method's jobs, each with the weights that it starts from."""
        kind = self.choice.kind
        method, variant = kind(self.settings), self.choice.variant
        code, folder = source_hash(method), source_folder(kind)
        earlier = {}
        if config.continue_from and kind.uses_training_loop:
            earlier = continuing.counterparts(config.continue_from, self.choice.key)
        starts = {
            place: RunFolder(config.continue_from or Path()).weights(job) for place, job in earlier.items() if job.costs
        }
        start = file_hash(self.start_from) if self.start_from else ""
        if earlier:
            start = digest([file_hash(path) for path in starts.values()])
        tuned = {choose(name): record.trials for name, record in config.tuned.items()}
        seeds = range(config.seed, config.seed + config.seeds) if kind.seeded else [0]
        places = list(product(self.train_doses(config), range(config.folds), seeds))
        if earlier and not {"seed", "seeds"} & config.model_fields_set:
            places = [place for place in earlier if place[0] in config.train_doses]
        for dose, fold, seed in places:
            spec = JobSpec(
                method=kind.name,
                variant=variant,
                train_dose=dose,
                fold=fold,
                seed=seed,
                settings=self.settings.model_dump(mode="json"),
                source_hash=code,
                data_fingerprint=data.paired if kind.needs_references else data.paired + data.unpaired,
                start_from=start,
                tuning_trials=max([tuned.get(self.choice, 0), *(job.tuning_trials for job in earlier.values())]),
                ranks=self.ranks,
            )
            card = method_card(method, title_of(kind, variant, dose), spec)
            job = JobRecord(
                **dict(spec),
                source_folder=folder,
                threads=config.job_threads(single_threaded=kind.single_threaded),
                card=card,
            )
            if earlier:
                _continue(job, earlier.get((dose, fold, seed)))
            yield job, starts.get((dose, fold, seed), self.start_from)


def _continue(job: JobRecord, earlier: JobRecord | None) -> None:
    """Make `job` go on from `earlier`. They need the same data and split, which keeps the test subjects unseen."""
    if not (earlier and earlier.costs and earlier.status == "done"):
        raise UsageError(
            f"the run to continue has no finished {job.name}: finish it first, or keep its seeds and folds"
        )
    if earlier.data_fingerprint != job.data_fingerprint:
        raise UsageError("--continue needs the earlier run's data and split: for others, `export` it for --start-from")
    job.earlier_steps, job.earlier_seconds = earlier.costs.steps or 0, earlier.costs.train_seconds
    job.origin, job.card.weights_citation = earlier.origin, earlier.card.weights_citation


def _starting_from(path: Path, choices: Sequence[Choice], config: RunConfig, warnings: list[str]) -> Method:
    weights, notes = weights_file(path)
    warnings += notes
    record, state = read_weights(weights)
    choice = choose(method_key(record.method, record.variant))
    if choice not in choices or "training" not in record.settings:
        raise UsageError(f"{path} holds {choice.key}, which is no network of this run: add it to --methods")
    settings = settings_of(choice, config, fitted_settings(choice.kind, record))
    try:
        model_state.fill(choice.kind(settings), record, state, to_train=True)
    except (RuntimeError, KeyError, model_state.NotStoredError):
        raise UsageError(f"{path} does not fit {choice.key} at these settings: leave its sizes unset") from None
    return Method(choice, settings, weights)


def plan_methods(config: RunConfig) -> tuple[list[Method], list[str]]:
    """Return the run's methods, each checked, and warnings."""
    load_plugins(config.code_files)
    choices, warnings = chosen_methods(config.methods)
    for name in (*config.settings, *config.tuned):  # also the table of a method that does not run must be right
        settings_of(choose(name), config)
    started = {
        method.choice: method
        for method in (_starting_from(path, list(choices), config, warnings) for path in config.start_from)
    }
    if len(started) < len(config.start_from):
        raise UsageError("two --start-from files hold the same method: give one")
    if config.continue_from and (started or (config.out and config.out.resolve() == config.continue_from.resolve())):
        raise UsageError(
            "--continue takes its weights from that run, into a new folder: give another --out, and no --start-from"
        )
    methods = [
        started.get(choice) or Method(choice, settings_of(choice, config), is_optional=is_optional)
        for choice, is_optional in choices.items()
    ]
    for method in methods:
        method.choice.kind(method.settings).check()
        if method.ranks > 1 and (batch := vars(method.settings)["training"].batch) < method.ranks:
            raise UsageError(
                f"{method.choice.key}'s batch of {batch} cannot be shared by {method.ranks} ranks: use fewer"
            )
    return methods, [*registry.broken.values(), *warnings]
