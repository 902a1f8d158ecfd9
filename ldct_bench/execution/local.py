"""Runs jobs on this machine, one on each device. One that uses no GPU runs alone, so that its times hold."""

import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.progress import Display
from ldct_bench.execution.job.worker import JobProcess, JobRequest
from ldct_bench.execution.reporter import JobReporter
from ldct_bench.execution.torchrun import RankGroup
from ldct_bench.registry.sources import source_of
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import JobRecord


@dataclass(frozen=True)
class _Running:
    job: JobRecord
    process: JobProcess
    started: float


@dataclass(frozen=True)
class LocalExecutor:
    """`group` holds the other ranks, under torchrun."""

    devices: Sequence[str]
    checkpoint_seconds: float
    group: RankGroup | None = None

    def execute(self, run: RunFolder, jobs: Sequence[JobRecord], display: Display) -> None:
        """A job that fails is recorded, and the others continue. An interrupt or a full disk stops them all."""
        reporter = JobReporter(run, jobs, display)
        side_by_side = [
            job for job in jobs if len(self.devices) > 1 and registry.method(job.registered_name).uses_device
        ]
        alone = [job for job in jobs if job not in side_by_side]
        with tempfile.TemporaryDirectory() as scratch:
            self._drain(run, deque(alone), self.devices[:1], Path(scratch), reporter)
            self._drain(run, deque(side_by_side), self.devices, Path(scratch), reporter)

    def _start(self, run: RunFolder, job: JobRecord, device: str, scratch: Path) -> _Running:
        source = source_of(registry.method(job.registered_name), scratch)
        request = JobRequest(str(run.job(job).path), source, device, self.checkpoint_seconds)
        if self.group and job.ranks > 1:
            request = self.group.start(request)
        return _Running(job, JobProcess(request), time.monotonic())

    def _finish(self, one: _Running, reporter: JobReporter) -> None:
        request = one.process.request
        lost_rank = self.group.stop(request) if self.group and request.rendezvous else ""
        one.process.raise_if_blocked(one.process.folder.path)
        where = f"in {time.monotonic() - one.started:.0f} s"
        if len(self.devices) > 1:
            where += f" on {request.device}"
        reporter.ended(one.process.result(lost_rank), where)

    def _drain(
        self, run: RunFolder, queue: deque[JobRecord], devices: Sequence[str], scratch: Path, reporter: JobReporter
    ) -> None:
        running: dict[str, _Running] = {}
        try:
            while queue or running:
                for device in devices:
                    if queue and device not in running:
                        running[device] = self._start(run, queue.popleft(), device, scratch)
                reporter.running(next(iter(running.values())).job)
                for device, one in list(running.items()):
                    if one.process.has_ended(0.25 / len(running)):
                        self._finish(running.pop(device), reporter)
                    elif self.group and self.group.has_lost_a_rank(one.process.request):
                        one.process.has_ended(2)  # time to state its own error, if all ranks have the same
                        one.process.kill()
        finally:
            with ExitStack() as stopping:
                for one in running.values():
                    one.process.ask_to_stop()  # all save at once
                    stopping.callback(one.process.stop)
