"""One pass over every pair's pixels: a fingerprint of the data, and the pairs that look wrong."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ldct_bench.core.scan import BODY_HU, Image
from ldct_bench.core.threads import in_threads
from ldct_bench.data.index import Entry
from ldct_bench.data.io.images import pixel_hash, read_hu, tells_a_subject
from ldct_bench.metrics.protocols import protocol_named
from ldct_bench.metrics.scores import psnr

Fault = Literal["identical", "misaligned", "mismatched", "swapped", "copied", "a slice ahead", "a slice behind"]
FAULTS: dict[Fault, str] = {
    "identical": "identical pair",
    "misaligned": "misaligned pair",
    "mismatched": "misaligned pair, showing different anatomy or HU",
    "swapped": "pair whose reference is the noisier image",
    "copied": "pair whose reference is also another subject's",
    "a slice ahead": "pair whose low dose is nearer to the next reference than to its own",
    "a slice behind": "pair whose low dose is nearer to the previous reference than to its own",
}
PAIRS_AT_ONCE = 32
"""A thread takes so many in a row, and so has each one's neighbours at hand."""


def _block_means(hu: Image) -> Image:
    rows, columns = (side // 4 * 4 for side in hu.shape)
    strips = hu[:rows, :columns].reshape(rows // 4, 4, columns).sum(axis=1)
    means: Image = (strips[:, 0::4] + strips[:, 1::4] + strips[:, 2::4] + strips[:, 3::4]) / 16
    return means


def _coarse(hu: Image) -> Image:
    """Return the image's block means, which have less noise, if it has pixels to spare."""
    return _block_means(hu) if min(hu.shape) >= 64 else hu


def belongs_to(low: Image, paired: Image, other: Image) -> bool:
    """Tell whether a low dose shows the reference `other`, and not the one that it is `paired` with.

    It is projected onto the line from `paired`, at 0, to `other`, at 1. Its noise lies across that line, so this holds
    however little the two differ. A separate scan that fell between two slices lies near ½, and passes.
    """
    if paired.shape != other.shape:
        return False
    step, offset = (other - paired).ravel(), (low - paired).ravel()
    if not (length := float(np.square(step).sum(dtype=np.float64))):
        return False
    along = float((offset * step).sum(dtype=np.float64)) / length
    across = max(0.0, float(np.square(offset).sum(dtype=np.float64)) - along**2 * length)
    standard_error = np.sqrt(4 * across / step.size / length)  # correlated noise has a quarter as many samples
    return bool(along > 0.75 and along - 0.5 > 3 * standard_error)


def fault_of(low: Image, reference: Image) -> Fault | None:
    """Return what is wrong with a pair, if anything.

    In a true pair the difference is noise: small once averaged, and no larger at edges than elsewhere.
    """
    if np.array_equal(low, reference):
        return "identical" if np.ptp(reference) else None
    if min(reference.shape) < 32:
        return None
    anatomy = _block_means(reference)
    squared = (_block_means(low) - anatomy) ** 2
    if anatomy.std() < 100:
        return None
    slope = np.hypot(*np.gradient(anatomy))
    edges = slope > max(100.0, float(np.quantile(slope, 0.95)))
    flat = (anatomy > BODY_HU) & ~edges
    at_edges, elsewhere = (float(np.sqrt(squared[part].mean())) if part.any() else 0.0 for part in (edges, flat))
    if np.sqrt(squared.mean()) > 0.35 * anatomy.std():
        return "mismatched"
    if at_edges > max(25, 2.5 * elsewhere):
        return "misaligned"
    body = reference[::8, 1:] > BODY_HU
    steps = np.abs([np.diff(hu[::8])[body] for hu in (low, reference)])
    low_grain, reference_grain = steps.clip(max=4 * np.median(steps) if steps.size else 0).sum(axis=1)  # no edges
    return "swapped" if reference_grain > 1.2 * low_grain else None


@dataclass(frozen=True)
class Inspection:
    """Per entry: the input's PSNR under its protocol, its fault, and the hashes of its reference and its low dose.

    A slice that tells no subject has an empty hash, but in `pair_hashes`, which joins the low dose's hash and the
    reference's. File names do not enter `fingerprint`.
    """

    fingerprint: str
    input_psnr: list[float]
    faults: list[Fault | None]
    digests: list[str]
    low_digests: list[str]
    pair_hashes: list[str]

    def warnings(self, entries: Sequence[Entry]) -> list[str]:
        return [
            f"{FAULTS[fault]}: {entry.low.path} and {entry.reference.path} (slice {entry.slice})"
            for entry, fault in zip(entries, self.faults, strict=True)
            if fault
        ]


class _Examined(NamedTuple):
    pixels: str
    marks: tuple[str, str]  # of the low dose and the reference
    input_psnr: float
    fault: Fault | None


def _examine(folder: Path, entries: Sequence[Entry], numbers: range) -> list[_Examined]:
    @lru_cache(maxsize=3)
    def reference_of(number: int) -> tuple[Image, Image]:
        hu = read_hu(entries[number].reference, folder)
        return hu, _coarse(hu)

    def in_one_scan(a: Entry, b: Entry) -> bool:
        return (a.subject, a.series, a.dose) == (b.subject, b.series, b.dose)

    examined = []
    for number in numbers:
        entry, low = entries[number], read_hu(entries[number].low, folder)
        sides: dict[int, Fault] = {number - 1: "a slice behind", number + 1: "a slice ahead"}
        near = [n for n in (number - 1, number, number + 1) if 0 <= n < len(entries) and in_one_scan(entries[n], entry)]
        references = {n: reference_of(n) for n in near}
        (reference, paired), coarse = references.pop(number), _coarse(low)
        shift = next((sides[n] for n, (_, other) in references.items() if belongs_to(coarse, paired, other)), None)
        protocol, hashes = protocol_named(entry.protocol), (pixel_hash(low), pixel_hash(reference))
        decibels = psnr(protocol.grey(reference, reference))(protocol.grey(low, reference))
        marks = (hashes[0] if tells_a_subject(low) else "", hashes[1] if tells_a_subject(reference) else "")
        examined.append(_Examined("".join(hashes), marks, decibels, shift or fault_of(low, reference)))
    return examined


def inspect(
    entries: Sequence[Entry], folder: Path = Path(), progress: Callable[[str, int, int], None] = lambda *_: None
) -> Inspection:
    digest, scores, faults, digests, low_digests = hashlib.sha256(), [], [], [], []
    owners: dict[str, str] = {}
    # The readers silence warnings as they go, which threads would leave in force.
    with warnings.catch_warnings():
        parts = [range(len(entries))[n : n + PAIRS_AT_ONCE] for n in range(0, len(entries), PAIRS_AT_ONCE)]
        done = in_threads(
            partial(_examine, folder, entries),
            parts,
            lambda count, _: progress("checking pairs", parts[count - 1].stop, len(entries)),
        )
    examined = [pair for part in done for pair in part]
    for entry, (pixels, (of_low, of_reference), decibels, fault) in zip(entries, examined, strict=True):
        digest.update(repr((entry.place, entry.dose, entry.protocol, entry.follows, entry.spacing_mm)).encode())
        digest.update(pixels.encode())
        copied = of_reference and owners.setdefault(of_reference, entry.subject) != entry.subject
        digests.append(of_reference)
        low_digests.append(of_low)
        scores.append(decibels)
        faults.append(fault or ("copied" if copied else None))
    return Inspection(digest.hexdigest(), scores, faults, digests, low_digests, [pair.pixels for pair in examined])
