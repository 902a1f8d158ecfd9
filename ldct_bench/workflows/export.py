"""`ldct-bench export`: one fitted method as a weights file that can be passed on."""

import os
from pathlib import Path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.progress import Display
from ldct_bench.data.identity import public_hash
from ldct_bench.data.seen import PRIVATE_SUBJECTS, as_public, plain_hashes
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import DataRecord, JobRecord
from ldct_bench.store.weights import FitSummary, read_weights, write_weights
from ldct_bench.workflows.weights.models import fitted_job, is_weights_file, refuse_other_fit, weights_file
from ldct_bench.workflows.weights.passing_on import header_to_pass_on


def _marked_by_its_run(seen: list[str], job: JobRecord, data: DataRecord) -> list[str]:
    """Earlier versions did not mark which hashes are public. The run folder knows that of some."""
    names = map(public_hash, data.index.subjects) if data.index.public else ()
    entries = {*seen, *as_public({*data.digests, *names}.intersection(seen))}
    if data.index.public and data.seen and plain_hashes(seen) <= set(data.seen[job.fold]):
        entries.discard(PRIVATE_SUBJECTS)
    return sorted(entries)


def export(
    run: str | os.PathLike[str],
    method: str = "",
    file: str | os.PathLike[str] | None = None,
    *,
    fold: int = 0,
    seed: int | None = None,
    quiet: bool = False,
) -> Path:
    """Write one fitted method as a safetensors file, for `evaluate`, `load`, `denoise` and `--start-from`.

    The file holds no path, and lets nobody confirm a private patient's ID.

    Args:
        run: A run folder; or a weights file, which is written anew in this way.
        method: Which of a run's. A weights file needs none.
        file: The file to write.
        seed: By default, the lowest.

    Example:
        >>> file = ldct_bench.export("runs/first", "redcnn", "redcnn.safetensors")
    """
    if not file:
        raise UsageError("name the file to write: export(RUN, METHOD, FILE), or export(WEIGHTS, file=FILE)")
    source, target, display = Path(run), Path(file), Display(quiet)
    if target.exists():
        raise UsageError(f"{target} exists, and nothing is overwritten: name a new file")
    if is_weights_file(source):
        weights, notes = weights_file(source)
        display.warn(notes)
        header, state = read_weights(weights)
        refuse_other_fit(source, header, method, fold, seed)
    else:
        folder = RunFolder.existing(source)
        job, data = fitted_job(folder, method, fold, seed), folder.read(DataRecord)
        header, state = read_weights(folder.weights(job))
        header.summary = FitSummary.of(job, data.index.title)
        header.seen = _marked_by_its_run(header.seen, job, data)
    write_weights(target, state, header_to_pass_on(header, display))
    return target
