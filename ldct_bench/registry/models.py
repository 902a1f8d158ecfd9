"""From a weights file to the fitted method that it holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_type_hints

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.import_scopes import scope_of
from ldct_bench.core.settings import Settings, flattened, overlay
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.store import model_state
from ldct_bench.store.migrations import stored_settings
from ldct_bench.store.private_paths import holds_path, holds_placeholder, restored
from ldct_bench.store.weights import WeightsRecord, read_weights


def _with_own_paths(stored: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A placeholder stays where `own` has no path either, so that code which needs the file fails on it."""
    settings = dict(stored)
    for key, value in stored.items():
        if isinstance(value, Mapping) and isinstance(own.get(key), Mapping) and not holds_placeholder(list(value)):
            settings[key] = _with_own_paths(value, own[key])
        elif holds_placeholder(value) and holds_path(own.get(key)):
            settings[key] = own[key]
    return settings


def fitted_settings(kind: type[Denoiser], record: WeightsRecord) -> dict[str, Any]:
    """Return the settings of the fit. Paths that another user's file leaves out come from this user's definition."""
    settings: dict[str, Any] = restored(stored_settings(kind, record))
    if not holds_placeholder(settings):
        return settings
    with scope_of(kind):
        model = get_type_hints(kind)["settings"]
    fields = model.model_fields
    defaults = {key: field.get_default(call_default_factory=True) for key, field in fields.items()}
    defaults = {key: value.model_dump() if isinstance(value, Settings) else value for key, value in defaults.items()}
    own = overlay(defaults, kind.variant_settings(record.variant))
    if registry.is_built_in(model):  # its paths serve training alone, so it can do without them
        settings = {k: own[k] if isinstance(v, str) and holds_placeholder(v) else v for k, v in settings.items()}
    return _with_own_paths(settings, own)


def load_model(weights: Path, context: Context) -> Denoiser:
    """`context` is given the seed of the fit."""
    record, state = read_weights(weights)
    kind = registry.method(record.method)
    was_built_in = False if record.format_version < kind.since_format else record.is_built_in
    if was_built_in not in (None, registry.is_built_in(kind)):
        fix = "leave out the plugin of that name" if was_built_in else "name its file with --plugin"
        raise UsageError(f"{weights} holds the {'built-in' if was_built_in else 'plugin'} {record.method}: {fix}")
    registry.require(kind)
    context.seed = record.seed
    settings = fitted_settings(kind, record)
    try:
        method = kind(kind.configure(settings), context)
        model_state.fill(method, record, state)
    except OSError as error:
        if not (keys := [key for key, value in flattened(settings).items() if holds_placeholder(value)]):
            raise
        raise UsageError(
            f"{weights} leaves out its owner's path in {', '.join(keys)}: name your copy of that file in the [define] "
            "table, or as the setting's default in the plugin"
        ) from error
    except (RuntimeError, KeyError) as error:
        raise UsageError(
            f"{weights} does not fit this {record.method}: use the code that it was fitted with"
        ) from error
    method.use_precision(record.precision)
    return method
