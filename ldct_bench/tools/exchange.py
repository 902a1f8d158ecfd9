"""`ldct-bench data --export`: the split as plain files, for programs that are not plugins."""

import os
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import tifffile

from ldct_bench.contract import registry
from ldct_bench.data.discovery import open_dataset
from ldct_bench.data.images import read_hu
from ldct_bench.data.index import ROLES
from ldct_bench.data.inspection import inspect
from ldct_bench.data.output_folder import refuse_overwriting
from ldct_bench.errors import UsageError
from ldct_bench.jobs.config import resolve_config, splits_of
from ldct_bench.jobs.leakage import Identities
from ldct_bench.jobs.outside import exchange_name
from ldct_bench.jobs.staging import pseudonyms, renamed
from ldct_bench.progress import Display
from ldct_bench.store.files import replacing
from ldct_bench.store.tables import write_table


def export_split(
    data: str | os.PathLike[str] | None,
    output: str | os.PathLike[str],
    *,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> None:
    """float32 TIFF in HU, as ROLE/low and ROLE/full. Test references are held back. split.csv lists every pair."""
    resolved, folder = resolve_config(config, settings | {"data": data}), Path(output)
    registry.load_plugins(resolved.plugins)
    if resolved.folds > 1:
        raise UsageError("folds cannot be exported together: export each with its own --test-subjects")
    dataset, index, survey = open_dataset(resolved.data, resolved.preset, resolved.dataset)
    (split,) = splits_of(index, resolved)
    refuse_overwriting([folder / name for name in (*ROLES, "split.csv")], folder)
    rows = []
    with Display(quiet) as display, tempfile.TemporaryDirectory() as scratch:
        index = dataset.generate(index, Path(scratch), display.step, False)
        inspection = inspect(index.entries, Path(scratch), display.step)
        Identities(dataset, survey, index, inspection).refuse_one_subject_twice([split])
        entries = renamed(index, pseudonyms(index)).entries
        for role in ROLES:
            for done, entry in enumerate(entries[number] for number in getattr(split, role)):
                display.step(f"exporting {role} slices", done, len(getattr(split, role)))
                refs = {"low": entry.low} if role == "test" else {"low": entry.low, "full": entry.reference}
                files = {side: f"{role}/{side}/{exchange_name(entry)}.tif" for side in refs}
                for side, ref in refs.items():
                    with replacing(folder / files[side]) as temporary:
                        tifffile.imwrite(temporary, read_hu(ref, Path(scratch)))
                about = {"subject": entry.subject, "series": entry.series, "slice": entry.slice, "dose": entry.dose}
                rows.append({"split": role} | about | {"pixel_mm": entry.spacing_mm and entry.spacing_mm[0]} | files)
    write_table(folder / "split.csv", pd.DataFrame(rows))
