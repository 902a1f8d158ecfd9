"""K-SVD's sparse coding, the seven metrics and FBP, each against a library: `classical.py [coding|metrics|fbp ...]`.

It needs `pip install spams-bin piq`.
"""

import sys
from functools import partial

import numpy as np
import torch
from common import print_head, print_row, side_by_side, simulated_pair
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from skimage import metrics as skimage_metrics
from skimage.transform import iradon

import ldct_bench
from ldct_bench.core.memory import reuse_pages
from ldct_bench.core.threads import cores, in_threads
from ldct_bench.imaging.fanbeam import FanBeam, Grid, hu_to_attenuation
from ldct_bench.methods.ksvd import KSVD, overcomplete_dct
from ldct_bench.methods.layers.pursuit import omp
from ldct_bench.metrics.information import vif
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.metrics.scores import scorer

METHODS = 12
"""As in `run --methods all`."""


def coding() -> None:
    import spams

    pair = simulated_pair(1)
    low, reference = pair.low.hu[0], pair.reference.hu[0]
    patches = sliding_window_view(low, (8, 8)).reshape(-1, 64)
    means, sigma_hu = patches.mean(axis=1, keepdims=True), float((low - reference)[reference > -500].std())
    signals, atoms, error = patches - means, overcomplete_dct(), (8 * 1.15 * sigma_hu) ** 2
    works = {
        "theirs": lambda: spams.omp(signals.T, atoms.T, L=32, eps=error, numThreads=cores()).T,
        "ours": lambda: omp(atoms, signals, error, 32),
    }

    def psnr(codes) -> float:
        estimates, (total, count) = (codes @ atoms + means).reshape(505, 505, 8, 8), np.zeros((2, 512, 512))
        for row, column in np.ndindex(8, 8):
            total[row : row + 505, column : column + 505] += estimates[:, :, row, column]
            count[row : row + 505, column : column + 505] += 1
        return ldct_bench.score(reference, total / count, metrics=["psnr"])["psnr"]

    theirs, ours = side_by_side(works).values()
    quality = " against ".join(f"{psnr(works[who]()):.2f} dB" for who in ("ours", "theirs"))
    print_row([f"Sparse coding of {len(signals):,} patches ({quality})", theirs, ours, theirs / ours])
    (whole,) = side_by_side({"ours": partial(KSVD().denoise_slice, pair.low, sigma_hu)}).values()
    print_row(["K-SVD, a whole slice", "", whole, ""])


def metrics() -> None:
    import piq

    grey, pairs = PROTOCOLS["abdomen"].grey, [simulated_pair(subject) for subject in (1, 2)]
    slices = [
        [
            grey(hu, hu)
            for hu in (p.reference.hu[0], *(ndimage.gaussian_filter(p.low.hu[0], n / 10) for n in range(METHODS)))
        ]
        for p in pairs
    ]

    def pair_by_pair() -> None:
        for reference, *outputs in slices:
            for output in outputs:
                x, y = reference.astype(np.float32), output.astype(np.float32)
                skimage_metrics.peak_signal_noise_ratio(x, y, data_range=255)
                skimage_metrics.normalized_root_mse(x, y)
                skimage_metrics.structural_similarity(x, y, data_range=255, gaussian_weights=True)
                tensors = [torch.from_numpy(image)[None, None] for image in (y, x)]
                piq.gmsd(*tensors, data_range=255), piq.vif_p(*tensors, data_range=255)
                piq.fsim(*tensors, data_range=255, chromatic=False)
                vif(reference)(output)  # neither library has the wavelet VIF

    def as_a_run() -> None:
        in_threads(lambda images: list(map(scorer(images[0]), images[1:])), slices, lambda *_: None)

    theirs, ours = (
        total / (METHODS * len(slices)) for total in side_by_side({"": pair_by_pair, "ours": as_a_run}, 3).values()
    )
    print_row([f"Seven metrics, per pair of a run of {METHODS} methods", theirs, ours, theirs / ours])


def fbp() -> None:
    fan, grid = FanBeam(), Grid((512, 512), (400 / 512,) * 2)
    sinogram, degrees = (
        fan.project(hu_to_attenuation(simulated_pair(1).reference.hu[0]), grid),
        np.degrees(fan.view_angles),
    )
    works = {
        "theirs": partial(iradon, sinogram.T.astype(np.float32), degrees, 512, circle=False),
        "ours": partial(fan.reconstruct, sinogram, grid),
    }
    theirs, ours = side_by_side(works, 3).values()
    print_row([f"FBP of {fan.views:,} views to 512×512", theirs, ours, theirs / ours])


if __name__ == "__main__":
    reuse_pages()
    print_head(["Work", "Library (s)", "Ours (s)", "Ratio"])
    for part in sys.argv[1:] or ("coding", "metrics", "fbp"):
        {"coding": coding, "metrics": metrics, "fbp": fbp}[part]()
