"""What a plugin's job imports and opens, noted as it happens, so that a change to any of it redoes the job."""

import json
import os
import re
import sys
import threading
from functools import cache
from importlib import metadata
from pathlib import Path
from types import FrameType
from typing import Any

from ldct_bench import registry
from ldct_bench.core.files import write_text
from ldct_bench.core.import_scopes import is_installed
from ldct_bench.registry.fingerprints import fingerprint
from ldct_bench.registry.sources import Source
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import JobRecord

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def _recorded(folder: JobFolder) -> dict[str, str]:
    return dict(json.loads(folder.dependencies.read_bytes())) if folder.dependencies.exists() else {}


def has_read_data(folder: JobFolder) -> bool:
    """Whether the job's plugin opened any file that is not code, such as a checkpoint."""
    return any(not name.endswith((".py", ".so", ".pyd")) for name in _recorded(folder))


def changed(folder: JobFolder, source_folder: str, method: str) -> str | None:
    """A file that the job used, and that is no longer as it was. Paths start at the folder of the method's file."""
    files = _recorded(folder).items()
    return next((name for name, then in files if fingerprint(Path(source_folder, name), method) != then), None)


@cache
def _our_libraries() -> set[str]:
    """The packages that ldct-bench itself needs. An upgrade of these redoes no job, built in or not."""
    names = {re.split(r"[^\w.-]", line)[0].lower().replace("_", "-") for line in metadata.requires("ldct-bench") or ()}
    provided = metadata.packages_distributions().items()
    return {package for package, owners in provided if {owner.lower().replace("_", "-") for owner in owners} & names}


def _package_of(file: str) -> str:
    """The installed package that a file lies in; empty for Python's own."""
    parts = Path(file).parts
    sites = [place for place, part in enumerate(parts[:-1]) if part in ("site-packages", "dist-packages")]
    return parts[sites[-1] + 1].partition(".")[0] if sites else ""


@cache
def _is_ours(file: str) -> bool:
    return any(Path(file).resolve().is_relative_to(folder.resolve()) for folder in registry.own_folders())


class _Watcher:
    """An audit hook. It notes a file before it is read, so an edit during the job counts as a change."""

    def __init__(self, folder: JobFolder, job: JobRecord, package: str) -> None:
        self._folder, self._job, self._files = folder, job, _recorded(folder)
        self._package = package
        self._packages = {package} - {""}  # the installed ones that count as the plugin's code
        self._handled: set[str] = set()
        self._lock, self._busy = threading.RLock(), False

    def _is_the_plugins(self, file: str) -> bool:
        if file.startswith("<") or _is_ours(file):
            return False
        return not is_installed(file) or _package_of(file) in self._packages

    def _importer(self, frame: FrameType | None) -> str:
        while frame and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        return frame.f_code.co_filename if frame else "<none>"

    def _opened_by_the_plugin(self, frame: FrameType | None) -> bool:
        """Directly or through a library: not by the engine, which reads the scans, nor by a library's import."""
        while frame and not self._is_the_plugins(file := frame.f_code.co_filename):
            if "importlib._bootstrap" in file or _is_ours(file):
                return False
            frame = frame.f_back
        return frame is not None

    def _note(self, file: str, *, written: bool = False) -> None:
        path = Path(file).absolute()  # a link stays one, since it may be pointed elsewhere
        same_drive = path.drive == Path(self._job.source_folder).drive
        name = os.path.relpath(path, self._job.source_folder) if same_drive else str(path)
        if written:  # its own log or cache
            self._handled.add(name)
            if self._files.pop(name, None) is None:
                return
        elif name in self._handled or name in self._files or not path.is_file():
            return
        else:
            self._files[name] = fingerprint(path, self._job.registered_name)
        write_text(self._folder.dependencies, json.dumps(self._files, indent=2))

    def _imported(self, file: str, frame: FrameType) -> None:
        if is_installed(file) and (package := _package_of(file)) and package not in self._packages:
            importer = self._importer(frame)
            direct = self._is_the_plugins(importer) and _package_of(importer) in ("", self._package)
            if direct and not _is_ours(file) and package not in _our_libraries():
                self._packages.add(package)
        if self._is_the_plugins(file):
            self._note(file)

    def _opened(self, file: str, flags: int, frame: FrameType) -> None:
        counts = self._is_the_plugins(os.path.abspath(file)) and not file.startswith(_SYSTEM_FOLDERS)  # noqa: PTH100
        if counts and self._opened_by_the_plugin(frame):
            self._note(file, written=bool(flags & _WRITING))

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("exec", "import", "open"):
            return
        with self._lock:
            if self._busy:
                return
            self._busy = True
            try:
                if event == "open" and not isinstance(arguments[0], int):
                    self._opened(os.fsdecode(arguments[0]), arguments[2], sys._getframe(1))
                elif event == "exec" and getattr(arguments[0], "co_name", "") == "<module>":
                    self._imported(arguments[0].co_filename, sys._getframe(1))
                elif event == "import" and arguments[1]:  # a compiled extension
                    self._imported(arguments[1], sys._getframe(1))
            finally:
                self._busy = False


def watch(run: RunFolder, job: JobRecord, source: Source) -> None:
    """For the rest of a job's process. A built-in method's `source_hash` already covers all that it uses."""
    package = source.location.partition(".")[0] if source.form == "module" else ""
    if package == "ldct_bench" or not job.source_folder:
        return
    for sibling in run.jobs(job.family):  # one seed must not run other code than the rest
        if name := changed(run.job(sibling), job.source_folder, job.registered_name):
            raise RuntimeError(f"{name} has changed since this job was planned. Run again")
    sys.addaudithook(_Watcher(run.job(job), job, package))
