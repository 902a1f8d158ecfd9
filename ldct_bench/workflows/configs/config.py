"""A run's settings. Flags override the file, and the file overrides the preset."""

import os
import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveInt

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.files import digest
from ldct_bench.core.names import canonical, listed
from ldct_bench.core.settings import Settings, overlay, validated, without
from ldct_bench.core.spreadsheet import read_toml
from ldct_bench.core.threads import default_threads, physical_cores, stated_threads
from ldct_bench.data.index import Index
from ldct_bench.data.open_data.catalogue import names_an_open_set
from ldct_bench.data.sampling import limited, validating_on_training_subjects
from ldct_bench.data.splits import Split, make_splits
from ldct_bench.execution.slurm_settings import SlurmSettings
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.workflows.configs import continuing
from ldct_bench.workflows.configs.study_files import read_study, study_file
from ldct_bench.workflows.configs.tuned_file import read_config
from ldct_bench.workflows.weights import hub
from ldct_bench.workflows.weights.live import Model

MOST_SEEDS, MOST_THREADS = 1000, 1024
COMMAND_TABLES = ("paper", "readers")
"""In a config file, these are for the commands of their names alone."""


def _train_dose(name: str) -> str:
    if name.lower() == "all":
        return "all"
    if not re.fullmatch(r"0?\.\d+", name):
        raise ValueError("write fractions such as 0.25, or all")
    return f"{float(name):g}"


def path_argument(value: object, name: str) -> Path:
    """Return a function's argument as a path, or refuse it by its name."""
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{name} = {value!r}: give a path")
    return Path(value)


def _path_text(value: Any) -> Any:
    """Let `Results` stand for its folder, which pydantic alone would refuse."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _named_folders(value: Any) -> Any:
    if isinstance(value, Mapping) and any(not name or folder == "" for name, folder in value.items()):
        raise ValueError("give each a name and a folder, as NAME=FOLDER")
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]
Protocols = Annotated[Names, AfterValidator(lambda names: tuple(protocol_named(n).name for n in names))]
TrainDoses = Annotated[Names, AfterValidator(lambda names: tuple(dict.fromkeys(map(_train_dose, names))))]
Paths = Annotated[tuple[Path, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | Path) else v)]


class Tuning(Settings):
    """What `tune` records of one method: its trials, and the subjects that they were fitted and judged on.

    `seen` holds those subjects' hashes (`data.identity`), with spaces between. Without it, their names are compared.
    """

    trials: PositiveInt
    subjects: tuple[str, ...] = ()
    seen: str = ""


def _lower(value: Any) -> str:
    return str(value).lower()


def _two_regions(value: Any) -> Any:
    names = listed(value) if isinstance(value, str) else value
    if isinstance(names, list | tuple) and names and (len(names) != 2 or names[0] == names[1]):
        raise ValueError("name two regions: SIGNAL,BACKGROUND")
    return names


class CommonConfig(Settings):
    """The keys that `run` and `evaluate` share. docs/reference/config.md explains each."""

    out: Path | None = None
    preset: Annotated[Literal["quick", "standard", "published"], BeforeValidator(_lower)] = "quick"
    device: Annotated[str, AfterValidator(_lower)] = "auto"
    threads: int | None = Field(default=None, gt=0, le=MOST_THREADS)
    cores: PositiveInt | None = None
    executor: Annotated[Literal["local", "slurm"], BeforeValidator(_lower)] = "local"
    checkpoint_seconds: NonNegativeFloat = 10.0
    slurm: SlurmSettings = SlurmSettings()
    test_subjects: Names = ()
    test_slices: PositiveInt | None = None
    keep_suspect_pairs: bool = False
    rois: Path | None = None
    masks: Path | None = None
    protocols: Protocols = ()
    metrics: Names = ()
    cnr: Annotated[tuple[str, ...], BeforeValidator(_two_regions)] = ()
    sfrc_threshold: float | None = Field(default=None, gt=0, le=1)
    baseline: str | None = None
    apply_to: Path | None = None
    plugins: Paths = ()
    definitions: Paths = ()
    outputs: Annotated[dict[str, Path], BeforeValidator(_named_folders)] = {}
    dataset: dict[str, Any] = {}
    settings: dict[str, dict[str, Any]] = {}

    @property
    def code_files(self) -> tuple[Path, ...]:
        """`definitions` are the config files that have `[define]` tables."""
        return (*self.plugins, *self.definitions)

    @property
    def rois_file(self) -> Path | None:
        """Return `rois`, unless it is the word `auto`."""
        return None if self.rois and self.rois.name == "auto" and not self.rois.is_file() else self.rois

    @property
    def masks_folder(self) -> Path | None:
        """Return `masks`, unless it is the word `none`."""
        return None if self.masks and self.masks.name == "none" and not self.masks.exists() else self.masks

    @property
    def usable_cores(self) -> int:
        """Whoever limits the threads means to leave the rest of the machine alone."""
        return self.cores or self.threads or stated_threads() or physical_cores()

    def job_threads(self, *, single_threaded: bool = False) -> int:
        """Return a job's. The floating-point order depends on them, so under `quick` the machine has no say."""
        return self.threads or (1 if single_threaded or self.preset == "quick" else default_threads())


