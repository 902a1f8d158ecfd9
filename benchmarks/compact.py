"""Processor time of the `quick` networks on one thread, as in a default run: `compact.py [NAME ...]`.

To compare with another commit, copy this file among its benchmarks.
"""

import os
import statistics
import sys
import time

import numpy as np
from common import NETWORKS, network, ours, print_head, print_row, simulated_pair

STEPS, SLICES = 40, 5


def processor_seconds(name: str) -> tuple[float, float]:
    """Return the medians for a training step and for a 512×512 slice."""
    method, step_marks, low = network(name, "quick", steps=STEPS), [], simulated_pair(2).low
    method.context.progress = lambda *_: step_marks.append(time.process_time())
    method.fit([simulated_pair(1)], [])
    slice_marks = []
    for _ in range(SLICES + 1):
        method.denoise(low)
        slice_marks.append(time.process_time())
    return statistics.median(np.diff(step_marks)), statistics.median(np.diff(slice_marks))


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    print_head(["Network", "Step (ms)", "All steps (s)", "Slice (s)"])
    for name in sys.argv[1:] or NETWORKS:
        step_seconds, slice_seconds = ours("compact", f"processor_seconds({name!r})")
        steps = network(name, "quick").settings.training.steps
        print_row([name, 1000 * step_seconds, steps * step_seconds, slice_seconds])
