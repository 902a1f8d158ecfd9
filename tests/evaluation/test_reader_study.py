"""Making a reader study's page, and importing and analysing its files. Every rating here is generated."""

import base64
import json
import re
import zlib

import numpy as np
import pandas as pd
import pytest
from pages import compiled
from processes import stamp_again

import ldct_bench
from ldct_bench import Results, UsageError, write_reader_page
from ldct_bench.core.files import digest
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.crossed import crossed_mean
from ldct_bench.reader_study.analysis import unblinded
from ldct_bench.reader_study.ratings import merged_ratings, store_ratings, stored_ratings
from ldct_bench.reports.layout.document import Table, Text
from ldct_bench.reports.readers import section as reader_study
from ldct_bench.store.outputs import exact, write_output

HEADER = "reader,image,noise,artefacts,detail,overall\n"


def key_of(run):
    return json.loads((run / "readers.json").read_bytes())["images"]


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page.read_text(encoding="utf-8"))[1])


def codes_of(page):
    return [item["code"] for item in data_of(page)["items"]]


def imported(run, *texts, on_conflict="refuse"):
    files = [run.parent / f"generated-{n}.csv" for n in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text, encoding="utf-8")
    folder = Results(run).folder
    store_ratings(folder, merged_ratings(folder, files, on_conflict).ratings)
    return {(one.reader, one.criterion): rating.grade for one, rating in stored_ratings(folder).items()}


def section(run):
    items = reader_study.reader_items(Summary(Results(run)))
    tables = {one.name: {row[0].text: row[1:] for row in one.rows} for one in items if isinstance(one, Table)}
    return " ".join(f"{one.lead} {one.text}" for one in items if isinstance(one, Text)), tables


def test_neither_source_nor_order_nor_size_tells_a_method(run_copy):
    page = write_reader_page(run_copy, cases=10, repeats=0.2)
    source, key, items = page.read_text(encoding="utf-8"), key_of(run_copy), data_of(page)["items"]
    text = re.sub(r"[\w+/=]{200,}", "", source).lower()
    assert not [
        word for word in ("red-cnn", "redcnn", "gaussian", "reference", "s01", "dose", "repeat_of") if word in text
    ]
    methods = [key[item["code"]]["method"] for item in items if not item["after"]]
    assert (len(methods), len(items)) == (40, 48)
    assert methods not in (methods[:4] * 10, sorted(methods, key=methods.index))
    pictures = dict(re.findall(r'id="(p\d+)">(.*?)<', source))
    for case in range(10):
        own = [base64.b64decode(pictures[item["pictures"][0]]) for item in items if item["case"] == case]
        assert len(set(map(len, own))) == 1
        assert np.ptp([len(zlib.compress(one)) for one in own]) < 0.02 * len(own[0])


def test_a_page_with_one_more_case_or_method_keeps_every_earlier_image(run_copy):
    pages = [
        {"methods": "redcnn", "cases": 2, "repeats": 0.3},
        {"methods": "redcnn", "cases": 3, "repeats": 0.3},
        {"cases": 4, "repeats": 0.3},
    ]
    first, second, third = (set(codes_of(write_reader_page(run_copy, **one))) for one in pages)
    assert first < second < third
    assert set(codes_of(write_reader_page(run_copy, **pages[0]))) == first
    chosen = codes_of(write_reader_page(run_copy, slices="s07:0", dose=0.5))
    (case,) = {key_of(run_copy)[code]["case"] for code in chosen}
    assert Results(run_copy).data.index.entries[int(case.split()[1])].label == "S07, slice 0, 50% dose"


def test_the_later_grade_stays_in_any_order_of_import_and_a_blank_changes_nothing(run_copy):
    code = codes_of(write_reader_page(run_copy, cases=1))[0]
    header = "reader,image,noise,detail,noise_time,detail_time,reader_code\n"
    older = f"{header}generated A,{code},2,4,2026-01-01T10:00:00.000Z,2026-01-01T12:00:00.000Z,r-00000000000a\n"
    newer = f"{header}Generated  a,{code},3,,2026-01-01T12:30:00+01:00,,r-00000000000a\n"
    wanted = {("generated A", "noise"): 3, ("generated A", "detail"): 4}
    for files in ([older], [newer], [older], [newer, older]):
        found = imported(run_copy, *files)
    assert found == wanted
    (run_copy / "ratings.csv").unlink()
    assert imported(run_copy, older, newer) == wanted

    untimed = f"{HEADER}generated A,{code},1,5,,\n"
    with pytest.raises(UsageError, match="noise is 1, the run has 3, and no time tells"):
        imported(run_copy, untimed)
    assert imported(run_copy, newer) == wanted
    assert imported(run_copy, untimed, on_conflict="keep") == wanted | {("generated A", "artefacts"): 5}
    assert imported(run_copy, untimed, on_conflict="replace")["generated A", "noise"] == 1
    assert imported(run_copy, older)["generated A", "noise"] == 1


