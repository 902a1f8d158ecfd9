"""From a weights file to the fitted method that it holds."""

from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.store import model_state
from ldct_bench.store.migrations import stored_settings
from ldct_bench.store.weights import read_weights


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
    method = kind(kind.configure(stored_settings(kind, record)), context)
    try:
        model_state.fill(method, record, state)
    except (RuntimeError, KeyError) as error:
        raise UsageError(
            f"{weights} does not fit this {record.method}: use the code that it was fitted with"
        ) from error
    method.use_precision(record.precision)
    return method
