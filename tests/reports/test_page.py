"""The report's page, in a real browser."""

import io
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import AWKWARD_NAMES
from pages import compiled, downloaded, offline_context, text_of_pdf
from PIL import Image
from playwright.sync_api import expect

import ldct_bench
from ldct_bench.reports import html_page

CUT_OFF = """() => [...document.querySelectorAll("td, th")].filter((cell) => {
  const box = cell.getBoundingClientRect(), holder = cell.closest(".parts").getBoundingClientRect();
  return box.width && (box.right > Math.min(holder.right, innerWidth) + 1 || cell.scrollWidth > cell.clientWidth + 1);
}).map((cell) => cell.textContent)"""


def opened(context, run):
    page = context.new_page()
    page.goto((run.path / "report/index.html").as_uri())
    expect(page.locator("#viewer output")).to_contain_text("Window -160 to 240")
    page.get_by_role("link", name="Open all").click()
    return page


@pytest.fixture
def page(browser, simulated_run):
    with offline_context(browser, permissions=["clipboard-read", "clipboard-write"]) as context:
        yield opened(context, simulated_run)


def test_the_page_opens_with_the_answer_and_keeps_names_as_text(page):
    answer = r"leads at 25% dose.*faint lesion.*Limits.*compact networks.*simulated.*Gain over the input"
    assert re.match(f"Result.{{0,40}}{answer}", page.inner_text("#answer"), re.DOTALL)
    assert "not that of the published networks" in page.inner_text("#limits")
    assert re.search("leads at 25% dose.*Holm.*other metrics", page.inner_text("#scores"), re.DOTALL)
    assert page.locator("i").count() == 0
    assert all(name in page.inner_text("#regions") for name in AWKWARD_NAMES)
    page.wait_for_function("[...document.images].every(image => image.naturalWidth > 0)")
    assert re.search(r"n/a\s+10 missing", page.inner_text("#table-region1-abdomen-dose25"))


@pytest.mark.parametrize("width", [360, 768, 1366, 1920])
def test_no_number_is_cut_off_even_in_a_wide_font(page, width):
    page.add_style_tag(content="body { font-family: 'DejaVu Sans'; }")
    page.set_viewport_size({"width": width + 1, "height": 700})
    page.wait_for_function(f"({CUT_OFF})().length === 0")
    assert page.evaluate("document.documentElement.scrollWidth") <= width + 1
    shown = page.locator("#table-scores-abdomen-dose25 th:visible").all_inner_texts()
    assert [title.split()[0] for title in shown if title != "Method"] == [
        "PSNR",
        "SSIM",
        "GMSD",
        "FSIM",
        "VIF",
        "VIFs",
        "NRMSE",
    ]


@pytest.mark.slow
def test_a4_has_every_number_of_every_dose(page, simulated_run, tmp_path, program):
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    text = text_of_pdf(program, tmp_path / "page.pdf")
    for dose in (25, 50):
        table = pd.read_csv(simulated_run.path / f"report/tables/scores-abdomen-dose{dose}.csv")
        for column in ("SSIM", "VIFs", "NRMSE", "NRMSE SD"):
            assert all(f"{value:.4f}" in text for value in table[column])
    assert text.count("NRMSE") >= 8
    expect(page.locator("#table-scores-abdomen-dose50")).to_be_hidden()


def test_one_dose_rules_everything_and_sorting_is_announced_and_kept(page):
    heading = page.locator("#table-scores-abdomen-dose25").get_by_role("columnheader", name="PSNR")
    for word in ("highest", "lowest"):
        heading.press("Enter")
        expect(page.get_by_role("status").last).to_have_text(f"Sorted by PSNR (dB), {word} first.")
    page.locator("#protocols").get_by_role("button", name="lung", exact=True).click()
    page.select_option("#dose", "50% dose")
    assert set(page.eval_on_selector_all("figure[data-dose]:visible", "all => all.map(one => one.dataset.dose)")) == {
        "",
        "50% dose",
    }
    expect(page.locator("#table-ranking-lung-abdomen-dose50")).to_be_visible()
    expect(page.locator("#viewer .about")).to_contain_text("50% dose")
    expect(page.locator("#per-slice .table figcaption")).to_contain_text("50% dose")
    table = page.locator("#table-scores-abdomen-dose50")
    values = [float(text.split()[0]) for text in table.locator("td:nth-child(2)").all_inner_texts()]
    assert (values, table.locator("[aria-sort=ascending]").count()) == (sorted(values), 1)


