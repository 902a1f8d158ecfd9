"""Records of earlier formats, as this version reads them. The files themselves are never changed."""

from typing import Any

from ldct_bench.core.settings import overlay
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.store.weights import WeightsRecord


def _fitted_on(job: dict[str, Any]) -> list[str]:
    """What format 1's other records allow."""
    if job["card"].get("control"):
        return ["validation"] if job.get("facts") else []
    took_time = ((job.get("costs") or {}).get("train_seconds") or 0) > 1e-3
    return ["train", "validation"] if job.get("facts") or took_time else []


def upgraded_job(job: dict[str, Any]) -> dict[str, Any]:
    """The content of a job.json, with the keys that were added later."""
    if job.get("fitted_on") is None:
        job["fitted_on"] = _fitted_on(job)
    strengths = any(name.startswith(("sigma_hu at", "sigma_px at")) for name in job.get("facts", ()))
    job["card"].setdefault("only_tuned", strengths and not job.get("curve"))
    return job


def stored_settings(kind: type[Denoiser], record: WeightsRecord) -> dict[str, Any]:
    """Those under which the weights were fitted, whichever format they have."""
    return overlay(kind.format_1_settings if record.format_version == 1 else {}, record.settings)
