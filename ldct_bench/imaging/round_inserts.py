"""Finding round inserts: each blob is fitted with a blurred disc, and kept only if it is one in several slices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, optimize, special

from ldct_bench.core.scan import Image
from ldct_bench.imaging.phantom_outline import grain_hu, robust_sd, smoothed
from ldct_bench.imaging.phantom_parts import MOST_CLEARANCE_MM, Circle, Insert, SliceGrid, Span

DIAMETERS_MM = (2.5, 40.0)
LEAST_CONTRAST_HU, LEAST_LENGTH_MM = 2.0, 5.0
SIGNIFICANT = 6.0
"""In SDs of the noise. A volume has about a million places at which noise could pass for something."""
_SCALES_MM = 0.7 * 1.6 ** np.arange(8)
_LEAST_CONTRAST_SDS, _ROD_MM = 4.5, 10.0
_MOST_BLOBS = 40
"""Of one slab, the strongest first."""
_MOST_CHANGE, _MOST_DRIFT_MM = 0.03, 0.25
"""Of an insert's contrast and of its centre, from slice to slice, where noise allows so fine a test."""


def windows(numbers: Sequence[int], shortest: int) -> Iterator[range]:
    """Yield half-overlapping stretches of consecutive slices, of doubling length up to that of each whole run."""
    for run in runs(numbers):
        length = 0
        while length < len(run):
            length = min(2 * length or shortest, len(run))
            starts = {*range(0, len(run) - length, max(1, length // 2)), len(run) - length}
            yield from (run[start : start + length] for start in sorted(starts))


def runs(numbers: Sequence[int]) -> list[range]:
    """Return rising numbers as ranges."""
    parts = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) > 1) + 1)
    return [range(part[0], part[-1] + 1) for part in parts if len(part)]


def noise_profile(image_hu: Image, grid: SliceGrid, circle: Circle) -> Image:
    """Return how much noisier each pixel is than the typical one. A phantom is noisiest in its middle."""
    band_hu, radii = image_hu - smoothed(image_hu, grid, 2), grid.radii_mm(circle) / (circle.diameter_mm / 2)
    inside = grid.inside(circle)
    middle = inside & (radii < 0.4)
    ratio = robust_sd(band_hu[middle]) / (robust_sd(band_hu[inside]) or 1) if middle.any() else 1
    return np.asarray(1 + (np.clip(ratio, 1, 1.6) - 1) * np.clip(1.2 - 2.2 * radii**2, 0, None))


def _bands_hu(image_hu: Image, grid: SliceGrid, inside: NDArray[np.bool_]) -> Image:
    """Return the differences between the image under each Gaussian and under the next wider one."""
    spectrum = fft.rfft2(np.where(inside, image_hu - np.median(image_hu[inside]), 0))
    squares = fft.fftfreq(grid.shape[0], grid.pixel_mm)[:, None] ** 2 + fft.rfftfreq(grid.shape[1], grid.pixel_mm) ** 2
    gaussians = np.exp(-2 * np.pi**2 * _SCALES_MM[:, None, None] ** 2 * squares, dtype=np.float32)
    return np.asarray(fft.irfft2(spectrum * -np.diff(gaussians, axis=0), grid.shape))


