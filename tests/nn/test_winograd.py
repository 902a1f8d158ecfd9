"""Winograd's convolution and its gradients, against torch's direct sum in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from ldct_bench.nn import winograd


def relative_error(ours, exact):
    return float((ours.detach() - exact.detach()).abs().max() / exact.detach().abs().max())


def largest_error(rng, images, outputs, taps, pad, dilation):
    shapes = (images, (outputs, images[1], taps, taps), (outputs,))
    exact = [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]
    ours = [tensor.detach().float() for tensor in exact]
    ours = [one.to(memory_format=torch.channels_last) if one.ndim == 4 and rng.integers(2) else one for one in ours]
    wanted = functional.conv2d(*exact, 1, pad, dilation)
    found = winograd.Convolution.apply(*(one.requires_grad_() for one in ours), pad, dilation)
    errors = torch.tensor(rng.normal(size=wanted.shape))
    gradients = torch.autograd.grad(found, ours, errors.float()), torch.autograd.grad(wanted, exact, errors)
    return max(map(relative_error, (found, *gradients[0]), (wanted, *gradients[1])))


@pytest.mark.parametrize("seed", range(24))
def test_winograd_and_its_gradients_equal_the_direct_sum(seed, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 + seed % 3)
    rng = np.random.default_rng(seed)
    taps, dilation, (inputs, outputs) = int(rng.choice([3, 5])), int(rng.integers(1, 4)), rng.integers(8, 70, 2)
    pad = int(rng.integers(dilation * (taps - 1) + 1))
    assert (
        largest_error(rng, (rng.integers(1, 4), inputs, *rng.integers(13, 50, 2)), outputs, taps, pad, dilation) < 5e-5
    )


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("images", "outputs"),
    [
        ((3, 259, 4, 4), 103),  # small tiles; the last inputs are three, and the last slab takes a rest of seven
        ((1, 500, 1, 9), 56),  # one slab
        ((1, 100, 42, 90), 296),  # all inputs at once, in two blocks of tiles; the last slab has eight outputs
        ((5, 170, 36, 60), 160),  # enough tiles for each thread to take its own
    ],
)
def test_so_does_a_deep_layer_that_goes_in_parts(images, outputs, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert largest_error(np.random.default_rng(0), images, outputs, 3, 1, 1) < 5e-5


def test_fewer_channels_than_a_vector_are_refused():
    images, weight = torch.zeros(64, 7, 64, 64), torch.zeros(512, 7, 5, 5)
    assert not winograd.pays(images, weight, 2, 1)
    with pytest.raises(ValueError, match="8 channels"):
        winograd.Convolution.apply(images, weight, None, 2, 1)


def test_a_gradient_penalty_passes_through_winograd():
    def penalty_gradient(convolve):
        torch.manual_seed(0)
        x, w = torch.randn(1, 8, 12, 12, requires_grad=True), torch.randn(9, 8, 3, 3, requires_grad=True)
        (slope,) = torch.autograd.grad(convolve(x, w).tanh().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), w)[0]

    ours = penalty_gradient(lambda x, w: winograd.Convolution.apply(x, w, None, 1, 1))
    assert relative_error(ours, penalty_gradient(lambda x, w: functional.conv2d(x, w, padding=1))) < 1e-3


@pytest.mark.slow
def test_a_cache_for_any_cpu_has_one_block_size_whatever_the_host():
    script = (
        "from numba.core import codegen; codegen.get_host_cpu_features = lambda: '+avx512f'\n"
        "from ldct_bench.nn.winograd.matmul import LANES; print(LANES)"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == "8"
