"""Times a few steps and a slice of each method, on a phantom: `python -m ldct_bench.jobs.probe`.

It reads a `Request` and prints a `Pace` per line, in a process of its own, so that a method cannot crash the run.
"""

import json
import math
import sys
import time
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from ldct_bench.contract.denoiser import Context, Denoiser
from ldct_bench.contract.scan import Pair
from ldct_bench.jobs import sources
from ldct_bench.jobs.plan import trains_in_the_loop
from ldct_bench.plugins.phantoms import phantom
from ldct_bench.speed.memory import reuse_pages

STEPS, CROP_PX = 4, 128


@dataclass(frozen=True)
class Request:
    key: str
    method: str
    source: str
    settings: dict[str, Any]
    device: str
    side_px: int


@dataclass(frozen=True)
class Pace:
    key: str
    step_seconds: float
    slice_seconds: float
    weights_bytes: int


def _step_seconds(request: Request, kind: type[Denoiser]) -> tuple[Denoiser, float]:
    """On a CPU, a large network takes a small batch, and its time is scaled up."""
    recipe, marks = request.settings["training"], dict[str, list[float]]()
    small = request.device == "cpu" and (kind(kind.configure(request.settings)).parameters() or 0) > 75_000
    batch = min(2, recipe["batch"]) if small else recipe["batch"]
    side_px = CROP_PX if recipe["patch_px"] or small else request.side_px
    brief = {"training": {"steps": STEPS, "epochs": None, "batch": batch}}

    def mark(phase: str, done: int, _: int) -> None:
        marks.setdefault(phase, []).append(time.perf_counter())
        if done > STEPS:
            raise TimeoutError  # a pre-training of its own length

    method = kind(kind.configure(request.settings, brief), Context(0, request.device, mark))
    method.fit([Pair(*phantom(0, (1, side_px, side_px)))], [])
    scale = recipe["batch"] / batch * (1 if recipe["patch_px"] else (request.side_px / side_px) ** 2)
    return method, scale * sum(float(np.diff(times).min()) for times in marks.values())


def _slice_seconds(method: Denoiser, side_px: int) -> float:
    def seconds(side: int) -> float:
        denoise, started = partial(method.denoise, phantom(1, (1, side, side))[0]), time.perf_counter()
        denoise()
        return (time.perf_counter() - started) * (side_px / side) ** 2

    seconds(min(64, side_px))  # the warm-up
    scaled = seconds(min(CROP_PX, side_px))
    return seconds(min(2 * CROP_PX, side_px)) if scaled < 8 and side_px > CROP_PX else scaled


def pace(request: Request) -> Pace:
    kind = sources.load(request.source, request.method)
    if trains_in_the_loop(kind):
        method, step_seconds = _step_seconds(request, kind)
    else:
        method, step_seconds = kind(kind.configure(request.settings), Context(0, request.device)), math.nan
    return Pace(request.key, step_seconds, _slice_seconds(method, request.side_px), 4 * (method.parameters() or 0))


if __name__ == "__main__":
    reuse_pages()
    for line in sys.stdin.readlines():
        with suppress(Exception):  # its job will tell what is wrong
            with redirect_stdout(sys.stderr):
                found = pace(Request(**json.loads(line)))
            print(json.dumps(asdict(found)), flush=True)
