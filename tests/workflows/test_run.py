"""`run` from end to end, and the folder that it leaves."""

import re

import numpy as np
import pandas as pd
import pytest
from conftest import TINY_SIMULATION
from scans import dicom, low_and_full, save, save_array

import ldct_bench
from ldct_bench import Scan, UsageError
from ldct_bench.evaluation.summary import Summary
from ldct_bench.execution.resume import Reuse
from ldct_bench.store.results import Results

PLUGIN = """
import os
import numpy as np
from scipy.ndimage import median_filter
from ldct_bench import Denoiser, Scan, register

@register("median")
class Median(Denoiser):
    def fit(self, train, validation):
        self.pairs_seen = len(train) + len(validation)

    def denoise(self, scan: Scan) -> np.ndarray:
        self.context.facts["slices"] = max(len(scan.hu), self.context.facts.get("slices", 0))
        return median_filter(scan.hu, size=(1, 3, 3)) + 5

@register("not-finite")
class NotFinite(Denoiser):
    def denoise(self, scan):
        return scan.hu * np.nan

@register("crash")
class Crash(Denoiser):
    def denoise(self, scan):
        os.abort()
"""


def test_the_tables_have_their_documented_columns(simulated_run):
    job = "method,variant,train_dose,fold,seed,"
    heads = [
        (simulated_run.path / name).read_text(encoding="utf-8").partition("\n")[0]
        for name in ("scores.csv", "costs.csv")
    ]
    assert heads == [
        job + "subject,series,slice,dose,region,protocol,metric,value,dataset",
        job + "size,steps,parameters,gmacs,train_seconds,seconds_per_slice,peak_memory_mb,device,precision,"
        "fast_paths,plain_seconds_per_slice",
    ]
    assert len(simulated_run.scores) == 4 * 10 * 2 * 4 * 7  # jobs, subjects, doses, regions, metrics
    costs = simulated_run.costs.query("method == 'redcnn'")
    assert costs[["seed", "size", "steps", "parameters"]].to_numpy().tolist() == [
        [n, "compact", 12, 52145] for n in (0, 1)
    ]
    assert (costs[["gmacs", "train_seconds", "seconds_per_slice", "peak_memory_mb"]] > 0).all(axis=None)


@pytest.mark.parametrize(("name", "seed"), [("redcnn", 1), ("gaussian", 0), ("input", 0)])
def test_scores_are_those_of_the_loaded_method_on_the_stored_images(simulated_run, name, seed):
    number = simulated_run.data.tested[5]
    entry, reference = simulated_run.data.index.entries[number], simulated_run.reference_hu(number)
    scan = Scan(np.load(simulated_run.folder.input(number)), dose=entry.dose)
    output = ldct_bench.load(simulated_run, name, seed=seed).denoise(scan)[0]
    rows = simulated_run.scores.query(
        "method == @name and seed == @seed and subject == @entry.subject and dose == @entry.dose"
    )
    for region, box in (("whole", np.s_[:]), ("=1+1", np.s_[10:34, 20:64])):
        stored = rows[rows.region == region].set_index("metric").value.to_dict()
        assert stored == pytest.approx(
            ldct_bench.score(reference[box], output[box], hu_scale=(1, 0)), abs=1e-4, nan_ok=True
        )


@pytest.mark.slow
def test_running_again_trains_only_what_is_new_or_changed(run_copy):
    def weights(job):
        return (run_copy / "jobs" / job / "weights.safetensors").stat().st_mtime_ns

    before = weights("redcnn.fold0.seed0"), weights("gaussian.fold0.seed0")
    options = {"out": run_copy, "steps": 12, "dataset": TINY_SIMULATION, "quiet": True}
    results = ldct_bench.run("redcnn", settings={"gaussian": {"sigma_px": 3}}, **options)
    assert (weights("redcnn.fold0.seed0"), weights("gaussian.fold0.seed0") > before[1]) == (before[0], True)
    assert [path.name.split(".")[0] for path in (run_copy / "superseded").iterdir()] == ["gaussian"]
    psnr = results.scores.query("metric == 'psnr' and region == 'whole'").groupby("method").value.mean()
    assert psnr["gaussian"] < psnr["input"] - 5
    assert "control Input:</strong> Gaussian at 50% dose and 25% dose" in (run_copy / "report/index.html").read_text(
        encoding="utf-8"
    )
    for other in ({"steps": 13}, {"dataset": TINY_SIMULATION | {"seed": 1}}, {"test_subjects": "S01"}):
        with pytest.raises(UsageError, match="holds a run that differs"):
            ldct_bench.run("redcnn", **options | other)


def test_a_changed_method_keeps_none_of_its_old_seeds(run_copy):
    run = Results(run_copy).folder
    changed = next(job for job in run.jobs() if job.key == "redcnn").model_copy(
        update={"source_hash": "new", "costs": None}
    )
    assert Reuse(run, [changed]).enqueue([(changed, None)])
    assert [job.source_hash for job in run.jobs() if job.key == "redcnn"] == ["new"]
    assert len(list(run_copy.glob("superseded/redcnn*/weights.safetensors"))) == 2


