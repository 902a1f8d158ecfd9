"""What a run is about to do: its jobs, and roughly how much time and disk they need."""

import json
import math
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass

import numpy as np
import pandas as pd

from ldct_bench.contract.denoiser import Denoiser
from ldct_bench.jobs import hardware
from ldct_bench.jobs.fitting import VALIDATION_SLICES
from ldct_bench.jobs.plan import trains_in_the_loop
from ldct_bench.jobs.probe import Pace, Request
from ldct_bench.jobs.process import environment
from ldct_bench.jobs.queue import earlier_attempt, is_finished, outdated
from ldct_bench.jobs.sources import has_file, source_of
from ldct_bench.jobs.status import saved_work
from ldct_bench.progress import Display, duration
from ldct_bench.store.files import digest, write_text
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import DataRecord, JobRecord
from ldct_bench.training.recipe import Recipe

START_SECONDS, REPORT_SECONDS, REPORT_BYTES = 4.0, 20.0, 40e6
SCORING_SECONDS_PER_PX = 1.3e-6  # on one core
PROBE_SECONDS = 300


@dataclass(frozen=True)
class Plan:
    """A run's jobs, before any of them starts.

    Attributes:
        applied: The fingerprint of the scans without a reference.
        devices: Empty if the jobs go to a cluster.
    """

    run: RunFolder
    data: DataRecord
    jobs: Sequence[JobRecord]
    kinds: Mapping[str, type[Denoiser]]
    applied: str
    devices: Sequence[str]

    @property
    def slice_px(self) -> float:
        return float(np.mean([math.prod(self.data.index.entries[number].shape) for number in self.data.tested]))

    def steps(self, job: JobRecord) -> int:
        if not trains_in_the_loop(self.kinds[job.method]):
            return 0
        entries, train = self.data.index.entries, self.data.splits[job.fold].train
        pairs = sum(job.train_dose in ("all", f"{entries[number].dose or 0:g}") for number in train)
        return Recipe(**{key: job.settings["training"][key] for key in Recipe.model_fields}).total_steps(pairs)

    def state(self, job: JobRecord) -> str:
        if is_finished(earlier := earlier_attempt(self.run, job), self.applied):
            return "done"
        if earlier:
            return "failed before" if earlier.cause else saved_work(self.run.job(job), earlier) or "new"
        return "changed" if any(self.run.job(old).holds_work() for old in outdated(self.run, job)) else "new"


def _probed(plan: Plan, jobs: Sequence[JobRecord], *, plugins: bool) -> dict[str, Pace]:
    requests = {}
    for job in jobs:
        kind, side_px = plan.kinds[job.method], round(math.sqrt(plan.slice_px))
        ready = plan.steps(job) or kind.fit is Denoiser.fit or kind.fit_optional
        if ready and not kind.control and has_file(kind) and (plugins or kind.__module__.startswith("ldct_bench.")):
            device = next(iter(plan.devices), "cpu")
            requests[job.key] = Request(job.key, job.method, source_of(kind), job.settings, device, side_px)
    if not requests:
        return {}
    command, given = [sys.executable, "-P", "-m", "ldct_bench.jobs.probe"], requests.values()
    lines = "\n".join(json.dumps(asdict(request)) for request in given).encode()
    try:
        threads = environment(jobs[0].threads)
        printed = subprocess.run(command, input=lines, capture_output=True, env=threads, timeout=PROBE_SECONDS).stdout
    except subprocess.TimeoutExpired as late:
        printed = late.stdout or b""
    paces = {}
    for line in printed.splitlines():
        with suppress(ValueError, TypeError):  # what a method's own library printed
            pace = Pace(**json.loads(line))
            paces[pace.key] = pace
    return paces


def _paces(plan: Plan, waiting: Sequence[JobRecord], *, dry: bool) -> dict[str, Pace]:
    """From the method's finished jobs where it has any. A plugin is not called outside its jobs but in a dry run."""
    paces = {job.key: Pace(job.key, math.nan, 0.0, 0) for job in waiting if job.card.control}
    for job in waiting:
        for other in plan.run.jobs(job.family):
            if (costs := other.costs) and other.settings == job.settings and costs.train_seconds is not None:
                per_step = costs.train_seconds / (costs.steps or 1)
                paces[job.key] = Pace(job.key, per_step, costs.seconds_per_slice or 0, 4 * (costs.parameters or 0))
    # Kept, so that a run which is often pre-empted is not timed each time.
    untimed, kept = [job for job in waiting if job.key not in paces], plan.run.path / ".paces.json"
    asked = digest(
        [(job.key, job.settings, job.threads) for job in untimed], list(map(hardware.device_name, plan.devices))
    )
    with suppress(OSError, ValueError, TypeError, KeyError):
        if not dry:
            return paces | {key: Pace(*pace) for key, pace in json.loads(kept.read_bytes())[asked].items()}
    probed = _probed(plan, untimed, plugins=dry)
    if probed and not dry:
        write_text(kept, json.dumps({asked: {key: astuple(pace) for key, pace in probed.items()}}))
    return paces | probed


