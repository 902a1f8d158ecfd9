"""Time and memory on a generated tree of Mayo's full size, and on a tenth: `large_tree.py SCRATCH_FOLDER`.

It needs 3 GB of disk.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

import ldct_bench
from ldct_bench.datasets.mayo import PATIENTS
from ldct_bench.datasets.simulated import Simulated
from ldct_bench.registry.discovery import open_dataset

PAIRS = 2378


def write_tree(root: Path, pairs: int) -> None:
    images = Simulated("standard").scan(1, 0)[0]
    for code, dose in (("FD", 1), ("QD", 0.25)):
        header = Dataset()
        header.SOPClassUID, header.ConvolutionKernel, header.SliceThickness = uid.CTImageStorage, "B30f", 3
        header.RescaleSlope, header.RescaleIntercept, header.PixelSpacing = 1, -1024, [0.78, 0.78]
        for number in range(pairs):
            stored = np.roll(images[dose] + 1024, divmod(number, 50), axis=(0, 1))  # no two slices alike
            header.set_pixel_data(stored.astype(np.uint16), "MONOCHROME2", 12)
            header.PatientName = name = f"{PATIENTS[number % 10]}_{code}_3"
            header.ImagePositionPatient = [0, 0, 2 * (number // 10)]
            (root / name).mkdir(parents=True, exist_ok=True)
            header.save_as(root / name / f"{number}.IMA", enforce_file_format=True)


def main(scratch: Path) -> None:
    print("| Pairs | Index (s) | `data` (s) | `run` (s) | Training job's peak (MB) |\n|--:|--:|--:|--:|--:|")
    for pairs in (PAIRS // 10, PAIRS):
        write_tree(tree := scratch / f"tree-{pairs}", pairs)
        marks = [time.perf_counter()]
        open_dataset(tree, "quick", {})
        marks.append(time.perf_counter())
        subprocess.run([sys.executable, "-m", "ldct_bench", "data", tree], check=True, capture_output=True)
        marks.append(time.perf_counter())
        costs = ldct_bench.run("redcnn", data=tree, out=scratch / f"run-{pairs}", quiet=True).costs
        marks.append(time.perf_counter())
        times = " | ".join(f"{seconds:.1f}" for seconds in np.diff(marks))
        print(f"| {pairs:,} | {times} | {costs['peak_memory_mb'].max():,.0f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
