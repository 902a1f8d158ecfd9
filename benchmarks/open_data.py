"""Time and memory on a generated download of `tcia`, with all 25,472 pairs: `open_data.py SCRATCH_FOLDER [SIDE_PX]`.

Patients, series and counts are the catalogue's. Slices are 48×48 pixels by default, so that it needs 2 GB of disk and
no more: it measures what grows with the number of slices. large_tree.py measures what grows with their pixels.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from pydicom import Dataset, uid
from scipy import ndimage

from ldct_bench.data.open_data.catalogue import TCIA


def write_tree(root: Path, side_px: int) -> None:
    """A body with a drifting organ. Every slice has its own noise, and the low dose has the reference's too."""
    y, x = np.mgrid[-1 : 1 : side_px * 1j, -1 : 1 : side_px * 1j]
    body_hu = ndimage.gaussian_filter(np.where(np.hypot(x, y) < 0.9, 40.0, -1000.0), 0.6)
    for series in TCIA.series():
        (folder := root / series.folder).mkdir(parents=True)
        header = Dataset()
        header.SOPClassUID, header.SeriesInstanceUID = uid.CTImageStorage, series.series_uid
        header.PatientID, header.SeriesDescription = series.patient, f"{series.scan.title()} Dose Images"
        header.RescaleSlope, header.RescaleIntercept, header.PixelSpacing = 1, -1024, [0.78, 0.78]
        header.SliceThickness, header.ImageOrientationPatient = 3, [1, 0, 0, 0, 1, 0]
        rng = np.random.default_rng(list(series.patient.encode()))
        for number in range(series.files):
            shared_noise, added_noise = rng.normal(size=(2, side_px, side_px))
            organ_hu = 100 * (np.hypot(x - 0.4 * np.sin(number / 9), y) < 0.3)
            hu = body_hu + organ_hu + 8 * shared_noise + 20 * added_noise * (series.scan == "low")
            header.set_pixel_data((hu + 1024).clip(0).round().astype(np.uint16), "MONOCHROME2", 12)
            header.ImagePositionPatient = [0, 0, 2 * number]
            header.save_as(folder / f"{number + 1:04d}.dcm", enforce_file_format=True)


def measure(scratch: Path, *arguments: str) -> None:
    """Print a command's row. Memory is that of its largest process, looked at five times a second."""
    environment = os.environ | {"LDCT_BENCH_CACHE": str(scratch), "LDCT_BENCH_DATA_URL": "no server is needed"}
    started, peak_bytes, cpu_before = time.perf_counter(), 0, sum(os.times()[2:4])
    with (scratch / "log.txt").open("ab") as log:
        command = [sys.executable, "-m", "ldct_bench", *arguments]
        process = psutil.Popen(command, cwd=scratch, env=environment, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, *(p.memory_info().rss for p in (process, *process.children(True))))
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed: see {log.name}")
    seconds, cpu_seconds = time.perf_counter() - started, sum(os.times()[2:4]) - cpu_before
    page = scratch / arguments[-1] / "report/index.html"
    page_mb = f"{page.stat().st_size / 1e6:.1f}" if "--out" in arguments else ""
    cells = (f"`{' '.join(arguments)}`", f"{seconds:.0f}", f"{cpu_seconds:.0f}", f"{peak_bytes / 1e6:,.0f}", page_mb)
    print(f"| {' | '.join(cells)} |", flush=True)


def main(scratch: Path, side_px: int) -> None:
    if not (tree := scratch / "data/tcia").exists():
        write_tree(tree, side_px)
    print("| Command | Time (s) | CPU (s) | Memory (MB) | Page (MB) |\n|---|--:|--:|--:|--:|", flush=True)
    measure(scratch, "download", "tcia")
    measure(scratch, "run", "--data", "tcia", "--methods", "redcnn", "--steps", "20", "--out", "trained")
    measure(scratch, "evaluate", "gaussian", "--data", "data/tcia", "--out", "every-pair")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if sys.argv[2:] else 48)
