"""Scoring a run folder by the metrics that are added to the seven. Each job keeps each metric's scores in a file."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ldct_bench import registry
from ldct_bench.core.errors import UsageError
from ldct_bench.core.masks import Pixels
from ldct_bench.core.scan import Image
from ldct_bench.data.index import Entry
from ldct_bench.denoisers.tf32 import tf32
from ldct_bench.evaluation import radiomic_features
from ldct_bench.evaluation.regions import region_pixels
from ldct_bench.imaging.toy_scans import phantom
from ldct_bench.metrics.metric import Metric, MetricCard, PairContext, scorer_of
from ldct_bench.metrics.optional import SFRC, AddedSFRC, Configured, ContrastToNoise
from ldct_bench.metrics.protocols import PROTOCOLS
from ldct_bench.metrics.radiomics import RADIOMICS
from ldct_bench.registry.sources import metric_hash
from ldct_bench.store.folder import RunFolder, read_array
from ldct_bench.store.masks import read_masks
from ldct_bench.store.records import JobRecord, ScoringRecord


def configured(scoring: ScoringRecord) -> dict[str, Configured]:
    """Return the run's built-in metrics that have settings, by name."""
    metrics: list[Configured] = [ContrastToNoise(*scoring.cnr_regions)] if scoring.cnr_regions else []
    if scoring.sfrc_threshold:
        metrics += [SFRC(scoring.sfrc_threshold), AddedSFRC(scoring.sfrc_threshold)]
    return {metric.name: metric for metric in metrics}


def cnr_of(hu: Image, regions: Mapping[str, np.ndarray], names: Sequence[str]) -> float:
    """Return the CNR between the two named regions, or NaN for a slice that lacks one of them."""
    return ContrastToNoise(*names).between(hu, regions)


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
    if name == RADIOMICS:
        return radiomic_features.probed_card()
    _kind(name).card()
    with _blamed_on(name, "a trial image"):
        metric = _loaded(name, "cpu")
        low, full = phantom(0, (1, side_px := max(64, metric.min_side_px), side_px))
        metric.pair = PairContext(low.hu[0], {})
        score = scorer_of(metric, full.hu[0], PROTOCOLS["abdomen"])(low.hu[0])
    return metric.card(metric_hash(type(metric), score))


def slice_scorer(
    run: RunFolder, name: str, scoring: ScoringRecord, device: str
) -> Callable[[Entry, Sequence[tuple[JobRecord, int, float | None]]], list[tuple[str, tuple[Any, ...]]]]:
    """Return a function that scores all outputs of one reference. Each row comes with the name of its job."""
    if name == RADIOMICS:
        return partial(radiomic_features.output_rows, run, scoring)
    metric = configured(scoring).get(name) or _loaded(name, device)

    def measures(entry: Entry, number: int) -> Iterator[tuple[str, Sequence[str], Callable[[Image], float]]]:
        """Yield each region's scorers with the protocols that they serve, singly: each may hold large features."""
        reference_hu, boxes = read_array(run.reference(entry)), scoring.regions.get(number, ())
        protocols = list(dict.fromkeys((entry.protocol, *scoring.protocols)))
        if metric.needs_pair:
            metric.pair = PairContext(read_array(run.input(number)), region_pixels(run, scoring, number, entry))
        if metric.whole_slice:
            yield "whole", protocols, scorer_of(metric, reference_hu, PROTOCOLS[entry.protocol])
            return
        parts: dict[str, tuple[slice, slice] | Pixels] = {"whole": np.s_[:, :]}
        parts |= {region.name: region.box for region in boxes}
        if metric.is_pixelwise:
            parts |= read_masks(run, scoring, number)
        for protocol in protocols:
            for region, part in parts.items():
                yield region, [protocol], scorer_of(metric, reference_hu, PROTOCOLS[protocol], part)

    def rows(entry: Entry, outputs: Sequence[tuple[JobRecord, int, float | None]]) -> list[tuple[str, tuple[Any, ...]]]:
        # The doses share the work on their reference, unless the metric reads each one's input.
        images_by_pair, scored = defaultdict(list), list[tuple[str, tuple[Any, ...]]]()
        for job, number, dose in outputs:
            pair = number if metric.needs_pair else outputs[0][1]
            images_by_pair[pair].append((job.name, dose, run.output_hu(job, number)))
        where = f"{entry.subject}, slice {entry.slice}"
        with _blamed_on(name, where, device_may_be_full=device != "cpu"), tf32(in_convolutions=False):
            for pair, images in images_by_pair.items():
                for region, protocols, measure in measures(entry, pair):
                    values = [(job_name, dose, measure(hu)) for job_name, dose, hu in images]
                    scored += [
                        (job_name, ("scores", *entry.place, dose, region, protocol, name, value))
                        for protocol in protocols
                        for job_name, dose, value in values
                    ]
        return scored

    return rows
