"""A reader's sitting: the order of images, keys, layout, and coming back to the page. Every rating is generated."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from generated_reader import CHECKED, GRADES, Reader, imported, means
from pages import offline_context, reading, touch

from ldct_bench import reader_study, write_reader_page

LONG_NAME = "generated Maria-Theresia von Featherstonehaugh-Cholmondeley"
SIX = {name: {"title": f"Artefact suppression {name}", "question": "How free is it of streaks?"} for name in "abcdef"}
OUT_OF_SIGHT = """selector => [...document.querySelectorAll(selector)].filter(element => {
  const { left, right, top, bottom } = element.getBoundingClientRect(), across = (left + right) / 2;
  const isCovered = down => !element.contains(document.elementFromPoint(across, down));
  return right > innerWidth || [top + 2, bottom - 2].some(isCovered);
}).map(element => element.outerHTML)"""


@pytest.fixture
def context(browser):
    with offline_context(browser) as context:
        yield context


@pytest.fixture(scope="module")
def study(simulated_run, tmp_path_factory):
    """A run with a rating page of six criteria and a forced choice of one. Tests must not change it."""
    run = Path(shutil.copytree(simulated_run, tmp_path_factory.mktemp("study") / "run"))
    write_reader_page(run, cases=2, criteria=SIX)
    write_reader_page(run, cases=3, compare="redcnn,input")
    return run


@pytest.mark.parametrize(
    ("slices", "methods", "repeats", "gap"),
    [(1, 3, 1, 3), (2, 3, 3, 5), (5, 3, 2, 6), (10, 3, 3, 11), (4, 2, 8, 6), (3, 1, 3, 3)],
)
def test_no_name_gets_a_repeat_soon_or_the_methods_in_an_order(browser, slices, methods, repeats, gap):
    items = [{"code": f"img-{n}", "case": n % slices, "after": ""} for n in range(slices * methods)]
    items += [item | {"code": f"{item['code']}b", "after": item["code"]} for item in items[:repeats]]
    script = (Path(reader_study.__file__).parent / "order.js").read_text(encoding="utf-8")
    with offline_context(browser) as context:
        orders = context.new_page().evaluate(
            f"""items => {{ {script}; return JSON.stringify([...Array(1000).keys()].map(name => {{
              const order = shuffled(items, name);
              const continued = shuffled(items, name, order.slice(0, name % items.length));
              return order.every((item, n) => item === continued[n]) && order.map(item => item.code);
            }})) }}""",
            items,
        )
    orders = json.loads(orders)
    assert all(order and sorted(order) == sorted(item["code"] for item in items) for order in orders)
    gaps = [order.index(item["code"]) - order.index(item["after"]) for order in orders for item in items[-repeats:]]
    assert min(gaps) == gap
    alike = [item["code"] for item in items[repeats:-repeats] if item["case"] == slices - 1]  # but for their method
    places = [sum(order.index(code) for order in orders) / 1000 for code in alike]
    assert max(places, default=0) - min(places, default=0) < 0.05 * len(items)


def test_a_returning_reader_is_told_what_is_new_which_is_not_one_method(run_copy, tmp_path, browser, context):
    write_reader_page(run_copy, "redcnn", 2)
    reader = Reader(context, run_copy, "generated A")
    reader.rate(6)
    early, earlier_order = reader.saved(tmp_path / "early"), reader.page.evaluate("reader.order")
    write_reader_page(run_copy, "redcnn,gaussian")
    with offline_context(browser) as elsewhere:
        moved = Reader(elsewhere, run_copy)
        moved.page.set_input_files("#file", early)
        moved.says("4 images are new", "#notice")
        assert moved.page.inner_text("#place") == "image 7 of 10; 6 rated"
    reader = Reader(context, run_copy)
    reader.page.get_by_role("button", name="Go on as generated A (6 of 10 rated, 4 new)").click()
    reader.says("4 images are new", "#notice")
    assert (reader.page.inner_text("#place"), reader.checked) == ("image 7 of 10; 6 rated", [])
    assert reader.page.evaluate("reader.order")[:6] == earlier_order
    seen = []
    for _ in range(4):
        seen.append(reader.image["method"])
        reader.rate(1, dict.fromkeys(GRADES, 3))
    assert seen.count("gaussian") == 2
    rows = imported(run_copy, reader.saved(tmp_path))
    assert means(rows[~rows["is_repeat"]], "detail") == GRADES | {"gaussian": 3}


def test_ratings_that_came_without_an_order_are_put_first_and_a_grade_off_the_scale_is_asked_again(
    study, tmp_path, context
):
    key, reader = json.loads((study / "readers.json").read_bytes()), Reader(context, study)
    codes = key["latest"]["ratings"]["codes"][:3]
    entries = {"name:js": "JS", "place:js": codes[0]} | {
        f"rating:js:{code}:{name}": [7 if (n, name) == (2, "b") else n + 1, 1000 + n]
        for n, code in enumerate(codes)
        for name in SIX
    }
    reader.page.evaluate("entries => Object.entries(entries).forEach(entry => store.set(...entry))", entries)
    reader.start("JS")
    assert (reader.code, reader.checked) == (codes[2], [3] * 5)
    assert reader.page.inner_text("#place") == "image 3 of 8; 2 rated"
    saved = pd.read_csv(reader.saved(tmp_path)).set_index("image")
    assert saved["b"].dropna().to_dict() == {codes[0]: 1, codes[1]: 2}


def test_a_saved_file_with_a_grade_off_its_scale_is_refused_whole(study, tmp_path, context):
    pages = json.loads((study / "readers.json").read_bytes())["latest"]
    for file, design, criterion, grade, message in (
        ("index.html", "ratings", "a", 7, "grades go from 1 to 5"),
        ("choices.html", "choices", "overall", 3, "grades go from 1 to 2"),
        ("choices.html", "choices", "a", 1, "not asked of that image"),
    ):
        reader, (first, second, *_) = Reader(context, study, file=file), pages[design]["codes"]
        text = f"reader,image,{criterion},{criterion}_time\nJS,{first},1,\nJS,{second},{grade},\n"
        (tmp_path / "r.csv").write_text(text)
        reader.page.set_input_files("#file", tmp_path / "r.csv")
        reader.says(message, "#message")
        assert reader.page.evaluate("store.keysUnder('rating:')") == []


def test_keys_are_the_studys_after_every_dialog_list_and_field(study, context):
    reader = Reader(context, study, "generated A")
    page = reader.page
    for place, button in enumerate(("#help", "#overview"), start=2):
        page.click(button)
        reader.press("Enter", "Enter")
        assert (page.locator("dialog[open]").count(), page.inner_text("#place")[:7]) == (0, f"image {place}")
    page.focus("#help")
    reader.press("Enter", "Escape", "Enter")
    reader.says("image 4")
    for grade, name in enumerate(("window", "drag"), start=1):
        page.click(f"[name={name}]")
        reader.press("Escape", grade)
    assert (page.input_value("[name=width]"), page.input_value("[name=level]")) == ("400", "40")
    page.click("[name=width]")
    reader.press("ControlOrMeta+a", 3, 5, 0, "Tab", "-", 2, 5, "Enter", 3)
    assert (reader.checked, reading(page)) == ([1, 2, 3], [-200, 150, 1])
    reader.says("image 4")
    reader.press("ArrowLeft")
    assert len(reading(page)) == 4
    reader.press("Escape")
    assert page.evaluate("stage.crosshair") is None


def test_a_digit_before_its_image_or_off_the_scale_is_refused_in_sight(study, context):
    reader = Reader(context, study)
    reader.page.evaluate(
        "() => { const { arrayBuffer } = Response.prototype, gate = new Promise(open => window.openGate = open);"
        "Response.prototype.arrayBuffer = function () { return gate.then(() => arrayBuffer.call(this)); }; }"
    )
    reader.start("generated A")
    reader.page.keyboard.press("4")
    reader.page.evaluate("openGate()")
    assert reader.checked == []
    assert "4 was not counted: the image was not there yet" in reader.page.inner_text("#notice")
    reader.press(7)
    assert "7 was not counted: the keys are 1 to 5" in reader.page.inner_text("#notice")
    for grade in "12":  # the next image has been unpacked, and is there for the very next key
        reader.page.evaluate("Promise.all(unpacked.values()).then(() => {})")
        reader.page.keyboard.type(f"n{grade}")
        assert (reader.checked, reader.page.is_hidden("#notice")) == ([int(grade)], True)


def test_back_and_reload_restore_place_ratings_and_view_and_the_address_tells_nothing(study, context):
    reader = Reader(context, study, LONG_NAME)
    page, address = reader.page, reader.page.url
    reader.press(*[5] * 6, "n", "n", 2, 4, "w", "w", "+", "n", "p")
    before = (reader.code, [2, 4], "image 3 of 8; 1 rated, 1 skipped", [-25, 175, 1.5], address)
    for come_back in (page.reload, lambda: (page.goto((study / "readers/choices.html").as_uri()), page.go_back())):
        come_back()
        assert (reader.code, reader.checked, page.inner_text("#place"), reading(page), page.url) == before
    reader.press("p", "p")
    page.reload()
    assert (reader.checked, page.inner_text("#place")) == ([5] * 6, "image 1 of 8; 1 rated")
    assert Reader(context, study).page.is_hidden("main")  # the same address, in another tab


@pytest.fixture
def firefox(firefox):
    """A new tab. In the first, the address bar has the focus, and Enter presses no button."""
    first, firefox.tab = firefox.tab, firefox.send("browsingContext.create", type="tab")["context"]
    yield firefox
    firefox.send("browsingContext.close", context=firefox.tab)
    firefox.tab = first


def test_in_firefox_ratings_and_choices_outlast_back_and_reload_and_reach_their_methods(run_copy, firefox):
    pages = write_reader_page(run_copy, cases=1), write_reader_page(run_copy, compare="redcnn,input", cases=1)
    images = json.loads((run_copy / "readers.json").read_bytes())["images"]

    def shown():
        code = firefox.wait_for_function("document.querySelector('main').dataset.code")
        return code, firefox.evaluate(CHECKED), firefox.inner_text("#place"), firefox.inner_text("output")[:20]

    firefox.goto(pages[0].as_uri())
    firefox.keys(*LONG_NAME, "Enter")
    for _ in range(3):
        firefox.keys(*str(GRADES[images[shown()[0]]["method"]]) * 4, "Enter")
    last = str(GRADES[images[shown()[0]]["method"]])
    firefox.click("#help")
    firefox.keys("Enter", last)
    assert shown()[1] == [int(last)]
    firefox.tap(f"[name=artefacts][value='{last}']")
    firefox.wait_for_function(f"{CHECKED}.length === 2")
    firefox.fill("[name=width]", "300")
    firefox.keys("Enter")
    before = shown()
    assert before[1:] == ([int(last)] * 2, "image 4 of 4; 3 rated", "Window -110 to 190 H")
    firefox.reload()
    assert shown() == before

    firefox.goto(pages[1].as_uri())
    firefox.keys(*"generated B", "Enter")
    shown()
    roughness = "stage.scene.images.map(hu => hu.reduce((sum, value, n) => sum + Math.abs(value - hu[n && n - 1]), 0))"
    left, right = firefox.evaluate(roughness)
    firefox.click(f"[name=overall][value='{1 if left < right else 2}']")
    choices = firefox.downloaded("#save")
    firefox.go_back()
    firefox.wait_for_function("location.pathname.endsWith('index.html')")
    assert shown() == before
    firefox.keys(last, last)
    rows = imported(run_copy, firefox.downloaded("#save"), choices)
    assert means(rows[rows["reader"] == LONG_NAME], "overall") == GRADES
    assert rows.query("other != ''")[["method", "other", "grade"]].to_numpy().tolist() == [["redcnn", "input", 1]]


@pytest.mark.parametrize(("width", "height"), [(1366, 650), (1024, 768), (768, 950), (390, 720)])
def test_image_and_controls_are_in_view_together_and_answer_to_touch(study, browser, width, height):
    is_phone, has_touch = width < 500, width < 1366
    with offline_context(browser, viewport={"width": width, "height": height}, has_touch=has_touch) as context:
        reader = Reader(context, study)
        assert reader.page.evaluate(OUT_OF_SIGHT, "h1, #reader, #start button") == []
        reader.start(LONG_NAME)
        reader.press(*[3] * 6, "Enter")
        assert reader.code
        criteria = "fieldset:first-child" if is_phone else "fieldset"
        controls = f"canvas, main button, main select, .number, #place, {criteria} label"
        assert reader.page.evaluate(OUT_OF_SIGHT, controls) == []
        box = reader.page.locator("canvas").bounding_box()
        assert min(box["width"], box["height"]) >= (200 if is_phone else 500)
        if has_touch:
            reader.page.tap("[name=a][value='4']")
            touch(reader.page, (150, 200, 100, 200), (250, 200, 300, 200))
            reader.says("zoom 2.0×", "output")
            assert reader.checked == [4]
        if height > width:
            choices = Reader(context, study, LONG_NAME, "choices.html")
            left, right = (label.bounding_box() for label in choices.page.locator("#form label").all())
            assert left["x"] + left["width"] <= width / 2 <= right["x"]