def _needs(plan: Plan, job: JobRecord, pace: Pace | None) -> tuple[float, float]:
    """Seconds, and bytes that stay."""
    split, steps = plan.data.splits[job.fold], plan.steps(job)
    outputs_bytes = 4 * plan.slice_px * len(split.test)
    if not pace:
        return math.nan, outputs_bytes
    slices = len(split.test) + min(VALIDATION_SLICES, len(split.validation)) + 2
    if steps:
        saved = plan.run.job(job).saved_step() if earlier_attempt(plan.run, job) else 0
        fit_seconds = max(0, steps - saved) * pace.step_seconds / job.ranks
        slices += job.settings["training"]["validations"] * len(plan.data.index.doses) * (8 if steps >= 5000 else 1)
    else:
        fit_seconds = (
            2 * len(plan.data.index.doses) * pace.slice_seconds if math.isnan(pace.step_seconds) else pace.step_seconds
        )
    return START_SECONDS + fit_seconds + slices * pace.slice_seconds, outputs_bytes + pace.weights_bytes


def estimate(plan: Plan, *, dry: bool) -> pd.DataFrame:
    """A row per job, with its `state`, `steps`, `seconds` and `bytes`. `.attrs` has the whole run's last two."""
    states = {job.name: plan.state(job) for job in plan.jobs}
    waiting = [job for job in plan.jobs if states[job.name] != "done"]
    paces = _paces(plan, waiting, dry=dry)
    needs = {job.name: _needs(plan, job, paces.get(job.key)) for job in waiting}
    rows = [(j.name, j.key, states[j.name], plan.steps(j), *needs.get(j.name, (0, 0))) for j in plan.jobs]
    table = pd.DataFrame(rows, columns=["job", "method", "state", "steps", "seconds", "bytes"])

    lanes = max(1, len(plan.devices))
    together = table["seconds"][[plan.kinds[job.method].uses_device for job in plan.jobs]].dropna().to_numpy()
    job_seconds = table["seconds"].sum() - together.sum() + max(together.sum() / lanes, together.max(initial=0))
    scored_px = plan.slice_px * sum(len(plan.data.splits[job.fold].test) for job in waiting)
    scoring_seconds = SCORING_SECONDS_PER_PX * scored_px / min(8, hardware.cores())
    # Three checkpoints at a time, each with the weights, the best weights and Adam's two moments.
    passing_bytes = 12 * max((pace.weights_bytes for pace in paces.values()), default=0) * lanes
    images_bytes = 8 * plan.slice_px * len(plan.data.tested) * (not (plan.run.path / "images").exists())
    table.attrs["seconds"] = job_seconds + scoring_seconds + REPORT_SECONDS
    table.attrs["bytes"] = table["bytes"].sum() + passing_bytes + images_bytes + REPORT_BYTES
    return table


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def show(plan: Plan, table: pd.DataFrame, display: Display) -> None:
    waiting = table[table["state"] != "done"]
    where = ", ".join(map(hardware.device_name, plan.devices)) or "SLURM"
    reused = f", {len(table) - len(waiting)} of them already done" * (len(waiting) < len(table))
    display.say(f"{len(table)} jobs on {where}{reused}, in {plan.run.path}")
    if waiting.empty:
        return
    width = int(table["method"].str.len().max())
    for key, own in table.groupby("method", sort=False):
        states = ", ".join(f"{count} {state}" for state, count in own["state"].value_counts(sort=False).items())
        steps, seconds = int(own["steps"].max()), own["seconds"].sum(skipna=False)
        needed = "time unknown" if math.isnan(seconds) else duration(seconds) if seconds else ""
        display.say(f"  {key!s:<{width}}  {f'{steps:,} steps' * bool(steps):>13}  {needed:>12}  {states}")
    unknown = f", and the time of {', '.join(waiting['method'][waiting['seconds'].isna()].unique())}"
    if not plan.devices:
        unknown = unknown * bool(waiting["seconds"].isna().any()) + " if all jobs ran in turn on this machine's CPU"
    elif not waiting["seconds"].isna().any():
        unknown = ""
    free = shutil.disk_usage(next(path for path in (plan.run.path, *plan.run.path.parents) if path.exists())).free
    time_needed, disk_needed = duration(table.attrs["seconds"]), _size(table.attrs["bytes"])
    display.say(f"Estimate: about {time_needed}{unknown}; {disk_needed} of disk, of {_size(free)} free.")
    display.warn(["the disk may fill up"] * bool(table.attrs["bytes"] > free))