def _blobs(hu: Image, grid: SliceGrid, window: range, within: Circle) -> list[Circle]:
    """Return where a band of the window's mean peaks above the noise, and falls off to all sides."""
    inside, image_hu, span = grid.inside(within), hu[window].mean(axis=0), grid.span_of(window)
    bands_hu = _bands_hu(image_hu, grid, inside)
    # Strong inserts fill the wide bands, whose noise is no more than that of the narrow ones.
    noise_hu = np.minimum.accumulate([robust_sd(band_hu[inside][::3]) for band_hu in bands_hu])
    if span.to_mm - span.from_mm > 3.5 * grid.thickness_mm:  # its halves then have independent noise, and like rods
        half = len(window) // 2
        change_hu = (hu[window[:half]].mean(axis=0) - hu[window[half:]].mean(axis=0)) / 2
        changes_hu = [robust_sd(band_hu[inside][::3]) for band_hu in _bands_hu(change_hu, grid, inside)]
        noise_hu = np.minimum(noise_hu, 1.2 * np.array(changes_hu))
    # A wide band has few independent values, so that its noise may be well above the estimate.
    noise_hu *= 1 + 2.5 * _SCALES_MM[:-1] * np.sqrt(3 * np.pi / inside.sum()) / grid.pixel_mm
    limits_hu = np.maximum(SIGNIFICANT * noise_hu[:, None, None] * noise_profile(image_hu, grid, within), 0.4)
    heights_hu = np.abs(bands_hu)
    peaks = np.argwhere((heights_hu == ndimage.maximum_filter(heights_hu, 3)) & (heights_hu > limits_hu) & inside)
    blobs, (y_mm, x_mm) = [], grid.centres_mm()
    for band, row, column in sorted(peaks.tolist(), key=lambda peak: -heights_hu[tuple(peak)]):
        around_hu = bands_hu[band, row - 1 : row + 2, column - 1 : column + 2]
        down, across = np.diff(around_hu[:, 1], 2)[0], np.diff(around_hu[1], 2)[0]
        skew = (around_hu[0, 0] + around_hu[2, 2] - around_hu[0, 2] - around_hu[2, 0]) / 4
        if (down + across) ** 2 < 6 * (down * across - skew**2):
            blobs.append(Circle(float(y_mm[row, 0]), float(x_mm[column]), 3.5 * float(_SCALES_MM[band])))
    return blobs[:_MOST_BLOBS]


@dataclass(frozen=True)
class _Patch:
    """The pixels within `margin_mm` of a circle. `offsets_mm` are their y and x from its centre."""

    box: tuple[slice, slice]
    inside: NDArray[np.bool_]
    offsets_mm: Image

    @classmethod
    def around(cls, circle: Circle, grid: SliceGrid, margin_mm: float) -> "_Patch":
        reach_mm = circle.diameter_mm / 2 + margin_mm
        rows, columns = (
            slice(max(0, int(centre - reach_mm / grid.pixel_mm)), max(0, int(centre + reach_mm / grid.pixel_mm) + 2))
            for centre in grid.centre_px(circle)
        )
        y_mm, x_mm = grid.centres_mm()
        offsets_mm = np.array(np.broadcast_arrays(y_mm[rows] - circle.y_mm, x_mm[columns] - circle.x_mm))
        inside = np.hypot(*offsets_mm) <= reach_mm
        return cls((rows, columns), inside, offsets_mm[:, inside])

    def values(self, hu: Image) -> Image:
        return np.asarray(hu[(..., *self.box)][..., self.inside], np.float64)

    def ring_means(self, values: Image, grid: SliceGrid) -> Image:
        """Return for each pixel the mean of those that lie as far from the centre."""
        rings = (2 * np.hypot(*self.offsets_mm) / grid.pixel_mm).astype(int)
        return np.asarray((np.bincount(rings, values) / np.maximum(np.bincount(rings), 1))[rings])

    def smoothed(self, values: Image, grid: SliceGrid) -> Image:
        images = np.zeros((*values.shape[:-1], *self.inside.shape))
        images[..., self.inside] = values
        return smoothed(images, grid, max(1, grid.pixel_mm))[..., self.inside]


def _white_sd_hu(noise_hu: float, grid: SliceGrid) -> float:
    """Return the SD of white noise with this `grain_hu`, from which the errors of a fit follow."""
    return noise_hu * float(np.sqrt(4 * np.pi)) / grid.pixel_mm


def _margin_mm(circle: Circle, grid: SliceGrid) -> float:
    return max(2.5 * grid.pixel_mm, float(np.clip(circle.diameter_mm / 4, 2, 4)))


@dataclass(frozen=True)
class _Disc(Circle):
    """A disc whose edge is blurred by a Gaussian."""

    blur_mm: float = 1.0
    contrast_hu: float = 0.0
    background_hu: float = 0.0

    def shape(self, radii_mm: Image) -> Image:
        return np.asarray(special.ndtr((self.diameter_mm / 2 - radii_mm) / self.blur_mm))

    def residual_hu(self, slab_hu: Image, patch: _Patch) -> Image:
        return patch.values(slab_hu) - self.background_hu - self.contrast_hu * self.shape(np.hypot(*patch.offsets_mm))


