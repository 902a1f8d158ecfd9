"""The built-in metrics that are computed when asked for. torch and weights are loaded by the first score."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ldct_bench.core.citation import Citation
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest
from ldct_bench.core.scan import Image
from ldct_bench.metrics.metric import Metric, MetricCard, Window
from ldct_bench.metrics.sfrc import CT_THRESHOLD, PATCH_PX, ReferencePatches


class RMSE(Metric):
    name, title, unit, decimals = "rmse", "RMSE", "HU", 2
    higher_is_better, range, is_pixelwise = False, (0, math.inf), True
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


class Configured(Metric):
    """A built-in metric of whole slices, which has settings."""

    whole_slice = True

    @abstractmethod
    def configured_card(self) -> MetricCard:
        """Return a card that states the settings, and whose `source` changes with them."""


class SFRC(Configured):
    name, title, decimals = "sfrc", "sFRC", 2
    higher_is_better, range, min_side_px = False, (0, math.inf), PATCH_PX
    citation = Citation(
        "kc2026sfrc",
        "P. Kc and R. Zeng and N. Soni and A. Badano",
        "sFRC for assessing hallucinations in medical image restoration",
        "arXiv:2603.04673",
        2026,
    )

    def __init__(self, threshold: float = CT_THRESHOLD) -> None:
        if not (isinstance(threshold, int | float | np.floating) and 0 < threshold <= 1):
            raise UsageError(f"sfrc_threshold = {threshold!r}: give a share of Nyquist, above 0 and at most 1")
        self.threshold = float(threshold)

    @property
    def threshold_note(self) -> str:
        is_default = self.threshold == CT_THRESHOLD
        origin = "the authors' setting for CT super-resolution" if is_default else "set by the user"
        return f"The threshold of {self.threshold:g} of Nyquist is {origin}; none is published for denoising."

    def _description(self) -> str:
        return (
            f"sFRC counts a slice's {PATCH_PX}×{PATCH_PX} patches, unclipped under any protocol, whose Fourier ring "
            "correlation with the reference falls to 0.5 by a threshold frequency. Noise and strong blur are flagged "
            f"too, so it ranks no method. {self.threshold_note}"
        )

    def configured_card(self) -> MetricCard:
        return replace(self.card(digest(self.threshold)), description=self._description(), ranks=False)

    def against(self, reference_hu: Image, window_hu: Window) -> Callable[[Image], float]:
        patches = ReferencePatches(reference_hu)
        return lambda test_hu: float(patches.flagged(test_hu, self.threshold).sum())

    def score(self, reference_hu: Image, test_hu: Image, window_hu: Window) -> float:
        return self.against(reference_hu, window_hu)(test_hu)


class AddedSFRC(SFRC):
    name, title, needs_pair = "sfrc_added", "sFRC added", True

    def _description(self) -> str:
        return (
            "“sFRC added” counts the patches that are flagged in a method's unclipped output and not in its input, at "
            f"{self.threshold:g} of Nyquist, which is no published threshold for denoising. The input's is 0 by "
            "definition."
        )

    def marker(self, reference_hu: Image, input_hu: Image) -> Callable[[Image], NDArray[np.bool_]]:
        """Return a function that marks the (rows, columns) patches which are flagged in an image, and not the input."""
        patches = ReferencePatches(reference_hu)
        in_input = patches.flagged(input_hu, self.threshold)
        return lambda test_hu: patches.flagged(test_hu, self.threshold) & ~in_input

    def against(self, reference_hu: Image, window_hu: Window) -> Callable[[Image], float]:
        added = self.marker(reference_hu, self.pair.input_hu)
        return lambda test_hu: float(added(test_hu).sum())


class ContrastToNoise(Configured):
    name, title, decimals = "cnr", "CNR", 2
    higher_is_better, needs_pair = True, True

    def __init__(self, signal: str, background: str) -> None:
        self.signal, self.background = signal, background

    def configured_card(self) -> MetricCard:
        description = (
            f"CNR is the difference between the mean HU of the regions “{self.signal}” and “{self.background}”, over "
            "the SD of the latter, unclipped. Any blur raises it."
        )
        return replace(self.card(digest(self.signal, self.background)), description=description)

    def between(self, hu: Image, regions: Mapping[str, np.ndarray]) -> float:
        """Return the CNR of a slice that has these regions, or NaN if it lacks one of the two."""
        if not {self.signal, self.background} <= set(regions):
            return math.nan
        return contrast_to_noise(hu[regions[self.signal]], hu[regions[self.background]])

    def score(self, reference_hu: Image, test_hu: Image, window_hu: Window) -> float:
        return self.between(test_hu, self.pair.regions)


OPTIONAL: dict[str, type[Metric]] = {"rmse": RMSE, "lpips": LPIPS, "dists": DISTS, "sfrc": SFRC}
CNR = ContrastToNoise.name
SFRC_NAMES = (SFRC.name, AddedSFRC.name)


def contrast_to_noise(signal_hu: Image, background_hu: Image) -> float:
    """Return the difference of two regions' means, unsigned, over the background's SD. NaN if that is constant."""
    if not np.ptp(background_hu):
        return math.nan
    contrast_hu = signal_hu.mean(dtype=np.float64) - background_hu.mean(dtype=np.float64)
    return float(abs(contrast_hu) / background_hu.std(ddof=1, dtype=np.float64))
