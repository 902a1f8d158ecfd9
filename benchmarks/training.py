"""Seconds per step, ours against the first release's plain loop: `training.py quick|standard [NAME[/BATCH] ...]`.

The plain loop is eager, in the default layout, and reads DICOM for every sample. Neither validates. At published sizes
the batch is cut to 8, and to 1 for TLD-CDL, so that a plain step on two cores takes seconds.
"""

import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import NETWORKS, network, ours, plain_baseline, print_head, print_row

from ldct_bench.data.index import Pairs
from ldct_bench.registry.discovery import open_dataset

STEPS = {"quick": 40, "standard": 5}
"""The first is the warm-up."""
SCANS = "import pathlib, training; training.write_scans(pathlib.Path({folder!r})); print(0)"
PLAIN = """
import pathlib, training
training.STEPS, training.sized = {steps}, lambda *_: dict(batch={batch})
print(training.plain_loop({name!r}, {preset!r}, pathlib.Path({folder!r})))
"""


def step_seconds(name: str, preset: str, batch: int, folder: str) -> tuple[float]:
    method, marks = network(name, preset, steps=STEPS[preset], batch=batch), []
    method.context.progress = lambda *_: marks.append(time.perf_counter())
    method.fit(Pairs(open_dataset(Path(folder), preset, {})[1].entries), [])
    return (statistics.median(np.diff(marks)),)


def batch_of(name: str, preset: str) -> int:
    if preset == "quick":
        return network(name, preset).settings.training.batch
    return 1 if name == "tld-cdl" else 8


if __name__ == "__main__":
    preset, ratios = sys.argv[1], []
    print_head(["Network", "Batch", "Plain (s)", "Ours (s)", "Ratio"])
    with TemporaryDirectory() as folder, plain_baseline() as plain:
        plain(SCANS.format(folder=folder))
        for name, _, stated in (given.partition("/") for given in sys.argv[2:] or NETWORKS):
            batch = int(stated or batch_of(name, preset))
            (before,) = plain(PLAIN.format(steps=STEPS, batch=batch, name=name, preset=preset, folder=folder))
            (now,) = ours("training", f"step_seconds({name!r}, {preset!r}, {batch}, {folder!r})")
            ratios.append(before / now)
            print_row([name, batch, before, now, ratios[-1]])
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")
