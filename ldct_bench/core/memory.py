"""Keeps a process from fetching every large tensor's pages anew from the kernel.

That can take longer than the arithmetic: a ReLU on 100 MB ran six times as fast in place as into fresh pages.
"""

import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # malloc.h


def reuse_pages() -> None:
    """For processes that are ours alone."""
    # Python's collector would otherwise walk torch's million objects again and again while it is imported.
    gc.set_threshold(100_000)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, (1 << 31) - 1)
