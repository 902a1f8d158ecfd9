"""Finding a method to denoise with: in a run folder, in a weights file, or by its name alone."""

from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import canonical
from ldct_bench.core.progress import Display
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.execution.devices import device_for, resolve_devices
from ldct_bench.registry.choices import choose
from ldct_bench.registry.models import load_model
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import JobRecord, method_key
from ldct_bench.store.weights import WeightsRecord, read_header
from ldct_bench.workflows.weights import hub


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def is_weights_file(source: Path) -> bool:
    """Tell whether a source is a weights file, or is meant as one, and not as a run folder."""
    return source.is_file() or source.suffix == ".safetensors" or hub.names_a_model(source)


def refuse_other_fit(source: Path, header: WeightsRecord, method: str, fold: int, seed: int | None) -> None:
    """Refuse a weights file if the method, fold or seed that was asked for is not the one that it holds."""
    key = method_key(header.method, header.variant)
    dose = header.summary.train_dose if header.summary else method.partition("@")[2]
    if method and canonical(method) not in map(canonical, (header.method, key, f"{key}@{dose}")):
        raise UsageError(f"{source} holds {key}, not {method}: leave the method's name out")
    if fold or seed not in (None, header.seed):
        raise UsageError(f"{source} holds one fit, of seed {header.seed}: leave the fold and the seed out")


def weights_file(source: Path) -> tuple[Path, list[str]]:
    """Return the file for a path or `hub:NAME`, and what to tell the user about it."""
    return (hub.weights_of(source), [hub.LICENCE_NOTE]) if hub.names_a_model(source) else (source, [])


def context_on(device: str, kind: type[Denoiser]) -> Context:
    """Make the context of a method that runs in this process. `device` is as the user names it."""
    devices = resolve_devices(device, Display().warn, in_this_process=True)
    return Context(device=device_for(kind, devices[0]))


def fitted_job(folder: RunFolder, method: str, fold: int, seed: int | None) -> JobRecord:
    """Find a run's finished job by the method's name. Without a seed, it is that of the lowest."""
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


def fitted_model(source: Path, method: str, fold: int, seed: int | None, device: str, display: Display) -> Denoiser:
    """Load a method from a run folder, a weights file or `hub:NAME`."""
    if is_weights_file(source):
        weights, notes = weights_file(source)
        display.warn(notes)
        refuse_other_fit(source, read_header(weights), method, fold, seed)
    else:
        folder = RunFolder.existing(source)
        weights = folder.weights(fitted_job(folder, method, fold, seed))
    model = load_model(weights, context_on(device, registry.method(read_header(weights).method)))
    display.warn(model.context.notes)
    return model


def unfitted_model(name: str, device: str) -> Denoiser:
    """Make a method that works without a fit."""
    choice = choose(name)
    registry.require(kind := choice.kind)
    if kind.needs_fit():
        raise UsageError(
            f"{choice.key} has to be trained first: name a run folder that holds it, with --run or as load(RUN, METHOD)"
        )
    return kind(kind.configure(kind.variant_settings(choice.variant)), context_on(device, kind))
