"""A whole run: data set → split → jobs → scores → reports."""

import os
from collections.abc import Sequence
from typing import Any

from ldct_bench.data.discovery import array_settings
from ldct_bench.data.index import dose_label
from ldct_bench.data.survey import survey_path
from ldct_bench.jobs import hardware, outside, staging
from ldct_bench.jobs.config import RunConfig, resolve_config
from ldct_bench.jobs.executor import enqueue, execute
from ldct_bench.jobs.plan import plan_methods
from ldct_bench.jobs.publishing import baseline_key, what_to_score, write_reports
from ldct_bench.jobs.workspace import workspace
from ldct_bench.progress import Display
from ldct_bench.scoring.table import score_run
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import AppliedRecord
from ldct_bench.store.results import Results


def _run(config: RunConfig, display: Display) -> Results:
    methods, warnings = plan_methods(config)
    device, arrays = hardware.resolve_device(config.device), array_settings(config.dataset)
    to_apply = survey_path(config.apply_to, arrays).series() if config.apply_to else None
    elsewhere = {name: outside.find_outputs(name, folder, arrays) for name, folder in config.outputs.items()}
    earlier = [job.key for job in RunFolder(config.out).jobs()] if config.out else []
    baseline = baseline_key(config.baseline, [*(key for m in methods for key in m.keys(config)), *elsewhere, *earlier])

    with workspace(config, methods, device, display) as work:
        run, index = work.run, work.data.index
        matched = {
            name: outside.match_outputs(run, work.data, config.outputs[name], found)
            for name, found in elsewhere.items()
        }
        run.write(what_to_score(run, config, work.names, baseline))
        for name, slices in matched.items():
            outside.store_outputs(run, work.data, name, slices, work.fingerprint)
        if to_apply:
            staging.stage_applied(run, to_apply)
        applied = run.read(AppliedRecord).fingerprint if run.has(AppliedRecord) else ""
        jobs = [(job, method.start_from) for method in methods for job in method.jobs(config, work)]
        waiting = [job for job, start_from in jobs if enqueue(run, job, applied, start_from)]

        display.say(f"{index.title}: {len(index.entries)} pairs, {', '.join(map(dose_label, index.doses))}")
        display.warn([*warnings, *work.notes])
        reused = f", {len(jobs) - len(waiting)} of them already done" if len(waiting) < len(jobs) else ""
        display.say(f"{len(jobs)} jobs on {hardware.device_name(device)}{reused}, in {run.path}")
        execute(run, waiting, {method.choice.kind.name: method.choice.kind for method in methods}, device, display)
        score_run(run, display.step)
        return write_reports(run, display, always=False)


def run(
    methods: str | Sequence[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Results:
    """Fit, score and report, as `ldct-bench run` does.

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
    with Display(quiet) as display:
        return _run(resolved, display)
