"""Noise2Sim."""

import numpy as np
import pytest
import torch
from scans import anatomy, pairs

from ldct_bench import Batch, Pair, Scan
from ldct_bench.denoisers.denoiser import Context
from ldct_bench.denoisers.validation import mean_psnr
from ldct_bench.methods.noise2sim import Noise2Sim


def test_noise2sim_ignores_dissimilar_pixels():
    low = torch.zeros(1, 5, 16, 16)
    losses = []
    for gap_hu in (20, 40):
        low[:, [0, 1, 3, 4]] = gap_hu / 400
        losses.append(Noise2Sim(Noise2Sim.configure({"channels": 2})).loss(Batch(low, low[:, 2:3], (None,))).item())
    assert losses == pytest.approx([20 / 400, 0])


@pytest.mark.slow
def test_noise2sim_denoises_without_a_reference_and_needs_neighbours(tmp_path, cli):
    around = Scan(anatomy(0) + np.random.default_rng(0).normal(0, 20, (5, 64, 64)))
    train = [Pair(one, one, around=around, centre=centre) for centre, one in enumerate(around.slices())]
    method = Noise2Sim(
        Noise2Sim.configure(Noise2Sim.preset("quick"), {"channels": 8, "training": {"steps": 80}}), Context()
    )
    method.fit(train, [])
    assert mean_psnr(method.denoise, pairs([0])) > mean_psnr(lambda scan: scan.hu, pairs([0])) + 2
    assert "add --unpaired" in cli("run", "--methods", "noise2sim", "--out", tmp_path).err
