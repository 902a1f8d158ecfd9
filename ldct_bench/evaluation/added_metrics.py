"""Scoring a run folder by the metrics that are added to the seven. Each job keeps each metric's scores in a file."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest
from ldct_bench.core.scan import Image
from ldct_bench.data.index import Entry, Region
from ldct_bench.denoisers.tf32 import tf32
from ldct_bench.imaging.toy_scans import phantom
from ldct_bench.metrics.metric import Metric, MetricCard, scorer_of
from ldct_bench.metrics.optional import CNR, contrast_to_noise
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.registry.sources import metric_hash
from ldct_bench.store.folder import RunFolder, read_array
from ldct_bench.store.records import JobRecord, ScoringRecord


def cnr_card(signal: str, background: str) -> MetricCard:
    description = (
        f"CNR is the difference between the mean HU of the regions “{signal}” and “{background}”, over the SD of the "
        "latter, unclipped. Any blur raises it."
    )
    return MetricCard("CNR", decimals=2, description=description, source=digest(signal, background))


def cnr_of(hu: Image, regions: Sequence[Region], names: Sequence[str]) -> float:
    """Return the CNR between the two named regions, or NaN for a slice that lacks one of them."""
    boxes = {region.name: region.box for region in regions}
    return contrast_to_noise(*(hu[boxes[name]] for name in names)) if set(names) <= set(boxes) else math.nan


@contextmanager
def _blamed_on(name: str, where: str, *, device_may_be_full: bool = False) -> Iterator[None]:
    try:
        yield
    except (UsageError, OSError):
        raise
    except Exception as error:
        if device_may_be_full and isinstance(error, RuntimeError):
            raise
        raise UsageError(
            f"the metric {name} failed on {where} ({type(error).__name__}: {error}): fix it, or give --metrics none"
        ) from error


def _kind(name: str) -> type[Metric]:
    if not (kind := next((kind for kind in registry.metrics() if kind.name == name), None)):
        raise UsageError(f"this run has the metric {name}: name its file with --plugin, or give --metrics none")
    return kind


def _loaded(name: str, device: str) -> Metric:
    metric = _kind(name)()
    metric.device = device
    return metric


def probed_card(name: str) -> MetricCard:
    """Score a synthetic pair, which goes into the card's `source`.

    Missing weights and mistakes in a user's metric show here, and not after a day's training.
    """
    _kind(name).card()
    with _blamed_on(name, "a trial image"):
        metric = _loaded(name, "cpu")
        low, full = phantom(0, (1, side_px := max(64, metric.min_side_px), side_px))
        score = scorer_of(metric, full.hu[0], PROTOCOLS["abdomen"])(low.hu[0])
    return metric.card(metric_hash(type(metric), score))


def slice_scorer(
    run: RunFolder, name: str, scoring: ScoringRecord, device: str
) -> Callable[[Entry, Sequence[tuple[JobRecord, int, float | None]]], list[tuple[str, tuple[Any, ...]]]]:
    """Return a function that scores all outputs of one reference. Each row comes with the name of its job."""
    metric = None if name == CNR else _loaded(name, device)

    def measures(entry: Entry, regions: Sequence[Region]) -> Iterator[tuple[str, str, Callable[[Image], float]]]:
        """Yield a scorer for each region and protocol, one at a time, since each may hold the reference's features."""
        reference_hu = read_array(run.reference(entry))
        for protocol in dict.fromkeys((entry.protocol, *scoring.protocols)):
            if metric is None:
                yield "whole", protocol, lambda hu: cnr_of(hu, regions, scoring.cnr_regions or ())
                continue
            for region, box in ({"whole": np.s_[:, :]} | {region.name: region.box for region in regions}).items():
                yield region, protocol, scorer_of(metric, reference_hu, PROTOCOLS[protocol], box)

    def rows(entry: Entry, outputs: Sequence[tuple[JobRecord, int, float | None]]) -> list[tuple[str, tuple[Any, ...]]]:
        images = [(job.name, dose, run.output_hu(job, number)) for job, number, dose in outputs]
        where = f"{entry.subject}, slice {entry.slice}"
        with _blamed_on(name, where, device_may_be_full=device != "cpu"), tf32(in_convolutions=False):
            return [
                (job, ("scores", *entry.place, dose, region, protocol, name, measure(hu)))
                for region, protocol, measure in measures(entry, scoring.regions.get(outputs[0][1], ()))
                for job, dose, hu in images
            ]

    return rows
