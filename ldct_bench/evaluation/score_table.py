"""Scoring a run folder: every job's stored outputs against the stored references, in one place."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from ldct_bench.core.files import digest
from ldct_bench.core.held_files import remove
from ldct_bench.core.masks import WHOLE, SliceMasks
from ldct_bench.core.scan import Image
from ldct_bench.core.threads import A, B, in_threads, one_blas_thread
from ldct_bench.core.version import __version__
from ldct_bench.data.index import Entry, Region
from ldct_bench.evaluation import added_metrics, radiomic_features
from ldct_bench.evaluation.slice_measures import SliceMeasurer
from ldct_bench.imaging.removal import InUniformTissue, Removal
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.metrics.radiomics import RADIOMICS
from ldct_bench.metrics.scores import METRICS, mask_scorer, scorer
from ldct_bench.registry.sources import engine_hash
from ldct_bench.store.folder import RunFolder, read_array
from ldct_bench.store.masks import read_masks, remove_unused_masks
from ldct_bench.store.migrations import unstamped_metric_scores
from ldct_bench.store.records import AppliedRecord, Costs, DataRecord, JobRecord, ScoringRecord
from ldct_bench.store.stamps import Product
from ldct_bench.store.tables import JOB_COLUMNS, SLICE_COLUMNS, read_table, write_table

_TABLES = ("scores", "protocols", "shifts", "measures")
JOBS_AT_ONCE = 16
"""They share the work on each reference, and an interruption costs no more than their scoring."""


Outputs = Sequence[tuple[JobRecord, int, float | None]]
"""Of one reference: each output's job, the number of its pair, and its dose."""
Rows = list[tuple[str, tuple[Any, ...]]]


def _region_scorer(
    reference: Image, regions: Sequence[Region], masks: SliceMasks, device: str
) -> Callable[[Image], dict[str, dict[str, float]]]:
    """Return a scorer of grey images, by region and metric: the whole slice, each box, and each mask."""
    in_masks = mask_scorer(reference, masks, METRICS, device)
    in_boxes = {region: scorer(reference[region.box]) for region in regions}

    def scores(image: Image) -> dict[str, dict[str, float]]:
        pooled = in_masks(image)
        cropped = {region.name: measure(image[region.box]) for region, measure in in_boxes.items()}
        return {WHOLE: pooled[WHOLE]} | cropped | pooled

    return scores


def _score_slice(
    run: RunFolder, scoring: ScoringRecord, measurer: SliceMeasurer, device: str, entry: Entry, outputs: Outputs
) -> Rows:
    """Score and measure all outputs that share one reference. Each row comes with the name of its job.

    Where the input stands in for the reference, they are measured and not scored.
    """
    reference, regions = read_array(run.reference(entry)), scoring.regions.get(outputs[0][1], ())
    masks = read_masks(run, scoring, outputs[0][1])
    protocols = PROTOCOLS if measurer.has_reference else {}
    grey = {name: protocol.grey(reference, reference) for name, protocol in protocols.items()}
    psnr_scorers = {name: scorer(grey[name], ["psnr"]) for name in protocols}
    scorers = {
        name: _region_scorer(grey[name], regions, masks, device)
        for name in dict.fromkeys((entry.protocol, *scoring.protocols))
        if name in protocols
    }
    measures = measurer.against(reference, outputs[0][1])

    rows: Rows = []
    for job, number, dose in outputs:
        output = run.output_hu(job, number)
        for name, psnr in psnr_scorers.items():
            values = psnr(PROTOCOLS[name].grey(output, reference))
            rows += [(job.name, ("protocols", *entry.place, dose, WHOLE, name, *item)) for item in values.items()]
        for name, measure in scorers.items():
            for region, values in measure(PROTOCOLS[name].grey(output, reference)).items():
                rows += [(job.name, ("scores", *entry.place, dose, region, name, *item)) for item in values.items()]
        for table, region, name, value in measures(job, number, output):
            rows.append((job.name, (table, *entry.place, dose, region, "", name, value)))
    return rows


def _sequentially(work: Callable[[A], B], items: Sequence[A], progress: Callable[[int, int], None]) -> Iterator[B]:
    """Work through the items in this thread. A user's metric need not be thread-safe, and torch has its own threads."""
    for done, item in enumerate(items, start=1):
        yield work(item)
        progress(done, len(items))


def _score_jobs(
    data: DataRecord,
    jobs: Sequence[JobRecord],
    score: Callable[[Entry, Outputs], Rows],
    spread: Callable[[Callable[[Outputs], Rows], Sequence[Outputs]], Iterable[Rows]],
    columns: Sequence[str],
) -> Iterator[tuple[JobRecord, pd.DataFrame]]:
    entries = data.index.entries

    def work(outputs: Outputs) -> Rows:
        entry = entries[outputs[0][1]]
        return [(name, (*row, entry.dataset or data.index.dataset)) for name, row in score(entry, outputs)]

    for first in range(0, len(jobs), JOBS_AT_ONCE):
        batch, by_reference, rows = jobs[first : first + JOBS_AT_ONCE], defaultdict(list), defaultdict(list)
        for job in batch:
            for number in data.tested_by(job):
                by_reference[entries[number].reference_id].append((job, number, entries[number].dose))
        for name, row in chain.from_iterable(spread(work, list(by_reference.values()))):
            rows[name].append(row)
        yield from ((job, pd.DataFrame(rows[job.name], columns=["table", *columns])) for job in batch)


