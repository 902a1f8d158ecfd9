"""Files appear whole or not at all: each is written under a temporary name and then renamed."""

import errno
import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from ldct_bench.core.errors import UsageError
from ldct_bench.core.held_files import move
from ldct_bench.core.windows_paths import refuse_unwritable

_TEMPORARY_CHARACTERS = 8
"""What a temporary name adds."""


def require_new_file(path: Path) -> None:
    """Refuse an output, before any work, that cannot be made or would replace a file."""
    refuse_unwritable(path, _TEMPORARY_CHARACTERS)  # first, since a device's name always exists
    if path.exists():
        raise UsageError(f"{path} exists, and nothing is overwritten: name a new file")


@contextmanager
def replacing(path: Path, rename: Callable[[Path, Path], object] = move) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds."""
    refuse_unwritable(path, _TEMPORARY_CHARACTERS)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield temporary
        rename(temporary, path)
    finally:
        with suppress(FileNotFoundError, PermissionError):
            temporary.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file that is on the disk before it has its name, so that not even a power cut leaves half of it."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_status(path: Path, value: Any) -> None:
    """Write JSON that only tells how far a job is. While a reader holds the file, it keeps its last value."""
    with suppress(PermissionError), replacing(path, Path.replace) as temporary:
        temporary.write_bytes(json.dumps(value).encode())


def write_array(path: Path, array: np.ndarray) -> None:
    np.save(content := io.BytesIO(), array)  # NumPy's own writer does not say that a disk is full
    write_bytes(path, content.getvalue())


def is_disk_full(error: BaseException) -> bool:
    """Tell whether an error means a full disk, or that a quota or a limit on a file's size is reached."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files of processes that were killed."""
    for path in folder.rglob(".[0-9]*-*"):
        if re.fullmatch(r"\.\d+-.+\.(npy|npz|json|csv|safetensors|pdf|png)", path.name):
            with suppress(PermissionError):
                path.unlink()


def digest(*values: Any) -> str:
    """Return a short hash of whatever has a JSON form."""
    return hashlib.sha256(to_json(values)).hexdigest()[:16]


def file_hash(path: Path) -> str:
    """Hash a file's content. The hash of a missing one is empty."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
