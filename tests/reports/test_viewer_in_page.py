"""The report's viewer and its address, with real clicks, keys and touches."""

import re
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
import pytest
from pages import downloaded, offline_context, reading, settled, touch
from PIL import Image
from playwright.sync_api import expect

from ldct_bench.evaluation.summary import Summary
from ldct_bench.reports.images.cases import choose_cases

WORST = "#table-worst-abdomen-dose25"
SHOWN = """(() => ({
  controls: [...document.querySelectorAll("#dose, #viewer :is(select, input), #per-slice select")].map((e) => e.value),
  figures: [...document.querySelectorAll(".tabs > figure:not([hidden]), details[open]")].map((figure) => figure.id),
  words: [...document.querySelectorAll("#viewer :is(output, figcaption), #per-slice .table")].map((e) => e.textContent),
}))()"""
FOLDED = """<a id="link" href="#second">Go</a><p class="at-dose" id="quarter" data-dose="25% dose">A quarter</p>
<div style="height: 2000px"></div><details id="outer"><summary>Outer</summary><details><summary>Inner</summary>
<div class="at-dose" data-dose="50% dose"><div class="tabs" data-first="0">
<figure data-name="first" data-tab="A" data-dose="">First</figure>
<figure id="second" data-name="second" data-tab="B" data-dose="">Second</figure></div></div></details></details>"""


@pytest.fixture(scope="module")
def url(simulated_run):
    return (simulated_run.path / "report/index.html").as_uri()


@pytest.fixture(scope="module")
def tab(browser):
    """One tab serves all tests, since the page keeps nothing outside its address."""
    with offline_context(browser) as context:
        yield context.new_page()


def visit(page, address):
    page.goto("about:blank")
    page.goto(address)
    return settled(page)


@pytest.fixture
def page(tab, url):
    return visit(tab, f"{url}#viewer")


def canvas_pixels(page):
    return page.evaluate("document.querySelector('#viewer canvas').toDataURL()")


def test_back_reload_and_a_sent_link_restore_every_choice(page, tmp_path):
    page.select_option("#dose", "50% dose")
    page.select_option("[name=case]", label="S03:0, 50% dose")
    for name, value in {"right": "redcnn", "left": "", "view": "both", "drag": "window"}.items():
        page.select_option(f"#viewer [name={name}]", value)
    page.click("#viewer .holds")
    for target in ("per-slice", "table-ranking-lung-abdomen-dose50", "viewer"):
        page.evaluate(f"location.hash = '{target}'")
        expect(page.locator(f"#{target}")).to_be_in_viewport()
    page.select_option("[name=metric]", "ssim")
    for key in ("+", "+", "ArrowLeft", "Shift+ArrowDown"):
        settled(page).press("#viewer canvas", key)
    page.wait_for_function("location.search.includes('window=')")
    shown, pixels, sent = page.evaluate(SHOWN), canvas_pixels(page), page.url
    assert {"table-ranking-lung-abdomen-dose50", "viewer-slices"} <= set(shown["figures"])
    assert "Subject S03" in shown["words"][-1] + shown["words"][1]
    (other := tmp_path / "other.html").write_text("<p>Elsewhere")
    for come_back in (lambda: (page.goto(other.as_uri()), page.go_back()), page.reload, lambda: visit(page, sent)):
        come_back()
        assert settled(page).evaluate(SHOWN) == shown
        assert canvas_pixels(page) == pixels


def test_a_hostile_address_changes_nothing_and_shows_none_of_its_words(page, url):
    at_first = page.evaluate(SHOWN)
    names = "dose slice left right view masks patches zoom pan wipe pin window difference-window drag folds"
    names += " scores.method scores.metric scores.block scores.order scores.row tab.scores-abdomen-dose50 __proto__"
    for text in ("<img src=x onerror=x()>Call-us", "constructor", "NaN,Infinity"):
        visit(page, f"{url}?{urlencode(dict.fromkeys(names.split(), text))}&%E0%A4=%#%E0%A4'\"]")
        assert page.evaluate(SHOWN) == at_first
        assert text not in page.inner_text("body")
    visit(page, f"{url}?zoom=1e300&pan=-1e300,1e300&window=-1e308,1e308&pin=1e99,-4&wipe=9&scores.row=1e9#viewer")
    assert reading(page) == [-32768, 32768, 40]


