"""`ldct-bench run`: fit each method on a data set's split, and then evaluate the stored weights."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ldct_bench.core.progress import Display
from ldct_bench.execution import torchrun
from ldct_bench.store.results import Results
from ldct_bench.workflows.configs import continuing
from ldct_bench.workflows.configs.config import resolve_config
from ldct_bench.workflows.pipeline.estimate import Plan, estimate, show, timings
from ldct_bench.workflows.pipeline.fit_data import check_data, find_data, workspace
from ldct_bench.workflows.pipeline.jobs import Extras, carry_out, choose_devices, introduce
from ldct_bench.workflows.pipeline.methods import plan_methods
from ldct_bench.workflows.pipeline.run_folder import claimable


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
    with torchrun.leading(resolved.device, Display(quiet).warn) as group, Display(quiet) as display:
        planned, warnings = plan_methods(resolved)
        kinds = [method.choice.kind for method in planned]
        is_rank = group and resolved.executor == "local"
        devices = [group.device] if group and is_rank else choose_devices(resolved, kinds, display)
        extras = Extras.of(resolved, [key for method in planned for key in method.keys(resolved)])
        found = find_data(resolved, planned)
        with workspace(found, resolved, next(iter(devices), "cpu"), display) as work:
            jobs = [job for method in found.methods for job in method.jobs(resolved, work.fingerprints)]
            if resolved.continue_from:
                continuing.take_over_regions(resolved.continue_from, work.run)
            return carry_out(work, jobs, extras, resolved, devices, display, warnings=warnings, group=group)


def dry_run(
    methods: str | Sequence[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Show what `run` would do with these arguments, or refuse what it would refuse. Nothing is written.

    Returns:
        A row per job, with its `state`, `steps`, and the `seconds`, `bytes` of disk and `memory_bytes` that it needs.
        `.attrs` has those three for the whole run.
    """
    resolved = resolve_config(config, settings | {"methods": methods})
    planned, warnings = plan_methods(resolved)
    devices = choose_devices(resolved, [method.choice.kind for method in planned], Display(quiet), submitting=False)
    extras = Extras.of(resolved, [key for method in planned for key in method.keys(resolved)])
    found = find_data(resolved, planned)
    run = claimable(found.path)
    with Display(quiet) as display, tempfile.TemporaryDirectory() as scratch:
        checked = check_data(found, resolved, run, Path(scratch), display)
        extras.matched(checked.data, Path(scratch))
        jobs = [job for method in found.methods for job, _ in method.jobs(resolved, checked.fingerprints)]
        plan = Plan(run, checked.data, jobs, devices)
        introduce(checked.data, [*warnings, *checked.notes], display)
        display.step("timing the methods", 0, 1)
        table = estimate(plan, timings(plan, Path(scratch)))
        show(plan, table, display, with_times=True)
    return table
