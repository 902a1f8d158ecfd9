"""Non-local means, through scikit-image.

A. Buades, B. Coll, J.-M. Morel, "A non-local algorithm for image denoising", CVPR 2005, 60–65. Departures are listed in
`NonLocalMeans.departures`.
"""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from ldct_bench import Citation, Image, Scan, Tuned, TunedSettings, register

from .layers.sides import OddSide


class NLMSettings(TunedSettings):
    """Patches are compared within `search_px` of a pixel. The weights' width h is `smoothing` times σ."""

    patch_px: OddSide = 5
    search_px: PositiveInt = 10
    smoothing: PositiveFloat = 0.8


@register("nlm")
class NonLocalMeans(Tuned):
    settings: NLMSettings
    title = "NLM"
    citation = Citation(
        "buades2005nlm",
        "A. Buades and B. Coll and J.-M. Morel",
        "A non-local algorithm for image denoising",
        "IEEE Conference on Computer Vision and Pattern Recognition, 60–65",
        2005,
    )
    in_all, in_extended = False, True
    seeded, single_threaded = False, True

    def denoise_slice(self, scan: Scan, sigma_hu: float) -> Image:
        from skimage.restoration import denoise_nl_means

        # In float32, its running sums of squared HU would lose the noise.
        ours, hu = self.settings, scan.hu[0].astype(np.float64)
        denoised = denoise_nl_means(hu, ours.patch_px, ours.search_px, ours.smoothing * sigma_hu, sigma=sigma_hu)
        return np.reshape(denoised, hu.shape)

    def departures(self) -> list[str]:
        return [
            "All pixels of a patch weigh the same, and the noise's own variance is taken off each distance, as in "
            "scikit-image's fast mode.",
            *super().departures(),
        ]
