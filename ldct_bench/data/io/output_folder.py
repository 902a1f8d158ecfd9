"""A command's files appear in its output folder all together, or not at all."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest, write_text
from ldct_bench.core.held_files import move, remove
from ldct_bench.core.windows_paths import refuse_unwritable

_DRAFT_PREFIX, _MOVING = ".unfinished-", "moving.json"
_DRAFT_CHARACTERS = len(f"/{_DRAFT_PREFIX}12345678/files")


def refuse_overwriting(targets: Iterable[Path], output: Path) -> None:
    refuse_unwritable(output, _DRAFT_CHARACTERS)
    if output.exists() and not output.is_dir():
        raise UsageError(f"{output} is a file: name a folder for the output")
    for target in targets:
        refuse_unwritable(target, _DRAFT_CHARACTERS)
        if target.exists():
            raise UsageError(f"{target} exists, and nothing is overwritten: name a new or empty output folder")


def is_half_moved(folder: Path, subfolders: Iterable[str]) -> bool:
    """Tell whether a command was killed while it moved its files into `folder`."""
    return any((folder / name / _MOVING).exists() for name in subfolders if name.startswith(_DRAFT_PREFIX))


def _take_back(draft: Path, output: Path) -> None:
    """Remove what an earlier attempt had written, and what it had moved into place."""
    for name in json.loads((draft / _MOVING).read_bytes()) if (draft / _MOVING).exists() else ():
        moved = output / name
        if not (draft / "files" / name).exists() and moved.resolve().is_relative_to(output.resolve()):
            remove(moved)
            with suppress(OSError):  # a folder that holds anything else stays
                for folder in Path(name).parents[:-1]:
                    (output / folder).rmdir()
    remove(draft / _MOVING)
    remove(draft / "files")


def _move_into_place(draft: Path, output: Path) -> None:
    names = [path.relative_to(draft / "files") for path in sorted((draft / "files").rglob("*")) if path.is_file()]
    refuse_overwriting((output / name for name in names), output)
    write_text(draft / _MOVING, json.dumps([name.as_posix() for name in names]))
    for name in names:
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        move(draft / "files" / name, output / name)
    remove(draft / _MOVING)


@contextmanager
def all_or_nothing(output: Path, source: Path) -> Iterator[Path]:
    """Yield a hidden folder to write into, whose files move into `output` if the block succeeds.

    What a killed command with the same `source` left there is cleared first.
    """
    refuse_overwriting((), output)
    created = [folder for folder in (output, *output.parents) if not folder.exists()]
    draft = output / f"{_DRAFT_PREFIX}{digest(str(source.resolve()))[:8]}"
    draft.mkdir(parents=True, exist_ok=True)
    lock = FileLock(draft / "lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"another process is writing these scans into {output}: wait for it") from None
    try:
        _take_back(draft, output)
        yield draft / "files"
        _move_into_place(draft, output)
    finally:
        try:
            _take_back(draft, output)
        finally:
            lock.release()
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):  # one that is not empty stays
            for folder in created:
                folder.rmdir()
