"""One 512×512 slice in float32 through each network at its published size: `inference.py [NAME ...]`.

Plain is the first release's module, eager and in the default layout. Ours is first trained for a few steps, since one
that starts as the identity would agree with anything, and its drift from torch's own kernels is taken on a crop.
"""

import statistics
import sys

from common import NETWORKS, network, ours, plain_baseline, print_head, print_row, seconds, simulated_pair

from ldct_bench import central_crop
from ldct_bench.denoisers.precision import Drift

PLAIN = """
import statistics, numpy, common
from ldct_bench import Scan
method, low = common.network({name!r}, "standard", plain=True), common.simulated_pair(2).low
method.dose_table = numpy.array([[0.25, numpy.nan, 20.0]])
with common.DefaultLayout():
    method.denoise(Scan(low.hu[:, :128, :128], dose=0.25))
    print(statistics.median(common.seconds(lambda: method.denoise(low)) for _ in range({repeats})))
"""


def repeats(name: str) -> int:
    return 1 if name in ("tld-cdl", "ecdaw-net", "wavresnet") else 3


def timed(name: str) -> tuple[float, ...]:
    method = network(name, "standard", steps=3, batch=2, patch_px=64)
    method.fit([simulated_pair(1)], [])
    pair, outputs = simulated_pair(2), []
    for method.as_written in (True, False):
        outputs.append(method.denoise((crop := central_crop(pair, 128)).low)[0])
    times = [seconds(lambda: method.denoise(pair.low)) for _ in range(repeats(name))]
    return statistics.median(times), *Drift.between(crop, *outputs)


if __name__ == "__main__":
    print_head(["Network", "Plain (s)", "Ours (s)", "Ratio", "Drift (dB)", "Drift (HU)"])
    ratios = []
    with plain_baseline() as plain:
        for name in sys.argv[1:] or NETWORKS:
            (before,) = plain(PLAIN.format(name=name, repeats=repeats(name)))
            now, *drift = ours("inference", f"timed({name!r})")
            ratios.append(before / now)
            print_row([name, before, now, ratios[-1], *(f"{value:.0e}" for value in drift)])
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")
