"""What is stored is what was scored."""

import numpy as np
import pytest
from conftest import forgetting_plugins
from processes import config, tiny_pairs
from scans import STORED_HU, low_and_full, pairs

import ldct_bench
from ldct_bench import Scan, registry
from ldct_bench.data.index import as_scan
from ldct_bench.evaluation.summary import Summary
from ldct_bench.registry.loading import load_plugin
from ldct_bench.store.folder import read_array
from ldct_bench.store.model_state import NotStoredError

pytestmark = pytest.mark.usefixtures("own_registry")
PLUGINS = """
from copy import deepcopy
from functools import cached_property
import numpy as np, torch
from torch import nn
from ldct_bench import Denoiser, Network, register

def offset():
    layer = nn.Conv2d(1, 1, 1)
    nn.init.ones_(layer.weight).requires_grad_(False)
    nn.init.zeros_(layer.bias)
    return layer

@register("averaged")
class Averaged(Network):
    def build(self):
        return offset()

    def loss(self, batch):
        if not hasattr(self, "ema"):
            self.ema = deepcopy(self.module)
        self.ema.bias.data.lerp_(self.module.bias.data, 0.3)
        return (self.module(batch.low) - batch.reference - 0.1).square().mean()

    def predict(self, low, doses):
        return self.ema(low)

@register("two-modules")
class TwoModules(Network):
    training_only = ("critic",)

    def build(self):
        return offset()

    @cached_property
    def second(self):
        return nn.Sequential(nn.Conv2d(1, 1, 3, padding=1), nn.BatchNorm2d(1))

    @cached_property
    def critic(self):
        return nn.Conv2d(1, 50, 1)

    def optimizers(self):
        return [self.adam([*self.module.parameters(), *self.second.parameters(), *self.critic.parameters()])]

    def predict(self, low, doses):
        if low.shape[-1] == 13:
            return self.critic(low)[:, :1]
        return self.module(low) + 0.01 * self.second(low)

class Shift:
    def __init__(self, hu):
        self.hu = hu

@register("opaque")
class Opaque(Denoiser):
    model = Shift(0)

    def fit(self, train, validation):
        self.model, self.unused = Shift(3), object()

    def denoise(self, scan):
        return scan.hu + self.model.hu

@register("hidden")
class Hidden(Network):
    def build(self):
        layer = offset()
        layer.shift = 0.0
        return layer

    def fit(self, train, validation):
        self.module.shift = 0.01

    def predict(self, low, doses):
        return self.module(low) + self.module.shift

OUTSIDE = nn.Sequential(offset(), offset())

@register("wrapped")
class Wrapped(Denoiser):
    def denoise(self, scan):
        return OUTSIDE(torch.tensor(scan.hu[:, None]))[:, 0].detach().numpy()

@register("middle")
class Middle(Network):
    neighbours = 1

    def build(self):
        layer = nn.Conv2d(3, 1, 1, bias=False)
        nn.init.constant_(layer.weight, 1 / 3)
        return layer
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Training and validation slices have no neighbours, and the test slices have."""
    folder = tmp_path_factory.mktemp("stored")
    (folder / "plugins.py").write_text(PLUGINS)
    tiny_pairs(folder / "data", test_slices=3)
    for side in ("low", "full"):
        np.save(path := folder / f"data/{side}/patient1.npy", np.load(path)[:1])
    return folder


@pytest.fixture(scope="module")
def results(folder):
    file = config(folder, 'plugins = "plugins.py"\nsteps = 20\nsettings.averaged.training.learning_rate = 0.01')
    methods = "averaged,two-modules,opaque,hidden,wrapped,middle"
    with forgetting_plugins():
        return ldct_bench.run(methods, config=file, out=folder / "run", quiet=True)


@pytest.mark.parametrize("name", ["averaged", "two-modules", "wrapped", "middle"])
def test_exported_weights_give_the_pixels_that_were_scored(results, folder, name, tmp_path):
    job, tested = Summary(results).first_job(name), results.data.tested
    method = ldct_bench.load(ldct_bench.export(results, name, tmp_path / "w.safetensors"), plugin=folder / "plugins.py")
    entries = [results.data.index.entries[number] for number in tested]
    scan = as_scan(entries, [read_array(results.folder.input(number)) for number in tested], results.path)
    np.testing.assert_allclose(
        method.denoise(scan), [results.output_hu(job, number) for number in tested], atol=STORED_HU
    )


def test_a_moving_average_is_rolled_back_to_the_best_step(results):
    """Its training drifts 40 HU away, so the first validation is the best."""
    job = Summary(results).first_job("averaged")
    assert job.facts["kept_step"] == 4
    assert job.curve[0]["psnr"] > job.curve[-1]["psnr"] + 1
    assert job.validation_psnr["output"] == pytest.approx(job.curve[0]["psnr"], abs=1e-4)


def test_what_cannot_be_stored_fails_the_job_by_name(results):
    causes = {job.method: job.cause.partition(", which")[0] for job in results.failed}
    assert causes == {"opaque": "denoise uses 'model' or 'unused'", "hidden": "denoise uses 'module.shift'"}
    assert not [job for job in results.failed if results.folder.job(job).weights.exists()]


def test_a_module_for_training_only_is_never_run_untrained(results, folder):
    method = ldct_bench.load(results, "two-modules", plugin=folder / "plugins.py")
    with pytest.raises(NotStoredError, match="'critic'"):
        method.denoise(Scan(np.zeros((13, 13))))


def test_a_second_modules_norm_learns_nothing_from_test_slices(folder):
    load_plugin(folder / "plugins.py")
    kind = registry.method("two-modules")
    (method := kind(kind.configure({"training": {"steps": 2}}))).fit(pairs([0]), [])
    before = method.second[1].running_mean.clone()
    method.denoise(Scan(low_and_full(1)[0]))
    assert (method.second[1].running_mean.equal(before), method.second.training) == (True, True)


def test_parameters_are_those_that_run(results):
    counted = results.costs.set_index("method").parameters
    assert counted[["averaged", "two-modules", "wrapped", "input"]].tolist() == [2, 14, 4, 0]


def test_a_network_that_trained_without_neighbours_is_given_none(results):
    method = Summary(results).methods["middle"]
    assert method.marks == ["no neighbours"]
    for number in results.data.tested:
        low_hu = read_array(results.folder.input(number))
        assert np.abs(results.output_hu(method.jobs[0], number) - low_hu).max() < 50


def test_the_papers_files_vouch_only_for_what_happened_here(results):
    text = (results.path / "report/methods.tex").read_text()
    assert "wrapped (not trained here)" in text
    assert "Nothing of wrapped was fitted here" in text
    assert "For averaged, middle and two-modules, the weights with the best validation PSNR were kept" in text
    for name in ("methods.tex", "tables/scores-abdomen.tex", "tables/scores-abdomen.csv"):
        assert "failed or are unfinished: hidden, opaque" in (results.path / "report" / name).read_text(
            encoding="utf-8"
        )


def test_plugin_check_names_what_a_run_could_not_store(folder, tmp_path):
    (tmp_path / "one.py").write_text(
        PLUGINS[: PLUGINS.index("def offset")]
        + PLUGINS[PLUGINS.index("class Shift") : PLUGINS.index('@register("hidden")')]
    )
    assert "denoise uses 'model'" in ldct_bench.check_plugin(tmp_path / "one.py")["opaque"][0]
