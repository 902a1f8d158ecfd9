"""Writing what may be shared of a run into a new folder, which is a run folder without pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TypeAlias

import pandas as pd

from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_text
from ldct_bench.core.progress import Display
from ldct_bench.core.spreadsheet import as_text, from_text
from ldct_bench.core.windows_paths import portable
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reader_study.images import belongs_to, is_current
from ldct_bench.reader_study.ratings import Rated, Rating, store_ratings, stored_ratings
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.physics import Measurement, PhysicsRecord
from ldct_bench.store.private_paths import is_path, leaves
from ldct_bench.store.pseudonyms import read_pseudonyms
from ldct_bench.store.reader_key import ReaderKey
from ldct_bench.store.records import AppliedRecord, DataRecord, JobRecord
from ldct_bench.store.redaction import Redactor
from ldct_bench.store.results import KEY_FILE, Results
from ldct_bench.store.shared_fields import COLUMNS_OF_TEXT, COLUMNS_OF_WORDS, PHYSICS_ARRAYS, TABLES, shared
from ldct_bench.store.weights import FitSummary, write_weights
from ldct_bench.workflows.weights.passing_on import header_to_pass_on, weights_of_job

MOST_SLICE_NUMBER = 10_000
SliceNumbers: TypeAlias = Mapping[tuple[str, str, str, int], int]
"""By the data set, subject, series and number that the tables give a slice."""


def _redactor(results: Results) -> Redactor:
    texts = [leaf for leaf in leaves(results.run.settings) if isinstance(leaf, str)]
    paths = [text for text in texts if PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute()]
    paths += filter(is_path, leaves([job.settings for job in results.jobs]))
    by_dataset = read_pseudonyms(results.folder).values()
    return Redactor({name: pseudonym for names in by_dataset for name, pseudonym in names.items()}, paths)


def _renumbered_slices(data: DataRecord) -> SliceNumbers:
    """Give their ranks to a series' slices if a number may be an ID. Earlier versions took any from a file's name."""
    by_series: dict[tuple[str, str, str], set[int]] = {}
    for entry in data.index.entries:
        by_series.setdefault((entry.dataset or data.index.dataset, entry.subject, entry.series), set()).add(entry.slice)
    return {
        (*series, number): rank
        for series, numbers in by_series.items()
        if max(numbers) >= max(MOST_SLICE_NUMBER, 10 * len(numbers))
        for rank, number in enumerate(sorted(numbers))
    }


def _data(results: Results, ranks: SliceNumbers) -> DataRecord:
    """Return the run's record with its slices renumbered, and with the hashes of the test pairs alone."""
    index, hashes = results.data.index, results.test_hashes
    entries = tuple(
        replace(entry, slice=ranks.get((entry.dataset or index.dataset, *entry.place), entry.slice))
        for entry in index.entries
    )
    pair_hashes = ["".join(hashes.get(number, ())) for number in range(len(entries))]
    return results.data.model_copy(update={"index": replace(index, entries=entries), "pair_hashes": pair_hashes})


def _write_table(source: Path, target: RunFolder, default_dataset: str, ranks: SliceNumbers, redact: Redactor) -> Path:
    """Copy the listed columns as text, so that every number keeps its digits."""
    table = pd.read_csv(source, dtype=str, keep_default_na=False)
    table["dataset"] = table.get("dataset", default_dataset)
    table = table.reindex(columns=list(TABLES[source.name]), fill_value="")
    if ranks and "subject" in table:
        places = table[["dataset", "subject", "series", "slice"]].itertuples(index=False)
        table["slice"] = [ranks.get((dataset, subject, series, int(n)), n) for dataset, subject, series, n in places]
    for column in table.columns.intersection(list(COLUMNS_OF_TEXT)):
        change = redact if column in COLUMNS_OF_WORDS else str
        names = {name: as_text(change(from_text(name))) for name in table[column].unique()}
        if len(set(names.values())) < len(names):
            raise UsageError(f"two names of a {column} differ only in a path or a subject's name: rename one")
        table[column] = table[column].map(names)
    write_text(file := target.path / source.name, table.to_csv(index=False, lineterminator="\n"))
    return file


