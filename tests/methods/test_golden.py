"""Our networks, at their `published` preset, against outputs of their authors' own code."""

import numpy as np
import pytest
import torch

from ldct_bench import Scan, registry

NAMES = ("cncl", "ctformer", "edcnn", "nafnet", "noise2sim", "qae", "redcnn", "tld-cdl", "wavresnet")


def with_golden_weights(name, golden):
    kind = registry.method(name)
    network = kind(kind.configure(kind.preset("published")))
    state = network.module.state_dict()
    for place, key in enumerate(golden["names"]):
        uniform = np.random.default_rng([int(golden["seed"]), place]).random(state[key].shape, np.float32)
        value = np.float32(golden["centres"][place]) + np.float32(golden["spreads"][place]) * (2 * uniform - 1)
        state.pop(key).copy_(torch.as_tensor(value))
    assert all(key.endswith(("num_batches_tracked", "positions")) for key in state)
    network.dose_table = golden.get("dose_table")
    return network


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_a_network_gives_what_its_authors_code_gives(name, shared):
    golden = dict(np.load(shared / f"methods/golden/{name}.npz"))
    network = with_golden_weights(name, golden)
    for network.as_written in (True, False):
        error_hu = np.abs(network.denoise(Scan(golden["input_hu"]))[0] - golden["output_hu"]).max()
        assert error_hu <= golden["tolerance"] * golden["change_hu"]
