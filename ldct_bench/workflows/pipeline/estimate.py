"""What a run is about to do: its jobs, the disk that they need and, for a dry run, roughly how long they take."""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ldct_bench import registry
from ldct_bench.core.progress import Display, duration
from ldct_bench.core.threads import cores
from ldct_bench.denoisers.training.recipe import Recipe
from ldct_bench.execution.devices import device_for, device_name
from ldct_bench.execution.job.fitting import VALIDATION_SLICES
from ldct_bench.execution.resume import Reuse
from ldct_bench.execution.timing import MethodToTime, Timing, time_methods
from ldct_bench.registry.sources import has_file, source_of
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.outputs import BYTES_PER_PX
from ldct_bench.store.records import DataRecord, JobRecord

START_SECONDS, REPORT_SECONDS, REPORT_BYTES = 4.0, 20.0, 40e6
SCORING_SECONDS_PER_PX = 1.3e-6  # on one core


@dataclass(frozen=True)
class Plan:
    """A run's jobs, before any of them starts. `devices` is empty if they go to a cluster."""

    run: RunFolder
    data: DataRecord
    jobs: Sequence[JobRecord]
    devices: Sequence[str]

    @cached_property
    def reuse(self) -> Reuse:
        return Reuse(self.run, self.jobs)

    @cached_property
    def states(self) -> list[str]:
        return list(map(self.reuse.state, self.jobs))

    def device_of(self, job: JobRecord) -> str:
        return device_for(registry.method(job.registered_name), next(iter(self.devices), "cpu"))

    @property
    def slice_px(self) -> float:
        return float(np.mean([math.prod(self.data.index.entries[number].shape) for number in self.data.tested]))

    def steps(self, job: JobRecord) -> int:
        if job.model or not registry.method(job.registered_name).uses_training_loop:
            return 0
        entries, train = self.data.index.entries, self.data.splits[job.fold].train
        pairs = sum(job.train_dose in ("all", f"{entries[number].dose or 0:g}") for number in train)
        return Recipe(**{key: job.settings["training"][key] for key in Recipe.model_fields}).total_steps(pairs)


def timings(plan: Plan, scratch: Path) -> dict[str, Timing]:
    """Return timings by key: from the method's finished jobs where it has any, or else timed on a toy scan."""
    waiting = {job.key: job for job, state in zip(plan.jobs, plan.states, strict=True) if state != "done"}.values()
    known = {job.key: Timing(job.key, None, 0.0, 0) for job in waiting if job.card.control}
    for job in waiting:
        for other in plan.run.jobs(job.family):
            if (costs := other.costs) and other.settings == job.settings and costs.train_seconds is not None:
                per_step = costs.train_seconds / (costs.steps or 1)
                sizes = 4 * (costs.parameters or 0), costs.peak_memory_mb and 1e6 * costs.peak_memory_mb
                known[job.key] = Timing(job.key, per_step, costs.seconds_per_slice or 0, *sizes)
    untimed, side_px = dict[str, MethodToTime](), round(math.sqrt(plan.slice_px))
    for job in waiting:
        kind = registry.method(job.registered_name)
        if job.key not in known and has_file(kind) and (kind.uses_training_loop or not kind.needs_fit()):
            untimed[job.key] = MethodToTime(
                job.key,
                kind.name,
                source_of(kind),
                job.settings,
                plan.device_of(job),
                side_px,
                scratch / f"timing-{len(untimed)}.json",
            )
    return known | time_methods(list(untimed.values()), plan.jobs[0].threads)


def _seconds(plan: Plan, job: JobRecord, timing: Timing) -> float:
    split, steps, doses = plan.data.splits[job.fold], plan.steps(job), len(plan.data.index.doses)
    slices = len(split.test) + min(VALIDATION_SLICES, len(split.validation)) + 2
    if timing.step_seconds is None:
        fit_seconds = 2 * doses * timing.slice_seconds
    elif steps:
        saved = plan.run.job(job).saved_step() if job.name in plan.reuse.kept else 0
        fit_seconds = max(0, steps - saved) * timing.step_seconds / job.ranks
        slices += job.settings["training"]["validations"] * doses * (8 if steps >= 5000 else 1)
    else:
        fit_seconds = timing.step_seconds
    return START_SECONDS + fit_seconds + slices * timing.slice_seconds


