import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from scans import anatomy, dicom, save
from scipy import ndimage

from ldct_bench.data.index import Pairs
from ldct_bench.datasets.simulated import Simulated
from ldct_bench.imaging import photons
from ldct_bench.imaging.fanbeam import SOURCE_MM, WATER_PER_MM, FanBeam, Grid, attenuation_to_hu, hu_to_attenuation
from ldct_bench.metrics.noise import soft_tissue
from ldct_bench.registry.discovery import open_dataset

GRID = Grid((128, 150), (2.0, 1.8))
FAN = FanBeam.covering(GRID)
CENTRE_MM, RADIUS_MM = (-20.0, 35.0), 70.0


def disc_sinogram():
    """Chord lengths, averaged over each channel's width as a detector does."""
    beta = FAN.view_angles[:, None]
    theta = beta + FAN.fan_angles + FAN.pitch_rad * np.linspace(-0.45, 0.45, 10)[:, None, None]
    to_y, to_x = CENTRE_MM[0] - SOURCE_MM * np.sin(beta), CENTRE_MM[1] - SOURCE_MM * np.cos(beta)
    miss_mm = to_x * np.sin(theta) - to_y * np.cos(theta)
    return 2 * WATER_PER_MM * np.sqrt(np.maximum(RADIUS_MM**2 - miss_mm**2, 0)).mean(axis=0)


def from_centre_mm():
    y_mm, x_mm = GRID.centres_mm()
    return np.hypot(y_mm - CENTRE_MM[0], x_mm - CENTRE_MM[1])


def test_fbp_of_an_analytic_disc_is_water_in_air():
    hu = attenuation_to_hu(FAN.reconstruct(disc_sinogram(), GRID))
    assert np.abs(hu[from_centre_mm() < RADIUS_MM - 8]).max() < 2
    assert hu[from_centre_mm() > RADIUS_MM + 8].mean() == pytest.approx(-1000, abs=2)
    assert ((hu > -500) == (from_centre_mm() < RADIUS_MM))[np.abs(from_centre_mm() - RADIUS_MM) > 0.5].all()


def test_the_projector_gives_a_discs_chord_lengths():
    disc = WATER_PER_MM * np.clip((RADIUS_MM - from_centre_mm()) / 1.9 + 0.5, 0, 1)
    error = FAN.project(disc, GRID) - disc_sinogram()
    assert np.abs(error[disc_sinogram() > 1]).max() < 0.02


def test_the_projector_has_an_exact_adjoint():
    rng = np.random.default_rng(0)
    image, sinogram = rng.normal(size=GRID.shape), rng.normal(size=(FAN.views, FAN.channels))
    assert (FAN.project(image, GRID) * sinogram).sum() == pytest.approx(
        (image * FAN.project_adjoint(sinogram, GRID)).sum()
    )


def test_quarter_dose_doubles_the_noise_and_contains_that_of_full_dose():
    measured = photons.measure(disc_sinogram(), 2e5, [1, 0.25], np.random.default_rng(0), electronic_variance=0)
    inside = from_centre_mm() < RADIUS_MM - 8
    full, quarter = (FAN.reconstruct(noisy - disc_sinogram(), GRID)[inside] for noisy in measured)
    assert quarter.std() / full.std() == pytest.approx(2, rel=0.05)
    assert np.corrcoef(full, quarter - full)[0, 1] == pytest.approx(0, abs=0.05)


def test_noise_has_its_analytic_variance_with_electronic_noise():
    full, low = photons.measure(np.zeros(400_000), 2000.0, [1, 0.1], np.random.default_rng(0))
    assert low.var() == pytest.approx((200 + 11) / 200**2, rel=0.02)
    assert (low - full).var() == pytest.approx(photons.missing_variance(np.array(2000.0), 0.1), rel=0.02)


def test_simulated_scans_follow_the_seed_and_differ_between_subjects():
    def scan(subject, seed=0):
        return Simulated(size_px=96, seed=seed).scan(subject, 0)[:2]

    images, regions = scan(1)
    np.testing.assert_array_equal(images[0.05], scan(1)[0][0.05])
    assert all((other[1] - images[1]).std() > 50 for other, _ in (scan(2), scan(1, seed=1)))
    added = [(images[dose] - images[1])[soft_tissue(images[1])].std() for dose in (0.5, 0.25, 0.1, 0.05)]
    assert added == sorted(added)
    assert added[1] / added[0] == pytest.approx(3**0.5, rel=0.1)
    assert [region.name for region in regions] == ["lesion 1", "lesion 2"]


@pytest.mark.parametrize("kernel", ["B30", "D45"])
@pytest.mark.slow
def test_inserted_noise_is_like_mayos(shared, kernel):
    """Two slices a patient; the benchmark itself takes them all."""
    ratios = runpy.run_path(Path(__file__).parents[2] / "benchmarks/inserted_noise.py")["ratios"]
    found = ratios(shared / "data/mayo", kernel, slices=2)
    np.testing.assert_allclose(list(found.values()), np.ones((3, 2)), atol=0.2)


def test_simulate_takes_each_slices_own_noise_level_and_run_reads_the_result(tmp_path, cli):
    grid = Grid((160, 160), (1.5, 1.5))
    fan, rng = FanBeam.covering(grid), np.random.default_rng(0)
    exact = fan.project(hu_to_attenuation(anatomy(0, grid.shape)), grid)
    noise_hu = []
    for z, incident in enumerate((2e5, 8e5)):
        noisy, clean = (
            attenuation_to_hu(fan.reconstruct(sinogram, grid, lambda per_mm: np.exp(-((per_mm / 0.3) ** 2))))
            for sinogram in (next(photons.measure(exact, incident * photons.bowtie(fan), [1], rng)), exact)
        )
        tissue = ndimage.binary_erosion(clean > -200, iterations=4)
        noise_hu.append((noisy - clean)[tissue].std())
        save(dicom(noisy, 3 * z, signed=True, PixelSpacing=[1.5, 1.5], PatientID="P7"), tmp_path / f"in/{z}.dcm")

    assert cli("simulate", tmp_path / "in", tmp_path / "out", "--doses", "0.5,0.25").status == 0
    found = json.loads(cli("data", tmp_path / "out", "--json").out)
    assert (found["pairs"], found["doses"], found["subjects"]) == (4, [0.5, 0.25], ["P7"])
    assert found["origin"] == "simulated here"
    inserted = Pairs(open_dataset(tmp_path / "out", "quick", {})[1].entries)
    wanted = [factor * sd for factor in (1, 3**0.5) for sd in noise_hu]
    assert [(pair.low.hu - pair.reference.hu)[0][tissue].std() for pair in inserted] == pytest.approx(wanted, rel=0.2)
    assert "nothing is overwritten" in cli("simulate", tmp_path / "in", tmp_path / "out").err
