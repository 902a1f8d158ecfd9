"""The check that every denoised image passes before it is scored or written."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ldct_bench.core.errors import MethodError
from ldct_bench.core.scan import Image, Scan
from ldct_bench.denoisers.denoiser import Denoiser
from ldct_bench.denoisers.tf32 import tf32

BEYOND_INPUT_HU = 2000.0
"""No denoiser has a reason to leave its input's range by more. A published clip to a window stays within it."""


class OutputError(MethodError, ValueError):
    """A method returned what is no CT image."""


def why_impossible(output_hu: Image, input_hu: Image) -> str | None:
    if not np.isfinite(output_hu).all():
        return "NaN or infinite values"
    lowest, highest = float(input_hu.min()), float(input_hu.max())
    for hu in (float(output_hu.max()), float(output_hu.min())):
        if not lowest - BEYOND_INPUT_HU <= hu <= highest + BEYOND_INPUT_HU:
            return (
                f"{hu:,.0f} HU, over {BEYOND_INPUT_HU:,.0f} HU outside the input's range of {lowest:,.0f} to "
                f"{highest:,.0f} HU"
            )
    return None


def checked_denoise(method: Denoiser, scan: Scan, names: Sequence[str] = ()) -> Image:
    """Denoise a copy of `scan`. `names` say which slices these are.

    Raises:
        OutputError: The result has another shape, or impossible HU.
    """
    names = names or [f"slice {number}" for number in range(len(scan.hu))]
    if len(scan.hu) > 1 and not method.sees_neighbours:
        return np.concatenate(
            [
                checked_denoise(method, single_slice, [slice_name])
                for single_slice, slice_name in zip(scan.slices(), names, strict=True)
            ]
        )
    with np.errstate(over="ignore"), tf32(in_convolutions=False):
        output = np.asarray(method.denoise(replace(scan, hu=scan.hu.copy())), dtype=np.float32)
    if output.shape != scan.hu.shape:
        raise OutputError(f"denoise returned shape {output.shape} for a scan of {scan.hu.shape}")
    ranges_hu = np.column_stack([scan.hu.min(axis=(1, 2)), scan.hu.max(axis=(1, 2))])
    reach = method.neighbours if method.slicewise else len(output)
    for number, (name, hu) in enumerate(zip(names, output, strict=True)):
        if cause := why_impossible(hu, ranges_hu[max(0, number - reach) : number + reach + 1]):
            raise OutputError(f"on {name}, denoise returned {cause}")
    return output
