"""Methods that a config file defines, and `--methods extended`."""

import json
import re

import numpy as np
import pytest
from processes import config, record
from windows import needs_microsofts_runtime

import ldct_bench
from ldct_bench import Results, UsageError
from ldct_bench.workflows.configs.config import resolve_config
from ldct_bench.workflows.pipeline.fit_data import find_data
from ldct_bench.workflows.pipeline.methods import plan_methods

pytestmark = pytest.mark.usefixtures("own_registry")
MODEL = """
from torch import nn
from sizes import SIDE

class Net(nn.Sequential):
    def __init__(self, width=2, outputs=1, stride=1):
        super().__init__(
            nn.Conv2d(1, width, SIDE, stride, 1), nn.Upsample(scale_factor=stride), nn.Conv2d(width, outputs, 1)
        )
"""
SWEEP = """
methods = ["ours", "narrow"]
steps = 3
[define.ours]
module = "code/model.py:Net"
settings = { residual = true }
sweep = { width = [2, 3] }
[define.narrow]
base = "RED-CNN:tied"
settings = { channels = 4 }
title = "RED-CNN <4> & 50%"
"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/model.py").write_text(MODEL)
    (tmp_path / "code/sizes.py").write_text("SIDE = 3")
    return lambda text: config(tmp_path, text)


def planned(file, **flags):
    methods, _ = plan_methods(resolve_config(file, flags))
    return {method.choice.key: method.settings for method in methods if not method.choice.kind.control}


@pytest.mark.slow
def test_a_sweep_runs_and_only_what_changed_trains_again_and_every_command_takes_the_file(write, tmp_path, cli):
    def trained(text):
        outcome = cli("run", "--config", write(text), "--out", tmp_path / "run")
        assert outcome.status == 0, outcome.err
        return re.findall(r"(?m)^(?:\[.*\] )?(\S+).*: done", outcome.err)

    assert trained(SWEEP)[2:] == ["ours:width-2", "ours:width-3", "RED-CNN"]
    run = Results(tmp_path / "run")
    sizes = {job.key: (job.costs.parameters, job.card.size) for job in run.jobs if job.curve}
    assert sizes == {"ours:width-2": (23, "full"), "ours:width-3": (34, "full"), "narrow": (1013, "compact")}
    assert "channels 4 (from 96)" in " ".join(record(run.path, "narrow")["card"]["departures"])
    assert "RED-CNN &lt;4&gt; &amp; 50%" in (run.path / "report/index.html").read_text(encoding="utf-8")
    assert trained(SWEEP.replace("[2, 3]", "[2, 3, 4]")) == ["ours:width-4"]
    (tmp_path / "code/sizes.py").write_text("SIDE = 1 + 2")
    assert trained(SWEEP) == ["ours:width-2", "ours:width-3"]

    file, low = write(SWEEP), tmp_path / "data/low/patient3.npy"
    denoise = ("denoise", low, tmp_path / "out", "--slice-axis", 0, "--run", run.path, "--method", "ours:width-3")
    assert cli(*denoise, "--config", file).status == 0
    job = next(job for job in Results(run).jobs if job.key == "ours:width-3")
    np.testing.assert_allclose(
        np.load(tmp_path / "out/patient3.npy")[0], run.output_hu(job, run.data.tested[0]), atol=0.01
    )
    assert cli("physics", run.path, "--config", file, "--methods", "narrow", "--pixel-mm", 3, "--dry-run").status == 0
    assert {"ours", "narrow"} < {one["name"] for one in json.loads(cli("methods", "--json", "--config", file).out)}
    again = ldct_bench.evaluate(run, config=file, unseen_only=True, out=tmp_path / "evaluated", quiet=True)
    assert (
        again.scores.groupby(["method", "variant"])
        .value.mean()
        .equals(Results(run).scores.groupby(["method", "variant"]).value.mean())
    )


def test_a_sweep_over_several_keys_and_over_settings(write):
    text = 'steps = 9\n[define.a]\nbase = "redcnn"\nsweep = { training.steps = [1, 2], "scaling.offset_hu" = [-0.5] }'
    found = planned(write(text), methods="a")
    assert {key: (one.training.steps, one.scaling.offset_hu, one.channels) for key, one in found.items()} == {
        "a:steps-1-offset_hu-m0p5": (1, -0.5, 16),
        "a:steps-2-offset_hu-m0p5": (2, -0.5, 16),
    }


@pytest.mark.slow
def test_a_sweeps_values_may_be_in_any_script_of_any_length_or_paths(write, tmp_path):
    (tmp_path / "code/model.py").write_text(MODEL.replace("stride=1)", "stride=1, mode='')"))
    values = ["肝", "肺", "कि", "की", "+", "*", "a" * 270, "a" * 269 + "b", "肝" * 90, "/home/ann/start.pth"]
    text = f'steps = 1\n[define.a]\nmodule = "code/model.py:Net"\nsettings.residual = true\nsweep.mode = {values}'
    modes = {key: settings.arguments["mode"] for key, settings in planned(write(text), methods="a").items()}
    assert list(modes.values()) == values
    short = [f"a:mode-{name}" for name in ("肝", "肺", "कि", "की", "_", "__6", "path10")]
    assert [key for key in modes if len(key) < 20] == short
    picked = [list(modes)[number] for number in (0, 1, 6, 8)]
    run = ldct_bench.run(picked, config=write(text), out=tmp_path / "run", quiet=True)
    assert {job.key for job in run.jobs if job.status == "done"} == {"input", "gaussian", *picked}


def test_an_installed_class_and_padding_for_one_that_takes_only_even_sides(write):
    text = '[define.a]\nmodule = "torch.nn:Conv2d"\narguments = { in_channels = 1, out_channels = 1, kernel_size = 1 }'
    text += '\n[define.b]\nmodule = "code/model.py:Net"\narguments.stride = 2\nsettings.multiple_px = 2'
    assert list(planned(write(text), methods="a,b")) == ["a", "b"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('module = "code/model.py:Nett"', "did you mean 'Net'"),
        ('module = "code/none.py:Net"', "there is no file"),
        ('module = "no_such.package:Net"', "there is no module"),
        ('module = "code/model.py"', 'write module = "model.py:Net"'),
        ('module = "code/model.py:Net"\narguments.depth = 3', "unexpected keyword argument 'depth'"),
        pytest.param(
            'module = "code/model.py:Net"\nsweep.outputs = [1, 2]',
            r"outputs=2\) fails .* returns \(2, 2, 48, 48\)",
            marks=needs_microsofts_runtime,
        ),
        ('module = "code/model.py:Net"\narguments.stride = 2', "set multiple_px"),
        ('module = "torch.nn:ReLU"', "no weights"),
        ('module = "code/model.py:Net"\nsweep.width = 3', "must be a list"),
        ('module = "code/model.py:Net"\nsweep.width = [3, 3]', "both called width-3"),
        ('base = "redcn"', "did you mean 'redcnn'"),
        ('base = "redcnn"\nsweep.chanels = [3]', "did you mean 'channels'"),
        ('base = "redcnn"\nmodule = "code/model.py:Net"', "give either"),
        ('base = "redcnn"\n[define.qae]\nbase = "qae"', "is taken"),
    ],
)
def test_a_wrong_definition_is_named_before_any_training(table, message, write, tmp_path):
    with pytest.raises(UsageError, match=message):
        ldct_bench.run("a", config=write(f"[define.a]\n{table}"), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_extended_is_all_and_what_else_the_data_allows(write):
    def allowed(file, methods):
        resolved = resolve_config(file, {"methods": methods})
        return {method.choice.key for method in find_data(resolved, plan_methods(resolved)[0]).methods}

    further = {"cnn10", "resnet", "wgan-vgg", "dugan", "corediff", "restormer", "bilateral", "nlm", "nafnet"}
    assert allowed(None, "extended") - allowed(None, "all") == further | {"mbir-tv"}
    assert allowed(write(""), "Extended") - allowed(None, "all") == further | {"noise2sim"}
    assert "mbir-tv" in allowed(write(""), "extended,mbir-tv")


@pytest.mark.slow
def test_a_new_title_is_shown_and_another_class_or_value_never_takes_a_trained_ones_name(write, tmp_path):
    (tmp_path / "code/model.py").write_text(f"{MODEL}\nclass Other(Net): pass")
    text = 'steps = 1\n[define.a]\nmodule = "code/model.py:Net"\nsweep.training.learning_rate = [0.1, 0.2]'
    for title in ("First", "Second"):
        run = ldct_bench.run("a", config=write(f'{text}\ntitle = "{title}"'), out=tmp_path / "run", quiet=True)
    assert [job.card.title for job in run.jobs if job.curve] == [f"Second:learning_rate-0p{n}" for n in (1, 2)]
    with pytest.raises(UsageError, match=r"are of code/model\.py:Net"):
        ldct_bench.load(run, "a:learning_rate-0p1", plugin=write(text.replace(":Net", ":Other")))
    with pytest.raises(UsageError, match=r"named after its training\.learning_rate"):
        planned(write(text), methods="a", settings={"a:learning_rate-0p1": {"training": {"learning_rate": 0.5}}})
    with pytest.raises(UsageError, match="none of these methods has a search_space"):
        ldct_bench.tune("a", config=write(text), out=tmp_path / "tuned")
