"""The reader study. Every rating here is made up."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.metrics import cohen_kappa_score

from ldct_bench import UsageError
from ldct_bench.evaluation.reader_study.ratings import CRITERIA, add_ratings, unblinded
from ldct_bench.evaluation.summary import Summary
from ldct_bench.metrics.agreement import weighted_kappa
from ldct_bench.store.results import Results
from ldct_bench.workflows.readers import write_reader_page

HEADER = "reader,image,noise,artefacts,detail,overall\n"


def key_of(run):
    return json.loads((run / "readers.json").read_text())["images"]


@pytest.mark.parametrize("seed", range(3))
def test_kappa_equals_scikit_learns_even_with_ratings_unused(seed):
    first, second = np.random.default_rng(seed).choice([1, 2, 5], (2, 30))
    wanted = cohen_kappa_score(first, second, labels=[1, 2, 3, 4, 5], weights="quadratic")
    assert weighted_kappa(first, second) == pytest.approx(wanted)
    assert np.isnan(weighted_kappa([3, 3], [3, 3]))


def test_the_page_reveals_no_method_and_keeps_its_codes(run_copy):
    source = write_reader_page(run_copy, cases=10).read_text(encoding="utf-8")
    key, text = key_of(run_copy), re.sub(r"[\w+/=]{200,}", "", source).lower()
    assert not [word for word in ("red-cnn", "redcnn", "gaussian", "reference", "s01", "dose") if word in text]
    methods = [key[code]["method"] for code in re.findall(r"img-[0-9a-f]{12}", text)]
    assert len(methods) == 40
    assert methods != methods[:4] * 10
    assert methods != sorted(methods, key=methods.index)
    write_reader_page(run_copy, ["RED-CNN"], cases=2)
    assert key_of(run_copy) == key


@pytest.mark.slow
def test_ratings_survive_a_reload_and_reach_the_report(run_copy, tmp_path, browser, cli):
    assert cli("readers", run_copy, "--cases", 1).status == 0
    key, page = key_of(run_copy), browser.new_page(offline=True)
    wanted = {"(reference)": 5, "redcnn": 4, "gaussian": 2, "input": 1}
    page.goto((run_copy / "readers/index.html").as_uri())
    codes = {picture: code for code, picture in json.loads(page.inner_text("#data"))["images"]}
    for number, reader in enumerate(("=1+1", 'B "<i>"')):
        page.fill("#reader", reader)
        page.get_by_role("button", name="Start").click()
        for place in range(4):
            method = key[codes[page.get_attribute("img", "src").partition(",")[2]]]["method"]
            for name in CRITERIA:
                page.check(
                    f"[name={name}][value='{6 - wanted[method] if number and name == 'detail' else wanted[method]}']"
                )
            page.reload()
            expect(page.locator("#place")).to_contain_text(f"image {place + 1} of 4; {place + 1} rated")
            if place < 3:
                page.click("#next")
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / f"{number}.csv")
        page.click("#leave")
    page.close()

    assert cli("report", run_copy, "--ratings", tmp_path / "0.csv", tmp_path / "1.csv").status == 0
    means = pd.read_csv(run_copy / "report/tables/ratings-1.csv").set_index("Method")
    assert means["Overall quality"].to_dict() == {"Reference": 5, "Input": 1, "Gaussian": 2, "RED-CNN": 4}
    assert set(means["Detail"]) == {3}
    agreement = pd.read_csv(run_copy / "report/tables/agreement.csv").iloc[0]
    assert agreement[["Readers", "Overall quality", "Detail"]].tolist() == ['\'=1+1 and B "<i>"', 1, -1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,{code},6,1,1,1", "noise is '6'"),
        ("A,img-0,1,1,1,1", "not of this run"),
        ("A,{code},1,1,1,1\nA,{code},2,1,1,1", "twice"),
    ],
)
def test_bad_ratings_are_named_and_nothing_is_stored(run_copy, tmp_path, rows, message):
    write_reader_page(run_copy)
    (tmp_path / "r.csv").write_text(HEADER + rows.format(code=next(iter(key_of(run_copy)))))
    with pytest.raises(UsageError, match=message):
        add_ratings(Results(run_copy).folder, [tmp_path / "r.csv"])
    assert not (run_copy / "ratings.csv").exists()


def test_ratings_of_a_method_that_was_fitted_anew_are_left_out(run_copy, tmp_path):
    write_reader_page(run_copy, cases=1)
    (tmp_path / "r.csv").write_text(HEADER + "".join(f"A,{code},3,3,3,3\n" for code in key_of(run_copy)))
    results = Results(run_copy)
    add_ratings(results.folder, [tmp_path / "r.csv"])
    next(job for job in results.jobs if job.key == "gaussian").settings["sigma_px"] = 3
    ratings, outdated = unblinded(Summary(results))
    assert (sorted(ratings.method), outdated) == (["(reference)", "input", "redcnn"], 1)
