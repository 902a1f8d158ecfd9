"""`ldct-bench methods` and `data`: what there is to run, and what a folder holds."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ldct_bench.contract import registry
from ldct_bench.data.discovery import NoPairsError, open_dataset
from ldct_bench.data.images import read_hu
from ldct_bench.data.inspection import inspect
from ldct_bench.data.survey import Survey
from ldct_bench.errors import UsageError
from ldct_bench.jobs.config import RunConfig, resolve_config, splits_of
from ldct_bench.jobs.leakage import Identities
from ldct_bench.jobs.staging import describe_splits
from ldct_bench.progress import Display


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
        "warnings": [*survey.notes, advice],
    }


def list_methods() -> pd.DataFrame:
    """Every known method, with its parameters at the published size, and what it lacks if it is unavailable."""
    rows = [
        {
            "name": kind.name,
            "title": kind.title,
            "parameters": kind().parameters(),
            "variants": list(kind.variants),
            "unavailable": registry.missing_requirement(kind) or "",
        }
        for kind in registry.methods()
    ]
    return pd.DataFrame(rows).astype({"parameters": "Int64"})


def describe(
    data: str | os.PathLike[str] | None,
    *,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """What `ldct-bench data --json` prints, given the settings of a run.

    It reads every pair. Data that cannot be split is still described, with the reason among its warnings.
    """
    resolved = resolve_config(config, settings | {"data": data})
    registry.load_plugins(resolved.plugins)
    with Display(quiet) as display, tempfile.TemporaryDirectory() as scratch:
        return _describe(resolved, Path(scratch), display.step)


def _describe(config: RunConfig, scratch: Path, progress: Callable[[str, int, int], None]) -> dict[str, Any]:
    try:
        dataset, index, survey = open_dataset(config.data, config.preset, config.dataset)
    except NoPairsError as error:
        return _unpaired(error.survey, str(error))
    warnings, splits = [*registry.broken.values(), *survey.notes, *index.warnings], []
    try:
        splits = splits_of(index, config)
    except UsageError as error:
        if config.test_subjects or config.validation_subjects or config.folds > 1 or "in both" in str(error):
            raise
        warnings.append(f"a run would stop: {error}")
    inspection = inspect(dataset.generate(index, scratch, progress, False).entries, scratch, progress)
    if "copied" not in inspection.faults:  # those are listed, so that they can be mended
        Identities(dataset, survey, index, inspection).refuse_one_subject_twice(splits)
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
        "split": describe_splits(index, splits),
        "passed_over": dict(survey.passed_over),
        "warnings": warnings + inspection.warnings(index.entries),
    }