@pytest.mark.slow
def test_body_parts_are_never_pooled_and_images_made_elsewhere_suffice(tmp_path):
    for seed, patient in enumerate(f"{part}00{n}" for part in "CLN" for n in range(3)):
        for hu, description in zip(low_and_full(seed), ("Low Dose Images", "Full Dose Images"), strict=True):
            header = dicom(hu, seed, patient + description, PatientID=patient, SeriesDescription=description)
            save(header, tmp_path / "tcia" / description / patient)
    options = {"outputs": {"theirs": tmp_path / "tcia/Low Dose Images"}, "protocols": "abdomen", "quiet": True}
    summary = Summary(ldct_bench.run("input", data=tmp_path / "tcia", out=tmp_path / "run", **options))
    assert [(block.protocol, block.dose, *set(block.rows.subject)) for block in summary.blocks] == [
        ("lung", 0.1, "C002"),
        ("abdomen", 0.25, "L002"),
        ("brain", 0.25, "N002"),
        ("abdomen", 0.1, "C002"),
        ("abdomen", 0.25, "N002"),
    ]
    assert len(list(tmp_path.glob("run/report/tables/scores-*.tex"))) == 5


@pytest.mark.slow
def test_report_adds_a_protocol_and_regions_without_training(run_copy, tmp_path, cli):
    (tmp_path / "r.toml").write_text(
        '[[region]]\nname = "liver"\nsubject = "s03"\nrow = 1\ncolumn = 2\nheight = 30\nwidth = 30\n'
    )
    (run_copy / "report/report.pdf").write_text("the user's")
    jobs = Results(run_copy).jobs
    assert (
        cli("report", run_copy, "--protocol", "lung", "--rois", tmp_path / "r.toml", "--baseline", "Input").status == 0
    )
    results = Results(run_copy)
    assert results.jobs == jobs
    assert set(results.scores.protocol) == {"abdomen", "lung"}
    assert set(results.scores.query("region != 'whole'").subject) == {"S03"}
    assert "minus that of Input" in (run_copy / "report/tables/differences-psnr-lung-dose25.md").read_text(
        encoding="utf-8"
    )
    assert not list(run_copy.glob("report/tables/region2*"))
    assert (run_copy / "report/report.pdf").exists()


@pytest.mark.usefixtures("own_registry", "real_figures")
@pytest.mark.slow
def test_a_users_scans_with_plugins_folds_and_scans_without_reference(tmp_path, cli):
    secrets = ("Smith", "Jones", "Miller", "Doctor", "Oncology", "Hr99")
    for count, patient in enumerate(secrets[:3]):
        for z in range(2):
            for side, hu in zip(("low", "full"), low_and_full(2 * count + z), strict=True):
                tags = {"PatientName": patient, "RequestingPhysician": "Doctor", "SeriesDescription": "Oncology"}
                save(
                    dicom(hu, 2 * z, patient + side, ConvolutionKernel="Hr99", **tags),
                    tmp_path / f"data/{patient}/{side}/{z}",
                )
    save_array(tmp_path / "ward/Smith.npy", low_and_full(9, (96, 96))[0])
    (tmp_path / "mine.py").write_text(PLUGIN)
    command = [
        "run",
        "--data",
        tmp_path / "data",
        "--out",
        tmp_path / "run",
        "--plugin",
        tmp_path / "mine.py",
        "--folds",
        3,
    ]
    outcome = cli(*command, "--methods", "median,not-finite,crash", "--apply-to", tmp_path / "ward")

    results = Results(tmp_path / "run")
    assert outcome.status == 1
    assert "Report: " in outcome.out
    assert {(job.method, job.cause) for job in results.failed} == {
        *(
            (
                "not-finite",
                f"on a validation slice of subject-0{n}, unstated dose, denoise returned NaN or infinite values",
            )
            for n in (2, 3)
        ),
        ("crash", "its process was killed by SIGABRT"),
    }
    assert [job.facts["slices"] for job in results.jobs if job.method == "median"] == [2, 2, 2]
    assert ldct_bench.load(results, "median", fold=2).pairs_seen == 4
    assert results.scores.query("method == 'median'").groupby("fold").subject.unique().map(list).tolist() == [
        [f"subject-0{n}"] for n in (1, 2, 3)
    ]
    assert pd.read_csv(results.path / "pseudonyms.csv").subject.tolist() == sorted(secrets[:3])
    applied = results.applied_scores.groupby("method").mean(numeric_only=True)
    assert applied.shift_hu.to_dict() == pytest.approx({"input": 0, "gaussian": 0, "median": 5}, abs=1)
    assert applied.noise_hu["median"] < applied.noise_hu["input"] / 2

    page = (results.path / "report/report.tex").read_text()
    assert all(
        message in page
        for message in ("killed by SIGABRT", "median shifts soft tissue by +", "supports no claim", "figures/removed")
    )
    for path in (path for path in (results.path / "report").rglob("*") if path.is_file()):
        text = re.sub(r"[\w+/=]{200,}", "", path.read_text(errors="ignore"))
        assert not [secret for secret in (*secrets, str(tmp_path)) if secret in text], path