def saved_file(name, codes, grade, hour, reader_code=""):
    """One grade for every image, each a second after the last. Earlier pages wrote no `reader_code`."""
    rows = (
        f"{name},{code},{grade},2026-01-01T{hour}:00:{second:02}.000Z,{reader_code}\n"
        for second, code in enumerate(codes)
    )
    return "reader,image,noise,noise_time,reader_code\n" + "".join(rows)


@pytest.mark.parametrize("reader_codes", [("", ""), ("", "r-00000000000b"), ("r-00000000000a", "r-00000000000b")])
@pytest.mark.parametrize("arrival", ["together", "in turn", "in one file"])
def test_two_readers_of_one_name_are_never_merged_unasked(run_copy, reader_codes, arrival):
    codes = codes_of(write_reader_page(run_copy, cases=1))
    files = [saved_file("JS", codes, 1, 10, reader_codes[0]), saved_file("js", codes, 5, 11, reader_codes[1])]
    if arrival == "in turn":
        imported(run_copy, files[0])
    arriving = {"together": files, "in turn": files[1:], "in one file": ["".join(files)]}[arrival]
    for on_conflict in ("refuse", "keep", "replace"):
        with pytest.raises(UsageError, match=r"one reader or two\? js .* differ in 4 of 4 shared ratings"):
            imported(run_copy, *arriving, on_conflict=on_conflict)
    apart = {("JS", "noise"): 1, ("js (2)", "noise"): 5}
    assert imported(run_copy, *arriving, on_conflict="separate") == apart
    assert imported(run_copy, *files) == imported(run_copy, *files, on_conflict="separate") == apart
    (run_copy / "ratings.csv").unlink()
    assert imported(run_copy, *files[::-1], on_conflict="merge") == {("js", "noise"): 5}


def test_namesakes_who_agree_or_share_no_image_and_a_renamed_file_are_asked_about(run_copy):
    codes = codes_of(write_reader_page(run_copy, cases=1))
    imported(run_copy, saved_file("JS", codes[:2], 3, 10, "r-00000000000a"))
    for file in (
        saved_file("JS", codes[:2], 3, 11),
        saved_file("Jo Smith", codes[:2], 3, 10, "r-00000000000a"),
        rest := saved_file("JS", codes[2:], 3, 11, "r-00000000000b"),
    ):
        with pytest.raises(UsageError, match="one reader or two"):
            imported(run_copy, file)
    imported(run_copy, rest, on_conflict="merge")
    assert imported(run_copy, saved_file("JS", codes, 4, 12, "r-00000000000b")) == {("JS", "noise"): 4}


def test_namesakes_typed_by_hand_can_be_kept_apart_once(run_copy):
    code = codes_of(write_reader_page(run_copy, cases=1))[0]
    files = [f"reader,image,noise\nJS,{code},{grade}\n" for grade in (1, 5)]
    with pytest.raises(UsageError, match="--on-conflict separate"):
        imported(run_copy, *files)
    for _ in range(2):
        assert imported(run_copy, *files, on_conflict="separate") == {("JS", "noise"): 1, ("JS (2)", "noise"): 5}


def test_a_correction_in_a_file_without_a_readers_code_is_taken_and_every_rating_is_counted(run_copy, tmp_path):
    codes = codes_of(write_reader_page(run_copy, cases=1))
    (early := tmp_path / "early.csv").write_text(saved_file("JS", codes[:3], 2, 10))
    late_text = saved_file("JS", codes, 2, 10).replace("2,2026-01-01T10:00:00", "4,2026-01-01T11:00:00")
    (late := tmp_path / "late.csv").write_text(late_text)
    for files, counts in (
        ([early, late], "4 new, 1 corrected, 2 already known, 0 passed over"),
        ([late, early], "4 new, 0 corrected, 2 already known, 1 passed over"),
    ):
        merged = merged_ratings(Results(run_copy).folder, files)
        assert merged.summary.startswith(f"7 ratings of 1 reader: {counts}")
        assert [rating.grade for rating in merged.ratings.values()] == [4, 2, 2, 2]


