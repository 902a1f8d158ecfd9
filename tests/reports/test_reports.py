import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from conftest import AWKWARD_NAMES
from pages import compiled

import ldct_bench
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reports.formats.tex import tex
from ldct_bench.reports.images import pictures
from ldct_bench.reports.images.cases import choose_cases
from ldct_bench.reports.scores import findings
from ldct_bench.store.results import KEY_FILE, Results


def test_the_score_table_holds_the_mean_and_sd_of_the_slices(simulated_run):
    rows = simulated_run.scores.query("region == 'whole' and dose == 0.25 and method == 'redcnn' and metric == 'ssim'")
    by_slice = rows.groupby("subject").value.mean()
    folder = simulated_run.path / "report/tables"
    row = pd.read_csv(folder / "scores-abdomen-dose25.csv").set_index("Method").loc["RED-CNN"]
    assert (row["SSIM"], row["SSIM SD"]) == pytest.approx((by_slice.mean(), by_slice.std()))
    assert row["Method note"] == "compact"
    assert f"{by_slice.mean():.4f} ± {by_slice.std():.4f}" in (folder / "scores-abdomen-dose25.md").read_text(
        encoding="utf-8"
    )


def test_the_best_is_marked_in_each_metrics_own_direction(simulated_run):
    table = pd.read_csv(simulated_run.path / "report/tables/scores-abdomen-dose25.csv")
    lines = (
        (simulated_run.path / "report/tables/scores-abdomen-dose25.md").read_text(encoding="utf-8").splitlines()[-3:]
    )
    cells = [line.split(" | ") for line in lines]
    assert cells[table["PSNR (dB)"].idxmax()][1].startswith("**")
    assert cells[table["GMSD"].idxmin()][3].startswith("**")
    assert not cells[table["GMSD"].idxmax()][3].startswith("**")


def test_undefined_scores_are_missing_and_counted(simulated_run):
    table = pd.read_csv(simulated_run.path / "report/tables/region1-abdomen-dose25.csv")
    assert table["SSIM"].isna().all()
    assert set(table["SSIM note"]) == {"10 missing"}


def test_no_cell_of_any_csv_is_a_formula(simulated_run):
    for path in simulated_run.path.rglob("*.csv"):
        cells = [cell for row in csv.reader(path.read_text(encoding="utf-8-sig").splitlines()) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))], path
    assert set(simulated_run.scores.region) == {"whole", *AWKWARD_NAMES}


def test_the_baseline_is_chosen_on_validation_and_not_on_test(simulated_run):
    results = Results(simulated_run)
    worst = Summary(results).blocks[0].ranking()[-1]
    for job in results.jobs:
        job.validation_psnr["output"] = 99 if job.key == worst else 30
    assert Summary(results).baseline == worst


@pytest.mark.parametrize(("curve", "noticed"), [([30, 31, 32], True), ([30, 32, 32.01], False), ([30, 33, 32], False)])
def test_a_method_that_is_still_improving_is_noticed(simulated_run, curve, noticed):
    results = Results(simulated_run)
    for job in (job for job in results.jobs if job.curve):
        job.curve = [{"step": step, "psnr": psnr} for step, psnr in enumerate(curve)]
    assert any("Still improving" in notice.lead for notice in findings.notices(Summary(results))) == noticed


def test_tex_escapes_to_ascii():
    assert tex("a_b & 50% --σ é 肝") == r"a\_b \& 50\% -{}-\ensuremath{\sigma} {\'{e}} {[}U+809D{]}"


def test_report_tex_compiles_within_its_margins(run_copy, program):
    text, log = compiled(program, run_copy / "report", "report")
    assert "not that of the published networks" in " ".join(text.split())
    assert "& <i>50%" in text
    assert not re.search("Overfull .hbox|undefined", log)


@pytest.mark.usefixtures("real_figures")
@pytest.mark.slow
def test_a_long_label_does_not_push_a_table_into_the_margin(run_copy, program):
    for path in run_copy.glob("jobs/*/job.json"):
        job = json.loads(path.read_text())
        job["card"]["labels"] = ["no pre-training", "self-supervised", "re-projected", "untuned"]
        path.write_text(json.dumps(job))
    ldct_bench.report(run_copy)
    text, log = compiled(program, run_copy / "report", "report")
    assert "self-supervised" in text
    assert "Overfull \\hbox" not in log


def test_tables_and_the_methods_paragraph_go_into_a_bare_paper(run_copy, program):
    folder = run_copy / "report"
    inputs = "".join(f"\\input{{tables/{path.name}}}\\clearpage\n" for path in folder.glob("tables/*.tex"))
    body = inputs + r"\input{methods}\bibliographystyle{plain}\bibliography{references}"
    (folder / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    compiled(program, folder, "paper")
    subprocess.run([program("bibtex"), "paper"], cwd=folder, capture_output=True, check=True)
    text, log = compiled(program, folder, "paper")
    assert "residual encoder-decoder" in " ".join(text.split())
    assert "undefined" not in log
    assert "Overfull \\hbox" not in log.partition("methods.tex")[0]


@pytest.mark.slow
@pytest.mark.usefixtures("journal_classes")
def test_tables_of_two_runs_go_into_one_two_column_paper(run_copy, tmp_path, program):
    other = Path(shutil.copytree(run_copy, tmp_path / "other"))
    (other / KEY_FILE).unlink()
    ldct_bench.report(other, quiet=True)
    names = [path.name for path in other.glob("report/tables/*.tex")]
    inputs = "".join(
        f"\\input{{{run}/report/tables/{name}}}\\clearpage\n" for run in ("moved", "other") for name in names
    )
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{IEEEtran}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    )
    assert not re.search("Overfull|multiply", compiled(program, tmp_path, "paper")[1])
    narrow, wide = (
        (other / f"report/tables/{name}.tex").read_text()
        for name in ("hu-bias-abdomen-dose25", "scores-abdomen-dose25")
    )
    assert (r"\begin{table}" in narrow, r"\begin{table*}" in wide, r"\tiny" in wide) == (True, True, False)
    assert r"\caption{Whole slices at 25\% dose.}" in wide


def test_panels_are_lettered_and_cropped_to_the_body(simulated_run):
    summary = Summary(simulated_run)
    case = choose_cases(summary)[0]
    panels = pictures.side_by_side(summary, case, "slices").drawing.axes
    assert [axes.get_title() for axes in panels] == ["(a) Reference", "(b) Input", "(c) Gaussian", "(d) RED-CNN*"]
    assert panels[0].images[0].get_array().size < 0.85 * case.reference.size
    assert (case.reference[case.crop] > -500).sum() > 0.9 * (case.reference > -500).sum()


def test_the_worst_slices_are_those_of_least_gain_over_the_input(simulated_run):
    rows = simulated_run.scores.query("region == 'whole' and dose == 0.25 and metric == 'psnr'")
    psnr = rows.pivot_table(index="subject", columns="method", values="value")
    gains = (psnr["gaussian"] - psnr["input"]).sort_values()
    row = pd.read_csv(simulated_run.path / "report/tables/worst-abdomen-dose25.csv").set_index("Method").loc["Gaussian"]
    assert (row["Worst slice (dB)"], row["Third worst (dB)"]) == pytest.approx((gains.iloc[0], gains.iloc[2]))
    assert (row["Worst slice (dB) note"], row["Slices below the input"]) == (f"{gains.index[0]}:0", (gains < 0).sum())
