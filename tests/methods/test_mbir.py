"""MBIR-TV."""

from dataclasses import replace

import numpy as np
import pytest
from scans import anatomy, pairs
from skimage.restoration import denoise_tv_chambolle

from ldct_bench import Pair, Scan, score
from ldct_bench.core.scan import Projections
from ldct_bench.datasets.simulated import FIELD_OF_VIEW_MM, Simulated
from ldct_bench.imaging.fanbeam import FanBeam, Grid, attenuation_to_hu, hu_to_attenuation
from ldct_bench.methods import mbir


@pytest.fixture(scope="module")
def projected():
    simulator, spacing_mm = Simulated("quick", size_px=128), (FIELD_OF_VIEW_MM / 128,) * 2
    images, _, sinograms = simulator.scan(12, 0)
    fan = simulator._fan()
    low = {
        dose: Scan(images[dose], spacing_mm, dose=dose, projections=Projections(sinograms[dose][None], fan.pitch_rad))
        for dose in (0.5, 0.05)
    }
    return fan, Grid((128, 128), spacing_mm), {dose: Pair(scan, Scan(images[1])) for dose, scan in low.items()}


def test_a_scans_kernel_is_found_from_its_projections(projected):
    fan, grid, by_dose = projected
    per_mm = np.array([0.2, 0.5, 0.8]) * 0.5 / grid.spacing_mm[0]
    for scan in (pair.low for pair in by_dose.values()):
        kernel = mbir.kernel_of(
            scan.hu[0], attenuation_to_hu(fan.reconstruct(scan.projections.line_integrals[0], grid)), grid
        )
        assert kernel(per_mm) == pytest.approx(np.exp(-((np.array([0.2, 0.5, 0.8]) / 0.8) ** 3)), abs=0.06)


@pytest.mark.parametrize("dose", [0.5, 0.05])
@pytest.mark.slow
def test_mbir_beats_the_input_on_its_own_projections(projected, dose):
    pair, method = projected[2][dose], mbir.MBIRTV(mbir.MBIRTV.configure(mbir.MBIRTV.preset("quick")))
    method.fit([pair], [pair])
    before, after = (
        score(pair.reference.hu, hu, metrics=["psnr"])["psnr"] for hu in (pair.low.hu, method.denoise(pair.low))
    )
    assert after > before + 0.1


def test_the_divergence_is_minus_the_gradients_adjoint():
    image, other = np.random.default_rng(0).normal(size=(2, 9, 12))
    field = mbir.gradient(other)
    assert (mbir.gradient(image) * field).sum() == pytest.approx(-(image * mbir.divergence(field)).sum())


def test_with_a_as_the_identity_admm_and_the_proximal_step_are_tv_denoising():
    noisy = anatomy(0, (24, 30)) + np.random.default_rng(0).normal(0, 20, (24, 30))
    wanted = denoise_tv_chambolle(noisy, 15, eps=1e-12, max_num_iter=5000)
    np.testing.assert_allclose(mbir.prox_tv(noisy, 15, np.zeros((2, 24, 30)), 5000), wanted, atol=0.2)
    found = mbir.admm(lambda x: x, noisy, np.zeros_like(noisy), 15, mbir.MBIRSettings(iterations=200))
    np.testing.assert_allclose(found, wanted, atol=0.2)


def test_mbir_reconstructs_from_the_projections_and_not_from_the_image():
    grid, truth = Grid((48, 48), (4.0, 4.0)), anatomy(0, (48, 48))
    fan = FanBeam.covering(grid)
    exact = Projections(fan.project(hu_to_attenuation(truth), grid)[None], fan.pitch_rad)
    fbp = attenuation_to_hu(fan.reconstruct(exact.line_integrals[0], grid))
    wrong = Scan(anatomy(1, (48, 48)), grid.spacing_mm, projections=exact)
    method = mbir.MBIRTV(mbir.MBIRSettings(sigma_hu=0.2, rho=0.2, match_kernel=False))
    assert (method.denoise(wrong)[0] - truth).std() < (fbp - truth).std() / 3
    method.fit([], [replace(pairs([0])[0], low=wrong)])
    assert method.labels() == []
    method.fit([], pairs([0]))
    assert method.labels() == ["re-projected"]
