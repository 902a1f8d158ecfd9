"""No method is handicapped by the dose, by the choice of validation slices, or by the reference's kernel."""

import numpy as np
import pytest
import torch
from scans import pairs
from torch import nn

from ldct_bench import Network, Pair, Scan, register, registry, score
from ldct_bench.core.scan import Projections
from ldct_bench.datasets.simulated import FIELD_OF_VIEW_MM, Simulated
from ldct_bench.denoisers.tuned import Tuned
from ldct_bench.execution.job.fitting import store_and_load
from ldct_bench.imaging.fanbeam import Grid, attenuation_to_hu
from ldct_bench.methods import ecdaw, mbir
from ldct_bench.metrics.noise import tissue_noise_hu
from ldct_bench.store.weights import WeightsRecord

TWO_DOSES = pairs([0, 1], (96, 96), dose=0.5, noise_hu=10) + pairs([2, 3], (96, 96), dose=0.0625, noise_hu=40)


class AddsOne(Network):
    """Adds one network unit, and so shows how many HU that is."""

    def build(self):
        return nn.Conv2d(1, 1, 1)

    def predict(self, low, doses):
        return low + 1 + 0 * self.module(low)


def unit_hu(method, scan):
    return float((method.denoise(scan) - scan.hu).mean())


def fitted(kind, train, preset="quick", **settings):
    method = kind(kind.configure(kind.preset(preset), {"training": {"steps": 1}}, settings))
    method.fit(train, [])
    return method


def test_a_fit_on_several_doses_scales_by_dose_and_tells_an_unstated_one_from_the_noise():
    method, half, sixteenth = fitted(AddsOne, TWO_DOSES), TWO_DOSES[0].low, TWO_DOSES[2].low
    scans = [half, sixteenth, Scan(half.hu, dose=0.01), Scan(half.hu), Scan(sixteenth.hu), Scan(np.zeros((8, 8)))]
    half_hu = 400 * np.sqrt(0.5)
    assert [unit_hu(method, scan) for scan in scans] == pytest.approx([half_hu, 800, 2000, half_hu, 800, 800])
    low, reference = method.encode_pair(TWO_DOSES[2])
    np.testing.assert_allclose(800 * (low - reference), sixteenth.hu - TWO_DOSES[2].reference.hu, atol=1e-3)


@pytest.mark.parametrize(
    ("train", "options"),
    [(TWO_DOSES[:2], {}), (TWO_DOSES, {"preset": "published"}), (TWO_DOSES, {"scaling": {"by_dose": False}})],
)
def test_one_dose_and_the_published_preset_keep_400_hu(train, options):
    assert unit_hu(fitted(AddsOne, train, **options), TWO_DOSES[2].low) == pytest.approx(400)


def test_a_denoise_of_its_own_is_scaled_only_if_it_goes_through_the_engines():
    class Wraps(AddsOne):
        def denoise(self, scan):
            return super().denoise(scan)

    class Bypasses(AddsOne):
        def denoise(self, scan):
            return 400 * self.module(torch.tensor(scan.hu[:, None]) / 400)[:, 0].detach().numpy()

    class Encodes(AddsOne):
        ema = None

        def denoise(self, scan):
            return self.ema(self.encode(scan.hu, scan.hu))

    class OwnScale(AddsOne):
        def offset_and_scale_hu(self, low_hu):
            return -1000, 100

    assert [fitted(kind, TWO_DOSES).scale_factor(0.0625) for kind in (Wraps, Bypasses, Encodes)] == [2, 1, 1]
    assert unit_hu(fitted(OwnScale, TWO_DOSES), TWO_DOSES[2].low) == pytest.approx(200)