def _fit_once(slab_hu: Image, grid: SliceGrid, start: Circle) -> _Disc:
    patch = _Patch.around(start, grid, _margin_mm(start, grid))
    values_hu, (y_mm, x_mm), size_mm = patch.values(slab_hu), patch.offsets_mm, start.diameter_mm

    def fitted(geometry: Image) -> tuple[_Disc, Image]:
        """Fit the contrast and the background for this geometry, by regression."""
        disc = _Disc(start.y_mm + geometry[0], start.x_mm + geometry[1], *geometry[2:])
        shape = disc.shape(np.hypot(y_mm - geometry[0], x_mm - geometry[1]))
        contrast_hu = (centred := shape - shape.mean()) @ values_hu / (centred @ centred + 1e-9)
        background_hu = values_hu.mean() - contrast_hu * shape.mean()
        residual_hu = values_hu - background_hu - contrast_hu * shape
        return replace(disc, contrast_hu=float(contrast_hu), background_hu=float(background_hu)), residual_hu

    most_blur_mm = 1.5 * max(1, grid.pixel_mm)
    least = (-size_mm / 3, -size_mm / 3, size_mm / 3, 0.25 * min(1, grid.pixel_mm))
    most = (size_mm / 3, size_mm / 3, 1.7 * size_mm, most_blur_mm)
    first = (0, 0, size_mm, most_blur_mm / 2)
    return fitted(
        optimize.least_squares(lambda g: fitted(g)[1], first, bounds=(least, most), max_nfev=10, ftol=1e-4).x
    )[0]


def _round_disc(slab_hu: Image, grid: SliceGrid, start: Circle, noise_hu: float) -> _Disc | None:
    """Fit a disc, and return it if nothing but noise and a kernel's overshoot is left over."""
    patch = _Patch.around(start, grid, 0.1 * start.diameter_mm + grid.pixel_mm)
    radial_hu = patch.ring_means(values_hu := patch.values(slab_hu), grid)
    if np.abs(patch.smoothed(values_hu - radial_hu, grid)).max() > 0.6 * np.ptp(radial_hu) + 4 * noise_hu:
        return None  # most blobs end here, and cost no fit
    disc = _fit_once(slab_hu, grid, start)
    if disc.diameter_mm < 0.8 * DIAMETERS_MM[0] or grid.room_mm(disc) < 0:
        return None
    disc = _fit_once(slab_hu, grid, disc)  # on a patch that is centred on it
    least_mm = max(DIAMETERS_MM[0], 3 * grid.pixel_mm, 3 * disc.blur_mm)  # or else it may be a blurred wire
    size_hu, margin_mm = abs(disc.contrast_hu), _margin_mm(disc, grid)
    if (
        not least_mm <= disc.diameter_mm <= DIAMETERS_MM[1]
        or size_hu < LEAST_CONTRAST_HU
        or grid.room_mm(disc) < margin_mm
    ):
        return None
    patch = _Patch.around(disc, grid, margin_mm)
    radial_hu = patch.ring_means(residual_hu := disc.residual_hu(slab_hu, patch), grid)
    is_round = np.abs(patch.smoothed(residual_hu - radial_hu, grid)).max() < 0.1 * size_hu + 4 * noise_hu
    is_flat = patch.smoothed(radial_hu, grid).std() < 0.06 * size_hu + 0.7 * noise_hu
    shape = disc.shape(np.hypot(*patch.offsets_mm))
    error_hu = _white_sd_hu(noise_hu, grid) / np.linalg.norm(shape - shape.mean())
    return disc if is_round and is_flat and size_hu > _LEAST_CONTRAST_SDS * error_hu else None


