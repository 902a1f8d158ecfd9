"""A network's neighbouring slices."""

import numpy as np
import pytest
import torch
from scans import mayo_tree
from torch import nn

from ldct_bench import Network, Scan
from ldct_bench.data.index import Pairs
from ldct_bench.registry.discovery import open_dataset


def test_a_network_gets_its_neighbours_as_channels_mirrored_at_the_ends(tmp_path):
    class Previous(Network):
        neighbours = 1

        def build(self):
            layer = nn.Conv2d(3, 1, 1, bias=False)
            layer.weight.data = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
            return layer

    stack = np.arange(3.0)[:, None, None] * np.ones((4, 4))
    assert Previous().denoise(Scan(stack))[:, 0, 0] == pytest.approx([1, 0, 1])
    found = Pairs(open_dataset(mayo_tree(tmp_path), "quick", {})[1].entries, neighbours=1)
    low, reference = Previous().encode_pair(found[3])  # the second patient's first slice
    np.testing.assert_allclose(400 * low, [found[n].low.hu[0] for n in (4, 3, 4)], atol=1e-3)
    assert reference.shape == (1, 64, 64)
