"""The masks of test slices, beside a run's images.

A slice's masks are one .npz file, which is named by a hash of its content. So scoring.json tells which masks were
scored without holding a pixel, and new masks overwrite none that it still names. The file has:

- `names`, and `areas_px` for the number of each one's pixels.
- `steps`: (2, pixels), the row and the column of each pixel, less those of the pixel before it.
"""

import hashlib
import io
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as zlib_error

import numpy as np

from ldct_bench.core.array_files import load_npz
from ldct_bench.core.errors import UsageError
from ldct_bench.core.files import digest, write_bytes
from ldct_bench.core.held_files import remove
from ldct_bench.core.masks import SliceMasks
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import ScoringRecord


def _file(run: RunFolder, content_hash: str) -> Path:
    return run.masks / f"{content_hash}.npz"


def _content_hash(names: list[str], areas_px: list[int], steps: np.ndarray) -> str:
    return digest(names, areas_px, hashlib.sha256(steps.tobytes()).hexdigest())


def write_masks(run: RunFolder, masks: SliceMasks) -> str:
    """Store a slice's masks, and return their hash."""
    names, areas_px = list(masks), [len(rows) for rows, _ in masks.values()]
    steps = np.diff(np.hstack([np.array(pixels) for pixels in masks.values()]), prepend=0).astype("<i2")
    np.savez_compressed(content := io.BytesIO(), names=names, areas_px=areas_px, steps=steps)
    write_bytes(_file(run, content_hash := _content_hash(names, areas_px, steps)), content.getvalue())
    return content_hash


def read_masks(run: RunFolder, scoring: ScoringRecord, number: int) -> SliceMasks:
    """Read the masks of a test pair, in the order of `scoring.masks`."""
    if not (content_hash := scoring.mask_hashes.get(number)):
        return {}
    damaged = UsageError(f"{_file(run, content_hash)} is missing or damaged: give --masks again, or --masks none")
    try:
        stored = load_npz(_file(run, content_hash))
        names, areas_px, steps = stored["names"].tolist(), stored["areas_px"].tolist(), stored["steps"]
    except (OSError, ValueError, EOFError, KeyError, BadZipFile, zlib_error) as error:
        raise damaged from error
    if _content_hash(names, areas_px, steps) != content_hash:
        raise damaged
    pixels = dict(zip(names, np.split(steps.cumsum(axis=1), np.cumsum(areas_px)[:-1], axis=1), strict=True))
    return {name: (pixels[name][0], pixels[name][1]) for name in scoring.masks if name in pixels}


def copy_masks(source: RunFolder, scoring: ScoringRecord, target: RunFolder) -> None:
    for content_hash, number in {value: key for key, value in scoring.mask_hashes.items()}.items():
        read_masks(source, scoring, number)  # refuses a damaged file
        write_bytes(_file(target, content_hash), _file(source, content_hash).read_bytes())


def remove_unused_masks(run: RunFolder, scoring: ScoringRecord) -> None:
    used = set(scoring.mask_hashes.values())
    for file in run.masks.glob("*.npz"):
        if file.stem not in used:
            remove(file)
