"""From a weights file to the fitted method that it holds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_type_hints

from ldct_bench import registry
from ldct_bench.core.errors import MethodError, UsageError
from ldct_bench.core.import_scopes import scope_of
from ldct_bench.core.settings import Settings, flattened, overlay
from ldct_bench.core.version import __version__
from ldct_bench.denoisers.denoiser import Context, Denoiser, State
from ldct_bench.denoisers.probe import Probe
from ldct_bench.denoisers.seeding import seeded_globals
from ldct_bench.registry import dependencies
from ldct_bench.registry.sources import source_folder
from ldct_bench.store import model_state
from ldct_bench.store.folder import JobFolder
from ldct_bench.store.migrations import stored_settings
from ldct_bench.store.private_paths import holds_path, holds_placeholder, restored
from ldct_bench.store.records import JobRecord
from ldct_bench.store.weights import WeightsRecord, read_weights


def _with_local_paths(stored: Mapping[str, Any], local_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored settings with this user's paths for their placeholders.

    A placeholder stays where `local_settings` has no path either, so that code which needs the file fails on it.
    """
    settings = dict(stored)
    for key, value in stored.items():
        if (
            isinstance(value, Mapping)
            and isinstance(local_settings.get(key), Mapping)
            and not holds_placeholder(list(value))
        ):
            settings[key] = _with_local_paths(value, local_settings[key])
        elif holds_placeholder(value) and holds_path(local_settings.get(key)):
            settings[key] = local_settings[key]
    return settings


def fitted_settings(kind: type[Denoiser], record: WeightsRecord) -> dict[str, Any]:
    """Return the settings of the fit. Paths that another user's file leaves out come from this user's definition."""
    settings: dict[str, Any] = restored(stored_settings(kind, record.settings, record.format_version))
    if not holds_placeholder(settings):
        return settings
    with scope_of(kind):
        model = get_type_hints(kind)["settings"]
    fields = model.model_fields
    defaults = {key: field.get_default(call_default_factory=True) for key, field in fields.items()}
    defaults = {key: value.model_dump() if isinstance(value, Settings) else value for key, value in defaults.items()}
    local_settings = overlay(defaults, kind.variant_settings(record.variant))
    if registry.is_built_in(model):  # its paths serve training alone, so it can do without them
        settings = {
            k: local_settings[k] if isinstance(v, str) and holds_placeholder(v) else v for k, v in settings.items()
        }
    return _with_local_paths(settings, local_settings)


def restored_model(weights: Path, record: WeightsRecord, state: State, context: Context) -> Denoiser:
    """Put a file's contents into a new method, which is not yet proven. `context` is given the seed of the fit."""
    kind, was_built_in = registry.method(record.method), record.is_built_in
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
    return method


def passes(probe: Probe, method: Denoiser) -> bool:
    """Repeat the probe. If only a fast path fails it, the method goes without them from here on."""
    context, tolerance_hu = method.context, probe.tolerance_hu(method)
    apart_hu, fast_paths = probe.apart_hu(method), sorted(context.fast_paths)
    context.fast_paths.clear()
    if apart_hu <= tolerance_hu or not fast_paths:
        return apart_hu <= tolerance_hu
    method.as_written = True
    context.notes.append(
        f"{method.name} runs by torch's own kernels, since the fast paths ({', '.join(fast_paths)}) move its output by "
        f"{apart_hu:.2g} HU"
    )
    return probe.apart_hu(method) <= tolerance_hu


@contextmanager
def _running(name: str, weights: Path | str) -> Iterator[None]:
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # of a user's code
        cause = str(error) if isinstance(error, MethodError) else f"{type(error).__name__}: {error}"
        raise UsageError(
            f"{name} fails when {weights} is checked ({' '.join(cause.split())}): restore the code and files that it "
            "was fitted with, or leave it out"
        ) from error


def _what_differs(weights: Path, record: WeightsRecord, kind: type[Denoiser]) -> str:
    assert record.probe is not None
    job = JobFolder(weights.parent)
    if job.dependencies.exists() and (files := dependencies.changed(job, source_folder(kind), kind.name)):
        return f"These files have changed since: {', '.join(files)}. To get the earlier result, restore them"
    if registry.is_built_in(kind) and not kind.definition and record.probe.version != __version__:
        return f"To get the earlier result, install ldct-bench {record.probe.version}"
    return (
        "Its code, a file that it reads or a library differs, unless it follows near ties and needs a rounding_share. "
        "To get the earlier result, restore them"
    )


def load_model(weights: Path, context: Context) -> Denoiser:
    """Load a fitted method, and refuse it unless it still gives the output that its weights hold."""
    record, state = read_weights(weights)
    method, probe = restored_model(weights, record, state, context), model_state.stored_probe(record, state)
    with _running(record.method, weights):
        if probe and not passes(probe, method):
            raise UsageError(
                f"{record.method} no longer gives what it gave when {weights} was written: on a synthetic slice it is "
                f"{probe.apart_hu(method):.3g} HU off, where rounding explains {probe.tolerance_hu(method):.2g}. "
                f"{_what_differs(weights, record, type(method))}; or fit it anew with `ldct-bench run`"
            )
    context.guarded_px.clear()
    method.use_precision(record.precision)
    return method


def initial_weights(kind: type[Denoiser], settings: Mapping[str, Any]) -> str:
    """Sum up what a plugin's fit starts from, which it may have read from any file and by any library."""
    with seeded_globals(0):
        return model_state.initial_weights(kind(kind.configure(settings)))


def would_fit_alike(job: JobRecord, weights: Path | None) -> bool:
    """Tell by results whether a plugin's job still stands, once the hashes of its files have found no change."""
    if not job.source_folder or registry.is_built_in(kind := registry.method(job.registered_name)):
        return True
    with _running(job.key, f"its job {job.name}"):
        if job.initial_weights and job.initial_weights != initial_weights(kind, job.settings):
            return False
        if not weights:
            return True
        record, state = read_weights(weights)
        context, probe = Context(job.seed), model_state.stored_probe(record, state)
        # Without a fit, a new object is the model, whatever the file would restore.
        method = (
            restored_model(weights, record, state, context)
            if kind.has_fit()
            else kind(kind.configure(job.settings), context)
        )
        return not probe or passes(probe, method)