def _constant_slices(hu: Image, grid: SliceGrid, disc: _Disc, run: range, window: range, noise_hu: float) -> range:
    """Return the stretch of a run, in or beside `window`, over which a disc neither fades, moves nor gets neighbours.

    Args:
        noise_hu: The `grain_hu` of one slice.
    """
    patch = _Patch.around(disc, grid, _margin_mm(disc, grid))
    shifted = [
        disc.shape(np.hypot(*(patch.offsets_mm - np.reshape(step, (2, 1))))) for step in ((0, 0), (0.1, 0), (0, 0.1))
    ]
    terms = np.array([np.ones_like(shifted[0]), shifted[0], *(10 * (shape - shifted[0]) for shape in shifted[1:])])
    solver, values_hu = np.linalg.pinv(terms), patch.values(hu[run.start : run.stop])
    weights = values_hu @ solver  # each slice's background, contrast, and contrast times shift
    errors = np.linalg.norm(solver, axis=0) * _white_sd_hu(noise_hu, grid)
    size_hu, in_window = abs(disc.contrast_hu), np.isin(run, window)
    limits = np.maximum(4 * errors, size_hu * np.array([_MOST_CHANGE, _MOST_CHANGE, _MOST_DRIFT_MM, _MOST_DRIFT_MM]))
    is_alike = (np.abs(weights - (disc.background_hu, disc.contrast_hu, 0, 0)) <= limits).all(axis=1)
    residuals_hu = values_hu - weights @ terms
    others_hu = patch.smoothed(residuals_hu - residuals_hu[in_window].mean(axis=0), grid)
    is_alike &= np.abs(others_hu).max(axis=1) < 0.1 * size_hu + SIGNIFICANT * noise_hu
    # A faint insert passes those tests where it is absent too. It lies where it explains the slices best.
    gains = np.append(0, np.cumsum(weights[:, 1] / disc.contrast_hu - 0.5))
    stretches = [
        range(first, int(gains[last + 1 : part.stop + 1].argmax()) + last + 1)
        for part in runs(np.flatnonzero(is_alike).tolist())
        for last in np.intersect1d(part, np.flatnonzero(in_window)).tolist()
        for first in [part.start + int(gains[part.start : last + 1].argmin())]
    ]
    if not stretches:
        return range(0)
    best = max(stretches, key=lambda stretch: gains[stretch.stop] - gains[stretch.start])
    # Where noise hides that an end slice is only partly filled, as many are dropped as are in doubt.
    doubtful = int(np.ceil((2 * errors[1] / size_hu) ** 2)) if 4 * errors[1] > 0.1 * size_hu else 0
    return run[best.start + doubtful * (best.start > 0) : max(0, best.stop - doubtful * (best.stop < len(run)))]


def _clearance_mm(slab_hu: Image, grid: SliceGrid, disc: _Disc, noise_hu: float) -> float:
    """Return how far beyond its edge a disc's background is undisturbed."""
    patch = _Patch.around(disc, grid, MOST_CLEARANCE_MM + 2)
    beyond_mm, margin_mm = np.hypot(*patch.offsets_mm) - disc.diameter_mm / 2, _margin_mm(disc, grid)
    others_hu = patch.smoothed(disc.residual_hu(slab_hu, patch) * (beyond_mm > margin_mm), grid)
    is_other = np.abs(others_hu) > 0.05 * abs(disc.contrast_hu) + 5 * noise_hu
    nearest_mm = beyond_mm[is_other].min(initial=np.inf) - 1
    return float(np.clip(min(nearest_mm, grid.room_mm(disc)), margin_mm, MOST_CLEARANCE_MM))


def _as_insert(slab_hu: Image, grid: SliceGrid, disc: _Disc, span: Span, noise_hu: float) -> Insert:
    contrast_hu, clearance_mm = disc.contrast_hu, _clearance_mm(slab_hu, grid, disc, noise_hu)
    if min(disc.diameter_mm / 2, clearance_mm) > 5 and abs(contrast_hu) > 10 * noise_hu:  # clear of any overshoot
        beyond_mm = grid.radii_mm(disc) - disc.diameter_mm / 2
        around = (beyond_mm > 4) & (beyond_mm < clearance_mm)
        contrast_hu = float(slab_hu[beyond_mm < -3.5].mean() - slab_hu[around].mean())
    diameter_mm = disc.diameter_mm + 2 * disc.blur_mm**2 / disc.diameter_mm  # a blur draws a curved edge inwards
    return Insert(float(disc.y_mm), float(disc.x_mm), float(diameter_mm), span, contrast_hu, clearance_mm)


def _is_part_of(circle: Circle, insert: Insert) -> bool:
    return circle.distance_mm(insert) < insert.diameter_mm / 2


