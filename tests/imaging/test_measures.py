"""NPS, TTF and model observers against closed forms."""

import numpy as np
import pytest
from scipy import fft, ndimage, special, stats

from ldct_bench.imaging import observers, phantoms
from ldct_bench.imaging.fanbeam import Grid
from ldct_bench.imaging.nps import Spectrum, power_of_repeats, ring_means
from ldct_bench.imaging.phantoms import Disc, Sites
from ldct_bench.imaging.ttf import Edges, cutoff_frequency
from ldct_bench.metrics.bootstrap import Estimate, draws


@pytest.mark.parametrize("repeats", [2, 30])
def test_the_spectrums_integral_is_the_variance_whatever_lies_beneath_the_noise(repeats):
    rng = np.random.default_rng(repeats)
    noise = ndimage.gaussian_filter(rng.normal(0, 30, (repeats, 40, 32, 32)), (0, 0, 1, 0.5))
    spectrum = Spectrum(power_of_repeats(noise + rng.normal(0, 500, (40, 32, 32)), 0.7).mean(axis=0), 0.7)
    assert spectrum.noise_sd_hu**2 == pytest.approx(noise.var(axis=0, ddof=1).mean(), rel=1e-9)


def test_white_noise_has_a_flat_spectrum_and_a_ramp_its_known_peak_and_mean():
    white = power_of_repeats(np.random.default_rng(0).normal(0, 10, (40, 100, 16, 16)), 0.5).mean(axis=0)
    assert ring_means(white) == pytest.approx(10**2 * 0.5**2, rel=0.06)
    f = np.hypot(*np.meshgrid(*[np.fft.fftfreq(64, 0.5)] * 2))
    _, peak, mean = Spectrum(f * np.exp(-(f**2) / (2 * 0.25**2)), 0.5).summary()
    assert (peak, mean) == pytest.approx((0.25, 0.25 * np.sqrt(np.pi / 2)), rel=0.02)


@pytest.mark.parametrize(("pixel_mm", "sigma_mm", "shift_mm"), [(0.7, 0.6, 0), (0.7, 1.2, 0.8), (1.5, 1.0, 0)])
def test_a_gaussian_blurs_ttf_is_its_fourier_transform(pixel_mm, sigma_mm, shift_mm):
    grid, disc = Grid((101, 101), (pixel_mm, pixel_mm)), Disc(0.37, -1.21, 25, 50)
    radii = Disc(0.37 + shift_mm, -1.21, 25, 50).radii_mm(grid) / sigma_mm
    edges = Edges.of(50 * stats.ncx2.cdf((12.5 / sigma_mm) ** 2, 2, radii**2)[None] - 7, grid, [disc])
    assert edges.transfer() == pytest.approx(np.exp(-2 * np.pi**2 * sigma_mm**2 * edges.frequencies**2), abs=0.015)
    for level in (0.5, 0.1):
        exact = np.sqrt(-np.log(level) / 2) / (np.pi * sigma_mm)
        assert cutoff_frequency(level, edges.frequencies, edges.transfer()) == pytest.approx(exact, rel=0.02)


def test_in_white_noise_each_observer_has_its_analytic_dprime_and_auc():
    rng, side = np.random.default_rng(0), 21
    channels = observers.laguerre_gauss(side, 6)
    assert observers.laguerre_gauss(61, 8).T @ observers.laguerre_gauss(61, 8) == pytest.approx(np.eye(5), abs=1e-6)
    signal = (40 * channels[:, 0] - 15 * channels[:, 1]).reshape(
        side, side
    )  # within the channels, so they lose nothing
    present, absent = (mean + rng.normal(0, 25, (300, 50, side, side)) for mean in (signal, 0))
    template = np.fft.ifft2(np.fft.fft2(signal) * observers.eye_filter(side) ** 2).real
    for observer, exact in (
        (observers.hotelling(present, absent, signal, 9), np.linalg.norm(signal) / 25),
        (observers.npwe(present, absent, signal), (template * signal).sum() / (25 * np.linalg.norm(template))),
    ):
        dprime, auc = observer(np.arange(300), np.arange(300))
        assert dprime == pytest.approx(exact, abs=0.03)
        assert auc == pytest.approx(stats.norm.cdf(exact / np.sqrt(2)), abs=0.007)


