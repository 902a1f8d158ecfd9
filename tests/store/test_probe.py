"""Weights prove themselves at every load, and a plugin's work is redone when its result would differ."""

import random

import numpy as np
import pytest
import torch
from processes import config
from safetensors.numpy import save_file
from scans import low_and_full, pairs, save_array
from torch import nn

import ldct_bench
from ldct_bench import Context, Denoiser, Network, Scan, UsageError, register, registry
from ldct_bench.denoisers.probe import ROUNDING_HU, Probe
from ldct_bench.execution.job.fitting import store_and_load
from ldct_bench.nn import winograd
from ldct_bench.store.weights import WeightsRecord, read_header

pytestmark = pytest.mark.usefixtures("own_registry")
MODEL = """
from torch import nn
from helper import GAIN

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.noise = nn.Sequential(nn.Conv2d(1, 64, 3, padding=1), nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 1, 1))

    def forward(self, x):
        return x - GAIN * self.noise(x)
"""
SIDE_FILES = """
from functools import cached_property
from pathlib import Path
import torch
from safetensors.numpy import load_file
from ldct_bench import Denoiser, Metric, Network, register

def shift_hu():
    return load_file(Path(__file__).with_name("side.safetensors"))["hu"]

@register("at-start")
class AtStart(Denoiser):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.hu = float(shift_hu()[0])

    def denoise(self, scan):
        return scan.hu + self.hu

@register("on-first-use")
class OnFirstUse(Denoiser):
    hu = cached_property(lambda self: shift_hu())

    def denoise(self, scan):
        return scan.hu + self.hu

@register("in-every-call")
class InEveryCall(Denoiser):
    def fit(self, train, validation):
        self.fitted = 1

    def denoise(self, scan):
        return scan.hu + shift_hu()

@register("fine-tuned")
class FineTuned(Network):
    presets = {"quick": {"training": {"steps": 1, "learning_rate": 1e-12}}}

    def build(self):
        layer = torch.nn.Conv2d(1, 1, 1)
        layer.weight.data[:], layer.bias.data[:] = 1, float(shift_hu()[0]) / 400
        return layer

@register("told")
class Told(Metric):
    higher_is_better = True

    def score(self, reference_hu, test_hu, window_hu):
        return shift_hu()[0]
"""


def defined_run(folder, more=""):
    (folder / "model.py").write_text(MODEL)
    (folder / "helper.py").write_text("GAIN = 0.1")
    file = config(folder, f'steps = 2\n[define.ours]\nmodule = "model.py:Net"\n{more}')
    return file, ldct_bench.run("ours", config=file, out=folder / "run", quiet=True)


def stored_and_loaded(method, folder):
    about = WeightsRecord(method=method.name, variant="", seed=0, settings=method.settings.model_dump(), seen=[])
    store_and_load(method, pairs([0]), file := folder / "weights.safetensors", about)
    return file


@pytest.mark.slow
def test_edited_code_is_refused_by_every_command_and_a_harmless_edit_passes(tmp_path, cli):
    file, run = defined_run(tmp_path)
    weights = ldct_bench.export(run, "ours", tmp_path / "ours.safetensors", quiet=True)
    low = save_array(tmp_path / "low.npy", low_and_full(5)[0])
    evaluate = ["--data", tmp_path / "data", "--unseen-only", "--out", tmp_path / "evaluation"]
    commands = [
        ["denoise", low, tmp_path / "out", "--method", "ours", "--run", run.path],
        ["denoise", low, tmp_path / "other", "--weights", weights],
        ["evaluate", run.path, *evaluate],
    ]
    (tmp_path / "helper.py").write_text("GAIN = 0.25")
    outcomes = [cli(*command, "--config", file) for command in commands]
    assert [(outcome.status, "no longer gives" in outcome.err) for outcome in outcomes] == [(2, True)] * 3
    assert "have changed since: helper.py" in outcomes[0].err
    assert "fit it anew with `ldct-bench run`" in outcomes[0].err
    (tmp_path / "helper.py").write_text("TENTH = 1 / 10\nGAIN = TENTH")
    assert [cli(*command, "--config", file).status for command in commands] == [0] * 3


@pytest.mark.slow
def test_a_wrong_fast_path_gives_way_to_torchs_kernels_with_a_note(tmp_path, monkeypatch, capsys):
    file, run = defined_run(tmp_path)
    scan = Scan(low_and_full(5)[0])
    right_hu, apply = ldct_bench.load(run, "ours", plugin=file).denoise(scan), winograd.Convolution.apply
    monkeypatch.setattr(winograd.Convolution, "apply", lambda *arguments: 2 * apply(*arguments))
    np.testing.assert_allclose(ldct_bench.load(run, "ours", plugin=file).denoise(scan), right_hu, atol=1)
    assert "ours runs by torch's own kernels, since the fast paths (Winograd)" in capsys.readouterr().err


@pytest.mark.slow
def test_a_defined_module_can_go_without_fast_paths_and_its_weights_remember(tmp_path):
    file, run = defined_run(tmp_path, "settings.as_written = true")
    assert run.costs.set_index("method").loc["ours", ["fast_paths", "precision"]].tolist() == ["none", "float32"]
    assert ldct_bench.load(run, "ours", plugin=file).as_written