def test_a_link_opens_what_hides_its_target_and_back_and_printing_undo_that(tab, simulated_run, tmp_path):
    html = (simulated_run.path / "report/index.html").read_text(encoding="utf-8")
    (path := tmp_path / "index.html").write_text(html.replace("</main>", f"{FOLDED}</main>"), encoding="utf-8")
    page, target = visit(tab, path.as_uri()), tab.locator("#second")
    page.click("#link")
    expect(target).to_be_in_viewport()
    expect(page.locator("#quarter")).to_be_hidden()
    page.go_back()
    expect(page.locator("#quarter")).to_be_in_viewport()
    for media, count in (("print", 0), ("screen", page.locator("details:not([open])").count())):
        page.emulate_media(media=media)
        expect(page.locator("details:not([open])")).to_have_count(count)
    assert (count > 1, urlsplit(page.url).query) == (True, "")
    visit(page, f"{path.as_uri()}#second")
    expect(target).to_be_in_viewport()
    visit(page, f"{path.as_uri()}?dose=25#second")  # what an address states comes before its fragment
    assert page.input_value("#dose") == "25% dose"


def test_a_click_on_the_dose_does_not_scroll_and_page_down_keeps_the_dose(page):
    top, box = page.evaluate("scrollY"), page.locator("#dose").bounding_box()
    page.mouse.click(box["x"] + 9, box["y"] + 9)
    page.keyboard.press("Escape")
    assert page.evaluate("scrollY") == top > 0
    page.select_option("[name=case]", label="S09:0, 50% dose")
    for key in ("PageDown", "PageDown"):
        page.press("#viewer canvas", key)
    expect(page.locator("#said")).to_contain_text("last slice")
    assert dict(parse_qsl(urlsplit(page.url).query)) == {"dose": "50", "slice": "S10:0"}


def test_a_worst_slice_opens_whole_beside_the_reference_and_back_returns(tab, url, simulated_run):
    page = visit(tab, f"{url}?zoom=9&window=0,80&view=difference&pin=3,3{WORST}")
    link = page.locator(f"{WORST} tr", has_text="Gaussian").get_by_role("link").first
    subject, top, shown = link.inner_text().partition(":")[0], page.evaluate("scrollY"), page.evaluate(SHOWN)
    link.click()
    expect(page.locator("#viewer .about")).to_contain_text(re.compile(rf"{subject},.*25% dose.*worst slice of.*Gauss"))
    expect(page.locator("#viewer canvas")).to_be_in_viewport(ratio=1)
    settled(page).keyboard.press("ArrowLeft")
    summary = Summary(simulated_run)
    number = next(n for n, entry in summary.tested.items() if (entry.subject, entry.dose) == (subject, 0.25))
    *view, row, column, _, left, right, _ = map(int, reading(page))
    images = simulated_run.reference_hu(number), simulated_run.output_hu(summary.first_job("gaussian"), number)
    assert (view, [left, right]) == ([-160, 240, 1], [hu[row, column].round() for hu in images])
    page.go_back()
    page.wait_for_function(f"Math.abs(scrollY - {top}) < 2")
    assert settled(page).evaluate(SHOWN) == shown


def test_a_pinned_pixel_reads_the_reference_beside_two_methods(page, simulated_run):
    case, canvas = choose_cases(Summary(simulated_run))[0], page.locator("#viewer canvas")
    page.select_option("[name=left]", "redcnn")
    page.select_option("[name=right]", "gaussian")
    settled(page)
    canvas.click(position={"x": canvas.bounding_box()["width"] / 2 + 60, "y": 200})
    canvas.hover(position={"x": 5, "y": 5})
    pinned = reading(page)
    *_, row, column, reference, left, right, difference = map(int, pinned)
    images = case.reference, case.outputs["redcnn"], case.outputs["gaussian"]
    assert [reference, left, right, difference] == [*(hu[row, column].round() for hu in images), left - right]
    canvas.press("Escape")
    assert len(reading(page)) == 3
    for key in ("Alt+ArrowLeft", "Alt+ArrowRight"):  # onto the wipe's line
        canvas.press(key)
    tools = """(canvas) => {
      const { data } = canvas.getContext("2d").getImageData(canvas.width / 2 - 20, canvas.height / 2 - 15, 40, 30);
      const count = (red) => data.filter((value, n) => n % 4 === 0 && value === red && data[n + 1] !== red).length;
      return [count(0x55), count(0xe6)];
    }"""
    crosshair_px, line_px = canvas.evaluate(tools)
    assert (crosshair_px > 20, line_px) == (True, 0)
    page.click("[name=unpin]")
    expect(page.locator("[name=unpin]")).to_be_disabled()


