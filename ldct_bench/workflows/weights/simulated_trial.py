"""Without an example, a stated scale can only be judged by what the network makes of a simulated slice."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from ldct_bench.core.scan import Image, Pair
from ldct_bench.data.index import Pairs
from ldct_bench.denoisers.outputs import why_impossible
from ldct_bench.denoisers.predictor import Predictor
from ldct_bench.metrics.scores import score
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.workflows.weights.customary import COMMONEST, middle_output_hu, suits

SCALE_IN_DOUBT = "scale in doubt"
_SAME_DB, _CLEARLY_BETTER_DB = 0.01, 0.5
_SCALES_SHOWN = 3


@dataclass(frozen=True)
class Trial:
    """What came of it. The `lines` are for the user, and some begin with `warning:`."""

    is_in_doubt: bool
    lines: list[str]


@cache
def simulated_pair() -> Pair:
    fewest = {"doses": [0.25], "train_subjects": 1, "validation_subjects": 1, "test_subjects": 1}
    dataset, index, _ = open_dataset(None, "quick", fewest)
    with tempfile.TemporaryDirectory() as scratch:
        index = dataset.generate(replace(index, entries=index.entries[:1]), Path(scratch), lambda *_: None, False)
        return Pairs(index.entries, Path(scratch))[0]


def _psnr_db(reference_hu: Image, hu: Image) -> float:
    return score(reference_hu, hu, metrics=["psnr"])["psnr"] if np.isfinite(hu).all() else -np.inf


def _other_scales(network: Predictor, pair: Pair, stated_db: float) -> Iterator[str]:
    """Say how the commonest scales do. None is ever chosen by this."""
    others = {
        scale.flags(): _psnr_db(pair.reference.hu[0], middle_output_hu(other, pair.low))
        for scale in COMMONEST
        if suits(scale, network) and (other := network.with_settings(scale.as_settings())).settings != network.settings
    }
    best = sorted(others, key=lambda flags: -others[flags])[:_SCALES_SHOWN]
    yield f"With all else as it is, the best of {len(others)} other customary scales give:"
    yield from (f"  {others[flags]:.2f} dB with {flags}" for flags in best)
    if (better_db := others[best[0]] - stated_db) > _SAME_DB:
        yield (
            f"{'warning' if better_db > _CLEARLY_BETTER_DB else 'note'}: {best[0]} does {better_db:.2f} dB better on a "
            "simulated slice. Check the scale against your training code."
        )
    yield "A simulated slice cannot prove a scale. --example INPUT OUTPUT can."


def try_on_simulated_slice(network: Predictor) -> Trial:
    """Denoise a simulated slice. The scale is in doubt if the slice comes out worse than it went in."""
    pair = simulated_pair()
    output_hu, reference_hu = middle_output_hu(network, pair.low), pair.reference.hu[0]
    before_db, after_db = (_psnr_db(reference_hu, hu) for hu in (pair.low.hu[0], output_hu))
    others = list(_other_scales(network, pair, after_db))
    suspect = f"That is what a wrong --hu-range looks like, and every table will say '{SCALE_IN_DOUBT}'"
    if cause := why_impossible(output_hu, pair.low.hu):
        return Trial(True, [f"warning: on a simulated slice it gives {cause}. {suspect}.", *others])
    lines = [f"A simulated slice at quarter dose goes from {before_db:.2f} to {after_db:.2f} dB."]
    if is_worse := after_db < before_db - _SAME_DB:
        lines.append(f"warning: that is worse than the input. {suspect}.")
    air_hu = float(np.median(output_hu[reference_hu < -950]))
    if air_hu > -900:
        lines.append(f"warning: air comes out at {air_hu:.0f} HU, so scores under a wide window will be poor.")
    return Trial(is_worse, [*lines, *others])
