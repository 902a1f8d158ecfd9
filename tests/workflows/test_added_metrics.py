"""`--metrics` and `--cnr`."""

import numpy as np
import pandas as pd
import pytest
from processes import config

import ldct_bench
from ldct_bench import Results
from ldct_bench.evaluation.summary import Summary

pytestmark = pytest.mark.usefixtures("own_registry")
PLUGIN = """
from ldct_bench import Metric, register

@register("largest")
class Largest(Metric):
    title, unit, decimals = "Largest <error>", "HU", 1
    higher_is_better, range = False, (0, 1000)

    def score(self, reference_hu, test_hu, window_hu):
        reference_hu -= test_hu
        return abs(reference_hu).max()
"""


@pytest.mark.slow
def test_a_users_metric_is_in_every_table_and_test_and_outlasts_its_file(run_copy, tmp_path, cli):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    weights = {path: path.stat().st_mtime_ns for path in run_copy.glob("jobs/*/weights.safetensors")}
    outcome = cli("report", run_copy, "--metrics", "RMSE,largest", "--plugin", plugin)
    assert (outcome.status, "Largest <error>" in outcome.out) == (0, True)
    assert weights == {path: path.stat().st_mtime_ns for path in weights}
    summary = Summary(results := Results(run_copy))
    number, entry = next(iter(summary.tested.items()))
    error_hu = results.output_hu(summary.first_job("gaussian"), number).clip(-160, 240) - results.reference_hu(
        number
    ).clip(-160, 240)
    own = results.scores.query(
        f"method == 'gaussian' and region == 'whole' and subject == '{entry.subject}' and dose == {entry.dose}"
    )
    found = own.set_index("metric").value
    assert [found["largest"], found["rmse"]] == pytest.approx(
        [abs(error_hu).max(), np.sqrt((error_hu**2).mean())], rel=1e-5
    )

    tables = run_copy / "report/tables"
    for name in (
        "scores-abdomen-dose25",
        "region2-abdomen-dose50",
        "seeds-abdomen-dose25",
        "differences-largest-abdomen-dose25",
    ):
        assert "Largest <error> (HU)" in (tables / f"{name}.csv").read_text(encoding="utf-8")
    best = pd.read_csv(tables / "scores-abdomen-dose25.csv")["Largest <error> (HU)"].idxmin()
    lines = (tables / "scores-abdomen-dose25.md").read_text(encoding="utf-8").splitlines()[-3:]
    assert lines[best].split(" | ")[-1].startswith("**")

    plugin.write_text(PLUGIN.replace("abs(reference_hu).max()", "abs(reference_hu).max() / 2"))
    halved = ldct_bench.report(run_copy, plugins=plugin, quiet=True).scores.query("metric == 'largest'").value
    assert halved.tolist() == pytest.approx((results.scores.query("metric == 'largest'").value / 2).tolist())
    del ldct_bench.registry._registered[ldct_bench.Metric]["largest"]
    assert "Largest" in cli("report", run_copy).out
    assert "name its file with --plugin" in cli("report", run_copy, "--protocol", "lung").err
    assert Results(run_copy).scoring.protocols == []
    assert "RMSE " not in cli("report", run_copy, "--metrics", "none").out.replace("NRMSE", "")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("(0, 1000)", "(0, 1)"), "outside its range of 0 to 1"),
        (("higher_is_better, range = False,", "range ="), "higher_is_better"),
        (("abs(reference_hu).max()", "1 / 0"), "ZeroDivisionError"),
        (('"largest"', '"psnr"'), "is taken"),
        (('"largest"', '"larger"'), "did you mean 'larger'"),
    ],
)
def test_a_faulty_metric_is_named_before_any_training(tmp_path, cli, edit, message):
    (tmp_path / "mine.py").write_text(PLUGIN.replace(*edit))
    outcome = cli(
        "run",
        "--methods",
        "redcnn",
        "--metrics",
        "largest",
        "--plugin",
        tmp_path / "mine.py",
        "--out",
        tmp_path / "run",
    )
    assert (outcome.status, message in outcome.err, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.slow
def test_run_and_evaluate_take_metrics_and_the_cnr_of_two_regions(tmp_path, cli):
    (rois := tmp_path / "rois.csv").write_text("name,row,column,height,width\nSpot,20,20,6,6\nAround,12,14,8,8\n")
    file, options = config(tmp_path, ""), {"metrics": "lpips,dists", "rois": rois, "cnr": "spot,around", "quiet": True}
    run = ldct_bench.run("gaussian", config=file, out=tmp_path / "run", **options)
    number = run.data.tested[0]
    hu, entry = np.load(run.folder.input(number)).astype(float), run.data.index.entries[number]
    own = (
        run.scores.query(f"method == 'input' and region == 'whole' and slice == {entry.slice}")
        .set_index("metric")
        .value
    )
    assert own["cnr"] == pytest.approx(
        abs(hu[20:26, 20:26].mean() - hu[12:20, 14:22].mean()) / hu[12:20, 14:22].std(ddof=1)
    )
    alone = ldct_bench.score(run.reference_hu(number), hu, metrics=["lpips", "dists"])
    assert own[list(alone)].to_dict() == pytest.approx(alone)
    methods = (run.path / "report/methods.tex").read_text()
    assert all(words in methods for words in (r"LPIPS \cite{zhang2018lpips}", "VGG16", "``Spot''"))
    assert "The reference's CNR is" in next(run.path.glob("report/tables/scores-*.md")).read_text(encoding="utf-8")

    again = ldct_bench.evaluate(run, data=tmp_path / "data", unseen_only=True, out=tmp_path / "again", **options)
    assert again.scores.groupby("metric").value.mean().to_dict() == pytest.approx(
        run.scores.groupby("metric").value.mean().to_dict(), nan_ok=True
    )
    for arguments, message in ((["--cnr", "spot,arund"], "did you mean 'Around'"), (["--cnr", "spot"], "two regions")):
        assert message in cli("report", run.path, *arguments).err


def test_plugin_check_tries_a_metric(tmp_path, cli):
    for text, status, message in (
        (PLUGIN, 0, "meets the contract"),
        (PLUGIN.replace("1000", "1"), 1, "outside its range"),
    ):
        (tmp_path / "mine.py").write_text(text)
        outcome = cli("plugin", "check", tmp_path / "mine.py")
        assert (outcome.status, message in outcome.out) == (status, True)