class RunConfig(CommonConfig):
    """The keys of a run's config file, and the arguments of `ldct_bench.run`."""

    methods: Names = Field(default=("all",), min_length=1)
    data: Path | None = None
    study: str | None = None
    steps: PositiveInt | None = None
    seed: int = Field(default=0, ge=0, le=2**32 - 1 - MOST_SEEDS)
    seeds: int = Field(default=1, gt=0, le=MOST_SEEDS)
    folds: PositiveInt = 1
    validation_subjects: Names = ()
    validation_from_training: bool = False
    train_pairs: PositiveInt | None = None
    validation_pairs: PositiveInt | None = None
    train_doses: TrainDoses = Field(default=("all",), min_length=1)
    unpaired: Path | None = None
    start_from: Paths = ()
    continue_from: Annotated[Path | None, BeforeValidator(_path_text)] = None
    tuned: dict[str, Tuning] = {}


class NamedSource(Settings):
    """`[NAME=]WHAT` on a command line. `path` is set if WHAT is a file or folder, and `live` if it is a `Model`."""

    name: str
    what: str
    path: Path | None
    live: Any = Field(default=None, exclude=True)

    @property
    def identity(self) -> str:
        return digest(str(self.path.resolve()) if self.path else canonical(self.what))

    @classmethod
    def of(cls, item: object, name: str, start: Path) -> "NamedSource":
        """Read a text, a path or a `Model`, under the `name` that a dictionary may give it."""
        if isinstance(item, Model):
            return cls(name=name or item.name, what=item.title, path=None, live=item)
        if isinstance(item, str | os.PathLike):
            return cls.parse(f"{name}={os.fspath(item)}" if name else os.fspath(item), start)
        if callable(item):
            raise UsageError("a module or a function needs its scale: give it as ldct_bench.Model(it, hu_range=...)")
        raise UsageError(f"cannot evaluate with {item!r}: write a path or a name, or a list of them")

    @classmethod
    def parse(cls, text: str, start: Path) -> "NamedSource":
        def existing(what: str) -> Path | None:
            path = start / Path(what).expanduser()
            return path.absolute() if what and path.exists() else None

        name, equals, what = text.partition("=")
        if not equals or existing(text):
            name, what = "", text
        return cls(name=name.strip(), what=what, path=existing(what))


class EvaluationConfig(CommonConfig):
    """The keys of an evaluation's config file, and the arguments of `ldct_bench.evaluate`."""

    sources: tuple[NamedSource, ...] = ()
    data: tuple[NamedSource, ...] = ()
    methods: Names = ()
    unseen_only: bool = False
    no_reference: bool = False
    series: Path | None = None


def _absolute(config: CommonConfig, start: Path) -> dict[str, Any]:
    """Return the keys that were given, with paths taken from `start`."""

    def anchored(value: Any) -> Any:
        if isinstance(value, SlurmSettings):
            return value.model_dump(exclude_unset=True)
        if isinstance(value, dict):
            return {key: anchored(inner) for key, inner in value.items()}
        if isinstance(value, tuple):
            return tuple(map(anchored, value))
        if isinstance(value, Path) and not hub.names_a_model(value):
            return (start / value.expanduser()).absolute()
        return value

    values = {key: anchored(getattr(config, key)) for key in config.model_fields_set}
    if isinstance(config, RunConfig) and names_an_open_set(config.data) and not values["data"].exists():
        values["data"] = config.data
    return values


def _layer(values: Mapping[str, Any], source: Path | None, kind: type[CommonConfig] = RunConfig) -> dict[str, Any]:
    command = "run" if kind is RunConfig else "evaluate"
    values = {key: value for key, value in values.items() if not (source and key in COMMAND_TABLES)}
    if "define" in values:
        if not source:
            raise UsageError("a job's process reads `define` from its file: put it into one, and give that as config")
        # A run's file also serves `evaluate`, which has no use for the keys of a training.
        unused = RunConfig.model_fields.keys() - kind.model_fields.keys() | {"define"}
        values = {key: value for key, value in values.items() if key not in unused} | {"definitions": source.absolute()}
    layer = _absolute(validated(kind, values, str(source or command)), source.parent if source else Path())
    if source and str(layer.get("study")).lower().endswith(".toml"):
        layer["study"] = str(source.parent / layer["study"])
    # Spelled alike, so that a later layer's table for a method is laid over an earlier one's.
    return layer | {
        "settings": overlay(*({canonical(name): table} for name, table in layer.get("settings", {}).items()))
    }


