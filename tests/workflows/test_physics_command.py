"""`physics` from end to end."""

import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure
from processes import config
from shortcuts import REAL_SAVEFIG

import ldct_bench
from ldct_bench import registry
from ldct_bench.imaging import phantoms
from ldct_bench.task_quality.scanner import Scanner
from ldct_bench.task_quality.worker import measured_method

PLUGIN = """
from pathlib import Path
from ldct_bench import Denoiser, register

@register("halves")
class Halves(Denoiser):
    neighbours = 1

    def denoise(self, scan):
        return scan.hu / 2

@register("fickle")
class Fickle(Denoiser):
    def denoise(self, scan):
        return scan.hu + 10 * Path(__file__).with_name("later").exists()
"""


@pytest.mark.usefixtures("own_registry")
@pytest.mark.slow
def test_the_command_measures_plugins_keeps_its_work_and_writes_both_reports(tmp_path, cli, program, monkeypatch):
    (tmp_path / "mine.py").write_text(PLUGIN)
    dataset = {"size_px": 128, "doses": [0.25], "train_subjects": 4, "validation_subjects": 1, "test_subjects": 5}
    dataset["photons"] = 1e7  # so that 200 crops give a sure curve
    options = {"out": tmp_path / "run", "plugins": tmp_path / "mine.py", "dataset": dataset, "quiet": True}
    run = ldct_bench.run("halves,fickle", **options).path
    (tmp_path / "later").touch()
    assert (cli("physics", run, "--dry-run").status, (run / "physics.json").exists()) == (0, False)
    with monkeypatch.context() as patch:
        patch.setattr(Figure, "savefig", REAL_SAVEFIG)
        outcome = cli("physics", run, "--crops", 200, "--plugin", tmp_path / "mine.py")
    assert outcome.status == 1
    assert "Estimate: about" in outcome.err.splitlines()[0]
    assert "FAILED fickle: UsageError: fickle no longer gives what it gave" in outcome.out

    table = pd.read_csv(run / "physics.csv")
    assert list(table.columns) == ["method", "dose", "measure", "condition", "value", "low", "high"]
    assert set(table.query("method == 'input'").dose) == {1, 0.5, 0.25, 0.125}
    found = table.query("dose == 0.25").set_index(["method", "measure", "condition"]).value.sort_index()
    assert found["input", "contrast_recovery"].to_numpy() == pytest.approx([1] * 9, abs=1e-4)
    assert found["halves", "contrast_recovery"].to_numpy() == pytest.approx([0.5] * 9, abs=1e-4)
    assert found["halves", "noise_sd", "phantom"] == pytest.approx(found["input", "noise_sd", "phantom"] / 2)
    scanner, discs = Scanner(ldct_bench.Results(run).physics_record.match.scanner), tuple(phantoms.contrast_inserts())
    bone = max(discs, key=lambda disc: disc.contrast_hu)
    bone_hu = scanner.noise_free_hu(discs)[bone.radii_mm(scanner.grid) < bone.diameter_mm / 4].mean()
    assert found["halves", "hu_bias", "bone"] == pytest.approx(-bone_hu / 2, abs=0.5)
    assert found["halves", "dose_reduction", "all inserts"] == pytest.approx(0, abs=1e-4)  # a scale changes no d′
    for name in ("index.html", "report.tex"):
        text = (run / "report" / name).read_text(encoding="utf-8")
        assert (
            0
            < text.index("halves weakens faint lesions")
            < text.index("This is no clinical validation")
            < text.index("Do faint lesions survive?")
            < text.index("halves keeps 50")
            < text.index("could not be measured")
        )
    subprocess.run(
        [program("pdflatex"), "-halt-on-error", "report.tex"], cwd=run / "report", check=True, capture_output=True
    )

    assert "done in" not in cli("physics", run, "--methods", "gaussian").err
    for arguments, message in ((["--methods", "halve"], "did you mean 'halves'"), (["--doses", "25"], "no fraction")):
        refused = cli("physics", run, *arguments)
        assert (refused.status, message in refused.err) == (2, True)
    refitted = ldct_bench.run("gaussian", settings={"gaussian": {"sigma_px": 2}}, **options)
    assert set(refitted.physics.method) == {"input", "halves"}


@pytest.mark.slow
def test_few_crops_give_no_dprime_and_scans_that_state_nothing_need_their_pixel_size(tmp_path, cli):
    run = ldct_bench.run("input", config=config(tmp_path, ""), out=tmp_path / "run", quiet=True).path
    shutil.rmtree(tmp_path / "data")
    assert "give it with --pixel-mm" in cli("physics", run).err
    outcome = cli("physics", run, "--pixel-mm", 3, "--crops", 199)
    assert (outcome.status, "no d′ is reported" in outcome.err) == (0, True)
    results = ldct_bench.Results(run)
    assert not results.physics.measure.str.contains("dprime|auc|reduction").any()
    assert set(results.physics.dose.fillna(0)) == {0, 1}
    assert results.physics_record.match.source == "test"
    # This data's noise is white, as no FBP's is.
    assert "A poor match" in (run / "report/index.html").read_text(encoding="utf-8")


def test_weights_without_a_probe_are_held_to_their_stored_output(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-3.zip", tmp_path)
    run, kind = ldct_bench.Results(tmp_path), registry.method("redcnn")
    job, denoise = next(job for job in run.jobs if job.key == "redcnn"), kind.denoise
    monkeypatch.setattr(kind, "denoise", lambda *arguments: denoise(*arguments) + 0.5)
    assert isinstance(measured_method(run, job, "cpu"), kind)
    monkeypatch.setattr(kind, "denoise", lambda *arguments: denoise(*arguments) + 2)
    with pytest.raises(RuntimeError, match="no longer gives"):
        measured_method(run, job, "cpu")