def test_the_interval_covers_the_true_dprime_although_an_images_crops_are_alike():
    """Half of the variance is shared within an image, which resampling crops would miss."""
    signal, covered = observers.laguerre_gauss(5, 2)[:, 0].reshape(5, 5), 0
    signal -= signal.mean()
    for seed in range(30):
        rng = np.random.default_rng(seed)
        noise = rng.normal(size=(2, 80, 8, 5, 5)) + rng.normal(size=(2, 80, 1, 5, 5))
        observer = observers.npwe(noise[0] + 2 * signal, noise[1], signal)
        template = np.fft.ifft2(np.fft.fft2(signal) * observers.eye_filter(5) ** 2).real
        found = Estimate.of([observer(*images)[0] for images in zip(draws(80, 1)[:150], draws(80, 2), strict=False)])
        covered += found.low < 2 * (template * signal).sum() / (np.sqrt(2) * np.linalg.norm(template)) < found.high
    assert covered >= 26


def test_no_resample_has_an_image_in_both_halves():
    assert not any(
        set(first) & set(second) for first, second in (np.array_split(row, 2) for row in draws(13, 0, halves=True))
    )


@pytest.mark.parametrize(("pixel_mm", "sigma_px"), [(0.7, 1), (1.6, 0.7)])
@pytest.mark.parametrize("diameter_mm", [3, 5, 7, 10])
def test_a_blur_raises_no_single_inserts_hotelling_dprime_by_two_percent(pixel_mm, sigma_px, diameter_mm):
    """A phantom's 800 crops leave one insert's gain uncertain by about 1%, so this takes 10,000 of FBP's noise."""
    side = 2 * int(13 / pixel_mm) - 1
    f = np.hypot(*np.meshgrid(*[np.fft.fftfreq(10 * side, pixel_mm)] * 2)) + 1e-9
    kernel, rng = np.exp(-1.5 * (2 * pixel_mm * f) ** 2), np.random.default_rng(0)
    noise = fft.fft2(rng.standard_normal((100, *f.shape), np.float32)) * np.sqrt(f).astype(np.float32)
    disc = special.j1(np.pi * diameter_mm * f) / (f * pixel_mm)

    def dprime(transfer):
        crops = fft.ifft2(noise * transfer.astype(np.float32)).real.reshape(100, 10, side, 10, side).swapaxes(2, 3)
        signal = np.roll(fft.ifft2(disc * transfer).real, side // 2, (0, 1))[:side, :side]
        absent = crops.reshape(100, 100, side, side)
        observer = observers.hotelling(absent + signal, absent, signal, diameter_mm / pixel_mm)
        return observer(np.arange(100), np.arange(100))[0]

    assert 0.98 < dprime(kernel * np.exp(-2 * (np.pi * sigma_px * pixel_mm * f) ** 2)) / dprime(kernel) < 1.02


@pytest.mark.parametrize("pixel_mm", [0.45, 0.83, 1.5625, 3.3, 5])
def test_crops_are_centred_on_their_inserts_inside_the_water_and_apart(pixel_mm):
    sites, grid = Sites(pixel_mm), phantoms.phantom_grid(pixel_mm)
    numbers = sites.crops(np.arange(np.prod(grid.shape)).reshape(grid.shape))
    assert (len(numbers), len(np.unique(numbers))) == (32, numbers.size)
    assert sites.crops(phantoms.WATER.radii_mm(grid)).max() < 95
    middle = numbers.shape[-1] // 2
    filled = zip(np.flatnonzero(sites.inserts_of(0) != phantoms.NO_INSERT), sites.discs(0), strict=True)
    assert [sites.crops(d.radii_mm(grid))[n, middle, middle] for n, d in filled] == pytest.approx([0] * 24)
