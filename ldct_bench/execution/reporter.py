"""Shows how far a run's jobs are, and how each ended. The time left is estimated from their own progress."""

from collections.abc import Sequence

from ldct_bench.core.progress import Display, progress_of
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import JobRecord


class JobReporter:
    def __init__(self, run: RunFolder, jobs: Sequence[JobRecord], display: Display) -> None:
        self._run, self._display, self._total, self._ended = run, display, len(jobs), 0
        self._several = len({(job.fold, job.seed) for job in jobs}) > 1

    def _title(self, job: JobRecord) -> str:
        return f"{job.card.title} (fold {job.fold}, seed {job.seed})" if self._several else job.card.title

    def running(self, jobs: Sequence[JobRecord]) -> None:
        """Show how far each is, beneath the whole run."""
        phases = dict(progress_of(self._title(job), self._run.job(job).progress) for job in jobs)
        self._display.show({"jobs": (self._ended, self._total)} | phases)

    def ended(self, job: JobRecord, where: str) -> None:
        self._ended += 1
        if job.cause:
            outcome = f"FAILED, {job.cause} (see {self._run.job(job).log})"
        elif job.model:
            outcome = f"done {where}"
        else:
            gain_db = job.validation_psnr["output"] - job.validation_psnr["input"]
            outcome = f"done {where}, {gain_db:+.2f} dB on validation"
        count = f"[{self._ended}/{self._total}] " if self._total > 1 else ""
        self._display.say("; ".join([f"{count}{self._title(job)}: {outcome}", *job.notes]))
