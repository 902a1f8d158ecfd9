"""What was read from a file is kept while the file is unchanged, since its slices are asked for one at a time."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np

T = TypeVar("T")
KEPT_BYTES = 2 << 30

_kept: OrderedDict[tuple[object, ...], np.ndarray] = OrderedDict()
_lock = threading.Lock()


def _version(path: Path) -> tuple[Path, int, int]:
    status = path.stat()
    return path.absolute(), status.st_mtime_ns, status.st_size


def once_per_file(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Keep what `read` returns for the last 64 files."""
    of_version = lru_cache(maxsize=64)(lambda path, *_: read(path))
    return lambda path: of_version(*_version(path))


def decoded(path: Path, name: str, decode: Callable[[], np.ndarray]) -> np.ndarray:
    """What `decode` gives for the array `name` of this file. It must not be written to."""
    key = (*_version(path), name)
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            return _kept[key]
        array = decode()
        if array.ndim > 2 and sorted(array.shape)[-3] > 1:  # a single slice is as quickly read again
            _kept[key] = array
            while len(_kept) > 2 and sum(one.nbytes for one in _kept.values()) > KEPT_BYTES:
                _kept.popitem(last=False)
        return array
