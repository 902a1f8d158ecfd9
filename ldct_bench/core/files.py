"""Files appear whole or not at all: each is written under a temporary name and then renamed."""

import errno
import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file that is on the disk before it has its name, so that not even a power cut leaves half of it."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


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
