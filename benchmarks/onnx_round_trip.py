"""Every built-in network through `export` to ONNX and back: `onnx_round_trip.py [NAME ...]`.

Each is compact, and is trained for a few steps at two doses, so that it is scaled by dose. If it is then still close to
the identity, noise is added to its weights. The figure is the largest difference of any pixel from the network's own
`denoise`, on slices with metal, at four sizes that it was not traced at.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from common import print_head, print_row

import ldct_bench
from ldct_bench import Network, Pair, UsageError, registry
from ldct_bench.imaging.toy_scans import phantom
from ldct_bench.registry.choices import choose
from ldct_bench.store.model_state import contents
from ldct_bench.store.weights import write_weights
from ldct_bench.workflows.weights.imported import Imported
from ldct_bench.workflows.weights.onnx_import import convert_onnx, declared_scale

STEPS, DOSE, LEAST_MOVED_HU = 25, 0.1, 5.0
SHAPES = ((5, 9), (64, 96), (131, 110), (256, 256))


def stored(imported: Imported, path: Path) -> Path:
    write_weights(path, *contents(imported.network, imported.header([], "imported", "")))
    return path


def briefly_trained(name: str) -> Imported:
    choice, training = choose(name), {"training": {"steps": STEPS, "batch": 2, "keep": "last", "validations": 1}}
    kind = choice.kind
    network = kind(kind.configure(kind.preset("quick"), kind.variant_settings(choice.variant), training))
    pairs = []
    for seed, dose in enumerate((0.25, 0.5)):
        low, full = phantom(seed, (2 * network.neighbours + 1, 64, 64))
        low, middle = replace(low, dose=dose), network.neighbours
        pairs.append(Pair(list(low.slices())[middle], list(full.slices())[middle], around=low, centre=middle))
    network.fit(pairs, [])
    torch.manual_seed(0)
    while np.std(network.denoise(pairs[0].low) - pairs[0].low.hu) < LEAST_MOVED_HU:
        for weight in network.module.parameters():
            weight.data += 0.01 * torch.randn_like(weight)
    return Imported(network, choice.variant)


def round_trip(name: str, folder: Path) -> list[object]:
    """Return the RMS by which it moves a slice, the largest difference of its export, and the export's seconds."""
    weights, started = stored(briefly_trained(name), folder / "network.safetensors"), time.perf_counter()
    try:
        exported = ldct_bench.export(weights, file=folder / "network.onnx", dose=DOSE, quiet=True)
    except UsageError as error:
        return ["", error, ""]
    seconds = time.perf_counter() - started
    imported = convert_onnx(exported, {"scaling": declared_scale(exported).scaling().model_dump()})
    network, back = (ldct_bench.load(path, device="cpu") for path in (weights, stored(imported, folder / "back")))
    apart_hu = []
    for shape in SHAPES:
        scan = replace(phantom(7, (2, *shape))[0], dose=DOSE)
        scan.hu[:, shape[0] // 2 : shape[0] // 2 + 3, shape[1] // 3 : shape[1] // 3 + 3] = 3071
        output_hu = network.denoise(scan)
        apart_hu.append(float(np.abs(back.denoise(scan) - output_hu).max()))
    return [float(np.sqrt(np.mean((output_hu - scan.hu) ** 2))), max(apart_hu), seconds]


if __name__ == "__main__":
    networks = [kind.name for kind in registry.methods() if issubclass(kind, Network)]
    print_head(["Network", "Moves pixels by (HU RMS)", "Largest difference (HU)", "Export (s)"])
    for name in sys.argv[1:] or [*networks, "corediff:three-slices"]:
        with TemporaryDirectory() as scratch:
            print_row([name, *round_trip(name, Path(scratch))])
