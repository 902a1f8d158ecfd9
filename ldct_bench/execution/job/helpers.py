"""A further process that takes some of a job's test slices. It has the job's threads, so results stay the same."""

from dataclasses import dataclass
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.import_scopes import scope_of
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.execution.job.denoising import SlicesToTest
from ldct_bench.registry.models import load_model
from ldct_bench.registry.sources import Source, refuse_changed
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import DataRecord


def can_run_twice(kind: type[Denoiser]) -> bool:
    """Tell whether several copies may run at once. A plugin's own `fit` or `denoise` may have fixed scratch files."""
    is_plain_network = kind.uses_training_loop and not (kind.overrides("fit") or kind.overrides("denoise"))
    return registry.is_built_in(kind) or bool(kind.definition) or kind.single_threaded or is_plain_network


@dataclass(frozen=True)
class HelperRequest:
    folder: Path
    source: Source


def work(request: HelperRequest) -> None:
    """Denoise from the last slice backwards. The job itself takes whatever this leaves, also if it fails."""
    run, job = RunFolder(request.folder.parent.parent), JobFolder(request.folder).read()
    with scope_of(request.source.load(job.registered_name)):
        method = load_model(run.weights(job), Context())
        refuse_changed(method, job.source_hash)
        slices = SlicesToTest(run, job, method, run.read(DataRecord))
        for numbers in reversed(slices.scans):
            slices.denoise_if_missing(numbers, wait=False)
