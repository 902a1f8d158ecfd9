"""`ldct-bench readers`: a page on which readers rate a run's images, blinded."""

import os
from collections.abc import Sequence
from pathlib import Path

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import canonical
from ldct_bench.evaluation.reader_study.page import write_page
from ldct_bench.evaluation.summary import Summary
from ldct_bench.store.records import INPUT
from ldct_bench.store.results import Results

MOST_IMAGES = 600


def write_reader_page(
    run: str | os.PathLike[str],
    methods: Sequence[str] = (),
    cases: int = 5,
    dose: float | None = None,
    dataset: str | None = None,
) -> Path:
    """Write readers/index.html. The key to its images stays beside that folder, in readers.json.

    Args:
        methods: By default all. The input and the reference are always among the images.
        cases: How many test slices.
        dose: By default the one nearest a quarter.
        dataset: Which of an evaluation's. By default the first.
    """
    results = Results(Path(run)).of_dataset(dataset)
    summary, folder = Summary(results), results.folder
    if cases < 1 or not summary.blocks:
        raise UsageError("there is nothing to show: ask for at least one case, of a run that has finished")
    known = {canonical(key): key for key in summary.methods}
    if stray := next((name for name in methods if canonical(name) not in known), None):
        raise unknown("method in this run", stray, summary.methods)
    keys = [key for name, key in known.items() if not methods or name in map(canonical, (INPUT, *methods))]
    if min(cases, summary.home.slices) * (len(keys) + 1) > MOST_IMAGES:
        raise UsageError(f"that would be over {MOST_IMAGES} images for each reader: ask for fewer cases or methods")

    with folder.locked():
        return write_page(summary, keys, cases, dose)
