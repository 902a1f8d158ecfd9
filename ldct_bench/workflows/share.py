"""`ldct-bench share`: a run's results as one file, without pixels, names or paths."""

from pathlib import Path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import replacing, require_new_file, write_text
from ldct_bench.core.held_files import temporary_folder
from ldct_bench.core.names import counted
from ldct_bench.core.progress import Display
from ldct_bench.evaluation.agreement import Agreement, agreement, repeat_command
from ldct_bench.evaluation.same_slices import fingerprint_of, tested_pairs
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store import bundle
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.results import Results
from ldct_bench.workflows.configs.config import path_argument
from ldct_bench.workflows.configs.keywords import FilePath
from ldct_bench.workflows.pipeline.bundling import write_shared


def share(run: FilePath, file: FilePath, *, weights: bool = False, quiet: bool = False) -> Path:
    """Write a run's results as one zip file that can be sent, as `ldct-bench share` does.

    The file holds no pixel, path or header text, and lets nobody confirm a private patient's ID. `paper`, `report`
    and `Results` open it, and `evaluate` tests on exactly its slices.

    Args:
        run: A run folder, or its `Results`. It is only read.
        file: The file to write, which ends in `.zip`.
        weights: Add the weights of every method, as `export` writes them, so that a receiver can repeat the scores.
        quiet: Print nothing.

    Example:
        >>> file = ldct_bench.share("runs/first", "first.zip")
        >>> ranking = ldct_bench.Results(file).table()
    """
    source, target = path_argument(run, "run"), path_argument(file, "file")
    if target.suffix.lower() != ".zip":
        raise UsageError(f"{target} does not end in .zip: name the file to write, such as results.zip")
    require_new_file(target)
    if bundle.is_bundle(source):
        raise UsageError(f"{source} is a bundle already: send it as it is")
    results, display = Results(source), Display(quiet)
    results.require_reference("a bundle")
    if not all(Summary(view).blocks for view in results.by_dataset.values()):
        raise UsageError(f"no method of {source} has finished: let the run end before you share it")
    with temporary_folder() as scratch, replacing(target) as draft:
        write_shared(results, staged := RunFolder(scratch / "staged"), display, with_weights=weights)
        pairs = tested_pairs(shared := Results(staged.path))
        record = bundle.BundleRecord(command=repeat_command(shared, "FILE.zip"), test_set=fingerprint_of(pairs))
        write_text(staged.path / bundle.MANIFEST, record.model_dump_json(indent=2))
        bundle.pack(staged.path, draft)
        try:
            bundle.opened(draft, scratch)
        except UsageError as error:
            raise UsageError(f"{source} cannot be shared, since a receiver would be told: {error}") from None
        command = repeat_command(shared, target.name)
    methods = counted(len(Summary(results).methods), "method")
    size = f"{target.stat().st_size / 1e6:,.2f} MB, {'with' if weights else 'without'} weights"
    display.say(f"Written: {target} ({size}): {methods} on {counted(len(pairs), 'test pair')}")
    display.say(f"To {'repeat it' if weights else 'test other models on the same slices'}: {command}")
    return target


def check_bundle(run: FilePath, file: FilePath) -> Agreement:
    """Check whether a run has a bundle's test slices and scores, as `ldct-bench share --check` does.

    Slices are told by their pixels, and methods by their names. Nothing is written.

    Args:
        run: A run folder or a bundle, or its `Results`.
        file: The bundle.

    Returns:
        A record that prints as sentences. Its `holds` is true if nothing differs.

    Example:
        >>> file = ldct_bench.share("runs/first", "sent.zip")
        >>> ldct_bench.check_bundle("runs/first", file).holds
        True
    """
    return agreement(Results(path_argument(file, "file")), Results(path_argument(run, "run")))
