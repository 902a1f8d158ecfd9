"""Jobs on a SLURM cluster, through submitit. They are known by their names there, so no record of them can be lost."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest
from ldct_bench.core.progress import Display
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.execution import devices
from ldct_bench.execution.job.worker import JobProcess, JobRequest
from ldct_bench.execution.process import DISK_FULL
from ldct_bench.execution.reporter import JobReporter
from ldct_bench.execution.slurm_settings import SlurmSettings
from ldct_bench.registry.sources import has_file, source_of
from ldct_bench.store.folder import JobFolder, RunFolder
from ldct_bench.store.records import JobRecord

_ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
MOST_REQUEUES = 100
"""At the time limit. Pre-emptions are not counted."""
FILE_DELAY_SECONDS = 90
"""A network file system may show a job's verdict this much later than SLURM shows its end."""
_USERS_VARIABLES = re.compile(r"SLURM_(CONF|CLUSTERS|JWT|UMASK)|SBATCH_(?!JOB_NAME|MEM_BIND|THREADS_PER_CORE)")
"""These name the cluster or the user's defaults, such as an account. submitit's `clean_env` hides them with a job's."""


class Queued(NamedTuple):
    number: int
    state: str

    @property
    def is_live(self) -> bool:
        return self.state not in _ENDED


def _prefix(run: RunFolder) -> str:
    return f"ldct-{digest(str(run.path.resolve()))[:8]}-"


def _submitters(run: RunFolder) -> set[str]:
    """Return this user, and any colleague who has submitted jobs from the same run folder."""
    users = {str(os.getuid())}
    for script in run.path.glob("slurm/*_submission.sh"):
        with suppress(KeyError):  # a copied folder's owner may be unknown here
            if script.stat().st_uid != os.getuid():
                users.add(script.owner())
    return users


def queued(run: RunFolder) -> dict[str, Queued]:
    """Return what SLURM remembers of the run's jobs, by their names: the latest of each."""
    if not ((run.path / "slurm").is_dir() and shutil.which("squeue")):
        return {}
    users, prefix = ",".join(sorted(_submitters(run))), _prefix(run)
    command = ["squeue", "--noheader", "--all", f"--user={users}", "--states=all", "--format=%A %T %j"]
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    answer = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", env=unfiltered)
    if answer.returncode:
        raise UsageError(f"squeue failed ({' '.join(answer.stderr.split())}): try again once SLURM answers")
    rows = [line.split(maxsplit=2) for line in answer.stdout.splitlines() if f" {prefix}" in line]
    return {
        name.removeprefix(prefix): Queued(int(n), state) for n, state, name in sorted(rows, key=lambda r: int(r[0]))
    }


def live(run: RunFolder) -> dict[str, Queued]:
    """Return the jobs that may yet write into the run folder."""
    waiting = {job.name for job in run.jobs() if job.status == "pending"}
    return (
        {name: queued_job for name, queued_job in queued(run).items() if queued_job.is_live and name in waiting}
        if waiting
        else {}
    )


def how_to_cancel(jobs: Mapping[str, Queued]) -> str:
    return f"scancel {' '.join(str(job.number) for job in jobs.values())}"


def check(kinds: Sequence[type[Denoiser]], out: Path, *, submitting: bool) -> None:
    if tag := re.search("%[jtAa]", str(out)):
        raise UsageError(f"submitit would take the {tag[0]} in {out} for a job's number: give another --out")
    if lost := next((kind for kind in kinds if not has_file(kind)), None):
        raise UsageError(f"{lost.name} has no file that a cluster could load: move it into one, and give --plugin")
    if submitting and not find_spec("submitit"):
        raise UsageError("--executor slurm needs the `slurm` extra: run `pip install submitit`")
    if submitting and not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise UsageError("--executor slurm needs sbatch, srun and squeue: run it on the cluster's login node")


@dataclass
class Task:
    """What runs on a node. It starts the job's process there, as a local run does."""

    request: JobRequest
    most_helpers: int = 0

    def __call__(self) -> None:
        stopping = Event()
        try:
            device = devices.resolve_devices(self.request.device, Display().warn)[0]
        except UsageError as error:
            folder = JobFolder(Path(self.request.folder))
            folder.write(folder.read().failing(f"on its node, {error}"))
            return
        self._process = process = JobProcess(replace(self.request, device=device))

        def stop(*_: object) -> None:
            stopping.set()
            process.ask_to_stop()

        signal.signal(signal.SIGTERM, stop)
        while not process.has_ended(0.5):
            if process.helpers_at_work() < self.most_helpers and not stopping.is_set():
                process.add_helper()
        unfinished = process.folder.read().status == "pending"
        if unfinished:
            time.sleep(1)  # SLURM's signal may have reached the job first
        if stopping.is_set() and unfinished:
            time.sleep(3600)  # until SLURM kills it: a job that ends by itself in its grace time may not be requeued
        elif process.status == DISK_FULL:
            raise OSError(f"the disk of {self.request.folder} is full")
        else:
            process.result()

    def checkpoint(self) -> Any:
        """Let the job save, and return the task to requeue. submitit calls this shortly before the time limit."""
        from submitit.helpers import DelayedSubmission

        if process := vars(self).get("_process"):
            process.ask_to_stop()
            # Its lock tells when it has saved: this runs in a signal's handler, on top of an unfinished `Popen.wait`.
            process.folder.is_running(wait_seconds=60)
        return DelayedSubmission(Task(self.request, self.most_helpers))


