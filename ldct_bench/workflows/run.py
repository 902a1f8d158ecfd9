"""`ldct-bench run`: data set → split → jobs → scores → reports."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ldct_bench.core.errors import UsageError
from ldct_bench.core.progress import Display
from ldct_bench.data.index import Index, dose_label
from ldct_bench.data.io.slices import Slice
from ldct_bench.data.survey import array_settings, survey_path
from ldct_bench.evaluation import outside
from ldct_bench.evaluation.reporting import write_reports
from ldct_bench.evaluation.score_table import score_run
from ldct_bench.execution import slurm, torchrun
from ldct_bench.execution.devices import resolve_devices
from ldct_bench.execution.local import LocalExecutor
from ldct_bench.execution.resume import enqueue, outdated
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import DataRecord, JobRecord
from ldct_bench.store.results import Results
from ldct_bench.workflows.steps import staging
from ldct_bench.workflows.steps.config import RunConfig, resolve_config
from ldct_bench.workflows.steps.estimate import Plan, estimate, show, timings
from ldct_bench.workflows.steps.methods import Method, plan_methods
from ldct_bench.workflows.steps.scoring import baseline_key, what_to_score
from ldct_bench.workflows.steps.workspace import check_data, find_data, workspace


def _devices(config: RunConfig, methods: Sequence[Method], *, submitting: bool) -> list[str]:
    """None for a cluster, whose nodes have their own."""
    if config.executor == "local":
        return resolve_devices(config.device)
    if torchrun.ranks() > 1 or config.device not in ("auto", "cpu", "cuda"):
        raise UsageError("SLURM gives each job one device of its choice: use auto, cpu or cuda, and no torchrun")
    slurm.check([method.choice.kind for method in methods], submitting=submitting)
    return []


def _introduce(index: Index, notes: Sequence[str], display: Display) -> None:
    display.say(f"{index.title}: {len(index.entries)} pairs, {', '.join(map(dose_label, index.doses))}")
    display.warn(notes)


def _refuse_changing(run: RunFolder, jobs: Sequence[JobRecord], submitted: Mapping[str, slurm.Queued]) -> None:
    if stale := {old.name: submitted[old.name] for job in jobs for old in outdated(run, job) if old.name in submitted}:
        fix = slurm.how_to_cancel(stale)
        raise UsageError(f"{next(iter(stale))} is in SLURM with other settings or code: wait for it, or run `{fix}`")


@dataclass(frozen=True)
class _Extras:
    """What a run takes in beside its pairs and methods, found and checked."""

    to_apply: list[list[Slice]] | None
    elsewhere: dict[str, list[Slice]]
    baseline: str | None

    @classmethod
    def of(cls, config: RunConfig, methods: Sequence[Method]) -> "_Extras":
        arrays = array_settings(config.dataset)
        to_apply = survey_path(config.apply_to, arrays).series() if config.apply_to else None
        elsewhere = {name: outside.find_outputs(name, folder, arrays) for name, folder in config.outputs.items()}
        earlier = [job.key for job in RunFolder(config.out).jobs()] if config.out else []
        keys = [*(key for method in methods for key in method.keys(config)), *elsewhere, *earlier]
        return cls(to_apply, elsewhere, baseline_key(config.baseline, keys))

    def matched(self, config: RunConfig, data: DataRecord, data_folder: Path) -> dict[str, dict[int, Slice]]:
        return {
            name: outside.match_outputs(data, data_folder, config.outputs[name], found)
            for name, found in self.elsewhere.items()
        }


def _run(config: RunConfig, display: Display, group: torchrun.RankGroup | None) -> Results:
    methods, warnings = plan_methods(config)
    devices, extras = _devices(config, methods, submitting=True), _Extras.of(config, methods)
    if group:
        devices = [group.device]

    with workspace(config, methods, next(iter(devices), "cpu"), display) as work:
        run = work.run
        planned = [(job, method.start_from) for method in methods for job in method.jobs(config, work.fingerprints)]
        jobs = [job for job, _ in planned]
        _refuse_changing(run, jobs, work.submitted)
        matched = extras.matched(config, work.data, run.path)
        run.write(what_to_score(run, config, work.names, extras.baseline))
        for name, slices in matched.items():
            outside.store_outputs(run, work.data, name, slices, work.fingerprints.paired)
        if extras.to_apply:
            staging.stage_applied(run, extras.to_apply, in_use=bool(work.submitted))

        _introduce(work.data.index, [*warnings, *work.notes], display)
        plan = Plan(run, work.data, jobs, devices)
        show(plan, estimate(plan, timed={}), display, with_times=False)
        waiting = [j for j, start in planned if j.name in work.submitted or enqueue(run, j, plan.applied, start)]
        if devices:
            LocalExecutor(devices, config.checkpoint_seconds, group).execute(run, waiting, display)
        else:
            cluster = slurm.SlurmExecutor(config.slurm, config.device, config.checkpoint_seconds, work.submitted)
            cluster.execute(run, waiting, display)
        score_run(run, display.step, next(iter(devices), "cpu"))
        return write_reports(run, display, always=False)


def run(
    methods: str | Sequence[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Results:
    """Fit, score and report, as `ldct-bench run` does. The same call again resumes it.

    Under `torchrun`, it returns on rank 0 alone. The other ranks exit when the run ends.

    Args:
        methods: Names, or `"all"`.
        config: A TOML file, which the other arguments override.
        quiet: Show no progress.
        **settings: Any key of a config file, such as `data`, `out`, `preset` or `steps`.

    Returns:
        The run folder's contents. A job that failed is in `.failed`; it raises nothing.

    Raises:
        UsageError: Bad settings or data, before any training.
    """
    resolved = resolve_config(config, settings | {"methods": methods})
    with torchrun.leading(resolved.device) as group, Display(quiet) as display:
        return _run(resolved, display, group)


def dry_run(
    methods: str | Sequence[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Show what `run` would do with these arguments, or refuse what it would refuse. Nothing is written.

    Returns:
        A row per job, with its `state`, `steps`, and the `seconds` and `bytes` that it needs. `.attrs` has those two
        for the whole run.
    """
    resolved = resolve_config(config, settings | {"methods": methods})
    planned, warnings = plan_methods(resolved)
    devices, extras = _devices(resolved, planned, submitting=False), _Extras.of(resolved, planned)
    found = find_data(resolved, planned)
    run = staging.claimable(found.path)
    with Display(quiet) as display, tempfile.TemporaryDirectory() as scratch:
        checked = check_data(found, resolved, planned, run, Path(scratch), display)
        extras.matched(resolved, checked.data, Path(scratch))
        jobs = [job for method in planned for job in method.jobs(resolved, checked.fingerprints)]
        plan = Plan(run, checked.data, jobs, devices)
        _introduce(checked.data.index, [*warnings, *checked.notes], display)
        display.step("timing the methods", 0, 1)
        table = estimate(plan, timings(plan))
        show(plan, table, display, with_times=True)
    return table