def test_a_table_is_copied_and_saved_with_its_columns_in_line(page, simulated_run, tmp_path):
    figure, stored = page.locator("#table-scores-abdomen-dose25"), simulated_run.path / "report/tables"
    for name, suffix in (("Save CSV", "csv"), ("Save LaTeX", "tex")):
        saved = downloaded(page, figure.get_by_role("button", name=name), tmp_path)
        assert saved.read_bytes() == (stored / f"scores-abdomen-dose25.{suffix}").read_bytes()
    figure.get_by_role("columnheader", name="Method").click()
    order = list(pd.read_csv(downloaded(page, figure.get_by_role("button", name="Save CSV"), tmp_path))["Method"])
    assert order == ["Gaussian", "Input", "RED-CNN"]
    figure.get_by_role("button", name="Copy", exact=True).click()
    expect(page.locator("#said")).to_have_text("Copied.")
    by_button = page.evaluate("navigator.clipboard.readText()")
    selected = "table => { getSelection().selectAllChildren(table); return getSelection().toString(); }"
    *lines, caption = by_button.splitlines()
    assert [line.split("\t")[:2] for line in lines[::3]] == [["Method", "Method note"], ["RED-CNN", "compact"]]
    assert ([len(line.split("\t")) for line in lines], caption[:24]) == ([9] * 4, "Whole slices at 25% dose")
    assert [len(line.split("\t")) for line in figure.locator("table").evaluate(selected).strip().splitlines()] == [
        8
    ] * 4
    worst = page.locator("#table-worst-abdomen-dose25 table").evaluate(selected)
    assert [len(line.split("\t")) for line in worst.strip().splitlines()] == [6] * 3


def test_every_table_and_figure_can_be_saved(page, tmp_path):
    assert page.locator("figure.table").count() == page.locator("figure.table [data-save=tex]").count() > 20
    assert page.locator("figure img").count() == page.locator("figure [data-picture=png]").count() > 8
    chart = page.locator("#figure-boxplots-abdomen-dose25")
    assert b"<svg" in downloaded(page, chart.get_by_role("button", name="Save SVG"), tmp_path).read_bytes()
    for figure in (chart, page.locator("#figure-slices-1"), page.locator("#viewer")):
        picture = Image.open(
            io.BytesIO(downloaded(page, figure.get_by_role("button", name="Save PNG"), tmp_path).read_bytes())
        )
        assert (picture.width > 1000, np.asarray(picture.convert("L")).std() > 10) == (True, True)


def test_every_slices_scores_are_there_worst_first(page, simulated_run, tmp_path, program):
    page.select_option("#per-slice [name=method]", "gaussian")
    page.select_option("#per-slice [name=metric]", "gmsd")
    expect(page.locator("#per-slice th").nth(1)).to_contain_text("GMSD")
    saved = pd.read_csv(downloaded(page, page.locator("#per-slice [data-save=csv]"), tmp_path)).set_index("Slice")
    rows = simulated_run.scores.query("region == 'whole' and dose == 0.25")
    stored = rows.pivot_table(index="subject", columns=["method", "metric"], values="value").rename("{}:0".format)
    assert saved["SSIM ↑"].to_dict() == pytest.approx(stored["gaussian", "ssim"].to_dict(), abs=1e-12)
    gains = (stored["gaussian", "gmsd"] - stored["input", "gmsd"]).sort_values(ascending=False)
    assert saved.iloc[:, 0].tolist() == pytest.approx(gains.tolist(), abs=1e-12)
    downloaded(page, page.locator("#per-slice [data-save=tex]"), tmp_path)
    (tmp_path / "a.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{scores-per-slice}\end{document}"
    )
    assert gains.index[0] in compiled(program, tmp_path, "a")[0]


