"""sFRC against its authors' published counts, and its cost: `sfrc.py REPOSITORY [SLICES ...]`.

REPOSITORY is a clone of github.com/DIDSR/sfrc. Each number of SLICES is timed on its 512×512 slices, taken in turn.
The exit status is 1 if a count differs.
"""

import sys
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import ldct_bench
from ldct_bench.core.scan import Image

PUBLISHED = {("SRGAN", "sh"): 21, ("SRGAN", "sm"): 16, ("SRWGAN", "sh"): 22, ("SRWGAN", "sm"): 17}
KERNELS = {"sh": "sharp", "sm": "smooth"}


def slices_hu(repository: Path, network: str, kernel: str, side: str) -> list[Image]:
    results = repository / f"ct_superresolution/results/{kernel}_L067/ua_ll_sm{network}_tune_in_x4"
    if not (files := sorted(results.glob(f"checkpoint-generator-20/test_*_{side}/*.raw"))):
        sys.exit(f"{results} has no slices: give the path of a clone of github.com/DIDSR/sfrc")
    return [np.fromfile(file, "<u2").reshape(512, 512).astype(np.float32) - 1024 for file in files]


def count(reference_hu: Image, test_hu: Image) -> int:
    return int(ldct_bench.score(reference_hu, test_hu, metrics="sfrc")["sfrc"])


def main(repository: Path, sizes: list[int]) -> int:
    print("| Set | Per slice | Total | Published |\n|---|---|--:|--:|")
    differs = False
    for (network, kernel), published in PUBLISHED.items():
        pairs = list(zip(*(slices_hu(repository, network, kernel, side) for side in ("gt", "cnn")), strict=True))
        counts = [count(*pair) for pair in pairs]
        differs |= sum(counts) != published
        print(f"| {network}, {KERNELS[kernel]} | {', '.join(map(str, counts))} | {sum(counts)} | {published} |")
    for size in sizes:
        reference_hu, test_hu = (np.stack(side) for side in zip(*islice(cycle(pairs), size), strict=True))
        started = time.process_time()
        ldct_bench.score(reference_hu, test_hu, metrics="sfrc", quiet=True)
        print(f"{size} slices: {time.process_time() - started:.2f} CPU seconds")
    return int(differs)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), [int(size) for size in sys.argv[2:]]))
