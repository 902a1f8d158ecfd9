"""An exported network gives `denoise`'s pixels at any size, and comes back as the model that it was."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from onnx_files import imported
from scans import low_and_full
from torch import nn
from windows import needs_microsofts_runtime

import ldct_bench
from ldct_bench import Network, Scan, UsageError, register, registry
from ldct_bench.store.model_state import contents
from ldct_bench.store.weights import read_header, write_weights
from ldct_bench.workflows.weights.imported import Imported


def stored(network, folder):
    write_weights(path := folder / "own.safetensors", *contents(network, Imported(network).header([], "", "")))
    return path


def with_metal(shape, slices=1, dose=None):
    hu = np.stack([low_and_full(seed, shape)[0] for seed in range(slices)])
    hu[:, 2:4, 3:5] = 3071
    return Scan(hu, dose=dose)


class OneLayer(Network):
    def build(self):
        return nn.Conv2d(2 * self.neighbours + 1, 1, 3, padding=1)


@pytest.mark.slow
def test_a_runs_network_comes_back_with_its_pixels_its_labels_and_its_guard_on_subjects(simulated_run, tmp_path):
    with pytest.raises(UsageError, match="depends on the dose"):
        ldct_bench.export(simulated_run, "redcnn", tmp_path / "net.onnx")
    path = ldct_bench.export(simulated_run, "redcnn", tmp_path / "net.onnx", dose=0.5, quiet=True)
    assert not re.search(rb"\.py\b|site-packages|" + re.escape(bytes(Path(simulated_run).parent)), path.read_bytes())
    network, back = ldct_bench.load(simulated_run, "redcnn"), ldct_bench.load(weights := imported(path))
    for shape in ((7, 9), (64, 48)):
        scan = with_metal(shape, dose=0.5)
        np.testing.assert_allclose(back.denoise(scan), network.denoise(scan), atol=0.005)
    assert np.abs(network.denoise(replace(scan, dose=0.25)) - back.denoise(scan)).max() > 0.05
    header = read_header(weights)
    plain = read_header(ldct_bench.export(simulated_run, "redcnn", tmp_path / "plain.safetensors"))
    assert header.seen == plain.seen != [] and header.subjects_are_known
    card = header.summary.card
    assert (card.title, card.size, card.labels) == ("RED-CNN (ONNX)", "compact", ["fixed to 50% dose"])
    with pytest.raises(UsageError, match="ONNX model already"):
        ldct_bench.export(weights, file=tmp_path / "again.onnx")


@pytest.mark.slow
def test_the_graph_holds_the_clip_the_limit_the_guard_the_tiles_and_the_neighbours(tmp_path, own_registry):
    @register("everything")
    class Everything(OneLayer):
        neighbours, tile_px, margin_px = 1, 32, 2

        def guard_hu(self):
            return 500.0

    scaling = {"offset_hu": -160, "clip": True, "limit_hu": 200}
    network = Everything(Everything.configure(Everything.preset("quick"), {"scaling": scaling}))
    path = ldct_bench.export(stored(network, tmp_path), file=tmp_path / "net.onnx", quiet=True)
    back, scan = ldct_bench.load(imported(path)), with_metal((37, 70), slices=3)
    np.testing.assert_allclose(back.denoise(scan), network.denoise(scan), atol=0.005)
    assert 0 < network.context.guarded_px[-1] < 37 * 70
    np.testing.assert_array_equal(back.erased_hu(scan.hu), network.erased_hu(scan.hu))
    assert back.erased_hu(scan.hu).min() < -800


@pytest.mark.slow
def test_a_graph_that_differs_at_another_size_is_not_written(tmp_path, own_registry):
    @register("branching")
    class Branching(OneLayer):
        def predict(self, low, doses):
            return self.module(low) if low.shape[-1] < 400 else low

    with pytest.raises(UsageError, match="HU off on a 512×512 slice"):
        ldct_bench.export(stored(Branching(), tmp_path), file=tmp_path / "net.onnx")
    assert not (tmp_path / "net.onnx").exists()


@needs_microsofts_runtime
def test_what_cannot_be_traced_is_refused_with_the_cause(tmp_path, own_registry):
    @register("by-arrays")
    class ByArrays(OneLayer):
        def denoise(self, scan):
            return scan.hu

    @register("solving")
    class Solving(OneLayer):
        why_no_onnx = "it solves a system"

    @register("by-numpy")
    class ByNumpy(OneLayer):
        def predict(self, low, doses):
            return torch.from_numpy(low.numpy())

    causes = {ByArrays: "`denoise` of its own", Solving: "since it solves a system", ByNumpy: r"cannot be made.*numpy"}
    for kind, cause in causes.items():
        with pytest.raises(UsageError, match=cause):
            ldct_bench.export(stored(kind(), tmp_path), file=tmp_path / "net.onnx")
    header = read_header(weights := tmp_path / "own.safetensors").model_copy(update={"settings": {}})
    header = header.model_copy(update={"method": "gaussian", "is_built_in": True})
    write_weights(weights, *contents(registry.method("gaussian")(), header))
    with pytest.raises(UsageError, match="is no network"):
        ldct_bench.export(weights, file=tmp_path / "net.onnx")
    with pytest.raises(UsageError, match="no fraction"):
        ldct_bench.export(weights, file=tmp_path / "net.onnx", dose=25)
    with pytest.raises(UsageError, match="serves every dose"):
        ldct_bench.export(weights, file=tmp_path / "net.safetensors", dose=0.25)
