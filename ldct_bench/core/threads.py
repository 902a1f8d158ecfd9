"""How many cores there are, and work that is spread over them."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

import psutil
from threadpoolctl import threadpool_limits

A = TypeVar("A")
B = TypeVar("B")
MOST_WORKERS = 32
"""Each holds its own images, and beyond these, threads mostly wait for Python's lock."""
_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """Count the cores that this process may use, also within a container's quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    count = len(os.sched_getaffinity(0))
    quota, period = _QUOTA.read_text(encoding="ascii").split() if _QUOTA.exists() else ("max", "")
    return count if quota == "max" else min(count, max(1, int(quota) // int(period)))


def physical_cores() -> int:
    """Count the cores without hyper-threads. Two jobs on one core would slow each other."""
    return min(cores(), psutil.cpu_count(logical=False) or cores())


def stated_threads() -> int:
    """Return the number of threads that the user's environment names, or else zero."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return int(stated) if stated.isdigit() else 0


def default_threads() -> int:
    """Return a job's threads.

    They are few enough that a cluster's node has them too, and so adds in the same floating-point order.
    """
    return stated_threads() or min(8, physical_cores())


def one_blas_thread() -> AbstractContextManager[object]:
    """Keep each matrix product on one thread, while images are spread over the cores.

    BLAS's own threads would spin against ours, and make a product's rounding depend on their number.
    """
    limits: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limits


def in_threads(
    work: Callable[[A], B], items: Sequence[A], progress: Callable[[int, int], None] = lambda *_: None
) -> list[B]:
    """Return the results in order. An error or an interrupt drops the work that has not begun."""
    pool, results = ThreadPoolExecutor(min(MOST_WORKERS, cores())), []
    try:
        for result in pool.map(work, items):
            results.append(result)
            progress(len(results), len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return results