def _stacked(*layers: Mapping[str, Any]) -> RunConfig:
    """Merge layers of settings, each over those before it.

    A layer's `steps` overrules the methods' own in the layers below it, and not those beside it.
    """
    merged: dict[str, Any] = {}
    for layer in layers:
        if layer.get("steps"):
            budgets = {name: {"training": {"steps": None, "epochs": None}} for name in merged.get("settings", {})}
            merged = without(merged, {"settings": budgets})
        definitions = dict.fromkeys((*merged.get("definitions", ()), *layer.get("definitions", ())))
        merged = overlay(merged, layer) | {"definitions": tuple(definitions)}
    return validated(RunConfig, merged, "run")


def _only_for_its_methods(config: RunConfig) -> RunConfig:
    """Drop the tables of an earlier run's other methods, which would need their plugins."""
    named = {canonical(name.partition(":")[0]) for name in config.methods}
    kept = {name: table for name, table in config.settings.items() if canonical(name.partition(":")[0]) in named}
    return config if named & {"all", "extended"} else config.model_copy(update={"settings": kept})


def code_files_of(config: str | os.PathLike[str] | None) -> tuple[Path, ...]:
    """Return the code files that a config file names, for a command that takes nothing else from it."""
    if not config:
        return ()
    values = {key: value for key, value in read_config(Path(config)).items() if key in ("plugins", "define")}
    return validated(RunConfig, _layer(values, Path(config)), str(config)).code_files


def command_table(file: str | os.PathLike[str] | None, command: str) -> dict[str, Any]:
    """Return a config file's table for one of `COMMAND_TABLES`, or the whole file if it has no such table."""
    values = read_toml(path_argument(file, "config")) if file else {}
    return dict(values[command]) if isinstance(values.get(command), dict) else values


def resolve_config(file: str | os.PathLike[str] | None, flags: Mapping[str, Any]) -> RunConfig:
    """Merge the study, then the file, then the flags.

    Paths in a file start at its folder. A flag of None is not given.
    """
    path = path_argument(file, "config") if file else None
    layers = [_layer(read_config(path, needs_data=not flags.get("data")), path)] if path else []
    layers.append(_layer({key: value for key, value in flags.items() if value is not None}, None))
    config = _stacked(*layers)
    if config.continue_from:
        layers.insert(0, _layer(continuing.settings_layer(config.continue_from), None))
        return _only_for_its_methods(_stacked(*layers))
    if not config.study:
        return config
    study = read_study(path := study_file(config.study))
    preset = _stacked(_layer(study.run, path), *layers).preset
    below = [
        _layer(values, path)
        for values in (study.run, study.presets.get(preset, {}), study.with_data if config.data else {})
    ]
    return _stacked(*below, *layers)


def _with_named_sources(values: Mapping[str, Any], start: Path) -> dict[str, Any]:
    """Parse `sources` and `data`. Each may be one text or path, a list of them, or a table of them by name."""
    parsed = {key: value for key, value in values.items() if value is not None}
    for key in parsed.keys() & {"sources", "data"}:
        items = parsed[key]
        tables = [
            item if isinstance(item, Mapping) else {"": item}
            for item in (items if isinstance(items, list | tuple) else [items])
        ]
        parsed[key] = [NamedSource.of(item, str(name), start) for table in tables for name, item in table.items()]
    return parsed


def resolve_evaluation(file: str | os.PathLike[str] | None, flags: Mapping[str, Any]) -> EvaluationConfig:
    """Merge the file, then the flags."""
    layers = []
    if file:
        path = path_argument(file, "config")
        layers.append(_layer(_with_named_sources(read_toml(path), path.parent), path, EvaluationConfig))
    layers.append(_layer(_with_named_sources(flags, Path()), None, EvaluationConfig))
    config = validated(EvaluationConfig, overlay(*layers), "evaluate")
    if not config.data or not (config.sources or config.outputs or config.no_reference):
        raise UsageError("name what to score and on what: `evaluate SOURCE... --data PATH`, or `--data simulated`")
    if config.series and not config.no_reference:
        raise UsageError("--series names the reconstructions of scans that have no reference: add --no-reference")
    return config


def splits_of(index: Index, config: RunConfig) -> list[Split]:
    splits = make_splits(index, config.test_subjects, config.validation_subjects, config.folds)
    if config.validation_from_training and not config.validation_subjects:
        splits = [validating_on_training_subjects(index, split) for split in splits]
    splits = [limited(index, s, config.train_pairs, config.validation_pairs, config.test_slices) for s in splits]
    for split, dose in product(splits, set(config.train_doses) - {"all"}):
        for role in ("train", "validation"):
            doses = {f"{index.entries[number].dose or 0:g}" for number in getattr(split, role)}
            if dose not in doses:
                raise unknown(f"dose among the {role} pairs", dose, sorted(doses - {"0"} | {"all"}))
    return splits
