"""Commands on compressed stacks, against .npy: `compressed.py --help`.

Memory is the peak of the command's largest process. To see that it is bounded, compare `--slices 4000`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import nibabel
import numpy as np
import SimpleITK
import tifffile
from scipy.io import savemat

RANDOM_READS = """
import sys, numpy, pathlib
from ldct_bench.data.index import Pairs
from ldct_bench.registry.discovery import open_dataset
pairs = Pairs(open_dataset(pathlib.Path(sys.argv[1]), "quick", {"slice_axis": int(sys.argv[2])})[1].entries)
for number in numpy.random.default_rng(0).integers(len(pairs), size=1000):
    pairs[int(number)]
"""


def save_hdf5(path: Path, values: np.ndarray, **options: object) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("hu", data=values, compression="gzip", **options)


def save_itk(path: Path, stack: np.ndarray) -> None:
    (image := SimpleITK.GetImageFromArray(stack)).SetSpacing((0.75, 0.75, 2))
    SimpleITK.WriteImage(image, path, useCompression=True)


def save_nifti(path: Path, values: np.ndarray) -> None:
    nibabel.Nifti1Image(values, np.diag([-0.75, -0.75, 2, 1])).to_filename(path)


def last(stack: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(stack, 0, 2))


FORMATS: dict[str, tuple[int, Callable[[Path, np.ndarray], object]]] = {
    "npy": (0, np.save),
    "nii.gz": (2, lambda path, stack: save_nifti(path, stack.T)),
    "h5": (0, save_hdf5),
    "last-npz": (2, lambda path, stack: np.savez_compressed(path, hu=last(stack))),
    "mha": (2, save_itk),
    "tif": (0, lambda path, stack: tifffile.imwrite(path, stack, photometric="minisblack", compression="zlib")),
    "mat": (2, lambda path, stack: savemat(path, {"hu": last(stack)}, do_compression=True)),
    "first-nii.gz": (0, save_nifti),
    "paged-h5": (0, lambda path, stack: save_hdf5(path, stack, chunks=(1, *stack.shape[1:]), shuffle=True)),
    "last-h5": (2, lambda path, stack: save_hdf5(path, last(stack))),
    "npz": (0, lambda path, stack: np.savez_compressed(path, hu=stack)),
    "nrrd": (2, save_itk),
    "v73-mat": (2, lambda path, stack: save_hdf5(path, last(stack).T)),
    "struct-mat": (2, lambda path, stack: savemat(path, {"scan": {"hu": last(stack)}}, do_compression=True)),
}
"""By a name that ends in the suffix: the slice axis, and what saves a stack of (slices, rows, columns)."""


def write_pair(folder: Path, name: str, slices: int, side_px: int) -> None:
    """Write a torso that drifts from slice to slice, with new noise in each."""
    from ldct_bench.datasets.simulated import Simulated

    anatomy_hu = Simulated("standard", size_px=side_px, doses=[0.25]).scan(1, 2)[0][1]
    for side, noises_hu in (("full", [8]), ("low", [8, 25])):
        stack = np.empty((slices, side_px, side_px), np.int16)
        for number in range(slices):
            rng = np.random.default_rng(number)
            noise_hu = sum(sigma * rng.standard_normal(anatomy_hu.shape, np.float32) for sigma in noises_hu)
            stack[number] = np.maximum(np.roll(anatomy_hu, number % 20, axis=0) + noise_hu, -1024).round()
        (folder / side).mkdir(parents=True)
        FORMATS[name][1](folder / side / f"p1.{name.rpartition('-')[2]}", stack)


def measured(*arguments: object) -> tuple[float, float, float]:
    """Return Python's seconds with these arguments, its CPU seconds, and its peak in MB."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(errors.decode())
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_mb


def commands(data: Path, out: Path, slice_axis: int) -> dict[str, list[object]]:
    """Return Python's arguments. The method is the cheapest, and few slices are scored, so that the files show most."""
    program, axis = ["-m", "ldct_bench"], ["--slice-axis", slice_axis]
    return {
        "data": [*program, "data", data, *axis],
        "evaluate": [*program, "evaluate", "gaussian", "--data", data, "--test-slices", 8, "--out", out, *axis],
        "denoise": [*program, "denoise", data / "low", out, "--method", "gaussian", *axis],
        "random-reads": ["-c", RANDOM_READS, data, slice_axis],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS)[1:7])
    names = list(commands(Path(), Path(), 0))
    parser.add_argument("--commands", nargs="+", choices=names, default=names)
    parser.add_argument("--slices", type=int, default=400)
    parser.add_argument("--side-px", type=int, default=256)
    parser.add_argument("--cpu", action="store_true", help="show CPU seconds, for a machine that is not quiet")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the generated scans for the next time")
    options = parser.parse_args()
    print(f"\n{options.slices} pairs of {options.side_px}×{options.side_px}\n")
    print(f"| Format | {' | '.join(options.commands)} |\n|---|" + "--:|" * len(options.commands))
    npy_seconds: dict[str, float] = {}
    # A child's peak memory counts from its parent's, so the scans are made in a process of their own.
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as writer:
        for name in dict.fromkeys(["npy", *options.formats]):
            data, out = Path(options.keep or scratch, f"{options.slices}x{options.side_px}", name), Path(scratch, "out")
            if not data.exists():
                writer.submit(write_pair, data, name, options.slices, options.side_px).result()
            cells = []
            for command in options.commands:
                wall_seconds, cpu_seconds, peak_mb = measured(*commands(data, out, FORMATS[name][0])[command])
                seconds = cpu_seconds if options.cpu else wall_seconds
                ratio = seconds / npy_seconds.setdefault(command, seconds)
                cells.append(f"{seconds:.1f} s, {ratio:.1f}×, {peak_mb:,.0f} MB")
                shutil.rmtree(out, ignore_errors=True)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
