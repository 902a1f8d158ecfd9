"""Measurements on the matched scanner and on anatomy, against closed forms."""

import numpy as np
import pytest
from scipy import ndimage, stats

from ldct_bench import Pair, Scan
from ldct_bench.imaging import observers, phantoms
from ldct_bench.imaging.fanbeam import Grid
from ldct_bench.imaging.phantoms import Disc, Sites
from ldct_bench.metrics.bootstrap import Estimate
from ldct_bench.store.physics import Measurement, ScannerRecord
from ldct_bench.task_quality import on_anatomy
from ldct_bench.task_quality.matching import match
from ldct_bench.task_quality.on_anatomy import LesionSlice
from ldct_bench.task_quality.on_phantoms import Counts, measure_detection, measure_phantoms
from ldct_bench.task_quality.scanner import Scanner
from ldct_bench.task_quality.table import dose_reduction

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


@pytest.mark.slow
def test_unprocessed_dprime_grows_as_the_root_of_dose(measured):
    full, quarter = (values(measured[name]) for name in ("full", "quarter"))
    assert quarter["noise_sd", "phantom"].value / full["noise_sd", "phantom"].value == pytest.approx(2, rel=1e-3)
    for observer in ("cho_dprime", "npwe_dprime"):
        assert full[observer, "all inserts"].value / quarter[observer, "all inserts"].value == pytest.approx(
            2, rel=0.04
        )


@pytest.mark.slow
def test_a_blur_raises_cnr_and_npwe_but_not_hotelling(measured):
    plain, blurred = (values(measured[name]) for name in ("quarter", "blurred"))
    gain = {
        key: blurred[key].value / plain[key].value for key in plain if key[0] in ("cnr", "cho_dprime", "npwe_dprime")
    }
    assert gain["cnr", "20 HU"] > 1.5
    assert gain["npwe_dprime", "all inserts"] > 1.05
    assert 0.95 < gain["cho_dprime", "all inserts"] < 1.02


@pytest.mark.slow
def test_on_the_phantom_a_blur_multiplies_every_contrasts_ttf_alike(measured):
    plain, blurred = (measured[name].arrays for name in ("quarter", "blurred"))
    below_nyquist = plain["ttf_frequencies"] < 0.2
    exact = np.exp(-2 * np.pi**2 * (BLUR_PX * SCANNER.pixel_mm * plain["ttf_frequencies"]) ** 2)
    assert blurred["ttf"][:, below_nyquist] == pytest.approx((plain["ttf"] * exact)[:, below_nyquist], abs=0.04)


@pytest.mark.slow
def test_the_input_has_no_hu_bias_and_a_shift_is_found_in_every_material(measured):
    scanner = Scanner(SCANNER)
    image = scanner.noise_free_hu(discs := tuple(phantoms.contrast_inserts()))
    assert [image[d.radii_mm(scanner.grid) < 6].mean() for d in discs] == pytest.approx(
        [d.contrast_hu for d in discs], abs=1.5
    )
    for material in phantoms.MATERIALS_HU:
        assert values(measured["quarter"])["hu_bias", material] == (0, 0, 0)
        assert values(measured["blurred"])["hu_bias", material].value == pytest.approx(3, abs=0.3)


def test_the_dose_reduction_is_read_off_the_unprocessed_curve_and_never_beyond_it():
    curve = {dose: np.full(501, 2 * np.sqrt(dose)) for dose in (0.125, 0.25, 1)}
    assert dose_reduction(0.25, np.full(501, 2 * np.sqrt(0.5)), curve) == pytest.approx((0.5, 0.5, 0.5))
    assert dose_reduction(0.25, np.full(501, 2 * np.sqrt(0.2)), curve).value == pytest.approx(-0.25)
    for beyond in (np.full(501, 2.1), np.full(501, 0.5), np.linspace(1.5, 2.5, 501)):
        assert np.isnan(dose_reduction(0.25, beyond, curve)).all()


@pytest.mark.parametrize("shares_noise", [True, False])
@pytest.mark.slow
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


def test_an_erased_insert_has_no_dprime():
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


@pytest.mark.slow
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
