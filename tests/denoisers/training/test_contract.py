"""What GANs, diffusion models and 3-D networks need of the loop."""

import numpy as np
import pytest
import torch
from processes import tiny_pairs
from scans import low_and_full, pairs
from torch import nn

from ldct_bench import Context, Network, Scan
from ldct_bench.data.index import Pairs
from ldct_bench.denoisers.training.checkpoints import Checkpoints
from ldct_bench.nn import gradient_penalty
from ldct_bench.registry.discovery import open_dataset


class Climbing(Network):
    """Its one weight rises by one in every step."""

    def build(self):
        return nn.ParameterList([torch.zeros(())])

    def optimizers(self):
        self.validated = []
        return [torch.optim.SGD(self.module.parameters(), 1)]

    def loss(self, batch):
        return -self.module[0]

    def predict(self, low, doses):
        self.validated.append(self.module[0].item())
        return low + 1e-3


class Sampling(Network):
    """Three noisy steps, a critic that steps twice, and depth."""

    training_only = ("order",)
    neighbours, is_3d = 1, True

    def build(self):
        return nn.Sequential(nn.Conv3d(1, 2, 3, padding=1), nn.BatchNorm3d(2), nn.Conv3d(2, 1, 1))

    def optimizers(self):
        self.critic, self.order = nn.Sequential(nn.Conv3d(1, 2, 3), nn.Tanh()), []
        own = [self.adam(self.module.parameters()), self.adam(self.critic.parameters())]
        for number, optimizer in enumerate(own):
            optimizer.register_step_post_hook(lambda *_, number=number: self.order.append(number))
        return own

    def updates(self):
        return 1, 1, 0

    def predict(self, low, doses):
        for _ in range(3):
            low = low + 0.01 * self.module(low + self.noise_like(low))
        return low

    def losses(self, batch):
        estimate = self.predict(batch.low, batch.doses)
        for _ in range(2):
            yield gradient_penalty(self.critic, batch.reference, estimate)
        yield (estimate - batch.reference).square().mean() - self.critic(estimate).mean()


def test_the_moving_average_is_validated_and_kept_and_the_training_goes_on_from_its_own_weights():
    recipe = {"steps": 6, "schedule": "constant", "validations": 2, "keep": "last", "gradient_norm": 0}
    method = Climbing(
        Climbing.configure({"training": recipe | {"average_decay": 0.75, "average_every": 2, "average_from": 2}})
    )
    method.fit(pairs([0]), pairs([1]))
    assert method.validated == [2, 0.75 * (0.75 * 2 + 0.25 * 4) + 0.25 * 6]
    assert method.module[0].item() == method.validated[-1]


@pytest.fixture
def volumes(tmp_path):
    entries = open_dataset(tiny_pairs(tmp_path, test_slices=3), "quick", {"slice_axis": 0})[1].entries
    return Pairs(entries, numbers=[3, 4, 5], neighbours=1, with_depth=True)


def test_a_3d_patch_holds_the_same_three_slices_of_both_doses(volumes):
    method, stacks = Sampling(), np.array([low_and_full(3000 + z, (48, 48)) for z in range(3)]).swapaxes(0, 1)
    for pair, places in zip(volumes, ([1, 0, 1], [0, 1, 2], [1, 2, 1]), strict=True):
        np.testing.assert_allclose(400 * torch.stack(method.encode_pair(pair)), stacks[:, places], atol=1e-3)


def test_a_3d_network_gives_each_slice_from_the_middle_of_its_block():
    class Next(Sampling):
        def predict(self, low, doses):
            return low.roll(-1, dims=2)

    hu = np.arange(4.0)[:, None, None] * np.ones((8, 8))
    assert Next().denoise(Scan(hu))[:, 0, 0] == pytest.approx([1, 2, 3, 2])


@pytest.mark.parametrize("patch_px", [16, 0])
def test_all_of_it_together_resumes_bit_for_bit(patch_px, volumes, tmp_path):
    recipe = {"steps": 4, "batch": 3, "micro_batch": 2, "patch_px": patch_px, "validations": 2, "average_decay": 0.5}

    def fitted(context):
        method = Sampling(Sampling.configure({"training": recipe}), context)
        method.fit(volumes, volumes[:1])
        return method.state(), context.curve, method.order

    for _ in range(5):
        checkpoints = Checkpoints(tmp_path / "checkpoints", 1000, lambda _: None)
        try:
            resumed = fitted(Context(progress=checkpoints.interrupt, checkpoints=checkpoints))
        except KeyboardInterrupt:
            continue
    np.testing.assert_equal(resumed, fitted(Context()))
    assert resumed[2] == [1, 1, 0] * 4


def test_sampling_noise_follows_seed_and_pixels_and_every_step_is_counted():
    scan, other = (Scan(low_and_full(seed, (16, 16))[0]) for seed in (0, 1))

    class Noise(Climbing):
        def predict(self, low, doses):
            return self.noise_like(low)

    first, again, of_other, reseeded = (
        Noise(context=Context(seed)).denoise(given) for seed, given in ((0, scan), (0, scan), (0, other), (1, scan))
    )
    np.testing.assert_array_equal(first, again)
    assert np.abs(np.corrcoef([one.ravel() for one in (first, of_other, reseeded)])[0, 1:]).max() < 0.2
    assert Sampling().macs(scan) == 3 * (3 * 16 * 16) * (2 * 27 + 2)
