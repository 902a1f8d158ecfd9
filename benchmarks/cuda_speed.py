"""Milliseconds per slice and per training step on a GPU, ours against the first release's: `cuda_speed.py [NAME ...]`.

The networks have their published sizes and the batch of `standard`; EDCNN's loss is MSE alone. Plain is as in
inference.py and training.py, and never uses TF32. "Busy" is the share of our step in which the GPU runs a kernel.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

import torch
from common import NETWORKS, ours, plain_baseline, print_head, print_row, side_by_side, simulated_pair
from torch.profiler import ProfilerActivity, profile

from ldct_bench import Context, registry

DEVICE = "cuda:0"
WARM_STEP, TIMED_STEP, PROFILED_STEP = 4, 14, 17
PLAIN = """
import pathlib, statistics, numpy, common, training
from ldct_bench.contract import registry
registry.method("edcnn").presets["standard"] = dict(perceptual_weight=0)
training.write_scans(folder := pathlib.Path({folder!r}))
training.STEPS, training.sized = dict(standard=6), lambda *_: dict(device={device!r})
low, times = common.simulated_pair(2).low, []
for name in {names!r}:
    method = common.network(name, "standard", {device!r}, plain=True)
    method.dose_table = numpy.array([[0.25, numpy.nan, 20.0]])
    with common.DefaultLayout():
        times += common.side_by_side(dict(plain=lambda: method.denoise(low)), 3).values()
    times.append(training.plain_loop(name, "standard", folder))
print(*times)
"""


def network_seconds(name: str) -> tuple[float, float, float, float]:
    """Of a slice in float32 and in bfloat16, of a step, and of a step's kernels."""
    kind, marks, profiler = registry.method(name), {}, profile(activities=[ProfilerActivity.CUDA])

    def mark(_: str, step: int, steps: int) -> None:
        if step in (WARM_STEP, TIMED_STEP, PROFILED_STEP):
            torch.cuda.synchronize()
            marks[step] = time.perf_counter()
            {TIMED_STEP: profiler.start, PROFILED_STEP: profiler.stop}.get(step, lambda: None)()

    changes = {"training": {"steps": PROFILED_STEP + 1}} | ({"perceptual_weight": 0} if name == "edcnn" else {})
    method, pair = kind(kind.configure(kind.preset("standard"), changes), Context(0, DEVICE, mark)), simulated_pair(2)
    method.fit([simulated_pair(1)], [])

    def denoise(precision: str) -> None:
        method.use_precision(precision)
        method.denoise(pair.low)

    slice_seconds = side_by_side({precision: partial(denoise, precision) for precision in ("float32", "bfloat16")}, 3)
    kernel_seconds = sum(event.device_time_total for event in profiler.key_averages()) / 1e6
    return (
        *slice_seconds.values(),
        (marks[TIMED_STEP] - marks[WARM_STEP]) / (TIMED_STEP - WARM_STEP),
        kernel_seconds / (PROFILED_STEP - TIMED_STEP),
    )


def all_seconds(names: list[str]) -> Iterator[float]:
    for name in names:
        yield from network_seconds(name)


if __name__ == "__main__":
    names, slice_ratios, step_ratios = sys.argv[1:] or list(NETWORKS), [], []
    with TemporaryDirectory() as folder, plain_baseline() as plain:
        before = plain(PLAIN.format(folder=folder, device=DEVICE, names=names))
    now = ours("cuda_speed", f"all_seconds({names!r})")
    print_head(["Network", "Slice: plain", "ours", "Ratio", "bfloat16", "Step: plain", "ours", "Ratio", "Busy"], DEVICE)
    for place, name in enumerate(names):
        plain_slice_ms, plain_step_ms = (1000 * seconds for seconds in before[2 * place : 2 * place + 2])
        slice_ms, rounded_ms, step_ms, kernel_ms = (1000 * seconds for seconds in now[4 * place : 4 * place + 4])
        slice_ratios.append(plain_slice_ms / slice_ms)
        step_ratios.append(plain_step_ms / step_ms)
        slice_cells = [plain_slice_ms, slice_ms, slice_ratios[-1], rounded_ms]
        print_row([name, *slice_cells, plain_step_ms, step_ms, step_ratios[-1], f"{kernel_ms / step_ms:.0%}"])
    print(f"\nGeometric means: {', '.join(f'{statistics.geometric_mean(r):.2f}' for r in (slice_ratios, step_ratios))}")
