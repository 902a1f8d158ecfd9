"""Bringing a fitted method back from a run folder or a weights file."""

import os
from pathlib import Path

from ldct_bench.contract import registry
from ldct_bench.contract.denoiser import Context, Denoiser
from ldct_bench.errors import UsageError, unknown
from ldct_bench.jobs import storing
from ldct_bench.jobs.hardware import resolve_device
from ldct_bench.jobs.plan import require, stored_settings
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.weights import read_weights, write_weights


def restore(weights: Path, context: Context) -> Denoiser:
    """`context` is given the seed of the fit."""
    record, state = read_weights(weights)
    kind = registry.method(record.method)
    require(kind)
    context.seed = record.seed
    method = kind(kind.configure(stored_settings(kind, record)), context)
    try:
        storing.fill(method, record, state)
    except (RuntimeError, KeyError) as error:
        raise UsageError(
            f"{weights} does not fit this {record.method}: use the code that it was fitted with"
        ) from error
    method.use_precision(record.precision)
    return method


def _weights_in(run: Path, method: str, fold: int, seed: int | None) -> Path:
    folder = RunFolder.existing(run)
    done = [job for job in folder.jobs() if job.status == "done" and job.validation_psnr]
    named = [job for job in done if registry.canonical(job.key) == registry.canonical(method)]
    if not named:  # the training dose may be left out where there is only one
        named = [job for job in done if registry.canonical(job.key).startswith(f"{registry.canonical(method)}@")]
    if len({job.key for job in named}) != 1:
        raise unknown(f"method fitted in {folder.path}", method, dict.fromkeys(job.key for job in done))
    fitting = [job for job in named if job.fold == fold and seed in (None, job.seed)]
    if not fitting:
        raise UsageError(f"{method} has no such fold and seed: choose from {', '.join(job.name for job in named)}")
    job = min(fitting, key=lambda job: job.seed)
    if job.unstored:
        raise UsageError(f"{job.key} was not stored, since {job.unstored}, and run it again")
    return folder.job(job).weights


def load(
    source: str | os.PathLike[str],
    method: str = "",
    *,
    fold: int = 0,
    seed: int | None = None,
    device: str = "auto",
    plugin: str | os.PathLike[str] | None = None,
) -> Denoiser:
    """A fitted method.

    Args:
        source: A run folder, what `ldct_bench.run` returned, or a file that `export` wrote.
        method: Which of a run's: `redcnn`, `redcnn:tied` or, for one of several training doses, `redcnn@0.5`.
        seed: By default, the lowest.
        plugin: The file that defines the method, if it is not built in. No code is ever taken from `source`.
    """
    if plugin:
        registry.load_plugin(Path(plugin))
    path = Path(source)
    is_file = path.is_file() or path.suffix == ".safetensors"
    weights = path if is_file else _weights_in(path, method, fold, seed)
    fitted = restore(weights, Context(device=resolve_device(device)))
    if is_file and method and registry.canonical(method.partition(":")[0]) != registry.canonical(fitted.name):
        raise UsageError(f"{path} holds {fitted.name}, not {method}: leave the method's name out")
    return fitted


def export(
    run: str | os.PathLike[str], method: str, file: str | os.PathLike[str], *, fold: int = 0, seed: int | None = None
) -> Path:
    """Write one fitted method as a safetensors file, for `load`, `denoise --weights` and `run --start-from`."""
    weights, target = _weights_in(Path(run), method, fold, seed), Path(file)
    if target.exists():
        raise UsageError(f"{target} exists, and nothing is overwritten: name a new file")
    record, state = read_weights(weights)
    write_weights(target, state, record)
    return target