def _job_scores(
    run: RunFolder,
    jobs: Sequence[JobRecord],
    metric: str | None,
    progress: Callable[[str, int, int], None],
    device: str,
) -> list[Path]:
    """Return each job's file of scores by an added metric, or by the seven. Those that are not current are made."""
    scoring, name = run.read(ScoringRecord), f"metrics/{metric}" if metric else "scores"
    # A plugin's scores outlast an upgrade, so that its run can be reported on without it.
    with_settings = [RADIOMICS] * scoring.has_radiomics + list(added_metrics.configured(scoring))
    is_from_plugin = bool(metric and metric not in with_settings and scoring.metrics[metric].source)
    asked = scoring.asked(*filter(None, [metric])), "" if is_from_plugin else (__version__, engine_hash())
    products, files = {}, {job.name: run.job(job).path / f"{name}.csv" for job in jobs}
    for job in jobs:
        if (
            metric
            and is_from_plugin
            and (earlier := unstamped_metric_scores(run.job(job).path, metric, scoring)).exists()
        ):
            files[job.name] = earlier
        else:
            products[job.name] = Product(run.job(job).path, name, digest(run.outputs_of(job).content, asked))
    if unscored := [job for job in jobs if job.name in products and not products[job.name].is_current()]:
        data = run.read(DataRecord)
        score = (
            added_metrics.slice_scorer(run, metric, scoring, device)
            if metric
            else partial(_score_slice, run, scoring, SliceMeasurer(run, data, unscored), device)
        )
        spread = partial(
            _sequentially if metric else in_threads, progress=partial(progress, f"scoring {metric or ''}".strip())
        )
        columns = radiomic_features.COLUMNS if metric == RADIOMICS else SLICE_COLUMNS
        with one_blas_thread():
            for job, table in _score_jobs(data, unscored, score, spread, columns):
                write_table(files[job.name], table)
                products[job.name].stamp([files[job.name]])
    return list(files.values())


def _labels(job: JobRecord) -> dict[str, Any]:
    return {column: getattr(job, column) for column in JOB_COLUMNS}


def _radiomics_table(
    run: RunFolder, jobs: Sequence[JobRecord], progress: Callable[[str, int, int], None]
) -> pd.DataFrame:
    """Join the jobs' features and the references', which are one product of the run and are made if not current."""
    scoring, data, file = run.read(ScoringRecord), run.read(DataRecord), run.path / "metrics" / f"{RADIOMICS}.csv"
    made_from = digest(Product(run.path, "images", "").content, scoring.asked(RADIOMICS), __version__, engine_hash())
    if not (product := Product(run.path, f"metrics/{RADIOMICS}", made_from)).is_current():
        numbers = list({data.index.entries[number].reference_id: number for number in data.tested}.values())
        work = partial(radiomic_features.reference_rows, run, scoring, data)
        rows = chain.from_iterable(_sequentially(work, numbers, partial(progress, "radiomics of the references")))
        write_table(file, pd.DataFrame(rows, columns=radiomic_features.COLUMNS))
        product.stamp([file])
    files = _job_scores(run, jobs, RADIOMICS, progress, "cpu")
    outputs = [read_table(path).assign(**_labels(job)) for job, path in zip(jobs, files, strict=True)]
    return radiomic_features.feature_table(read_table(file), outputs)


def _applied_rows(run: RunFolder, jobs: Sequence[JobRecord]) -> pd.DataFrame:
    """Measure noise and HU shift in the blocks that are uniform in the input."""
    applied, rows = run.read(AppliedRecord), []
    for number, scan in enumerate(applied.scans):
        removals = [Removal(hu) for hu in read_array(run.applied_input(number))]
        for job in (job for job in jobs if job.applied == applied.fingerprint):
            for offset, hu in enumerate(read_array(run.job(job).applied(number))):
                if removals[offset].has_uniform_tissue:
                    measures = removals[offset].in_uniform_tissue(hu)
                    rows.append((*_labels(job).values(), scan.name, scan.first_slice + offset, *measures))
    return pd.DataFrame(rows, columns=[*JOB_COLUMNS, "scan", "slice", *InUniformTissue._fields])


def score_run(run: RunFolder, progress: Callable[[str, int, int], None], device: str = "cpu") -> None:
    """Make the run's CSV files from its finished jobs."""
    jobs, scoring = [job for job in run.jobs() if job.status == "done"], run.read(ScoringRecord)
    parts = [
        read_table(file).assign(**_labels(job))
        for metric in (None, *scoring.metrics)
        if metric != RADIOMICS or not scoring.has_radiomics
        for job, file in zip(jobs, _job_scores(run, jobs, metric, progress, device), strict=True)
    ]
    columns = [*JOB_COLUMNS, *SLICE_COLUMNS]
    rows = pd.concat(parts) if parts else pd.DataFrame(columns=["table", *columns])
    tables = {name: rows.loc[rows["table"] == name, columns] for name in _TABLES}
    costs = [_labels(job) | {"size": job.card.size} | job.costs.model_dump() for job in jobs if job.costs]
    cost_table = pd.DataFrame(costs, columns=[*JOB_COLUMNS, "size", *Costs.model_fields])
    tables["costs"] = cost_table.astype({"steps": "Int64", "parameters": "Int64"})
    if run.has(AppliedRecord):
        tables["applied"] = _applied_rows(run, jobs)
    if scoring.has_radiomics:
        tables[RADIOMICS] = _radiomics_table(run, jobs, progress)
    else:
        remove(run.path / f"{RADIOMICS}.csv")
    for name, table in tables.items():
        write_table(run.path / f"{name}.csv", table)
    run.tables_of(jobs, "tables", scoring.asked(*scoring.metrics)).stamp(run.path / f"{name}.csv" for name in tables)
    remove_unused_masks(run, scoring)
