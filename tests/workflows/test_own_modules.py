"""Modules with a second input, saved modules, and live ones."""

import threading

import numpy as np
import pytest
import torch
from scans import STORED_HU, low_and_full, pairs, save_array
from scipy import ndimage
from torch import nn
from windows import needs_microsofts_runtime

import ldct_bench
from ldct_bench import Model, Scan, UsageError, registry
from ldct_bench.core.errors import MethodError
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.noise import uniform_noise_hu
from ldct_bench.registry.loading import load_plugin

pytestmark = pytest.mark.usefixtures("own_registry", "small_trial")
LOW_HU, FULL_HU = (hu.astype(np.float32) for hu in low_and_full(0))
TOLD = """
import torch

class Net(torch.nn.Module):
    '''Adds its second input to the image, and takes it in one shape alone.'''

    def __init__(self, axes):
        super().__init__()
        self.axes, self.gain = axes, torch.nn.Parameter(torch.ones(()))

    def forward(self, image, told=None):
        if self.axes == "channel":
            return image[:, :1] + self.gain * image.split(1, dim=1)[1]
        if self.axes == "number":
            return image + self.gain * (told.hex() and told)
        assert told.shape == (image.shape if self.axes == "map" else (len(image), 1, 1, 1)[: self.axes])
        return image + self.gain * (told if self.axes == "map" else told.view(-1, 1, 1, 1))
"""


@pytest.fixture
def defined(tmp_path):
    def define(table):
        (tmp_path / "told.py").write_text(TOLD)
        (tmp_path / "c.toml").write_text(f"[define.ours]\n{table}")
        load_plugin(tmp_path / "c.toml")
        kind = registry.method("ours")
        return kind(kind.configure({"training": {"steps": 1}} if kind.has_fit() else {}, kind.variant_settings("")))

    return define


@pytest.fixture
def scans(tmp_path):
    save_array(tmp_path / "scans/low/p1.npy", LOW_HU), save_array(tmp_path / "scans/full/p1.npy", FULL_HU)
    return tmp_path / "scans"


def scored_hu(results, method):
    return results.output_hu(next(job for job in results.jobs if job.method == method), results.data.tested[0])


def smoothing():
    module = nn.Sequential(nn.Conv2d(1, 1, 3, padding=1, padding_mode="replicate", bias=False), nn.Dropout())
    nn.init.constant_(module[0].weight, 1 / 9)
    return module


@pytest.mark.parametrize(
    ("axes", "shape"),
    [(1, "batch"), (2, "column"), (4, "pixel"), ("map", "map"), ("channel", "channel"), ("number", "number")],
)
def test_a_module_is_told_the_dose_in_the_shape_that_it_takes_and_a_wrong_shape_is_advised(defined, axes, shape):
    table = f'module = "told.py:Net"\narguments.axes = {axes!r}\nsecond_input = "dose"\nhu_range = [0, 100]'
    if shape != "batch":
        with pytest.raises(UsageError, match=f'It runs if you set second_input_shape = "{shape}"'):
            defined(table).check()
    method = defined(f'{table}\nsettings = {{ second_input_shape = "{shape}", second_input_factor = 2 }}')
    method.check()
    np.testing.assert_allclose(method.denoise(Scan(LOW_HU, dose=0.1))[0], LOW_HU + 20, atol=1e-3)
    with pytest.raises(MethodError, match="nothing states this scan's"):
        method.denoise(Scan(LOW_HU))


def test_the_noise_level_is_that_of_the_series_in_network_units_or_a_fixed_number(defined):
    table = (
        'module = "told.py:Net"\narguments.axes = 1\nhu_range = [-160, 240]\nnetwork_range = [-1, 1]\nsecond_input ='
    )
    series_hu = np.stack([LOW_HU, low_and_full(1, noise_hu=40)[0]])
    added_hu = defined(f'{table} "noise"').denoise(Scan(series_hu)) - series_hu
    np.testing.assert_allclose(added_hu, uniform_noise_hu(series_hu), atol=1e-3)
    np.testing.assert_allclose(defined(f"{table} 0.05").denoise(Scan(LOW_HU))[0], LOW_HU + 10, atol=1e-3)


@pytest.mark.parametrize("told", ["dose", "noise"])
def test_after_a_fit_a_scan_of_unstated_dose_is_told_what_the_dose_with_its_noise_was_told(defined, told):
    method = defined(
        f'module = "told.py:Net"\narguments.axes = 1\nsecond_input = "{told}"\nsettings.training.patch_px = 16'
    )
    train = [*pairs([1, 2], dose=0.5, noise_hu=10), *pairs([1, 2], dose=0.1, noise_hu=40)]
    method.fit(train, train)
    for dose, noise_hu in ((0.5, 10), (0.1, 40)):
        low_hu = low_and_full(5, noise_hu=noise_hu)[0]
        added_hu = (method.denoise(Scan(low_hu)) - low_hu) / method.module.gain.item()
        trained_hu = np.median([uniform_noise_hu(pair.low.hu) for pair in train if pair.low.dose == dose])
        expected_hu = dose * 400 * method.scale_factor(dose) if told == "dose" else trained_hu
        np.testing.assert_allclose(added_hu, expected_hu, atol=0.01)


