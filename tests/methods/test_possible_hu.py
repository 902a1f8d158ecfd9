"""No method turns a possible scan into an impossible one."""

import numpy as np
import pytest
import torch
from scans import pairs

from ldct_bench import Scan, registry
from ldct_bench.denoisers.outputs import checked_denoise
from ldct_bench.imaging.toy_scans import hard_scans
from ldct_bench.methods.qae import QAE, Quadratic


def trained(kind, steps):
    method = kind(kind.configure(kind.preset("quick"), {"training": {"steps": steps, "batch": 4}} if steps else {}))
    method.fit(pairs(range(3), noise_hu=30), pairs([3], noise_hu=30))
    return method


@pytest.mark.parametrize("kind", registry.methods(), ids=lambda kind: kind.name)
@pytest.mark.slow
def test_a_trained_method_keeps_bone_metal_sharp_kernels_and_air_possible(kind):
    if fix := registry.missing_requirement(kind):
        pytest.skip(fix)
    method = trained(kind, 80 * hasattr(kind.configure(), "training"))
    (pair,) = pairs([4], noise_hu=30)
    assert (method.denoise(pair.low) - pair.low.hu).std() > 2 or kind.name in ("input", "noise2sim")
    for name, scan in hard_scans().items():
        change_hu = np.abs(checked_denoise(method, scan) - scan.hu).max()
        assert change_hu < 600 or kind.name in ("gaussian", "mbir-tv"), name  # these flatten thin, bright edges


@pytest.mark.parametrize("name", ["cncl", "ecdaw-net", "edcnn", "wavresnet", "tld-cdl", "qae"])
def test_the_error_at_an_edge_does_not_grow_with_the_metal(name):
    method, (pair,) = trained(registry.method(name), 25), pairs([4], noise_hu=30)
    changes_hu = []
    for metal_hu in (1200, 3071):
        hu = pair.low.hu.copy()
        hu[0, 20:30, 20:30] = metal_hu
        changes_hu.append(method.denoise(Scan(hu)) - hu)
    assert np.abs(changes_hu[0]).max() > 1
    np.testing.assert_allclose(*changes_hu, atol=0.01)
    assert any("sees HU up to" in line for line in method.common_departures() + method.departures())


def test_a_network_that_needs_a_limit_on_metal_when_compact_has_it_at_its_published_size_too():
    limits_hu = {
        (kind.name, preset): kind.configure(kind.preset(preset)).scaling.limit_hu
        for kind in registry.methods()
        for preset in ("quick", "standard")
        if kind.uses_training_loop
    }
    assert limits_hu["cncl", "standard"] == 800
    assert all(limit_hu == limits_hu[name, "quick"] for (name, _), limit_hu in limits_hu.items())


@pytest.mark.slow
def test_qae_weights_without_limits_explode_and_are_changed_only_there():
    method, scan = (
        QAE(QAE.configure(QAE.preset("quick"), {"saturation": None}, {"training": {"steps": 150}})),
        hard_scans()["metal"],
    )
    method.fit(pairs(range(3), noise_hu=30), [])
    with torch.no_grad():
        plain_hu = (400 * method.module(torch.tensor(scan.hu[None] / 400)))[0].numpy()
    guarded_hu, possible = method.denoise(scan), np.abs(plain_hu - scan.hu) < 599
    assert not np.abs(plain_hu).max() < 1e4
    assert possible.mean() > 0.3
    np.testing.assert_allclose(guarded_hu[possible], plain_hu[possible], atol=0.1)
    assert np.abs(guarded_hu - scan.hu).max() < 600


def test_a_saturating_neuron_is_the_quadratic_one_within_its_limit_and_grows_linearly_beyond():
    torch.manual_seed(0)
    limited, plain = (Quadratic(torch.nn.Conv2d, 2, 2, limit) for limit in (1.0, None))
    for weight in limited.parameters():
        torch.nn.init.normal_(weight)
    plain.load_state_dict(limited.state_dict())
    z = torch.rand(1, 2, 6, 6) + 0.1
    torch.testing.assert_close(limited(0.9 * z), plain(0.9 * z))
    torch.testing.assert_close(
        limited(300 * z) - limited(200 * z), limited(200 * z) - limited(100 * z), atol=0.1, rtol=0
    )
