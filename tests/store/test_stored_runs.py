"""Run folders that a release stored open, whole, in this version."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import config, finished
from scans import save_array

import ldct_bench
from ldct_bench import Results, Scan
from ldct_bench.data.index import as_scan
from ldct_bench.store.records import FORMAT_VERSION

STORED = Path(__file__).parent.parent / "stored"
KSVD = """
import sys, numpy as np, ldct_bench
run, low, output = sys.argv[1:]
np.save(output, ldct_bench.load(run, "ksvd").denoise(ldct_bench.Scan(np.load(low), dose=0.25))[0])
"""


def ksvd_as_compiled_then(stored, number, folder):
    """Its dictionary follows near ties, so wider vectors alone move its output by 2 HU. The stored runs had AVX2."""
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    avx2 = {"NUMBA_CPU_NAME": "znver3", "NUMBA_CPU_FEATURES": "+avx2,+fma"} if is_x86 else {}
    command = [sys.executable, "-c", KSVD, stored.path, stored.folder.input(number), folder / "ksvd.npy"]
    subprocess.run(command, env=os.environ | avx2, cwd=folder, check=True)
    return np.load(folder / "ksvd.npy")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    shutil.unpack_archive(STORED / f"format-{request.param}.zip", tmp_path / "run")
    return Results(tmp_path / "run")


@pytest.mark.slow
def test_every_stored_method_gives_the_output_that_it_gave_then(stored, tmp_path):
    (number,), low_hu = stored.data.tested, np.load(stored.folder.input(stored.data.tested[0]))
    scan = as_scan([stored.data.index.entries[number]], [low_hu], stored.path)
    assert len(stored.jobs) == 14
    for job in stored.jobs:
        method = ldct_bench.load(stored, job.key)
        if job.costs.precision == "bfloat16":  # which a CPU that has to emulate it would not choose
            method.matmul_precision = "bfloat16"
        then_hu, now_hu = stored.output_hu(job, number), method.denoise(scan)[0]
        if job.key == "ksvd":
            now_hu = ksvd_as_compiled_then(stored, number, tmp_path)
        assert (then_hu - low_hu).std() > 0.3 or job.card.control, job.key
        # K-SVD and BM3D choose between near ties, which another CPU's rounding may decide otherwise.
        assert np.abs(now_hu - then_hu).mean() < (0.5 if job.key in ("ksvd", "bm3d") else 0.01), job.key


def test_it_is_scored_anew_alike_reported_on_and_denoised_with(stored, tmp_path, cli):
    then = stored.scores
    for cache in stored.path.glob("jobs/*/scores*.csv"):
        cache.unlink()
    assert cli("report", stored.path).status == 0
    pd.testing.assert_frame_equal(Results(stored).scores, then, atol=1e-9, rtol=0)
    assert "Inside the methods" in (stored.path / "report/index.html").read_text(encoding="utf-8")
    assert "14 done" in cli("status", stored.path).out

    low_hu = np.load(stored.folder.input(stored.data.tested[0]))
    save_array(tmp_path / "low.npy", low_hu)
    assert cli("denoise", tmp_path / "low.npy", tmp_path / "out", "--method", "cncl", "--run", stored.path).status == 0
    assert np.load(tmp_path / "out/low.npy") == pytest.approx(ldct_bench.load(stored, "cncl").denoise(Scan(low_hu))[0])


@pytest.mark.parametrize("kept", [0, 0.5, -1, -2])
def test_its_table_is_refused_once_it_is_cut_short(stored, kept):
    content = (file := stored.path / "scores.csv").read_bytes()
    lines = content.splitlines(keepends=True)
    file.write_bytes(content[:-2] if kept == -2 else b"".join(lines[: int(kept * len(lines)) if kept >= 0 else kept]))
    with pytest.raises(ldct_bench.UsageError, match=r"scores\.csv"):
        _ = Results(stored).scores


def test_its_costs_have_todays_columns(stored):
    assert {"fast_paths", "plain_seconds_per_slice"} <= set(stored.costs)


@pytest.mark.slow
def test_opening_a_run_executes_nothing_from_it(tmp_path, cli):
    """Its plugin lies inside the folder, where run.json names it, and leaves a trace whenever it is imported."""
    (run := tmp_path / "run").mkdir()
    (run / ".ldct-bench").touch()
    (run / "mine.py").write_text(
        "import pathlib, ldct_bench\npathlib.Path(__file__).with_name('ran').touch()\n"
        "@ldct_bench.register('theirs')\nclass Theirs(ldct_bench.Denoiser):\n def denoise(self, scan): return scan.hu\n"
    )
    assert (
        finished(
            "run", "--config", config(tmp_path, ""), "--out", run, "--plugin", run / "mine.py", "--methods", "theirs"
        )[0]
        == 0
    )
    (run / "ran").unlink()
    assert [cli(command, run).status for command in ("report", "status")] == [0, 0]
    assert "name its file with --plugin" in cli("physics", run, "--pixel-mm", 3, "--dry-run").err
    assert cli("denoise", run / "images", tmp_path / "out", "--method", "theirs", "--run", run).status == 2
    assert not (run / "ran").exists()


@pytest.mark.slow
def test_it_is_a_source_for_evaluate_and_so_are_its_weights(stored, tmp_path):
    picked, dataset = ["redcnn", "qae", "tld-cdl", "mbir-tv"], stored.run.settings["dataset"]
    options = {"data": "simulated", "dataset": dataset, "out": tmp_path / "out", "quiet": True}
    sources = [stored, f"file={stored.path / 'jobs/cncl.fold0.seed0/weights.safetensors'}"]
    with pytest.raises(ldct_bench.UsageError, match="has seen S02, S03, S04"):
        ldct_bench.evaluate(sources, methods=picked, **options)
    found = ldct_bench.evaluate(sources, methods=picked, test_subjects="S01", **options)
    now, then = (
        one.scores.query("metric == 'psnr' and region == 'whole'").set_index("method").value for one in (found, stored)
    )
    assert now.rename({"file": "cncl"}).to_dict() == pytest.approx(
        then[[*picked, "cncl", "gaussian", "input"]].to_dict(), abs=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_a_stored_evaluation_is_scored_anew_alike_and_is_a_source_itself(version, tmp_path):
    shutil.unpack_archive(STORED / f"format-{version}-evaluation.zip", tmp_path / "run")
    then = Results(tmp_path / "run").scores
    for cache in tmp_path.glob("run/jobs/*/scores*.csv"):
        cache.unlink()
    again = ldct_bench.report(tmp_path / "run", quiet=True)
    pd.testing.assert_frame_equal(again.scores, then, atol=1e-9, rtol=0)
    assert (again.path / "report/tables/by-dataset-psnr.csv").exists()
    dataset = {key: value for key, value in again.run.settings["dataset"].items() if key != "b"}
    options = {"dataset": dataset, "test_subjects": "S01", "out": tmp_path / "out", "quiet": True}
    found = ldct_bench.evaluate(again, data="a=simulated", **options)
    pd.testing.assert_frame_equal(found.scores, again.by_dataset["a"].scores.reset_index(drop=True), atol=1e-3)


def test_a_plugins_metrics_whose_names_are_now_built_in_keep_their_scores(tmp_path):
    shutil.unpack_archive(STORED / "format-3-own-metrics.zip", tmp_path / "run")
    own = "metric in ('radiomics', 'sfrc')"
    then, now = Results(tmp_path / "run").scores.query(own), ldct_bench.report(tmp_path / "run", quiet=True)
    assert len(then) and now.scores.query(own).value.tolist() == pytest.approx(then.value.tolist())
    table = (now.folder.report / "tables/scores-abdomen-dose25.tex").read_text()
    assert ("Own radiomics" in table, "Own sFRC" in table) == (True, True)
