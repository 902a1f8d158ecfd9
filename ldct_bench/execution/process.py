"""The one process runner. However a method ends, by an error, a crash or a kill, it takes nothing else with it.

Jobs, tuning trials, physics and the timing of a dry run all go through `Process`. The child starts in this module.
"""

import errno
import gc
import math
import os
import pkgutil
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import Self, TypeVar, get_type_hints

import psutil
from pydantic import TypeAdapter
from pydantic_core import to_json

from ldct_bench.core import system
from ldct_bench.core.errors import BusyError, MethodError
from ldct_bench.core.files import is_disk_full
from ldct_bench.core.held_files import held_open_message, read_bytes, temporary_folder
from ldct_bench.core.memory import reuse_pages
from ldct_bench.execution import fork_server
from ldct_bench.execution.fork_server import Forked, ForkServer

R = TypeVar("R")

FAILED = 1
# Exit statuses after which the work has not failed, and can be resumed.
DISK_FULL, BUSY, STOPPED = 74, 75, 130
SAVING_SECONDS, _WATCH_SECONDS = 120, 0.1
# Windows' NTSTATUS values, which a process that it ends has as its exit status.
_WINDOWS_CRASH, _WINDOWS_CTRL_C = 0xC0000000, 0xC000013A
_WINDOWS_CRASHES = {0xC0000005: "an access violation", 0xC0000017: "no memory left", 0xC00000FD: "a stack overflow"}
_COMMAND = (sys.executable, "-P", "-m", "ldct_bench.execution.process")
_DEFAULTS = {
    # An idle thread soon sleeps. Spinning, it would take the core from the thread that it waits for.
    "GOMP_SPINCOUNT": "300",
    "KMP_BLOCKTIME": "0",
    "OPENBLAS_THREAD_TIMEOUT": "16",
    # Huge pages for large tensors: fetching small ones took a quarter of WavResNet's time per slice.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "PYTORCH_ENABLE_MPS_FALLBACK": "1",
    # On Windows, Intel's Fortran library would answer Ctrl-C by aborting, before the job has saved.
    "FOR_DISABLE_CONSOLE_CTRL_HANDLER": "1",
}


def job_environment(threads: int) -> dict[str, str]:
    """Return the environment of a job's process.

    The floating-point order depends on the number of threads, so every library is given the same one.
    """
    counts = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    fixed = {"MKL_DYNAMIC": "false", "PYTHONPATH": search_path, "PYTHONIOENCODING": "utf-8:backslashreplace"}
    return _DEFAULTS | dict(os.environ) | counts | fixed


@dataclass(frozen=True)
class _Mailbox:
    """The files through which a process and its command speak. A request may be too long for a command line."""

    folder: Path

    @property
    def request(self) -> Path:
        return self.folder / "request.json"

    @property
    def stop(self) -> Path:
        return self.folder / "stop"

    @property
    def cause(self) -> Path:
        return self.folder / "cause.txt"


class Starter:
    """Starts processes that have torch already, where the system can fork. It keeps a server per number of threads."""

    def __init__(self) -> None:
        self._servers: dict[int, ForkServer] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in self._servers.values():
            server.close()

    def import_torch_ahead(self, threads: int) -> ForkServer | None:
        if fork_server.IS_AVAILABLE and not (threads in self._servers and self._servers[threads].is_alive):
            self._servers[threads] = ForkServer(_COMMAND, job_environment(threads))
        return self._servers.get(threads)


