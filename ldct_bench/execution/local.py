"""Runs jobs on this machine: one on each GPU, and one on the CPU.

A job that has shared the CPU with those on GPUs is started once more at the end, to be timed alone.
"""

import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.progress import Display
from ldct_bench.core.threads import cores
from ldct_bench.execution.devices import device_for
from ldct_bench.execution.job.worker import JobProcess, JobRequest
from ldct_bench.execution.reporter import JobReporter
from ldct_bench.execution.torchrun import RankGroup
from ldct_bench.registry.sources import source_of
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import JobRecord

CORES_PER_GPU = 2
"""For the thread that feeds it, and one that reads ahead."""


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
    cores: int
    group: RankGroup | None = None

    def execute(self, run: RunFolder, jobs: Sequence[JobRecord], display: Display) -> None:
        """A job that fails is recorded, and the others continue. An interrupt or a full disk stops them all."""
        reporter = JobReporter(run, jobs, display)
        gpus, on_cpu, on_gpus = (
            [device for device in self.devices if device != "cpu"],
            deque[JobRecord](),
            deque[JobRecord](),
        )
        for job in jobs:
            takes_the_cpu = device_for(registry.method(job.registered_name), self.devices[0]) == "cpu"
            (on_cpu if takes_the_cpu else on_gpus).append(job)
        with tempfile.TemporaryDirectory() as scratch:
            untimed = self._drain(run, dict.fromkeys(gpus, on_gpus) | {"cpu": on_cpu}, Path(scratch), reporter)
            self._drain(run, {"cpu": untimed}, Path(scratch), reporter)

    def _start(self, run: RunFolder, job: JobRecord, device: str, busy_gpus: int, scratch: Path) -> _Running:
        source, beside_gpus = (
            source_of(registry.method(job.registered_name), scratch),
            device == "cpu" and busy_gpus > 0,
        )
        spare = min(self.cores, cores() - CORES_PER_GPU * busy_gpus) if busy_gpus else self.cores
        request = JobRequest(str(run.job(job).path), source, device, self.checkpoint_seconds, spare, beside_gpus)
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
        self, run: RunFolder, queues: Mapping[str, deque[JobRecord]], scratch: Path, reporter: JobReporter
    ) -> deque[JobRecord]:
        """`queues` are by device, the CPU's last. Returns the jobs that have yet to be timed."""
        running, untimed = dict[str, _Running](), deque[JobRecord]()
        try:
            while running or any(queues.values()):
                for device, queue in queues.items():
                    if queue and device not in running:
                        running[device] = self._start(run, queue.popleft(), device, len(running), scratch)
                reporter.running(next(iter(running.values())).job)
                for device, one in list(running.items()):
                    if one.process.has_ended(0.25 / len(running)):
                        if running.pop(device).process.awaits_timing:
                            untimed.append(one.job)
                        else:
                            self._finish(one, reporter)
                    elif self.group and self.group.has_lost_a_rank(one.process.request):
                        one.process.has_ended(2)  # time to state its own error, if all ranks have the same
                        one.process.kill()
        finally:
            with ExitStack() as stopping:
                for one in running.values():
                    one.process.ask_to_stop()  # all save at once
                    stopping.callback(one.process.stop)
        return untimed
