"""What the speed benchmarks share: scans, the plain way to run a network, and timing side by side."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ldct_bench import Network, Pair, Scan, registry
from ldct_bench.datasets.simulated import Simulated
from ldct_bench.denoisers.denoiser import Context
from ldct_bench.execution.devices import device_name

NETWORKS = ("redcnn", "edcnn", "qae", "cncl", "ctformer", "tld-cdl", "wavresnet", "ecdaw-net")


@cache
def simulated_pair(subject: int, side_px: int = 512) -> Pair:
    images = Simulated("standard", size_px=side_px, doses=[0.25]).scan(subject, 2)[0]
    return Pair(Scan(images[0.25], dose=0.25), Scan(images[1], dose=1.0))


def network(name: str, preset: str, device: str = "cpu", *, plain: bool = False, **training: Any) -> Network:
    """With `plain`, as its authors run it: the module as written, in the default memory layout."""
    kind = registry.method(name)
    settings = kind.configure(kind.preset(preset), {"training": training})
    if plain:
        kind = type(kind.__name__, (kind,), {"as_written": True, "channels_last": False})
    return kind(settings, Context(device=device))


class DefaultLayout(TorchFunctionMode):
    """Overrules the modules that ask for channels-last inside their `forward`."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args) if function is torch.Tensor.contiguous else function(*args, **kwargs or {})


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def side_by_side(works: Mapping[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """Median seconds after a warm-up. They take turns, so that a drifting machine slows all alike."""
    rounds = [[seconds(work) for work in works.values()] for _ in range(repeats + 1)]
    return dict(zip(works, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))


def own_process(prepare: Callable[[], None] | None = None) -> ProcessPoolExecutor:
    """A contestant's own, since how a process gets its memory is part of what is compared."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), prepare)


def print_head(columns: Sequence[str], device: str = "cpu") -> None:
    print(f"\n{device_name(device)}; torch {torch.__version__}\n\n| {' | '.join(columns)} |")
    print("|---|" + "--:|" * (len(columns) - 1))


def print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)
