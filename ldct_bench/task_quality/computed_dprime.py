"""d′ for faint discs that a scanned phantom does not hold, from how they would look and from its noise."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ldct_bench.core.scan import Image
from ldct_bench.imaging import observers
from ldct_bench.imaging.nps import squares_within
from ldct_bench.imaging.phantom_parts import Circle, SliceGrid
from ldct_bench.imaging.phantoms import FAINT_INSERTS

FOURIER_OBSERVERS = ("fourier_cho", "fourier_npwe")
SITE_PITCH_MM = 22.0


class Transfer(NamedTuple):
    """An edge's TTF in each draw, times the insert's contrast."""

    frequencies: Image
    scaled_hu: Image


class Noise(NamedTuple):
    """Noise alone, as (images, rows, columns), with where each image is measured, and each draw's weights."""

    hu: Image
    inside: NDArray[np.bool_]
    weights: Image
    pixel_mm: float


def by_edge(observer: str, insert: str) -> str:
    """Name the array of an observer's d′ with this insert's TTF. It has yet to be divided by the contrast."""
    return f"{observer} by {insert}"


def gain_of(observer: str) -> str:
    """Name the array of an observer's d′ after a method, over that before it."""
    return f"{observer} gain"


def reach_px(diameter_mm: float, pixel_mm: float) -> int:
    """Return how far around a disc an observer looks."""
    return round(max(1.5 * diameter_mm, diameter_mm / 2 + 6) / pixel_mm)


def _has_room(noise: Noise) -> bool:
    side_px = 2 * reach_px(max(FAINT_INSERTS)[0], noise.pixel_mm) + 1
    return bool(len(squares_within(noise.hu[0], noise.inside[0], side_px)))


def _dprimes(noise: Noise, diameter_mm: float, parts: Image, mixes: Sequence[Image]) -> Image:
    """Return d′ as (observers, mixes, draws). In each draw, a mix says how much of each of `parts` the signal holds.

    A template's variance is its integral over the NPS. It is summed over crops of the noise, which is the same but for
    the leakage of the NPS's squares: that would lend the low frequencies noise that they do not have.
    """
    side_px = parts.shape[-1]
    basis = observers.channel_basis(side_px, diameter_mm / noise.pixel_mm)
    npwe = [observers.npwe_template(np.tensordot(mix[0], parts, 1)).ravel() for mix in mixes]
    templates, channels = np.column_stack([basis, *npwe]), basis.shape[1]
    responses = [
        squares_within(image_hu, mask, side_px).reshape(-1, side_px**2) @ templates
        for image_hu, mask in zip(noise.hu, noise.inside, strict=True)
    ]
    covariances = np.tensordot(noise.weights, np.array([r.T @ r / len(r) for r in responses]), 1)
    dprimes = []
    for place, mix in enumerate(mixes, start=channels):
        signals, spans = mix @ (parts.reshape(len(parts), -1) @ templates), (slice(channels), slice(place, place + 1))
        dprimes.append([observers.linear_dprime(signals[:, span], covariances[:, span, span]) for span in spans])
    return np.swapaxes(dprimes, 0, 1)


def _disc_parts(diameter_mm: float, contrast_hu: float, pixel_mm: float, frequencies: Image) -> Image:
    side_px = 2 * reach_px(diameter_mm, pixel_mm) + 1
    return contrast_hu * observers.disc_signals(side_px, pixel_mm, diameter_mm, frequencies)


def from_transfers(noise: Noise, transfers: Mapping[str, Transfer]) -> dict[str, Image]:
    """Return both observers' d′ for the discs as each TTF would show them, as (discs, draws) by `by_edge`."""
    if not _has_room(noise):
        return {}
    frequencies, mixes = next(iter(transfers.values())).frequencies, [t.scaled_hu for t in transfers.values()]
    by_disc = np.array(
        [_dprimes(noise, mm, _disc_parts(mm, hu, noise.pixel_mm, frequencies), mixes) for mm, hu in FAINT_INSERTS]
    )
    names = [by_edge(*pair) for pair in product(FOURIER_OBSERVERS, transfers)]
    return dict(zip(names, np.concatenate(np.moveaxis(by_disc, 0, 2)), strict=True))


def _sites_px(grid: SliceGrid, area: Circle) -> list[tuple[int, int]]:
    """Return places for discs within an area, from its middle outwards."""
    steps_mm, margin_mm = SITE_PITCH_MM * (np.arange(-8, 8) + 0.5), 1.5 * max(FAINT_INSERTS)[0]
    circles = [Circle(area.y_mm + y_mm, area.x_mm + x_mm, 2 * margin_mm) for y_mm, x_mm in product(steps_mm, steps_mm)]
    return [
        (round(row), round(column))
        for circle in sorted(circles, key=area.distance_mm)
        if area.distance_mm(circle) + margin_mm <= area.diameter_mm / 2 and grid.room_mm(circle) >= grid.pixel_mm
        for row, column in [grid.centre_px(circle)]
    ]


def from_planted_discs(
    before: Noise, after: Noise, transfer: Transfer, grid: SliceGrid, area: Circle, respond: Callable[[Image], Image]
) -> dict[str, Image]:
    """Return by how much a method multiplies both observers' d′, as (discs, draws) by `gain_of`.

    A denoiser keeps a strong edge and fades a faint disc, so its TTF would promise a d′ several times too high.

    Args:
        transfer: The TTF of the scans before the method, with which the discs are planted.
        respond: Adds an image to each of those scans, and returns how the method's outputs change.
    """
    if len(sites := _sites_px(grid, area)) < len(FAINT_INSERTS) or not _has_room(before):
        return {}
    curve, added_hu, discs = transfer.scaled_hu[0] / transfer.scaled_hu[0, 0], np.zeros(grid.shape), []
    for kind, (diameter_mm, contrast_hu) in enumerate(FAINT_INSERTS):
        disc_hu = np.tensordot(curve, _disc_parts(diameter_mm, contrast_hu, grid.pixel_mm, transfer.frequencies), 1)
        reach = len(disc_hu) // 2
        boxes = [
            np.s_[..., r - reach : r + reach + 1, c - reach : c + reach + 1]
            for r, c in sites[kind :: len(FAINT_INSERTS)]
        ]
        for box in boxes:
            added_hu[box] += disc_hu
        discs.append((diameter_mm, boxes))
    changes_hu, gains = respond(added_hu), []
    for diameter_mm, boxes in discs:
        planted_hu, left_hu = (np.mean([hu[box] for box in boxes], axis=0) for hu in (added_hu[None], changes_hu))
        unprocessed = _dprimes(before, diameter_mm, planted_hu, [np.ones((len(before.weights), 1))])
        gains.append(_dprimes(after, diameter_mm, left_hu, [after.weights])[:, 0] / unprocessed[:, 0])
    return dict(zip(map(gain_of, FOURIER_OBSERVERS), np.swapaxes(gains, 0, 1), strict=True))
