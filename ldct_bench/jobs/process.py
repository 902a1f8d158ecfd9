"""A job's process, and what passes between it and its parent. However it ends, it takes nothing else with it."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ldct_bench.errors import MethodError
from ldct_bench.store.files import replacing
from ldct_bench.store.folder import JobFolder
from ldct_bench.store.records import JobRecord

# Exit statuses after which the job has not failed, and only waits to go on.
DISK_FULL, BUSY, STOPPED = 74, 75, 130
SAVING_SECONDS = 120


@dataclass(frozen=True)
class Launch:
    """All that a worker is told.

    Attributes:
        source: What it loads to find the method: see `sources.source_of`.
        team: Names the meeting of the ranks that share its training.
    """

    folder: str
    source: str
    device: str
    checkpoint_seconds: float
    rank: int = 0
    team: str = ""
    parent: int = 0


def environment(threads: int) -> dict[str, str]:
    """Sums depend on how many threads share them, so every library is told, whatever the machine offers."""
    counts = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return os.environ | counts | {"MKL_DYNAMIC": "false", "PYTHONPATH": search_path}


def how_it_ended(status: int) -> str:
    if status == STOPPED:
        return "its process was told to stop"
    if status >= 0:
        return f"its process exited with status {status}"
    return f"its process was killed by {signal.Signals(-status).name}" + ", perhaps for lack of memory" * (status == -9)


def cause_of(error: Exception) -> str:
    kind = "" if isinstance(error, MethodError) else f"{type(error).__name__}: "
    told = " ".join(f"{kind}{error}".split())[:300]
    memory = isinstance(error, MemoryError) or "out of memory" in told or "can't allocate memory" in told
    return f"out of memory ({told.rstrip(': ')})" if memory else told


def exit_when_orphaned(parent: int) -> None:
    """For the process itself. A killed run frees the folder's lock, so its job must not go on writing there."""

    def watch() -> None:
        while sys.platform == "win32" or os.getppid() == parent:  # Windows starts Python through a launcher
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class ProgressFile:
    """Tells whoever looks, a few times a second, how far the job is."""

    def __init__(self, path: Path) -> None:
        self._path, self._last = path, ("", 0.0)

    def __call__(self, phase: str, done: int, total: int) -> None:
        if phase != self._last[0] or time.monotonic() > self._last[1] + 0.5:
            self._last = (phase, time.monotonic())
            with replacing(self._path) as temporary:
                temporary.write_text(json.dumps([phase, done, total]))


class JobProcess:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.folder = launch, JobFolder(Path(launch.folder))
        told = json.dumps(asdict(replace(launch, parent=os.getpid())))
        with self.folder.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ldct_bench.jobs.worker", told],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(self.folder.read().threads),
            )

    def has_ended(self, wait_seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(wait_seconds)
        return self.process.returncode is not None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def ask_to_stop(self) -> None:
        if sys.platform != "win32":  # there this would kill it, and the console's Ctrl-C has reached it anyway
            self.process.terminate()

    def stop(self) -> None:
        """Let it save, and kill it only if that takes too long or is itself interrupted."""
        try:
            self.ask_to_stop()
            self.has_ended(SAVING_SECONDS)
        finally:
            self.kill()

    def result(self, cause: str = "") -> JobRecord:
        """Of an ended process. A job that left no verdict has failed, unless the disk was full or the job taken."""
        job, status = self.folder.read(), self.process.returncode
        if job.status == "pending" and status not in (DISK_FULL, BUSY):
            self.folder.write(job := job.failing(cause or how_it_ended(status)))
        return job
