"""BM3D, through its authors' `bm3d` package (non-commercial licence).

K. Dabov, A. Foi, V. Katkovnik, K. Egiazarian, "Image denoising by sparse 3-D transform-domain collaborative
filtering", IEEE TIP 16(8):2080–2095, 2007. The one departure: its white-noise mode is
used on CT's correlated noise, with σ tuned (`Tuned.departures`).
"""

from collections.abc import Sequence

import numpy as np

from ldct_bench import Citation, Image, Pair, Scan, Tuned, TunedSettings, central_crop, evenly_spaced, register

# The package's matching thresholds assume that the image's contrast spans about 1.
SPAN_HU = 400.0
# It crashes the process on an image no larger than its 8×8 block.
MIN_SIDE_PX = 16


class BM3DSettings(TunedSettings):
    """Most of the package's time goes into the noise of overlapping blocks. `coarse_variances` takes a third of it."""

    coarse_variances: bool = False


@register("bm3d")
class BM3D(Tuned):
    settings: BM3DSettings
    title = "BM3D"
    citation = Citation(
        "dabov2007bm3d",
        "K. Dabov and A. Foi and V. Katkovnik and K. Egiazarian",
        "Image denoising by sparse 3-D transform-domain collaborative filtering",
        "IEEE Transactions on Image Processing 16(8):2080–2095",
        2007,
    )
    requires = {"bm3d": "it needs the bm3d package: run `pip install bm3d` (non-commercial licence)"}
    presets = {"quick": {"coarse_variances": True}}
    seeded = False
    single_threaded = True
    start_factor = 1.5
    rounding_share = 0.05

    def tuning_pairs(self, pairs: Sequence[Pair]) -> Sequence[Pair]:
        """Return crops, since BM3D takes many seconds for a whole slice."""
        return [central_crop(pair, max(64, min(pair.low.hu.shape[1:]) * 3 // 8)) for pair in evenly_spaced(pairs, 4)]

    def denoise_slice(self, scan: Scan, sigma_hu: float) -> Image:
        import bm3d

        hu = scan.hu[0]
        rows, columns = hu.shape
        padded = np.pad(hu, [(0, max(0, MIN_SIDE_PX - side)) for side in hu.shape], mode="symmetric")
        profile = bm3d.BM3DProfile()
        if self.settings.coarse_variances:
            # The smaller domain strengthens the correction of block distances, and γ takes that back.
            profile.nf, profile.k, profile.gamma = 16, 2, 1.8
        # With more threads, the floating-point order now and then varies, and so does the result.
        profile.num_threads = 1
        denoised: Image = bm3d.bm3d(padded / SPAN_HU, sigma_hu / SPAN_HU, profile)[:rows, :columns] * SPAN_HU
        return denoised
