"""The further baselines: their published sizes, their authors' outputs, and their own mathematics."""

from contextlib import nullcontext
from itertools import product

import numpy as np
import pytest
import torch
from scipy import ndimage

from ldct_bench import registry
from ldct_bench.methods import bilateral, dugan, wgan_vgg
from ldct_bench.nn import gradient_penalty
from ldct_bench.nn.fast_paths import fast_paths

SMALL = {"channels": 8, "blocks": (1, 1, 1, 1), "refinement_blocks": 1}


def network(name, preset="published", **settings):
    kind = registry.method(name)
    return kind(kind.configure(kind.preset(preset), settings))


def count(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize(
    ("name", "settings", "parameters"),
    [
        ("cnn10", {}, 24_513),
        ("resnet", {}, 1_843_329),
        ("wgan-vgg", {}, 56_097),
        ("dugan", {}, 185_569),
        ("dugan", {"generator": "redcnn"}, 1_848_865),
        ("corediff", {}, 4_824_801),
        ("corediff", {"three_slices": True}, 4_825_953),
        ("restormer", {}, 26_124_052),
        ("restormer", {"norm_bias": False}, 26_109_076),
        ("bilateral", {}, 9),
    ],
)
def test_published_sizes(name, settings, parameters):
    with torch.device("meta"):
        assert count(network(name, **settings).build()) == parameters


@pytest.mark.slow
def test_the_sizes_of_critic_and_discriminator():
    with torch.device("meta"):
        assert count(wgan_vgg.critic(64, 64)) == 17_923_521
        assert count(dugan.Discriminator(dugan.DUGANSettings().discriminator_widths)) == 57_213_839


@pytest.fixture(scope="module")
def golden(shared):
    return dict(np.load(shared / "methods/golden-baselines.npz"))


def fill(method, golden, weights):
    tensors = {key: value for key, value in method.module.state_dict().items() if value.is_floating_point()}
    if weights == "dugan":  # as executed
        order = [f"encoder.{n}" for n in range(11)] + [f"decoder.{n}" for n in range(10, -1, -1)]
        tensors = {key: tensors[key] for layer in order for key in (f"{layer}.weight", f"{layer}.bias")}
    if weights == "wganvgg_authors":
        for key in [key for key in tensors if key.endswith("bias")]:
            tensors.pop(key).zero_()
    rows = zip(
        tensors.values(), *(golden[f"{weights}_{what}"] for what in ("shapes", "offsets", "scales")), strict=True
    )
    total = 0
    for place, (tensor, shape, offset, scale) in enumerate(rows):
        rng = np.random.default_rng(int(golden[f"{weights}_seed"]) + place)
        value = offset + scale * rng.uniform(-1, 1, np.trim_zeros(shape, "b"))
        assert value.squeeze().shape == tensor.squeeze().shape
        tensor.copy_(torch.from_numpy(value).reshape(tensor.shape))
        total += value.sum()
    assert total == pytest.approx(golden[f"{weights}_sum"], abs=1e-6)
    method.module.eval()


@pytest.mark.parametrize(
    ("name", "settings", "weights", "output"),
    [
        ("wgan-vgg", {}, "wganvgg_authors", "wganvgg_authors"),
        ("wgan-vgg", {}, "wganvgg", "wganvgg"),
        ("wgan-vgg", {"final_relu": False}, "wganvgg", "wganvgg_linear"),
        ("dugan", {"scaling": {"clip": False}}, "dugan", "dugan"),
        ("cnn10", {}, "cnn10", "cnn10"),
        ("resnet", {}, "resnet", "resnet"),
        ("corediff", {"three_slices": True}, "corediff", "corediff_sample"),
        ("corediff", {"three_slices": True, "scaling": {"clip": False}}, "corediff", "corediff_sample_unclamped"),
        pytest.param("restormer", {}, "restormer", "restormer", marks=pytest.mark.slow),
        pytest.param("restormer", {"norm_bias": False}, *["restormer_biasfree"] * 2, marks=pytest.mark.slow),
        ("restormer", SMALL, "restormer_small", "restormer_small"),
    ],
)
@torch.no_grad()
def test_it_gives_what_its_authors_code_gives(name, settings, weights, output, golden):
    fill(method := network(name, **settings), golden, weights)
    given = torch.from_numpy(golden["input"] if method.neighbours else golden["input"][1:2])[None]
    for kernels in (nullcontext(), fast_paths("cpu", "float32", set())):
        with kernels:
            error = np.abs(method.predict(given, [None])[0, 0].numpy() - golden[f"{output}_output"]).max()
        assert error < (5e-4 if name == "restormer" else 1e-4)


@torch.no_grad()
def test_corediffs_single_calls_are_its_authors(golden):
    fill(method := network("corediff", three_slices=True), golden, "corediff")
    given = torch.from_numpy(golden["input"])[None]
    for name, guide in (("plain", None), ("modulated", given[:, [0, 2]])):
        np.testing.assert_allclose(method.module(given, 4, guide)[0, 0], golden[f"corediff_{name}_output"], atol=1e-4)


@pytest.mark.parametrize("name", ["cnn10", "resnet", "wgan-vgg", "dugan", "corediff", "restormer"])
@torch.no_grad()
def test_a_compact_network_starts_as_the_identity(name):
    given = torch.randn(1, 1, 20, 24, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(network(name, "quick").predict(given, [None]), given)


@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_a_bilateral_filter_is_its_formula_with_nothing_from_outside(training):
    layer, x = (
        bilateral.Filter(bilateral.BilateralSettings(sigma_range=0.7)).train(training),
        np.random.default_rng(0).normal(size=(9, 11)),
    )
    layer.sigma_x.fill_(0.6), layer.sigma_y.fill_(1.25)  # windows of 5 and 7
    rows, columns = np.indices(x.shape)
    expected = np.empty_like(x)
    for i, j in product(*map(range, x.shape)):
        weights = np.exp(-(((rows - i) / 0.6) ** 2 + ((columns - j) / 1.25) ** 2 + ((x - x[i, j]) / 0.7) ** 2) / 2)
        expected[i, j] = np.average(x, weights=weights * (abs(rows - i) <= 2) * (abs(columns - j) <= 3))
    np.testing.assert_allclose(layer(torch.tensor(x, dtype=torch.float32)[None, None])[0, 0], expected, atol=1e-5)


def test_dugans_edge_map_is_sobels():
    x = np.random.default_rng(0).normal(size=(9, 11))
    expected = np.sqrt(sum((ndimage.sobel(x, axis, mode="constant") / 4) ** 2 for axis in (0, 1)) + 1e-4)
    np.testing.assert_allclose(dugan.edge_map(torch.tensor(x)), expected)


def test_the_gradient_penalty_of_a_linear_critic_and_its_own_gradient():
    weight = torch.full((1, 1, 2, 2), 1.5, requires_grad=True)  # a norm of 3
    penalty = gradient_penalty(
        lambda z: (z * weight).sum(dim=(1, 2, 3)), torch.rand(5, 1, 2, 2), torch.rand(5, 1, 2, 2)
    )
    penalty.backward()
    assert (penalty.item(), weight.grad.unique().tolist()) == (pytest.approx(4), pytest.approx([2]))


@pytest.mark.slow
def test_the_vgg_loss_is_zero_for_the_reference_and_grows_with_the_noise():
    loss, y = network("wgan-vgg").perceptual, torch.rand(1, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    values = [loss(y + level * y.flip(-1), y).item() for level in (0, 0.1, 0.5)]
    assert values[0] == 0 < values[1] < values[2]
