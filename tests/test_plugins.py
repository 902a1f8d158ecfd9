"""A user's own method: as a file, a package, a notebook's class, finished images, or weights."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from conftest import TINY_SIMULATION
from scans import anatomy, low_and_full, mayo_tree, pairs, save_array
from torch import nn

import ldct_bench
from ldct_bench import Batch, Denoiser, Network, Pair, Results, Scan, UsageError, register, registry
from ldct_bench.data.index import Pairs
from ldct_bench.denoisers.denoiser import Context
from ldct_bench.denoisers.validation import mean_psnr
from ldct_bench.methods.noise2sim import Noise2Sim
from ldct_bench.nn.tiling import tiled
from ldct_bench.registry.discovery import open_dataset
from ldct_bench.registry.sources import source_hash

pytestmark = pytest.mark.usefixtures("own_registry")

METHOD = """
import numpy as np
from ldct_bench import Denoiser, Range, Settings, register

class MineSettings(Settings):
    shift_hu: float = 30

@register("mine")
class Mine(Denoiser):
    settings: MineSettings
    search_space = {{"shift_hu": Range(-40.0, 40.0)}}

    def denoise(self, scan):
        {body}
"""


def plugin(folder, body, name="mine.py"):
    (folder / name).write_text(METHOD.format(body=body))
    return folder / name


def test_the_tutorial(tmp_path, monkeypatch, cli):
    """Word for word, but on tiny scans and for five steps."""
    text = (Path(__file__).parent.parent / "docs/tutorial.md").read_text(encoding="utf-8")
    *commands, (_, table) = map(shlex.split, re.findall(r"```sh\n(.+)\n```", text))
    monkeypatch.chdir(tmp_path)
    Path("tiny.toml").write_text(
        "steps = 5\n[dataset]\nsize_px = 64\ndoses = [0.25]\ntrain_subjects = 1\ntest_subjects = 1"
    )
    assert len(commands) == 3
    for _, *arguments in commands:
        assert cli(*arguments, *["--config", "tiny.toml"] * (arguments[0] == "run")).status == 0
    assert re.search(r"RED-CNN .*\n.*mine & ", Path(table).read_text())
    assert cli("plugin", "new", "mine").status == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return scan.hu[0]", "wrong shape"),
        ("return np.sqrt(scan.hu)", "NaN"),
        ("return (scan.hu + 1024) / 4096", "wrong scale"),
        ("return scan.hu.clip(-160, 240)", "wrong scale"),
        ("scan.hu[...] += 1; return scan.hu", "changed input"),
        ("return scan.hu + np.random.default_rng().normal(size=scan.hu.shape)", "varies"),
        ("return scan.hu.reshape(-1, 64, 64)", "multiple_px"),
        ("return scan.hu", "meets the contract"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_check_explains_each_breach(tmp_path, cli, body, message):
    outcome = cli("plugin", "check", plugin(tmp_path, body))
    assert (outcome.status, len(outcome.out.splitlines())) == (int("meets" not in message), 1)
    assert message in outcome.out


def test_parameters_that_nobody_counted_are_blank(tmp_path, cli):
    listed = cli("methods", "--plugin", plugin(tmp_path, "return scan.hu")).out
    assert re.search(r"(?m)^mine +mine +-$", listed)
    assert "1,848,865" in listed


def test_a_broken_file_breaks_no_other_but_a_duplicate_name_stops_all(tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_module")
    registry.load_plugins([tmp_path / "broken.py", plugin(tmp_path, "return scan.hu")])
    assert registry.method("mine").name == "mine"
    with pytest.raises(UsageError, match=r"broken\.py failed to load: ModuleNotFoundError.*unknown method 'other'"):
        registry.method("other")
    with pytest.raises(UsageError, match="taken"):
        registry.load_plugins([plugin(tmp_path, "return scan.hu", "copy.py")])


def test_a_change_in_a_file_beside_the_plugin_counts_as_a_change(tmp_path):
    path = plugin(tmp_path, "return scan.hu + SHIFT")
    path.write_text("from helper_of_mine import SHIFT\n" + path.read_text())
    hashes = []
    for body in (1, 1, 2):
        (tmp_path / "helper_of_mine.py").write_text(f"SHIFT = {body}")
        registry.load_plugin(path)
        hashes.append(source_hash(registry.method("mine")()))
    assert hashes[0] == hashes[1] != hashes[2]


def test_an_installed_package_adds_a_method_a_data_set_and_a_report(tmp_path):
    source = shutil.copytree(Path(__file__).parent / "example_package", tmp_path / "source")
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True)
    for seed in range(3):
        for name, hu in zip(("after", "before"), low_and_full(seed, noise_hu=60), strict=True):
            save_array(tmp_path / f"scans/{seed}/{name}.npy", hu)
    command = [sys.executable, "-m", "ldct_bench", "run", "--methods", "box", "--data", "scans", "--out", "run"]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "plugin ldct_example_that_is_missing failed to load" in done.stderr
    assert set(Results(tmp_path / "run").scores.query("method == 'box'").dose) == {0.33}
    assert (tmp_path / "run/report/best.txt").read_text() in ("box", "gaussian")


def test_a_notebooks_class_and_images_made_elsewhere(tmp_path, cli):
    """The class takes neighbours and no references, and both come to the same images."""

    @register("three-slices")
    class ThreeSlices(Denoiser):
        neighbours, needs_references = 1, False

        def fit(self, train, validation):
            self.sizes = np.array([len(pair.around.hu) for pair in train])
            self.saw_a_reference = any((pair.low.hu != pair.reference.hu).any() for pair in train)

        def denoise(self, scan):
            return scan.hu + len(scan.hu)

    data, name = mayo_tree(tmp_path / "mayo"), "=a_b & <i>50%"
    assert cli("data", data, "--export", tmp_path / "split").status == 0
    assert pd.read_csv(tmp_path / "split/split.csv").groupby("split").full.count().to_dict() == {
        "test": 0,
        "train": 3,
        "validation": 3,
    }
    for path in (tmp_path / "split/test/low").iterdir():
        save_array(tmp_path / f"theirs/{path.stem}.npy", tifffile.imread(path) + 3)
    cli("denoise", data / "3mm B30/quarter_3mm", tmp_path / "vendor", "--method", "input")
    unpaired = mayo_tree(tmp_path / "more", patients=["L109"]) / "3mm B30/quarter_3mm"
    options = {"data": data, "out": tmp_path / "run", "quiet": True}
    results = ldct_bench.run(
        "three-slices", outputs={name: tmp_path / "theirs", "vendor": tmp_path / "vendor"}, unpaired=unpaired, **options
    )

    psnr = results.scores.query("metric == 'psnr' and region == 'whole'").groupby("method").value.apply(list)
    assert psnr[name] == psnr["three-slices"] != psnr["input"] == psnr["vendor"]
    fitted = ldct_bench.load(results, "three-slices")
    assert (fitted.sizes.tolist(), fitted.saw_a_reference) == ([2, 3, 2, 2, 3, 2], False)
    assert "&lt;i&gt;50% (made elsewhere)" in (results.path / "report/index.html").read_text(encoding="utf-8")

    with pytest.raises(UsageError, match="is of a test subject"):
        ldct_bench.run("three-slices", unpaired=tmp_path / "split/test/low", **options)
    np.save(victim := next((tmp_path / "theirs").iterdir()), np.load(victim) - 900)
    with pytest.raises(UsageError, match="does not look like test slice"):
        ldct_bench.run("input", outputs={name: tmp_path / "theirs"}, **options)
    victim.unlink()
    with pytest.raises(UsageError, match="no image for test slice"):
        ldct_bench.run("input", outputs={name: tmp_path / "theirs"}, **options)


def test_tuning_resumes_never_touches_the_test_subject_and_feeds_a_run(tmp_path, cli):
    options = {
        "data": mayo_tree(tmp_path / "mayo"),
        "plugins": plugin(tmp_path, "return scan.hu + self.settings.shift_hu"),
    }
    first = ldct_bench.tune("mine", trials=2, out=tmp_path / "tuning", quiet=True, **options)
    logs = {path: path.stat().st_mtime_ns for path in tmp_path.glob("tuning/jobs/*/job.json")}
    trials = ldct_bench.tune("mine", trials=3, out=tmp_path / "tuning", quiet=True, **options)
    assert trials[:2].equals(first)
    assert [path.stat().st_mtime_ns for path in logs] == list(logs.values())
    assert not [*tmp_path.glob("tuning/images/*"), *tmp_path.glob("tuning/jobs/*/outputs")]
    shifts = [values["shift_hu"] for values in trials["values"]]
    config = trials.attrs["config"]
    assert (shifts[0], tomllib.loads(config.read_text())["settings"]) == (
        30,
        {"mine": {"shift_hu": min(shifts, key=abs)}},
    )

    assert "was tuned on L067" in cli("run", "--config", config, "--out", tmp_path / "a", "--test-subjects", "L067").err
    assert "mine (tuned)" in cli("run", "--config", config, "--out", tmp_path / "b").out
    assert (
        "searched on validation slices for mine (3 trials), and for no other"
        in (tmp_path / "b/report/methods.tex").read_text()
    )


def test_exported_weights_denoise_and_start_a_run(simulated_run, tmp_path, cli):
    file, (low, _) = tmp_path / "w.safetensors", low_and_full(0)
    assert cli("export", simulated_run.path, file, "--method", "redcnn", "--seed", 1).status == 0
    assert cli("export", simulated_run.path, file, "--method", "gaussian").status == 2
    wanted = ldct_bench.load(simulated_run, "redcnn", seed=1).denoise(Scan(low))
    np.testing.assert_array_equal(ldct_bench.load(file).denoise(Scan(low)), wanted)
    assert cli("denoise", save_array(tmp_path / "a.npy", low), tmp_path / "out", "--weights", file).status == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out/a.npy"), wanted[0])

    options = {"start_from": file, "steps": 1, "quiet": True}
    with pytest.raises(UsageError, match="fitted on subjects that this run tests"):
        ldct_bench.run("redcnn", out=tmp_path / "leak", dataset=TINY_SIMULATION, test_subjects="S12", **options)
    barely = {"redcnn": {"training": {"learning_rate": 1e-9, "batch": 1}}}
    results = ldct_bench.run(
        "redcnn", out=tmp_path / "warm", preset="standard", data=mayo_tree(tmp_path / "m"), settings=barely, **options
    )
    at_a_quarter = ldct_bench.load(file).denoise(Scan(low, dose=0.25))  # where a scale by dose is HU/400 too
    np.testing.assert_allclose(ldct_bench.load(results, "redcnn").denoise(Scan(low)), at_a_quarter, atol=1e-2)
    assert [(job.card.size, job.card.labels) for job in results.jobs if job.start_from] == [("compact", ["warm start"])]


@pytest.mark.parametrize("shape", [(70, 45), (8, 8)])
def test_tiles_equal_the_whole_image_where_the_margin_covers_the_receptive_field(shape):
    torch.manual_seed(0)
    layer, image = nn.Conv2d(3, 2, 5, padding=2), torch.randn(1, 3, *shape)
    torch.testing.assert_close(tiled(layer, image, tile_px=16, margin_px=2, fill=0), layer(image))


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


def test_noise2sim_ignores_dissimilar_pixels():
    low = torch.zeros(1, 5, 16, 16)
    losses = []
    for gap_hu in (20, 40):
        low[:, [0, 1, 3, 4]] = gap_hu / 400
        losses.append(Noise2Sim(Noise2Sim.configure({"channels": 2})).loss(Batch(low, low[:, 2:3], (None,))).item())
    assert losses == pytest.approx([20 / 400, 0])


def test_noise2sim_denoises_without_a_reference_and_needs_neighbours(tmp_path, cli):
    around = Scan(anatomy(0) + np.random.default_rng(0).normal(0, 20, (5, 64, 64)))
    train = [Pair(one, one, around=around, centre=centre) for centre, one in enumerate(around.slices())]
    method = Noise2Sim(
        Noise2Sim.configure(Noise2Sim.preset("quick"), {"channels": 8, "training": {"steps": 80}}), Context()
    )
    method.fit(train, [])
    assert mean_psnr(method.denoise, pairs([0])) > mean_psnr(lambda scan: scan.hu, pairs([0])) + 2
    assert "add --unpaired" in cli("run", "--methods", "noise2sim", "--out", tmp_path).err