def _write_measurements(results: Results, target: RunFolder, jobs: Sequence[JobRecord], record: PhysicsRecord) -> None:
    """Write physics.json, and each job's measurements without their pictures."""
    assert results.physics_record is not None
    for job, shared_job in zip(results.jobs, jobs, strict=True):
        for dose, file in results.folder.job(job).physics_files(results.physics_record.stamp).items():
            measurement, path = Measurement.read(file), target.job(shared_job).physics(record.stamp, dose)
            arrays = {name: array for name, array in measurement.arrays.items() if name in PHYSICS_ARRAYS}
            Measurement(measurement.rows, arrays).write(path)
            record.measured.append(path.relative_to(target.path).as_posix())
    target.write(record)


def _write_ratings(results: Results, target: RunFolder, redact: Redactor) -> None:
    """Write the grades under numbers for the readers and new codes for the images, so that no page is unblinded."""
    if not (results.folder.has(ReaderKey) and (ratings := stored_ratings(results.folder))):
        return
    stored_key, summaries = results.folder.read(ReaderKey), [Summary(view) for view in results.by_dataset.values()]
    key, rated_codes = shared(stored_key, redact), {rated.image for rated in ratings}
    for code in rated_codes & key.images.keys():
        image = stored_key.images[code]
        if not any(belongs_to(summary, image.case) and is_current(summary, image) for summary in summaries):
            key.images[code].method = ""  # its ratings are of an image that the run no longer has
    in_order = sorted(key.images, key=lambda code: (key.images[code].case, key.images[code].methods))
    codes = {code: f"image-{n:05d}" for n, code in enumerate([*in_order, *sorted(rated_codes - set(in_order))], 1)}
    key.images = {codes[code]: key.images[code] for code in in_order}
    for image in key.images.values():
        image.repeat_of = codes.get(image.repeat_of, "")
    for page in key.latest.values():
        page.codes = sorted(codes[code] for code in page.codes)
    target.write(key)
    readers = {name: number for number, name in enumerate(dict.fromkeys(rated.reader for rated in ratings), start=1)}
    store_ratings(
        target,
        {
            Rated(f"Reader {readers[rated.reader]}", codes[rated.image], rated.criterion): Rating(ratings[rated].grade)
            for rated in sorted(ratings, key=lambda rated: (readers[rated.reader], codes[rated.image]))
        },
    )


def _write_weights(results: Results, target: RunFolder, jobs: Sequence[JobRecord], display: Display) -> None:
    title = target.read(DataRecord).index.title
    for job, shared_job in zip(results.jobs, jobs, strict=True):
        if shared_job.status == "done" and not (job.is_made_elsewhere or job.unstored):
            header, state = weights_of_job(results.folder, job, results.data)
            header.summary, header.variant = FitSummary.of(shared_job, title), (shared_job.model or shared_job).variant
            write_weights(file := target.job(shared_job).weights, state, header_to_pass_on(header, display))
            target.weights_of(shared_job).stamp([file])


def write_shared(results: Results, target: RunFolder, display: Display, *, with_weights: bool) -> None:
    """Write all of a bundle but bundle.json."""
    redact, ranks = _redactor(results), _renumbered_slices(results.data)
    scoring = shared(results.scoring, redact)
    for record in (shared(results.run, redact), shared(_data(results, ranks), redact), scoring):
        target.write(record)
    if results.folder.has(AppliedRecord):
        target.write(shared(results.applied, redact))
    write_text(target.path / KEY_FILE, results.keyed_digest("bundle"))

    jobs = [shared(job, redact) for job in results.jobs]
    for job, shared_job in zip(results.jobs, jobs, strict=True):
        if job.name in results.impossible:
            shared_job.status, shared_job.cause = "failed", "it wrote impossible HU"
        if results.was_superseded(job):
            write_text(target.path / "superseded" / portable(shared_job.name), "")
        target.job(shared_job).write(shared_job)
    if with_weights:
        _write_weights(results, target, jobs, display)

    def write_table(source: Path) -> Path:
        return _write_table(source, target, results.data.index.dataset, ranks, redact)

    written_jobs = target.jobs()
    tables = target.tables_of(written_jobs, "tables", scoring.asked(*scoring.metrics))
    tables.stamp([write_table(file) for file in results.table_files(TABLES)])
    if results.physics_record:
        _write_measurements(results, target, jobs, physics := shared(results.physics_record, redact))
        target.tables_of(written_jobs, "physics", physics.measured).stamp([write_table(results.physics_file)])
    _write_ratings(results, target, redact)
