"""Every method and metric on a GPU against the CPU, with its times: `cuda.py [DEVICE] [NAME ...]`.

Each network, at its published size, trains for a few steps on the device. The same weights then denoise a crop there
and on the CPU. The exit status is 1 if any pair disagrees. With `cpu:0` for a device, it checks only itself.
"""

import sys
import time
from functools import partial

import numpy as np
from common import print_head, print_row, side_by_side, simulated_pair

from ldct_bench import Denoiser, Network, registry
from ldct_bench.denoisers.denoiser import Context
from ldct_bench.denoisers.precision import Drift
from ldct_bench.denoisers.validation import central_crop
from ldct_bench.execution.devices import resolve_device
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.metrics.scores import scorer

STEPS, CROP_PX = 30, 128


def check(kind: type[Denoiser], device: str) -> bool:
    learns, marks = issubclass(kind, Network), []
    own = {"training": {"steps": STEPS}} if learns else {"sigma_hu": 20}
    settings = kind.configure(kind.preset("standard"), own | {"perceptual_weight": 0} if kind.name == "edcnn" else own)
    there = kind(settings, Context(0, device, lambda *_: marks.append(time.perf_counter())))
    there.fit([simulated_pair(1)], [])
    here, pair, crop = kind(settings), simulated_pair(2), central_crop(simulated_pair(2), CROP_PX)
    here.restore(there.state())
    drift = Drift.between(crop, here.denoise(crop.low)[0], there.denoise(crop.low)[0])
    (slice_seconds,) = side_by_side({"float32": partial(there.denoise, pair.low)}, 3).values()
    precision, rounded_seconds = there.choose_precision([pair]), ""
    if precision != "float32":
        (rounded_seconds,) = side_by_side({precision: partial(there.denoise, pair.low)}, 3).values()
    patches_per_second = settings.training.batch / float(np.median(np.diff(marks))) if learns else ""
    print_row([kind.title, *drift, "yes" if drift.passes else "NO", patches_per_second, slice_seconds, rounded_seconds])
    return drift.passes


def check_metrics(device: str) -> bool:
    pair = simulated_pair(2)
    x, y = (PROTOCOLS["abdomen"].grey(scan.hu[0], scan.hu[0]) for scan in (pair.reference, pair.low))
    here, there = scorer(x), scorer(x, device=device)
    apart = float(np.abs(np.subtract(list(here(y).values()), list(there(y).values()))).max())
    cpu_seconds, seconds = side_by_side({"cpu": partial(here, y), "there": partial(there, y)}).values()
    print(f"\nSeven metrics: at most {apart:.0e} apart; {seconds:.3f} s a pair, and {cpu_seconds:.3f} s on one core.")
    return apart < 1e-8


if __name__ == "__main__":
    asked, *names = sys.argv[1:] or ["cuda"]
    device = asked if asked == "cpu:0" else resolve_device(asked)
    kinds = [registry.method(name) for name in names] or [kind for kind in registry.methods() if kind.uses_device]
    print_head(["Method", "Drift (dB)", "Drift (HU)", "Agrees", "Patches/s", "s/slice", "In bfloat16"], device)
    sys.exit(not all([*(check(kind, device) for kind in kinds), check_metrics(device)]))
