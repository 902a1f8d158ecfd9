"""A training resumes from its checkpoints bit for bit."""

from collections import Counter

import numpy as np
import pytest
import torch
from scans import pairs

from ldct_bench import Network, registry
from ldct_bench.denoisers.denoiser import Context
from ldct_bench.denoisers.training.checkpoints import Checkpoints


class Restless(Network):
    """Keeps state in every kind of place that a checkpoint covers, and draws from every generator."""

    def build(self):
        return torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3, padding=1), torch.nn.Dropout(), torch.nn.Conv2d(4, 1, 1))

    def optimizers(self):
        self.gain, self.history, self.rng = torch.ones(1, requires_grad=True), [], np.random.default_rng(0)
        self.norms, self.counts = [torch.nn.BatchNorm2d(1, affine=False)], Counter()
        self.unstorable = torch.eye(2).to_sparse(), np.fft.fft([1.0, 2.0])
        return [torch.optim.SGD([*self.module.parameters(), self.gain], 0.01, momentum=0.9)]

    def loss(self, batch):
        self.counts[len(self.history) % 2] += 1
        self.norms[0](batch.low)
        self.history.append(self.counts[0] * self.norms[0].running_var.item() + self.rng.random() + np.random.random())  # noqa: NPY002
        return (self.gain * self.module(batch.low) - batch.reference).square().mean() * np.mean(self.history)


@pytest.mark.parametrize(
    ("name", "settings"),
    [(kind.name, {}) for kind in registry.methods() if issubclass(kind, Network)]
    + [("tld-cdl", {"pretrain": True}), ("wavresnet", {"optimizer": "clipped-sgd"}), ("restless", {})],
)
def test_every_network_goes_on_bit_for_bit_after_every_step(name, settings, tmp_path):
    kind = Restless if name == "restless" else registry.method(name)
    settings = kind.configure(kind.preset("quick"), settings, {"training": {"steps": 3, "batch": 2, "validations": 2}})

    def fitted(context):
        method = kind(settings, context)
        method.fit(pairs([0, 1], (48, 48)), pairs([2], (48, 48)))
        return {key: value.tobytes() for key, value in method.state().items()}, context.curve, context.facts

    for attempt in range(9):  # noqa: B007
        checkpoints = Checkpoints(tmp_path, 1000, lambda _: None)
        try:
            resumed = fitted(Context(progress=checkpoints.interrupt, checkpoints=checkpoints))
            break
        except KeyboardInterrupt:
            continue
    assert attempt == 3 * (1 + getattr(settings, "pretrain", False))
    assert resumed == fitted(Context())


def test_weights_that_fit_no_checkpoint_are_trained_without_one(tmp_path):
    class Spectral(Network):
        def build(self):
            return torch.nn.ParameterList([torch.zeros(48, 48, dtype=torch.complex128)])

        def optimizers(self):
            return [torch.optim.SGD(self.module.parameters(), 10)]

        def predict(self, low, doses):
            return low + torch.fft.ifft2(torch.fft.fft2(low) * self.module[0]).real.float()

    message, settings = [], Spectral.configure({"training": {"steps": 3, "patch_px": 48, "gradient_norm": 0}})
    method = Spectral(settings, Context(checkpoints=Checkpoints(tmp_path, 0, message.append)))
    method.fit(pairs([0], (48, 48)), [])
    assert method.module[0].abs().max() > 0
    assert (message, list(tmp_path.iterdir())) == (
        ["its weights fit no checkpoint, so an interruption starts it again"],
        [],
    )
