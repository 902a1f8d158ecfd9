"""Patches per second, ours against a plain loop that reads DICOM per sample: `training.py quick|standard [NAME ...]`.

Both take the same module, loss and batch. Neither validates.
"""

import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pydicom
import torch
from common import NETWORKS, DefaultLayout, network, own_process, print_head, print_row, simulated_pair

from ldct_bench import Batch, Pair, Scan
from ldct_bench.core.memory import reuse_pages
from ldct_bench.data.index import Pairs
from ldct_bench.denoisers.training.patches import PatchSampler
from ldct_bench.registry.discovery import open_dataset

SLICES = 8
STEPS = {"quick": 40, "standard": 3}
"""The first is the warm-up."""


def sized(name: str, preset: str) -> dict[str, int]:
    """At published sizes the batch is cut, so that a plain step on two cores takes under half a minute."""
    return {} if preset == "quick" else {"batch": 1 if name == "tld-cdl" else 8}


def write_scans(folder: Path) -> None:
    for number in range(SLICES):
        pair = simulated_pair(1 + number % 2)
        for dose, scan in (("low", pair.low), ("full", pair.reference)):
            header = pydicom.Dataset()
            header.SOPClassUID, header.RescaleSlope, header.RescaleIntercept = pydicom.uid.CTImageStorage, 1, -1024
            header.SeriesInstanceUID = pydicom.uid.generate_uid(entropy_srcs=[dose])
            header.ImagePositionPatient = [0, 0, number]
            header.set_pixel_data((scan.hu[0] + 1024).astype(np.uint16), "MONOCHROME2", 12)
            (folder / dose).mkdir(exist_ok=True)
            header.save_as(folder / dose / f"{number}.dcm", enforce_file_format=True)


def plain_loop(name: str, preset: str, folder: Path) -> float:
    """The median seconds of a step."""
    method, rng = network(name, preset, plain=True, **sized(name, preset)), np.random.default_rng(0)
    recipe = method.settings.training
    method.dose_table = np.array([[0.25, np.nan, 20.0]])  # TLD-CDL's noise level, which its `fit` would measure
    optimizers = [torch.optim.Adam(one.param_groups[0]["params"], 1e-4) for one in method.optimizers()]

    def sample() -> tuple[torch.Tensor, torch.Tensor]:
        number, (top, left), side = rng.integers(SLICES), rng.integers(128, 256, 2), recipe.patch_px
        slices = (pydicom.dcmread(folder / dose / f"{number}.dcm").pixel_array - 1024.0 for dose in ("low", "full"))
        # WavResNet's transform is taken of the patch alone, which is cheaper than its authors' of the whole slice.
        return method.encode_pair(Pair(*(Scan(hu[top : top + side, left : left + side]) for hu in slices)))

    marks = []
    with DefaultLayout():
        for _ in range(STEPS[preset]):
            low, reference = map(torch.stack, zip(*(sample() for _ in range(recipe.batch)), strict=True))
            for optimizer, loss in zip(
                optimizers, method.losses(Batch(low, reference, (0.25,) * len(low))), strict=True
            ):
                optimizer.zero_grad()
                loss.backward()
                with torch._C.DisableTorchFunction():
                    optimizer.step()
            marks.append(time.perf_counter())
    return statistics.median(later - earlier for earlier, later in pairwise(marks))


def our_loop(name: str, preset: str, folder: Path) -> tuple[float, float]:
    """The median seconds of a step, and the share of a whole training that goes into reading and cutting patches."""
    method, marks, waits, draw = (
        network(name, preset, steps=STEPS[preset], **sized(name, preset)),
        [],
        [],
        PatchSampler.batch,
    )

    def timed_batch(sampler: PatchSampler, step: int) -> Batch:
        started = time.perf_counter()
        batch = draw(sampler, step)
        waits.append(time.perf_counter() - started)
        return batch

    method.context.progress = lambda *_: marks.append(time.perf_counter())
    with patch.object(PatchSampler, "batch", timed_batch):
        method.fit(Pairs(open_dataset(folder, preset, {})[1].entries), [])
    step, steps = statistics.median(np.diff(marks)), network(name, preset).settings.training.steps
    return step, (sum(waits) + (steps - len(waits)) * min(waits[-2:])) / (steps * step)


if __name__ == "__main__":
    preset, ratios = sys.argv[1], []
    print_head(["Network", "Plain (patches/s)", "Ours (patches/s)", "Ratio", "Waiting for data (%)"])
    with TemporaryDirectory() as scratch:
        write_scans(Path(scratch))
        for name in sys.argv[2:] or NETWORKS:
            with own_process() as theirs, own_process(reuse_pages) as ours:
                rounds = [
                    (
                        theirs.submit(plain_loop, name, preset, Path(scratch)).result(),
                        *ours.submit(our_loop, name, preset, Path(scratch)).result(),
                    )
                    for _ in range(3 if preset == "quick" else 1)
                ]
            (plain, fast, waiting), batch = (
                np.median(rounds, axis=0),
                network(name, preset, **sized(name, preset)).settings.training.batch,
            )
            ratios.append(plain / fast)
            print_row([name, batch / plain, batch / fast, ratios[-1], f"{100 * waiting:.1f}"])
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")
