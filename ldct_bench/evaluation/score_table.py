"""Scoring a run folder: every job's stored outputs against the stored references, in one place."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ldct_bench.core.files import digest
from ldct_bench.core.threads import in_threads
from ldct_bench.core.version import __version__
from ldct_bench.data.index import Entry
from ldct_bench.evaluation import added_metrics
from ldct_bench.metrics import noise
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.metrics.scores import METRICS, scorer
from ldct_bench.store.folder import RunFolder, read_array
from ldct_bench.store.outputs import read_output
from ldct_bench.store.records import AppliedRecord, Costs, DataRecord, JobRecord, ScoringRecord
from ldct_bench.store.tables import JOB_COLUMNS, SLICE_COLUMNS, read_table, write_table

_TABLES = ("scores", "protocols", "shifts")
JOBS_AT_ONCE = 16
"""They share the work on each reference, and an interruption costs no more than their scoring."""


Outputs = Sequence[tuple[JobRecord, int, float | None]]
"""Of one reference: each output's job, the number of its pair, and its dose."""
Rows = list[tuple[str, tuple[Any, ...]]]


def _score_slice(run: RunFolder, scoring: ScoringRecord, device: str, entry: Entry, outputs: Outputs) -> Rows:
    """Rows for all outputs that share one reference, each with the name of its job."""
    reference, regions = read_array(run.reference(entry)), scoring.regions.get(outputs[0][1], ())
    boxes = {"whole": (slice(None), slice(None))} | {region.name: region.box for region in regions}
    grey = {name: protocol.grey(reference, reference) for name, protocol in PROTOCOLS.items()}
    scorers = [("protocols", name, "whole", scorer(grey[name], ["psnr"])) for name in PROTOCOLS]
    for name in dict.fromkeys((entry.protocol, *scoring.protocols)):
        scorers += [
            ("scores", name, region, scorer(grey[name][box], METRICS, device if region == "whole" else "cpu"))
            for region, box in boxes.items()
        ]
    tissue = noise.soft_tissue(reference)

    rows: Rows = []
    for job, number, dose in outputs:
        output = read_output(run.job(job).output(number))
        for table, name, region, measure in scorers:
            values = measure(PROTOCOLS[name].grey(output[boxes[region]], reference))
            rows += [(job.name, (table, *entry.place, dose, region, name, *item)) for item in values.items()]
        shift_hu = float((output - reference)[tissue].mean(dtype=np.float64)) if tissue.any() else math.nan
        rows.append((job.name, ("shifts", *entry.place, dose, "soft tissue", "", "hu_shift", shift_hu)))
    return rows


def _in_turn(
    work: Callable[[Outputs], Rows], items: Sequence[Outputs], progress: Callable[[int, int], None]
) -> Iterator[Rows]:
    """For a user's metric, which need not be safe in threads, and for torch, which has its own."""
    for done, item in enumerate(items, start=1):
        yield work(item)
        progress(done, len(items))


def _score_jobs(
    data: DataRecord,
    jobs: Sequence[JobRecord],
    score: Callable[[Entry, Outputs], Rows],
    spread: Callable[[Callable[[Outputs], Rows], Sequence[Outputs]], Iterable[Rows]],
) -> Iterator[tuple[JobRecord, pd.DataFrame]]:
    entries = data.index.entries

    def work(outputs: Outputs) -> Rows:
        entry = entries[outputs[0][1]]
        return [(name, (*row, entry.dataset or data.index.dataset)) for name, row in score(entry, outputs)]

    for first in range(0, len(jobs), JOBS_AT_ONCE):
        some, by_reference, rows = jobs[first : first + JOBS_AT_ONCE], defaultdict(list), defaultdict(list)
        for job in some:
            for number in data.tested_by(job):
                by_reference[entries[number].reference_id].append((job, number, entries[number].dose))
        for name, row in chain.from_iterable(spread(work, list(by_reference.values()))):
            rows[name].append(row)
        yield from ((job, pd.DataFrame(rows[job.name], columns=["table", *SLICE_COLUMNS])) for job in some)


