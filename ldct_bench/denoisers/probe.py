"""A model's output for a small synthetic slice. Weights hold it, and every load must give it again."""

from dataclasses import dataclass, replace

import numpy as np

from ldct_bench.core.errors import MethodError
from ldct_bench.core.scan import Image, Projections, Scan
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.seeding import seeded_globals
from ldct_bench.denoisers.tf32 import tf32
from ldct_bench.imaging.toy_scans import phantom

ROUNDING_HU = 0.05
"""RMS. Other processors, threads and devices stay well within it, unless a method follows near ties."""
_LEAST_REMOVED_HU = 10.0
"""A method that is tuned for less noise than the slice has removes little of it, and meets as many ties."""
_PIXEL_MM = 0.8


def rms_apart_hu(output_hu: Image, expected_hu: Image) -> float:
    """Return the RMS difference. Beyond 1,000 HU it is relative, as rounding is. NaN equals only NaN."""
    if output_hu.shape != expected_hu.shape:
        return np.inf
    output_hu, expected_hu = (np.nan_to_num(hu.astype(np.float64), nan=1e9) for hu in (output_hu, expected_hu))
    return float(np.sqrt(np.mean(np.square((output_hu - expected_hu) / np.maximum(1, np.abs(expected_hu) / 1000)))))


def _projected(scan: Scan) -> Scan:
    from ldct_bench.imaging.fanbeam import FanBeam, Grid, hu_to_attenuation

    grid = Grid((scan.hu.shape[1], scan.hu.shape[2]), (_PIXEL_MM, _PIXEL_MM))
    fan = FanBeam.covering(grid, 1)
    line_integrals = np.stack([fan.project(hu_to_attenuation(hu), grid) for hu in scan.hu])
    return replace(scan, projections=Projections(line_integrals, fan.pitch_rad))


def _output_hu(method: Denoiser, input_hu: Image, dose: float | None, seed: int = 0) -> Image:
    positions_mm = tuple(2.0 * number for number in range(len(input_hu)))
    scan = Scan(input_hu.copy(), (_PIXEL_MM, _PIXEL_MM), positions_mm, dose)
    with seeded_globals(seed), np.errstate(over="ignore"), tf32(in_convolutions=False):
        return np.array(method.denoise(_projected(scan) if method.uses_projections else scan), np.float32, order="C")


@dataclass(frozen=True)
class Probe:
    """The output is by torch's own kernels, in float32.

    Attributes:
        spread_hu: How far apart two calls are, for a method that draws random numbers. Devices draw different ones.
    """

    input_hu: Image
    output_hu: Image
    dose: float | None
    spread_hu: float

    @classmethod
    def of(cls, method: Denoiser, dose: float | None) -> "Probe":
        side_px, slices = method.probe_px, 2 * method.neighbours * method.sees_neighbours + 1
        input_hu = phantom(0, (slices, side_px, side_px))[0].hu
        try:
            with method.without_fast_paths():
                output_hu, again_hu = (_output_hu(method, input_hu, dose, seed) for seed in (0, 1))
        except Exception as error:  # of a user's code
            raise MethodError(
                f"denoise fails on the {side_px}×{side_px} synthetic slice that proves its weights "
                f"({type(error).__name__}: {error}): if it takes only some sizes, set probe_px to one"
            ) from error
        return cls(input_hu, output_hu, dose, rms_apart_hu(again_hu, output_hu))

    def tolerance_hu(self, method: Denoiser) -> float:
        removed_hu = max(rms_apart_hu(self.input_hu, self.output_hu), _LEAST_REMOVED_HU)
        return max(ROUNDING_HU, 2 * self.spread_hu, method.rounding_share * removed_hu)

    def apart_hu(self, method: Denoiser) -> float:
        """Repeat it, and return how far the output now lies from the one that it holds."""
        return rms_apart_hu(_output_hu(method, self.input_hu, self.dose), self.output_hu)
