"""What a run's methods do to an implant that they never saw: `metal.py RUN SCANS`.

Sharp-edged discs are drawn into the slices of SCANS: 2,100 and 3,071 HU in the body, and 3,071 HU in the air. Each
method's figure is the largest change to any pixel. No denoiser has a reason for one of over a few hundred HU.
"""

import sys
from pathlib import Path

import numpy as np
from common import print_head, print_row

import ldct_bench
from ldct_bench import Denoiser, Scan
from ldct_bench.data.io.images import read_hu
from ldct_bench.data.survey import survey_path

DISCS_HU = {(0.5, 0.4): 2100, (0.55, 0.62): 3071, (0.06, 0.5): 3071}
"""By their centres, as shares of the height and the width."""
RADIUS_PX = 10


def scans_with_metal(folder: Path) -> list[Scan]:
    scans = []
    for ct_slice in survey_path(folder, None).slices:
        hu = read_hu(ct_slice.ref).copy()
        rows, columns = np.indices(hu.shape)
        for (down, across), metal_hu in DISCS_HU.items():
            hu[np.hypot(rows - down * hu.shape[0], columns - across * hu.shape[1]) < RADIUS_PX] = metal_hu
        scans.append(Scan(hu, dose=0.25))
    return scans


def largest_change_hu(method: Denoiser, scans: list[Scan]) -> int:
    return round(max(float(np.abs(method.denoise(scan) - scan.hu).max()) for scan in scans))


if __name__ == "__main__":
    run, scans = ldct_bench.Results(sys.argv[1]), scans_with_metal(Path(sys.argv[2]))
    print_head(["Method", "Largest change (HU)"])
    for key in dict.fromkeys(job.key for job in run.jobs if not job.card.control):
        print_row([key, largest_change_hu(ldct_bench.load(run, key), scans)])