def test_the_page_in_place_of_a_readers_file_is_told_apart(run_copy, cli):
    outcome = cli("report", run_copy, "--ratings", write_reader_page(run_copy, cases=10))
    assert (outcome.status, "pressing 'Save file'" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "A,{code},6,1,1,1", "noise is '6'"),
        (HEADER + "A,img-0,1,1,1,1", "not of this run"),
        (HEADER + "A,{code},1,1,1,1\na,{code},2,1,1,1", "twice"),
        ("reader,image,noise,detial\nA,{code},1,2", "did you mean 'detail'"),
        ("reader,image,noise,noise_time\nA,{code},1,noon", "noise_time is 'noon'"),
        ("reader,image,noise,noise_time\nA,{code},1,0001-01-01T00:00+01:00", "noise_time is"),
    ],
)
def test_bad_ratings_are_named_and_nothing_is_stored(run_copy, text, message):
    with pytest.raises(UsageError, match=message):
        imported(run_copy, text.format(code=codes_of(write_reader_page(run_copy, cases=1))[0]))
    assert not (run_copy / "ratings.csv").exists()


def test_a_study_of_format_1_is_still_read_and_goes_on(run_copy):
    summary = Summary(Results(run_copy))
    case = f"test {summary.typical_pair(summary.primary_block)[0]}"
    sources = {"(reference)": ""} | {key: digest(summary.first_job(key).spec(), "") for key in summary.methods}
    images = {
        f"img-{n:012x}": {"case": case, "method": key, "source": source}
        for n, (key, source) in enumerate(sources.items())
    }
    (run_copy / "readers.json").write_text(json.dumps({"images": images}))
    rows = [
        f"{name},{code},{grade}.0,,3.0,3.0\n"
        for name, grade in (("generated A", 1), ("generated a", 2), ("Generated B", 3))
        for code in images
    ]
    (run_copy / "ratings.csv").write_text(HEADER + "".join(rows))
    imported(run_copy, "\ufeff" + HEADER + "".join(f'"generated b",{code},3,4,3,3\r\n' for code in images))
    assert set(codes_of(write_reader_page(run_copy, cases=1))) == set(images)
    tables = section(run_copy)[1]
    assert [cell.value for cell in tables["ratings-1"]["RED-CNN"]] == [3, 1, 2, 4, 3, 3]
    assert list(tables["readers"]) == ["generated A", "generated a", "Generated B"]


def test_only_an_image_that_has_changed_loses_its_ratings(run_copy):
    before = codes_of(write_reader_page(run_copy, cases=1))
    imported(run_copy, HEADER + "".join(f"generated A,{code},3,3,3,3\n" for code in before))
    results = Results(run_copy)
    for job in results.jobs:
        results.folder.job(job).write(job.model_copy(update={"source_hash": "after an upgrade"}))
        for number in results.data.tested if job.key == "gaussian" else ():
            write_output(results.folder.job(job).output(number), exact(results.output_hu(job, number) + 2))
    stamp_again(run_copy)
    found = unblinded(Summary(Results(run_copy)))
    assert (set(found.rows.method), found.outdated) == ({"(reference)", "input", "redcnn"}, 4)
    assert len(set(before) & set(codes_of(write_reader_page(run_copy, cases=1)))) == 3
    assert "4 ratings of images that have since changed" in section(run_copy)[0]


def test_ratings_of_another_page_add_to_the_table_and_a_blank_is_no_rating(run_copy):
    first = codes_of(write_reader_page(run_copy, "redcnn", 2))
    imported(run_copy, HEADER + "".join(f"generated A,{code},4,4,4,4\n" for code in first))
    second = codes_of(write_reader_page(run_copy, "gaussian", 3))
    imported(
        run_copy, HEADER + "".join(f"generated B,{code},2,,,\n" for code in second) + f"generated C,{second[0]},,,,\n"
    )
    text, tables = section(run_copy)
    means = {name: [cell.text for cell in row] for name, row in tables["ratings-1"].items()}
    assert means["RED-CNN"] == ["1", "2", "4.00", "4.00", "4.00", "4.00"]
    assert means["Gaussian"] == ["1", "0 to 3", "2.00", "–", "–", "–"]
    assert means["Input"] == ["2", "2 to 5", "2.80", "4.00", "4.00", "4.00"]
    assert {name: [cell.value for cell in row] for name, row in tables["readers"].items()} == {
        "generated A": [6, 0, 6, 2, 24],
        "generated B": [0, 10, 2, 3, 10],
    }
    assert ("claims nothing" in text, "Not all were rated by the same readers" in text) == (True, True)


