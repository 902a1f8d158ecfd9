"""`ldct-bench report`: score what is not yet scored, and write the reports again."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.names import listed
from ldct_bench.core.progress import Display
from ldct_bench.data.slice_names import find_slice
from ldct_bench.evaluation.reporting import write_reports
from ldct_bench.execution.devices import resolve_devices
from ldct_bench.reader_study.ratings import OnConflict, merged_ratings, store_ratings
from ldct_bench.registry.loading import load_plugin
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.pseudonyms import read_pseudonyms
from ldct_bench.store.records import DataRecord, ScoringRecord
from ldct_bench.store.results import Results
from ldct_bench.workflows.configs.config import resolve_config
from ldct_bench.workflows.pipeline.scoring import baseline_key, checked_metrics, score_on, what_to_score

MOST_ADDED_PAIRS = 40
_File = str | os.PathLike[str]


def _viewer_pairs(run: RunFolder, names: Sequence[str]) -> list[int]:
    if [name.lower() for name in names] == ["none"]:
        return []
    data, pseudonyms = run.read(DataRecord), read_pseudonyms(run)
    tested = {number: data.index.entries[number] for number in data.tested}
    numbers = sorted({number for name in names for number in find_slice(name, tested, pseudonyms)})
    if len(numbers) > MOST_ADDED_PAIRS:
        raise UsageError(
            f"those are {len(numbers)} slices, counting each dose: the page takes {MOST_ADDED_PAIRS} at most"
        )
    return numbers


def report(
    run: _File,
    *,
    rois: _File | None = None,
    protocols: str | Sequence[str] | None = None,
    metrics: str | Sequence[str] | None = None,
    cnr: str | Sequence[str] | None = None,
    baseline: str | None = None,
    slices: str | Sequence[str] = (),
    ratings: _File | Sequence[_File] = (),
    on_conflict: OnConflict = "refuse",
    plugins: _File | Sequence[_File] | None = None,
    device: str = "cpu",
    quiet: bool = False,
) -> Results:
    """Score what is not yet scored and write the reports again, as `ldct-bench report` does. Trains nothing.

    Args:
        slices: Such as `L506:3`, for the page's viewer. They replace those that were added before.
        ratings: Files that readers saved.
        on_conflict: `keep` or `replace` a stored grade where no time tells the later; `merge` or `separate` files of
            one name that were begun apart.
    """
    if on_conflict not in get_args(OnConflict):
        raise unknown("on_conflict", on_conflict, get_args(OnConflict))
    ratings = [ratings] if isinstance(ratings, str | os.PathLike) else ratings
    folder = RunFolder.existing(Path(run))
    given = {"rois": rois, "protocols": protocols, "metrics": metrics, "cnr": cnr, "baseline": baseline}
    config = resolve_config(None, given | {"plugins": plugins})
    for path in config.code_files:
        load_plugin(path)
    with folder.locked(), Display(quiet) as display:
        devices = [] if device == "cpu" else resolve_devices(device, display.warn)
        chosen, before = baseline_key(baseline, [job.key for job in folder.jobs()]), folder.read(ScoringRecord)
        scoring = what_to_score(folder, config, read_pseudonyms(folder), chosen, checked_metrics(config))
        if names := listed(slices):
            scoring.viewer_pairs = _viewer_pairs(folder, names)
        merged = merged_ratings(folder, [Path(file) for file in ratings], on_conflict) if ratings else None
        folder.write(scoring)
        try:
            score_on(folder, devices, display)
        except UsageError:  # a metric that fails must not fail every later report
            folder.write(before)
            raise
        if merged:
            store_ratings(folder, merged.ratings)
            display.say(merged.summary)
        return write_reports(folder, display, always=True)
