"""The few validation crops on which checkpoints are chosen and classical methods are tuned."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ldct_bench.core.sampling import evenly_spaced
from ldct_bench.core.scan import BODY_HU, Image, Pair, Scan
from ldct_bench.metrics.scores import mean_scores, score


def doses_of(pairs: Sequence[Pair]) -> list[float | None]:
    """Return each pair's dose. A sequence that lists its `doses` is not read."""
    return getattr(pairs, "doses", None) or [pair.low.dose for pair in pairs]


def pairs_by_dose(pairs: Sequence[Pair], most: int) -> dict[float | None, list[Pair]]:
    """Group pairs by their dose, and keep at most `most` of each.

    Example:
        >>> pairs = [ldct_bench.Pair(ldct_bench.Scan(low_hu, dose=0.25), ldct_bench.Scan(reference_hu))]
        >>> list(ldct_bench.pairs_by_dose(pairs, most=8))
        [0.25]
    """
    doses = doses_of(pairs)
    return {
        dose: [pairs[n] for n in evenly_spaced([n for n, other in enumerate(doses) if other == dose], most)]
        for dose in dict.fromkeys(doses)
    }


def tuning_pairs_by_dose(train: Sequence[Pair], validation: Sequence[Pair]) -> dict[float | None, list[Pair]]:
    """Choose up to 16 pairs of each training dose, to tune one number on. Validation slices alone are too few.

    Example:
        >>> pairs = [ldct_bench.Pair(ldct_bench.Scan(low_hu, dose=0.25), ldct_bench.Scan(reference_hu))]
        >>> list(ldct_bench.tuning_pairs_by_dose(train=pairs, validation=[]))
        [0.25]
    """
    validating = pairs_by_dose(validation, most=8)
    return {dose: [*pairs, *validating.get(dose, [])] for dose, pairs in pairs_by_dose(train, most=8).items()}


def central_crop(pair: Pair, side_px: int) -> Pair:
    """Crop a pair to the square around the body's centre of mass.

    Example:
        >>> pairs = [ldct_bench.Pair(ldct_bench.Scan(low_hu, dose=0.25), ldct_bench.Scan(reference_hu))]
        >>> ldct_bench.central_crop(pairs[0], 32).low.hu.shape
        (1, 32, 32)
    """
    shape = pair.low.hu.shape[1:]
    tissue = np.argwhere(pair.low.hu[0] > BODY_HU)
    centre = tissue.mean(axis=0) if len(tissue) else np.divide(shape, 2)
    top, left = np.clip(centre.astype(int) - side_px // 2, 0, np.maximum(np.subtract(shape, side_px), 0))
    box = np.s_[:, top : top + side_px, left : left + side_px]
    low, reference = (replace(scan, hu=scan.hu[box], projections=None) for scan in (pair.low, pair.reference))
    around, references = (
        scan and replace(scan, hu=scan.hu[box], projections=None) for scan in (pair.around, pair.reference_around)
    )
    return replace(pair, low=low, reference=reference, around=around, reference_around=references)


def validate(denoise: Callable[[Scan], Image], pairs: Sequence[Pair], metrics: Sequence[str]) -> dict[str, float]:
    """Return mean scores under each pair's protocol; all NaN if an output is not finite.

    A pair whose input already equals its reference in the window, as air does, says nothing and is left out.
    """
    rows = [dict.fromkeys(metrics, np.nan)]
    for pair in pairs:
        if not np.isfinite(output := denoise(pair.around or pair.low)[pair.centre]).all():
            return rows[0]
        if score(pair.reference.hu, pair.low.hu, protocol=pair.protocol, metrics=["nrmse"])["nrmse"]:
            rows.append(score(pair.reference.hu, output, protocol=pair.protocol, metrics=metrics))
    return mean_scores(rows)


def mean_psnr(denoise: Callable[[Scan], Image], pairs: Sequence[Pair]) -> float:
    """Score a function by its mean PSNR on pairs, under each pair's protocol.

    Example:
        >>> pairs = [ldct_bench.Pair(ldct_bench.Scan(low_hu, dose=0.25), ldct_bench.Scan(reference_hu))]
        >>> input_psnr = ldct_bench.mean_psnr(lambda scan: scan.hu, pairs)
    """
    return validate(denoise, pairs, ["psnr"])["psnr"]
