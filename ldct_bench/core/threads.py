"""How many cores there are, and work that is spread over them."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import psutil

A = TypeVar("A")
B = TypeVar("B")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def stated_threads() -> int:
    """Zero, unless the user's environment names a number."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return int(stated) if stated.isdigit() else 0


def default_threads() -> int:
    """A job's. Few enough that a cluster's node has them too, and so adds in the same floating-point order."""
    return stated_threads() or min(8, cores(), psutil.cpu_count(logical=False) or 8)


def in_threads(work: Callable[[A], B], items: Sequence[A], progress: Callable[[int, int], None]) -> list[B]:
    """Results in order. An error or an interrupt drops the work that has not begun."""
    pool, results = ThreadPoolExecutor(min(8, cores())), []
    try:
        for result in pool.map(work, items):
            results.append(result)
            progress(len(results), len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return results
