"""A whole run: data set → split → jobs → scores → reports."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ldct_bench.contract import registry
from ldct_bench.data.discovery import array_settings, open_dataset
from ldct_bench.data.index import dose_label
from ldct_bench.data.inspection import inspect
from ldct_bench.data.splits import make_splits
from ldct_bench.data.survey import survey_path
from ldct_bench.errors import unknown
from ldct_bench.jobs import hardware, staging
from ldct_bench.jobs.config import RunConfig, resolve_config
from ldct_bench.jobs.executor import enqueue, execute
from ldct_bench.jobs.plan import plan_methods
from ldct_bench.progress import Display
from ldct_bench.scoring import regions
from ldct_bench.scoring.table import score_run
from ldct_bench.store.files import digest
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import AppliedRecord, DataRecord, RunRecord, ScoringRecord
from ldct_bench.store.results import Results
from ldct_bench.store.tables import read_table

_SHARED_BY_A_FOLDER = {"data", "dataset", "preset", "steps", "folds", "test_subjects", "validation_subjects"}


def _baseline(name: str | None, keys: Iterable[str]) -> str | None:
    known = {registry.canonical(key): key for key in keys}
    if name and registry.canonical(name) not in known:
        raise unknown("baseline", name, known.values())
    return known[registry.canonical(name)] if name else None


def _scoring(run: RunFolder, config: RunConfig, names: Mapping[str, str], baseline: str | None) -> ScoringRecord:
    """What to score: what the folder had, with the regions, protocols and baseline that `config` adds."""
    data = run.read(DataRecord)
    scoring = run.read(ScoringRecord) if run.has(ScoringRecord) else regions.default_regions(run, data)
    if config.rois:
        scoring.regions = regions.users_regions(config.rois, data, names)
        scoring.region_rule = "Regions were given by the user."
    scoring.protocols = list(dict.fromkeys((*scoring.protocols, *config.protocols)))
    scoring.baseline = baseline or scoring.baseline
    return scoring


def _write_reports(run: RunFolder, display: Display, *, always: bool) -> Results:
    results = Results(run.path)
    made_from = digest(results.run.versions, results.scoring, results.jobs, results.applied)
    stamp = run.report / ".made-from"
    if always or not stamp.exists() or stamp.read_text() != made_from:
        draft = run.path / ".report"
        shutil.rmtree(draft, ignore_errors=True)
        kinds = registry.reports()
        for done, kind in enumerate(kinds):
            display.step("writing reports", done, len(kinds))
            draft.mkdir(exist_ok=True)
            kind().write(results, draft)
        # What earlier reports wrote goes; what the user put beside it, such as a compiled PDF, stays.
        listing = run.report / ".written"
        for name in listing.read_text().splitlines() if listing.exists() else ():
            if (old := (run.report / name).resolve()).is_relative_to(run.report.resolve()):
                old.unlink(missing_ok=True)
        written = sorted(path.relative_to(draft) for path in draft.rglob("*") if path.is_file())
        for path in written:
            (run.report / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).replace(run.report / path)
        listing.write_text("\n".join(path.as_posix() for path in written))
        stamp.write_text(made_from)
        shutil.rmtree(draft)
    return results


def _run(config: RunConfig, display: Display) -> Results:
    methods, warnings = plan_methods(config)
    device = hardware.resolve_device(config.device)
    dataset, index, survey = open_dataset(config.data, config.preset, config.dataset)
    splits = make_splits(index, config.test_subjects, config.validation_subjects, config.folds)
    unpaired = survey_path(config.apply_to, array_settings(config.dataset)).series() if config.apply_to else None
    if config.rois:
        regions.users_regions(config.rois, DataRecord(index=index, splits=splits), {s: s for s in index.subjects})
    settings = config.model_dump(mode="json") | {"dataset": dataset.settings.model_dump(mode="json") | config.dataset}
    identity = digest(config.model_dump(mode="json", include=_SHARED_BY_A_FOLDER))[:6]
    run = staging.claim(config.out or Path("runs", f"{index.dataset}-{config.preset}-{identity}"))

    with run.locked():
        staging.refuse_mixing(run, preset=config.preset, steps=config.steps)
        baseline = _baseline(config.baseline, [*(m.choice.key for m in methods), *(job.key for job in run.jobs())])
        index = dataset.generate(index, run.path, display.step)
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
        run.write(_scoring(run, config, names, baseline))

        applied = run.read(AppliedRecord).fingerprint if run.has(AppliedRecord) else ""
        waiting = [job for job in jobs if enqueue(run, job, applied)]
        strays = [f"passed over {survey.strays()}"] if survey.passed_over else []
        display.say(f"{index.title}: {len(index.entries)} pairs, {', '.join(map(dose_label, index.doses))}")
        display.warn([*warnings, *strays, *index.warnings, *inspection.warnings(index.entries)])
        reused = f", {len(jobs) - len(waiting)} of them already done" if len(waiting) < len(jobs) else ""
        display.say(f"{len(jobs)} jobs on {hardware.device_name(device)}{reused}, in {run.path}")
        execute(run, waiting, {method.choice.kind.name: method.source for method in methods}, device, display)
        score_run(run, display.step)
        return _write_reports(run, display, always=False)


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


def report(
    run: str | os.PathLike[str],
    *,
    rois: str | os.PathLike[str] | None = None,
    protocols: str | Sequence[str] | None = None,
    baseline: str | None = None,
    quiet: bool = False,
) -> Results:
    """Score what is not yet scored and write the reports again, as `ldct-bench report` does. Trains nothing."""
    folder = RunFolder.existing(Path(run))
    config = resolve_config(None, {"rois": rois, "protocols": protocols, "baseline": baseline})
    with folder.locked(), Display(quiet) as display:
        names = {subject: subject for subject in folder.read(DataRecord).index.subjects}
        if (key := folder.path / "pseudonyms.csv").exists():
            names = dict(read_table(key).itertuples(index=False, name=None))
        folder.write(_scoring(folder, config, names, _baseline(baseline, (job.key for job in folder.jobs()))))
        score_run(folder, display.step)
        return _write_reports(folder, display, always=True)
