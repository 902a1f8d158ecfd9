"""Tells from file times alone that a finished run would come out the same, so that nothing is loaded or read again.

Any doubt leads to the ordinary path, which compares contents. So does a plugin, whose code may depend on anything.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from ldct_bench import registry
from ldct_bench.core.files import digest, write_text
from ldct_bench.core.progress import Display
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import Record
from ldct_bench.store.results import Results
from ldct_bench.workflows.steps.config import RunConfig
from ldct_bench.workflows.steps.study_files import study_file

FILE = "finished.json"
_PASSED_OVER = {FILE, ".lock", "__pycache__"}


class Finished(Record):
    """`state` is a hash of all files in `trees`, and of those directly in `folders`. `notes` were shown by the run."""

    command: str
    trees: list[Path]
    folders: list[Path]
    state: str
    notes: list[str]


def _command(config: RunConfig) -> str:
    installed = sorted(path.name for entry in sys.path for path in Path(entry).glob("*.dist-info"))
    return digest(config.model_dump(mode="json"), __file__, installed)


def _stats(trees: Iterable[Path], folders: Iterable[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    waiting, entered = [*((path, 1) for path in folders), *((path, sys.maxsize) for path in trees)], set()
    while waiting:
        path, depth = waiting.pop()
        if not path.exists():
            continue
        yield path, (stat := path.stat())
        if depth and path.is_dir() and (stat.st_dev, stat.st_ino) not in entered:  # links may form a circle
            entered.add((stat.st_dev, stat.st_ino))
            waiting += [(one, depth - 1) for one in sorted(path.iterdir()) if one.name not in _PASSED_OVER]


def _state(run: Path, trees: Sequence[Path], folders: Sequence[Path]) -> str:
    found = _stats([run, *registry.own_folders(), *trees], folders)
    return digest([(ascii(path), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found if not path.is_dir()])


def record(config: RunConfig, results: Results, files_read: Iterable[Path], notes: list[str], started_ns: int) -> None:
    """Nothing is recorded if a job is left to do, or if an input has changed since `started_ns`."""
    if registry.has_plugins() or results.failed or any(job.status != "done" for job in results.jobs):
        return
    given = (config.data, config.unpaired, config.apply_to, config.rois, config.study and study_file(config.study))
    trees = [
        path.absolute() for path in (*given, *config.outputs.values(), *config.start_from, config.continue_from) if path
    ]
    trees += {Path(path).absolute().parent for path in files_read}
    scans = {Path(ref.path).parent for entry in results.data.index.entries for ref in (entry.low, entry.reference)}
    folders = sorted(folder for folder in scans if folder.is_absolute())
    with suppress(OSError):  # such as a folder beside the scans that this user may not list
        code = [(path, stat) for path, stat in _stats(registry.own_folders(), ()) if path.is_file()]
        if all(stat.st_ctime_ns < started_ns for _, stat in (*code, *_stats(trees, folders))):
            state = _state(results.path, trees, folders)
            found = Finished(command=_command(config), trees=trees, folders=folders, state=state, notes=notes)
            write_text(results.path / FILE, found.model_dump_json())


def unchanged(config: RunConfig, display: Display) -> Results | None:
    """The results of this very command, if it has finished before and nothing has changed since."""
    if config.code_files or registry.has_plugins():
        return None
    for file in [config.out / FILE] if config.out else Path("runs").absolute().glob(f"*/{FILE}"):
        with suppress(OSError, ValidationError):
            then, run = Finished.model_validate_json(file.read_bytes()), RunFolder(file.parent)
            if then.command == _command(config) and then.state == _state(run.path, then.trees, then.folders):
                with run.locked():
                    results = Results(run.path)
                display.warn(then.notes)
                display.say(f"{len(results.jobs)} jobs, {len(results.jobs)} of them already done, in {run.path}")
                return results
    return None
