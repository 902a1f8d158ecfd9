"""`evaluate --no-reference`: patients' scans with the scanner's other reconstructions, and no normal dose."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
import torch
from scans import anatomy, dicom, mayo_tree, patient_tree, save

import ldct_bench
from ldct_bench import UsageError
from ldct_bench.data.patient_scans import PatientScans
from ldct_bench.data.survey import survey_path
from ldct_bench.imaging.removal import Removal
from ldct_bench.imaging.tissues import Tissues

METHODS = ["input", "gaussian", "ADMIRE 3", "TrueFidelity H"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patients")
    return ldct_bench.evaluate(data=patient_tree(folder / "scans"), no_reference=True, out=folder / "run", quiet=True)


def sorted_scans(root, series_file=None, patients=(), *, keep_suspects=False):
    scans = PatientScans({}, series_file, patients, keep_suspects=keep_suspects)
    return scans, scans.index(survey_path(root))


@pytest.mark.slow
def test_the_measures_are_those_of_the_known_reconstructions(evaluation):
    table = evaluation.table().set_index("method")
    assert list(table.index) == METHODS
    assert not {"rank", "psnr", "gain_db"} & set(table.columns)
    # They keep 0.6 and 0.4 of 20 HU of white noise, and the second adds 4 HU.
    for method, kept, shift_hu in (("input", 1, 0), ("ADMIRE 3", 0.6, 0), ("TrueFidelity H", 0.4, 4)):
        row = table.loc[method]
        assert row["noise_level"] == pytest.approx(20 * kept, abs=1.5)
        assert row["removed_hu"] == pytest.approx(20 * (1 - kept), rel=0.05)
        assert row["hu_bias_soft_tissue"] == pytest.approx(shift_hu, abs=0.4)
        assert row["texture_shift"] == pytest.approx(0, abs=0.05)
    assert table.loc["gaussian", "texture_shift"] < -0.15
    assert table.loc["gaussian", "removed_at_edges_hu"] > 2 * table.loc["gaussian", "removed_hu"]
    assert 0.8 < table.loc["gaussian", "lesion_contrast"] < 1
    assert np.isnan(table.loc["ADMIRE 3", "lesion_contrast"])


@pytest.mark.slow
def test_nothing_is_scored_ranked_or_named(evaluation):
    page = (evaluation.path / "report/index.html").read_text(encoding="utf-8")
    texts = [repr(evaluation), re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", page)]
    for text in (*texts, (evaluation.path / "report/report.tex").read_text(encoding="utf-8")):
        assert "CT numbers shift with TrueFidelity H; without a reference, nothing can be ranked." in text
    files = [*evaluation.path.glob("*.csv"), *evaluation.path.glob("report/**/*.[tcm][esd]*")]
    texts += [file.read_text(encoding="utf-8") for file in files if file.name != "pseudonyms.csv"]
    assert len(texts) > 12
    assert not re.findall(r"(?i)psnr|ssim|\bbest\b|\bleads?\b|Smith|771234|Secret", " ".join(texts))
    assert not re.findall(r"Smith\^|771234\d|Secret", page)
    viewer = json.loads(re.search(r'id="viewer-data">(.*?)</script>', page)[1])
    assert [key for key, _ in viewer["names"]] == METHODS
    assert all(set(held["images"]) == set(METHODS) for held in viewer["slices"])


@pytest.mark.slow
def test_what_needs_a_reference_says_so_in_a_line(evaluation, cli):
    for words in (
        ["paper", "--out", "paper"],
        ["physics"],
        ["share", "run.zip"],
        ["readers", "--compare", "reference,input"],
        ["report", "--metrics", "rmse"],
    ):
        outcome = cli(words[0], evaluation.path, *words[1:])
        assert (outcome.status, outcome.err.count("\n")) == (2, 1)
        assert re.search("needs a normal-dose reference|without a reference get none", outcome.err)
    for call in (lambda: evaluation.scores, evaluation.plot, lambda: evaluation.image("reference", "subject-01", 0)):
        with pytest.raises(UsageError, match="needs a normal-dose reference"):
            call()


@pytest.mark.slow
def test_readers_rate_every_method_against_the_input_and_see_no_reference(evaluation, tmp_path):
    run = shutil.copytree(evaluation.path, tmp_path / "run")
    page = ldct_bench.readers(run, cases=2, quiet=True).read_text(encoding="utf-8")
    assert not re.findall(r"Smith\^|771234\d|Secret|ADMIRE|TrueFidelity", page)
    images = json.loads((run / "readers.json").read_bytes())["images"]
    assert sorted(image["method"] for image in images.values()) == sorted(2 * METHODS)
    rows = "".join(f"A,{code},{2 + (image['method'] != 'input')},3,3,3\n" for code, image in images.items())
    (tmp_path / "a.csv").write_text(f"reader,image,noise,artefacts,detail,overall\n{rows}")
    ldct_bench.report(run, ratings=tmp_path / "a.csv", quiet=True)
    tex = " ".join(file.read_text(encoding="utf-8") for file in run.glob("report/**/*.tex"))
    assert "minus that of Input" in tex
    assert "Reference" not in tex


@pytest.mark.slow
def test_the_measures_are_reported_without_the_pixels(evaluation, tmp_path):
    run = shutil.copytree(evaluation.path, tmp_path / "run", ignore=shutil.ignore_patterns("images", "report"))
    ldct_bench.report(run, quiet=True)
    tex = (run / "report/report.tex").read_text(encoding="utf-8")
    assert "nothing can be ranked" in tex
    assert "pixels have been deleted" in tex


@pytest.mark.slow
def test_a_model_is_refused_on_the_patients_that_it_has_seen(tmp_path):
    model = ldct_bench.Model(torch.nn.AvgPool2d(3, 1, 1), hu_range=(-1024, 3072), trained_on=["7712341"])
    with pytest.raises(UsageError, match=r"has seen 7712341.*--test-subjects 7712340"):
        ldct_bench.evaluate(model, data=patient_tree(tmp_path / "scans", slices=1), no_reference=True, quiet=True)


def test_scans_get_here_only_when_asked_and_two_doses_never(tmp_path):
    with pytest.raises(UsageError, match=r"no pairs.*--no-reference"):
        ldct_bench.evaluate("gaussian", data=patient_tree(tmp_path / "scans", slices=1), quiet=True)
    with pytest.raises(UsageError, match="full_3mm/L067 do not tell"):
        ldct_bench.evaluate(data=mayo_tree(tmp_path / "mayo"), no_reference=True, quiet=True)
    with pytest.raises(UsageError, match="add --no-reference"):
        ldct_bench.evaluate("gaussian", data=tmp_path / "scans", series="series.csv")


@pytest.mark.parametrize("layout", ["{patient}/{series}", "{series}/{patient}", "all"])
def test_headers_sort_any_layout(tmp_path, layout):
    scans, index = sorted_scans(patient_tree(tmp_path / "scans", layout, slices=2))
    assert index.subjects == ["7712340", "7712341"]
    assert sorted(scans.reconstructions) == METHODS[2:]
    for entry in index.entries:
        partner = scans.reconstructions["ADMIRE 3"].slices[entry.low]
        assert (partner.patient_id, partner.position_mm) == (entry.subject, entry.position_mm)
    assert re.search(r"FBP +the input .* 2\n", scans.table())


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"SliceThickness": 1}, r"differ in thickness \(1 and 3 mm\)"),
        ({"PixelSpacing": [0.6, 0.6]}, "differ in pixel spacing"),
        ({"z_mm": 0.7}, "lie at other positions"),
        ({"XRayTubeCurrent": 400}, "two scans and not two reconstructions"),
        ({"SeriesDescription": "FBP"}, "are both FBP of 7712340, perhaps at two doses"),
        ({"SeriesDescription": "", "Manufacturer": "GE", "private": "Dr Secret's"}, "do not tell its reconstruction"),
    ],
)
def test_what_is_no_other_reconstruction_of_the_scan_is_refused(tmp_path, tags, cause):
    with pytest.raises(UsageError, match=f"{cause}.*patient-series.csv"):
        sorted_scans(patient_tree(tmp_path / "scans", slices=2, last_series=tags))


def test_a_second_scan_is_told_by_its_noise_alone(tmp_path):
    root = patient_tree(tmp_path / "scans", slices=1, last_series={"noise_seed": 99})
    with pytest.raises(UsageError, match="does not share the noise"):
        sorted_scans(root)
    assert len(sorted_scans(root, keep_suspects=True)[1].entries) == 2


def test_reconstructions_of_an_anonymous_patient_are_not_pooled_as_patients(tmp_path):
    for name in ("FBP", "ADMIRE 3"):
        save(dicom(anatomy(0), series=name, SeriesDescription=name), tmp_path / "scans" / name / "1")
    with pytest.raises(UsageError, match="are not the same reconstruction"):
        sorted_scans(tmp_path / "scans")


def test_the_series_file_names_and_leaves_out(tmp_path):
    root = patient_tree(tmp_path / "scans", slices=1, last_series={"SliceThickness": 1})
    with pytest.raises(UsageError):
        sorted_scans(root)
    with (file := tmp_path / "patient-series.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = [row for row in csv.reader(stream) if row[1] != "TrueFidelity H"]
    file.write_text("\n".join(map(",".join, rows)).replace(",ADMIRE 3,", ",Ours,"), encoding="utf-8")
    scans, index = sorted_scans(root, file)
    assert list(scans.reconstructions) == ["Ours"]
    assert "left out 2 series" in index.warnings[0]
    file.write_text("series,reconstruction,baseline,dose\nSmithA/0,FBP,yes,5\nSmithA/1,Ours,,10\n", encoding="utf-8")
    with pytest.raises(UsageError, match="two doses"):
        sorted_scans(root, file)


def test_what_a_series_or_a_patient_lacks_is_said(tmp_path):
    root = patient_tree(tmp_path / "scans")
    next(root.glob("SmithA/2/*-0")).unlink()
    _, index = sorted_scans(root)
    assert len(index.entries) == 5
    assert "left out 1 slice of SmithA/0" in index.warnings[0]
    shutil.rmtree(root / "SmithB/1")
    with pytest.raises(UsageError, match="only one of 7712341 and 7712340 has ADMIRE 3"):
        sorted_scans(root)
    assert sorted_scans(root, patients=["7712340"])[1].subjects == ["7712340"]


@pytest.mark.slow
def test_outputs_of_another_thickness_are_refused(tmp_path):
    for folder, thickness_mm in (("scans", 3), ("theirs", 1)):
        save(dicom(anatomy(0) + thickness_mm, series=folder, SliceThickness=thickness_mm), tmp_path / folder / "1")
    with pytest.raises(UsageError, match="differ in thickness"):
        ldct_bench.evaluate(data="scans", no_reference=True, outputs={"Theirs": "theirs"}, quiet=True)


def test_regions_found_on_a_noisy_input_hardly_favour_its_noise():
    truth_hu, rng = anatomy(0, (256, 256)), np.random.default_rng(0)
    inputs_hu = [truth_hu + rng.normal(0, 40, truth_hu.shape) for _ in range(4)]
    assert np.mean([Tissues(hu).bias_hu(truth_hu, "soft tissue") for hu in inputs_hu]) == pytest.approx(0, abs=0.5)
    removed_hu = [Removal(hu).in_uniform_tissue(truth_hu).removed_hu for hu in inputs_hu]
    assert np.mean(removed_hu) == pytest.approx(40, rel=0.02)
