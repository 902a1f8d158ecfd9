"""The seven metrics. x is the reference and y the image under test, both float64 on 0..255.

Each metric is a function of x that returns a function of y, so that work on the reference is done once for
all methods. Borders, downsampling and moments follow the metric authors' own programs.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ldct_bench.core.errors import UsageError, unknown
from ldct_bench.core.masks import WHOLE, SliceMasks
from ldct_bench.core.scan import Image
from ldct_bench.metrics.filters import Plane, on_device, on_host
from ldct_bench.metrics.information import vif, vifs
from ldct_bench.metrics.metric import MetricCard, scorer_of
from ldct_bench.metrics.optional import OPTIONAL, SFRC, AddedSFRC
from ldct_bench.metrics.pooling import MapScorer
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.metrics.sfrc import CT_THRESHOLD
from ldct_bench.metrics.similarity import Scorer, fsim, gmsd, ssim


def nrmse(x: Plane) -> MapScorer:
    """Return RMSE over the peak, not over the reference's RMS."""
    return MapScorer(lambda y: [(x - y) ** 2], lambda squares: math.sqrt(squares.mean()) / 255)


def psnr(x: Plane) -> MapScorer:
    error = nrmse(x)
    return MapScorer(error.maps, lambda squares: -20 * math.log10(rms) if (rms := error.pool(squares)) else math.inf)


METRICS = {
    "psnr": MetricCard("PSNR", decimals=2, unit="dB"),
    "ssim": MetricCard("SSIM"),
    "gmsd": MetricCard("GMSD", higher_is_better=False),
    "fsim": MetricCard("FSIM"),
    "vif": MetricCard("VIF"),
    "vifs": MetricCard("VIFs"),
    "nrmse": MetricCard("NRMSE", higher_is_better=False),
}
FUNCTIONS: dict[str, Callable[[Plane], Scorer]] = {
    "psnr": psnr,
    "ssim": ssim,
    "gmsd": gmsd,
    "fsim": fsim,
    "vif": vif,
    "vifs": vifs,
    "nrmse": nrmse,
}
IN_MASKS = ("psnr", "ssim", "gmsd", "fsim", "nrmse")
"""VIF and VIFs are not among them: their coarse scales are wider than most organs."""
_MIN_SIDE_PX = {"ssim": 11, "gmsd": 4, "fsim": 4, "vif": 72, "vifs": 41}


def mask_scorer(
    x: Image, masks: SliceMasks, metrics: Iterable[str] = METRICS, device: str = "cpu"
) -> Callable[[Image], dict[str, dict[str, float]]]:
    """Return a scorer of images against x, by region and metric: in the whole slice, and in each mask.

    Each map is computed once, and pooled for all of them. A metric that is undefined, or needs a larger image, is NaN.
    """
    placed = on_device(x, device)
    ready = {name: FUNCTIONS[name](placed) if min(x.shape) >= _MIN_SIDE_PX.get(name, 1) else None for name in metrics}
    cells = {
        name: {mask: measure.cells(pixels, x.shape) for mask, pixels in masks.items()}
        for name, measure in ready.items()
        if isinstance(measure, MapScorer)
    }

    def scores(y: Image) -> dict[str, dict[str, float]]:
        y = on_device(y, device)
        values = {WHOLE: dict.fromkeys(ready, math.nan)}
        values |= {mask: {name: math.nan for name in ready if name in IN_MASKS} for mask in masks}
        for name, measure in ready.items():
            if isinstance(measure, MapScorer):
                values[WHOLE][name] = measure.pool(*(maps := measure.maps(y)))
                maps = list(map(on_host, maps)) if masks else ()
                for mask in masks:
                    values[mask][name] = measure.pooled(maps, cells[name][mask])
            elif measure:
                values[WHOLE][name] = measure(y)
        return values

    return scores


def scorer(x: Image, metrics: Iterable[str] = METRICS, device: str = "cpu") -> Callable[[Image], dict[str, float]]:
    """Return a scorer of whole images against x."""
    by_region = mask_scorer(x, {}, metrics, device)
    return lambda y: by_region(y)[WHOLE]


def mean_scores(slices: Iterable[dict[str, float]]) -> dict[str, float]:
    """Return each metric's mean over the slices on which it is finite. PSNR is infinite only if it is on all."""
    rows, means = list(slices), {}
    for name in dict.fromkeys(name for row in rows for name in row):
        defined = [row[name] for row in rows if not math.isnan(row.get(name, math.nan))]
        means[name] = float(np.mean(list(filter(math.isfinite, defined)) or defined or math.nan))
    return means


def score_slice(
    reference_hu: Image,
    test_hu: Image,
    masks: SliceMasks,
    protocol: str,
    names: Sequence[str],
    sfrc_threshold: float = CT_THRESHOLD,
) -> dict[str, dict[str, float]]:
    """Score one slice of HU by built-in metrics, by region and metric. A mask has those that are defined in it."""
    rule = protocol_named(protocol)
    if AddedSFRC.name in names:
        raise UsageError("sfrc_added needs the input as well: run `ldct-bench evaluate --outputs … --metrics sfrc`")
    for name in set(names) - {*METRICS, *OPTIONAL}:
        raise unknown("metric", name, [*METRICS, *OPTIONAL])
    added = {name: kind() for name, kind in OPTIONAL.items()} | {SFRC.name: SFRC(sfrc_threshold)}
    usual = mask_scorer(rule.grey(reference_hu, reference_hu), masks, [name for name in names if name in METRICS])
    values = usual(rule.grey(test_hu, reference_hu))
    for name in (name for name in names if name not in METRICS):
        metric = added[name]
        values[WHOLE][name] = scorer_of(metric, reference_hu, rule)(test_hu)
        for mask, pixels in masks.items() if metric.is_pixelwise else ():
            values[mask][name] = scorer_of(metric, reference_hu, rule, pixels)(test_hu)
    return {region: {name: scores[name] for name in names if name in scores} for region, scores in values.items()}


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
    names = list(metrics)
    return mean_scores(
        score_slice(full, low, {}, protocol, names, sfrc_threshold)[WHOLE] for full, low in zip(*stacks, strict=True)
    )
