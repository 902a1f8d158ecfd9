"""Writing a run's report/ folder, by every registered report."""

import secrets
import shutil
from collections.abc import Callable
from pathlib import Path

from ldct_bench import registry
from ldct_bench.core.files import write_text
from ldct_bench.core.held_files import held_open_message, move, remove
from ldct_bench.core.progress import Display
from ldct_bench.core.threads import one_blas_thread
from ldct_bench.evaluation.paper_data import departures_from_paper
from ldct_bench.evaluation.results import Results
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.physics import PhysicsRecord
from ldct_bench.store.results import KEY_FILE
from ldct_bench.store.stamps import Product


def write_reports(run: RunFolder, display: Display, *, always: bool) -> Results:
    if run.has(PhysicsRecord) and Results(run.path).has_pixels:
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
    kinds = registry.reports()

    def write(draft: Path) -> None:
        for done, kind in enumerate(kinds):
            display.step("writing reports", done, len(kinds))
            kind().write(results, draft)

    report.stamp(replace_reports(run.report, write))
    return results


def replace_reports(folder: Path, write: Callable[[Path], None]) -> list[Path]:
    """Have reports written into a draft, move them into `folder`, and return their files.

    What earlier reports wrote goes; what the user put beside it, such as a compiled PDF, stays.

    Raises:
        PermissionError: Another program holds a file. All the others are up to date.
    """
    draft, listing = folder.with_name(".report"), folder / ".written"
    remove(draft)
    draft.mkdir()
    with one_blas_thread():
        write(draft)
    written = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
    earlier = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    outdated = [name for name in {*earlier} - {*written} if (folder / name).resolve().is_relative_to(folder.resolve())]
    write_text(listing, "\n".join([*written, *outdated]))
    denials = []
    for name in (*outdated, *written):
        try:
            if name in outdated:
                remove(folder / name)
            else:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                move(draft / name, folder / name)
        except PermissionError as denial:
            if not held_open_message(denial):
                raise
            denials.append(denial)
    shutil.rmtree(draft, ignore_errors=True)
    if denials:
        raise denials[0]
    write_text(listing, "\n".join(written))
    return [folder / name for name in written]
