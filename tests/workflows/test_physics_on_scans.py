"""`physics --phantom`, from folders to answer."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from phantom_scans import FBP, Block, Phantom, Rod, noise, noise_free, write_scans, write_series

import ldct_bench
from ldct_bench.store.phantom import PhantomResults
from ldct_bench.task_quality.advice import advice
from ldct_bench.task_quality.answer import answer
from ldct_bench.task_quality.processes import Hardware, _needs

SMALL = Phantom(8, (Rod(0, 0, 100, 1000, range(8)),), inserts=(Rod(10, -15, 25, 200, range(4)),))
QUIETER = replace(FBP, noise_hu=FBP.noise_hu * 0.6**0.5, tags={"ConvolutionKernel": ["Br40s", "3"]})
"""It has the noise that FBP has at 1/0.6 of the dose."""
SMOOTHER = replace(
    FBP,
    blur_mm=np.hypot(FBP.blur_mm, 0.8),
    grain_mm=np.hypot(FBP.grain_mm, 0.8),
    noise_hu=FBP.noise_hu * FBP.grain_mm / np.hypot(FBP.grain_mm, 0.8),
    tags={"ConvolutionKernel": ["Br40s", "5"]},
)
"""FBP under a Gaussian of 0.8 mm."""
REGIONS = """kind,x_mm,y_mm,diameter_mm,from_mm,to_mm,contrast_hu
uniform,-4.6,6.3,90,17.5,37.5,
insert,-19.6,16.3,25,-2.5,17.5,200
"""
PLUGIN = """
from ldct_bench import Denoiser, register

@register("halves")
class Halves(Denoiser):
    neighbours = 1

    def denoise(self, scan):
        return scan.hu / 2

@register("fades")
class Fades(Denoiser):
    '''Fades all that is faint, noise and discs alike, and keeps strong edges.'''

    def denoise(self, scan):
        return scan.hu - 0.8 * scan.hu.clip(-50, 50)

@register("fussy")
class Fussy(Denoiser):
    def denoise(self, scan):
        assert scan.hu.shape[-1] != 128
        return scan.hu
