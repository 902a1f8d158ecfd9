"""`run --methods all` against release 011697c, and its jobs replayed on 16 cores: `default_run.py OUT [MAYO_FOLDER]`.

Without a folder, the scans are simulated. The runs stay in OUT, and a second call repeats only this version's. The
replay puts the measured times through the real scheduler. What comes before the first job and after the last is left at
its time on this machine.
"""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from common import print_head, print_row, release

from ldct_bench import Results
from ldct_bench.execution.local import needs_of
from ldct_bench.execution.schedule import Machine, Needs

HELPER_START_SECONDS, TICK_SECONDS = 2.0, 0.1


@dataclass
class ReplayedJob:
    """`busy_until` has an entry for its own process, and one for each helper."""

    needs: Needs
    fit_seconds: float
    slice_seconds: float
    slices_left: int
    closing_seconds: float
    busy_until: list[float] = field(default_factory=list)


def measured_jobs(results: Results) -> tuple[list[ReplayedJob], float]:
    """Return the jobs, by their files' times, and the seconds from the first one's start to the last one's end."""
    jobs, starts, ends = [], [], []
    for job in results.jobs:
        folder = results.folder.job(job)
        written = sorted(file.stat().st_mtime for file in folder.outputs.iterdir())
        starts.append(min(folder.log.stat().st_mtime, written[0]))
        ends.append((folder.path / "job.json").stat().st_mtime)
        slice_seconds = max(job.costs.seconds_per_slice, (written[-1] - written[0]) / len(written))
        fit_seconds, needs = written[0] - slice_seconds - starts[-1], needs_of(job, "cpu", "quick")
        jobs.append(ReplayedJob(needs, fit_seconds, slice_seconds, len(written), ends[-1] - written[-1]))
    return jobs, max(ends) - min(starts)


def replayed_seconds(waiting: list[ReplayedJob], machine: Machine) -> float:
    now, running, fitted_at = 0.0, list[ReplayedJob](), {}

    def taken() -> list[Needs]:
        return [job.needs for job in running for _ in job.busy_until]

    while waiting or running:
        while (place := machine.next_to_start([job.needs for job in waiting], taken())) is not None:
            running.append(job := waiting.pop(place))
            job.busy_until.append(fitted_at.setdefault(id(job), now + job.fit_seconds))
        for job in running:
            has_slices_to_share = now >= fitted_at[id(job)] and len(job.busy_until) < job.slices_left
            if has_slices_to_share and not waiting and machine.has_room(job.needs, taken()):
                job.busy_until.append(now + HELPER_START_SECONDS)
            while job.slices_left and (free := min(job.busy_until)) <= now:
                job.busy_until[job.busy_until.index(free)] = free + job.slice_seconds
                job.slices_left -= 1
        running = [job for job in running if job.slices_left or now < max(job.busy_until) + job.closing_seconds]
        now += TICK_SECONDS
    return now


def run_seconds(code: Path, out: Path, data: list[str]) -> float:
    command, started = [sys.executable, "-m", "ldct_bench", "run", "--methods", "all", "--out", out], time.monotonic()
    environment = os.environ | {"PYTHONPATH": str(code)}
    subprocess.run([*command, *data], cwd=code, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


if __name__ == "__main__":
    out, data = Path(sys.argv[1]).absolute(), [f"--data={Path(path).absolute()}" for path in sys.argv[2:]]
    if not (timed := out / "release-seconds.txt").exists():
        with release("011697c") as code:
            timed.write_text(str(run_seconds(code, out / "release", data)))
    before = float(timed.read_text())
    shutil.rmtree(out / "now", ignore_errors=True)
    now = run_seconds(Path(__file__).parents[1], out / "now", data)
    runs = [Results(out / name) for name in ("release", "now")]
    jobs, in_jobs = measured_jobs(runs[1])
    on_16 = now - in_jobs + replayed_seconds(jobs, Machine(16, 64e9))
    then_db, now_db = ({job.key: job.validation_psnr["output"] for job in run.jobs} for run in runs)
    print_head(["Release (s)", "Now (s)", "Ratio", "Replayed on 16 cores (s)", "Ratio", "Worst on validation (dB)"])
    print_row([before, now, before / now, on_16, before / on_16, min(now_db[key] - then_db[key] for key in then_db)])
