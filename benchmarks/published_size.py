"""Every network at its published size takes training steps with its own loss, then denoises a 512×512 slice."""

import sys

import numpy as np
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ldct_bench import Network, Pair, Scan, registry
from ldct_bench.datasets.simulated import Simulated
from ldct_bench.denoisers.denoiser import Context
from ldct_bench.execution.devices import resolve_devices


def main(device: str) -> None:
    images = Simulated("standard").scan(1, 0)[0]
    pair = Pair(Scan(images[0.25], dose=0.25), Scan(images[1]))
    print("| Network | Parameters | GMAC | Change (HU RMS) |\n|---|--:|--:|--:|")
    for kind in (kind for kind in registry.methods() if issubclass(kind, Network) and kind.needs_references):
        method = kind(
            kind.configure(kind.preset("standard"), {"training": {"steps": 3, "batch": 2}}), Context(device=device)
        )
        method.fit([pair], [])
        method.as_written = True  # the counter cannot see into the fast paths
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            output = method.denoise(pair.low)
        macs = counter.get_total_flops() / 2
        if output.shape != pair.low.hu.shape or not np.isfinite(output).all():
            raise SystemExit(f"{kind.name} broke the contract")
        change_hu = np.sqrt(np.mean((output - pair.low.hu) ** 2))
        print(
            f"| {kind.title} | {method.parameters():,} | {macs / 1e9:,.1f} | {change_hu:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(resolve_devices(sys.argv[1] if len(sys.argv) > 1 else "auto", print)[0])
