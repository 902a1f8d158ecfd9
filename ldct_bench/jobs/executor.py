"""Runs jobs one after another, so that none is timed while another shares its device."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import cloudpickle

from ldct_bench.contract import registry
from ldct_bench.contract.denoiser import Denoiser
from ldct_bench.progress import Display
from ldct_bench.store.files import replacing
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import JobRecord


def _retire(run: RunFolder, job: JobRecord) -> None:
    """Finished work is moved to superseded/, never deleted."""
    if job.costs:
        (run.path / "superseded").mkdir(exist_ok=True)
        run.job(job).path.rename(run.path / "superseded" / f"{job.name}.{time.time_ns()}")
    else:
        shutil.rmtree(run.job(job).path)


def enqueue(run: RunFolder, job: JobRecord, applied: str, start_from: Path | None = None) -> bool:
    """Make the job's folder ready. Returns False if it already holds this very job, finished.

    The method's jobs under other settings or code are retired, whatever their seed, so that none is averaged in.
    """
    for earlier in run.jobs(job.family):
        if earlier.spec() | {"fold": job.fold, "seed": job.seed} != job.spec():
            _retire(run, earlier)
    folder = run.job(job)
    if folder.exists():
        earlier = folder.read()
        if earlier.status == "done" and earlier.applied == applied:
            return False
        folder.write(earlier.model_copy(update={"status": "pending", "cause": ""}))
        return True
    shutil.rmtree(folder.path, ignore_errors=True)
    if start_from:
        with replacing(folder.start) as temporary:
            shutil.copyfile(start_from, temporary)
    folder.write(job)
    return True


def _source(kind: type[Denoiser], scratch: Path) -> str:
    """What a job's process loads to find the method: a plugin file, a module, or a class from a notebook."""
    if kind.__module__.startswith(registry.PLUGIN_PREFIX):
        return str(sys.modules[kind.__module__].__file__)
    if kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__:
        return kind.__module__
    # It passes through this process's private folder, never through the run folder.
    (scratch / "method.pickle").write_bytes(cloudpickle.dumps(kind))
    return str(scratch / "method.pickle")


def _run_one(folder: JobFolder, source: str, device: str, title: str, display: Display) -> JobRecord:
    command = [sys.executable, "-P", "-m", "ldct_bench.jobs.worker", str(folder.path), source, device, str(os.getpid())]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path)}
    display.step(f"{title}: starting", 0, 1)
    with (
        folder.log.open("ab") as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment) as process,
    ):
        try:
            while process.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.25)
                with suppress(OSError):
                    phase, done, total = json.loads(folder.progress.read_bytes())
                    display.step(f"{title}: {phase}", done, total)
        finally:
            process.kill()
    folder.progress.unlink(missing_ok=True)
    job = folder.read()
    if job.status == "pending":
        code = process.returncode
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        hint = ", perhaps for lack of memory" if code == -9 else ""
        job = job.model_copy(update={"status": "done" if job.costs else "failed", "cause": f"its process {how}{hint}"})
        folder.write(job)
    return job


def execute(
    run: RunFolder, jobs: Sequence[JobRecord], kinds: Mapping[str, type[Denoiser]], device: str, display: Display
) -> None:
    """A job that fails is recorded, and the others go on."""
    several = len({(job.fold, job.seed) for job in jobs}) > 1
    for done, job in enumerate(jobs):
        title = job.card.title + (f" (fold {job.fold}, seed {job.seed})" if several else "")
        display.jobs(done, len(jobs))
        started, folder = time.monotonic(), run.job(job)
        with tempfile.TemporaryDirectory() as scratch:
            result = _run_one(folder, _source(kinds[job.method], Path(scratch)), device, title, display)
        if not result.cause:
            gain_db = result.validation_psnr["output"] - result.validation_psnr["input"]
            outcome = f"done in {time.monotonic() - started:.0f} s, {gain_db:+.2f} dB on validation"
        else:
            outcome = f"FAILED, {result.cause} (see {folder.log})"
        display.say(f"[{done + 1}/{len(jobs)}] " * (len(jobs) > 1) + f"{title}: {outcome}")
    display.jobs(0, 0)