def page_of(context, results, folder):
    """Of results that were changed in memory."""
    (folder / "report").mkdir()
    html_page.HtmlPage().write(results, folder / "report")
    return opened(context, SimpleNamespace(path=folder))


def test_every_slice_names_the_worst_slice_of_the_table_above_it(browser, simulated_run, tmp_path):
    results = ldct_bench.Results(simulated_run)
    scores = results.scores
    psnr = {"S04": (30.004, 31.006), "S07": (30.006, 31.014), "S02": (29.996, 31.002), "S09": (30.006, 31.01)}
    for subject in set(scores.subject):  # rounded first, S04 would gain 1.01 dB and the others 1.00
        for method, value in zip(("input", "gaussian"), psnr.get(subject, (30, 33)), strict=True):
            scores.loc[(scores.subject == subject) & (scores.method == method) & (scores.metric == "psnr"), "value"] = (
                value
            )
    with offline_context(browser) as context:
        page = page_of(context, results, tmp_path)
        page.select_option("#per-slice [name=method]", "gaussian")
        expect(page.locator("#per-slice .table figcaption")).to_contain_text("Gaussian")
        above = page.locator("#table-worst-abdomen-dose25 tr", has_text="Gaussian").locator("[data-pair]")
        below = page.locator("#per-slice td:first-child").all_inner_texts()
        assert above.all_inner_texts() == below[:3] == ["S04:0", "S09:0", "S02:0"]
        saved = pd.read_csv(downloaded(page, page.locator("#per-slice [data-save=csv]"), tmp_path))
        assert saved.iloc[:4, 1].tolist() == pytest.approx([1.002, 1.004, 1.006, 1.008], abs=1e-12)


def test_sorting_by_name_keeps_a_sweep_in_the_order_of_its_values(page):
    names = ["Net:rate-m1", "Net:rate-0p25", "Net:rate-0p5"]
    figure = page.locator("#table-scores-abdomen-dose25")
    figure.locator("td:first-child").evaluate_all(
        "(all, names) => all.forEach((td, n) => td.textContent = names[n])", names
    )
    for expected in (names, names[::-1]):
        figure.get_by_role("columnheader", name="Method").click()
        assert figure.locator("td:first-child").all_inner_texts() == expected


@pytest.mark.slow
def test_a_full_page_says_what_it_holds_and_a_flag_adds_a_slice(run_copy, browser, monkeypatch, cli):
    for name, size in (("PAGE_BYTES", 0), ("LEAST_VIEWER_BYTES", 130_000), ("FIGURE_BYTES", 2_000)):
        monkeypatch.setattr(html_page, name, size)
    with offline_context(browser) as context:
        page = opened(context, ldct_bench.report(run_copy, quiet=True))
        held = page.locator("[name=case] option").all_inner_texts()
        assert f"holds {len(held)} of 20 test slices" in page.inner_text("#viewer .holds")
        assert page.locator("#table-worst-abdomen-dose25 td:nth-child(4) a").count() == 2
        assert all(
            (run_copy / "report" / link.get_attribute("href")).exists()
            for link in page.locator("figure .warning a").all()
        )
        absent = next(name for n in range(1, 11) if not any((name := f"S{n:02d}:0") in title for title in held))
        assert cli("report", run_copy, "--slices", absent.lower()).status == 0
        page.reload()
        page.select_option("[name=case]", label=f"{absent}, 50% dose")
        expect(page.locator("#viewer .about")).to_contain_text("added by hand")
    assert "from S01:0 to S10:0" in cli("report", run_copy, "--slices", "S01:7").err
