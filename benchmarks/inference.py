"""One 512×512 slice in float32 through each network at its published size, against ONNX Runtime.

`inference.py [NAME ...]`, after `pip install onnxruntime onnx onnxscript`. ONNX Runtime has as many threads and all its
graph optimisations. It takes the place of `predict` alone, so both sides pay for the same scaling, transform and tiles.
"""

import contextlib
import copy
import math
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import torch
from common import NETWORKS, network, ours, print_head, print_row, seconds, simulated_pair

from ldct_bench import Network
from ldct_bench.nn.tiling import TILES_ON_A_CPU

DOSE = 0.25
ENOUGH_SECONDS = 4.0
"""Both take turns until they have run for so long."""


class Prediction(torch.nn.Module):
    def __init__(self, method: Network) -> None:
        super().__init__()
        self.method, self.module = method, method.module

    def forward(self, low: torch.Tensor) -> torch.Tensor:
        return self.method.predict(low, [DOSE] * len(low))


def published(name: str) -> Network:
    """Make the network with no weights at zero, since one that starts as the identity would agree with anything."""
    method = network(name, "standard")
    method.dose_table = np.array([[DOSE, np.nan, 20.0]])
    torch.manual_seed(0)
    for weight in method.module.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.01)
    return method


def in_onnx_runtime(method: Network, example: torch.Tensor) -> Network:
    """Return a copy whose `predict` is ONNX Runtime's, for inputs of the example's shape."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads would slow our turn
    with TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        file = Path(folder, "network.onnx")
        torch.onnx.export(Prediction(method).eval(), (example,), file, input_names=["low"], dynamo=True, verbose=False)
        session = onnxruntime.InferenceSession(file, options)
    rival = copy.copy(method)
    rival.as_written = True
    rival.predict = lambda low, _: torch.from_numpy(session.run(None, {"low": low.contiguous().numpy()})[0])
    return rival


def timed(name: str) -> tuple[float, float, float]:
    """Return ONNX Runtime's seconds, ours, and the RMS difference in HU. All are NaN if the network does not export."""
    method, low = published(name), simulated_pair(2).low
    example = method.encode(low.hu, low.hu, DOSE)
    if method.tile_px:
        example = torch.zeros(TILES_ON_A_CPU, 1, method.tile_px, method.tile_px)
    try:
        rival = in_onnx_runtime(method, example)
    except torch.onnx.OnnxExporterError:
        return math.nan, math.nan, math.nan
    apart_hu = np.sqrt(np.mean(np.square(rival.denoise(low) - method.denoise(low))))  # the warm-up too
    rounds: list[tuple[float, float]] = []
    while np.sum(rounds) < ENOUGH_SECONDS:
        rounds.append((seconds(lambda: rival.denoise(low)), seconds(lambda: method.denoise(low))))
    return *np.median(rounds, axis=0), apart_hu


if __name__ == "__main__":
    print_head(["Network", "ONNX Runtime (s)", "Ours (s)", "Ratio", "Apart (HU, RMS)"])
    ratios = []
    for name in sys.argv[1:] or NETWORKS:
        rival_seconds, our_seconds, apart_hu = ours("inference", f"timed({name!r})")
        if math.isnan(rival_seconds):
            print_row([name, "does not export", "", "", ""])
        else:
            ratios.append(rival_seconds / our_seconds)
            print_row([name, rival_seconds, our_seconds, ratios[-1], f"{apart_hu:.0e}"])
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}; ONNX Runtime {onnxruntime.__version__}")
