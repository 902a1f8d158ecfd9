"""Typed, frozen settings, and how presets, variants and files are laid over each other."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ldct_bench.core.errors import UsageError, unknown


class Settings(BaseModel):
    """Base of all settings: frozen, and unknown keys are refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested tables. Later layers win, key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            both_tables = isinstance(value, Mapping) and isinstance(below, Mapping)
            merged[key] = overlay(merged[key], value) if both_tables else value
    return merged


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested tables under dotted keys: {"training": {"batch": 8}} as {"training.batch": 8}."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= {f"{key}.{k}": v for k, v in flattened(value).items()} if isinstance(value, Mapping) else {key: value}
    return flat


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inverse of `flattened`."""
    return overlay(*(reduce(lambda v, k: {k: v}, reversed(key.split(".")), value) for key, value in values.items()))


def without(values: Mapping[str, Any], removed: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested tables, less the keys that `removed` has."""
    kept = {}
    for key, value in values.items():
        if key not in removed:
            kept[key] = value
        elif isinstance(value, Mapping) and isinstance(removed[key], Mapping):
            kept[key] = without(value, removed[key])
    return kept


def validated(model: type[S], values: Mapping[str, Any], where: str) -> S:
    """Build `model` from `values`, or raise a one-line error that begins with `where`."""
    try:
        settings = model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        path = [str(part) for part in problem["loc"]]
        if problem["type"] == "extra_forbidden":
            table: Any = model
            for part in path[:-1]:
                table = getattr(table, "model_fields", {}).get(part, table)
                table = getattr(table, "annotation", table)
            detail = str(unknown("setting", path[-1], getattr(table, "model_fields", ())))
        else:
            detail = problem["msg"].removeprefix("Value error, ")
            if path:
                shown_value = "" if problem["type"] == "missing" else f" = {problem['input']!r}"
                detail = f"{'.'.join(path)}{shown_value}: {detail[0].lower()}{detail[1:]}"
        raise UsageError(f"{where}: {detail}") from None
    booleans = {key: value for key, value in flattened(values).items() if isinstance(value, bool)}
    parsed = flattened(settings.model_dump()) if booleans else {}
    for key, value in booleans.items():
        if type(parsed.get(key)) in (int, float):  # pydantic takes true for 1
            raise UsageError(f"{where}: {key} = {value}: input should be a number")
    return settings
