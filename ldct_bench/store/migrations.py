"""Everything that earlier formats need in order to be read by this version. The files themselves are never changed."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ldct_bench.core.files import digest
from ldct_bench.core.settings import overlay
from ldct_bench.core.windows_paths import portable
from ldct_bench.data.identity import marked
from ldct_bench.data.seen import as_public, plain_hashes
from ldct_bench.store.records import DataRecord, JobRecord, ScoringRecord

if TYPE_CHECKING:
    import pandas as pd

STAMPED_SINCE = 4
BUILT_IN_SINCE_3 = ("cnn10", "resnet", "wgan-vgg", "dugan", "corediff", "restormer", "bilateral", "nlm")
"""Earlier runs may hold a plugin of such a name, so a plugin can still take it."""
FORMAT_1_SETTINGS: dict[str, dict[str, Any]] = {
    "qae": {"saturation": None},
    "ecdaw-net": {"matched_gain": False},
    "mbir-tv": {"match_kernel": False},
    "tld-cdl": {"identity_start": False, "limit_hu": None},
}
"""For settings that were added later, the values under which those weights were fitted."""


def _fitted_on(job: dict[str, Any]) -> list[str]:
    """Return what format 1's other records allow."""
    if job["card"].get("control"):
        return ["validation"] if job.get("facts") else []
    took_time = ((job.get("costs") or {}).get("train_seconds") or 0) > 1e-3
    return ["train", "validation"] if job.get("facts") or took_time else []


def _upgrade_card(card: dict[str, Any]) -> None:
    """Turn a card's labels into its fields. Before format 4, these facts were held as sentences."""
    for label in list(card.setdefault("labels", [])):
        if label == "training subjects unknown":
            card["subjects_unknown"] = True
        elif counts := re.fullmatch(r"(\d+) of (\d+) test slices lack neighbours", label):
            card["without_neighbours"] = counts.groups()
        else:
            continue
        card["labels"].remove(label)
    card["departures"] = [
        text.replace("this run's recipe", "its own run's recipe") for text in card.get("departures", ())
    ]


def upgraded_job(job: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a job.json, with the keys that were added later."""
    if job.setdefault("format_version", 3) < 4:
        _upgrade_card(job["card"])
    if job.get("fitted_on") is None:
        job["fitted_on"] = _fitted_on(job)
    strengths = any(name.startswith(("sigma_hu at", "sigma_px at")) for name in job.get("facts", ()))
    job["card"].setdefault("only_tuned", strengths and not job.get("curve"))
    return job


def upgraded_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return the header of a weights file, with the keys that were added later."""
    version = header["format_version"]
    # Format 1 held pixels and public names alone.
    header["seen"] = sorted(as_public(plain_hashes(header["seen"])) if version == 1 else marked(header["seen"]))
    if version < 3 and header["method"] in BUILT_IN_SINCE_3:
        header["is_built_in"] = False
    if version < 4 and header.get("summary"):
        _upgrade_card(header["summary"]["card"])
    return header


def stored_settings(kind: type, settings: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Return the settings under which weights were fitted. A plugin states its own as `format_1_settings`."""
    of_bases = [FORMAT_1_SETTINGS.get(vars(base).get("name", ""), {}) for base in kind.__mro__]
    return overlay(*of_bases, getattr(kind, "format_1_settings", {}), settings) if format_version == 1 else settings


def unstamped_metric_scores(job_folder: Path, metric: str, scoring: ScoringRecord) -> Path:
    """Return where a plugin's scores lay before format 4. They must outlast an upgrade without that plugin."""
    asked = digest(scoring.model_dump(include={"protocols", "regions"}))
    return job_folder / "metrics" / f"{metric}.{digest(asked, scoring.metrics[metric].source)}.csv"


def holds_every_slice(table: "pd.DataFrame", data: DataRecord, jobs: Sequence[JobRecord]) -> bool:
    """Tell by its rows alone whether a table without a stamp is whole: each job has as many for each of its slices."""
    pair = [column for column in ("dataset", "subject", "series", "slice", "dose") if column in table]
    rows = table.groupby([*pair, "method", "variant", "train_dose", "fold", "seed"], dropna=False).size()
    is_even = rows.groupby(pair, dropna=False).nunique().le(1).all()
    return bool(is_even) and len(rows) == sum(len(data.tested_by(job)) for job in jobs)


def upgraded_costs(table: "pd.DataFrame") -> "pd.DataFrame":
    return table if "fast_paths" in table else table.assign(fast_paths="", plain_seconds_per_slice=float("nan"))


def job_folder_name(jobs: Path, name: str) -> str:
    """Return the name of a job's folder. Up to format 3, it could be one that Windows forbids."""
    if (everywhere := portable(name)) != name and Path(name).name == name and (jobs / name / "job.json").exists():
        return name
    return everywhere
