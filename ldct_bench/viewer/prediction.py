"""Lossless prediction of whole HU, so that what is left packs small. unpacking.js undoes it.

A pixel is a weighted sum of the pixels before it, and of those around it in its *bases*: other images of the slice,
which are unpacked first. The weights are fitted to each image, and are integers, so every machine gets the same sum.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WholeHu = NDArray[np.int16]

# unpacking.js has the same values.
MARGIN_PX = 3
AIR_HU = -1000
UNIT_WEIGHT = 2048
SQUARED_REACH = {"image": 10, "first base": 10, "other base": 2}
EDGES_HU, TISSUES_HU = (60, 200), (-500, 200)
LEAST_CLASSIFIED_PX = 20_000
CONTEXTS, MOST_ACTIVITY = 18, 4000

_FITTED_PX, _CHUNK_PX = 2000, 2048


class Residuals(NamedTuple):
    """What restores an image.

    Attributes:
        weights: A row for each class of pixel.
        counts: How many pixels each context has.
        codes: The errors of prediction, as 0, −1, 1, −2 … counted from zero; by context, and then as scanned.
    """

    weights: NDArray[np.int16]
    counts: NDArray[np.intp]
    codes: NDArray[np.uint16]


def _steps(squared_reach: int, stride: int) -> list[int]:
    """Return the steps to the pixels of a disc, in an image that is laid out as one line."""
    span = range(-MARGIN_PX, MARGIN_PX + 1)
    return [down * stride + across for down in span for across in span if down**2 + across**2 <= squared_reach]


def _classes(framed_base: WholeHu) -> NDArray[np.intp]:
    """Class the pixels by edge and tissue, since a denoiser treats each differently."""
    hu = framed_base.astype(np.int32)
    edge = np.abs(np.roll(hu, 1, 0) - np.roll(hu, -1, 0)) + np.abs(np.roll(hu, 1, 1) - np.roll(hu, -1, 1))
    return np.asarray(sum(edge >= limit for limit in EDGES_HU) + 3 * sum(hu >= limit for limit in TISSUES_HU)).ravel()


def _fitted_weights(lines: Sequence[WholeHu], steps: Sequence[Sequence[int]], places: NDArray[np.intp]) -> WholeHu:
    """Fit the weights of the pixels at `steps` in each line, for about the least absolute error in the first line.

    They are fitted to differences from the pixel on the left, so that rounding them shifts no HU.
    """
    places = places[:: 1 + len(places) // _FITTED_PX]
    differences = np.concatenate(
        [
            line[np.add.outer(taps, places)] - line[places - 1].astype(float)
            for line, taps in zip(lines, steps, strict=True)
        ]
    )
    wanted, trust = lines[0][places] - lines[0][places - 1].astype(float), np.ones(len(places))
    for _ in range(2):
        trusted = differences * trust
        exact = np.linalg.solve(trusted @ differences.T + np.eye(len(differences)), trusted @ wanted)
        trust = 1 / (1 + np.abs(wanted - exact @ differences))
    parts = np.split(np.rint(UNIT_WEIGHT * exact), np.cumsum([len(taps) for taps in steps[:-1]], dtype=int))
    for part, taps in zip(parts, steps, strict=True):
        part[taps.index(-1)] += UNIT_WEIGHT * (part is parts[0]) - part.sum()
    return np.concatenate(parts).clip(-32_768, 32_767).astype(np.int16)


def _contexts(codes: NDArray[np.uint16]) -> NDArray[np.uint8]:
    """Return how large the errors just before each pixel are, in half octaves. Each context gets its own code."""
    framed, (rows, columns) = np.pad(codes.astype(np.int32), 2), codes.shape

    def total(*offsets: tuple[int, int]) -> NDArray[np.int32]:
        return np.asarray(sum(framed[2 + r : 2 + r + rows, 2 + c : 2 + c + columns] for r, c in offsets))

    activity = 3 * total((0, -1), (-1, 0)) + 2 * total((-1, -1), (-1, 1))
    activity += total((0, -2), (-2, 0), (-1, -2), (-1, 2), (-2, -1), (-2, 1))
    return np.asarray(np.frexp((8 + np.minimum(activity, MOST_ACTIVITY)) ** 2)[1] - 7, np.uint8)


def residuals(hu: WholeHu, bases: Sequence[WholeHu]) -> Residuals:
    framed_bases = [np.pad(base, MARGIN_PX, mode="edge") for base in bases]
    framed = framed_bases[0].copy() if bases else np.pad(hu, MARGIN_PX, constant_values=AIR_HU)
    inner, stride = np.s_[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX], framed.shape[1]
    framed[inner] = hu
    lines = [image.ravel() for image in (framed, *framed_bases)]
    steps = [[step for step in _steps(SQUARED_REACH["image"], stride) if step < 0]]
    steps += [_steps(SQUARED_REACH["other base" if n else "first base"], stride) for n in range(len(bases))]

    is_classified = bool(bases) and hu.size >= LEAST_CLASSIFIED_PX  # or else the weights would outweigh their gain
    classes = _classes(framed_bases[0]) if is_classified else np.zeros(framed.size, np.intp)
    places = np.arange(framed.size).reshape(framed.shape)[inner].ravel()
    members = (places[classes[places] == number] for number in range(9 if is_classified else 1))
    weights = np.array([_fitted_weights(lines, steps, class_places) for class_places in members])

    sums = np.zeros(framed.size)  # of integers below 2⁵³, and so exact in any order
    for start in range(places[0], places[-1] + 1, _CHUNK_PX):
        stop = min(start + _CHUNK_PX, places[-1] + 1)
        around = [line[start + step : stop + step] for line, taps in zip(lines, steps, strict=True) for step in taps]
        sums[start:stop] = (weights @ np.array(around, float))[classes[start:stop], np.arange(stop - start)]
    predicted = (sums[places].astype(np.int64) + UNIT_WEIGHT // 2) // UNIT_WEIGHT
    errors = (hu - predicted.reshape(hu.shape)).astype(np.int16)  # modulo 2¹⁶
    codes = ((errors << 1) ^ (errors >> 15)).view(np.uint16)
    contexts = _contexts(codes).ravel()
    return Residuals(weights, np.bincount(contexts, minlength=CONTEXTS), codes.ravel()[contexts.argsort(kind="stable")])
