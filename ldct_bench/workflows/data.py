"""`ldct-bench data`: what a folder holds, and its split as plain files for programs that are not plugins."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ldct_bench import registry
from ldct_bench.core.errors import LeakageError, UsageError
from ldct_bench.core.held_files import temporary_folder
from ldct_bench.core.names import counted
from ldct_bench.core.progress import Display
from ldct_bench.data.dataset import NoPairsError
from ldct_bench.data.index import ROLES
from ldct_bench.data.inspection import inspect
from ldct_bench.data.io.images import copy_as_hu, read_hu
from ldct_bench.data.io.output_folder import all_or_nothing, refuse_overwriting
from ldct_bench.data.io.slices import ImageRef
from ldct_bench.data.io.tiff import write_tiff
from ldct_bench.data.leakage import Identities
from ldct_bench.data.survey import Survey
from ldct_bench.evaluation.outside import exchange_name
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.registry.loading import load_plugins
from ldct_bench.store.pseudonyms import pseudonymised
from ldct_bench.store.tables import write_table
from ldct_bench.workflows.configs.config import RunConfig, resolve_config, splits_of
from ldct_bench.workflows.configs.keywords import FilePaths, NameList, config_keys
from ldct_bench.workflows.pipeline.staging import describe_splits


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


def describe(
    data: str | os.PathLike[str] | None,
    *,
    config: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    study: str | None = None,
    folds: int | None = None,
    test_subjects: NameList | None = None,
    validation_subjects: NameList | None = None,
    validation_from_training: bool | None = None,
    train_pairs: int | None = None,
    validation_pairs: int | None = None,
    test_slices: int | None = None,
    dataset: Mapping[str, Any] | None = None,
    plugins: FilePaths | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Describe a data set and its split, as `ldct-bench data --json` does. The keywords are those of `run`.

    It reads every pair. Data that cannot be split is still described, with the reason among its warnings.

    Example:
        >>> subjects = ldct_bench.describe("scans")["subjects"]
    """
    resolved = resolve_config(config, config_keys(locals()))
    load_plugins(resolved.code_files)
    with Display(quiet) as display, temporary_folder() as scratch:
        return _describe(resolved, scratch, display)


def _describe(config: RunConfig, scratch: Path, display: Display) -> dict[str, Any]:
    try:
        dataset, index, survey = open_dataset(config.data, config.preset, config.dataset, display=display)
    except NoPairsError as error:
        return _unpaired(error.survey, str(error))
    warnings, splits = [*registry.broken.values(), *survey.notes, *index.warnings], []
    try:
        splits = splits_of(index, config)
    except LeakageError:
        raise
    except UsageError as error:
        if config.test_subjects or config.validation_subjects or config.folds > 1:
            raise
        warnings.append(f"a run would stop: {error}")
    inspection = inspect(dataset.generate(index, scratch, display.step, False).entries, scratch, display.step)
    if "copied" not in inspection.faults:  # those are listed, so that they can be fixed
        Identities(dataset, survey, index, inspection).refuse_one_subject_twice(splits)
    groups: dict[tuple[str, float | None, str], list[float]] = {}
    for entry, psnr in zip(index.entries, inspection.input_psnr, strict=True):
        groups.setdefault((entry.subject, entry.dose, entry.protocol), []).append(psnr)
    if exact := inspection.input_psnr.count(np.inf):
        warnings.append(
            f"the input PSNR leaves out {counted(exact, 'pair')} with no difference in the window, as in air"
        )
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


def export_split(
    data: str | os.PathLike[str] | None,
    output: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    study: str | None = None,
    folds: int | None = None,
    test_subjects: NameList | None = None,
    validation_subjects: NameList | None = None,
    validation_from_training: bool | None = None,
    train_pairs: int | None = None,
    validation_pairs: int | None = None,
    test_slices: int | None = None,
    dataset: Mapping[str, Any] | None = None,
    plugins: FilePaths | None = None,
    quiet: bool = False,
) -> None:
    """Write a split as float32 TIFF in HU, as `ldct-bench data --export` does. The keywords are those of `run`.

    The folders are ROLE/low and ROLE/full. Test references are held back. split.csv lists every pair.

    Example:
        >>> ldct_bench.export_split("scans", "split", test_subjects="L506")
    """
    resolved, folder = resolve_config(config, config_keys(locals(), without=["output"])), Path(output)
    load_plugins(resolved.code_files)
    if resolved.folds > 1:
        raise UsageError("folds cannot be exported together: export each with its own --test-subjects")
    with Display(quiet) as display:
        reader, index, survey = open_dataset(resolved.data, resolved.preset, resolved.dataset, display=display)
    (split,) = splits_of(index, resolved)
    rows, source = [], resolved.data or Path()
    with Display(quiet) as display, temporary_folder() as scratch, all_or_nothing(folder, source) as draft:
        refuse_overwriting([folder / name for name in (*ROLES, "split.csv")], folder)
        index = reader.generate(index, scratch, display.step, False)
        inspection = inspect(index.entries, scratch, display.step)
        Identities(reader, survey, index, inspection).refuse_one_subject_twice([split])
        entries, sources = pseudonymised(index).entries, dict[Path, ImageRef]()
        for role in ROLES:
            for entry in (entries[number] for number in getattr(split, role)):
                refs = {"low": entry.low} if role == "test" else {"low": entry.low, "full": entry.reference}
                files = {side: f"{role}/{side}/{exchange_name(entry)}.tif" for side in refs}
                sources |= {draft / files[side]: ref for side, ref in refs.items()}
                columns = {"subject": entry.subject, "series": entry.series, "slice": entry.slice, "dose": entry.dose}
                rows.append({"split": role} | columns | {"pixel_mm": entry.spacing_mm and entry.spacing_mm[0]} | files)
        copy_as_hu(write_tiff, sources, scratch, partial(display.step, "exporting slices"))
        write_table(draft / "split.csv", pd.DataFrame(rows))