@pytest.mark.slow
def test_a_replaced_side_file_redoes_the_jobs_and_scores_that_read_it(tmp_path):
    (tmp_path / "mine.py").write_text(SIDE_FILES)
    methods, file = ["at-start", "on-first-use", "in-every-call", "fine-tuned"], config(tmp_path, 'plugins = "mine.py"')
    for shift_hu, superseded in ((2, 0), (2, 0), (20, 4)):
        save_file({"hu": np.full(1, shift_hu, np.float32)}, tmp_path / "side.safetensors")
        run = ldct_bench.run(methods, config=file, metrics="told", out=tmp_path / "run", quiet=True)
        shifts_hu = run.shifts.groupby("method").value.mean()
        assert (shifts_hu[methods] - shifts_hu["input"]).tolist() == pytest.approx([shift_hu] * 4, abs=0.01)
        assert set(run.scores.query("metric == 'told'").value) == {shift_hu}
        assert len(list(run.path.glob("superseded/*"))) == superseded


def test_a_method_that_follows_near_ties_can_widen_the_tolerance(tmp_path):
    @register("ties")
    class Ties(Denoiser):
        shift_hu = 10

        def denoise(self, scan):
            return scan.hu + self.shift_hu

    file = stored_and_loaded(Ties(), tmp_path)
    Ties.shift_hu = 10.02
    assert isinstance(ldct_bench.load(file), Ties)
    Ties.shift_hu = 11
    with pytest.raises(UsageError, match=r"it is 0\.99\d HU off, where rounding explains 0\.05"):
        ldct_bench.load(file)
    Ties.rounding_share = 0.2
    assert isinstance(ldct_bench.load(file), Ties)


def test_a_random_method_loads_and_leaves_the_callers_generators_alone(tmp_path):
    @register("drawing")
    class Drawing(Denoiser):
        def denoise(self, scan):
            return scan.hu + np.random.default_rng().normal(0, 5, scan.hu.shape) + torch.randn(scan.hu.shape).numpy()

    file, draws = stored_and_loaded(Drawing(), tmp_path), []
    for load in (lambda _: None, ldct_bench.load):
        random.seed(3), torch.manual_seed(3)
        load(file)
        draws.append((random.random(), torch.rand(()).item()))
    assert draws[0] == draws[1]


def test_a_method_of_one_size_is_told_to_name_it(tmp_path):
    @register("one-size")
    class OneSize(Denoiser):
        def denoise(self, scan):
            return scan.hu.reshape(-1, 80, 80)

    about = WeightsRecord(method="one-size", variant="", seed=0, settings={}, seen=[])
    arguments = (pairs([0], (80, 80)), tmp_path / "weights.safetensors", about)
    with pytest.raises(Exception, match="set probe_px"):
        store_and_load(OneSize(), *arguments)
    OneSize.probe_px = 80
    assert isinstance(store_and_load(OneSize(), *arguments)[0], OneSize)


def test_multiple_px_pads_around_a_predict_of_the_methods_own_in_training_and_denoising():
    class Halving(Network):
        multiple_px = 16

        def build(self):
            return nn.Sequential(nn.Conv2d(1, 2, 16, 16), nn.ConvTranspose2d(2, 1, 16, 16))

        def predict(self, low, doses):
            return low - self.module(low)

    method = Halving(Halving.configure({"training": {"steps": 2, "patch_px": 40}}))
    method.fit(pairs([0]), [])
    low_hu = low_and_full(1, (45, 70))[0]
    padded_hu = np.pad(low_hu, ((0, 3), (0, 10)), mode="edge")
    np.testing.assert_allclose(method.denoise(Scan(low_hu)), method.denoise(Scan(padded_hu))[:, :45, :70], atol=1e-3)


@pytest.mark.parametrize("sigma_hu", [5, 15, 40])
def test_ksvd_passes_with_another_dictionary_as_other_hardware_gives_it(sigma_hu):
    kind = registry.method("ksvd")
    first, second = (kind(kind.configure({"sigma_hu": sigma_hu}), Context(seed)) for seed in (0, 1))
    probe = Probe.of(first, 0.25)
    assert ROUNDING_HU < probe.apart_hu(second) < probe.tolerance_hu(second)


def test_patches_and_slices_that_a_network_keeps_never_reach_its_weights(tmp_path):
    @register("keeping")
    class Keeping(Network):
        def build(self):
            return nn.Conv2d(1, 1, 1)

        def fit(self, train, validation):
            self.examples, self.gains = {"first": [train[0].low.hu]}, torch.ones(5, 5)
            super().fit(train, validation)

        def loss(self, batch):
            self.latest = batch.low
            return super().loss(batch)

    method = Keeping(Keeping.configure({"training": {"steps": 1, "patch_px": 24}}))
    method.fit(pairs([0]), [])
    assert list(read_header(stored_and_loaded(method, tmp_path)).attributes) == ["gains"]
