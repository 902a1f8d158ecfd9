"""From a run's settings to its jobs. Everything that can be refused is refused here, before any training."""

import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ldct_bench.contract import registry
from ldct_bench.contract.denoiser import Denoiser
from ldct_bench.contract.settings import Settings
from ldct_bench.errors import UsageError, unknown
from ldct_bench.jobs.config import RunConfig
from ldct_bench.store.records import JobRecord, MethodCard, method_key


@dataclass(frozen=True)
class Choice:
    """A method, and one of its variants or none."""

    kind: type[Denoiser]
    variant: str = ""

    @property
    def key(self) -> str:
        return method_key(self.kind.name, self.variant)


def choose(name: str) -> Choice:
    """Read `redcnn` or `RED-CNN:tied`."""
    method, _, variant = name.partition(":")
    kind = registry.method(method)
    variants = {registry.canonical(known): known for known in kind.variants}
    if variant and registry.canonical(variant) not in variants:
        raise unknown(f"variant of {kind.name}", variant, kind.variants)
    return Choice(kind, variants.get(registry.canonical(variant), ""))


def require(kind: type[Denoiser]) -> None:
    if fix := registry.missing_requirement(kind):
        raise UsageError(f"cannot run {kind.name}: {fix}")


def chosen_methods(names: Sequence[str]) -> tuple[list[Choice], list[str]]:
    """The controls and the named methods, and a warning for each that `all` has to leave out."""
    known = registry.methods()
    choices, warnings = [Choice(kind) for kind in known if kind.control], []
    for name in names:
        if registry.canonical(name) != "all":
            choices.append(choose(name))
            require(choices[-1].kind)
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


def settings_of(choice: Choice, config: RunConfig) -> Settings:
    """Defaults, then preset, variant, the method's table, the variant's table and `--steps`."""
    kind = choice.kind
    tables = {choose(name): _own_settings(values) for name, values in config.settings.items()}
    layers = [kind.presets.get(config.preset, {}), kind.variants.get(choice.variant, {})]
    layers += [tables.get(Choice(kind), {}), tables.get(choice, {})]
    if config.steps and hasattr(kind.configure(*layers), "training"):
        layers.append(_own_settings({"training": {"steps": config.steps}}))
    return kind.configure(*layers)


def source_of(kind: type[Denoiser]) -> str:
    """What a job's process must load to find the method: a plugin file, or an importable module."""
    module = sys.modules[kind.__module__]
    if kind.__module__.startswith(registry.PLUGIN_PREFIX):
        return str(module.__file__)
    if kind.__module__ == "__main__":
        raise UsageError(f"{kind.name} is defined in the running script: move it to a file, and pass that as a plugin")
    return kind.__module__


def _source_files(kind: type[Denoiser]) -> list[Path]:
    """The files of the class and its bases, and those beside the method's own that it imports."""
    own = sys.modules[kind.__module__]
    home = Path(str(own.__file__)).resolve().parent
    found = {sys.modules[base.__module__] for base in kind.__mro__ if issubclass(base, Denoiser)}
    waiting = [own]
    while waiting:
        for value in vars(waiting.pop()).values():
            module = value if inspect.ismodule(value) else sys.modules.get(str(getattr(value, "__module__", "")))
            if module and module not in found and (file := getattr(module, "__file__", None)):
                depth = len(module.__name__.split(".")) + 1
                if home in Path(file).resolve().parents[:depth]:
                    found.add(module)
                    waiting.append(module)
    return [Path(str(module.__file__)) for module in found]


def source_hash(kind: type[Denoiser]) -> str:
    texts = sorted(path.read_bytes().replace(b"\r\n", b"\n") for path in _source_files(kind))
    return hashlib.sha256(b"\0".join(texts)).hexdigest()[:16]


def card_of(choice: Choice, settings: Settings) -> MethodCard:
    kind, method = choice.kind, choice.kind(settings)
    title = f"{kind.title}:{choice.variant}" if choice.variant else kind.title
    return MethodCard(
        title=title,
        control=kind.control,
        citation=kind.citation,
        reconstructed=kind.reconstructed,
        labels=method.labels(),
        departures=method.departures(),
    )


@dataclass(frozen=True)
class Method:
    """A choice with its resolved settings."""

    choice: Choice
    settings: Settings
    source: str

    def train_doses(self, config: RunConfig) -> Sequence[str]:
        return ["all"] if self.choice.kind.fit is Denoiser.fit else config.train_doses

    def keys(self, config: RunConfig) -> list[str]:
        return [method_key(self.choice.kind.name, self.choice.variant, dose) for dose in self.train_doses(config)]

    def jobs(self, config: RunConfig, data_fingerprint: str) -> Iterator[JobRecord]:
        kind = self.choice.kind
        card, code = card_of(self.choice, self.settings), source_hash(kind)
        seeds = range(config.seed, config.seed + config.seeds) if kind.seeded else [0]
        for dose, fold, seed in product(self.train_doses(config), range(config.folds), seeds):
            trained = "" if dose == "all" else f" @{100 * float(dose):g}%"
            yield JobRecord(
                method=kind.name,
                variant=self.choice.variant,
                train_dose=dose,
                fold=fold,
                seed=seed,
                settings=self.settings.model_dump(mode="json"),
                source_hash=code,
                data_fingerprint=data_fingerprint,
                card=card.model_copy(update={"title": card.title + trained}),
            )


def plan_methods(config: RunConfig) -> tuple[list[Method], list[str]]:
    """The run's methods, each checked, and warnings."""
    for path in config.plugins:
        registry.load_plugin(path)
    choices, warnings = chosen_methods(config.methods)
    for name in config.settings:  # a mistake is a mistake, also in the table of a method that does not run
        settings_of(choose(name), config)
    methods = [Method(choice, settings_of(choice, config), source_of(choice.kind)) for choice in choices]
    for method in methods:
        method.choice.kind(method.settings).check()
    return methods, warnings
