"""The readers' page in a real browser, through the saved file to the report. Every rating here is generated."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from generated_reader import GRADES, Reader, imported, means
from pages import downloaded, offline_context, reading

from ldct_bench import Results, write_reader_page
from ldct_bench.evaluation.summary import Summary
from ldct_bench.reader_study.images import shown_hu

SCENE = "JSON.stringify({box: stage.scene.box, images: stage.scene.images.map(hu => [...hu])})"
DENIED = "Object.defineProperty(window, 'localStorage', {get() { throw new DOMException('denied', 'SecurityError'); }})"


@pytest.fixture
def context(browser):
    with offline_context(browser) as context:
        yield context


def reported(cli, run, *files, table="ratings-1"):
    outcome = cli("report", run, "--ratings", *files)
    assert outcome.status == 0, outcome.err
    return pd.read_csv(run / f"report/tables/{table}.csv", index_col=0)


def test_two_readers_at_one_computer_rate_by_keyboard_and_reach_the_report(run_copy, tmp_path, context, cli):
    assert cli("readers", run_copy, "--cases", 1).status == 0
    reader, files = Reader(context, run_copy), []
    first_screen = reader.page.inner_text("#start")
    assert all(
        words in first_screen for words in ("Artefact suppression", "streaks", "1 unacceptable", "send that file")
    )
    for name, grades in (
        ("=generated 李", GRADES),
        ('generated "<i>" 王', {key: 6 - grade for key, grade in GRADES.items()}),
    ):
        reader.start(name)
        assert reader.checked == []
        reader.rate(2, grades)
        reader.page.click("#leave")
        reader.page.reload()
        reader.start(name.upper())
        reader.says("image 3 of 4; 2 rated")
        reader.rate(2, grades)
        files.append(reader.saved(tmp_path))
        reader.page.click("#leave")
        reader.page.reload()
        assert reader.page.is_hidden("main")
    assert [file.name for file in files] == ["ratings-_generated_李.csv", "ratings-generated_i_王.csv"]
    table = reported(cli, run_copy, files[0])
    assert table["Overall quality"].to_dict() == {"Reference": 5, "Input": 1, "Gaussian": 2, "RED-CNN": 4}
    agreement = reported(cli, run_copy, files[1], table="agreement")
    assert agreement["Detail"].to_dict()['\'=generated 李 and generated "<i>" 王'] == -1
    assert set(pd.read_csv(run_copy / "report/tables/ratings-1.csv")["Detail"]) == {3}


def test_a_page_made_again_keeps_ratings_in_the_browser_and_the_file(run_copy, tmp_path, context):
    write_reader_page(run_copy, "redcnn", 1)
    reader = Reader(context, run_copy, "generated A")
    reader.rate(3)
    for methods, cases, progress in (("redcnn,gaussian", 2, "of 8; 3 rated"), ("gaussian", 2, "of 6; 2 rated")):
        write_reader_page(run_copy, methods, cases)
        reader.page.reload()
        reader.says(progress)
    reader.rate(4)
    rows = imported(run_copy, reader.saved(tmp_path))
    assert rows.groupby("method")["code"].nunique().to_dict() == dict.fromkeys(GRADES, 2) | {"redcnn": 1}
    assert means(rows, "detail") == GRADES


def test_two_tabs_another_computer_and_an_older_file_end_with_the_last_ratings(run_copy, tmp_path, browser, context):
    write_reader_page(run_copy, cases=1)
    older, newer = (Reader(context, run_copy, "generated A") for _ in range(2))
    first = newer.image["method"]
    newer.rate(3)
    older.says("3 rated")
    older.choose("noise", 3)
    newer.page.wait_for_function("code => reader.grade(code, 'noise') === 3", arg=older.code)
    early = newer.saved(tmp_path / "early")

    with offline_context(browser) as elsewhere:
        elsewhere.clock.set_fixed_time("2001-01-01")  # its clock is far behind
        moved = Reader(elsewhere, run_copy)
        moved.page.fill("#reader", "generated B")
        moved.page.set_input_files("#file", early)
        moved.says("generated A's, and you typed generated B", "#message")
        moved.page.fill("#reader", "")
        moved.page.set_input_files("#file", early)
        moved.page.get_by_role("button", name="Go on", exact=True).click()
        moved.says("image 4 of 4; 3 rated")
        moved.rate(1)
        moved.press("p", "p", "p")
        assert moved.checked == [3, *[GRADES[first]] * 3]
        moved.choose("overall", 3)
        late = moved.saved(tmp_path / "late")
    imported(run_copy, late)
    rows = imported(run_copy, early)
    assert means(rows, "overall") == means(rows, "noise") == GRADES | {first: 3}
    assert means(rows, "detail") == GRADES


def test_two_readers_of_one_name_in_two_browsers_reach_the_report_as_two(run_copy, tmp_path, browser, context, cli):
    write_reader_page(run_copy, cases=1)
    first = Reader(context, run_copy, "JS")
    first.rate(4, dict.fromkeys(GRADES, 1))
    with offline_context(browser) as elsewhere:
        second = Reader(elsewhere, run_copy, "js")
        second.rate(4, dict.fromkeys(GRADES, 5))
        files = [first.saved(tmp_path / "first"), second.saved(tmp_path / "second")]
        refusal = cli("report", run_copy, "--ratings", *files)
        assert (refusal.status, "differ in 16 of 16" in refusal.err) == (2, True)
        assert not (run_copy / "ratings.csv").exists()
        outcome = cli("report", run_copy, "--ratings", *files, "--on-conflict", "separate")
        assert "counted as js (2)\n32 ratings of 2 readers: 32 new, 0 corrected" in outcome.err
        table = pd.read_csv(run_copy / "report/tables/ratings-1.csv")
        assert (set(table["Detail"]), set(table["Readers"])) == ({3}, {2})

        second.choose("detail", 3)
        assert sorted(means(imported(run_copy, second.saved(tmp_path / "later")), "detail").values()) == [2, 3, 3, 3]

    first.page.click("#leave")
    first.page.set_input_files("#file", files[1])
    first.page.get_by_role("button", name="No, load nothing").click()
    first.start("JS")
    assert first.checked == [1] * 4


def test_one_reader_who_began_in_two_browsers_joins_them_on_the_page(run_copy, tmp_path, browser, context):
    write_reader_page(run_copy, cases=1)
    at_work = Reader(context, run_copy, "JS")
    at_work.rate(3, dict.fromkeys(GRADES, 1))
    early = at_work.saved(tmp_path / "early")
    with offline_context(browser) as elsewhere:
        at_home = Reader(elsewhere, run_copy, "JS")
        at_home.rate(1, dict.fromkeys(GRADES, 5))
        apart = at_home.saved(tmp_path / "apart")
        at_home.page.click("#leave")
        at_home.page.set_input_files("#file", early)
        at_home.page.get_by_role("button", name="Yes, keep my later grades").click()
        at_home.page.get_by_role("button", name="Go on", exact=True).click()
        rows = imported(run_copy, early, apart, at_home.saved(tmp_path / "joined"))
    assert (sorted(means(rows, "detail").values()), set(rows["reader"])) == ([1, 1, 5], {"JS"})


@pytest.mark.parametrize("is_choice", [False, True])
@pytest.mark.parametrize("count", [1, 4])
def test_backspace_corrects_the_grade_that_it_steps_back_to(run_copy, context, is_choice, count):
    criteria = {name: {"title": name} for name in "abcd"[:count]}
    pairs = ["input,reference", "input,redcnn"] if is_choice else ()
    write_reader_page(run_copy, cases=6, criteria=criteria, compare=pairs)
    reader = Reader(context, run_copy, "generated A")
    for typed in range(1, count + 1):
        for steps in range(1, typed + 1):
            reader.press(*[1] * typed, *["Backspace"] * steps)
            reader.says("abcd"[typed - steps], ".marked legend")
            reader.press(2)
            assert reader.checked == [2 if place == typed - steps else 1 for place in range(typed)]
            reader.press("n")
    reader.press("Backspace", 1, *["Backspace"] * 6, 2)  # it stops at the first
    assert (reader.checked, reader.page.is_checked("[name=a][value='2']")) == ([2], True)
    reader.press("p", "Backspace", 2)  # on a rated image, it goes to the last
    assert reader.checked == [2, 1, 1, 2][:count]
    reader.press(1)  # a further digit corrects the last again
    assert reader.checked == [2, 1, 1, 1][-count:]


def test_a_last_grade_corrected_by_backspace_reaches_the_run(run_copy, tmp_path, context):
    write_reader_page(run_copy, cases=1)
    reader = Reader(context, run_copy, "generated A")
    reader.press(4, 3, 3, 1, "Backspace", 5)
    rows = imported(run_copy, reader.saved(tmp_path))
    assert rows.set_index("criterion")["grade"].to_dict() == {"noise": 4, "artefacts": 3, "detail": 3, "overall": 5}


def test_with_storage_denied_it_warns_works_and_saves(run_copy, tmp_path, context):
    write_reader_page(run_copy, cases=1)
    context.add_init_script(DENIED)
    reader = Reader(context, run_copy, "generated A")
    assert reader.page.is_visible("main .unstored")
    reader.rate(4)
    assert reader.page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    reader.page.click("#leave")
    file = downloaded(reader.page, reader.page.locator("#dialog .main"), tmp_path)
    assert means(imported(run_copy, file), "detail") == GRADES


def test_skipped_images_are_named_on_saving_and_found(run_copy, context):
    write_reader_page(run_copy, cases=1)
    reader = Reader(context, run_copy, "generated A")
    reader.press(3, 3, 3, 3, "Enter", "Enter", 2, 9, "Backspace", 4, "Enter")
    reader.says("image 4 of 4; 1 rated, 2 skipped")
    reader.press(1, 1, 1, 1, "Enter")
    assert reader.page.inner_text("#dialog p") == "Of 4 images, 1 is not rated, and 1 only in part."
    assert reader.page.locator("#map button").all_inner_texts() == ["2", "3"]
    reader.page.keyboard.press("Enter")
    reader.says("image 2 of 4")
    reader.press("u", "ArrowRight")
    reader.page.evaluate(
        "document.body.dispatchEvent(new KeyboardEvent('keydown', {key: '+', code: 'Digit1', bubbles: true}))"
    )
    assert reader.checked == [4]


def test_ratings_that_a_page_of_format_1_left_in_the_browser_or_in_a_file_are_taken_over(run_copy, tmp_path, context):
    write_reader_page(run_copy, cases=1)
    first, second, *_ = json.loads((run_copy / "readers.json").read_bytes())["images"]
    state = {
        "order": [first],
        "place": 0,
        "ratings": {first: dict.fromkeys(["noise", "artefacts", "detail", "overall"], "2")},
    }
    reader = Reader(context, run_copy)
    reader.page.evaluate("state => localStorage.setItem('0123456789abcdef:generated A', JSON.stringify(state))", state)
    reader.page.reload()
    (tmp_path / "r.csv").write_text(
        f"\ufeffReader;Image;Noise;Artefacts;Detail;Overall\r\n\r\ngenerated a;{second};1;2;3;4\r\n", "utf-8"
    )
    reader.page.set_input_files("#file", tmp_path / "r.csv")
    reader.page.get_by_role("button", name="Go on", exact=True).click()
    saved = pd.read_csv(reader.saved(tmp_path)).set_index("image").dropna(subset="detail")
    assert (saved["detail"].to_dict(), set(saved["reader"])) == ({first: 2, second: 3}, {"generated A"})


def test_it_shows_real_hu_and_keeps_window_zoom_and_pan_from_image_to_image(run_copy, context):
    write_reader_page(run_copy, cases=2)
    reader, summary = Reader(context, run_copy, "generated A"), Summary(Results(run_copy))
    reader.press("w", "w", "+", "ArrowUp", "ArrowRight")
    row, column = reader.page.evaluate("[stage.probe().row, stage.probe().column]")
    for _ in range(4):
        image = reader.image
        assert reading(reader.page) == [-25, 175, 1.5, shown_hu(summary, image["case"], image["method"])[row, column]]
        reader.press("Enter")
    reader.page.mouse.move(300, 300)
    reader.page.mouse.down(button="right")
    reader.page.mouse.move(300, 400)
    reader.page.mouse.up(button="right")
    reader.page.mouse.wheel(0, -100)
    reader.says("Window 25 to 225 HU · zoom 2.1×", "output")


def test_own_criteria_chosen_slices_and_unannounced_repeats(run_copy, tmp_path, context, cli):
    (tmp_path / "study.toml").write_text(
        '[readers]\nmethods = ["redcnn"]\nslices = ["S02:0", "S05:0"]\nrepeats = 0.5\ninstructions = "Look at '
        'the <i>liver"\n'
        '[readers.criteria.lesion]\ntitle = "Lesions </script>"\nquestion = "Seen?"\ngrades = ["unseen", '
        '"unsure", "sure"]\n'
    )
    assert cli("readers", run_copy, "--config", tmp_path / "study.toml").status == 0
    reader, order = Reader(context, run_copy), []
    assert re.search(
        r"<i>liver\s+Lesions </script>\s+Seen\?\s+1 unseen 2 unsure 3 sure", reader.page.inner_text("#start")
    )
    reader.start("generated A")
    for _ in range(9):
        order.append(reader.image["repeat_of"] or reader.code)
        assert (bool(reader.image["repeat_of"]), reader.checked) == (order.count(order[-1]) == 2, [])
        reader.press(4, 1 if len(order) - len(set(order)) == 3 and reader.image["repeat_of"] else 2, "u")
    consistency = reported(cli, run_copy, reader.saved(tmp_path), table="consistency")
    assert consistency.loc["generated A", ["Repeats", "Lesions </script> same"]].tolist() == pytest.approx([3, 2 / 3])
    assert pd.read_csv(run_copy / "report/tables/ratings-1.csv")["Lesions </script>"].tolist() == [2, 2, 2]


def test_a_forced_choice_counts_the_image_that_was_chosen_on_whichever_side(run_copy, tmp_path, context, cli):
    assert cli("readers", run_copy, "--compare", "input,reference", "--cases", 10).status == 0
    summary, files, sides = Summary(Results(run_copy)), [], []
    for name in "ABC":
        reader = Reader(context, run_copy, f"generated {name}")
        for place in range(10):
            case = reader.image["case"]
            scene = json.loads(reader.page.evaluate(SCENE))
            top, left, rows, columns = (scene["box"][key] for key in ("top", "left", "rows", "columns"))
            reference = shown_hu(summary, case, "(reference)")[top : top + rows, left : left + columns]
            (side,) = [n for n, hu in enumerate(scene["images"], start=1) if np.array_equal(hu, reference.ravel())]
            sides.append(side)
            reader.press(3 - side if (name, place) == ("A", 0) else side, "u")
        files.append(reader.saved(tmp_path))
    assert set(sides) == {1, 2}
    row = reported(cli, run_copy, *files, table="choices-1").loc["Input"]
    assert row[["Against", "Choices", "Overall quality chosen"]].tolist() == ["Reference", 30, pytest.approx(1 / 30)]
    assert row["Overall quality p (Holm)"] < 0.05


def test_a_correction_in_a_page_of_format_1_is_followed_and_a_contradiction_is_told(run_copy, context):
    write_reader_page(run_copy, cases=1)
    first, second, *_ = json.loads((run_copy / "readers.json").read_bytes())["images"]
    page = Reader(context, run_copy).page
    entries = [("0", {first: "2"}), ("0", {first: "5"}), ("1", {second: "1"})]
    for study, grades in entries:
        state = json.dumps({"ratings": {code: {"noise": grade} for code, grade in grades.items()}})
        page.evaluate("entry => localStorage.setItem(...entry)", [f"{study * 16}:generated A", state])
        if study == "1":
            page.evaluate(
                "entry => localStorage.setItem(...entry)", [f"{'2' * 16}:generated A", state.replace('"1"', '"4"')]
            )
        page.reload()
    assert "generated A gave some images different grades" in page.inner_text("#message")
    assert page.evaluate(
        "codes => codes.map(code => new Ratings(store, questions, 'generated A').grade(code, 'noise'))", [first, second]
    ) == [5, None]