class Process:
    """Calls `work(request)` in a new process, whose output is appended to `log`.

    `work` is a function of a module, and its parameter `request` is annotated with a type that has a JSON form.
    """

    def __init__(
        self, work: Callable[[R], None], request: R, log: Path, threads: int, starter: Starter | None = None
    ) -> None:
        self._cleanup, self._stated_cause = ExitStack(), ""
        self._mailbox = _Mailbox(self._cleanup.enter_context(temporary_folder()))
        self._mailbox.request.write_bytes(to_json(request))
        arguments = [f"{work.__module__}:{work.__name__}", str(self._mailbox.folder)]
        self._child: Popen[bytes] | Forked
        with log.open("ab") as output:
            if server := starter and starter.import_torch_ahead(threads):
                self._child = server.fork(arguments, str(log))
            else:
                command, environment = [*_COMMAND, *arguments, str(os.getpid())], job_environment(threads)
                self._child = Popen(command, stdin=DEVNULL, stdout=output, stderr=output, env=environment)

    @property
    def status(self) -> int | None:
        return self._child.returncode

    def has_ended(self, wait_seconds: float | None) -> bool:
        deadline = time.monotonic() + (math.inf if wait_seconds is None else wait_seconds)
        while True:
            with suppress(TimeoutExpired):  # on Windows, Ctrl-C does not end a wait
                self._child.wait(min(max(0, deadline - time.monotonic()), _WATCH_SECONDS))
            if self.status is not None or time.monotonic() >= deadline:
                break
        if self.status is None:
            return False
        with self._cleanup, suppress(FileNotFoundError):
            self._stated_cause = read_bytes(self._mailbox.cause).decode(errors="replace")
        return True

    def cause(self, of_a_kill: str = "") -> str:
        """Say why the ended process failed: its error, or else `of_a_kill`, or else how it ended."""
        assert self.status is not None
        if self.status == FAILED and self._stated_cause:
            return self._stated_cause
        if of_a_kill:
            return of_a_kill
        if self.status in (STOPPED, _WINDOWS_CTRL_C):
            return "its process was told to stop"
        if self.status >= _WINDOWS_CRASH:
            return f"its process crashed with {_WINDOWS_CRASHES.get(self.status, 'an error')} (0x{self.status:08X})"
        if self.status >= 0:
            return f"its process exited with status {self.status}"
        killed = f"its process was killed by {signal.Signals(-self.status).name}"
        return f"{killed}, perhaps for lack of memory" if self.status == -9 else killed

    def raise_if_blocked(self, folder: Path) -> None:
        """End the command for a full disk, or for another process in `folder`. Neither is the method's fault."""
        if self.status == DISK_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
        if self.status == BUSY:
            raise BusyError(folder)

    def kill(self) -> None:
        self._child.kill()
        self.has_ended(None)

    def ask_to_stop(self) -> None:
        if system.IS_WINDOWS:  # which has no signal that a process could answer by saving
            with suppress(OSError):
                self._mailbox.stop.touch()
        else:
            self._child.terminate()

    def stop(self) -> None:
        """Let it save, and kill it only if that takes too long or is itself interrupted."""
        try:
            self.ask_to_stop()
            self.has_ended(SAVING_SECONDS)
        finally:
            self.kill()


def _one_line(error: Exception) -> str:
    message = held_open_message(error) or str(error)
    text = message if isinstance(error, MethodError) else f"{type(error).__name__}: {message}"
    line = " ".join(text.split())[:600]
    torch = sys.modules.get("torch")
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return f"out of memory ({line.rstrip(': ')})"
    return line


def _is_at_work(process: psutil.Process) -> bool:
    try:
        # Windows has no zombies, and is slow to tell a status.
        return process.is_running() and (system.IS_WINDOWS or process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _watch(parent_pid: int, mailbox: _Mailbox) -> None:
    """Pass on a request to stop. As soon as the parent has ended, end this process and all that it has started.

    A killed command frees the run folder's lock, so nothing of it may go on writing there. The parent is known by its
    number, since Windows keeps a dead one as the parent, and starts Python through a launcher.
    """
    with suppress(psutil.NoSuchProcess):
        parent, was_told = psutil.Process(parent_pid), False
        while _is_at_work(parent):
            if not was_told and (was_told := mailbox.stop.exists()):
                signal.raise_signal(signal.SIGINT)
            time.sleep(_WATCH_SECONDS)
    try:
        for descendant in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()
        shutil.rmtree(mailbox.folder, ignore_errors=True)
    finally:
        os._exit(1)


def _child(work_name: str, mailbox_folder: str, parent_pid: str) -> int:
    mailbox = _Mailbox(Path(mailbox_folder))
    threading.Thread(target=_watch, args=(int(parent_pid), mailbox), daemon=True).start()
    reuse_pages()
    try:
        work = pkgutil.resolve_name(work_name)
        work(TypeAdapter(get_type_hints(work)["request"]).validate_json(read_bytes(mailbox.request)))
    except KeyboardInterrupt:
        return STOPPED
    except BusyError:
        return BUSY
    except Exception as error:
        if is_disk_full(error):
            return DISK_FULL
        traceback.print_exc()
        mailbox.cause.write_bytes(_one_line(error).encode(errors="replace"))
        return FAILED
    return 0


if __name__ == "__main__":
    reuse_pages()
    status = _child(*(sys.argv[1:] if sys.argv[2:] else fork_server.serve(int(sys.argv[1]))))
    gc.freeze()  # or the exit would first walk through all of torch's objects
    sys.exit(status)
