"""Files that another program holds open, which Windows lets nobody replace, move or delete.

A virus scanner, a backup or `ldct-bench status` lets go in a moment, so each step here is tried for a few seconds.
Excel or a PDF viewer does not. The step then raises a `PermissionError` with the name of the file that is held.
"""

import errno
import filecmp
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
PATIENCE_SECONDS = 5.0
_PASSING = (errno.EACCES, errno.ENOTEMPTY)
"""Windows deletes a file only once it is closed, and until then its folder is not empty."""


def _patiently(step: Callable[[], T]) -> T:
    deadline, pause_seconds = time.monotonic() + PATIENCE_SECONDS, 0.002
    while time.monotonic() < deadline:
        try:
            return step()
        except OSError as error:
            if error.errno not in _PASSING:
                raise
        time.sleep(pause_seconds := min(2 * pause_seconds, 0.2))
    return step()


def held_open_message(error: BaseException) -> str:
    """Name a file that was denied although its permissions, and its folder's, allow it. For other errors, nothing."""
    if not (isinstance(error, PermissionError) and isinstance(error.filename, str | Path)):
        return ""
    path = Path(error.filename)
    if not (os.access(path, os.R_OK | os.W_OK) and os.access(path.parent, os.W_OK)):
        return ""
    held = f"a file in {path}" if path.is_dir() else path
    return f"{held} is open in another program. Saved work is intact: close it there, and the same command resumes"


def read_bytes(path: Path) -> bytes:
    """Read a file that another process may be replacing, during which Windows denies it."""
    return _patiently(path.read_bytes)


def move(source: Path, target: Path) -> None:
    """Rename a file or a folder. A file replaces `target`, unless that is held and has the same content already."""

    def step() -> None:
        try:
            source.replace(target)
        except PermissionError as error:
            if target.is_file() and filecmp.cmp(source, target, shallow=False):
                return source.unlink()
            raise PermissionError(error.errno, error.strerror, str(target if target.exists() else source)) from None

    _patiently(step)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it exists. What could not be deleted is an error, lest it pass for new work."""
    with suppress(FileNotFoundError):
        _patiently(partial(shutil.rmtree, path) if path.is_dir() and not path.is_symlink() else path.unlink)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Make a folder that goes with the block. A file in it that is still held stays, and is no error."""
    with tempfile.TemporaryDirectory(prefix="ldct-bench-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)
