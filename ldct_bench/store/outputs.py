"""Denoised test slices on disk, in under a third of float32's size.

A slice is rounded to the coarsest grid on which its scores stay within `TOLERANCE`. It is an .npz file of:

- `step_hu`: the grid, a power of two.
- `planes`: the four bytes, lowest first, of each pixel's code. The grid's whole numbers are differenced along both
  axes, and a difference d has the code 2d, or −2d − 1 if it is negative.
- `fine`: what is added within regions and masks, in 128ths of a step.

A slice that has to stay exact, and is not in whole HU, is `hu` alone. Either kind may also have:

- `guarded_px`: how many pixels a guard has left as they were in the input.
- `contrast_kept`: the share of a faint lesion's contrast that the method kept, on a slice with lesion sites.
"""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from zipfile import BadZipFile, is_zipfile
from zlib import error as zlib_error

import numpy as np

from ldct_bench.core.array_files import load_npy, load_npz
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import write_bytes
from ldct_bench.core.masks import Pixels
from ldct_bench.core.scan import Image
from ldct_bench.data.index import Region
from ldct_bench.metrics.noise import soft_tissue
from ldct_bench.metrics.protocols import PROTOCOLS

TOLERANCE = 1e-4
"""In dB for PSNR, under every protocol and in every region, and in HU for the shift of soft tissue. The other metrics
run from 0 to 1, and move less."""
BYTES_PER_PX = 1.2
"""Typical, for estimates."""
_FINE, _FINEST_STEP_HU, _MOST_STEPS = 128, 2.0**-12, 2**28

Stored = Mapping[str, np.ndarray]


def _on_grid(hu: Image, step_hu: float, is_fine: np.ndarray) -> Stored:
    steps = hu.astype(np.float64) / step_hu
    whole = np.rint(steps).astype(np.int32)
    differences = np.diff(np.diff(whole, axis=0, prepend=np.int32(0)), axis=1, prepend=np.int32(0))
    codes = np.ascontiguousarray((differences << 1) ^ (differences >> 31), "<i4")
    return {
        "step_hu": np.array(step_hu),
        "planes": np.ascontiguousarray(np.moveaxis(codes[..., None].view(np.uint8), -1, 0)),
        "fine": np.rint((steps - whole) * _FINE * is_fine).astype(np.int8),
    }


def _in_hu(stored: Stored) -> Image:
    if "hu" in stored:
        return stored["hu"]
    codes = np.ascontiguousarray(np.moveaxis(stored["planes"], 0, -1)).view("<u4")[..., 0].astype(np.int64)
    whole = ((codes >> 1) ^ -(codes & 1)).cumsum(axis=0).cumsum(axis=1)
    hu: Image = ((whole + stored["fine"] / _FINE) * stored["step_hu"]).astype(np.float32)
    return hu


def exact(hu: Image) -> Stored:
    is_whole = np.abs(hu).max() < _MOST_STEPS and np.array_equal(hu, np.rint(hu))
    return _on_grid(hu, 1.0, np.array(False)) if is_whole else {"hu": hu}


def rounded(hu: Image, reference_hu: Image, regions: Sequence[Region], masks: Iterable[Pixels] = ()) -> Stored:
    """Round a slice to the coarsest grid that keeps its scores. The reference decides only how fine the grid is."""
    parts: list[tuple[slice, slice] | Pixels] = [np.s_[:, :], *(region.box for region in regions), *masks]
    is_fine = np.zeros(hu.shape, bool)
    for part in parts[1:]:
        is_fine[part] = True
    tissue, truths = soft_tissue(reference_hu), [rule.grey(reference_hu, reference_hu) for rule in PROTOCOLS.values()]

    def measures(image_hu: Image) -> np.ndarray:
        squares = [
            np.square(rule.grey(image_hu, reference_hu) - truth)
            for rule, truth in zip(PROTOCOLS.values(), truths, strict=True)
        ]
        errors = np.maximum(
            [squared_errors[part].mean() for squared_errors in squares for part in parts], np.finfo(float).tiny
        )
        return np.append(10 * np.log10(errors), image_hu[tissue].sum(dtype=np.float64) / max(1, tissue.sum()))

    # Rounding errors average out over the pixels, so a larger slice starts from a coarser grid: 1/8 HU at 512×512.
    unrounded, step_hu = measures(hu), 2.0 ** min(-3, np.floor(np.log2(hu.size) / 2) - 12)
    while step_hu >= max(_FINEST_STEP_HU, np.abs(hu).max() / _MOST_STEPS):
        stored = _on_grid(hu, step_hu, is_fine)
        if np.abs(measures(_in_hu(stored)) - unrounded).max() < TOLERANCE:
            return stored
        step_hu /= 2
    return exact(hu)


def write_output(path: Path, stored: Stored, guarded_px: int = 0, contrast_kept: float | None = None) -> None:
    facts = {"guarded_px": guarded_px or None, "contrast_kept": contrast_kept}
    stated = {name: np.array(value) for name, value in facts.items() if value is not None}
    np.savez_compressed(content := io.BytesIO(), **stored, **stated)  # type: ignore[arg-type]
    write_bytes(path, content.getvalue())


def is_readable(path: Path) -> bool:
    """Tell whether a file is whole. Its list of contents is written last."""
    return is_zipfile(path)


def read_guarded_px(path: Path) -> int:
    return int(load_npz(path, "guarded_px").get("guarded_px", 0))


def read_contrast_kept(path: Path) -> float:
    return float(load_npz(path, "contrast_kept").get("contrast_kept", np.nan))


def read_output(path: Path) -> Image:
    """Read a denoised slice in HU. Before format 3, it was a plain .npy file."""
    try:
        if not path.exists():
            return np.asarray(load_npy(path.with_suffix(".npy")))
        return _in_hu(load_npz(path))
    except (OSError, ValueError, EOFError, KeyError, BadZipFile, zlib_error) as error:
        raise UsageError(f"{path} is missing or damaged: restore it, or run again into a new folder") from error
