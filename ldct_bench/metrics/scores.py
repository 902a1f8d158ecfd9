"""The seven metrics. x is the reference and y the image under test, both float64 on 0..255.

Each metric is a function of x that returns a function of y, so that work on the reference is done once for
all methods. Borders, downsampling and moments follow the metric authors' own programs.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.scan import Image
from ldct_bench.metrics.filters import Plane, on_device
from ldct_bench.metrics.information import vif, vifs
from ldct_bench.metrics.metric import MetricCard, scorer_of
from ldct_bench.metrics.optional import OPTIONAL, SFRC, AddedSFRC
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.metrics.sfrc import CT_THRESHOLD
from ldct_bench.metrics.similarity import Scorer, fsim, gmsd, ssim


def nrmse(x: Plane) -> Scorer:
    """Return RMSE over the peak, not over the reference's RMS."""
    return lambda y: math.sqrt(((x - y) ** 2).mean()) / 255


def psnr(x: Plane) -> Scorer:
    return lambda y: -20 * math.log10(error) if (error := nrmse(x)(y)) else math.inf


METRICS = {
    "psnr": MetricCard("PSNR", decimals=2, unit="dB"),
    "ssim": MetricCard("SSIM"),
    "gmsd": MetricCard("GMSD", higher_is_better=False),
    "fsim": MetricCard("FSIM"),
    "vif": MetricCard("VIF"),
    "vifs": MetricCard("VIFs"),
    "nrmse": MetricCard("NRMSE", higher_is_better=False),
}
FUNCTIONS = {"psnr": psnr, "ssim": ssim, "gmsd": gmsd, "fsim": fsim, "vif": vif, "vifs": vifs, "nrmse": nrmse}
_MIN_SIDE_PX = {"ssim": 11, "gmsd": 4, "fsim": 4, "vif": 72, "vifs": 41}


def scorer(x: Image, metrics: Iterable[str] = METRICS, device: str = "cpu") -> Callable[[Image], dict[str, float]]:
    """Return a scorer of images against x. A metric that is undefined there, or needs a larger image, is NaN."""
    placed = on_device(x, device)
    ready = {name: FUNCTIONS[name](placed) if min(x.shape) >= _MIN_SIDE_PX.get(name, 1) else None for name in metrics}

    def scores(y: Image) -> dict[str, float]:
        y = on_device(y, device)
        return {name: measure(y) if measure else math.nan for name, measure in ready.items()}

    return scores


def mean_scores(slices: Iterable[dict[str, float]]) -> dict[str, float]:
    """Return each metric's mean over the slices on which it is finite. PSNR is infinite only if it is on all."""
    rows, means = list(slices), {}
    for name in rows[0]:
        defined = [row[name] for row in rows if not math.isnan(row[name])]
        means[name] = float(np.mean(list(filter(math.isfinite, defined)) or defined or math.nan))
    return means


def score(
    reference: ArrayLike,
    test: ArrayLike,
    *,
    protocol: str = "abdomen",
    metrics: Iterable[str] = METRICS,
    sfrc_threshold: float = CT_THRESHOLD,
) -> dict[str, float]:
    """Return each metric's mean over the slices of values that are known to be HU, such as crops and outputs.

    `ldct_bench.score` takes users' arrays, and checks them first.

    Example:
        >>> round(score(np.zeros((8, 8)), np.full((8, 8), 4.0))["psnr"], 6)
        40.0
    """
    x, y = np.asarray(reference, dtype=np.float64), np.asarray(test, dtype=np.float64)
    stacks = [hu[None] if hu.ndim == 2 else hu for hu in (x, y)]
    if stacks[0].shape != stacks[1].shape or stacks[0].ndim != 3 or x.size == 0:
        raise UsageError(f"cannot score {y.shape} against {x.shape}: give slices or stacks of one shape")
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise UsageError("cannot score NaN or infinite pixels: give finite HU")
    names, rule = list(metrics), protocol_named(protocol)
    if AddedSFRC.name in names:
        raise UsageError("sfrc_added needs the input as well: run `ldct-bench evaluate --outputs … --metrics sfrc`")
    for name in set(names) - {*METRICS, *OPTIONAL}:
        raise unknown("metric", name, [*METRICS, *OPTIONAL])
    added = {name: kind() for name, kind in OPTIONAL.items()} | {SFRC.name: SFRC(sfrc_threshold)}

    def of_slice(reference_hu: Image, test_hu: Image) -> dict[str, float]:
        usual = scorer(rule.grey(reference_hu, reference_hu), [name for name in names if name in METRICS])
        usual_scores = usual(rule.grey(test_hu, reference_hu))
        return {
            n: usual_scores[n] if n in usual_scores else scorer_of(added[n], reference_hu, rule)(test_hu) for n in names
        }

    return mean_scores(map(of_slice, *stacks))
