"""The check that a network must pass, with its own weights, before it denoises in bfloat16."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ldct_bench.core.scan import Image, Pair
from ldct_bench.denoisers.predictor import Predictor
from ldct_bench.metrics.noise import soft_tissue
from ldct_bench.metrics.scores import score
from ldct_bench.nn.fast_paths import Precision

TOLERANCE_DB, TOLERANCE_HU = 0.02, 0.1


class Drift(NamedTuple):
    """How far an output is from float32's: in PSNR, and in the mean of soft tissue."""

    psnr_db: float
    shift_hu: float

    @classmethod
    def between(cls, pair: Pair, exact_hu: Image, other_hu: Image) -> "Drift":
        """Return the drift between two outputs for one slice that has soft tissue."""
        if not np.isfinite([exact_hu, other_hu]).all():
            return cls(np.nan, np.nan)
        reference = pair.reference.hu[0]
        exact, other = (score(reference, hu, protocol=pair.protocol, metrics=["psnr"]) for hu in (exact_hu, other_hu))
        shift_hu = (other_hu - exact_hu)[soft_tissue(reference)].mean(dtype=np.float64)
        return cls(abs(other["psnr"] - exact["psnr"]), abs(float(shift_hu)))

    @property
    def passes(self) -> bool:
        return self.psnr_db <= TOLERANCE_DB and self.shift_hu <= TOLERANCE_HU


def bfloat16_drift(network: Predictor, pairs: Sequence[Pair]) -> Drift:
    """Return the largest drift on any slice.

    It is NaN, which does not pass, if an output is not finite or no slice has soft tissue.
    """
    before, drifts = network.matmul_precision, []
    precisions: tuple[Precision, ...] = ("float32", "bfloat16")
    try:
        for pair in (pair for pair in pairs if soft_tissue(pair.reference.hu[0]).any()):
            outputs = []
            for precision in precisions:
                network.matmul_precision = precision
                outputs.append(network.denoise(pair.around or pair.low)[pair.centre])
            drifts.append(Drift.between(pair, *outputs))
    finally:
        network.matmul_precision = before
    return Drift(*np.max(drifts or [Drift(np.nan, np.nan)], axis=0).tolist())