def _replace(cache: Path, table: pd.DataFrame, earlier: str) -> None:
    for stale in cache.parent.glob(earlier):
        stale.unlink()
    write_table(cache, table)


def _caches(
    run: RunFolder, jobs: Sequence[JobRecord], progress: Callable[[str, int, int], None], device: str
) -> list[tuple[JobRecord, Path]]:
    """The files of every job's scores, made where they are missing."""
    data, scoring = run.read(DataRecord), run.read(ScoringRecord)
    asked = digest(__version__, SLICE_COLUMNS, scoring.model_dump(include={"protocols", "regions"}))
    caches = {job.name: run.job(job).path / f"scores-{asked}.csv" for job in jobs}
    unscored = [job for job in jobs if not caches[job.name].exists()]
    seven = partial(_score_slice, run, scoring, device)
    for job, table in _score_jobs(data, unscored, seven, partial(in_threads, progress=partial(progress, "scoring"))):
        _replace(caches[job.name], table, "scores-*.csv")
    found = [(job, caches[job.name]) for job in jobs]

    for name, card in scoring.metrics.items():
        # A plugin's scores outlast an upgrade, so that its run can be reported on without it.
        of_metric = asked if not card.source else digest(scoring.model_dump(include={"protocols", "regions"}))
        caches = {job.name: added_metrics.cache_of(run.job(job), name, card, of_metric) for job in jobs}
        if unscored := [job for job in jobs if not caches[job.name].exists()]:
            added = added_metrics.slice_scorer(run, name, scoring, device)
            spread = partial(_in_turn, progress=partial(progress, f"scoring {name}"))
            for job, table in _score_jobs(data, unscored, added, spread):
                _replace(caches[job.name], table, f"{name}.*.csv")
        found += [(job, caches[job.name]) for job in jobs]
    return found


def _labels(job: JobRecord) -> dict[str, Any]:
    return {column: getattr(job, column) for column in JOB_COLUMNS}


def _applied_rows(run: RunFolder, jobs: Sequence[JobRecord]) -> pd.DataFrame:
    """Noise and shift in the blocks that are uniform in the input."""
    applied, rows = run.read(AppliedRecord), []
    for number, scan in enumerate(applied.scans):
        inputs = read_array(run.applied_input(number))
        uniform = [noise.uniform_blocks(hu) for hu in inputs]
        for job in (job for job in jobs if job.applied == applied.fingerprint):
            for offset, hu in enumerate(read_array(run.job(job).applied(number))):
                if uniform[offset].any():
                    before, after = (noise.blocks(image)[uniform[offset]] for image in (inputs[offset], hu))
                    measures = (np.median(after.std(axis=(1, 2))), (after - before).mean(), (before - after).std())
                    rows.append((*_labels(job).values(), scan.name, scan.first_slice + offset, *measures))
    return pd.DataFrame(rows, columns=[*JOB_COLUMNS, "scan", "slice", "noise_hu", "shift_hu", "removed_hu"])


def score_run(run: RunFolder, progress: Callable[[str, int, int], None], device: str = "cpu") -> None:
    """Rebuild the run's CSV files from its finished jobs. A job keeps its scores until what is asked changes."""
    jobs = [job for job in run.jobs() if job.status == "done"]
    columns = [*JOB_COLUMNS, *SLICE_COLUMNS]
    parts = [read_table(cache).assign(**_labels(job)) for job, cache in _caches(run, jobs, progress, device)]
    rows = pd.concat(parts) if parts else pd.DataFrame(columns=["table", *columns])
    for table in _TABLES:
        write_table(run.path / f"{table}.csv", rows.loc[rows["table"] == table, columns])
    costs = [_labels(job) | {"size": job.card.size} | job.costs.model_dump() for job in jobs if job.costs]
    cost_table = pd.DataFrame(costs, columns=[*JOB_COLUMNS, "size", *Costs.model_fields])
    write_table(run.path / "costs.csv", cost_table.astype({"steps": "Int64", "parameters": "Int64"}))
    if run.has(AppliedRecord):
        write_table(run.path / "applied.csv", _applied_rows(run, jobs))
