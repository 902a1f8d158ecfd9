"""The disk for ten folds of all Mayo with three seeds, scaled up from a finished run on a part of it: `disk.py RUN`."""

import sys

import numpy as np
from common import print_head, print_row

from ldct_bench import Results, registry

PAIRS, FOLDS, SEEDS = 2378, 10, 3

if __name__ == "__main__":
    run, outputs, weights = Results(sys.argv[1]), 0.0, 0.0
    for job in run.jobs:
        kind = registry.method(job.registered_name)
        seeds = SEEDS if kind.seeded else 1
        outputs += seeds * PAIRS * np.mean([path.stat().st_size for path in run.folder.job(job).outputs.iterdir()])
        weights += seeds * FOLDS * 4 * (kind(kind.configure(kind.preset("standard"))).parameters() or 0)
    images = 2 * PAIRS * run.folder.input(run.data.tested[0]).stat().st_size
    print_head(["Methods", "Outputs (GB)", "Inputs and references", "Weights at published sizes"])
    print_row([len(run.jobs), outputs / 1e9, images / 1e9, weights / 1e9])
