"""Writing a run's report/ folder, by every registered report."""

import secrets
import shutil

from ldct_bench import registry
from ldct_bench.core.files import write_text
from ldct_bench.core.progress import Display
from ldct_bench.evaluation.paper_data import departures_from_paper
from ldct_bench.evaluation.results import Results
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.physics import PhysicsRecord
from ldct_bench.store.results import KEY_FILE
from ldct_bench.store.stamps import Product


def write_reports(run: RunFolder, display: Display, *, always: bool) -> Results:
    if run.has(PhysicsRecord):
        from ldct_bench.task_quality import table  # it loads numba, which a finished run need not wait for

        table.rebuild(run)
    if not (run.path / KEY_FILE).exists():
        write_text(run.path / KEY_FILE, secrets.token_hex(16))
    results = Results(run.path)
    if (study := results.scoring.study) and study.paper and study.paper.parts:
        display.warn(departures_from_paper(Summary(results)))
    tables = run.tables_of(results.jobs, "tables").content
    inputs = (results.run.versions, results.scoring, results.jobs, results.applied, results.physics_record, tables)
    report = Product(run.path, "report", results.keyed_digest(*inputs))
    if report.is_current() and not always:
        return results
    draft, kinds = run.path / ".report", registry.reports()
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    for done, kind in enumerate(kinds):
        display.step("writing reports", done, len(kinds))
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
    report.stamp(run.report / path for path in written)
    shutil.rmtree(draft)
    return results
