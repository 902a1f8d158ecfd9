"""Without an example, a stated scale can only be judged by what the network makes of a simulated slice."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from ldct_bench.core.held_files import temporary_folder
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


@dataclass
class Trial:
    """What came of it. The `lines` are for the user, and hold the `warnings` in their places."""

    is_in_doubt: bool
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, warning: str) -> None:
        self.lines.append(f"warning: {warning}")
        self.warnings.append(warning)


@cache
def simulated_pair() -> Pair:
    fewest = {"doses": [0.25], "train_subjects": 1, "validation_subjects": 1, "test_subjects": 1}
    dataset, index, _ = open_dataset(None, "quick", fewest)
    with temporary_folder() as scratch:
        index = dataset.generate(replace(index, entries=index.entries[:1]), scratch, lambda *_: None, False)
        return Pairs(index.entries, scratch)[0]


def _psnr_db(reference_hu: Image, hu: Image) -> float:
    return score(reference_hu, hu, metrics=["psnr"])["psnr"] if np.isfinite(hu).all() else -np.inf


def _other_scales(network: Predictor, pair: Pair, stated_db: float, trial: Trial) -> None:
    """Say how the commonest scales do. None is ever chosen by this."""
    others = {
        scale.flags(): _psnr_db(pair.reference.hu[0], middle_output_hu(other, pair.low))
        for scale in COMMONEST
        if suits(scale, network) and (other := network.with_settings(scale.as_settings())).settings != network.settings
    }
    best = sorted(others, key=lambda flags: -others[flags])[:_SCALES_SHOWN]
    trial.lines.append(f"With all else as it is, the best of {len(others)} other customary scales give:")
    trial.lines += [f"  {others[flags]:.2f} dB with {flags}" for flags in best]
    better_db = others[best[0]] - stated_db
    hint = f"{best[0]} does {better_db:.2f} dB better on a simulated slice. Check the scale against your training code."
    if better_db > _CLEARLY_BETTER_DB:
        trial.warn(hint)
    elif better_db > _SAME_DB:
        trial.lines.append(f"note: {hint}")
    trial.lines.append("A simulated slice cannot prove a scale. --example INPUT OUTPUT can.")


def try_on_simulated_slice(network: Predictor) -> Trial:
    """Denoise a simulated slice. The scale is in doubt if the slice comes out worse than it went in."""
    pair = simulated_pair()
    output_hu, reference_hu = middle_output_hu(network, pair.low), pair.reference.hu[0]
    before_db, after_db = (_psnr_db(reference_hu, hu) for hu in (pair.low.hu[0], output_hu))
    suspect = f"That is what a wrong --hu-range looks like, and every table will say '{SCALE_IN_DOUBT}'"
    cause = why_impossible(output_hu, pair.low.hu)
    trial = Trial(is_in_doubt=bool(cause) or after_db < before_db - _SAME_DB)
    if cause:
        trial.warn(f"on a simulated slice it gives {cause}. {suspect}.")
    else:
        trial.lines.append(f"A simulated slice at quarter dose goes from {before_db:.2f} to {after_db:.2f} dB.")
        if trial.is_in_doubt:
            trial.warn(f"that is worse than the input. {suspect}.")
        if (air_hu := float(np.median(output_hu[reference_hu < -950]))) > -900:
            trial.warn(f"air comes out at {air_hu:.0f} HU, so scores under a wide window will be poor.")
    _other_scales(network, pair, after_db, trial)
    return trial
