"""Speed never changes an answer."""

from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import pytest
import torch
from scans import pairs
from torch import nn
from torch.utils.checkpoint import checkpoint
from windows import needs_microsofts_runtime

from ldct_bench import Network, registry
from ldct_bench.denoisers import network as network_module
from ldct_bench.denoisers.precision import bfloat16_drift
from ldct_bench.nn import fast_paths as paths
from ldct_bench.nn import winograd
from ldct_bench.nn.fast_paths import fast_paths

NETWORKS = [kind.name for kind in registry.methods() if issubclass(kind, Network)]


def relative_error(ours, exact):
    return float((ours.detach() - exact.detach()).abs().max() / exact.detach().abs().max().clamp(min=1e-12))


def quick(name, **settings):
    kind = registry.method(name)
    return kind(kind.configure(kind.preset("quick"), settings))


def shaken(method):
    """Weights and norms as after some training: no layer is at zero, or the identity."""
    torch.manual_seed(0)
    for name, value in method.module.state_dict().items():
        if value.is_floating_point() and "positions" not in name:
            value.add_(0.04 * torch.randn_like(value))
    method.dose_table = np.array([[0.25, np.nan, 20.0]])
    return method


def test_any_module_keeps_its_result_its_layout_and_its_weights(monkeypatch):
    calls, apply = [], winograd.Convolution.apply
    monkeypatch.setattr(winograd.Convolution, "apply", lambda *given: calls.append(1) or apply(*given))
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(1, 64, 3, padding="same"),
        nn.ConvTranspose2d(64, 64, 5, padding=1),
        nn.BatchNorm2d(64),
        nn.utils.spectral_norm(nn.Conv2d(64, 64, 3, padding=1)),
        nn.BatchNorm2d(64, affine=False),
        nn.Conv2d(64, 64, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(64, 64, 5, dilation=2, bias=False),
        nn.BatchNorm2d(64, affine=False),
        nn.Conv2d(64, 64, 3, groups=2),
        nn.BatchNorm2d(64, track_running_stats=False),
    )
    x = torch.randn(1, 1, 120, 100)
    module(x)
    before, plain = {key: value.clone() for key, value in module.eval().state_dict().items()}, module(x)
    with torch.no_grad(), fast_paths("cpu", "float32", set()):
        fast = module(x)
    assert (len(calls), fast.is_contiguous()) == (4, True)
    assert relative_error(fast, plain) < 1e-4
    assert torch.equal(module(x), plain)
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())


@pytest.mark.parametrize("name", NETWORKS)
def test_the_fast_path_gives_the_plain_ones_image_and_gradients(name):
    method, (pair,) = shaken(quick(name)), pairs([0], (64, 64))
    fast_hu = method.denoise(pair.low)
    method.as_written = True
    plain_hu = method.denoise(pair.low)
    assert (plain_hu - pair.low.hu).std() > 1
    assert np.abs(fast_hu - plain_hu).max() < 1e-5 * np.abs(plain_hu).max()

    def gradients():
        estimate = method.predict(method.encode_pair(pair)[0][None], [0.25])
        found = torch.autograd.grad(estimate.square().mean(), list(method.module.parameters()), materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in found])

    plain = gradients()
    with fast_paths("cpu", "float32", set()):
        assert relative_error(gradients(), plain) < 1e-3


@pytest.mark.parametrize("name", [name for name in NETWORKS if quick(name).reach_px()])
def test_a_slice_that_does_not_fit_is_denoised_in_strips_alike(name, monkeypatch):
    method, (pair,) = shaken(quick(name)), pairs([0], (230, 40))
    whole_hu, predict = method.denoise(pair.low), method.predict

    def small_device(low, doses):
        if low.shape[-2] > 110:
            raise torch.OutOfMemoryError
        return predict(low, doses)

    monkeypatch.setattr(method, "predict", small_device)
    assert np.abs(method.denoise(pair.low) - whole_hu).max() < 1e-5 * np.abs(whole_hu).max()
    monkeypatch.setattr(method, "reach_px", lambda: None)
    with pytest.raises(MemoryError, match="--device cpu"):
        method.denoise(pair.low)


