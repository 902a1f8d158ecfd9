"""`--masks`, from the files to the report."""

import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from scans import dicom, low_and_full, save

import ldct_bench
from ldct_bench import UsageError, registry
from ldct_bench.core.progress import Display
from ldct_bench.evaluation.masks import match_masks
from ldct_bench.evaluation.regions import region_pixels
from ldct_bench.store.folder import RunFolder
from ldct_bench.store.records import ScoringRecord
from ldct_bench.workflows.configs.continuing import take_over_regions

pytestmark = pytest.mark.slow

LIVER, AORTA = np.zeros((2, 2, 64, 64), np.uint8)
LIVER[:, 20:40, 12:30], LIVER[:, 20:28, 12:20], AORTA[1, 30:38, 40:48] = 1, 0, 1
PLUGIN = """
from ldct_bench import Metric, register

@register("area")
class Area(Metric):
    higher_is_better = True

    def score(self, reference_hu, test_hu, window_hu):
        return test_hu.size

@register("pixel-area")
class PixelArea(Area):
    is_pixelwise = True
"""


def write_mask(path, values, spacing_mm=0.75):
    affine = np.diag([-spacing_mm, -spacing_mm, 3, 1])
    affine[:2, 3] = 100
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.as_closest_canonical(nibabel.Nifti1Image(values.T, affine)).to_filename(path)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked")
    for seed, name in enumerate(("Abel", "Baker", "Zimmer")):
        for number in range(2):
            for side, hu in zip(("low", "full"), low_and_full(2 * seed + number), strict=True):
                save(dicom(hu, 3 * number, name + side, PatientID=name), folder / f"scans/{name}/{side}/{number}.dcm")
    write_mask(folder / "masks/zimmer/Zimmer_liver.nii.gz", LIVER)
    write_mask(folder / "masks/zimmer/aorta.nii.gz", AORTA)
    options = {"data": folder / "scans", "test_subjects": "Zimmer", "metrics": "rmse", "cnr": "aorta,liver"}
    return ldct_bench.run("gaussian", out=folder / "run", masks=folder / "masks", quiet=True, **options)


@pytest.fixture
def copy(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "reports", list)
    return shutil.copytree(finished, tmp_path / "run")


def test_masks_are_regions_of_the_scores(finished):
    scores = finished.scores.query("method == 'input'").set_index(["region", "slice", "metric"])["value"].sort_index()
    assert finished.scoring.masks == ["liver", "aorta"]
    assert set(scores["aorta"].index) == {(1, name) for name in ("psnr", "ssim", "gmsd", "fsim", "nrmse", "rmse")}
    low, full = low_and_full(5)
    rmse_hu = np.sqrt(np.mean((low.clip(-160, 240) - full.clip(-160, 240))[LIVER[1] == 1] ** 2))
    assert scores["liver", 1, "rmse"] == pytest.approx(rmse_hu)
    assert scores["liver", 1, "psnr"] == pytest.approx(20 * np.log10(400 / rmse_hu))
    liver_hu, aorta_hu = low[LIVER[1] == 1], low[AORTA[1] == 1]
    assert scores["whole", 1, "cnr"] == pytest.approx(abs(aorta_hu.mean() - liver_hu.mean()) / liver_hu.std(ddof=1))
    number = finished.data.tested[1]
    marked = region_pixels(finished.folder, finished.scoring, number, finished.data.index.entries[number])
    np.testing.assert_array_equal(marked["liver"], LIVER[1])


def test_the_report_shows_them_and_no_private_name(finished):
    page = (finished.path / "report/index.html").read_text(encoding="utf-8")
    assert "PSNR in each mask" in page
    assert "and so missing: VIF, VIFs." in page
    for file in (finished.path / "scoring.json", *finished.path.glob("report/**/*.*")):
        assert b"zimmer" not in file.read_bytes().lower()


def test_masks_stay_until_they_are_changed_or_dropped(finished, copy, tmp_path):
    def psnrs(results):
        return results.scores.query("method == 'input' and metric == 'psnr'").groupby("region")["value"].mean()

    assert psnrs(ldct_bench.report(copy, metrics="none", quiet=True))["liver"] == psnrs(finished)["liver"]
    write_mask(tmp_path / "masks/subject-03/liver.nii.gz", np.ones_like(LIVER))
    changed = psnrs(ldct_bench.report(copy, masks=tmp_path / "masks", quiet=True))
    assert changed["liver"] == pytest.approx(changed["whole"])
    assert "aorta" not in changed
    (stored,) = copy.glob("images/masks/*")
    stored.write_bytes(stored.read_bytes()[:-9])
    with pytest.raises(UsageError, match="give --masks again"):
        ldct_bench.report(copy, protocols="lung", quiet=True)
    assert "liver" not in psnrs(ldct_bench.report(copy, masks="none", quiet=True))
    assert not stored.exists()


@pytest.mark.usefixtures("own_registry")
def test_a_plugins_metric_is_given_a_masks_pixels_or_nothing(copy, tmp_path):
    (tmp_path / "areas.py").write_text(PLUGIN)
    scores = ldct_bench.report(copy, metrics="area,pixel-area", plugins=tmp_path / "areas.py", quiet=True).scores
    in_liver = scores[(scores["region"] == "liver") & scores["metric"].str.endswith("area")]
    assert set(zip(in_liver["metric"], in_liver["value"], strict=True)) == {("pixel-area", LIVER[0].sum())}


def test_a_continued_run_takes_them_over(finished, copy):
    shutil.rmtree(copy / "images/masks")
    (copy / "scoring.json").unlink()
    take_over_regions(finished.path, run := RunFolder(copy))
    number = finished.data.tested[0]
    assert "liver" in region_pixels(run, run.read(ScoringRecord), number, finished.data.index.entries[number])


@pytest.mark.parametrize(
    ("file", "spacing_mm", "message"),
    [
        ("Zimmer.nii", 1, r"Zimmer\.nii does not fit"),
        ("Abel.nii", 0.75, "no masks of a test subject"),
        ("Zimmer/whole.nii", 0.75, "another name"),
    ],
)
def test_bad_masks_are_refused_before_any_job(finished, tmp_path, file, spacing_mm, message):
    write_mask(tmp_path / "masks" / file, LIVER, spacing_mm)
    options = {"data": finished.path.parent / "scans", "test_subjects": "Zimmer", "masks": tmp_path / "masks"}
    for start in (ldct_bench.run, ldct_bench.dry_run):
        with pytest.raises(UsageError, match=message):
            start("gaussian", out=tmp_path / "run", quiet=True, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("field", "file", "message"),
    [("series", "subject-03/b.nii", "which series"), ("dataset", "b/subject-03.nii", "give each data set a folder")],
)
def test_one_file_never_serves_two_scans(finished, tmp_path, field, file, message):
    *others, first, second = finished.data.index.entries
    entries = (*others, replace(first, **{field: "a"}), replace(second, **{field: "b"}))
    data = finished.data.model_copy(update={"index": replace(finished.data.index, entries=entries)})
    write_mask(tmp_path / "vague/subject-03.nii", LIVER)
    write_mask(tmp_path / "clear" / file, LIVER)
    with pytest.raises(UsageError, match=message):
        match_masks(tmp_path / "vague", data, {}, tmp_path, lambda _: "", Display(quiet=True))
    matched = match_masks(tmp_path / "clear", data, {}, tmp_path, lambda _: "", Display(quiet=True))
    assert (matched.names, list(matched.hashes)) == (["label-1"], [len(entries) - 1])