def test_the_scale_by_dose_is_stored_beside_a_state_of_the_plugins_own(own_registry, tmp_path):
    @register("own-state")
    class OwnState(AddsOne):
        def state(self):
            return super().state() | {"more": np.ones(1)}

        def restore(self, state):
            self.module.load_state_dict({key: torch.tensor(value) for key, value in state.items() if key != "more"})

    method = fitted(OwnState, TWO_DOSES)
    about = WeightsRecord(method="own-state", variant="", seed=0, settings=method.settings.model_dump(), seen=[])
    loaded, *_ = store_and_load(method, TWO_DOSES[:1], tmp_path / "w.safetensors", about)
    assert unit_hu(loaded, TWO_DOSES[2].low) == pytest.approx(800)


def test_tissue_noise_is_the_sd_whatever_the_edges():
    found = [tissue_noise_hu(pairs([0], (192, 192), noise_hu=hu)[0].low.hu[0]) for hu in (20, 60)]
    assert found == pytest.approx(np.hypot([20, 60], 6), rel=0.1)
    assert tissue_noise_hu(np.full((64, 64), -1000.0)) is None


def test_a_classical_strength_follows_the_patients_noise_and_not_the_choice_of_validation_slices():
    class Toy(Tuned):
        """At its best where σ is 1.4 times the slice's noise."""

        def denoise_slice(self, scan, sigma_hu):
            return scan.hu[0] + 40 * np.log(sigma_hu / (1.4 * tissue_noise_hu(scan.hu[0]))) ** 2 + 30

    slim, large = pairs([0, 1], (96, 96), noise_hu=15), pairs([2, 3], (96, 96), noise_hu=45)
    (new,) = pairs([4], (96, 96), noise_hu=25)
    for train, validation in ((slim, large), (large, slim)):
        (method := Toy()).fit(train, validation)
        assert method.sigma_hu(new.low) == pytest.approx(1.4 * tissue_noise_hu(new.low.hu[0]), rel=0.03)


def test_the_blur_does_not_depend_on_which_slices_validate():
    slim, large, widths = pairs([0, 1], noise_hu=10), pairs([2, 3], noise_hu=60), []
    for train, validation in ((slim, large), (large, slim)):
        (method := registry.method("gaussian")()).fit(train, validation)
        widths.append(method.dose_table[0, 2])
    assert widths[0] == pytest.approx(widths[1], abs=0.02)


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
def test_mbir_beats_the_input_on_its_own_projections(projected, dose):
    pair, method = projected[2][dose], mbir.MBIRTV(mbir.MBIRTV.configure(mbir.MBIRTV.preset("quick")))
    method.fit([pair], [pair])
    before, after = (
        score(pair.reference.hu, hu, metrics=["psnr"])["psnr"] for hu in (pair.low.hu, method.denoise(pair.low))
    )
    assert after > before + 0.1


def test_ecdaw_takes_steps_as_stable_without_its_window_as_with_it():
    def step_size(**settings):
        """η₁‖𝒟‖². The atoms are positive, so the norm is their gain at frequency zero."""
        torch.manual_seed(0)
        atoms = ecdaw.WindowedDictionary(ecdaw.ECDAWSettings(**settings)).atoms()
        return 0.1 * atoms.sum(dim=(2, 3)).square().sum().item()

    assert step_size(window=False) == pytest.approx(step_size(), rel=0.05)
    assert step_size(window=False, matched_gain=False) > 2


@pytest.mark.parametrize(
    ("name", "preset", "message"),
    [
        ("qae", "published", "clipped to [−300, 300] HU"),
        ("noise2sim", "published", "clipped to [−160, 240] HU"),
        ("noise2sim", "quick", "told from unclipped HU"),
        ("noise2sim", "published", "padded by repeating its edge"),
        ("nafnet", "published", "padded by repeating its edge"),
        ("nafnet", "standard", "clips it to 0.01"),
        ("wavresnet", "published", "stops at 3.2e-4"),
        ("tld-cdl", "quick", "Starts as the identity"),
    ],
)
def test_a_departure_is_declared(name, preset, message):
    kind = registry.method(name)
    method = kind(kind.configure(kind.preset(preset)))
    assert message in " ".join([*method.departures(), *method.common_departures()])
    assert ("clipped to [" in message) <= (message in method.common_labels())
