"""The files that a plugin's job imports and opens. The probe cannot tell a change in one that only the fit uses."""

import json
import os
import sys
import threading
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from ldct_bench import registry
from ldct_bench.core.files import write_text
from ldct_bench.core.held_files import read_bytes
from ldct_bench.core.import_scopes import is_installed
from ldct_bench.core.windows_paths import relative_name
from ldct_bench.registry.fingerprints import fingerprint
from ldct_bench.store.folder import JobFolder
from ldct_bench.store.records import JobRecord

_WINDOWS_FOLDER = os.environ.get("SYSTEMROOT", "C:\\Windows") + "\\"
_NO_INPUTS = ("<", "/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/", _WINDOWS_FOLDER)
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def recorded(folder: JobFolder) -> dict[str, str]:
    """Return the files' hashes, by their paths from the folder of the method's file."""
    return dict(json.loads(read_bytes(folder.dependencies)))


def changed(folder: JobFolder, source_folder: str, method: str) -> list[str]:
    """Name the files that are no longer as the job found them; or their list, if that is lost."""
    try:
        hashes = recorded(folder)
    except (OSError, ValueError):
        return [folder.dependencies.name]
    return [name for name, then in hashes.items() if fingerprint(Path(source_folder, name), method) != then]


@cache
def _is_ours(file: str) -> bool:
    return any(Path(file).resolve().is_relative_to(folder.resolve()) for folder in registry.built_in_folders())


def record(folder: JobFolder, job: JobRecord, package: str) -> None:
    """Note each file before it is read, for the rest of this process. So an edit during the job counts as a change.

    Args:
        package: Of an installed plugin. Other installed files are libraries, and do not count.
    """
    hashes, handled = recorded(folder), set[str]()

    def is_the_plugins(file: str) -> bool:
        return not (file.startswith(_NO_INPUTS) or _is_ours(file)) and (
            package in Path(file).parts or not is_installed(file)
        )

    def is_opened_by_the_plugin(frame: FrameType | None) -> bool:
        """Tell whether the plugin opens a file, directly or through a library.

        The engine's reading of the scans does not count, nor a library's import.
        """
        while frame and not is_the_plugins(file := frame.f_code.co_filename):
            if "importlib._bootstrap" in file or _is_ours(file):
                return False
            frame = frame.f_back
        return frame is not None

    def note(file: str, *, is_written: bool) -> None:
        path = Path(file).absolute()  # a link stays one, since it may be pointed elsewhere
        name = relative_name(path, Path(job.source_folder))
        is_new = name not in handled and name not in hashes
        handled.add(name)
        if is_written and hashes.pop(name, ""):  # its own log or cache
            write_text(folder.dependencies, json.dumps(hashes, indent=2))
        elif is_new and not is_written and path.is_file():
            hashes[name] = fingerprint(path, job.registered_name)
            write_text(folder.dependencies, json.dumps(dict(hashes), indent=2))

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and getattr(arguments[0], "co_name", "") == "<module>":
            file, flags = arguments[0].co_filename, 0
        elif event == "import" and arguments[1]:  # a compiled extension
            file, flags = arguments[1], 0
        elif event == "open" and not isinstance(arguments[0], int) and is_opened_by_the_plugin(sys._getframe(1)):
            file, flags = os.fsdecode(arguments[0]), arguments[2]
        else:
            return
        if is_the_plugins(file):
            with noting:
                note(file, is_written=bool(flags & _WRITING))

    noting = threading.RLock()
    sys.addaudithook(hook)
