"""One 512×512 slice through each network at its published size, ours against plain: `inference.py [NAME ...]`.

Each network is first trained for a few steps, since one that starts as the identity would agree with anything.
A path counts only if it stays within the tolerances of the plain one's result.
"""

import statistics
import sys
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import NETWORKS, DefaultLayout, network, own_process, print_head, print_row, seconds, simulated_pair
from safetensors.numpy import load_file, save_file

from ldct_bench import Network, Scan
from ldct_bench.core.memory import reuse_pages
from ldct_bench.core.scan import Image
from ldct_bench.denoisers.precision import Drift
from ldct_bench.nn.acceleration import has_bfloat16, has_wide_layers

STEPS, ROUNDS = 30, 3


def train(name: str, weights: Path) -> bool:
    method = network(name, "standard", steps=STEPS, batch=2, patch_px=64)
    method.fit([simulated_pair(1)], [])
    save_file(method.state(), weights)
    return has_wide_layers(method.module)


@cache
def restored(name: str, weights: Path, path: str) -> Network:
    method = network(name, "standard", plain=path == "plain")
    method.restore(load_file(weights))
    method.matmul_precision = "bfloat16" if path == "bfloat16" else "float32"
    method.denoise(Scan(simulated_pair(2).low.hu[:, 192:320, 192:320], dose=0.25))  # the warm-up
    return method


def timed(name: str, weights: Path, path: str) -> tuple[float, Image]:
    method, low, outputs = restored(name, weights, path), simulated_pair(2).low, []
    with DefaultLayout() if path == "plain" else nullcontext():
        return seconds(lambda: outputs.append(method.denoise(low)[0])), outputs[0]


def compare(name: str, weights: Path) -> float:
    with own_process() as theirs, own_process(reuse_pages) as ours:
        wide = ours.submit(train, name, weights).result()
        paths = {"plain": theirs, "float32": ours} | ({"bfloat16": ours} if wide and has_bfloat16("cpu") else {})
        rounds = [{p: by.submit(timed, name, weights, p).result() for p, by in paths.items()} for _ in range(ROUNDS)]
    medians = {path: statistics.median(one[path][0] for one in rounds) for path in paths}
    drifts = {path: Drift.between(simulated_pair(2), rounds[0]["plain"][1], rounds[0][path][1]) for path in paths}
    used = [path for path in paths if drifts[path].passes][-1]
    change_hu = float(np.std(rounds[0][used][1] - simulated_pair(2).low.hu))
    ratio, (drift_db, drift_hu) = medians["plain"] / medians[used], drifts[used]
    print_row([name, medians["plain"], medians[used], ratio, used, f"{drift_db:.0e}", f"{drift_hu:.0e}", change_hu])
    return ratio


if __name__ == "__main__":
    print_head(["Network", "Plain (s)", "Ours (s)", "Ratio", "Path", "Drift (dB)", "Drift (HU)", "Removes (HU SD)"])
    with TemporaryDirectory() as scratch:
        ratios = [compare(name, Path(scratch, name)) for name in sys.argv[1:] or NETWORKS]
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")