def test_the_viewer_shows_the_scored_hu_under_the_cursor_while_zoomed_and_panned(page, simulated_run):
    case, canvas = choose_cases(Summary(simulated_run))[0], page.locator("#viewer canvas")
    page.select_option("[name=left]", label="Reference")
    page.select_option("[name=right]", label="Gaussian")
    expect(page.locator("#viewer .scores")).to_have_text(re.compile("^Gaussian"))
    page.select_option("[name=view]", "both")
    settled(page).click("[name=in]")
    page.click("[name=in]")
    page.click("[name=in]")
    width = canvas.evaluate("canvas => canvas.clientWidth")

    def read_at(x):
        canvas.hover(position={"x": x, "y": 250})
        *_, row, column, _, left, right, _ = map(int, reading(page))
        assert (left, right) == (case.reference[row, column], case.outputs["gaussian"][row, column].round())
        grey = canvas.evaluate("(canvas, x) => canvas.getContext('2d').getImageData(x, 250, 1, 1).data[0]", x)
        return row, column, grey, left

    row, column, grey, hu = read_at(301)
    assert grey == pytest.approx(np.clip((hu + 160) * 255 / 400, 0, 255), abs=1)
    assert read_at(301 + width // 2)[:2] == (row, column)
    canvas.drag_to(canvas, source_position={"x": 301, "y": 250}, target_position={"x": 401, "y": 250})
    assert read_at(401)[:2] == (row, column)


def test_the_viewer_wipes_windows_and_subtracts(page):
    canvas, readout = page.locator("#viewer canvas"), page.locator("#viewer output")
    middle, before = canvas.evaluate("canvas => canvas.clientWidth") / 2, canvas_pixels(page)
    canvas.drag_to(canvas, source_position={"x": middle, "y": 200}, target_position={"x": middle + 90, "y": 200})
    assert canvas_pixels(page) != before
    page.select_option("[name=window]", label="Lung")
    expect(readout).to_contain_text("Window -1350 to 150")
    page.select_option("[name=drag]", "window")
    canvas.drag_to(canvas, source_position={"x": 100, "y": 100}, target_position={"x": 100, "y": 140})
    expect(readout).to_contain_text("Window -1200 to 300")
    for view, window in (("difference", "-70 to 70"), ("both", "-1200 to 300")):
        page.select_option("[name=view]", view)
        expect(readout).to_contain_text(f"Window {window}")


def test_a_window_is_typed_and_outlasts_a_reset_and_zooming_out_centres(page):
    canvas, width, level = page.locator("#viewer canvas"), page.locator("[name=width]"), page.locator("[name=level]")
    assert (width.input_value(), level.input_value()) == ("400", "40")
    for field, text in ((width, "350"), (level, "-20"), (width, "0"), (level, "")):  # the last two are refused
        field.fill(text)
        field.press("Enter")
    assert (reading(page), width.input_value(), level.input_value()) == ([-195, 155, 1], "350", "-20")
    centred = canvas_pixels(page)
    for undo in (["reset"], ["out"] * 3):
        for key in "+++":
            canvas.press(key)
        canvas.drag_to(canvas, source_position={"x": 100, "y": 100}, target_position={"x": 300, "y": 250})
        assert "pan=" in page.wait_for_function("location.search.includes('pan=') && location.search").json_value()
        for name in undo:
            page.click(f"#viewer [name={name}]")
        assert canvas_pixels(page) == centred
    page.select_option("[name=window]", label="Default")
    assert reading(page)[:2] == [-160, 240]


def test_keys_pan_zoom_window_and_wipe_and_all_stays_across_slices_and_doses(page):
    canvas, about = page.locator("#viewer canvas"), page.locator("#viewer .about")
    for key in ("+", "+", "Alt+ArrowRight"):
        canvas.press(key)
    *_, row, column = reading(page)[:5]
    for key in ("Alt+ArrowRight", "Alt+ArrowUp", "Shift+ArrowDown"):
        canvas.press(key)
    state, wiped_before = reading(page)[:5], canvas_pixels(page)
    assert state == [-140, 260, 2.3, row - 1, column + 1]
    canvas.press(".")
    assert canvas_pixels(page) != wiped_before
    for change in (lambda: canvas.press("PageDown"), lambda: page.select_option("#dose", "50% dose")):
        caption = about.inner_text()
        change()
        expect(about).not_to_have_text(caption)
        assert reading(page)[:5] == state
    canvas.press("0")
    assert reading(page)[:3] == [-140, 260, 1]


def test_the_saved_picture_names_its_slice_and_has_no_handle(tab, url, tmp_path):
    page = visit(tab, f"{url}?slice=S03:0&left=.reference&right=redcnn&pin=30,30#viewer")
    path = downloaded(page, page.locator("#viewer [name=save]"), tmp_path)
    assert path.name == "S03-0_25-dose_reference_redcnn_wipe.png"
    pixels, height = (
        np.asarray(Image.open(path).convert("RGB")),
        page.locator("#viewer canvas").bounding_box()["height"],
    )
    assert (pixels == (0xE6, 0x9F, 0)).all(axis=2).sum(axis=1).max() <= 4  # the line alone, at twice the size
    assert not (pixels == (0x55, 0xFF, 0xFF)).all(axis=2).any()
    assert pixels[2 * round(height) + 4 :].max() > 200  # the caption


def test_the_chart_of_every_slice_takes_the_pages_colours(tab, url):
    page = visit(tab, f"{url}#per-slice")
    page.evaluate("document.documentElement.style.setProperty('--paper', '#102030')")
    corner = "document.querySelector('#per-slice canvas').getContext('2d').getImageData(0, 0, 1, 1).data.join()"
    assert page.evaluate(corner) == "16,32,48,255"


def test_on_a_phone_a_swipe_scrolls_a_tap_pins_and_a_pinch_holds_still(browser, url):
    with offline_context(browser, viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True) as context:
        page = visit(context.new_page(), f"{url}#viewer")
        canvas = page.locator("#viewer canvas")

        def centred_pinch(left, right, spread):
            canvas.evaluate("canvas => canvas.scrollIntoView({block: 'center'})")
            box = canvas.bounding_box()
            x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
            touch(page, (x + left, y, x + left - spread, y), (x + right, y, x + right + spread, y))
            page.wait_for_function("location.search.includes('zoom=3')")
            return dict(parse_qsl(urlsplit(page.url).query))

        top = page.evaluate("scrollY")
        y = canvas.bounding_box()["y"] + 150
        touch(page, (90, y, 90, y - 60))
        page.wait_for_function(f"scrollY > {top + 20}")
        assert "wipe" not in centred_pinch(-10, 50, 60)  # one finger is on the line
        page.tap("#viewer [name=reset]")
        page.select_option("[name=view]", "both")
        pan = centred_pinch(-30, 30, 60).get("pan", "0,0")  # a finger on each pane
        assert np.abs(np.array(pan.split(","), float)).max() < 0.5
        canvas.tap(position={"x": 80, "y": 150})
        expect(page.locator("#viewer output")).to_contain_text("reference")
        assert page.evaluate("[visualViewport.scale, document.documentElement.scrollWidth]") == [1, 390]


def test_in_firefox_the_viewer_works_and_back_and_reload_restore_it(firefox, url, simulated_run):
    case = choose_cases(Summary(simulated_run))[0]
    firefox.goto(f"{url}#viewer")
    firefox.select_option("[name=left]", "redcnn")
    x, y = settled(firefox).centre("#viewer canvas")
    firefox.drag((x - 20, y, x - 60, y), (x + 20, y, x + 60, y), pointer="touch")
    firefox.click("#viewer canvas")
    firefox.fill("[name=width]", "300")
    firefox.keys("Enter")
    *view, row, column, reference, left, _, _ = map(int, reading(firefox))
    assert view == [-110, 190, 3]
    assert [reference, left] == [case.reference[row, column], case.outputs["redcnn"][row, column].round()]
    assert firefox.downloaded("#viewer [name=save]").name.startswith(f"{case.entry.subject}-0_25-dose_redcnn")

    firefox.select_option("#dose", "50% dose")
    firefox.evaluate("location.hash = 'table-worst-abdomen-dose50'")
    firefox.centre(link := "#table-worst-abdomen-dose50 td a")
    shown, top = settled(firefox).evaluate(SHOWN), firefox.evaluate("scrollY")
    firefox.click(link)
    assert reading(settled(firefox))[:3] == [-160, 240, 1]
    for come_back in (firefox.go_back, firefox.reload):
        come_back()
        firefox.wait_for_function(f"Math.abs(scrollY - {top}) < 2 && location.search.includes('zoom=3')")
        assert settled(firefox).evaluate(SHOWN) == shown
