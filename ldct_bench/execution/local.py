"""Runs jobs on this machine, side by side: one on each GPU, and on the CPU as many as cores and memory allow."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.held_files import temporary_folder
from ldct_bench.core.memory import free_host_bytes
from ldct_bench.core.progress import Display
from ldct_bench.execution.devices import RECIPE_BYTES, device_for
from ldct_bench.execution.job.helpers import can_run_twice
from ldct_bench.execution.job.worker import JobProcess, JobRequest
from ldct_bench.execution.process import Starter
from ldct_bench.execution.reporter import JobReporter
from ldct_bench.execution.schedule import Machine, Needs
from ldct_bench.execution.torchrun import RankGroup
from ldct_bench.registry.sources import source_of
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import JobRecord, RunRecord

POLL_SECONDS = 0.1
PROCESS_BYTES, NETWORK_BYTES = 1e9, 3e9
"""The memory of a classical method; and of a compact network with its training slices, or any that only denoises."""


def needs_of(job: JobRecord, device: str, preset: str) -> Needs:
    """Estimate a job's needs from its settings.

    A control counts as longest: it is over at once, while torch is imported.
    """
    kind, recipe = registry.method(job.registered_name), job.settings.get("training")
    trains = kind.uses_training_loop and not job.model
    memory_bytes = (
        RECIPE_BYTES if trains and preset != "quick" else NETWORK_BYTES if kind.uses_device else PROCESS_BYTES
    )
    uses_gpu = device_for(kind, device) != "cpu"
    fit_px = recipe["steps"] * recipe["batch"] * (recipe["patch_px"] or 512) ** 2 if recipe and trains else 0
    return Needs(
        cores=job.threads,
        memory_bytes=NETWORK_BYTES if uses_gpu else memory_bytes,
        uses_gpu=uses_gpu,
        plugin="" if can_run_twice(kind) else kind.name,
        fit_length=math.inf if kind.control else fit_px,
    )


@dataclass(frozen=True)
class _Running:
    job: JobRecord
    needs: Needs
    process: JobProcess
    started: float


def _has_torch_on_the_cpu(job: JobRecord, needs: Needs) -> bool:
    return registry.method(job.registered_name).uses_device and not needs.uses_gpu


def _taken(running: Sequence[_Running]) -> list[Needs]:
    return [entry.needs for entry in running for _ in range(1 + entry.process.helpers_at_work())]


def _use_idle_cores(machine: Machine, running: Sequence[_Running]) -> None:
    """Give each job that is denoising one more process for its slices, as far as there is room."""
    for entry in running:
        if not entry.needs.uses_gpu and machine.has_room(entry.needs, _taken(running)):
            entry.process.add_helper()


@dataclass(frozen=True)
class LocalExecutor:
    """Runs jobs on this machine. `group` holds the other ranks, under torchrun. They serve one job at a time."""

    devices: Sequence[str]
    checkpoint_seconds: float
    cores: int
    group: RankGroup | None = None

    def execute(self, run: RunFolder, jobs: Sequence[JobRecord], display: Display) -> None:
        """Run the jobs.

        One that fails is recorded, and the others continue. An interrupt or a full disk stops them all.
        """
        reporter, preset = JobReporter(run, jobs, display), run.read(RunRecord).settings["preset"]
        machine = Machine(self.cores, free_host_bytes(), sum(device != "cpu" for device in self.devices))
        waiting, running = (
            [(job, self._needs(job, preset)) for job in (run.job(job).read() for job in jobs)],
            list[_Running](),
        )
        with temporary_folder() as scratch, Starter() as starter:
            for threads in {job.threads for job, needs in waiting if _has_torch_on_the_cpu(job, needs)}:
                starter.import_torch_ahead(threads)
            try:
                while running or waiting:
                    while (
                        place := machine.next_to_start([needs for _, needs in waiting], _taken(running))
                    ) is not None:
                        job, needs = waiting.pop(place)
                        request = self._request(run, job, running, scratch)
                        process = JobProcess(request, starter if _has_torch_on_the_cpu(job, needs) else None)
                        running.append(_Running(job, needs, process, time.monotonic()))
                    if all(needs.uses_gpu for _, needs in waiting):
                        _use_idle_cores(machine, running)
                    reporter.running([entry.job for entry in running])
                    for entry in list(running):
                        if self._has_ended(entry.process, POLL_SECONDS / len(running)):
                            running.remove(entry)
                            self._finish(entry, reporter)
            finally:
                with ExitStack() as stopping:
                    for entry in running:
                        entry.process.ask_to_stop()  # all save at once
                        stopping.callback(entry.process.stop)

    def _needs(self, job: JobRecord, preset: str) -> Needs:
        needs = needs_of(job, self.devices[0], preset)
        return replace(needs, cores=self.cores) if job.ranks > 1 else needs

    def _request(self, run: RunFolder, job: JobRecord, running: Sequence[_Running], scratch: Path) -> JobRequest:
        kind, in_use = registry.method(job.registered_name), {entry.process.request.device for entry in running}
        device = device_for(kind, next((device for device in self.devices if device not in in_use), self.devices[0]))
        request = JobRequest(str(run.job(job).path), source_of(kind, scratch), device, self.checkpoint_seconds)
        return self.group.start(request) if self.group and job.ranks > 1 else request

    def _has_ended(self, process: JobProcess, wait_seconds: float) -> bool:
        if self.group and process.request.rendezvous and self.group.has_lost_a_rank(process.request):
            process.has_ended(2)  # time to state its own error, if all ranks have the same
            process.kill()
        return process.has_ended(wait_seconds)

    def _finish(self, entry: _Running, reporter: JobReporter) -> None:
        request = entry.process.request
        lost_rank = self.group.stop(request) if self.group and request.rendezvous else ""
        entry.process.raise_if_blocked(entry.process.folder.path)
        where = f"in {time.monotonic() - entry.started:.0f} s"
        if len(self.devices) > 1:
            where += f" on {request.device}"
        reporter.ended(entry.process.result(lost_rank), where)
