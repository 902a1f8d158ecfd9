"""A process that has imported torch once, and forks one for each job on the CPU. Importing takes longer than many jobs.

multiprocessing's own would run the user's script again, and is one for the whole program, with one environment.
"""

import gc
import importlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection, Pipe
from subprocess import DEVNULL, Popen, TimeoutExpired

IS_AVAILABLE = sys.platform == "linux"
"""macOS's libraries do not survive a fork, and Windows has none."""
_IMPORTS = ("ldct_bench.execution.preloaded", "ldct_bench.execution.job.worker")
_KILLED = -9


class Forked:
    """As much of `Popen` as `Process` uses."""

    def __init__(self, server: "ForkServer", number: int, status: Future[int]) -> None:
        self._server, self._number, self._status = server, number, status

    @property
    def returncode(self) -> int | None:
        return self._status.result() if self._status.done() else None

    def wait(self, timeout: float | None) -> None:
        try:
            self._status.result(timeout)
        except TimeoutError:
            raise TimeoutExpired("a forked process", timeout or 0) from None

    def terminate(self) -> None:
        self._server.tell(self._number, signal.SIGTERM)

    def kill(self) -> None:
        self._server.tell(self._number, signal.SIGKILL)


class ForkServer:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        """Start `command`, which calls `serve` with its last argument."""
        self._connection, theirs = Pipe()
        with theirs:
            fd = theirs.fileno()
            self._process = Popen([*command, str(fd)], stdin=DEVNULL, stdout=DEVNULL, env=environment, pass_fds=[fd])
        self._numbers, self._statuses = count(), dict[int, Future[int]]()
        self._lock, self.is_alive = threading.Lock(), True
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                number, status = self._connection.recv()
                self._statuses.pop(number).set_result(status)
        with self._lock:  # its children end with it
            self.is_alive = False
            for pending in self._statuses.values():
                pending.set_result(_KILLED)

    def tell(self, number: int, order: object) -> None:
        with suppress(OSError):
            self._connection.send((number, order))

    def fork(self, arguments: Sequence[str], log: str) -> Forked:
        number, status = next(self._numbers), Future[int]()
        with self._lock:
            self._statuses[number] = status
            if not self.is_alive:
                status.set_result(_KILLED)
        self.tell(number, (arguments, log))
        return Forked(self, number, status)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def serve(fd: int) -> list[str]:
    """Fork on request until the command ends. It returns in each child alone, with that one's arguments."""
    connection, children, server_pid = Connection(fd), dict[int, int](), os.getpid()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    for module in _IMPORTS:
        importlib.import_module(module)
    gc.freeze()  # or the collector would have each child copy every page
    with suppress(EOFError, OSError):
        while True:
            for number, pid in list(children.items()):
                if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    del children[number]
                    connection.send((number, os.waitstatus_to_exitcode(ended[1])))
            if not connection.poll(0.02):
                continue
            number, order = connection.recv()
            if isinstance(order, signal.Signals):
                if number in children:
                    os.kill(children[number], order)
                continue
            arguments, log = order
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of BLAS's idle threads
                children[number] = os.fork()
            if not children[number]:
                connection.close()
                for stream in (1, 2):
                    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
                for kind, handler in handlers.items():
                    signal.signal(kind, handler)
                return [*arguments, str(server_pid)]
    os._exit(0)