@pytest.mark.slow
@pytest.mark.usefixtures("real_figures")
def test_enough_readers_and_subjects_get_intervals_tests_and_a_figure(run_copy, tmp_path, program):
    write_reader_page(run_copy, cases=10, repeats=0.2)
    rng, level = np.random.default_rng(0), {"(reference)": 4.5, "redcnn": 3.6, "gaussian": 3.6, "input": 1.5}
    table = pd.DataFrame(
        {
            "reader": f"generated {name}",
            "image": code,
            **image,
            "overall": int(np.clip(round(rng.normal(level[image["method"]], 0.6)), 1, 5)),
        }
        for name in "ABCDE"
        for code, image in sorted(
            key_of(run_copy).items(), key=lambda item: (item[1]["repeat_of"] != "", item[1]["case"], item[1]["method"])
        )
    )
    table.to_csv(tmp_path / "generated.csv", columns=["reader", "image", "overall"], index=False)
    ldct_bench.report(run_copy, ratings=[tmp_path / "generated.csv"], baseline="redcnn", quiet=True)
    grades = table.query("repeat_of == ''").pivot_table(index=["reader", "case"], columns="method", values="overall")
    wanted = crossed_mean(grades["input"] - grades["redcnn"], *zip(*grades.index, strict=True))
    text, tables = section(run_copy)
    difference, p = tables["rating-differences-1"]["Input"]
    assert (difference.value, p.value) == pytest.approx((wanted.mean, 3 * wanted.p))
    assert difference.note == f"{wanted.low:.2f} to {wanted.high:.2f}".replace("-", "−")
    assert tables["ratings-1"]["Gaussian"][-1].value == pytest.approx(grades["gaussian"].mean())
    assert ("Input is rated lower" in text, "Gaussian is rated" in text) == (True, False)
    assert (len(tables["agreement"]), tables["consistency"]["generated A"][0].value) == (11, 8)
    printed, log = compiled(program, run_copy / "report", "report")
    assert ("5 excellent" in printed, "Overfull \\hbox" in log) == (True, False)


def test_without_its_key_a_report_says_so_and_the_ratings_stay(run_copy, cli):
    imported(run_copy, HEADER + f"generated A,{codes_of(write_reader_page(run_copy, cases=1))[0]},3,3,3,3\n")
    (run_copy / "readers.json").unlink()
    assert cli("report", run_copy).status == 0
    assert "4 ratings whose codes are not in readers.json" in (run_copy / "report/index.html").read_text(
        encoding="utf-8"
    )
    assert "restore readers.json" in cli("readers", run_copy).err
    assert len(stored_ratings(Results(run_copy).folder)) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": "redcn"}, "did you mean 'redcnn'"),
        ({"compare": "redcnn"}, "name two methods"),
        ({"compare": "redcnn,RED-CNN"}, "with itself"),
        ({"cases": 2, "slices": "S01:0"}, "not both"),
        ({"cases": 0}, "greater than 0"),
        ({"repeats": 10}, "less than or equal to 1"),
        ({"criteria": {"q1": {"title": "First"}}}, "letters a to z"),
        ({"criteria": {"noise": {"title": "Noise", "grades": ["bad", "good"]}}}, "graded otherwise"),
        ({"criteria": {"noise": {"title": "Noise", "grades": ["Excellent", "b", "c", "d", "e"]}}}, "graded otherwise"),
    ],
)
def test_a_bad_study_is_named_and_the_page_stays(run_copy, settings, message):
    before = write_reader_page(run_copy, cases=1).read_bytes()
    with pytest.raises(UsageError, match=message):
        write_reader_page(run_copy, **settings)
    assert (run_copy / "readers/index.html").read_bytes() == before


def test_a_later_page_keeps_the_wording_and_its_first_rating_leaves_the_comparisons(run_copy):
    leader = Summary(Results(run_copy)).baseline
    other = "gaussian" if leader == "redcnn" else "redcnn"
    first = codes_of(write_reader_page(run_copy, other, 2, criteria={"overall": {"title": "Confidence"}}))
    imported(run_copy, "reader,image,overall\n" + "".join(f"generated A,{code},4\n" for code in first))
    before = section(run_copy)[1]["rating-differences-1"]
    page = write_reader_page(run_copy, cases=2)
    assert [one["title"] for one in data_of(page)["criteria"]] == ["Confidence"]
    added = min(code for code, image in key_of(run_copy).items() if image["method"] == leader)
    imported(run_copy, f"reader,image,overall\ngenerated B,{added},1\n")
    text, tables = section(run_copy)
    assert ("Confidence" in text, tables["rating-differences-1"]) == (True, before)
