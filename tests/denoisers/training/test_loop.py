from collections.abc import Sequence

import numpy as np
import pytest
import torch
from scans import pairs
from torch import nn

from ldct_bench import Network, Pair, Recipe, Scan
from ldct_bench.denoisers.training import patches
from ldct_bench.denoisers.training.patches import PatchSampler


def encode(pair):
    return torch.tensor(pair.low.hu), torch.tensor(pair.reference.hu)


class Offset(Network):
    """Adds one learned number."""

    def build(self):
        layer = nn.Conv2d(1, 1, 1)
        nn.init.ones_(layer.weight).requires_grad_(False)
        nn.init.zeros_(layer.bias)
        return layer


def shifted(hu):
    return [Pair(Scan(np.zeros((16, 16))), Scan(np.full((16, 16), hu)))]


def test_a_batch_depends_on_seed_and_step_and_not_on_what_came_before():
    first, second = (PatchSampler(pairs(range(4)), encode, Recipe(patch_px=16), 10, seed=3) for _ in range(2))
    earlier = first.batch(0)
    assert torch.equal(first.batch(7).low, second.batch(7).low)
    assert not torch.equal(earlier.low, first.batch(7).low)


def test_low_dose_and_reference_are_cut_and_turned_alike_and_centred_on_tissue():
    hu = np.random.default_rng(0).normal(-1000, 10, (100, 120))
    hu[40:60, 40:60] += 1000
    batch = PatchSampler([Pair(Scan(hu + 1), Scan(hu))], encode, Recipe(patch_px=16, batch=64), 1, 0).batch(0)
    torch.testing.assert_close(batch.low, batch.reference + 1)
    assert (batch.reference[..., 7:9, 7:9].amax(dim=(1, 2, 3)) > -500).all()


def drawn(monkeypatch, steps, free_bytes):
    """From 200 slices through a window of 20: the slices of each batch, and those that were read."""
    reads = []

    class Numbered(Sequence):
        def __len__(self):
            return 200

        def __getitem__(self, number):
            reads.append(number)
            return Pair(*[Scan(np.full((16, 16), number))] * 2)

    monkeypatch.setattr(patches, "WINDOW_BYTES", 20 * 2 * 16 * 16 * 4)
    monkeypatch.setattr(patches, "free_bytes", lambda _: free_bytes)
    sampler = PatchSampler(Numbered(), encode, Recipe(patch_px=4), steps=steps, seed=0)
    assert sampler.bytes_beyond_window == (180 * 2 * 16 * 16 * 4 if free_bytes else 0)
    return [sampler.batch(step).low[:, 0, 0, 0].tolist() for step in range(steps)], reads


def test_a_set_larger_than_the_window_is_seen_whole_and_read_once_in_a_pass(monkeypatch):
    batches, reads = drawn(monkeypatch, 176, free_bytes=0)
    assert len(np.unique(batches)) >= 195
    assert len(reads) <= 200 + 5  # the first is measured beforehand, and the last steps read ahead


def test_with_room_each_slice_is_read_once_and_the_batches_are_the_same(monkeypatch):
    (batches, reads), (streamed, more_reads) = (drawn(monkeypatch, 600, room) for room in (1e9, 0))
    assert (sorted(reads), batches) == (list(range(200)), streamed)
    assert len(more_reads) > 500


def test_micro_batches_train_what_whole_batches_do():
    class Rivals(Network):
        def build(self):
            return nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, 1, 3, padding=1))

        def optimizers(self):
            self.sizes, self.steps_ended = set(), 0
            return [torch.optim.SGD(self.module[n].parameters(), 0.05) for n in (0, 2)]

        def losses(self, batch):
            self.sizes.add(len(batch.low))
            yield self.loss(batch)
            yield (self.module(batch.low) - batch.reference).abs().mean()
            self.steps_ended += 1

    recipe = {"steps": 10, "batch": 7, "patch_px": 16, "keep": "last"}
    whole, parts = (Rivals(Rivals.configure({"training": recipe | {"micro_batch": most}})) for most in (None, 3))
    for method in (whole, parts):
        method.fit(pairs([0, 1]), pairs([2]))
    torch.testing.assert_close(parts.module.state_dict(), whole.module.state_dict())
    assert parts.context.curve[-1]["loss"] == pytest.approx(whole.context.curve[-1]["loss"], rel=1e-5)
    assert (parts.sizes, parts.steps_ended) == ({2, 3}, 10)
    assert ["batch norm" in " ".join(method.common_departures()) for method in (whole, parts)] == [False, True]


def test_schedules():
    cosine = [Recipe().rate_factor(step, 100) for step in (0, 4, 50, 99)]
    assert cosine == pytest.approx([0.2, 1, 0.5, 0], abs=0.005)
    geometric = Recipe(schedule="geometric", learning_rate=1e-2, final_learning_rate=1e-4)
    assert [geometric.rate_factor(step, 3) for step in range(3)] == pytest.approx([1, 0.1, 0.01])
    halving = Recipe(schedule="halving", halve_at=(2, 4))
    assert [halving.rate_factor(step, 9) for step in (1, 2, 8)] == [1, 0.5, 0.25]
    assert Recipe(epochs=30, batch=8).total_steps(760) == 2850


@pytest.mark.parametrize(("keep", "offset_hu"), [("best", 40), ("last", 100)])
def test_the_kept_checkpoint(keep, offset_hu):
    recipe = {"steps": 100, "validations": 100, "learning_rate": 0.01, "patch_px": 8, "keep": keep}
    method = Offset(Offset.configure({"training": recipe}))
    method.fit(shifted(100), shifted(40))
    assert method.denoise(Scan(np.zeros((4, 4)))).mean() == pytest.approx(offset_hu, abs=5)


def test_a_loss_that_is_not_finite_stops_training():
    class Diverging(Offset):
        def loss(self, batch):
            return super().loss(batch) * np.nan

    with pytest.raises(FloatingPointError, match="step 1"):
        Diverging().fit(shifted(1), shifted(1))


def test_each_optimiser_follows_its_own_loss_alone():
    class Rivals(Offset):
        def optimizers(self):
            self.rival = nn.Parameter(torch.zeros(()))
            return [torch.optim.SGD([self.module.bias], 0.1), torch.optim.SGD([self.rival], 0.1)]

        def losses(self, batch):
            yield self.module.bias.sum() + 5 * self.rival
            yield 5 * self.module.bias.sum() - self.rival

    method = Rivals(Rivals.configure({"training": {"steps": 3, "schedule": "constant", "keep": "last"}}))
    method.fit(shifted(1), shifted(1))
    assert (method.module.bias.item(), method.rival.item()) == pytest.approx((-0.3, 0.3))
