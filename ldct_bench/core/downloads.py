"""Files from the internet. Each is pinned by its SHA-256, downloaded once, and checked on every use."""

import hashlib
import os
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from platformdirs import user_cache_path

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import is_disk_full, replacing


def _has_hash(path: Path, sha256: str) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256


def checked(path: Path, sha256: str) -> Path:
    if not _has_hash(path, sha256):
        raise UsageError(f"{path} does not have the published SHA-256: delete it, and it is downloaded again")
    return path


def downloaded(address: str, sha256: str, folder: str) -> Path:
    """The file's path in `folder` of the user's cache."""
    path = Path(os.environ.get("LDCT_BENCH_CACHE") or user_cache_path("ldct-bench"), folder, address.rpartition("/")[2])
    if path.exists():
        return checked(path, sha256)
    with replacing(path) as temporary, temporary.open("wb") as file:
        try:
            with urlopen(address, timeout=60) as response:
                shutil.copyfileobj(response, file)
        except (OSError, HTTPException) as error:
            if is_disk_full(error):
                raise
            raise UsageError(f"cannot download {address} ({error}): get it elsewhere, and put it at {path}") from None
        file.close()
        if not _has_hash(temporary, sha256):
            raise UsageError(f"{address} does not have the published SHA-256, and was not kept: try again later")
    return path
