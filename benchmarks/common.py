"""What the speed benchmarks share: scans, a process for each contestant, and timing side by side."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ldct_bench import Network, Pair, Scan, registry
from ldct_bench.core.threads import default_threads
from ldct_bench.datasets.simulated import Simulated
from ldct_bench.execution.devices import device_name
from ldct_bench.execution.process import job_environment

NETWORKS = ("redcnn", "edcnn", "qae", "cncl", "ctformer", "tld-cdl", "wavresnet", "ecdaw-net")
BASELINE = "0252eb0"


@cache
def simulated_pair(subject: int, side_px: int = 512) -> Pair:
    images = Simulated("standard", size_px=side_px, doses=[0.25]).scan(subject, 2)[0]
    return Pair(Scan(images[0.25], dose=0.25), Scan(images[1], dose=1.0))


def network(name: str, preset: str, **training: Any) -> Network:
    kind = registry.method(name)
    return kind(kind.configure(kind.preset(preset), {"training": training}))


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def side_by_side(works: Mapping[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """Median seconds after a warm-up. They take turns, so that a drifting machine slows all alike."""
    rounds = [[seconds(work) for work in works.values()] for _ in range(repeats + 1)]
    return dict(zip(works, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))


def _printed(script: str, folder: Path, environment: Mapping[str, str]) -> list[float]:
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=environment, check=True, stdout=subprocess.PIPE
    )
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


def ours(module: str, call: str) -> list[float]:
    """The numbers that a benchmark's function returns, in a process that is set up as a job's."""
    script = f"from ldct_bench.core.memory import reuse_pages; reuse_pages(); import {module}; print(*{module}.{call})"
    return _printed(script, Path(__file__).parent, job_environment(default_threads()))


@contextmanager
def release(commit: str) -> Iterator[Path]:
    """Unpack an earlier version for the length of the block."""
    with TemporaryDirectory() as scratch:
        archive = Path(scratch, "release.zip")
        subprocess.run(["git", "archive", f"--output={archive}", commit], cwd=Path(__file__).parents[1], check=True)
        shutil.unpack_archive(archive, scratch)
        yield Path(scratch)


@contextmanager
def plain_baseline() -> Iterator[Callable[[str], list[float]]]:
    """Runs scripts among the benchmarks of the first release, whose plain modules are the fixed baseline."""
    with release(BASELINE) as scratch:
        search_path = os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")]))
        yield lambda script: _printed(script, Path(scratch, "benchmarks"), os.environ | {"PYTHONPATH": search_path})


def print_head(columns: Sequence[str], device: str = "cpu") -> None:
    print(f"\n{device_name(device)}; torch {torch.__version__}\n\n| {' | '.join(columns)} |")
    print("|---|" + "--:|" * (len(columns) - 1))


def print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)
