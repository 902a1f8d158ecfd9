"""The rows of radiomics.csv: the features of each region of each test slice, in the reference and in every output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ldct_bench.core.scan import Image
from ldct_bench.data.index import Entry
from ldct_bench.evaluation.regions import region_pixels
from ldct_bench.metrics import radiomics
from ldct_bench.metrics.metric import MetricCard
from ldct_bench.metrics.radiomics import FEATURES, LEAST_PIXELS, RADIOMICS
from ldct_bench.store.folder import RunFolder, read_array
from ldct_bench.store.records import DataRecord, JobRecord, ScoringRecord
from ldct_bench.store.tables import JOB_COLUMNS

COLUMNS = ["subject", "series", "slice", "dose", "region", *FEATURES, "dataset"]
Regions = dict[str, NDArray[np.bool_]]


def probed_card() -> MetricCard:
    """Compute the features of a synthetic region, so that a missing or broken library shows before any training."""
    library = f"Z-Rad {radiomics.library_version()}"
    radiomics.region_features(100 * np.eye(8), np.ones((8, 8), bool))
    description = (
        f"{library} computes {len(FEATURES)} of IBSI's features in 2-D, for each region of each slice, on unclipped HU "
        f"in bins of {radiomics.BIN_WIDTH_HU:g} HU from −{-radiomics.BIN_ORIGIN_HU:g} HU. A class's value is the mean "
        "of its features' concordance correlation coefficients (CCC) with the reference."
    )
    return MetricCard("Radiomics", decimals=2, description=description, citation=radiomics.IBSI, source=library)


def _measured_regions(run: RunFolder, scoring: ScoringRecord, number: int, entry: Entry) -> Regions:
    """Return a pair's masks, or its regions if the run has no masks, less those that are too small."""
    regions = {
        name: radiomics.with_neighbours(pixels)
        for name, pixels in region_pixels(run, scoring, number, entry).items()
        if name in scoring.masks or not scoring.masks
    }
    return {name: pixels for name, pixels in regions.items() if pixels.sum() >= LEAST_PIXELS}


def _rows(hu: Image, regions: Regions, entry: Entry, dose: float | None) -> list[tuple[Any, ...]]:
    """Give a row per region. Eight digits halve the file, and are more than the pixels have."""
    return [
        (*entry.place, dose, name, *(float(f"{value:.8g}") for value in radiomics.region_features(hu, pixels).values()))
        for name, pixels in regions.items()
    ]


def output_rows(
    run: RunFolder, scoring: ScoringRecord, entry: Entry, outputs: Sequence[tuple[JobRecord, int, float | None]]
) -> list[tuple[str, tuple[Any, ...]]]:
    """Compute the features of all outputs of one reference. Each row comes with the name of its job."""
    regions = _measured_regions(run, scoring, outputs[0][1], entry)
    return [
        (job.name, (RADIOMICS, *row))
        for job, number, dose in outputs
        for row in _rows(run.output_hu(job, number), regions, entry, dose)
    ]


def reference_rows(run: RunFolder, scoring: ScoringRecord, data: DataRecord, number: int) -> list[tuple[Any, ...]]:
    """Compute the features of a test pair's reference, which all doses and jobs share."""
    entry = data.index.entries[number]
    rows = _rows(read_array(run.reference(entry)), _measured_regions(run, scoring, number, entry), entry, None)
    return [(*row, entry.dataset or data.index.dataset) for row in rows]


def feature_table(reference: pd.DataFrame, outputs: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join the reference's rows and the jobs' labelled ones into radiomics.csv."""
    parts = [reference.assign(image="reference"), *(rows.assign(image="output") for rows in outputs)]
    table = pd.concat([part for part in parts if len(part)] or parts).reindex(columns=["image", *JOB_COLUMNS, *COLUMNS])
    no_job = dict.fromkeys(("method", "variant", "train_dose"), "")
    return table.astype(dict.fromkeys(no_job, object) | {"fold": "Int64", "seed": "Int64"}).fillna(no_job)
