"""The contract for a metric that is added to the seven, and what reports know of any metric."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from ldct_bench.core.citation import Citation
from ldct_bench.core.errors import UsageError
from ldct_bench.core.masks import Pixels
from ldct_bench.core.scan import Image
from ldct_bench.metrics.protocols import PROTOCOLS, Protocol

Window = tuple[float, float]


@dataclass(frozen=True)
class MetricCard:
    """What reports know of a metric.

    `source` tells two definitions of one name apart. Unless it `ranks`, no method is called the best by it.
    """

    title: str
    higher_is_better: bool = True
    decimals: int = 4
    unit: str = ""
    description: str = ""
    citation: Citation | None = None
    source: str = ""
    ranks: bool = True

    @property
    def label(self) -> str:
        unit = f" ({self.unit})" if self.unit else ""
        return f"{self.title}{unit} {'↑' if self.higher_is_better else '↓'}"


class PairContext(NamedTuple):
    """What a run knows of a test pair beside its reference: the unclipped input, and its regions by name."""

    input_hu: Image
    regions: Mapping[str, np.ndarray]


class Metric(ABC):
    """A score of an image against its reference. Register it, and name it in `--metrics`.

    Attributes:
        higher_is_better: Its direction. There is no default.
        range: The least and the most that it can be. A score outside is an error.
        decimals: How many are printed.
        min_side_px: On a smaller image or region it is missing.
        is_pixelwise: It does not depend on where pixels lie. Only then is it scored in masks, whose pixels it is
            given as 1-D arrays.
        description: A sentence for the methods paragraph.
        whole_slice: It is given whole slices, unclipped under every protocol, and is not scored in regions.
        needs_pair: It reads `pair`, so only a run can be scored by it.
        pair: The `input_hu` of the slice that is being scored, and its `regions` by name. Each marks the pixels
            of a box or a mask, in a boolean image.
        device: Where it may compute.

    Example:
        >>> class LargestError(Metric):
        ...     higher_is_better, range = False, (0, math.inf)
        ...
        ...     def score(self, reference_hu, test_hu, window_hu):
        ...         return abs(test_hu - reference_hu).max()
        >>> int(LargestError().score(np.zeros((2, 2)), np.eye(2), (-160, 240)))
        1
    """

    name: ClassVar[str] = ""
    title: ClassVar[str] = ""
    unit: ClassVar[str] = ""
    higher_is_better: ClassVar[bool]
    range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    decimals: ClassVar[int] = 4
    min_side_px: ClassVar[int] = 1
    is_pixelwise: ClassVar[bool] = False
    description: ClassVar[str] = ""
    citation: ClassVar[Citation | None] = None
    whole_slice: ClassVar[bool] = False
    needs_pair: ClassVar[bool] = False
    pair: PairContext
    device = "cpu"

    @abstractmethod
    def score(self, reference_hu: Image, test_hu: Image, window_hu: Window) -> float:
        """Return the score of one slice or region, or NaN where it is undefined.

        Both images are float64 HU, clipped as the protocol clips. `window_hu` is what the protocol maps to black and
        white, so its width is the peak.
        """

    def against(self, reference_hu: Image, window_hu: Window) -> Callable[[Image], float]:
        """Return a scorer of images against one reference.

        Override it to do the work on a reference once for all methods.
        """
        return partial(_score_against_copy, self, reference_hu, window_hu)

    @classmethod
    def card(cls, source: str = "") -> MetricCard:
        if not isinstance(getattr(cls, "higher_is_better", None), bool) or cls.__abstractmethods__:
            raise UsageError(f"the metric {cls.name} needs `higher_is_better = True` or `False`, and a `score`")
        return MetricCard(
            cls.title, cls.higher_is_better, cls.decimals, cls.unit, cls.description, cls.citation, source
        )


def _score_against_copy(metric: Metric, reference_hu: Image, window_hu: Window, test_hu: Image) -> float:
    """Score against a copy of the reference, since a metric that wrote into it would change the next method's score."""
    return metric.score(reference_hu.copy(), test_hu, window_hu)


def scorer_of(
    metric: Metric, reference_hu: Image, protocol: Protocol, box: tuple[slice, slice] | Pixels = np.s_[:, :]
) -> Callable[[Image], float]:
    """Return a function that scores `box` of whole, unclipped slices. It may be a mask, if `is_pixelwise`."""
    if min(reference_hu[box].shape) < metric.min_side_px:
        return lambda _: math.nan
    if metric.whole_slice:
        protocol = PROTOCOLS["reference-peak"]  # which clips nothing
    measure = metric.against(protocol.clipped(reference_hu[box]), protocol.black_and_white_hu(reference_hu))
    low, high = metric.range

    def score(test_hu: Image) -> float:
        value = float(measure(protocol.clipped(test_hu[box])))
        if value < low - 1e-6 or value > high + 1e-6:
            raise ValueError(f"{value:g} lies outside its range of {low:g} to {high:g}")
        return value

    return score