def estimate(plan: Plan, timed: Mapping[str, Timing]) -> pd.DataFrame:
    """Return a row per job, with its `state`, `steps`, `seconds`, `bytes` and `memory_bytes`.

    `.attrs` has the run's.
    """
    rows, scored_px, slice_px = [], 0.0, plan.slice_px
    for job, state in zip(plan.jobs, plan.states, strict=True):
        timing, seconds, size, memory = timed.get(job.key), 0.0, 0.0, math.nan
        if state != "done":
            memory = (timing and timing.memory_bytes) or math.nan
            tested_px = slice_px * len(plan.data.tested_by(job))
            seconds = _seconds(plan, job, timing) if timing else math.nan
            size = BYTES_PER_PX * tested_px + (timing.weights_bytes if timing else 0)
            scored_px += tested_px
        rows.append((job.name, job.key, state, plan.steps(job), seconds, size, memory))
    table = pd.DataFrame(rows, columns=["job", "method", "state", "steps", "seconds", "bytes", "memory_bytes"])
    table.attrs["memory_bytes"] = table["memory_bytes"].max()
    lanes = max(1, len(plan.devices))
    on_gpus = table["seconds"][[plan.device_of(job) != "cpu" for job in plan.jobs]].dropna().to_numpy()
    job_seconds = max(table["seconds"].sum() - on_gpus.sum(), on_gpus.sum() / lanes, on_gpus.max(initial=0))
    table.attrs["seconds"] = job_seconds + SCORING_SECONDS_PER_PX * scored_px / min(8, cores()) + REPORT_SECONDS
    # Three checkpoints at a time, each with the weights, the best weights and Adam's two moments.
    passing_bytes = 12 * max((timing.weights_bytes for timing in timed.values()), default=0) * lanes
    images_bytes = 0 if (plan.run.path / "images").exists() else 8 * slice_px * len(plan.data.tested)
    table.attrs["bytes"] = table["bytes"].sum() + passing_bytes + images_bytes + REPORT_BYTES
    return table


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def _time_needed(seconds: float) -> str:
    if math.isnan(seconds):
        return "time unknown"
    return duration(seconds) if seconds else ""


def show(plan: Plan, table: pd.DataFrame, display: Display, *, with_times: bool) -> None:
    waiting = table[table["state"] != "done"]
    where = ", ".join(map(device_name, plan.devices)) or "SLURM"
    reused = f", {len(table) - len(waiting)} of them already done" if len(waiting) < len(table) else ""
    display.say(f"{len(table)} jobs on {where}{reused}, in {plan.run.path}")
    if waiting.empty:
        return
    width = int(table["method"].str.len().max())
    for key, method_rows in table.groupby("method", sort=False):
        steps = int(method_rows["steps"].max())
        cells = [f"{key!s:<{width}}", (f"{steps:,} steps" if steps else "").rjust(13)]
        if with_times:
            cells.append(_time_needed(method_rows["seconds"].sum(skipna=False)).rjust(12))
            memory = method_rows["memory_bytes"].max()
            cells.append(("" if math.isnan(memory) else f"{_size(memory)} of memory").rjust(18))
        states = ", ".join(f"{count} {state}" for state, count in method_rows["state"].value_counts(sort=False).items())
        display.say("  ".join(["", *cells, states]))
    free = shutil.disk_usage(next(path for path in (plan.run.path, *plan.run.path.parents) if path.exists())).free
    if with_times:
        time_needed = duration(table.attrs["seconds"])
        if untimed := ", ".join(waiting["method"][waiting["seconds"].isna()].unique()):
            time_needed += f", and the time of {untimed}"
        if not plan.devices:
            time_needed += " if all jobs ran in turn on this machine's CPU"
        most = table.attrs["memory_bytes"]
        memory_needed = "" if math.isnan(most) else f"; {_size(most)} of memory on one device"
        disk_needed = f"{_size(table.attrs['bytes'])} of disk, of {_size(free)} free"
        display.say(f"Estimate: about {time_needed}; {disk_needed}{memory_needed}.")
    if table.attrs["bytes"] > free:
        display.warn([f"the disk may fill up: this needs {_size(table.attrs['bytes'])}, and {_size(free)} are free"])
