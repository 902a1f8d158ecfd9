"""Files that can only be decoded whole are kept for a while, since their slices are read one at a time."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import numpy as np

KEPT_BYTES = 2 << 30

_kept: OrderedDict[tuple[Path, str, int], np.ndarray] = OrderedDict()
_lock = threading.Lock()


def decoded(path: Path, name: str, decode: Callable[[], np.ndarray]) -> np.ndarray:
    """What `decode` gives for the array `name` of this file. It must not be written to."""
    key = (path.absolute(), name, path.stat().st_mtime_ns)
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
