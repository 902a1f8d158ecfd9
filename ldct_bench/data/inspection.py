"""One pass over every pair's pixels: a fingerprint of the data, and the pairs that look wrong."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from ldct_bench.contract.scan import BODY_HU, Image
from ldct_bench.data.images import pixel_hash, read_hu, tells_a_subject
from ldct_bench.data.index import Entry
from ldct_bench.jobs.hardware import in_threads
from ldct_bench.scoring.metrics import psnr
from ldct_bench.scoring.protocols import protocol_named

Fault = Literal["identical", "misaligned", "mismatched", "swapped", "copied"]
FAULTS: dict[Fault, str] = {
    "identical": "identical pair",
    "misaligned": "misaligned pair",
    "mismatched": "misaligned pair, showing different anatomy or HU",
    "swapped": "pair whose reference is the noisier image",
    "copied": "pair whose reference is also another subject's",
}


def _block_means(hu: Image) -> Image:
    rows, columns = (side // 4 * 4 for side in hu.shape)
    strips = hu[:rows, :columns].reshape(rows // 4, 4, columns).sum(axis=1)
    means: Image = (strips[:, 0::4] + strips[:, 1::4] + strips[:, 2::4] + strips[:, 3::4]) / 16
    return means


def fault_of(low: Image, reference: Image) -> Fault | None:
    """In a true pair the difference is noise: small once averaged, and no larger at edges than elsewhere."""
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

    A slice that tells no subject has an empty hash. File names do not enter `fingerprint`.
    """

    fingerprint: str
    input_psnr: list[float]
    faults: list[Fault | None]
    digests: list[str]
    low_digests: list[str]

    def warnings(self, entries: Sequence[Entry]) -> list[str]:
        return [
            f"{FAULTS[fault]}: {entry.low.path} and {entry.reference.path} (slice {entry.slice})"
            for entry, fault in zip(entries, self.faults, strict=True)
            if fault
        ]


def _examine(folder: Path, entry: Entry) -> tuple[str, tuple[str, str], float, Fault | None]:
    low, reference = read_hu(entry.low, folder), read_hu(entry.reference, folder)
    protocol, hashes = protocol_named(entry.protocol), (pixel_hash(low), pixel_hash(reference))
    decibels = psnr(protocol.grey(reference, reference))(protocol.grey(low, reference))
    telling = (hashes[0] if tells_a_subject(low) else "", hashes[1] if tells_a_subject(reference) else "")
    return "".join(hashes), telling, decibels, fault_of(low, reference)


def inspect(
    entries: Sequence[Entry], folder: Path = Path(), progress: Callable[[str, int, int], None] = lambda *_: None
) -> Inspection:
    digest, scores, faults, digests, low_digests = hashlib.sha256(), [], [], [], []
    owners: dict[str, str] = {}
    # The readers silence warnings as they go, which threads would leave in force.
    with warnings.catch_warnings():
        examined = in_threads(partial(_examine, folder), entries, partial(progress, "checking pairs"))
    for entry, (pixels, (of_low, of_reference), decibels, fault) in zip(entries, examined, strict=True):
        digest.update(repr((entry.place, entry.dose, entry.protocol, entry.follows, entry.spacing_mm)).encode())
        digest.update(pixels.encode())
        copied = of_reference and owners.setdefault(of_reference, entry.subject) != entry.subject
        digests.append(of_reference)
        low_digests.append(of_low)
        scores.append(decibels)
        faults.append(fault or ("copied" if copied else None))
    return Inspection(digest.hexdigest(), scores, faults, digests, low_digests)
