"""For `--dry-run`: times a few steps and a slice of each method, on a toy scan, in a process of its own."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import to_json

from ldct_bench.core.files import write_bytes
from ldct_bench.core.scan import Pair
from ldct_bench.denoisers.denoiser import Context, Denoiser
from ldct_bench.execution.process import Process
from ldct_bench.imaging.toy_scans import phantom
from ldct_bench.registry.sources import Source

LIMIT_SECONDS = 300
STEPS, CROP_PX = 4, 128


@dataclass(frozen=True)
class MethodToTime:
    key: str
    method: str
    source: Source
    settings: dict[str, Any]
    device: str
    side_px: int
    result_file: Path


@dataclass(frozen=True)
class Timing:
    key: str
    step_seconds: float | None
    slice_seconds: float
    weights_bytes: int
    memory_bytes: float | None = None


def _step_seconds(timed: MethodToTime, kind: type[Denoiser]) -> tuple[Denoiser, float]:
    """Return the method after a few steps, and a step's seconds.

    On a CPU, a large network takes a small batch, and its time is scaled up.
    """
    recipe, marks = timed.settings["training"], dict[str, list[float]]()
    small = timed.device == "cpu" and (kind(kind.configure(timed.settings)).parameters() or 0) > 75_000
    batch = min(2, recipe["batch"]) if small else recipe["batch"]
    side_px = CROP_PX if recipe["patch_px"] or small else timed.side_px
    brief = {"training": {"steps": STEPS, "epochs": None, "batch": batch}}

    def mark(phase: str, done: int, _: int) -> None:
        marks.setdefault(phase, []).append(time.perf_counter())
        if done > STEPS:
            raise TimeoutError  # a pre-training of its own length

    method = kind(kind.configure(timed.settings, brief), Context(0, timed.device, mark))
    method.fit([Pair(*phantom(0, (1, side_px, side_px)))], [])
    scale = recipe["batch"] / batch * (1 if recipe["patch_px"] else (timed.side_px / side_px) ** 2)
    return method, scale * sum(float(np.diff(times).min()) for times in marks.values())


def training_bytes(kind: type[Denoiser], settings: dict[str, Any], side_px: int) -> float:
    """Estimate the memory of a training on slices of this side.

    One step is taken on the CPU, on two small patches, and scaled up.
    """
    from ldct_bench.denoisers.training import footprint

    recipe = vars(kind.configure(settings))["training"]
    patch_px = recipe.patch_px or side_px
    small_px, count = min(patch_px, CROP_PX), min(2, recipe.patches_at_once)
    brief = {"steps": 1, "epochs": None, "batch": count, "patch_px": small_px}

    def stop(*_: object) -> None:
        raise TimeoutError  # also a pre-training of its own length

    method = kind(kind.configure(settings, {"training": brief}), Context(0, "cpu", stop))
    with footprint.counting() as measured, suppress(TimeoutError):
        method.fit([Pair(*phantom(0, (1, CROP_PX, CROP_PX)))], [])
    return measured.total_bytes(recipe.patches_at_once * patch_px**2 / (count * small_px**2))


def _slice_seconds(method: Denoiser, side_px: int) -> float:
    def seconds(side: int) -> float:
        denoise, started = partial(method.denoise, phantom(1, (1, side, side))[0]), time.perf_counter()
        denoise()
        return (time.perf_counter() - started) * (side_px / side) ** 2

    seconds(min(64, side_px))  # the warm-up
    scaled = seconds(min(CROP_PX, side_px))
    return seconds(min(2 * CROP_PX, side_px)) if scaled < 8 and side_px > CROP_PX else scaled


def _timing(timed: MethodToTime) -> Timing:
    kind = timed.source.load(timed.method)
    step_seconds = memory_bytes = None
    if kind.uses_training_loop:
        method, step_seconds = _step_seconds(timed, kind)
        memory_bytes = training_bytes(kind, timed.settings, timed.side_px)
    else:
        method = kind(kind.configure(timed.settings), Context(0, timed.device))
    slice_seconds = _slice_seconds(method, timed.side_px)
    return Timing(timed.key, step_seconds, slice_seconds, 4 * (method.parameters() or 0), memory_bytes)


def _work(request: list[MethodToTime]) -> None:
    for timed in request:
        write_bytes(timed.result_file, to_json(_timing(timed)))


def time_methods(methods: Sequence[MethodToTime], threads: int) -> dict[str, Timing]:
    """Return timings by key. A method that fails, or whose turn has not come within `LIMIT_SECONDS`, is missing."""
    waiting, deadline = list(methods), time.monotonic() + LIMIT_SECONDS
    while waiting and time.monotonic() < deadline:
        process = Process(_work, waiting, waiting[0].result_file.with_name("log.txt"), threads)
        try:
            process.has_ended(deadline - time.monotonic())
        finally:
            process.kill()
        waiting = [timed for timed in waiting if not timed.result_file.exists()][1:]  # the first of them has failed
    files = (timed.result_file for timed in methods if timed.result_file.exists())
    return {timing.key: timing for timing in (TypeAdapter(Timing).validate_json(file.read_bytes()) for file in files)}
