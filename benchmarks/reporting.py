"""How long `report` takes with and without scoring anew, and `paper` and `readers`: `reporting.py RUN [ROUNDS]`.

It works on a copy of the finished run. To time another version, name it in PYTHONPATH and give a run that it made.
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def timed(*arguments: object) -> tuple[float, float]:
    """Return a command's seconds on the clock and on all cores. Windows does not tell the latter."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-P", "-m", "ldct_bench", *map(str, arguments)]
    before, started = os.times(), time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    seconds, after = time.perf_counter() - started, os.times()
    return seconds, after.children_user + after.children_system - before.children_user - before.children_system


def scored_anew(run: Path) -> tuple[float, float]:
    for scores in run.glob("jobs/*/scores*.csv"):
        scores.unlink()
    return timed("report", run)


if __name__ == "__main__":
    rounds = int(sys.argv[2]) if sys.argv[2:] else 2
    with TemporaryDirectory() as scratch:
        run = shutil.copytree(sys.argv[1], Path(scratch, "run"))
        commands = {
            "`report`, scoring anew": lambda: scored_anew(run),
            "`report`": lambda: timed("report", run),
            "`paper`": lambda: timed("paper", run, "--out", Path(scratch, "paper")),
            "`readers`": lambda: timed("readers", run),
        }
        print("| Command | Seconds | CPU seconds |\n|---|--:|--:|")
        for name, command in commands.items():
            seconds, cpu_seconds = map(statistics.median, zip(*(command() for _ in range(rounds)), strict=True))
            print(f"| {name} | {seconds:.1f} | {cpu_seconds:.1f} |", flush=True)
