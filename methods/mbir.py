"""MBIR-TV: model-based iterative reconstruction with total variation, the baseline of the WavResNet paper.

    min over x of ½‖y − Ax‖² + λ·TV(x),

by ADMM with the proximal step of A. Chambolle, "An algorithm for total variation minimization and applications",
J. Math. Imaging Vis. 20:89–97, 2004. The paper names these parts and nothing more, so **this is our
reconstruction**. Departures are listed in `MBIRTV.departures`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy import fft, ndimage

from ldct_bench import (
    BODY_HU,
    SOURCE_MM,
    WATER_PER_MM,
    Citation,
    FanBeam,
    Grid,
    Image,
    Pair,
    Scan,
    Tuned,
    TunedSettings,
    attenuation_to_hu,
    evenly_spaced,
    register,
)

UNIT_FREQUENCY = 0.25
"""A is scaled so that AᵀA has unit gain at this many cycles per pixel. λ is then in HU, and ρ near 1."""

UNSTATED_FIELD_MM = 400.0


class MBIRSettings(TunedSettings):
    """`sigma_hu` is λ. `views_per_px` applies where an image is re-projected.

    With `match_kernel`, a reconstruction from projections is shown through the scan's own kernel. It is otherwise far
    sharper than the reference, and is scored for that difference and not for its noise.
    """

    iterations: PositiveInt = 30
    cg_iterations: PositiveInt = 5
    prox_iterations: PositiveInt = 20
    rho: PositiveFloat = 1.0
    views_per_px: PositiveFloat = 2.25
    tuning_slices: PositiveInt = 3
    match_kernel: bool = True


def gradient(image: Image) -> Image:
    """Return forward differences, zero at the far edge."""
    return np.stack([np.diff(image, axis=0, append=image[-1:]), np.diff(image, axis=1, append=image[:, -1:])])


def divergence(field: Image) -> Image:
    """Apply −∇ᵀ, for a field that is zero at the far edge."""
    total: Image = np.diff(field[0], axis=0, prepend=0) + np.diff(field[1], axis=1, prepend=0)
    return total


def prox_tv(r: Image, theta: float, phi: Image, iterations: int) -> Image:
    """Return argmin over z of ½‖z − r‖² + θ·TV(z). The dual field `phi` is a warm start, and is updated in place."""
    for _ in range(iterations):
        e = gradient(divergence(phi) - r / theta) / 8
        phi[:] = (phi + e) / (1 + np.sqrt(e[0] ** 2 + e[1] ** 2))
    return r - theta * divergence(phi)


def admm(normal: Callable[[Image], Image], start: Image, misfit: Image, weight: float, settings: MBIRSettings) -> Image:
    """Minimise ½‖y − Ax‖² + weight·TV(x), given x ↦ AᵀAx and `misfit` = Aᵀ(y − A·start)."""
    rho, shape = settings.rho, start.shape
    frequency = np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1]))
    nearly_inverse = 1 / (UNIT_FREQUENCY / np.maximum(frequency, 0.5 / max(shape)) + rho)
    x, w, phi, misfit = start.copy(), np.zeros(shape), np.zeros((2, *shape)), misfit.copy()
    z = prox_tv(x, weight / rho, phi, settings.prox_iterations)
    w += x - z
    for _ in range(settings.iterations):
        # (AᵀA + ρI)x = Aᵀy + ρ(z − w), by preconditioned conjugate gradients from the last x.
        direction, previous = np.zeros(shape), np.inf
        for _ in range(settings.cg_iterations):
            residual = misfit + rho * (z - w - x)
            sharpened = fft.irfft2(fft.rfft2(residual) * nearly_inverse, shape)
            if (size := (residual * sharpened).sum()) < 1e-12:
                break
            direction, previous = sharpened + size / previous * direction, size
            projected = normal(direction)
            step = size / (direction * (projected + rho * direction)).sum()
            x += step * direction
            misfit -= step * projected
        z = prox_tv(x + w, weight / rho, phi, settings.prox_iterations)
        w += x - z
    return z


def kernel_of(hu: Image, unfiltered_hu: Image, grid: Grid) -> Callable[[Image], Image]:
    """Estimate a slice's reconstruction kernel, by cycles per mm, given the plain ramp's FBP of its projections.

    Both hold the same noise, so the least-squares ratio of their spectra is unbiased. Air is left out: it is clipped.
    """
    body = ndimage.gaussian_filter(ndimage.binary_erosion(hu > BODY_HU, iterations=4).astype(float), 1.5)
    ours, plain = (fft.rfft2((image - hu.mean()) * (body if body.any() else 1)) for image in (hu, unfiltered_hu))
    (rows, columns), (dy, dx) = grid.shape, grid.spacing_mm
    per_mm, step = np.hypot(fft.fftfreq(rows, dy)[:, None], fft.rfftfreq(columns, dx)), 1 / (64 * max(dy, dx))
    rings = np.rint(per_mm / step).astype(int).ravel()
    cross, power = (np.bincount(rings, (image * plain.conj()).real.ravel()) for image in (ours, plain))
    known = np.flatnonzero(power > 0)
    return lambda frequency: np.interp(frequency, known * step, cross[known] / power[known])


@register("mbir-tv")
class MBIRTV(Tuned):
    settings: MBIRSettings
    title = "MBIR-TV"
    citation = Citation(
        "chambolle2004tv",
        "A. Chambolle",
        "An algorithm for total variation minimization and applications",
        "Journal of Mathematical Imaging and Vision 20:89–97",
        2004,
    )
    reconstructed = (
        "The WavResNet paper names ADMM and Chambolle's proximal step alone. Inferred: isotropic TV, unweighted least "
        "squares, a 2-D fan beam, the start from the FBP image, preconditioned conjugate gradients and ρ."
    )
    presets = {
        "quick": {"iterations": 7, "cg_iterations": 2, "prox_iterations": 10, "views_per_px": 0.75, "tuning_slices": 1}
    }
    in_all = seeded = False
    in_extended = True
    uses_projections = True
    factors = (0.07, 0.1, 0.15, 0.22, 0.33, 0.5, 0.75, 1.1, 1.7, 2.5, 3.8)
    start_factor = 0.5
    reprojected: bool | None = None  # until it is fitted

    def tuning_pairs(self, pairs: Sequence[Pair]) -> Sequence[Pair]:
        """Return whole slices, since a crop has no projections."""
        return evenly_spaced(pairs, self.settings.tuning_slices)

    def fit(self, train: Sequence[Pair], validation: Sequence[Pair]) -> None:
        self.reprojected = validation[0].low.projections is None
        super().fit(train, validation)

    def denoise_slice(self, scan: Scan, sigma_hu: float) -> Image:
        start = scan.hu[0].astype(np.float64)
        grid = Grid((start.shape[0], start.shape[1]), scan.spacing_mm or (UNSTATED_FIELD_MM / max(start.shape),) * 2)
        if self.reprojected:  # λ was tuned for that
            scan = replace(scan, projections=None)
        if scan.projections is None:
            fan = FanBeam.covering(grid, self.settings.views_per_px)
        else:
            views, channels = scan.projections.line_integrals.shape[1:]
            fan = FanBeam(channels, scan.projections.pitch_rad, views)
        # For V views and rays Δs apart, AᵀA has the gain V·Δ³/(π·Δs·f) at f cycles per pixel of side Δ.
        pixel_mm = float(np.sqrt(np.prod(grid.spacing_mm)))
        gain = fan.views * pixel_mm**3 / (np.pi * fan.pitch_rad * SOURCE_MM * UNIT_FREQUENCY)

        def normal(image: Image) -> Image:
            return fan.project_adjoint(fan.project(image, grid), grid) / gain

        if scan.projections is None:
            return admm(normal, start, np.zeros(start.shape), sigma_hu, self.settings)  # the data is y = A·start
        measured = scan.projections.line_integrals[0]
        y = measured * (1000 / WATER_PER_MM)
        misfit = fan.project_adjoint(y - fan.project(start + 1000, grid), grid) / gain
        solution = admm(normal, start, misfit, sigma_hu, self.settings)
        if not self.settings.match_kernel:
            return solution
        # The scan is the FBP of y, so this is the FBP of A·solution.
        kernel = kernel_of(start, attenuation_to_hu(fan.reconstruct(measured, grid)), grid)
        shown: Image = start + fan.reconstruct(fan.project(solution + 1000, grid) - y, grid, kernel)
        return shown

    def labels(self) -> list[str]:
        return ["re-projected"] if self.reprojected else []

    def departures(self) -> list[str]:
        without_projections = (
            "The data has no projections, so the low-dose image is re-projected: this is no true reconstruction."
        )
        with_projections = "It uses the data's own projections."
        if self.settings.match_kernel:
            with_projections += (
                " Its result is shown through the scan's own kernel, so that it is as sharp as the reference."
            )
        if self.reprojected is None:
            with_projections += (
                " Where the data has none, the low-dose image is re-projected, which is no true reconstruction."
            )
        return [
            without_projections if self.reprojected else with_projections,
            f"λ is {self.strength_rule()}.",
            *self.changes(),
        ]