@pytest.mark.slow
def test_saved_modules_are_evaluated_by_a_config_file_and_by_nothing_else(tmp_path, scans):
    module = smoothing().eval()
    torch.jit.script(smoothing()).save(tmp_path / "net.pt")
    torch.export.save(torch.export.export(module, (torch.zeros(1, 1, 32, 32),)), tmp_path / "net.pt2")
    tables = '[define.script]\nmodule = "net.pt"\n{0}[define.program]\nmodule = "net.pt2"\nsettings.tile_px = 32\n{0}'
    (config := tmp_path / "c.toml").write_text(tables.format("mean_std = [0, 100]\n"))
    results = ldct_bench.evaluate("script", "program", config=config, data=scans, out=tmp_path / "out", quiet=True)
    for name in ("script", "program"):
        expected_hu = ndimage.uniform_filter(LOW_HU, 3)
        np.testing.assert_allclose(scored_hu(results, name)[1:-1, 1:-1], expected_hu[1:-1, 1:-1], atol=STORED_HU)
        assert Summary(results).methods[name].has_unknown_training
    example = (LOW_HU, ndimage.uniform_filter(LOW_HU, 3, mode="nearest"))
    ldct_bench.import_checkpoint(tmp_path / "net.pt", tmp_path / "w", method="script", example=example, quiet=True)
    for file in ("net.pt", "net.pt2"):
        with pytest.raises(UsageError):
            ldct_bench.evaluate(tmp_path / file, data=scans, out=tmp_path / "refused")
        with pytest.raises(UsageError, match=r"\[define"):
            ldct_bench.import_checkpoint(tmp_path / file, tmp_path / "x", method="redcnn", hu_range=(0, 1))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('module = "net.pt2"', "needs its scale"),
        ('module = "told.py:Net"\narguments.axes = 1', 'set second_input = "dose"'),
        ('module = "told.py:Net"\nsecond_input = "time"', "second_input"),
        ('module = "told.py:Net"\nsecond_input = "noise"\nhu_range = "min-max"', "one scale for all slices"),
        ('base = "redcnn"\nsecond_input = "dose"', "only a module of your own"),
        pytest.param(
            'module = "state.pth"\nhu_range = [0, 1]', "is no TorchScript or .pt2 file", marks=needs_microsofts_runtime
        ),
    ],
)
def test_a_wrong_table_is_named(defined, tmp_path, table, message):
    torch.save(smoothing().state_dict(), tmp_path / "state.pth")
    with pytest.raises(UsageError, match=message):
        defined(table).check()


@pytest.mark.slow
def test_a_live_module_and_a_function_are_evaluated_in_one_call_and_left_as_they_were(tmp_path, scans):
    module, windowed_hu = smoothing().double().train(), LOW_HU.clip(-160, 240)
    smoothed_hu = ndimage.uniform_filter(windowed_hu, 3, mode="nearest")
    sources = [
        {"mine": Model(module, hu_range=(-160, 240), network_range=(-1, 1), clip=True, example=(LOW_HU, smoothed_hu))},
        Model(lambda hu: ndimage.median_filter(hu, 3), name="median", hu_range=(0, 1), trained_on="p9"),
    ]
    results = ldct_bench.evaluate(sources, data=scans, out=tmp_path / "out", quiet=True)
    np.testing.assert_allclose(scored_hu(results, "mine"), smoothed_hu, atol=STORED_HU)
    np.testing.assert_allclose(scored_hu(results, "median"), ndimage.median_filter(LOW_HU, 3), atol=STORED_HU)
    assert (module.training, module[0].weight.dtype) == (True, torch.float64)
    methods, costs = Summary(results).methods, results.costs.set_index("method")
    assert ("verified" in methods["mine"].marks, methods["mine"].has_unknown_training) == (True, True)
    assert not methods["median"].has_unknown_training
    assert (costs.parameters["mine"], costs.loc["median", ["parameters", "gmacs"]].isna().all()) == (9, True)

    nn.init.constant_(module[0].weight, 1 / 10)
    again = ldct_bench.evaluate(
        Model(module, name="mine", hu_range=(0, 1)), data=scans, out=tmp_path / "out", quiet=True
    )
    expected_hu = 0.9 * ndimage.uniform_filter(LOW_HU, 3, mode="nearest")
    np.testing.assert_allclose(scored_hu(again, "mine"), expected_hu, atol=STORED_HU)
    with pytest.raises(UsageError, match="has seen"):
        ldct_bench.evaluate(Model(module, hu_range=(0, 1), trained_on="p1"), data=scans, out=tmp_path / "refused")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (smoothing, "needs its scale"),
        (lambda: Model(smoothing()), "state the scale of Sequential"),
        (lambda: Model(nn.Identity, hu_range=(0, 1)), "a torch module with its weights"),
        pytest.param(
            lambda: Model(lambda hu: hu[1:], hu_range=(0, 1)), "fails on a slice", marks=needs_microsofts_runtime
        ),
        (lambda: Model(threading.Lock().acquire, hu_range=(0, 1)), "cannot be copied"),
    ],
)
def test_a_live_model_that_cannot_be_used_is_refused_before_any_work(source, message, scans, tmp_path):
    with pytest.raises(UsageError, match=message):
        ldct_bench.evaluate(source(), data=scans, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
