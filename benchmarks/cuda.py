"""Every method and metric on a GPU against the CPU, with its times.

Each network trains for a few steps on the device. The same weights then denoise a crop there and on the CPU. The exit
status is 1 if any pair disagrees.
"""

import argparse
import sys
import time
from functools import partial

import numpy as np
import torch
from common import print_head, print_row, side_by_side, simulated_pair

from ldct_bench import Context, Denoiser, registry
from ldct_bench.core.progress import Display
from ldct_bench.denoisers.precision import Drift
from ldct_bench.denoisers.training.replay import WARM_UP_STEPS
from ldct_bench.denoisers.validation import central_crop
from ldct_bench.execution import devices
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.metrics.scores import scorer

CROP_PX = 128


def check(kind: type[Denoiser], device: str, asked: argparse.Namespace) -> bool:
    learns, marks = kind.uses_training_loop, []
    warm_steps = min(WARM_UP_STEPS + 1, asked.steps - 1)  # the last of them may record a graph

    def mark(_: str, done: int, total: int) -> None:
        if done in (warm_steps, total):
            torch.zeros((), device=device).item()  # waits for the device
            marks.append(time.perf_counter())

    own = {"training": {"steps": asked.steps}} if learns else {"sigma_hu": 20}
    settings = kind.configure(
        kind.preset(asked.preset), own | ({"perceptual_weight": 0} if kind.name == "edcnn" else {})
    )
    there, here, pair = kind(settings, Context(0, device, mark)), kind(settings), simulated_pair(2, asked.side)
    there.fit([simulated_pair(1, asked.side)], [])
    here.restore(there.state())
    crop = central_crop(pair, CROP_PX)
    here_hu, there_hu = (method.denoise(crop.low)[0] for method in (here, there))
    drift, apart = Drift.between(crop, here_hu, there_hu), np.std(there_hu - here_hu)
    agrees = drift.passes or apart < kind.rounding_share * np.std(here_hu - crop.low.hu)
    (slice_seconds,) = side_by_side({"float32": partial(there.denoise, pair.low)}, asked.repeats).values()
    precision, rounded_seconds = there.choose_precision([pair]), ""
    if precision != "float32":
        (rounded_seconds,) = side_by_side({precision: partial(there.denoise, pair.low)}, asked.repeats).values()
    patches_per_second = settings.training.batch * (asked.steps - warm_steps) / (marks[1] - marks[0]) if learns else ""
    print_row([kind.title, *drift, "yes" if agrees else "NO", patches_per_second, slice_seconds, rounded_seconds])
    return agrees


def check_metrics(device: str, asked: argparse.Namespace) -> bool:
    pair = simulated_pair(2, asked.side)
    x, y = (PROTOCOLS["abdomen"].grey(scan.hu[0], scan.hu[0]) for scan in (pair.reference, pair.low))
    here, there = scorer(x), scorer(x, device=device)
    apart = float(np.abs(np.subtract(list(here(y).values()), list(there(y).values()))).max())
    cpu_seconds, seconds = side_by_side({"cpu": partial(here, y), "there": partial(there, y)}, asked.repeats).values()
    print(f"\nSeven metrics: at most {apart:.0e} apart; {seconds:.3f} s a pair, and {cpu_seconds:.3f} s on one core.")
    return apart < 1e-8


def main(arguments: list[str]) -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    for flag, default in {"device": "cuda", "preset": "standard", "steps": 30, "side": 512, "repeats": 3}.items():
        parser.add_argument(f"--{flag}", type=type(default), default=default)
    asked = parser.parse_args(arguments)
    (device,) = devices.resolve_devices(asked.device, Display().warn, in_this_process=True)
    kinds = [registry.method(name) for name in asked.names] or registry.methods()
    print_head(["Method", "Drift (dB)", "Drift (HU)", "Agrees", "Patches/s", "s/slice", "In bfloat16"], device)
    verdicts = [check(kind, device, asked) for kind in kinds if devices.device_for(kind, device) != "cpu"]
    return all(verdicts) and (device == "mps" or check_metrics(device, asked))


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
