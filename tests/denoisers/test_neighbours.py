"""A network's neighbouring slices."""

import numpy as np
import pytest
import torch
from scans import mayo_tree
from torch import nn

from ldct_bench import Index, Network, Scan
from ldct_bench.data.index import Entry, Pairs
from ldct_bench.data.splits import Split
from ldct_bench.data.survey import ArraySettings, survey_path
from ldct_bench.execution.job.fitting import _training_pairs
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import DataRecord, JobRecord, MethodCard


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


@pytest.mark.parametrize("is_3d", [False, True])
def test_no_neighbour_comes_from_another_part_of_the_split_across_a_gap(is_3d, tmp_path):
    stack = np.arange(9, dtype=np.float32)[:, None, None] * np.ones((8, 8), np.float32)
    np.save(path := tmp_path / "stack.npy", stack)
    refs = [one.ref for one in survey_path(path, ArraySettings(slice_axis=0, hu_scale=(1, 0))).series()[0]]
    entries = tuple(Entry("a", "1", n, 0.25, ref, ref, (8, 8), follows=n > 0) for n, ref in enumerate(refs))
    split = Split("blocks", train=(3, 4, 5), validation=(7, 8), test=(0, 1))
    (run := RunFolder(tmp_path)).write(DataRecord(index=Index("test", "", "scanned", entries), splits=[split]))
    job = JobRecord(method="m", settings={}, source_hash="", data_fingerprint="", card=MethodCard(title="m"))
    method = type("Deep", (Network,), {"build": None, "neighbours": 3, "is_3d": is_3d})()
    train, validation = (
        {int(hu) for pair in part for hu in pair.around.hu[:, 0, 0]}
        for part in _training_pairs(run, job, method, set())
    )
    assert (train, validation) == ({3, 4, 5} if is_3d else {2, 3, 4, 5, 6}, {6, 7, 8})
