"""The built-in metrics that are computed when asked for. torch and weights are loaded by the first score."""

import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from ldct_bench.core.citation import Citation
from ldct_bench.core.scan import Image
from ldct_bench.metrics.metric import Metric, Window


class RMSE(Metric):
    name, title, unit, decimals = "rmse", "RMSE", "HU", 2
    higher_is_better, range = False, (0, math.inf)
    description = "RMSE is in HU, after the protocol's clipping."

    def score(self, reference_hu: Image, test_hu: Image, window_hu: Window) -> float:
        return math.sqrt(np.mean((test_hu - reference_hu) ** 2))


class _Perceptual(Metric):
    higher_is_better, min_side_px = False, 16

    @abstractmethod
    def distance_from(self, reference: Image) -> Callable[[Image], float]:
        """Return a function that gives an image's distance from `reference`. Both are on 0..1."""

    def against(self, reference_hu: Image, window_hu: Window) -> Callable[[Image], float]:
        low, high = window_hu
        distance = self.distance_from(np.clip((reference_hu - low) / (high - low), 0, 1))
        return lambda test_hu: distance(np.clip((test_hu - low) / (high - low), 0, 1))

    def score(self, reference_hu: Image, test_hu: Image, window_hu: Window) -> float:
        return self.against(reference_hu, window_hu)(test_hu)


class LPIPS(_Perceptual):
    name, title, range = "lpips", "LPIPS", (0, math.inf)
    description = "LPIPS is version 0.1 with VGG16, on the protocol's window as [0, 1] and without resizing."
    citation = Citation(
        "zhang2018lpips",
        "R. Zhang and P. Isola and A. A. Efros and E. Shechtman and O. Wang",
        "The unreasonable effectiveness of deep features as a perceptual metric",
        "IEEE Conference on Computer Vision and Pattern Recognition",
        2018,
    )

    def distance_from(self, reference: Image) -> Callable[[Image], float]:
        from ldct_bench.metrics.perceptual import lpips

        return lpips(reference, self.device)


class DISTS(_Perceptual):
    name, title, range = "dists", "DISTS", (0, 2)
    description = "DISTS is taken on the protocol's window as [0, 1], without resizing."
    citation = Citation(
        "ding2022dists",
        "K. Ding and K. Ma and S. Wang and E. P. Simoncelli",
        "Image quality assessment: unifying structure and texture similarity",
        "IEEE Transactions on Pattern Analysis and Machine Intelligence 44(5):2567–2581",
        2022,
    )

    def distance_from(self, reference: Image) -> Callable[[Image], float]:
        from ldct_bench.metrics.perceptual import dists

        return dists(reference, self.device)


OPTIONAL: dict[str, type[Metric]] = {"rmse": RMSE, "lpips": LPIPS, "dists": DISTS}
CNR = "cnr"


def contrast_to_noise(signal_hu: Image, background_hu: Image) -> float:
    """Return the difference of two regions' means, unsigned, over the background's SD. NaN if that is constant."""
    if not np.ptp(background_hu):
        return math.nan
    contrast_hu = signal_hu.mean(dtype=np.float64) - background_hu.mean(dtype=np.float64)
    return float(abs(contrast_hu) / background_hu.std(ddof=1, dtype=np.float64))