"""


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("scans"), SMALL, (FBP, QUIETER, SMOOTHER), (4, 10), 3, 128)


def some_of(scans, folder, pattern):
    for series in scans.glob(pattern):
        shutil.copytree(series, folder / series.name)
    return folder


@pytest.mark.slow
def test_the_answer_comes_first_and_smoothing_saves_nothing(scans, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli("physics", "--phantom", scans)
    assert (outcome.status, "Found 4 uniform slices and 1 insert" in outcome.err) == (0, True)
    assert re.match(
        r"\nIR 3 Br40s is best, and saves \d+% \(\d+% to \d+%\) of the dose, if it treats faint", outcome.out
    )
    results = PhantomResults(tmp_path / "runs" / f"phantom-{scans.name}")
    assert list(results.physics.columns) == ["method", "dose", "measure", "condition", "value", "low", "high"]
    matching = results.estimate("IR 3 Br40s", None, "matching_dose", "10 mGy")
    assert 0.45 < matching.low < 0.6 < matching.high < 0.8
    for smoothed in ("IR 5 Br40s", "Plain blur"):
        noises_hu = [results.estimate(key, 1, "noise_sd", "phantom").value for key in (smoothed, "FBP Br40s")]
        assert noises_hu[0] < 0.7 * noises_hu[1]
        assert results.estimate(smoothed, None, "dprime_ratio", "FBP Br40s").value == pytest.approx(1, abs=0.02)
    for name in ("index.html", "report.tex"):
        text = (results.path / "report" / name).read_text(encoding="utf-8")
        assert 0 < text.index("is best") < text.index("This is a research tool") < text.index("Do edges stay sharp?")


@pytest.mark.slow
@pytest.mark.usefixtures("own_registry")
def test_a_runs_methods_denoise_the_baseline_and_one_that_fails_takes_no_other_with_it(scans, tmp_path, cli):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    dataset = {"size_px": 64, "doses": [0.25], "train_subjects": 1, "validation_subjects": 1, "test_subjects": 1}
    run = ldct_bench.run("halves,fades,fussy", out=tmp_path / "run", plugins=plugin, dataset=dataset, quiet=True)
    folder = some_of(scans, tmp_path / "scans", "r0-10mGy-*")
    (regions := tmp_path / "regions.csv").write_text(REGIONS)
    flags = ("--regions", regions, "--out", tmp_path / "out", "--plugin", plugin)
    outcome = cli("physics", run.path, "--phantom", folder, *flags)
    assert (outcome.status, "FAILED fussy" in outcome.out) == (1, True)
    assert "No reconstruction is shown to be better than FBP Br40s" in outcome.out
    assert "was scanned at one dose" in outcome.out
    results = PhantomResults(tmp_path / "out")
    assert set(results.physics.method) == {"FBP Br40s", "Plain blur", "halves", "fades"}
    halved, whole = (results.estimate(key, 1, "noise_sd", "phantom").value for key in ("halves", "FBP Br40s"))
    assert halved == pytest.approx(whole / 2)
    for method in ("halves", "fades"):  # from its TTF and its noise, the second would gain fourfold
        assert results.estimate(method, None, "dprime_ratio", "FBP Br40s").value == pytest.approx(1, abs=0.001)
    assert not (run.path / "physics.csv").exists()
    job = next(job for job in run.jobs if job.key == "halves").model_copy(update={"threads": 8})
    assert _needs(job, Hardware("cpu", 2)).cores == 2


@pytest.mark.slow
def test_thicker_slices_are_not_ranked_and_a_users_names_stay_text(scans, tmp_path):
    folder = some_of(scans, tmp_path / "scans", "r0-10mGy-1")
    clean_hu = noise_free(SMALL, side_px=128)
    write_series(folder / "thick", clean_hu + noise(clean_hu.shape, QUIETER, 10, 9), SliceThickness=5.5, CTDIvol=10.0)
    (tmp_path / "series.csv").write_text(
        "series,reconstruction,dose,unit\nr0-10mGy-1,FBP,10,mGy\nthick,<i>$A_&,10,mGy\n"
    )
    results = ldct_bench.physics(phantom=folder, series=tmp_path / "series.csv", out=tmp_path / "out", quiet=True)
    assert answer(results)[0].text == "The others differ from FBP in more than the reconstruction."
    page, tex = ((tmp_path / "out/report" / name).read_text(encoding="utf-8") for name in ("index.html", "report.tex"))
    assert ("&lt;i&gt;$A_&amp; is not ranked" in page, "<i>$A" in page, r"\$A\_\& is not ranked" in tex) == (
        True,
        False,
        True,
    )


@pytest.mark.slow
def test_a_reconstruction_at_none_of_the_baselines_doses_is_told_what_to_scan(scans, tmp_path):
    folder = some_of(scans, tmp_path / "scans", "r0-10mGy-1")
    for series in ("r1-4mGy-1", "r2-10mGy-1"):
        some_of(scans, folder, series)
    results = ldct_bench.physics(phantom=folder, out=tmp_path / "out", quiet=True)
    assert [paragraph for paragraph in advice(results) if "not ranked" in paragraph.lead] == [
        (
            "IR 3 Br40s is not ranked.",
            "None of its doses lies within those of FBP Br40s. Reconstruct each scan in both ways.",
        )
    ]


@pytest.mark.slow
def test_anatomy_gives_noise_from_its_repeats_and_says_what_it_cannot_measure(tmp_path, cli):
    body = (
        Block(0, 0, 70, 110, 1040, range(3)),
        Block(0, 35, 50, 20, -800, range(3)),
        Block(15, -5, 9, 9, 60, range(3)),
    )
    write_scans(tmp_path / "scans", Phantom(3, body), (FBP, QUIETER), (10,), 3, 128)
    outcome = cli("physics", "--phantom", tmp_path / "scans", "--out", tmp_path / "out")
    assert outcome.out.startswith("\nThese scans cannot show which reconstruction is best")
    assert ("the phantom's anatomy" in outcome.out, "Sharpness (TTF) was not measured" in outcome.out) == (True, True)
    results = PhantomResults(tmp_path / "out")
    assert results.estimate("FBP Br40s", 1, "noise_sd", "phantom").value == pytest.approx(FBP.noise_hu, rel=0.03)
    assert not results.physics.measure.str.contains("dprime|ttf|dose").any()


def test_series_on_another_scale_are_refused(scans, tmp_path):
    folder = some_of(scans, tmp_path / "scans", "r0-10mGy-1")
    clean_hu = noise_free(SMALL, side_px=128)
    write_series(folder / "off", clean_hu + 200 + noise(clean_hu.shape, QUIETER, 10, 9), CTDIvol=10.0, **QUIETER.tags)
    with pytest.raises(ldct_bench.UsageError, match=r"read -?\d HU in r0-10mGy-1, but \d{3} HU in off"):
        ldct_bench.physics(phantom=folder, out=tmp_path / "out", quiet=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name a run folder, or a folder of phantom scans"),
        ("run --out o", "only scans of a phantom take --out"),
        ("--phantom scans --doses 0.5 --crops 300", "only the simulated phantom takes --doses and --crops"),
        ("--phantom scans --methods redcnn", "name the run folder too"),
        ("--phantom scans --out scans/results", "lies among the scans"),
        ("--phantom scans --out run", "holds something other than a phantom's results"),
        ("--phantom scans --config cores.toml", "cores"),
    ],
)
def test_what_would_be_ignored_or_overwritten_is_refused(tmp_path, monkeypatch, cli, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/physics.csv").write_text("kept")
    (tmp_path / "cores.toml").write_text("cores = 0")
    outcome = cli("physics", *arguments.split())
    assert (outcome.status, message in outcome.err, (tmp_path / "run/physics.csv").read_text()) == (2, True, "kept")


@pytest.mark.parametrize("arguments", ["share out out.zip", "paper out --out paper", "report out"])
def test_a_command_for_runs_says_what_a_phantoms_folder_is(tmp_path, monkeypatch, cli, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/phantom.json").write_text("{}")
    outcome = cli(*arguments.split())
    (line,) = outcome.err.splitlines()
    assert (outcome.status, "out holds a phantom's results, and is no run" in line) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
