"""`ldct-bench report`: score what is not yet scored, and write the reports again."""

import os
from collections.abc import Sequence
from pathlib import Path

from ldct_bench.core.progress import Display
from ldct_bench.evaluation.reader_study.ratings import add_ratings
from ldct_bench.evaluation.reporting import write_reports
from ldct_bench.evaluation.score_table import score_run
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.pseudonyms import read_pseudonyms
from ldct_bench.store.results import Results
from ldct_bench.workflows.steps.config import resolve_config
from ldct_bench.workflows.steps.scoring import baseline_key, what_to_score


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
        keys = [job.key for job in folder.jobs()]
        folder.write(what_to_score(folder, config, read_pseudonyms(folder), baseline_key(baseline, keys)))
        if ratings:
            add_ratings(folder, [Path(file) for file in ratings])
        score_run(folder, display.step)
        return write_reports(folder, display, always=True)
