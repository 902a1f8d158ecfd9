import csv
import json
import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from conftest import AWKWARD_NAMES
from playwright.sync_api import expect
from scans import anatomy

import ldct_bench
from ldct_bench.evaluation.regions import pick_regions
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reports.latex import tex
from ldct_bench.reports.parts import findings
from ldct_bench.reports.parts.cases import choose_cases
from ldct_bench.store.results import Results


def pdf_text(program, folder, name):
    for _ in range(2):
        done = subprocess.run(
            [program("pdflatex"), "-halt-on-error", name],
            cwd=folder,
            input="",
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        assert done.returncode == 0, done.stdout[-2000:]
    text = subprocess.run(
        [program("pdftotext"), f"{name}.pdf", "-"], cwd=folder, capture_output=True, text=True, check=True
    )
    return text.stdout, done.stdout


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


def test_regions_are_picked_by_the_stated_rule():
    hu = anatomy(0, (256, 256))
    found = {region.name: hu[region.box] for region in pick_regions(hu, "abdomen")}
    assert found["uniform"].shape == (36, 36)
    assert (found["uniform"].mean(), found["uniform"].std()) in [
        pytest.approx((level, 0), abs=0.01) for level in (40, 100)
    ]
    assert np.ptp(found["detail"]) > 500
    assert pick_regions(np.full((256, 256), -1000.0), "abdomen") == []


def test_tex_escapes_to_ascii():
    assert tex("a_b & 50% --σ é 肝") == r"a\_b \& 50\% -{}-\ensuremath{\sigma} {\'{e}} {[}U+809D{]}"


def test_report_tex_compiles_within_its_margins(run_copy, program):
    text, log = pdf_text(program, run_copy / "report", "report")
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
    text, log = pdf_text(program, run_copy / "report", "report")
    assert "self-supervised" in text
    assert "Overfull \\hbox" not in log


def test_tables_and_the_methods_paragraph_go_into_a_bare_paper(run_copy, program):
    folder = run_copy / "report"
    inputs = "".join(f"\\input{{tables/{path.name}}}\\clearpage\n" for path in folder.glob("tables/*.tex"))
    body = inputs + r"\input{methods}\bibliographystyle{plain}\bibliography{references}"
    (folder / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    pdf_text(program, folder, "paper")
    subprocess.run([program("bibtex"), "paper"], cwd=folder, capture_output=True, check=True)
    text, log = pdf_text(program, folder, "paper")
    assert "residual encoder-decoder" in " ".join(text.split())
    assert "undefined" not in log


@pytest.fixture
def page(browser, simulated_run):
    page, problems = browser.new_page(offline=True, viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request.url)
    )
    page.goto((simulated_run.path / "report/index.html").as_uri())
    expect(page.locator("#viewer output")).to_contain_text("Window -160 to 240")
    yield page
    page.close()
    assert not problems


def test_the_page_opens_with_the_answer_and_keeps_names_as_text(page):
    assert re.search(
        r"not that of the published networks.*leads at 25% dose.*Holm", page.inner_text("#answer"), re.DOTALL
    )
    assert page.locator("i").count() == 0
    assert all(name in page.inner_text("#regions") for name in AWKWARD_NAMES)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_tables_sort_and_protocols_switch(page):
    table = page.locator("#table-scores-abdomen-dose25")
    for falling in (True, False):
        table.get_by_role("button", name="PSNR").click()
        values = [float(text.split()[0]) for text in table.locator("td:nth-child(2)").all_inner_texts()]
        assert values == sorted(values, reverse=falling)
    page.locator("#protocols").get_by_role("button", name="lung", exact=True).first.click()
    expect(page.locator("#table-ranking-lung")).to_be_visible()
    expect(page.locator("#table-ranking-abdomen")).to_be_hidden()


def test_the_viewer_shows_the_scored_hu_under_the_cursor_while_zoomed_and_panned(page, simulated_run):
    case, readout = choose_cases(Summary(simulated_run))[0], page.locator("#viewer output")
    page.select_option("[name=left]", label="Reference")
    page.select_option("[name=right]", label="Gaussian")
    page.select_option("[name=view]", "both")
    page.click("[name=in]")
    canvas = page.locator("canvas")
    canvas.scroll_into_view_if_needed()
    width = canvas.evaluate("canvas => canvas.clientWidth")

    def read_at(x):
        canvas.hover(position={"x": x, "y": 250})
        row, column, left, right = map(int, re.findall(r"(?:row|column|left|right) (-?\d+)", readout.inner_text()))
        assert (left, right) == (case.reference[row, column], case.outputs["gaussian"][row, column].round())
        grey = canvas.evaluate("(canvas, x) => canvas.getContext('2d').getImageData(x, 250, 1, 1).data[0]", x)
        return row, column, grey, left

    row, column, grey, hu = read_at(301)
    assert grey == pytest.approx(np.clip((hu + 160) * 255 / 400, 0, 255), abs=1)
    assert read_at(301 + width // 2)[:2] == (row, column)
    canvas.drag_to(canvas, source_position={"x": 301, "y": 250}, target_position={"x": 401, "y": 250})
    assert read_at(401)[:2] == (row, column)


def test_the_viewer_wipes_windows_and_subtracts(page):
    canvas, readout = page.locator("canvas"), page.locator("#viewer output")
    middle = canvas.evaluate("canvas => canvas.clientWidth") / 2
    before = canvas.screenshot()
    canvas.drag_to(canvas, source_position={"x": middle, "y": 200}, target_position={"x": middle + 90, "y": 200})
    assert canvas.screenshot() != before
    page.select_option("[name=window]", label="Lung")
    expect(readout).to_contain_text("Window -1350 to 150")
    page.select_option("[name=drag]", "window")
    canvas.drag_to(canvas, source_position={"x": 100, "y": 100}, target_position={"x": 100, "y": 140})
    expect(readout).to_contain_text("Window -1200 to 300")
    page.select_option("[name=view]", "difference")
    expect(readout).to_contain_text("Window -70 to 70")
