"""Finding a fitted method in a run folder or a weights file."""

import os
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import canonical
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.execution.devices import resolve_device
from ldct_bench.registry.models import load_model
from ldct_bench.store.folder import RunFolder


def weights_in(run: Path, method: str, fold: int, seed: int | None) -> Path:
    folder = RunFolder.existing(run)
    done = [job for job in folder.jobs() if job.status == "done" and job.validation_psnr]
    named = [job for job in done if canonical(job.key) == canonical(method)]
    if not named:  # the training dose may be left out where there is only one
        named = [job for job in done if canonical(job.key).startswith(f"{canonical(method)}@")]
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
    weights = path if is_file else weights_in(path, method, fold, seed)
    fitted = load_model(weights, Context(device=resolve_device(device)))
    if is_file and method and canonical(method.partition(":")[0]) != canonical(fitted.name):
        raise UsageError(f"{path} holds {fitted.name}, not {method}: leave the method's name out")
    return fitted
