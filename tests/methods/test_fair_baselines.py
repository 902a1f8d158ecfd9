"""No baseline is handicapped, and each declares its departures."""

import pytest
import torch
from scans import pairs

from ldct_bench import registry
from ldct_bench.methods import ecdaw


def test_the_blur_does_not_depend_on_which_slices_validate():
    slim, large, widths = pairs([0, 1], noise_hu=10), pairs([2, 3], noise_hu=60), []
    for train, validation in ((slim, large), (large, slim)):
        (method := registry.method("gaussian")()).fit(train, validation)
        widths.append(method.dose_table[0, 2])
    assert widths[0] == pytest.approx(widths[1], abs=0.02)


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


def test_bm3d_takes_one_thread_since_two_now_and_then_give_another_result(monkeypatch):
    bm3d, threads = pytest.importorskip("bm3d"), []
    monkeypatch.setattr(bm3d, "bm3d", lambda image, _, profile: threads.append(profile.num_threads) or image)
    registry.method("bm3d")().denoise_slice(pairs([0])[0].low, 20)
    assert threads == [1]
