"""The report's first screen, its folds, its terms and its dark theme, in real browsers."""

import io
import re

import numpy as np
import pytest
from pages import downloaded, offline_context
from PIL import Image
from playwright.sync_api import expect

from ldct_bench.evaluation.scorecard import scorecard_of
from ldct_bench.evaluation.summary import Summary

CARD = ".opening:not([hidden])"
LOADED = "[...document.images].every(image => image.naturalWidth > 0)"
WITH_TWELVE_METHODS = f"""(() => {{
  const body = document.querySelector("{CARD} tbody");
  while (body.rows.length < 12) body.append(body.rows[0].cloneNode(true));
  return document.querySelector("{CARD} .legend").getBoundingClientRect().bottom;
}})()"""


@pytest.fixture(scope="module")
def url(simulated_run):
    return (simulated_run.path / "report/index.html").as_uri()


@pytest.fixture
def page(browser, url):
    with offline_context(browser) as context:
        (page := context.new_page()).goto(url)
        yield page


def test_twelve_methods_fit_a_laptop_and_the_dots_lie_at_their_gains(page, simulated_run):
    summary = Summary(simulated_run)
    gains_db = [row.gain_db.value for row in scorecard_of(summary, summary.primary_block).rows]
    centres = "marks => marks.map(mark => mark.getBoundingClientRect()).map(box => box.x + box.width / 2)"
    ticks = page.locator(f"{CARD} tfoot .track span")
    ticks_db = [float(text.replace("−", "-")) for text in ticks.all_inner_texts()]
    scale = np.polyfit(ticks_db, ticks.evaluate_all(centres), 1)
    assert page.locator(f"{CARD} tbody .dot").evaluate_all(centres) == pytest.approx(np.polyval(scale, gains_db), abs=1)
    assert page.evaluate(WITH_TWELVE_METHODS) < 768


def test_findings_follow_the_dose_and_every_fold_has_one(page):
    page.select_option("#dose", "50% dose")
    expect(page.locator(f"{CARD} .headline")).to_contain_text("at 50% dose")
    previews = page.locator(".fold .preview").all_inner_texts()
    assert (all(map(str.strip, previews)), page.locator(".fold[open]").count()) == (True, 0)
    assert set(re.findall(r"\d+% dose", " ".join(previews))) == {"50% dose"}


def test_every_number_leads_to_its_row_in_a_table(page):
    targets = page.eval_on_selector_all(".opening a", "links => links.map(link => link.hash.slice(1))")
    assert page.evaluate("ids => ids.filter(id => !document.getElementById(id))", targets) == []
    page.locator(f"{CARD} [data-method=Gaussian] a[href*=hu-bias]").click()
    expect(row := page.locator("#table-hu-bias-abdomen-dose25 tr.evidence")).to_be_in_viewport()
    expect(row).to_contain_text("Gaussian")
    page.locator("#table-hu-bias-abdomen-dose25").get_by_role("columnheader", name="Soft tissue").click()
    expect(page.locator("#said")).to_contain_text("nearest zero first")


def test_a_term_is_explained_where_it_stands(page):
    page.locator(f"{CARD} .headline abbr", has_text="dB").focus()
    expect(page.get_by_role("tooltip")).to_contain_text("Decibels")
    page.keyboard.press("Escape")
    expect(page.get_by_role("tooltip")).to_be_hidden()


def test_on_a_phone_an_interval_stays_in_one_table(page):
    page.get_by_role("link", name="Open all").click()
    for width in (320, 390, 480):
        page.set_viewport_size({"width": width, "height": 700})
        page.wait_for_function(f"pageWidth === {width}")
        parts = page.locator("#table-differences-psnr-abdomen-dose25 thead").all_inner_texts()
        assert len(parts) > 1
        assert any(re.search(r"CI from\s+to", part) for part in parts)


def test_the_dark_theme_recolours_charts_and_no_scan_and_saves_on_white(page, tmp_path):
    def greys(name, scheme):
        page.emulate_media(color_scheme=scheme)
        return np.asarray(Image.open(io.BytesIO(page.locator(f"#figure-{name} img").screenshot())).convert("L"))

    page.get_by_role("link", name="Open all").click()
    page.wait_for_function(LOADED)
    light, dark = (greys("slices-1", scheme) for scheme in ("light", "dark"))
    rows, columns = light.shape
    in_first_scan = np.s_[int(0.35 * rows) : rows // 2, columns // 12 : columns // 6]
    assert light[in_first_scan].std() > 5
    assert np.array_equal(light[in_first_scan], dark[in_first_scan])
    chart = greys("boxplots-abdomen-dose25", "dark")
    assert (np.median(chart) < 40, chart.max() > 180) == (True, True)
    saved = downloaded(page, page.locator("#figure-boxplots-abdomen-dose25 [data-picture=png]"), tmp_path)
    assert np.median(Image.open(saved).convert("L")) == 255


def test_firefox_shows_the_first_screen_the_figures_and_the_evidence(firefox, url):
    firefox.goto(url)
    firefox.wait_for_function(LOADED)
    assert firefox.evaluate(WITH_TWELVE_METHODS) < 768
    firefox.click(f"{CARD} td a[href='#table-costs']")
    firefox.wait_for_function("document.querySelector('#costs[open] tr.evidence') !== null")
