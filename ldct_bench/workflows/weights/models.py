"""Finding a fitted method in a run folder or a weights file."""

import os
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import canonical
from ldct_bench.core.progress import Display
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.execution.devices import device_for, resolve_devices
from ldct_bench.registry.loading import load_plugin
from ldct_bench.registry.models import load_model
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import JobRecord, method_key
from ldct_bench.store.weights import WeightsRecord, read_header
from ldct_bench.workflows.weights import hub


def is_weights_file(source: Path) -> bool:
    """Whether it is one, or is meant as one, and not as a run folder."""
    return source.is_file() or source.suffix == ".safetensors" or hub.names_a_model(source)


def refuse_other_fit(source: Path, header: WeightsRecord, method: str, fold: int, seed: int | None) -> None:
    """A weights file holds one fit, which must not be taken for another that was asked for."""
    key = method_key(header.method, header.variant)
    dose = header.summary.train_dose if header.summary else method.partition("@")[2]
    if method and canonical(method) not in map(canonical, (header.method, key, f"{key}@{dose}")):
        raise UsageError(f"{source} holds {key}, not {method}: leave the method's name out")
    if fold or seed not in (None, header.seed):
        raise UsageError(f"{source} holds one fit, of seed {header.seed}: leave the fold and the seed out")


def weights_file(given: Path) -> tuple[Path, list[str]]:
    """For a file or `hub:NAME`: the file, and what to tell the user about it."""
    return (hub.weights_of(given), [hub.LICENCE_NOTE]) if hub.names_a_model(given) else (given, [])


def context_on(device: str, kind: type[Denoiser]) -> Context:
    """For a method that runs in this process. `device` is as the user names it."""
    return Context(device=device_for(kind, resolve_devices(device, Display().warn, in_this_process=True)[0]))


def fitted_job(folder: RunFolder, method: str, fold: int, seed: int | None) -> JobRecord:
    done = [job for job in folder.jobs() if job.status == "done" and not job.is_made_elsewhere]
    if not method:
        raise UsageError(f"name a method of {folder.path}: one of {', '.join(dict.fromkeys(job.key for job in done))}")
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
    return job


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
        source: A run folder, what `ldct_bench.run` returned, a file that `export` or `import_checkpoint` wrote, or
            `hub:NAME`.
        method: Which of a run's: `redcnn`, `redcnn:tied` or, for one of several training doses, `redcnn@0.5`.
        seed: By default, the lowest.
        plugin: The file that defines the method, if it is not built in. No code is ever taken from `source`.
    """
    if plugin:
        load_plugin(Path(plugin))
    path = Path(source)
    if is_weights_file(path):
        weights, notes = weights_file(path)
        Display().warn(notes)
        refuse_other_fit(path, read_header(weights), method, fold, seed)
    else:
        folder = RunFolder.existing(path)
        weights = folder.weights(fitted_job(folder, method, fold, seed))
    model = load_model(weights, context_on(device, registry.method(read_header(weights).method)))
    Display().warn(model.context.notes)
    return model
