"""A user's own method: as a file, a package, a notebook's class, finished images, or weights."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from conftest import TINY_SIMULATION
from processes import finished
from scans import low_and_full, mayo_tree, save_array

import ldct_bench
from ldct_bench import Denoiser, Results, Scan, UsageError, register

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


@pytest.mark.slow
def test_parameters_that_nobody_counted_are_blank(tmp_path, cli):
    listed = cli("methods", "--plugin", plugin(tmp_path, "return scan.hu")).out
    assert re.search(r"(?m)^mine +mine +-$", listed)
    assert "1,848,865" in listed


@pytest.mark.slow
def test_an_installed_package_adds_a_method_a_data_set_and_a_report(tmp_path):
    source = shutil.copytree(Path(__file__).parent.parent / "example_package", tmp_path / "source")
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True)
    for seed in range(3):
        for name, hu in zip(("after", "before"), low_and_full(seed, noise_hu=60), strict=True):
            save_array(tmp_path / f"scans/{seed}/{name}.npy", hu)
    command = ["run", "--methods", "box", "--data", tmp_path / "scans", "--out", tmp_path / "run"]
    status, errors = finished(*command, environment={"PYTHONPATH": str(tmp_path / "site")})
    assert (status, "plugin ldct_example_that_is_missing failed to load" in errors) == (0, True)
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


@pytest.mark.slow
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


@pytest.mark.slow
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
