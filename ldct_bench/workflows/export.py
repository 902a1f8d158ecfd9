"""`ldct-bench export`: one fitted method as a weights file."""

import os
from pathlib import Path

from ldct_bench.core.errors import UsageError
from ldct_bench.store.weights import read_weights, write_weights
from ldct_bench.workflows.steps.models import weights_in


def export(
    run: str | os.PathLike[str], method: str, file: str | os.PathLike[str], *, fold: int = 0, seed: int | None = None
) -> Path:
    """Write one fitted method as a safetensors file, for `load`, `denoise --weights` and `run --start-from`."""
    weights, target = weights_in(Path(run), method, fold, seed), Path(file)
    if target.exists():
        raise UsageError(f"{target} exists, and nothing is overwritten: name a new file")
    record, state = read_weights(weights)
    write_weights(target, state, record)
    return target
