"""Measuring a run's methods side by side, each in a process of its own."""

import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ldct_bench.core.held_files import remove
from ldct_bench.core.memory import free_host_bytes
from ldct_bench.core.progress import Display, progress_of
from ldct_bench.core.threads import default_threads
from ldct_bench.core.windows_paths import portable
from ldct_bench.execution.local import needs_of
from ldct_bench.execution.process import Process
from ldct_bench.execution.schedule import Machine, Needs
from ldct_bench.store.records import INPUT, JobRecord


class Hardware(NamedTuple):
    """What the methods may use."""

    device: str
    cores: int


class MethodTask(NamedTuple):
    """A job's method, and how to start its process with a number of threads."""

    job: JobRecord
    start: Callable[[int], Process]


class _Running(NamedTuple):
    job: JobRecord
    needs: Needs
    started: float


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Make a folder for the processes' progress and what they share, which goes with the block."""
    remove(scratch := parent / ".phantoms")
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def progress_file(scratch: Path, job_name: str) -> Path:
    return scratch / portable(f"{job_name}.json")


def _needs(job: JobRecord, hardware: Hardware) -> Needs:
    """Return what measuring a job takes.

    The input goes first and alone, since it reconstructs the simulated phantoms' noise for all.
    """
    assert job.costs is not None
    if job.key == INPUT:
        return Needs(hardware.cores, 0, fit_length=math.inf)
    threads = min(job.threads or default_threads(), hardware.cores)
    return replace(needs_of(job, hardware.device, "quick"), cores=threads, fit_length=job.costs.seconds_per_slice or 0)


def run_tasks(tasks: Sequence[MethodTask], hardware: Hardware, scratch: Path, display: Display) -> dict[str, str]:
    """Run the tasks, and say how each ends. Return the causes of the failures, by method."""
    machine = Machine(hardware.cores, free_host_bytes(), int(hardware.device != "cpu"))
    waiting = [(task, _needs(task.job, hardware)) for task in tasks]
    running, failures = dict[Process, _Running](), dict[str, str]()
    try:
        while waiting or running:
            taken = [entry.needs for entry in running.values()]
            if (place := machine.next_to_start([needs for _, needs in waiting], taken)) is not None:
                task, needs = waiting.pop(place)
                running[task.start(needs.cores)] = _Running(task.job, needs, time.monotonic())
                continue
            display.show(
                dict(progress_of(job.card.title, progress_file(scratch, job.name)) for job, *_ in running.values())
            )
            for process in [process for process in running if process.has_ended(0.25 / len(running))]:
                job, _, started = running.pop(process)
                process.raise_if_blocked(scratch.parent)
                outcome = f"done in {time.monotonic() - started:.0f} s"
                if process.status:
                    failures[job.key] = process.cause()
                    outcome = f"FAILED, {failures[job.key]}"
                display.say(f"[{len(tasks) - len(waiting) - len(running)}/{len(tasks)}] {job.card.title}: {outcome}")
    finally:
        for process in running:
            process.kill()
    return failures
