"""A whole run: data set → split → jobs → scores → reports."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ldct_bench.data.discovery import array_settings, open_dataset
from ldct_bench.data.index import dose_label
from ldct_bench.data.inspection import inspect
from ldct_bench.data.survey import survey_path
from ldct_bench.jobs import hardware, staging
from ldct_bench.jobs.config import RunConfig, resolve_config, splits_of
from ldct_bench.jobs.executor import enqueue, execute
from ldct_bench.jobs.plan import plan_methods
from ldct_bench.jobs.publishing import baseline_key, what_to_score, write_reports
from ldct_bench.progress import Display
from ldct_bench.scoring import regions
from ldct_bench.scoring.table import score_run
from ldct_bench.store.files import digest
from ldct_bench.store.records import AppliedRecord, DataRecord, RunRecord
from ldct_bench.store.results import Results

_SHARED_BY_A_FOLDER = {"data", "dataset", "preset", "steps", "study"}


def _run(config: RunConfig, display: Display) -> Results:
    methods, warnings = plan_methods(config)
    device = hardware.resolve_device(config.device)
    dataset, index, survey = open_dataset(config.data, config.preset, config.dataset)
    splits = splits_of(index, config)
    unpaired = survey_path(config.apply_to, array_settings(config.dataset)).series() if config.apply_to else None
    if config.rois:
        regions.users_regions(config.rois, DataRecord(index=index, splits=splits), {s: s for s in index.subjects})
    settings = config.model_dump(mode="json") | {"dataset": dataset.settings.model_dump(mode="json") | config.dataset}
    identity = digest(config.model_dump(mode="json", include=_SHARED_BY_A_FOLDER), splits)[:6]
    name = Path(config.study).stem if config.study else index.dataset
    run = staging.claim(config.out or Path("runs", f"{name}-{config.preset}-{identity}"))

    with run.locked():
        staging.refuse_mixing(run, preset=config.preset, steps=config.steps)
        baseline = baseline_key(
            config.baseline,
            [*(key for method in methods for key in method.keys(config)), *(job.key for job in run.jobs())],
        )
        index = dataset.generate(index, run.path, display.step, any(m.choice.kind.uses_projections for m in methods))
        inspection = inspect(index.entries, run.path, display.step)
        if not config.keep_suspect_pairs:
            staging.refuse_suspect_pairs(index, inspection)

        names = staging.pseudonyms(index)
        data = DataRecord(index=staging.renamed(index, names), splits=splits)
        fingerprint, described = (digest(inspection.fingerprint, splits), staging.describe_splits(data.index, splits))
        staging.refuse_mixing(run, split=described, data=fingerprint)
        if run.has(RunRecord) and run.read(RunRecord).data_fingerprint != fingerprint:  # nothing is finished
            for stale in ("images", "jobs"):
                shutil.rmtree(run.path / stale, ignore_errors=True)
            (run.path / "scoring.json").unlink(missing_ok=True)
        run.write(
            RunRecord(
                settings=settings,
                versions=hardware.versions(),
                hardware=hardware.describe(device),
                split=described,
                data_fingerprint=fingerprint,
                suspect_pairs=staging.count_faults(inspection),
            )
        )
        staging.stage_pairs(run, data, names)
        if unpaired:
            staging.stage_applied(run, unpaired)
        jobs = [job for method in methods for job in method.jobs(config, fingerprint)]
        run.write(what_to_score(run, config, names, baseline))

        applied = run.read(AppliedRecord).fingerprint if run.has(AppliedRecord) else ""
        waiting = [job for job in jobs if enqueue(run, job, applied)]
        strays = [f"passed over {survey.strays()}"] if survey.passed_over else []
        display.say(f"{index.title}: {len(index.entries)} pairs, {', '.join(map(dose_label, index.doses))}")
        display.warn([*warnings, *strays, *index.warnings, *inspection.warnings(index.entries)])
        reused = f", {len(jobs) - len(waiting)} of them already done" if len(waiting) < len(jobs) else ""
        display.say(f"{len(jobs)} jobs on {hardware.device_name(device)}{reused}, in {run.path}")
        execute(run, waiting, {method.choice.kind.name: method.source for method in methods}, device, display)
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
    resolved = resolve_config(Path(config) if config else None, settings | {"methods": methods})
    with Display(quiet) as display:
        return _run(resolved, display)