def _watch(run: RunFolder, jobs: Sequence[JobRecord], display: Display) -> None:
    reporter, left, started = JobReporter(run, jobs, display), {job.name: job for job in jobs}, time.monotonic()
    gone_since: dict[str, float] = {}
    while left:
        time.sleep(min(30, 1 + (time.monotonic() - started) / 30))  # a controller serves a whole cluster
        try:
            states = queued(run)
        except UsageError:  # it is being restarted
            continue
        for name in list(left):
            state, folder = states.get(name), run.job(left[name])
            if state and state.is_live:
                gone_since.pop(name, None)
                continue
            if (job := folder.read()).status == "pending":
                # Between two of its turns, a requeued job is for a moment in no live state.
                patience = FILE_DELAY_SECONDS if not state or state.state == "COMPLETED" else 2
                if time.monotonic() < gone_since.setdefault(name, time.monotonic()) + patience:
                    continue
                how = f"{state.number} ended as {state.state}" if state else "left the queue"
                folder.write(job := job.failing(f"its SLURM job {how}; its output is in slurm/"))
            reporter.ended(job, f"as SLURM job {state.number}" if state else "on the cluster")
            del left[name]
        if running := [job for name, job in left.items() if name in states and states[name].state == "RUNNING"]:
            reporter.running(running)


@dataclass(frozen=True)
class SlurmExecutor:
    """Submits jobs, and waits for them.

    Attributes:
        device: auto, cpu or cuda.
        cpus: What a job asks for. One of a single thread gives each of them other slices.
        submitted: The jobs that an earlier command left at work in SLURM.
    """

    settings: SlurmSettings
    device: str
    checkpoint_seconds: float
    cpus: int
    submitted: Mapping[str, Queued]

    def execute(self, run: RunFolder, jobs: Sequence[JobRecord], display: Display) -> None:
        """Submit the jobs that are not yet submitted, and wait for all. They continue if this process ends."""
        try:
            for job in jobs:
                if job.name not in self.submitted:
                    self._submit(run, job)
            if jobs:
                display.say(f"Waiting for SLURM. `ldct-bench status {run.path}` shows where the jobs stand.")
            _watch(run, jobs, display)
        except KeyboardInterrupt:
            if remaining := live(run):
                display.say(f"{len(remaining)} jobs continue in SLURM. To stop them: {how_to_cancel(remaining)}")
            raise

    def _submit(self, run: RunFolder, job: JobRecord) -> None:
        import submitit

        asked, folder, kind = self.settings, run.job(job), registry.method(job.registered_name)
        gpu = kind.uses_device and (self.device == "cuda" or (self.device == "auto" and asked.asks_for_gpus))
        threads = folder.read().threads
        cpus = max(threads, self.cpus) if kind.single_threaded else threads
        log = f"{str(run.path).replace('%', '%%')}/slurm/%j_0_log.out"
        executor = submitit.SlurmExecutor(run.path / "slurm", max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(
            job_name=_prefix(run) + job.name,
            time=asked.minutes,
            cpus_per_task=cpus,
            partition=asked.partition if gpu else asked.cpu_partition or asked.partition,
            account=asked.account,
            mem=asked.memory_gb and f"{asked.memory_gb}G",
            setup=[f"export SRUN_CPUS_PER_TASK={cpus}", *asked.setup],
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters={"requeue": True, "output": log} | asked.options(with_gpu=gpu),
            srun_args=["--output", log],
        )
        request = JobRequest(str(folder.path), source_of(kind), "cuda" if gpu else "cpu", self.checkpoint_seconds)
        kept = {name: value for name, value in os.environ.items() if _USERS_VARIABLES.match(name)}
        try:
            with submitit.helpers.clean_env():  # this command may itself run in a job
                os.environ.update(kept)
                executor.submit(Task(request, cpus // threads - 1))
        except submitit.core.utils.FailedJobError as error:
            reason = " ".join(str(error).split())
            raise UsageError(f"sbatch refused {job.name} ({reason}): fix the [slurm] table") from None