def _is_same_rod(first: Insert, second: Insert) -> bool:
    looks_alike = np.allclose((first.diameter_mm, first.contrast_hu), (second.diameter_mm, second.contrast_hu), 0.2)
    return _is_part_of(first, second) and (first.span.overlaps(second.span) or looks_alike)


def _named_apart(inserts: Sequence[Insert]) -> list[Insert]:
    """Keep the longest stretch of each rod, limit each clearance by the neighbours, and give each a name."""
    rods: list[Insert] = []
    for insert in sorted(inserts, key=lambda insert: insert.span.from_mm - insert.span.to_mm):
        if not any(_is_same_rod(insert, rod) for rod in rods):
            rods.append(insert)
    named: dict[str, Insert] = {}
    for rod in sorted(rods, key=lambda rod: (-round(rod.diameter_mm), -rod.contrast_hu)):
        neighbours = [other for other in rods if other is not rod and other.span.overlaps(rod.span)]
        gaps_mm = [rod.distance_mm(other) - (rod.diameter_mm + other.diameter_mm) / 2 - 1 for other in neighbours]
        label = f"{rod.diameter_mm:.0f} mm {rod.contrast_hu:.0f} HU"
        name = next(n for count in range(1, len(rods) + 1) if (n := label + f" ({count})" * (count > 1)) not in named)
        named[name] = replace(rod, name=name, clearance_mm=max(1.0, min([rod.clearance_mm, *gaps_mm])))
    return list(named.values())


def find_inserts(
    hu: Image, grid: SliceGrid, coarse_hu: Image, coarse: SliceGrid, outline: Circle, numbers: Sequence[int]
) -> list[Insert]:
    """Return the round inserts in these slices of a phantom. Faint ones show only in the mean of many slices."""
    within, inserts = replace(outline, diameter_mm=outline.diameter_mm - 8), list[Insert]()
    inside = coarse.inside(within)
    slice_noise_hu = {number: grain_hu(coarse_hu[number], coarse, inside) for number in numbers}
    step_mm = float(np.median(np.diff(grid.positions_mm))) if len(hu) > 1 else LEAST_LENGTH_MM
    least_slices = min(len(hu), max(2, round(LEAST_LENGTH_MM / step_mm)))

    def is_long_enough(stretch: range, disc: Circle) -> bool:
        """Tell a rod from the middle of a sphere, which is shorter than it is wide."""
        return len(stretch) >= max(least_slices, min(len(hu), round(min(disc.diameter_mm, _ROD_MM) / step_mm)))

    def disc_in(stretch: range, start: Circle) -> tuple[_Disc | None, Image, float]:
        slab_hu = hu[stretch.start : stretch.stop].mean(axis=0)
        noise_hu = grain_hu(coarse_hu[stretch.start : stretch.stop].mean(axis=0), coarse, inside)
        return _round_disc(slab_hu, grid, start, noise_hu), slab_hu, noise_hu

    for window in windows(numbers, least_slices):
        run = next(run for run in runs(numbers) if window.start in run)
        coarse_slab_hu, window_hu = (stack[window.start : window.stop].mean(axis=0) for stack in (coarse_hu, hu))
        window_noise_hu = grain_hu(coarse_slab_hu, coarse, inside)
        noise_hu = float(np.median([slice_noise_hu[number] for number in window]))
        for blob in _blobs(coarse_hu, coarse, window, within):
            if any(_is_part_of(blob, insert) and insert.span.overlaps(grid.span_of(window)) for insert in inserts):
                continue
            disc, stretch = _round_disc(window_hu, grid, blob, window_noise_hu), window
            for _ in range(2):
                stretch = _constant_slices(hu, grid, disc, run, stretch, noise_hu) if disc else range(0)
                if not disc or not is_long_enough(stretch, disc):
                    break
                disc, slab_hu, slab_noise_hu = disc_in(stretch, disc)
            else:
                if disc and disc.distance_mm(within) + disc.diameter_mm / 2 < within.diameter_mm / 2:
                    inserts.append(_as_insert(slab_hu, grid, disc, grid.span_of(stretch), slab_noise_hu))
    return _named_apart(inserts)
