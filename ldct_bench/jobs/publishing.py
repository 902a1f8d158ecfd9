"""From finished jobs to reports: what to score, and writing report/."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ldct_bench.contract import registry
from ldct_bench.errors import unknown
from ldct_bench.jobs.config import RunConfig, resolve_config
from ldct_bench.physics import table as physics_table
from ldct_bench.progress import Display
from ldct_bench.readers.ratings import add_ratings
from ldct_bench.scoring import regions
from ldct_bench.scoring.table import score_run
from ldct_bench.store.files import digest
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.physics import PhysicsRecord
from ldct_bench.store.records import DataRecord, ScoringRecord
from ldct_bench.store.results import Results
from ldct_bench.store.tables import read_table
from ldct_bench.studies import read_study, study_file


def baseline_key(name: str | None, keys: Iterable[str]) -> str | None:
    known = {registry.canonical(key): key for key in keys}
    if name and registry.canonical(name) not in known:
        raise unknown("baseline", name, known.values())
    return known[registry.canonical(name)] if name else None


def what_to_score(run: RunFolder, config: RunConfig, names: Mapping[str, str], baseline: str | None) -> ScoringRecord:
    """What to score: what the folder had, with the regions, protocols and baseline that `config` adds."""
    data = run.read(DataRecord)
    scoring = run.read(ScoringRecord) if run.has(ScoringRecord) else regions.default_regions(run, data)
    if config.rois:
        scoring.regions = regions.users_regions(config.rois, data, names)
        scoring.region_rule = "Regions were given by the user."
    scoring.study = read_study(study_file(config.study)) if config.study else scoring.study
    of_paper = [scoring.study.paper.protocol] if scoring.study and scoring.study.paper else []
    own = {entry.protocol for entry in data.index.entries}
    asked = dict.fromkeys((*scoring.protocols, *config.protocols, *of_paper))
    scoring.protocols = [protocol for protocol in asked if own != {protocol}]
    scoring.baseline = baseline or scoring.baseline
    return scoring


def write_reports(run: RunFolder, display: Display, *, always: bool) -> Results:
    if run.has(PhysicsRecord):
        physics_table.rebuild(run)
    results = Results(run.path)
    made_from = digest(results.run.versions, results.scoring, results.jobs, results.applied, results.physics_record)
    stamp = run.report / ".made-from"
    if always or not stamp.exists() or stamp.read_text() != made_from:
        draft = run.path / ".report"
        shutil.rmtree(draft, ignore_errors=True)
        kinds = registry.reports()
        for done, kind in enumerate(kinds):
            display.step("writing reports", done, len(kinds))
            draft.mkdir(exist_ok=True)
            kind().write(results, draft)
        stamp.unlink(missing_ok=True)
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


def report(
    run: str | os.PathLike[str],
    *,
    rois: str | os.PathLike[str] | None = None,
    protocols: str | Sequence[str] | None = None,
    baseline: str | None = None,
    ratings: Sequence[str | os.PathLike[str]] = (),
    quiet: bool = False,
) -> Results:
    """Score what is not yet scored and write the reports again, as `ldct-bench report` does. Trains nothing."""
    folder = RunFolder.existing(Path(run))
    config = resolve_config(None, {"rois": rois, "protocols": protocols, "baseline": baseline})
    with folder.locked(), Display(quiet) as display:
        names = {subject: subject for subject in folder.read(DataRecord).index.subjects}
        if (key := folder.path / "pseudonyms.csv").exists():
            names = dict(read_table(key).itertuples(index=False, name=None))
        folder.write(what_to_score(folder, config, names, baseline_key(baseline, (job.key for job in folder.jobs()))))
        if ratings:
            add_ratings(folder, [Path(file) for file in ratings])
        score_run(folder, display.step)
        return write_reports(folder, display, always=True)
