"""A slice, and what the user's own program made of it. An import that reproduces it is verified."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ldct_bench.core.errors import UsageError
from ldct_bench.core.scan import PADDING_HU, Image, Scan
from ldct_bench.data.io import hounsfield
from ldct_bench.data.io.scans import read_scan
from ldct_bench.data.survey import survey_path
from ldct_bench.denoisers.predictor import Predictor
from ldct_bench.nn.tiling import tile_shape
from ldct_bench.workflows.weights.customary import CROP_PX, crop_around, middle_output_hu

ExampleImage = str | os.PathLike[str] | ArrayLike
TOLERANCE_HU = 1.0
_NORMALISED_SPAN = 30.0


def _slices_hu(image: ExampleImage, role: str) -> Image:
    """Read a file as it is, with no judgement of its scale: an output may be clipped to a window without air."""
    if isinstance(image, str | os.PathLike):
        series = survey_path(Path(image), {"hu_scale": hounsfield.AS_HU}).series()
        if len(series) != 1:
            raise UsageError(f"{image} holds {len(series)} series: give one slice as the example's {role}")
        return read_scan(series[0]).hu
    try:
        return Scan(np.squeeze(np.asarray(image, np.float32))).hu
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"cannot use the example's {role} ({error}): give a slice, as an array or a file") from None


@dataclass(frozen=True)
class Distance:
    """How far a network's output lies from the example's, as an RMS.

    Attributes:
        in_window_hu: Within the range of the example's output, which its program may have clipped for display.
    """

    in_window_hu: float
    everywhere_hu: float

    @property
    def reproduces(self) -> bool:
        return self.in_window_hu <= TOLERANCE_HU

    @property
    def order(self) -> tuple[float, float]:
        """For sorting, with what rounding explains left out."""
        return round(self.in_window_hu, 2), round(self.everywhere_hu, 2)


@dataclass(frozen=True)
class Example:
    """`output_hu` is of the middle slice of `scan`, whose others are its neighbours."""

    scan: Scan
    output_hu: Image

    @classmethod
    def read(cls, low: ExampleImage, output: ExampleImage, dose: float, neighbours: int) -> Self:
        """Read and check an example's input and output. Of a stack, the middle slice is taken."""
        low_hu, output_hu = _slices_hu(low, "input"), _slices_hu(output, "output")
        is_a_middle_slice = len(output_hu) == 1 and len(low_hu) % 2
        if low_hu.shape[1:] != output_hu.shape[1:] or not (len(output_hu) == len(low_hu) or is_a_middle_slice):
            raise UsageError(f"the example's input is {low_hu.shape} and its output {output_hu.shape}: give one slice")
        if cause := hounsfield.why_not_hu(low_hu):
            raise UsageError(f"the example's input cannot be HU ({cause}): give a whole slice, before your scaling")
        if np.ptp(output_hu) < _NORMALISED_SPAN:
            raise UsageError(
                f"the example's output runs from {output_hu.min():.3g} to {output_hu.max():.3g}: give it in HU, after "
                "your program has undone its scaling"
            )
        middle = len(low_hu) // 2
        around = np.pad(np.arange(len(low_hu)), neighbours, mode="reflect")[middle : middle + 2 * neighbours + 1]
        example = cls(Scan(low_hu[around], dose=dose), output_hu[len(output_hu) // 2])
        if example._distance(low_hu[middle], example.output_hu).in_window_hu <= 2 * TOLERANCE_HU:
            raise UsageError(
                "the example's output hardly differs from its input, so it would prove nothing: give a noisy slice, "
                "and what your program made of it"
            )
        return example

    @cached_property
    def window_hu(self) -> tuple[float, float]:
        return float(self.output_hu.min()), float(self.output_hu.max())

    @cached_property
    def _crop(self) -> tuple[slice, slice]:
        """Where the program changed the slice most."""
        change_hu = np.abs(self.output_hu - self.scan.hu[len(self.scan.hu) // 2].clip(*self.window_hu))
        row, column = np.unravel_index(ndimage.uniform_filter(change_hu, CROP_PX // 2).argmax(), change_hu.shape)
        return crop_around(int(row), int(column), change_hu.shape)

    def _distance(self, ours_hu: Image, theirs_hu: Image) -> Distance:
        """Pixels that both clip would make any error look small, and are left out."""
        if not np.isfinite(ours_hu).all():
            return Distance(math.inf, math.inf)
        clipped_hu = ours_hu.clip(*self.window_hu).astype(np.float64)
        counted = ~((clipped_hu == theirs_hu) & np.isin(theirs_hu, self.window_hu))
        in_window_hu = math.sqrt(np.square(clipped_hu - theirs_hu).sum() / max(1, counted.sum()))
        # Files hold nothing below air.
        everywhere_hu = math.sqrt(
            np.mean(np.square(ours_hu.clip(PADDING_HU) - theirs_hu.clip(PADDING_HU), dtype=float))
        )
        return Distance(in_window_hu, everywhere_hu)

    def distance(self, network: Predictor) -> Distance:
        return self._distance(middle_output_hu(network, self.scan), self.output_hu)

    def rough_distance(self, network: Predictor) -> Distance:
        """Measure on the inner part of a crop, which is quick, but misses what a network takes from further away."""
        if network.tile_px and max(tile_shape(network.tile_px)) > CROP_PX:  # a crop would take a whole tile too
            return self.distance(network)
        theirs_hu = self.output_hu[self._crop]
        inner = tuple(
            slice(None) if side == whole else slice(side // 4, side - side // 4)
            for side, whole in zip(theirs_hu.shape, self.output_hu.shape, strict=True)
        )
        return self._distance(middle_output_hu(network, self.scan, self._crop)[inner], theirs_hu[inner])
