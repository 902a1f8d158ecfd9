"""Each measure of task-based image quality against a closed form, and the command from end to end."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from processes import config
from scipy import fft, ndimage, special, stats

import ldct_bench
from ldct_bench import Pair, Scan
from ldct_bench.evaluation.physics import on_anatomy
from ldct_bench.evaluation.physics.matching import match
from ldct_bench.evaluation.physics.on_anatomy import LesionSlice
from ldct_bench.evaluation.physics.on_phantoms import Counts, measure_detection, measure_phantoms
from ldct_bench.evaluation.physics.scanner import Scanner
from ldct_bench.evaluation.physics.table import dose_reduction
from ldct_bench.imaging import observers, phantoms
from ldct_bench.imaging.fanbeam import Grid
from ldct_bench.imaging.nps import Spectrum, power_of_repeats, ring_means
from ldct_bench.imaging.phantoms import Disc, Sites
from ldct_bench.imaging.ttf import Edges, falls_to
from ldct_bench.metrics.bootstrap import Estimate, draws
from ldct_bench.store.physics import Measurement, ScannerRecord

SCANNER = ScannerRecord(pixel_mm=1.6, kernel=[-0.8, 0, 0], quantum=2e-5)
BLUR_PX = 0.8


def values(found):
    return {(measure, condition): Estimate(*rest) for measure, condition, *rest in found.rows}


@pytest.fixture(scope="module")
def measured():
    """Without electronic noise: unprocessed at two doses, and blurred and shifted by 3 HU at the lower."""
    scanner = Scanner(SCANNER)

    def measure(dose, process):
        def given(discs, seed, sign=1):
            return scanner.scan(discs, dose, seed, sign=sign).hu[0]

        return measure_phantoms(lambda *scan: process(given(*scan)), given, scanner.grid, Counts(800))

    blurred = measure(0.25, lambda hu: ndimage.gaussian_filter(hu, BLUR_PX) + 3)
    return {"full": measure(1, np.copy), "quarter": measure(0.25, np.copy), "blurred": blurred}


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
        assert falls_to(level, edges.frequencies, edges.transfer()) == pytest.approx(exact, rel=0.02)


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


def test_unprocessed_dprime_grows_as_the_root_of_dose(measured):
    full, quarter = (values(measured[name]) for name in ("full", "quarter"))
    assert quarter["noise_sd", "phantom"].value / full["noise_sd", "phantom"].value == pytest.approx(2, rel=1e-3)
    for observer in ("cho_dprime", "npwe_dprime"):
        assert full[observer, "all inserts"].value / quarter[observer, "all inserts"].value == pytest.approx(
            2, rel=0.04
        )


def test_a_blur_raises_cnr_and_npwe_but_not_hotelling(measured):
    plain, blurred = (values(measured[name]) for name in ("quarter", "blurred"))
    gain = {
        key: blurred[key].value / plain[key].value for key in plain if key[0] in ("cnr", "cho_dprime", "npwe_dprime")
    }
    assert gain["cnr", "20 HU"] > 1.5
    assert gain["npwe_dprime", "all inserts"] > 1.05
    assert 0.95 < gain["cho_dprime", "all inserts"] < 1.02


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


def test_on_the_phantom_a_blur_multiplies_every_contrasts_ttf_alike(measured):
    plain, blurred = (measured[name].arrays for name in ("quarter", "blurred"))
    below_nyquist = plain["ttf_frequencies"] < 0.2
    exact = np.exp(-2 * np.pi**2 * (BLUR_PX * SCANNER.pixel_mm * plain["ttf_frequencies"]) ** 2)
    assert blurred["ttf"][:, below_nyquist] == pytest.approx((plain["ttf"] * exact)[:, below_nyquist], abs=0.04)


def test_the_input_has_no_hu_bias_and_a_shift_is_found_in_every_material(measured):
    scanner = Scanner(SCANNER)
    image = scanner.noise_free_hu(discs := tuple(phantoms.contrast_inserts()))
    assert [image[d.radii_mm(scanner.grid) < 6].mean() for d in discs] == pytest.approx(
        [d.contrast_hu for d in discs], abs=1.5
    )
    for material in phantoms.MATERIALS_HU:
        assert values(measured["quarter"])["hu_bias", material] == (0, 0, 0)
        assert values(measured["blurred"])["hu_bias", material].value == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("pixel_mm", [0.45, 0.83, 1.5625, 3.3, 5])
def test_crops_are_centred_on_their_inserts_inside_the_water_and_apart(pixel_mm):
    sites, grid = Sites(pixel_mm), phantoms.phantom_grid(pixel_mm)
    numbers = sites.crops(np.arange(np.prod(grid.shape)).reshape(grid.shape))
    assert (len(numbers), len(np.unique(numbers))) == (32, numbers.size)
    assert sites.crops(phantoms.WATER.radii_mm(grid)).max() < 95
    middle = numbers.shape[-1] // 2
    filled = zip(np.flatnonzero(sites.inserts_of(0) != phantoms.NO_INSERT), sites.discs(0), strict=True)
    assert [sites.crops(d.radii_mm(grid))[n, middle, middle] for n, d in filled] == pytest.approx([0] * 24)


def test_the_dose_reduction_is_read_off_the_unprocessed_curve_and_never_beyond_it():
    curve = {dose: np.full(501, 2 * np.sqrt(dose)) for dose in (0.125, 0.25, 1)}
    assert dose_reduction(0.25, np.full(501, 2 * np.sqrt(0.5)), curve) == pytest.approx((0.5, 0.5, 0.5))
    assert dose_reduction(0.25, np.full(501, 2 * np.sqrt(0.2)), curve).value == pytest.approx(-0.25)
    for beyond in (np.full(501, 2.1), np.full(501, 0.5), np.linspace(1.5, 2.5, 501)):
        assert np.isnan(dose_reduction(0.25, beyond, curve)).all()


@pytest.mark.parametrize("shares_noise", [True, False])
def test_matching_finds_the_kernel_and_noise_of_the_scanner_that_made_the_data(shares_noise):
    record = ScannerRecord(pixel_mm=1.2, kernel=[0.5, -2, 0], quantum=4e-5, electronic=2e-6)
    scanner, pairs = Scanner(record), {0.25: [], 0.1: []}
    for dose, n in ((dose, n) for dose in pairs for n in range(8)):
        full = scanner.scan((), 1, (9, n))
        low = (
            full.hu + scanner.added_noise_hu(full.hu.shape[1:], dose, (8, n))
            if shares_noise
            else scanner.scan((), dose, (8, n)).hu
        )
        pairs[dose].append(Pair(Scan(low), full))
    found = match(pairs, 1.2, "training")
    again = Scanner(found.scanner)
    assert not found.shortfall()
    assert again.blur_px == pytest.approx(scanner.blur_px, rel=0.08)
    for dose in (1, 0.25, 0.1):
        assert again.noise_hu((), dose, (1,)).std() == pytest.approx(scanner.noise_hu((), dose, (1,)).std(), rel=0.07)


def test_a_blur_leaves_a_lesion_the_contrast_that_its_kernel_predicts():
    scanner, grid, sigma_mm = Scanner(SCANNER.model_copy(update={"pixel_mm": 0.8})), Grid((160, 160), (0.8, 0.8)), 2.0
    reference = np.where(Disc(0, 0, 120, 0).radii_mm(grid) < 60, 100.0, -1000)
    reference[:, 70:76] += 200  # a vessel
    lesion_slices = [LesionSlice.of(0, Pair(Scan(reference, grid.spacing_mm), Scan(reference)), 0.8)]
    assert all(column < 70 - 8 or column > 75 + 8 for _, column in lesion_slices[0].sites)
    on_anatomy.measure_lesions(
        found := Measurement(),
        lambda _, hu, sharp=None: ndimage.gaussian_filter(reference + hu, sigma_mm / 0.8),
        lesion_slices,
        scanner,
    )

    def mean_within(diameter_mm, blur_mm):
        radii = Disc(0.4, 0.4, 0, 0).radii_mm(grid)
        return stats.ncx2.cdf(
            (diameter_mm / 2 / blur_mm) ** 2, 2, (radii[radii <= diameter_mm / 2] / blur_mm) ** 2
        ).mean()

    for diameter_mm, contrast_hu in on_anatomy.LESIONS:
        own_mm = 0.8 * scanner.blur_px
        exact = mean_within(diameter_mm, np.hypot(own_mm, sigma_mm)) / mean_within(diameter_mm, own_mm)
        assert values(found)["contrast_recovery", f"{diameter_mm:g} mm {contrast_hu:g} HU"].value == pytest.approx(
            exact, abs=0.02
        )


PLUGIN = """
from pathlib import Path
from ldct_bench import Denoiser, register

