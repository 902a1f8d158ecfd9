"""`ldct-bench data`: what a folder holds, and how a run would split it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ldct_bench.data.discovery import NoPairsError, open_dataset
from ldct_bench.data.images import read_hu
from ldct_bench.data.inspection import inspect
from ldct_bench.data.survey import Survey
from ldct_bench.errors import UsageError
from ldct_bench.jobs.config import RunConfig, splits_of
from ldct_bench.jobs.staging import describe_splits


def _unpaired(survey: Survey, advice: str) -> dict[str, Any]:
    series = survey.series()
    for slices in series:
        read_hu(slices[0].ref)
    return {
        "dataset": "unpaired",
        "title": f"{len(survey.slices)} slices in {len(series)} series, with no pairs",
        "pairs": 0,
        "doses": [],
        "subjects": [],
        "passed_over": dict(survey.passed_over),
        "warnings": [advice],
    }


def describe(config: RunConfig, progress: Callable[[str, int, int], None] = lambda *_: None) -> dict[str, Any]:
    """Reads every pair. Data that cannot be split is still described, with the reason among its warnings."""
    try:
        _, index, survey = open_dataset(config.data, config.preset, config.dataset)
    except NoPairsError as error:
        return _unpaired(error.survey, str(error))
    warnings, split = list(index.warnings), []
    try:
        split = describe_splits(index, splits_of(index, config))
    except UsageError as error:
        if config.test_subjects or config.validation_subjects or config.folds > 1 or "in both" in str(error):
            raise
        warnings.append(f"a run would stop: {error}")
    inspection = inspect(index.entries, progress=progress)
    groups: dict[tuple[str, float | None, str], list[float]] = {}
    for entry, psnr in zip(index.entries, inspection.input_psnr, strict=True):
        groups.setdefault((entry.subject, entry.dose, entry.protocol), []).append(psnr)
    return {
        "dataset": index.dataset,
        "title": index.title,
        "origin": index.origin,
        "pairs": len(index.entries),
        "doses": index.doses,
        "subjects": index.subjects,
        "scans": [
            {
                "subject": subject,
                "dose": dose,
                "protocol": protocol,
                "pairs": len(values),
                "input_psnr": float(np.mean(finite)) if (finite := [v for v in values if v < np.inf]) else None,
            }
            for (subject, dose, protocol), values in groups.items()
        ],
        "split": split,
        "passed_over": dict(survey.passed_over),
        "warnings": warnings + inspection.warnings(index.entries),
    }