def test_bfloat16_is_used_only_for_weights_that_pass_against_float32(monkeypatch):
    method, validation = (
        quick("edcnn", channels=32, blocks=2, training={"steps": 250, "batch": 2, "patch_px": 24}),
        pairs([7, 8]),
    )
    method.fit(pairs(range(4)), [])
    exact_hu = method.denoise(validation[0].low)
    assert (exact_hu - validation[0].low.hu).std() > 5
    monkeypatch.setattr(network_module, "has_bfloat16", lambda _: True)
    assert method.choose_precision(validation) == "bfloat16"
    assert 0 < np.abs(method.denoise(validation[0].low) - exact_hu).mean() < 1

    # Features so large that eight bits lose the image in them, and that cancel in float32.
    first, last = method.module.blocks[1][0], method.module.blocks[0][2]
    with torch.no_grad():
        last.bias += 300
        first.bias -= 300 * first.weight[:, 33:, 0, 0].sum(dim=1)
    assert not bfloat16_drift(method, validation).passes
    assert method.choose_precision(validation) == "float32"


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: torch.nn.Linear(49, 70), (3, 100, 49)),
        (lambda: torch.nn.Conv2d(300, 250, 3, padding=1), (2, 300, 30, 26)),  # in slabs of outputs, the last one short
    ],
)
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_linear_and_very_wide_layers_keep_their_values_and_gradients(make, shape, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(paths, "get_cpu_capability", lambda: "AVX512")
    torch.manual_seed(0)
    layer, given, found = make(), torch.randn(shape, requires_grad=True), []
    for kernels in (nullcontext(), fast_paths("cpu", "float32", set())):
        with kernels:
            output = layer(input=given)
        found.append([output, *torch.autograd.grad(output.square().sum(), [given, *layer.parameters()])])
    assert type(found[0][0].grad_fn) is not type(found[1][0].grad_fn) or layer.weight.ndim == 2
    for plain, fast in zip(*found, strict=True):
        assert (fast - plain).abs().max() < 2e-4 * plain.abs().max()


@pytest.mark.parametrize(
    ("make", "shape", "path"),
    [
        (lambda: nn.Linear(12, 70), (3, 700, 12), "oneDNN 1×1"),
        (lambda: nn.Conv2d(33, 16, 1), (2, 33, 30, 26), "oneDNN 1×1"),
        (lambda: nn.Conv2d(15, 1, 3, padding=1), (2, 15, 30, 26), "tap by tap"),
        (lambda: nn.Conv2d(12, 1, 4, bias=False), (1, 12, 17, 26), "tap by tap"),
        (lambda: nn.ConvTranspose2d(16, 1, 5), (2, 16, 30, 26), "tap by tap"),
    ],
)
def test_thin_layers_keep_their_values_their_layout_and_two_derivatives(make, shape, path, monkeypatch):
    monkeypatch.setattr(paths, "get_cpu_capability", lambda: "AVX512")
    torch.manual_seed(1)  # with 0, a bias's second derivative cancels so nearly that float32 loses it in torch too
    layer, images, results, taken = make(), torch.randn(shape), [], set()
    images = images.to(memory_format=torch.channels_last) if images.ndim == 4 else images
    for dtype, kernels in ((torch.float64, nullcontext()), (torch.float32, fast_paths("cpu", "float32", taken))):
        images = images.detach().to(dtype).requires_grad_()
        with kernels:
            output = layer.to(dtype)(images)
        (slope,) = torch.autograd.grad(output.square().sum(), images, create_graph=True)
        results.append([output, slope, *torch.autograd.grad(slope.square().sum(), list(layer.parameters()))])
    assert taken == {path} or not torch.backends.mkldnn.is_available()
    assert results[0][0].is_contiguous() == results[1][0].is_contiguous()
    assert max(map(relative_error, *results)) < 1e-5


def test_a_narrow_strided_1x1_layer_trains_in_channels_last_with_the_right_gradient():
    torch.manual_seed(0)
    layer, images = nn.Conv2d(2, 2, 1, (2, 3)), torch.randn(4, 2, 33, 64)
    (wanted,) = torch.autograd.grad(layer(images).square().mean(), layer.weight)
    layer.to(memory_format=torch.channels_last)
    with fast_paths("cpu", "float32", set()):
        layer(images.contiguous(memory_format=torch.channels_last)).square().mean().backward()
    torch.testing.assert_close(layer.weight.grad, wanted)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_keeps_the_mean_and_follows_the_seed(share):
    layer, given = nn.Dropout(share), torch.ones(7, 331, 101, requires_grad=True)
    with fast_paths("cpu", "float32", set()):
        torch.manual_seed(0)
        first, second = layer(given), layer(given)
        torch.manual_seed(0)
        assert torch.equal(layer(given), first)
        assert torch.equal(layer.eval()(given), given)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - share)], rel=1e-4)
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(share**2, abs=0.005)
    assert torch.equal(torch.autograd.grad(first.sum(), given)[0], first)


@pytest.mark.parametrize("outputs", [1, 32])
@needs_microsofts_runtime
def test_a_bias_of_the_wrong_length_is_torchs_error(outputs):
    layer = nn.Conv2d(32, outputs, 3, padding=1)
    layer.bias = nn.Parameter(torch.zeros(16))
    with fast_paths("cpu", "float32", set()), pytest.raises(RuntimeError, match="bias"):
        layer(torch.zeros(1, 32, 96, 96))


def test_a_copy_that_is_made_among_the_fast_paths_runs_its_own_layers():
    torch.manual_seed(0)
    module, images = nn.Sequential(nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64)).eval(), torch.randn(1, 64, 64, 64)
    with torch.no_grad(), fast_paths("cpu", "float32", taken := set()):
        copy = deepcopy(module)
        copy[0].weight.neg_()
        fast = copy(images)
        assert not any("forward" in vars(layer) for layer in module.modules())
    assert (taken, relative_error(fast, copy(images)) < 1e-4) == ({"Winograd"}, True)


def test_a_checkpointed_block_gets_the_gradient_of_an_ordinary_one():
    block = nn.Sequential(nn.ConvTranspose2d(64, 64, 3), nn.Dropout(0.5), nn.Conv2d(64, 64, 3))
    images, gradients = torch.randn(1, 64, 64, 64, requires_grad=True), []
    for run in (block, lambda z: checkpoint(block, z, use_reentrant=False)):
        torch.manual_seed(0)
        block.zero_grad()
        with fast_paths("cpu", "float32", set()):
            paths.backward(run(images).square().mean(), list(block.parameters()))
        gradients.append(block[0].weight.grad.clone())
    torch.testing.assert_close(*gradients)
