"""Reading NumPy's files from several threads.

NumPy parses an array's header with `ast`. In CPython 3.11.7, two threads that do so at once can end in a SystemError,
if the garbage collector runs in one of them. So they take turns.
"""

from pathlib import Path
from threading import Lock
from typing import Any, Literal

import numpy as np

PARSING_A_HEADER = Lock()


def load_npy(path: Path, mmap_mode: Literal["r"] | None = None) -> Any:
    with PARSING_A_HEADER:
        return np.load(path, mmap_mode=mmap_mode)


def load_npz(path: Path, *names: str) -> dict[str, np.ndarray]:
    """Read those of the named arrays that the file holds, or all if none is named."""
    with PARSING_A_HEADER, np.load(path) as stored:
        return {name: stored[name] for name in stored if not names or name in names}
