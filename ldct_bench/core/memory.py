"""The host's memory: how much is free, and how a process takes it."""

import ctypes
import gc
import os
import platform
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # malloc.h


def reuse_pages() -> None:
    """Keep a process that is ours alone from fetching every large tensor's pages anew from the kernel.

    That can take longer than the arithmetic: a ReLU on 100 MB ran six times as fast in place as into fresh pages.
    """
    # Python's collector would otherwise walk torch's million objects again and again while it is imported.
    gc.set_threshold(100_000)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, (1 << 31) - 1)


def free_host_bytes() -> int:
    """Return what this process may still take, also within a container's or a SLURM job's limit."""
    import psutil

    files = [Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")]
    limits = [int(text) for file in files if file.exists() and (text := file.read_bytes().strip()).isdigit()]
    per_cpu_mb, cpus, per_node_mb = (
        int(os.environ.get(f"SLURM_{name}", 0)) for name in ("MEM_PER_CPU", "CPUS_ON_NODE", "MEM_PER_NODE")
    )
    if slurm_mb := per_node_mb or per_cpu_mb * cpus:
        limits.append(slurm_mb << 20)
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in limits)])
