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
