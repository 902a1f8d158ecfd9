"""Runs jobs on this machine, one on each device. One that uses no GPU runs alone, so that its times hold."""

import errno
import os
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ldct_bench.contract.denoiser import Denoiser
from ldct_bench.errors import UsageError
from ldct_bench.jobs.process import BUSY, DISK_FULL, JobProcess, Launch
from ldct_bench.jobs.sources import source_of
from ldct_bench.jobs.torchrun import Team
from ldct_bench.progress import Display
from ldct_bench.store.folder import RunFolder, read_progress
from ldct_bench.store.records import JobRecord


@dataclass(frozen=True)
class Machine:
    devices: Sequence[str]
    checkpoint_seconds: float
    team: Team | None = None


class Tally:
    """Says how each of a run's jobs ended."""

    def __init__(self, run: RunFolder, jobs: Sequence[JobRecord], display: Display) -> None:
        self._run, self._display, self._total, self._ended = run, display, len(jobs), 0
        self._several = len({(job.fold, job.seed) for job in jobs}) > 1
        display.jobs(0, len(jobs))

    def title(self, job: JobRecord) -> str:
        return job.card.title + f" (fold {job.fold}, seed {job.seed})" * self._several

    def running(self, job: JobRecord) -> None:
        phase, done, total = read_progress(self._run.job(job).progress) or ("starting", 0, 1)
        self._display.step(f"{self.title(job)}: {phase}", done, total)

    def ended(self, job: JobRecord, where: str) -> None:
        self._ended += 1
        if job.cause:
            outcome = f"FAILED, {job.cause} (see {self._run.job(job).log})"
        else:
            gain_db = job.validation_psnr["output"] - job.validation_psnr["input"]
            outcome = f"done {where}, {gain_db:+.2f} dB on validation"
        count = f"[{self._ended}/{self._total}] " * (self._total > 1)
        self._display.say("; ".join([f"{count}{self.title(job)}: {outcome}", *job.notes]))
        self._display.jobs(self._ended, self._total * (self._ended < self._total))


@dataclass(frozen=True)
class _Running:
    job: JobRecord
    process: JobProcess
    started: float


def _conclude(one: _Running, machine: Machine, tally: Tally) -> None:
    launch, status = one.process.launch, one.process.process.returncode
    cause = machine.team.dismiss(launch) if machine.team and launch.team else ""
    if status == DISK_FULL:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), launch.folder)
    if status == BUSY:
        raise UsageError(f"another process is working in {launch.folder}: wait for it, or use another --out")
    where = f"in {time.monotonic() - one.started:.0f} s" + f" on {launch.device}" * (len(machine.devices) > 1)
    tally.ended(one.process.result(cause), where)


def _drain(
    run: RunFolder, queue: deque[tuple[JobRecord, str]], devices: Sequence[str], machine: Machine, tally: Tally
) -> None:
    running: dict[str, _Running] = {}
    try:
        while queue or running:
            while queue and (free := [device for device in devices if device not in running]):
                job, source = queue.popleft()
                launch = Launch(str(run.job(job).path), source, free[0], machine.checkpoint_seconds)
                if machine.team and job.ranks > 1:
                    launch = machine.team.call(launch)
                running[free[0]] = _Running(job, JobProcess(launch), time.monotonic())
            tally.running(next(iter(running.values())).job)
            for device, one in list(running.items()):
                if one.process.has_ended(0.25 / len(running)):
                    _conclude(running.pop(device), machine, tally)
                elif machine.team and machine.team.has_lost(one.process.launch):
                    one.process.has_ended(2)  # time to record its own error, if all ranks have the same
                    one.process.kill()
    finally:
        with ExitStack() as stopping:
            for one in running.values():
                one.process.ask_to_stop()  # all save at once
                stopping.callback(one.process.stop)


def execute(
    run: RunFolder, jobs: Sequence[JobRecord], kinds: Mapping[str, type[Denoiser]], machine: Machine, display: Display
) -> None:
    """A job that fails is recorded, and the others go on. An interrupt or a full disk stops them all."""
    tally, spread = Tally(run, jobs, display), len(machine.devices) > 1
    with tempfile.TemporaryDirectory() as scratch:
        for together, devices in ((False, machine.devices[:1]), (True, machine.devices)):
            some = [job for job in jobs if (spread and kinds[job.method].uses_device) == together]
            _drain(run, deque((j, source_of(kinds[j.method], Path(scratch))) for j in some), devices, machine, tally)
