"""Windows' rules for tests on any system, and marks for tests that need what Windows lacks."""

import ctypes
import errno
import os
import shutil
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from ldct_bench.core import held_files

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's signals, fork or resource limits")
needs_microsofts_runtime = pytest.mark.skipif(
    sys.platform == "win32" and b"Wine builtin DLL" in ctypes.string_at(ctypes.CDLL("vcruntime140")._handle, 128),
    reason="needs Microsoft's C++ runtime: Wine's own crashes on torch's errors, and opens no path in UTF-8",
)


def link(path, target):
    """Make a symbolic link, or skip the test."""
    try:
        path.symlink_to(target)
    except OSError:
        if sys.platform != "win32":
            raise
    if not path.is_symlink():
        pytest.skip("needs symbolic links, which Windows gives only to administrators and in Developer Mode")
    return path


@contextmanager
def held(file, patience_seconds=0.02):
    """Hold a file open. Windows then refuses to replace, move or delete it. Elsewhere this process pretends so.

    That its folder cannot be moved either is pretended everywhere, since Wine lacks that rule.
    """

    def refuse(*paths, dir_fd=None):
        for path in paths:
            try:
                status = os.stat(path, dir_fd=dir_fd)
            except OSError:
                continue
            is_the_file = sys.platform != "win32" and os.path.samestat(status, file.stat())
            if not handle.closed and (is_the_file or Path(path) in file.parents):
                raise PermissionError(errno.EACCES, "Access is denied", str(file if dir_fd else paths[0]))

    def guarded(change):
        return lambda *paths, **options: refuse(*paths, **options) or change(*paths, **options)

    with ExitStack() as stack:
        patch, handle = stack.enter_context(pytest.MonkeyPatch.context()), stack.enter_context(file.open("rb"))
        patch.setattr(held_files, "PATIENCE_SECONDS", patience_seconds)
        patch.setattr(shutil, "_rmtree_impl", shutil._rmtree_unsafe, raising=False)  # Windows', which names the file
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield handle
