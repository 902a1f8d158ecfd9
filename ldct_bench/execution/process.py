"""The one process runner. However a method ends, by an error, a crash or a kill, it takes nothing else with it.

Jobs, tuning trials, physics and the timing of a dry run all go through `Process`. The child starts in this module.
"""

import errno
import gc
import os
import pkgutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import Self, TypeVar, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import to_json

from ldct_bench.core.errors import BusyError, MethodError
from ldct_bench.core.files import is_disk_full
from ldct_bench.core.memory import reuse_pages
from ldct_bench.execution import fork_server
from ldct_bench.execution.fork_server import Forked, ForkServer

R = TypeVar("R")

FAILED = 1
# Exit statuses after which the work has not failed, and can be resumed.
DISK_FULL, BUSY, STOPPED = 74, 75, 130
SAVING_SECONDS = 120
_COMMAND = (sys.executable, "-P", "-m", "ldct_bench.execution.process")
_DEFAULTS = {
    # An idle thread soon sleeps. Spinning, it would take the core from the thread that it waits for.
    "GOMP_SPINCOUNT": "300",
    "KMP_BLOCKTIME": "0",
    "OPENBLAS_THREAD_TIMEOUT": "16",
    # Huge pages for large tensors: fetching small ones took a quarter of WavResNet's time per slice.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "PYTORCH_ENABLE_MPS_FALLBACK": "1",
}


def job_environment(threads: int) -> dict[str, str]:
    """Return the environment of a job's process.

    The floating-point order depends on the number of threads, so every library is given the same one.
    """
    counts = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return _DEFAULTS | dict(os.environ) | counts | {"MKL_DYNAMIC": "false", "PYTHONPATH": search_path}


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
        arguments = [f"{work.__module__}:{work.__name__}", to_json(request).decode()]
        self._reply = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._stated_cause = ""
        self._child: Popen[bytes] | Forked
        with log.open("ab") as output:
            if server := starter and starter.import_torch_ahead(threads):
                self._child = server.fork(arguments, self._reply.name, str(log))
            else:
                command, environment = [*_COMMAND, *arguments, str(os.getpid())], job_environment(threads)
                self._child = Popen(command, stdin=DEVNULL, stdout=self._reply, stderr=output, env=environment)

    @property
    def status(self) -> int | None:
        return self._child.returncode

    def has_ended(self, wait_seconds: float | None) -> bool:
        with suppress(TimeoutExpired):
            self._child.wait(wait_seconds)
        if self.status is not None and not self._reply.closed:
            with self._reply:
                self._reply.seek(0)
                self._stated_cause = self._reply.read().decode(errors="replace")
        return self.status is not None

    def cause(self, of_a_kill: str = "") -> str:
        """Say why the ended process failed: its error, or else `of_a_kill`, or else how it ended."""
        assert self.status is not None
        if self.status == FAILED and self._stated_cause:
            return self._stated_cause
        if of_a_kill:
            return of_a_kill
        if self.status == STOPPED:
            return "its process was told to stop"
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
        if sys.platform != "win32":  # there this would kill it, and the console's Ctrl-C has reached it anyway
            self._child.terminate()

    def stop(self) -> None:
        """Let it save, and kill it only if that takes too long or is itself interrupted."""
        try:
            self.ask_to_stop()
            self.has_ended(SAVING_SECONDS)
        finally:
            self.kill()


def _one_line(error: Exception) -> str:
    text = str(error) if isinstance(error, MethodError) else f"{type(error).__name__}: {error}"
    line = " ".join(text.split())[:600]
    torch = sys.modules.get("torch")
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return f"out of memory ({line.rstrip(': ')})"
    return line


def _exit_when_orphaned(parent: int) -> None:
    """Exit as soon as the parent has.

    A killed command frees the run folder's lock, so its child must stop writing there.
    """

    def watch() -> None:
        while sys.platform == "win32" or os.getppid() == parent:  # Windows starts Python through a launcher
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _child(work_name: str, request_json: str, parent: str) -> int:
    reply = os.dup(1)
    os.dup2(2, 1)  # whatever a method prints goes into the log
    _exit_when_orphaned(int(parent))
    reuse_pages()
    try:
        work = pkgutil.resolve_name(work_name)
        work(TypeAdapter(get_type_hints(work)["request"]).validate_json(request_json))
    except KeyboardInterrupt:
        return STOPPED
    except BusyError:
        return BUSY
    except Exception as error:
        if is_disk_full(error):
            return DISK_FULL
        traceback.print_exc()
        os.write(reply, _one_line(error).encode(errors="replace"))
        return FAILED
    return 0


if __name__ == "__main__":
    reuse_pages()
    status = _child(*(sys.argv[1:] if sys.argv[2:] else fork_server.serve(int(sys.argv[1]))))
    gc.freeze()  # or the exit would first walk through all of torch's objects
    sys.exit(status)