@register("halves")
class Halves(Denoiser):
    neighbours = 1

    def denoise(self, scan):
        return scan.hu / 2

@register("fickle")
class Fickle(Denoiser):
    def denoise(self, scan):
        return scan.hu + 10 * Path(__file__).with_name("later").exists()
"""


@pytest.mark.usefixtures("own_registry")
def test_the_command_measures_plugins_keeps_its_work_and_writes_both_reports(tmp_path, cli, program):
    (tmp_path / "mine.py").write_text(PLUGIN)
    dataset = {"size_px": 128, "doses": [0.25], "train_subjects": 4, "validation_subjects": 1, "test_subjects": 5}
    dataset["photons"] = 1e7  # so that 200 crops give a sure curve
    options = {"out": tmp_path / "run", "plugins": tmp_path / "mine.py", "dataset": dataset, "quiet": True}
    run = ldct_bench.run("halves,fickle", **options).path
    (tmp_path / "later").touch()
    assert (cli("physics", run, "--dry-run").status, (run / "physics.json").exists()) == (0, False)
    outcome = cli("physics", run, "--crops", 200, "--plugin", tmp_path / "mine.py")
    assert outcome.status == 1
    assert "Estimate: about" in outcome.err.splitlines()[0]
    assert "FAILED fickle: RuntimeError: it no longer gives the outputs" in outcome.out

    table = pd.read_csv(run / "physics.csv")
    assert list(table.columns) == ["method", "dose", "measure", "condition", "value", "low", "high"]
    assert set(table.query("method == 'input'").dose) == {1, 0.5, 0.25, 0.125}
    found = table.query("dose == 0.25").set_index(["method", "measure", "condition"]).value.sort_index()
    assert found["input", "contrast_recovery"].to_numpy() == pytest.approx([1] * 9, abs=1e-4)
    assert found["halves", "contrast_recovery"].to_numpy() == pytest.approx([0.5] * 9, abs=1e-4)
    assert found["halves", "noise_sd", "phantom"] == pytest.approx(found["input", "noise_sd", "phantom"] / 2)
    scanner, discs = Scanner(ldct_bench.Results(run).physics_record.match.scanner), tuple(phantoms.contrast_inserts())
    bone = max(discs, key=lambda disc: disc.contrast_hu)
    bone_hu = scanner.noise_free_hu(discs)[bone.radii_mm(scanner.grid) < bone.diameter_mm / 4].mean()
    assert found["halves", "hu_bias", "bone"] == pytest.approx(-bone_hu / 2, abs=0.5)
    assert found["halves", "dose_reduction", "all inserts"] == pytest.approx(0, abs=1e-4)  # a scale changes no d′
    for name in ("index.html", "report.tex"):
        text = (run / "report" / name).read_text(encoding="utf-8")
        assert (
            0
            < text.index("This is no clinical validation")
            < text.index("it keeps 50")
            < text.index("could not be measured")
        )
    subprocess.run(
        [program("pdflatex"), "-halt-on-error", "report.tex"], cwd=run / "report", check=True, capture_output=True
    )

    assert "done in" not in cli("physics", run, "--methods", "gaussian").err
    for arguments, message in ((["--methods", "halve"], "did you mean 'halves'"), (["--doses", "25"], "no fraction")):
        refused = cli("physics", run, *arguments)
        assert (refused.status, message in refused.err) == (2, True)
    refitted = ldct_bench.run("gaussian", settings={"gaussian": {"sigma_px": 2}}, **options)
    assert set(refitted.physics.method) == {"input", "halves"}


def test_few_crops_give_no_dprime_and_scans_that_state_nothing_need_their_pixel_size(tmp_path, cli):
    run = ldct_bench.run("input", config=config(tmp_path, ""), out=tmp_path / "run", quiet=True).path
    shutil.rmtree(tmp_path / "data")
    assert "give it with --pixel-mm" in cli("physics", run).err
    outcome = cli("physics", run, "--pixel-mm", 3, "--crops", 199)
    assert (outcome.status, "no d′ is reported" in outcome.err) == (0, True)
    results = ldct_bench.Results(run)
    assert not results.physics.measure.str.contains("dprime|auc|reduction").any()
    assert set(results.physics.dose.fillna(0)) == {0, 1}
    assert results.physics_record.match.source == "test"
    # This data's noise is white, as no FBP's is.
    assert "A poor match" in (run / "report/index.html").read_text(encoding="utf-8")


def test_contrast_recovery_has_a_t_interval_over_subjects_and_an_erased_insert_no_dprime():
    means, counts = np.array([0.5, 0.7, 0.6, 0.9, 0]), np.array([1, 3, 2, 2, 0])
    found = on_anatomy.mean_over_units(means * counts, counts)
    assert found[1:] == pytest.approx(stats.ttest_1samp(means[:4], 0).confidence_interval())
    blank = np.zeros((8, 8, 5, 5))
    assert observers.hotelling(blank, blank, blank[0, 0], 3)(np.arange(8), np.arange(8)).tolist() == [0, 0.5]


def test_a_method_that_overflows_on_bone_is_measured_on_the_rest():
    scanner = Scanner(SCANNER.model_copy(update={"pixel_mm": 3.0}))

    def given(discs, seed, sign=1):
        return scanner.scan(discs, 1, seed, sign=sign).hu[0]

    def fragile(*scan):
        if (hu := given(*scan)).max() > 500:
            raise ValueError("denoise returned NaN or infinite values")
        return hu + 2

    found = measure_phantoms(fragile, given, scanner.grid, Counts(1))
    bias = {name: found.value for (measure, name), found in values(found).items() if measure == "hu_bias"}
    assert bias == pytest.approx(dict.fromkeys(["fat", "water", "muscle", "liver"], 2), abs=1e-3)
    assert np.isnan(found.arrays["ttf"][:, 0]).tolist() == [False, False, False, True, True]


def test_a_method_that_tells_each_site_of_all_the_others_gains_nothing():
    """It adds the mean crop to every crop. If whole scans were with or without inserts, that would help."""
    sites, scanner = Sites(3.0), Scanner(SCANNER.model_copy(update={"pixel_mm": 3.0}))
    places = sites.crops(np.arange(np.prod(scanner.grid.shape)).reshape(scanner.grid.shape))

    def dprime(share):
        def imaging(discs, seed):
            hu = scanner.scan(discs, 0.25, seed).hu[0]
            hu.flat[places] += share * sites.crops(hu).mean(axis=0)
            return hu

        measure_detection(found := Measurement(), imaging, sites, Counts(400))
        return values(found)["cho_dprime", "all inserts"].value

    assert dprime(1) < 1.01 * dprime(0)
