"""Fitted methods: calling one safely, and bringing one back from a run folder."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ldct_bench.contract import registry
from ldct_bench.contract.denoiser import Context, Denoiser
from ldct_bench.contract.scan import Image, Scan
from ldct_bench.errors import UsageError, unknown
from ldct_bench.jobs.hardware import resolve_device
from ldct_bench.jobs.plan import require
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import JobRecord


def checked_denoise(method: Denoiser, scan: Scan) -> Image:
    """Denoise a copy of `scan`, and refuse a result that breaks the contract."""
    output = np.asarray(method.denoise(replace(scan, hu=scan.hu.copy())), dtype=np.float32)
    if output.shape != scan.hu.shape:
        raise ValueError(f"denoise returned shape {output.shape} for a scan of {scan.hu.shape}")
    if not np.isfinite(output).all():
        raise ValueError("denoise returned NaN or infinite values")
    return output


def restore(job: JobRecord, folder: JobFolder, device: str) -> Denoiser:
    if job.unstored:
        raise UsageError(f"{job.key} was not stored ({job.unstored}), and run it again")
    kind = registry.method(job.method)
    require(kind)
    method = kind(kind.configure(job.settings), Context(job.seed, device))
    try:
        method.restore(load_file(folder.weights))
    except (OSError, SafetensorError, RuntimeError, KeyError) as error:
        raise UsageError(f"{folder.weights} is damaged, or does not fit this {job.method}: run it again") from error
    return method


def load(
    run: str | os.PathLike[str],
    method: str,
    *,
    fold: int = 0,
    seed: int | None = None,
    device: str = "auto",
    plugin: str | os.PathLike[str] | None = None,
) -> Denoiser:
    """A method as a run fitted it.

    Args:
        run: The run folder, or what `ldct_bench.run` returned.
        method: Such as `redcnn`, `redcnn:tied` or, for one of several training doses, `redcnn@0.5`.
        seed: By default, the lowest.
        plugin: The file that defines the method, if it is not built in. No code is taken from the run folder.
    """
    folder = RunFolder.existing(Path(run))
    if plugin:
        registry.load_plugin(Path(plugin))
    done = [job for job in folder.jobs() if job.status == "done"]
    named = [job for job in done if registry.canonical(job.key) == registry.canonical(method)]
    if not named:  # the training dose may be left out where there is only one
        named = [job for job in done if registry.canonical(job.key).startswith(f"{registry.canonical(method)}@")]
    if len({job.key for job in named}) != 1:
        raise unknown(f"method in {folder.path}", method, dict.fromkeys(job.key for job in done))
    fitting = [job for job in named if job.fold == fold and seed in (None, job.seed)]
    if not fitting:
        raise UsageError(f"{method} has no such fold and seed: choose from {', '.join(job.name for job in named)}")
    job = min(fitting, key=lambda job: job.seed)
    return restore(job, folder.job(job), resolve_device(device))
