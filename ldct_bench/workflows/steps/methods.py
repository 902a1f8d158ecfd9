"""From a run's settings to its jobs. Everything that can be refused is refused here, before any training."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.names import canonical
from ldct_bench.core.settings import Settings, without
from ldct_bench.core.threads import default_threads
from ldct_bench.execution import torchrun
from ldct_bench.registry.choices import Choice, choose
from ldct_bench.registry.sources import source_folder, source_hash
from ldct_bench.store import model_state
from ldct_bench.store.cards import method_card, title_of
from ldct_bench.store.migrations import stored_settings
from ldct_bench.store.records import JobRecord, JobSpec, method_key
from ldct_bench.store.weights import read_weights
from ldct_bench.workflows.steps.config import RunConfig
from ldct_bench.workflows.steps.models import weights_file
from ldct_bench.workflows.steps.run_folder import Fingerprints


def chosen_methods(names: Sequence[str]) -> tuple[list[Choice], list[str]]:
    """The controls and the named methods, and a warning for each that `all` has to leave out."""
    known = registry.methods()
    choices, warnings = [Choice(kind) for kind in known if kind.control], []
    for name in names:
        if canonical(name) != "all":
            choices.append(choose(name))
            registry.require(choices[-1].kind)
            continue
        for kind in (kind for kind in known if kind.in_all):
            if fix := registry.missing_requirement(kind):
                warnings.append(f"{kind.name} is left out: {fix}")
            else:
                choices.append(Choice(kind))
    return list(dict.fromkeys(choices)), warnings


def _own_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """A stated number of steps replaces a preset's epochs."""
    training = values.get("training")
    if isinstance(training, Mapping) and "steps" in training:
        return {**values, "training": {"epochs": None, **training}}
    return dict(values)


def settings_of(choice: Choice, config: RunConfig, stored: Mapping[str, Any] | None = None) -> Settings:
    """Defaults, then preset, variant, `steps`, the method's table and the variant's table.

    The method's table leaves what a variant is made of as it is. `stored` are the settings of weights to start from.
    All but their recipe go in below the user's tables.
    """
    kind = choice.kind
    tables = {choose(name): _own_settings(values) for name, values in config.settings.items()}
    variant = kind.variants.get(choice.variant, {})
    layers = [
        kind.preset(config.preset),
        variant,
        without(stored or {}, dict.fromkeys(("training", *getattr(kind, "recipe_settings", ())))),
    ]
    own = [without(tables.get(Choice(kind), {}), variant), tables.get(choice, {})]
    if config.steps and hasattr(kind.configure(*layers, *own), "training"):
        layers.append(_own_settings({"training": {"steps": config.steps}}))
    return kind.configure(*layers, *own)


@dataclass(frozen=True)
class Method:
    """A choice with its resolved settings."""

    choice: Choice
    settings: Settings
    start_from: Path | None = None

    @property
    def ranks(self) -> int:
        """How many processes share its training."""
        kind = self.choice.kind
        return torchrun.ranks() if kind.uses_training_loop and kind.uses_device else 1

    def train_doses(self, config: RunConfig) -> Sequence[str]:
        return config.train_doses if self.choice.kind.has_fit() else ["all"]

    def keys(self, config: RunConfig) -> list[str]:
        return [method_key(self.choice.kind.name, self.choice.variant, dose) for dose in self.train_doses(config)]

    def jobs(self, config: RunConfig, data: Fingerprints) -> Iterator[JobRecord]:
        kind = self.choice.kind
        method, variant = kind(self.settings), self.choice.variant
        code, folder = source_hash(method), source_folder(kind)
        start = hashlib.sha256(self.start_from.read_bytes()).hexdigest()[:16] if self.start_from else ""
        tuned = {choose(name): record.trials for name, record in config.tuned.items()}
        seeds = range(config.seed, config.seed + config.seeds) if kind.seeded else [0]
        for dose, fold, seed in product(self.train_doses(config), range(config.folds), seeds):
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
                tuning_trials=tuned.get(self.choice, 0),
                ranks=self.ranks,
            )
            card = method_card(method, title_of(kind, variant, dose), spec)
            yield JobRecord(**dict(spec), source_folder=folder, threads=config.threads or default_threads(), card=card)


def _starting_from(path: Path, choices: Sequence[Choice], config: RunConfig, warnings: list[str]) -> Method:
    weights, notes = weights_file(path)
    warnings += notes
    record, state = read_weights(weights)
    choice = choose(method_key(record.method, record.variant))
    if choice not in choices or "training" not in record.settings:
        raise UsageError(f"{path} holds {choice.key}, which is no network of this run: add it to --methods")
    settings = settings_of(choice, config, stored_settings(choice.kind, record))
    try:
        model_state.fill(choice.kind(settings), record, state, to_train=True)
    except (RuntimeError, KeyError, model_state.NotStoredError):
        raise UsageError(f"{path} does not fit {choice.key} at these settings: leave its sizes unset") from None
    return Method(choice, settings, weights)


def plan_methods(config: RunConfig) -> tuple[list[Method], list[str]]:
    """The run's methods, each checked, and warnings."""
    registry.load_plugins(config.plugins)
    choices, warnings = chosen_methods(config.methods)
    for name in (*config.settings, *config.tuned):  # also the table of a method that does not run must be right
        settings_of(choose(name), config)
    started = {
        method.choice: method
        for method in (_starting_from(path, choices, config, warnings) for path in config.start_from)
    }
    if len(started) < len(config.start_from):
        raise UsageError("two --start-from files hold the same method: give one")
    methods = [started.get(choice) or Method(choice, settings_of(choice, config)) for choice in choices]
    for method in methods:
        method.choice.kind(method.settings).check()
        if method.ranks > 1 and (batch := vars(method.settings)["training"].batch) < method.ranks:
            raise UsageError(
                f"{method.choice.key}'s batch of {batch} cannot be shared by {method.ranks} ranks: use fewer"
            )
    return methods, [*registry.broken.values(), *warnings]
