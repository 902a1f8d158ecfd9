"""A run's settings. Flags override the file, and the file overrides the preset."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from ldct_bench.contract.settings import Settings, overlay, validated
from ldct_bench.data.spreadsheet import read_text
from ldct_bench.errors import UsageError
from ldct_bench.scoring.protocols import protocol_named


def _listed(value: Any) -> Any:
    """`"a,b"`, `["a", "b"]` and `["a,b"]` all mean two names."""
    if isinstance(value, str | int):
        value = [value]
    if not isinstance(value, list | tuple):
        return value
    return tuple(name.strip() for item in value for name in str(item).split(",") if name.strip())


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Protocols = Annotated[Names, AfterValidator(lambda names: tuple(protocol_named(n).name for n in names))]
Paths = Annotated[tuple[Path, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | Path) else v)]


class RunConfig(Settings):
    """The keys of a config file and the arguments of `ldct_bench.run`. docs/configuration.md explains each."""

    methods: Names = Field(default=("all",), min_length=1)
    data: Path | None = None
    out: Path | None = None
    preset: Annotated[Literal["quick", "standard", "published"], BeforeValidator(lambda v: str(v).lower())] = "quick"
    steps: PositiveInt | None = None
    seed: NonNegativeInt = 0
    seeds: PositiveInt = 1
    folds: PositiveInt = 1
    device: str = "auto"
    test_subjects: Names = ()
    validation_subjects: Names = ()
    keep_suspect_pairs: bool = False
    rois: Path | None = None
    protocols: Protocols = ()
    baseline: str | None = None
    apply_to: Path | None = None
    plugins: Paths = ()
    dataset: dict[str, Any] = {}
    settings: dict[str, dict[str, Any]] = {}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = "; write paths with / or in 'single quotes'" if "escape" in str(error).lower() else ""
        raise UsageError(f"{path} is not valid TOML: {error}{hint}") from None


def _absolute(config: RunConfig, start: Path) -> dict[str, Any]:
    """The keys that were given, with paths taken from `start`."""

    def anchored(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(anchored, value))
        return (start / value.expanduser()).absolute() if isinstance(value, Path) else value

    return {key: anchored(getattr(config, key)) for key in config.model_fields_set}


def resolve_config(file: Path | None, flags: Mapping[str, Any]) -> RunConfig:
    """Paths in the file start at its folder. A flag that is None is not given."""
    from_file = _absolute(validated(RunConfig, read_toml(file), str(file)), file.parent) if file else {}
    given = validated(RunConfig, {key: value for key, value in flags.items() if value is not None}, "run")
    return validated(RunConfig, overlay(from_file, _absolute(given, Path())), "run")
