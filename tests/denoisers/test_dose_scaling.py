"""A network that is fitted on several doses meets noise of one size."""

import numpy as np
import pytest
import torch
from scans import pairs
from torch import nn

from ldct_bench import Network, Scan, register
from ldct_bench.execution.job.fitting import store_and_load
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


def test_a_denoise_of_its_own_is_scaled_only_if_it_says_that_it_keeps_the_engines_scale():
    class Wraps(AddsOne):
        keeps_scale = True

        def denoise(self, scan):
            return super().denoise(scan)

    class Bypasses(AddsOne):
        def denoise(self, scan):
            return 400 * self.module(torch.tensor(scan.hu[:, None]) / 400)[:, 0].detach().numpy()

    assert [fitted(kind, TWO_DOSES).scale_factor(0.0625) for kind in (Wraps, Bypasses)] == [2, 1]
    assert unit_hu(fitted(Wraps, TWO_DOSES), TWO_DOSES[2].low) == pytest.approx(800)


def test_the_scale_by_dose_is_stored_beside_a_state_of_the_plugins_own(own_registry, tmp_path):
    @register("own-state")
    class OwnState(AddsOne):
        def state(self):
            return super().state() | {"more": np.ones(1)}

        def restore(self, state):
            self.module.load_state_dict({key: torch.tensor(value) for key, value in state.items() if key != "more"})

    method = fitted(OwnState, TWO_DOSES)
    about = WeightsRecord(method="own-state", variant="", seed=0, settings=method.settings.model_dump(), seen=[])
    loaded, _ = store_and_load(method, TWO_DOSES[:1], tmp_path / "w.safetensors", about)
    assert unit_hu(loaded, TWO_DOSES[2].low) == pytest.approx(800)
